"""Validates a user's table of circular zones and converts it to the tracks' units."""

import dataclasses
import os
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from wfb_jax.errors import WfbError
from wfb_jax.io.options import METRES_IN
from wfb_jax.io.parse import names
from wfb_jax.io.read import ReadResult, read_plain_table
from wfb_jax.metrics import compute_norms
from wfb_jax.tracks.geodesy import to_cartesian
from wfb_jax.tracks.table import Tracks

# A smaller radius beside longitude and latitude was almost certainly given in degrees or km.
MIN_GEOGRAPHIC_RADIUS_METRES = 1.0
# Zones are in other units than the tracks if each lies this many of its own radii, and this many
# extents of the tracks, away from them.
UNIT_MISMATCH_RADII, UNIT_MISMATCH_EXTENTS = 1000.0, 10.0


@dataclasses.dataclass(frozen=True)
class Zones:
    """Circles in the tracks' units. For degrees, radii are metres.

    Attributes:
      positions: the centres, in the tracks' coordinates; 0 where the zones do not give one.
      projection: maps an offset in the tracks' coordinates to the axes that the zones span.
    """

    labels: pd.Index
    positions: Float[np.ndarray, "zones coords"]
    radii: Float[np.ndarray, " zones"]
    projection: Float[np.ndarray, "coords axes"]

    def compute_points(self, tracks: Tracks, rows: Any) -> tuple[np.ndarray, np.ndarray]:
        """Returns `rows` of the tracks and the zones' centres in one Cartesian space."""
        if tracks.degrees:
            return tracks.points[rows, :3], to_cartesian(self.positions, tracks.degrees)[:, :3]
        return tracks.pos[rows] @ self.projection, self.positions @ self.projection


def load_zones(zones: Any, reading: ReadResult) -> Zones:
    """Reads and validates zones, given as a DataFrame or as the path of a table.

    Raises:
      WfbError: if a column or value is missing, a name repeats, or the units are not the tracks'.
    """
    if isinstance(zones, Zones):
        return zones
    if isinstance(zones, pd.DataFrame):
        return _parse_zones(zones, reading)
    if not isinstance(zones, str | os.PathLike):
        raise WfbError(f"`zones` must be a DataFrame or a path, got {type(zones).__name__}.")
    table = read_plain_table(zones, text_cols=("zone",))
    try:
        return _parse_zones(table, reading)
    except WfbError as error:
        raise WfbError(f"{zones}: {error}") from error


def _parse_zones(table: pd.DataFrame, reading: ReadResult) -> Zones:
    labels = _parse_labels(table)
    positions, projection = _parse_centres(table, reading)
    zones = Zones(labels, positions, _parse_radii(table, reading), projection)
    _check_units(zones, reading)
    return zones


def _parse_labels(table: pd.DataFrame) -> pd.Index:
    labels = table[_require_column(table, "zone", "the name of each zone")]
    if table.empty:
        raise WfbError("The zones table has no rows. Add a row for each zone.")
    is_missing = labels.isna() | (labels.astype(str).str.strip() == "")
    if is_missing.any():
        raise WfbError(f"Row {table.index[is_missing.argmax()]} of the zones has no `zone` name.")
    texts = pd.Index(labels.astype(str))
    if texts.has_duplicates:
        raise WfbError(
            f"The zone name {texts[texts.duplicated()][0]!r} is repeated. Give each zone a "
            "unique name."
        )
    return texts


def _parse_centres(
    table: pd.DataFrame, reading: ReadResult
) -> tuple[Float[np.ndarray, "zones coords"], Float[np.ndarray, "coords axes"]]:
    """Returns `Zones.positions` and `Zones.projection`."""
    schema, coordinate_format = reading.schema, reading.coordinate_format
    factors, coord_count = np.array(coordinate_format.factors), len(coordinate_format.names)
    # Each coordinate may have its name in the input file or its name in the track table.
    columns = [
        _find_column(table, str(name), input_name)
        for name, input_name in zip(coordinate_format.names, schema.columns, strict=True)
    ]
    if schema.boxes:
        if None in columns:
            columns = 2 * [_require_column(table, name, "the zone's centre") for name in "xy"]
        return _parse_numbers(table, columns) / factors[None], np.vstack(2 * [np.eye(2) / 2])

    axes = list(schema.degrees or range(coord_count))
    if None in columns[2:]:  # without the further coordinates, a zone is a vertical cylinder
        axes = axes[:2]
    if any(columns[axis] is None for axis in axes):
        expected = ", ".join(repr(str(coordinate_format.names[axis])) for axis in axes)
        raise WfbError(
            f"The zones need the tracks' coordinates {expected} (in {schema.units}), but have the "
            f"columns {_format_columns(table)}."
        )
    centres = _parse_numbers(table, [columns[axis] for axis in axes])
    if schema.degrees:
        if (is_invalid := (np.abs(centres) > [[360, 90]]).any(axis=1)).any():
            raise WfbError(
                f"Row {table.index[is_invalid.argmax()]} of the zones is not in degrees: longitude "
                "must be in [-360, 360] and latitude in [-90, 90]."
            )
        return centres @ np.eye(coord_count)[axes], np.eye(coord_count, 2)
    unit_factors = [
        1 / factors[axis]
        if columns[axis] == schema.columns[axis]
        else _get_unit_factor(columns[axis], reading, default=1 / factors[axis])
        for axis in axes
    ]
    projection = np.eye(coord_count, len(axes))
    return (centres * np.array([unit_factors])) @ projection.T, projection


def _parse_radii(table: pd.DataFrame, reading: ReadResult) -> Float[np.ndarray, " zones"]:
    column = _require_column(table, "radius", f"in {reading.schema.error_units}")
    radii = _parse_numbers(table, [column])[:, 0]
    if (radii <= 0).any():
        raise WfbError(
            f"`radius` must be positive, got {radii.min():g} in row "
            f"{table.index[radii.argmin()]} of the zones."
        )
    radii = radii * _get_unit_factor(column, reading, default=1 / reading.length_factor)
    if reading.schema.degrees and radii.min() < MIN_GEOGRAPHIC_RADIUS_METRES:
        raise WfbError(
            f"`radius` must be in metres for tracks in degrees, got {radii.min():g} in row "
            f"{table.index[radii.argmin()]} of the zones. Convert it from degrees or kilometres."
        )
    return radii


def _get_unit_factor(column: Any, reading: ReadResult, *, default: float) -> float:
    """Returns the factor from the unit in a name such as `radius_km` to the tracks' unit."""
    unit, track_unit = names.parse_coordinate_unit(str(column)), reading.schema.error_units
    if unit is None or unit == track_unit:
        return default
    if unit not in METRES_IN or track_unit not in METRES_IN:
        raise WfbError(
            f"The zones' column {column!r} is in {unit}, but the tracks' distances are in "
            f"{track_unit}. Give the zones in the tracks' unit, or state that unit with `units`."
        )
    return METRES_IN[unit] / METRES_IN[track_unit] / reading.length_factor


def _check_units(zones: Zones, reading: ReadResult) -> None:
    """Refuses zones whose coordinates are of another magnitude than the tracks', or swapped."""
    tracks = reading.tracks
    if not len(tracks.t):
        return
    points, centres = zones.compute_points(tracks, slice(None))
    low, high = points.min(axis=0, keepdims=True), points.max(axis=0, keepdims=True)
    distances = compute_norms(centres - np.clip(centres, low, high))
    # The last term admits a distant zone for a single parked track in map coordinates.
    limit = max(UNIT_MISMATCH_EXTENTS * np.linalg.norm(high - low), np.linalg.norm(low + high) / 4)
    if (distances > np.maximum(UNIT_MISMATCH_RADII * zones.radii, limit)).all():
        raise WfbError(
            f"The nearest zone is {distances.min() * reading.length_factor:,.0f} "
            f"{reading.schema.error_units} from the tracks. Give the zones in the tracks' units, "
            "and check that their coordinates are not swapped."
        )


def _parse_numbers(table: pd.DataFrame, columns: list[Any]) -> Float[np.ndarray, "zones columns"]:
    values = np.column_stack(
        [
            pd.to_numeric(table[column], errors="coerce").to_numpy(np.float64, na_value=np.nan)
            for column in columns
        ]
    )
    for row, index in np.argwhere(~np.isfinite(values))[:1]:
        cell = table[columns[index]].iloc[row]
        raise WfbError(
            f"`{columns[index]}` must be a number, got "
            f"{'an empty cell' if pd.isna(cell) else repr(str(cell))} in row {table.index[row]} "
            "of the zones."
        )
    return values


def _find_column(table: pd.DataFrame, *aliases: Any) -> Any:
    """Returns the column with one of these names, ignoring case and a unit suffix, or None."""
    expected = {_normalize_name(alias) for alias in aliases}
    matches = [column for column in table.columns if _normalize_name(column) in expected]
    if len(matches) > 1:
        raise WfbError(f"The zones have both {matches[0]!r} and {matches[1]!r}. Keep only one.")
    return matches[0] if matches else None


def _require_column(table: pd.DataFrame, name: str, description: str) -> Any:
    if (column := _find_column(table, name)) is None:
        raise WfbError(
            f"The zones need a column {name!r} ({description}), but have {_format_columns(table)}."
        )
    return column


def _normalize_name(name: Any) -> str:
    axis = names.strip_unit(str(name))
    return {"longitude": "lon", "lng": "lon", "long": "lon", "latitude": "lat"}.get(axis, axis)


def _format_columns(table: pd.DataFrame) -> str:
    return ", ".join(repr(str(column)) for column in table.columns) or "none"
