"""Writes track tables, forecasts and backtests as GeoJSON or GeoPackage.

A map has up to four layers: `points`, `lines`, `radii` and `truth`. A GeoPackage keeps them apart.
GeoJSON has only one layer, so there each feature names its own in the property `layer`.
"""

import contextlib
import io
import shutil
import sqlite3
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyogrio
import shapely

from wfb_jax.errors import WfbError
from wfb_jax.io.radius_columns import find_radius_levels
from wfb_jax.io.write import shapes

MAX_ROWS = 2_000_000
MAX_CIRCLES = 250_000  # each takes 2 kB of GeoJSON
_DECIMALS = 8  # of a degree in GeoJSON: about a millimetre
_LINE_KEYS = ("source", "agent_id", "origin", "last_seen", "mode")  # equal along one line
_GEOMETRY_TYPES = {"points": "Point", "lines": "MultiLineString", "radii": "MultiPolygon"}

Layer = tuple[pd.DataFrame, np.ndarray]  # the features' properties, and their shapes


def write_map(
    table: pd.DataFrame, file: Path, degrees: list[str], tracks: pd.DataFrame | None
) -> None:
    """Writes the format of the file's suffix. `degrees` names longitude and latitude."""
    circle_count = len(table) * len(find_radius_levels(table))
    if len(table) > MAX_ROWS or circle_count > MAX_CIRCLES:
        raise WfbError(
            f"a map takes {MAX_ROWS:,} rows and {MAX_CIRCLES:,} radii at most, and this table has "
            f"{len(table):,} and {circle_count:,}. Write a part of it, or write .parquet."
        )
    table = table.reset_index(drop=True)
    layers = {"points": _build_points(table, degrees)}
    true_degrees = [f"true_{name}" for name in degrees]
    if set(true_degrees) <= set(table.columns):
        layers["truth"] = _build_points(table, true_degrees)
    located = table.dropna(subset=degrees)
    if "agent_id" in table and "t" in table:
        layers["lines"] = _build_lines(located, degrees, tracks)
    if find_radius_levels(table):
        layers["radii"] = _build_circles(located, degrees)

    # GDAL ignores write errors when it closes a file, so it never writes to `file` itself.
    try:
        (_write_geopackage if file.suffix.lower() == ".gpkg" else _write_geojson)(layers, file)
    except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError, sqlite3.Error) as error:
        raise WfbError(f"GDAL failed ({error}). Check the free space and the names.") from error


def _get_positions(table: pd.DataFrame, degrees: list[str]) -> np.ndarray:
    positions = table[degrees].to_numpy(np.float64, na_value=np.nan)
    if (np.abs(positions) > np.array([[360, 90]])).any():
        raise WfbError(f"{' and '.join(degrees)} are out of range for longitude and latitude.")
    return positions


def _build_points(table: pd.DataFrame, degrees: list[str]) -> Layer:
    """Returns a feature per row, without a geometry if the position is missing."""
    positions = _get_positions(table, degrees)
    points = shapes.build_points(positions)
    points[np.isnan(positions).any(axis=1)] = None
    return table, points


def _build_lines(table: pd.DataFrame, degrees: list[str], tracks: pd.DataFrame | None) -> Layer:
    """Returns a line per track or per forecast, unless it is stationary."""
    keys = [name for name in _LINE_KEYS if name in table]
    shared = keys + [name for name in ("probability", "note") if name in table]
    vertices = table[[*shared, "t", *degrees]]
    last_known = "last_seen" if "last_seen" in table else "origin"
    if tracks is not None and last_known in table:
        track_keys = [name for name in ("source", "agent_id") if name in table and name in tracks]
        if missing := {"agent_id", "t", *degrees} - set(tracks.columns):
            raise WfbError(f"`tracks` has no column {min(missing)!r}. Give it the track table.")
        starts = table.drop_duplicates(keys)[shared].assign(t=lambda rows: rows[last_known])
        starts = starts.merge(tracks[[*track_keys, "t", *degrees]], on=[*track_keys, "t"])
        vertices = pd.concat([starts, vertices], ignore_index=True)

    line = vertices.groupby(keys, sort=False, observed=True, dropna=False).ngroup()
    vertices = vertices.assign(line=line)
    moves = (vertices.groupby("line")[degrees].transform("nunique") > 1).any(axis=1)
    vertices = vertices[moves].sort_values(["line", "t"], kind="stable")
    first, last = (vertices.drop_duplicates("line", keep=end) for end in ("first", "last"))
    properties = last[shared].assign(t_start=first["t"].array, t_end=last["t"].array)
    positions = _get_positions(vertices, degrees)
    return properties, shapes.build_lines(positions, vertices["line"].factorize()[0])


def _build_circles(table: pd.DataFrame, degrees: list[str]) -> Layer:
    """Returns a circle per row and level, unless its radius is infinite."""
    shared = [name for name in (*_LINE_KEYS, "t", "horizon", "note") if name in table]
    rows = pd.concat(
        table[shared + degrees].assign(radius_level=level, radius_metres=table[name])
        for name, level in find_radius_levels(table).items()
    )
    rows = rows[rows["radius_metres"].between(0, shapes.MAX_RADIUS, inclusive="neither")]
    rows = rows.sort_values("radius_metres", ascending=False, kind="stable")  # small ones on top
    radii = rows["radius_metres"].to_numpy(np.float64)
    return rows.drop(columns=degrees), shapes.build_circles(_get_positions(rows, degrees), radii)


def _write_geopackage(layers: dict[str, Layer], file: Path) -> None:
    """Builds the database in a temporary directory, and verifies it before it is copied."""
    with tempfile.TemporaryDirectory() as directory:
        database = Path(directory, "map.gpkg")
        _write_layers(layers, database)
        with contextlib.closing(sqlite3.connect(database)) as connection:
            query = "SELECT count(*) FROM gpkg_extensions WHERE extension_name = 'gpkg_rtree_index'"
            expected = {query: len(layers), "PRAGMA quick_check": "ok"}
            expected |= {f"SELECT count(*) FROM {name}": len(layers[name][1]) for name in layers}
            if any(connection.execute(q).fetchone() != (value,) for q, value in expected.items()):
                raise sqlite3.DatabaseError("the GeoPackage is incomplete")
        shutil.copyfile(database, file)


def _write_layers(layers: dict[str, Layer], file: Path) -> None:
    for name, (properties, features) in layers.items():
        kind = _GEOMETRY_TYPES.get(name, "Point")
        if kind != "Point":  # a layer has one type, and what crosses the date line has two parts
            parts, owner = shapely.get_parts(features, return_index=True)
            join = shapely.multilinestrings if name == "lines" else shapely.multipolygons
            features = join(parts, indices=owner) if len(parts) else features
        geometry, fid = _make_unique_name("geom", properties), _make_unique_name("fid", properties)
        pyogrio.write_arrow(
            _to_arrow(properties).append_column(geometry, _to_wkb(features)),
            file,
            layer=name,
            driver="GPKG",
            geometry_name=geometry,
            geometry_type=kind,
            crs="EPSG:4326",
            dataset_options={"VERSION": "1.3"},  # older releases of QGIS warn about 1.4
            layer_options={"FID": fid, "GEOMETRY_NAME": geometry},
        )


def _write_geojson(layers: dict[str, Layer], file: Path) -> None:
    table = layers["points"][0]
    geometry, layer = _make_unique_name("geom", table), _make_unique_name("layer", table)
    tables = [
        _to_arrow(properties)
        .add_column(0, layer, pa.repeat(name, len(features)))
        .append_column(geometry, _to_wkb(features))
        for name, (properties, features) in layers.items()
    ]
    pyogrio.write_arrow(
        pa.concat_tables(tables, promote_options="permissive"),
        buffer := io.BytesIO(),
        driver="GeoJSON",
        geometry_name=geometry,
        geometry_type="Unknown",
        crs="EPSG:4326",
        # Without a name of its own, a GIS calls the layer after the file.
        layer_options={"COORDINATE_PRECISION": _DECIMALS, "WRITE_NAME": "NO"},
    )
    file.write_bytes(buffer.getbuffer())


def _to_arrow(properties: pd.DataFrame) -> pa.Table:
    """Converts the columns to types that both formats support."""
    columns = {}
    for name, column in properties.items():
        if column.dtype.kind == "f":  # JSON has no infinity
            column = column.mask(np.isinf(column))
        elif column.dtype.kind == "m":
            column = column.dt.total_seconds()
        elif column.dtype.kind == "M":  # a GeoPackage holds milliseconds, in UTC
            column = column.dt.tz_convert("UTC") if column.dt.tz else column
            column = column.dt.round("ms").dt.as_unit("ms")
        elif column.dtype.kind == "O":
            column = column.astype("string")
        columns[str(name)] = pa.array(column, from_pandas=True)
    return pa.table(columns)


def _to_wkb(features: np.ndarray) -> pa.Array:
    return pa.array(shapely.to_wkb(features), pa.binary())


def _make_unique_name(name: str, table: pd.DataFrame) -> str:
    """Appends underscores to `name` until it differs from the table's columns."""
    while name in {str(other).lower() for other in table.columns}:
        name += "_"
    return name
