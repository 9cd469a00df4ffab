"""Parses positions and boxes, resolves their unit, and converts them to a model's coordinates."""

import dataclasses
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from wfb_jax.errors import WfbError
from wfb_jax.io.options import METRES_IN, UNITS, UNKNOWN_UNITS
from wfb_jax.io.parse import cells, names
from wfb_jax.io.raw_table import RawTable, ReadContext
from wfb_jax.io.result import ReadResult
from wfb_jax.io.schema import Schema
from wfb_jax.tracks.geodesy import LonLatIndices
from wfb_jax.tracks.labels import Labels
from wfb_jax.tracks.table import find_lon_lat

_PAIR = r"^(?i:point)? ?[(\[]?\s*([+-]?[\d.]+)(?:\s*[,;]\s*|\s+)([+-]?[\d.]+)\s*[)\]]?$"


class Positions(NamedTuple):
    """The positions of a table's rows, with NaN for empty cells.

    Attributes:
      boxes: "centres" or "corners" if the table holds boxes.
      box_size: the median shorter side of the boxes, or 0.
    """

    values: Float[np.ndarray, "rows coords"]
    coords: tuple[str, ...]
    degrees: LonLatIndices
    units: str
    boxes: str | None
    box_size: float
    note: str


def select_coordinate_columns(groups: list[list[str]], data: cells.Columns) -> list[str]:
    """Returns the only candidate, or else the only one that is not empty or constant."""
    if len(groups) > 1:
        groups = [g for g in groups if any(data[name].nunique() > 1 for name in g)] or groups
    if len(groups) > 1:
        choices = " or ".join(repr(",".join(group)) for group in groups[:5])
        raise WfbError(f"{choices} could be the coordinates. Choose with --coord-cols.")
    return groups[0]


def parse_positions(
    data: cells.Columns,
    coord_cols: list[str],
    metadata: cells.Columns,
    table: RawTable,
    context: ReadContext,
    decimal: str | None,
) -> Positions:
    """Parses a column per coordinate, the four columns of a box, or one column of pairs."""
    columns, axes = tuple(coord_cols), [data[name] for name in coord_cols]
    note, coords = f"coordinates {', '.join(columns)}", names.get_coordinate_names(columns)
    if len(axes) == 1 and axes[0].dtype.kind == "O" and (pairs := _split_pairs(axes[0])):
        axes, coords = list(pairs.values()), tuple(pairs)
        note += f" as {','.join(coords)}"
    values, box_size = np.column_stack([cells.parse_numbers(axis, decimal) for axis in axes]), 0.0
    if boxes := _resolve_boxes(columns, table, context):
        values, box_size = _convert_boxes(values, str(names.get_box_layout(columns)), boxes)
        coords = names.CORNERS if boxes == "corners" else ("x", "y")
        note = f"box {boxes} from {', '.join(columns)}"
    elif any(box[:2] == coord_cols for box in names.find_box_columns(table.header)):
        note += " taken as a point (for boxes with a width and height, give --boxes centres)"

    units = _parse_units_column(metadata.get(names.UNITS_COLUMN))
    if not units and table.coords in ((), columns):
        units = table.units
    if context.flags.units:
        units = UNITS[context.flags.units]
    units = units or _infer_units(columns, coords, bool(boxes), context.schema)
    if units == "degrees" and len(coords) < 2:
        raise WfbError("degrees need a longitude and a latitude. Check --coord-cols.")
    coords = names.rename_for_units(coords, is_degrees=units == "degrees")
    return Positions(values, coords, find_lon_lat(coords), units, boxes, box_size, note)


def check_degree_range(
    positions: Positions, ids: Labels, is_kept: Bool[np.ndarray, " rows"]
) -> None:
    """Refuses longitudes and latitudes that are out of range."""
    limits = (("longitude", 360), ("latitude", 90))
    for axis, (name, limit) in zip(positions.degrees or (), limits, strict=False):
        values = positions.values[:, axis]
        if (is_invalid := (np.abs(values) > limit) & is_kept & (ids.codes >= 0)).any():
            row = int(is_invalid.argmax())
            raise WfbError(
                f"track {str(ids.values[ids.codes[row]])!r} has the {name} {values[row]:g}, which "
                f"exceeds ±{limit}. Fix that cell, or check --units and that --coord-cols has the "
                "longitude first."
            )


def convert_coordinates(result: ReadResult, target: Schema, owner: str) -> ReadResult:
    """Converts to the order of coordinates and the unit of `target`, which is `owner`'s."""
    own, options, columns = result.schema, result.options, result.schema.columns
    axis_units = [names.parse_coordinate_unit(name) for name in columns]
    if (own.coords, own.units) == (target.coords, target.units) and not any(axis_units):
        return result
    _check_units(own, target, owner)
    order = _match_axes(own.coords, target, owner)
    length_factor = _compute_unit_ratio(target.units, own.units)
    # A height beside degrees has its own unit. Planar axes are converted to that of the first.
    factors = tuple(
        _compute_unit_ratio(names.parse_coordinate_unit(name), axis_units[axis])
        if own.degrees
        else length_factor * _compute_unit_ratio(axis_units[0], axis_units[axis])
        for axis, name in zip(order, target.columns, strict=True)
    )
    output = result.coordinate_format
    own_names = tuple(output.names[axis] for axis in order)
    if options.coord_cols == columns:
        options = dataclasses.replace(options, coord_cols=[columns[axis] for axis in order])
    units = target.units if own.units == UNKNOWN_UNITS else own.units
    pos = result.tracks.pos.take(order, axis=1) / np.array(factors)
    return dataclasses.replace(
        result,
        tracks=dataclasses.replace(result.tracks, pos=pos, coords=target.coords),
        coordinate_format=output._replace(
            names=own_names, factors=factors, length_factor=length_factor
        ),
        schema=dataclasses.replace(own, coords=target.coords, units=units, options=options),
        options=options,
    )


def _split_pairs(column: pd.Series) -> dict[str, pd.Series]:
    """Splits cells such as "52.1,4.1". Latitude comes first, except in WKT or under `lonlat`."""
    text = cells.strip_cells(column)
    sample = text.dropna().head(99)
    if not sample.str.match(_PAIR).all() or all(map(cells.is_number, sample)):
        return {}
    is_wkt = sample.str.match("(?i)point").any()
    is_lon_first = is_wkt or names.normalize_name(str(column.name)).startswith(("lon", "lng"))
    axes = ("lon", "lat") if is_lon_first else ("lat", "lon")
    return {axis: text.str.replace(_PAIR, rf"\{i}", regex=True) for i, axis in enumerate(axes, 1)}


def _resolve_boxes(columns: tuple[str, ...], table: RawTable, context: ReadContext) -> str | None:
    """Returns "centres" or "corners" for a box. Columns that the user named stay as they are."""
    layout, boxes = names.get_box_layout(columns), context.get_option("boxes")
    is_named = context.flags.coord_cols or columns == context.persisted.coord_cols
    if not layout or boxes or (is_named and not table.is_annotation):
        return boxes if layout else None
    has_corners = layout == "corners" and not table.is_annotation
    return "corners" if (context.schema.boxes if context.schema else has_corners) else "centres"


def _convert_boxes(
    values: Float[np.ndarray, "rows 4"], layout: str, boxes: str
) -> tuple[Float[np.ndarray, "rows coords"], float]:
    """Returns the centres or corners, and the median shorter side."""
    first, second = values[:, :2], values[:, 2:]
    sizes = second - first if layout == "corners" else second
    low = first - sizes / 2 if layout == "centre" else first
    high = second if layout == "corners" else low + sizes
    sides = np.minimum(*sizes.T)
    box_size = float(np.median(sides[sides > 0])) if (sides > 0).any() else 0.0
    if boxes == "corners":
        return np.hstack([low, high]), box_size
    return first if layout == "centre" else (low + high) / 2, box_size


def _parse_units_column(column: pd.Series | None) -> str | None:
    """Returns the unit that a column `units` states. Other words mean something else."""
    words = [] if column is None else [str(word) for word in column.dropna().unique()]
    units = {word if word in UNITS.values() else names.parse_unit_word(word) for word in words}
    if len(units) > 1 and None not in units:
        raise WfbError(f"column 'units' holds {' and '.join(words[:3])}. Convert to one unit.")
    return units.pop() if len(units) == 1 else None


def _infer_units(
    columns: tuple[str, ...], coords: tuple[str, ...], has_boxes: bool, model: Schema | None
) -> str:
    """Returns the unit that the names of `columns` state, or the model's where it applies."""
    if model and not has_boxes and sorted(columns) == sorted(model.columns):
        return model.units  # this includes x and y that version 0.2.0 guessed to be degrees
    if (stated := names.parse_coordinate_unit(columns[0])) or find_lon_lat(coords):
        return stated or "degrees"
    if not model or names.get_bracketed_text(columns[0]):
        return UNKNOWN_UNITS
    # Degrees apply only to the same columns: other x and y may well be metres.
    own = {names.normalize_name(name) for name in (coords if has_boxes else columns)}
    is_same = own == {names.normalize_name(name) for name in model.columns}
    return model.units if is_same or not model.degrees else UNKNOWN_UNITS


def _check_units(schema: Schema, target: Schema, owner: str) -> None:
    own, expected = schema.units, target.units
    if UNKNOWN_UNITS in (own, expected) and "degrees" not in (own, expected):
        # Unsupported units in brackets can still be compared.
        own = names.get_bracketed_text(schema.columns[0]) or ""
        expected = names.get_bracketed_text(target.columns[0]) or ""
    if own and expected and own != expected and not (own in METRES_IN and expected in METRES_IN):
        raise WfbError(
            f"its coordinates {', '.join(schema.columns)} are in {own}, but {owner} "
            f"{', '.join(target.columns)} are in {expected}. Check --coord-cols and --units."
        )


def _match_axes(coords: tuple[str, ...], target: Schema, owner: str) -> list[int]:
    """Returns the index in `coords` of each target coordinate: by meaning, name or position."""
    if len(coords) != len(target.coords):
        raise WfbError(
            f"it has the coordinates {', '.join(coords)}, but {owner} are "
            f"{', '.join(target.coords)}. Check --coord-cols and --boxes."
        )
    matched = {i: coords.index(name) for i, name in enumerate(target.coords) if name in coords}
    matched |= dict(zip(target.degrees or (), find_lon_lat(coords) or (), strict=True))
    unmatched = (axis for axis in range(len(coords)) if axis not in matched.values())
    return [matched[index] if index in matched else next(unmatched) for index in range(len(coords))]


def _compute_unit_ratio(unit: str | None, other: str | None) -> float:
    """Returns the size of `unit` in `other`, or 1 unless both are lengths."""
    return METRES_IN[unit] / METRES_IN[other] if unit in METRES_IN and other in METRES_IN else 1.0
