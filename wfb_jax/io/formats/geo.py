"""Points with times in GeoJSON, GPX, GeoPackage and GeoParquet."""

import importlib
import json
import shutil
import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from wfb_jax.errors import WfbError
from wfb_jax.io.files import compression
from wfb_jax.io.files.text import File, iter_xml_elements
from wfb_jax.io.parse import names
from wfb_jax.io.parse.cells import TEXT
from wfb_jax.io.raw_table import NotTracksError, RawTable, ReadContext
from wfb_jax.tracks.geodesy import Positions, convert_crs

_WGS84 = "OGC:CRS84"


def is_geo(file: File) -> bool:
    """Whether the suffix is that of a geographic format, or a .json file holds GeoJSON."""
    if file.suffix == ".json":
        return b'"FeatureCollection"' in file.content
    return file.suffix in (".gpx", ".geojson", ".gpkg")


def open_geo(file: File, context: ReadContext) -> RawTable:
    """Opens the points as coordinates, and their properties as the other columns."""
    opener = {".gpx": _open_gpx, ".gpkg": _open_geopackage}.get(file.suffix, _open_geojson)
    return opener(file, context)


def build_wkb_table(frame: pd.DataFrame, geometry: Any, crs: Any, context: ReadContext) -> RawTable:
    """Builds a table from properties and from geometries in well-known binary."""
    shapely = _import_geo_extra("shapely")
    try:
        shapes = shapely.from_wkb(np.array(geometry, object, ndmin=1), on_invalid="ignore")
    except TypeError as error:
        raise WfbError("its geometry is not WKB. Export it with that encoding.") from error
    shapes[shapely.is_empty(shapes)] = None
    pos = np.column_stack([shapely.get_x(shapes), shapely.get_y(shapes)])
    return _build_point_table(frame, pos, shapely.get_type_id(shapes) > 0, crs, context)


def _open_gpx(file: File, context: ReadContext) -> RawTable:
    records, tracks = [], iter_xml_elements(compression.read_bytes(file.path), "gpx", ["trk"])
    for index, track in enumerate(tracks):
        for point in track.iterfind(".//{*}trkpt"):
            leaves = (element for element in point.iter() if not len(element))
            fields = {leaf.tag.rpartition("}")[2]: leaf.text for leaf in leaves}
            fields.pop("type", None)  # it describes the point, and is not a class
            records.append({**fields, **point.attrib, "track_id": str(index)})
    if not records:
        raise NotTracksError("it holds no track points. Export a track with times.")
    frame = pd.DataFrame(records, range(1, len(records) + 1), dtype=TEXT)
    return RawTable.from_frame(frame, coords=("lon", "lat"), units="degrees")


def _open_geopackage(file: File, context: ReadContext) -> RawTable:
    pyogrio = _import_geo_extra("pyogrio")
    with tempfile.TemporaryDirectory(prefix="wfb-") as directory, warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        # GDAL gives some characters of a path a meaning, and some drivers follow links.
        (copy := Path(directory, "input.gpkg")).write_bytes(compression.read_bytes(file.path))
        if (journal := Path(f"{file.path}-wal")).is_file():  # changes that SQLite has yet to merge
            shutil.copyfile(journal, f"{copy}-wal")
        try:
            name = f'GPKG:"{copy}"'
            layers = [
                layer for layer, kind in pyogrio.list_layers(name) if str(kind)[:5] == "Point"
            ]
            if len(layers) > 1:
                raise WfbError(f"it has the point layers {', '.join(layers)}. Export one of them.")
            meta, _, geometry, fields = pyogrio.raw.read(name, *layers, datetime_as_string=True)
        except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError) as error:
            raise WfbError(f"it is corrupt or truncated ({str(error)[:200]}).") from error
    frame = pd.DataFrame(dict(zip(meta["fields"], fields, strict=True)))
    return build_wkb_table(frame, geometry, meta["crs"], context)


def _open_geojson(file: File, context: ReadContext) -> RawTable:
    try:
        document = json.loads(file.content)
        features = document["features"]
        frame = pd.DataFrame([f.get("properties") or {} for f in features], dtype=object)
        geometries = [feature.get("geometry") or {"type": "Point"} for feature in features]
        is_other = np.array([geometry["type"] != "Point" for geometry in geometries], bool)
        points = (g["type"] == "Point" and g.get("coordinates") for g in geometries)
        pos = np.array([(point or [None, None])[:2] for point in points], float)
        pos = pos.reshape(len(features), 2)
        ids = pd.Series([feature.get("id") for feature in features], dtype=object)
        if ids.dropna().duplicated().any():  # unique ids only number the features
            frame["feature_id" if "id" in frame else "id"] = ids
        # The specification of 2008 allowed other systems, and null for an unknown one.
        crs = (document.get("crs", {"properties": {"name": _WGS84}}) or {}).get("properties")
        crs = crs and (crs.get("name") or crs.get("urn") or crs.get("code") or "a link")
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise WfbError(f"it is not a valid GeoJSON FeatureCollection ({error}).") from error
    # As text, nested values are hashable, and integer ids stay exact beside missing ones.
    frame = frame.map(str, na_action="ignore").astype(TEXT)
    return _build_point_table(frame, pos, is_other, crs, context)


def _build_point_table(
    frame: pd.DataFrame, pos: Positions, is_other: np.ndarray, crs: Any, context: ReadContext
) -> RawTable:
    if not np.isfinite(pos).any():
        raise NotTracksError("it holds no points. Export each position as a point with a time.")
    units, notes = "degrees" if crs else None, tuple[str, ...]()
    if crs and crs not in (_WGS84, "EPSG:4326"):
        # A flag decides whether to convert, and a model keeps the coordinates of its own data.
        requested = context.flags.units or (context.schema and context.schema.units)
        pos, unit_name = convert_crs(pos, crs, requested == "degrees" if requested else None)
        units = names.parse_unit_word(unit_name)
        notes = ("converted to longitude and latitude",) if units == "degrees" else ()
    coords = ("lon", "lat") if units == "degrees" else ("x", "y")
    frame = frame.reset_index(drop=True).reindex(range(len(pos)))
    frame = frame.assign(**dict(zip(coords, pos.T, strict=True))).set_axis(frame.index + 1)
    excluded = {"of lines and areas": is_other}
    return RawTable.from_frame(frame, excluded, coords=coords, units=units, notes=notes)


def _import_geo_extra(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise WfbError("it needs the extra `geo`. Run: pip install 'wfb-jax[geo]'") from error
