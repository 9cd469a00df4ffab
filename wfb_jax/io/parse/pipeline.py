"""Parses a `RawTable` as tracks. Every format and every DataFrame passes through here."""

import dataclasses

import numpy as np
import pandas as pd
import pyarrow as pa

from wfb_jax.errors import WfbError
from wfb_jax.io.parse import cells, coordinates, identity, names, roles, times
from wfb_jax.io.parse.columns import propose_columns
from wfb_jax.io.raw_table import NotTracksError, RawTable, ReadContext, RowMasks, combine_masks
from wfb_jax.io.result import CoordinateFormat, ReadResult
from wfb_jax.io.schema import Schema
from wfb_jax.tracks.table import CLASS, are_box_corners, normalize_tracks
from wfb_jax.tracks.validation import DEFAULT_MAX_COLLISIONS

_MAX_SMALL_ROW_COUNT = 30_000
_TRUE_WORDS, _FALSE_WORDS = ("true", "t", "yes", "1"), ("false", "f", "no", "0")


def parse_table(table: RawTable, context: ReadContext) -> ReadResult:
    """Returns the tracks of one table, with the coordinates as it writes them."""
    flags, model = context.flags, context.schema
    if table.label_format != "native" and names.is_forecast(table.header):
        raise NotTracksError(
            "it is a forecast or a backtest (it has the column 'horizon'), and holds no "
            "observations. Give the file of tracks."
        )

    # 1. Propose columns by name, and parse those whose role does not depend on the tracks.
    proposal = propose_columns(table.header, table.coords, table.is_annotation, context)
    data, row_counts = table.load_columns(proposal.list_columns())
    coord_cols = coordinates.select_coordinate_columns(proposal.positions, data)
    numeric = (data[name] for name in (*coord_cols, *next(iter(proposal.times))))
    decimal = flags.decimal or cells.infer_decimal_mark(numeric, context.persisted.decimal)
    extras = {
        name: _parse_extra(name, data[column], table, model, decimal)
        for name, column in proposal.extras.items()
    }
    metadata = {name: data[name] for name in proposal.metadata}
    excluded = _mask_marked_rows(metadata) | _mask_other_classes(extras, table, context)
    positions = coordinates.parse_positions(data, coord_cols, metadata, table, context, decimal)
    is_kept = combine_masks(excluded, len(positions.values))[0]

    # 2. Select the time, the source and the id by validating the tracks that they give.
    time_columns = times.parse_time_candidates(proposal.times, data, context, decimal)
    sources = identity.parse_sources(proposal, data, table, len(is_kept))
    ids = identity.parse_ids(proposal, data, table, sources[0], time_columns[0].ticks, extras)
    if len(is_kept) > _MAX_SMALL_ROW_COUNT:  # text takes several times the memory of numbers
        data.clear()
        pa.default_memory_pool().release_unused()
    max_collisions = context.get_option("max_collisions")
    selector = roles.RoleSelector(
        positions,
        is_kept,
        max_collisions or DEFAULT_MAX_COLLISIONS,
        proposal.is_id_guessed,
        allows_segments=table.is_track_table,
    )
    chosen = selector.select_roles(time_columns, ids, sources)
    time_format, time_note = times.resolve_time_format(chosen.time, chosen.grouping, table, context)

    # 3. Drop, link, sort and merge the rows.
    is_kept, counts = combine_masks(excluded | chosen.excluded, len(is_kept))
    row_counts |= counts
    labels = chosen.id.labels
    if proposal.links_detections or table.image_size:
        labels, counts = identity.link_rows(
            chosen, positions, extras.get(CLASS), is_kept, table.image_size, context
        )
        row_counts |= counts
    coordinates.check_degree_range(positions, labels, is_kept)
    tracks, counts = normalize_tracks(
        chosen.source.labels,
        labels,
        chosen.ticks / time_format.ticks_per_unit,
        positions.values,
        positions.coords,
        extras,
        is_selected=is_kept,
        # With --max-collisions, the user asks for simultaneous positions to be averaged.
        min_conflict_distance=np.inf if max_collisions else positions.box_size / 2,
    )

    # 4. Record how the table was read, so that a model can read later inputs alike.
    selected = {"source": chosen.source.name, "id": chosen.id.name, "time": chosen.time.name}
    used = {*",".join(selected.values()).split(","), *coord_cols}
    options = dataclasses.replace(
        flags,
        **chosen.time.get_options(flags),
        source_col=flags.source_col if chosen.source.name == "none" else chosen.source.name,
        id_col=chosen.id.name,
        coord_cols=coord_cols,
        boxes=positions.boxes,
        decimal=decimal,
    )
    has_corners = positions.boxes == "corners" or are_box_corners(tracks.pos, tracks.degrees)
    has_time_unit = model or flags.fps or flags.time_unit or time_format.kind != "number"
    schema = Schema(
        coords=tracks.coords,
        units=positions.units,
        boxes=model.boxes if model else has_corners,
        extras=tuple(extras),
        text_extras=tuple(name for name, values in extras.items() if values.dtype == object),
        options=options,
        unused_columns=tuple(names.normalize_name(n) for n in table.header if n not in used),
        is_id_guessed=proposal.is_id_guessed,
        time_kind=time_format.kind,
        tick_rate=time_format.tick_rate,
        time_in_ticks=table.keeps_time_unit and not has_time_unit,
        interval=tracks.estimate_median_interval(),
    )
    notes = [] if table.is_annotation else proposal.describe_selection(selected)
    notes += [time_note, *chosen.notes, positions.note, *table.notes]
    row_counts = {reason: count for reason, count in (row_counts | counts).items() if count}
    exceeds_180 = tracks.degrees and (tracks.pos[:, tracks.degrees[0]] > 180).any()
    output = CoordinateFormat(
        names=schema.columns if table.label_format == "native" else tracks.coords,
        factors=(1.0,) * len(tracks.coords),
        length_factor=1.0,
        min_longitude=0.0 if exceeds_180 else -180.0,
    )
    return ReadResult(tracks, time_format, output, schema, options, row_counts, tuple(notes))


def _parse_extra(
    name: str, column: pd.Series, table: RawTable, model: Schema | None, decimal: str | None
) -> np.ndarray:
    """Returns numbers if every cell is one, and else text. A model's columns keep their type."""
    is_stored = model is not None and name in model.extras
    is_text = name == CLASS or (model is not None and name in model.text_extras)
    is_categorical = isinstance(column.dtype, pd.CategoricalDtype)
    if not is_text and (is_stored or (column.dtype.kind in "iufO" and not is_categorical)):
        try:
            return cells.parse_numbers(column, decimal)
        except WfbError:
            if is_stored:
                raise
    if name == CLASS and table.class_names:
        column = pd.Series(cells.parse_categories(column)).replace(table.class_names)
    return cells.parse_categories(column, is_escaped=column.dtype == cells.TEXT)


def _mask_marked_rows(metadata: cells.Columns) -> RowMasks:
    """Marks the rows that a boolean column such as `visible` or `outlier` declares invalid."""
    masks = {}
    for name, column in metadata.items():
        if match := names.VALIDITY_MARKER.fullmatch(names.normalize_name(name)):
            words = cells.strip_cells(pd.Series(cells.parse_categories(column))).str.lower()
            if words.dropna().isin(_TRUE_WORDS + _FALSE_WORDS).all():
                is_invalid = words.isin(_TRUE_WORDS if match["negated"] else _FALSE_WORDS)
                masks[f"marked invalid by {name}"] = is_invalid.to_numpy()
    return masks


def _mask_other_classes(
    extras: dict[str, np.ndarray], table: RawTable, context: ReadContext
) -> RowMasks:
    """Marks the rows whose class --classes does not list, by name or by number."""
    requested = context.get_option("classes") or ("all",)
    if requested == ("all",) or (CLASS not in extras and not context.flags.classes):
        return {}
    if CLASS not in extras:
        raise WfbError("it has no classes. Omit --classes, or name a column `class`.")
    requested = {table.class_names.get(name, name).casefold() for name in requested}
    codes, present = pd.factorize(extras[CLASS])
    is_requested = np.array([name.casefold() in requested for name in present] + [False])
    reason = "classes" if is_requested.any() else f"--classes ({', '.join(present[:9])})"
    return {f"of other {reason}": ~is_requested[codes]}
