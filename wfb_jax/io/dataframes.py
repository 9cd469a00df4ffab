"""Reads a user's DataFrames: tracks, and the origins to forecast from."""

import contextlib
import dataclasses
import json
import re
from collections.abc import Iterator

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from wfb_jax.errors import WfbError
from wfb_jax.io.formats.table import find_track_table_coords
from wfb_jax.io.options import NO_OPTIONS, UNKNOWN_UNITS, ReadOptions
from wfb_jax.io.parse import cells, names
from wfb_jax.io.parse.coordinates import convert_coordinates
from wfb_jax.io.parse.pipeline import parse_table
from wfb_jax.io.raw_table import RawTable, ReadContext
from wfb_jax.io.result import SCHEMA_ATTRIBUTE, ReadResult
from wfb_jax.io.schema import Schema
from wfb_jax.tracks.table import DEFAULT_SOURCE

_FLAG = re.compile(r"--([a-z]+(?:-[a-z]+)*)")
_FIT_ARGUMENTS = {"id-col", "time-col", "coord-cols", "source-col", "keep-cols"}


def read_dataframe(
    tracks: object, options: ReadOptions = NO_OPTIONS, schema: Schema | None = None
) -> ReadResult:
    """Reads a DataFrame like a file, with three differences, and warns of dropped rows.

    Ids keep their values and types. The default coordinates are x and y, or else longitude and
    latitude. Numeric times keep their unit, unless an option or `schema` states its length.
    """
    frame = _require_dataframe(tracks)
    if frame.shape == (0, 0):
        coords = schema.columns if schema else ("x", "y")
        frame, options = pd.DataFrame(columns=["agent_id", "t", *coords]), NO_OPTIONS
    context = ReadContext(options, schema.options if schema else NO_OPTIONS, schema)
    attached = _get_attached_schema(frame)
    is_from_reader = attached is not None and options.time_col in (None, "t") and "t" in frame
    table = RawTable.from_frame(
        frame,
        label_format="native",
        coords=attached.coords if attached else ("x", "y"),
        units=attached.units if attached and attached.units != UNKNOWN_UNITS else None,
        keeps_time_unit=not is_from_reader,
    )
    with translate_flags():
        result = parse_table(table, context)
        result.check_has_rows()
        result = convert_coordinates(result, schema or result.schema, "the model's")
    if frame.columns.inferred_type != "string":  # output keeps labels such as the number 0
        labels, output = dict(zip(table.header, frame, strict=True)), result.coordinate_format
        output = output._replace(names=tuple(labels.get(str(n), n) for n in output.names))
        result = dataclasses.replace(result, coordinate_format=output)
    result.warn_about_input()
    own = result.schema
    roles = own.options.source_col, own.options.id_col, own.options.time_col
    is_unchanged = attached and own.coords == attached.coords and roles == names.TRACK_TABLE
    if attached and is_unchanged and not (schema or options.fps or options.time_unit):
        # Keep the file's options, so that a model fitted to this frame can read that file.
        kept = dataclasses.replace(attached.options, keep_cols=own.options.keep_cols)
        updates = {name: vars(own)[name] for name in ("extras", "text_extras", "interval")}
        own = dataclasses.replace(attached, options=kept, time_kind=own.time_kind, **updates)
        return dataclasses.replace(result, schema=own)
    return result


def read_dataframe_as_file(frame: pd.DataFrame, options: ReadOptions) -> ReadResult:
    """Reads a DataFrame exactly like its file: ids become text, and numbers become seconds."""
    header, numeric = (tuple(map(str, part)) for part in (frame, frame.select_dtypes("number")))
    table = RawTable.from_frame(frame, coords=find_track_table_coords(header, numeric))
    result = parse_table(table, ReadContext(options))
    result.check_has_rows()
    return convert_coordinates(result, result.schema, "its own")


def locate_origins(
    origins: object, reading: ReadResult
) -> tuple[Int[np.ndarray, " origins"], Float[np.ndarray, " origins"]]:
    """Returns the track index (or -1) and the time of each row in a table of origins.

    Its columns are source, agent_id and t, under those names or the ones that the tracks had.
    """
    table = _require_dataframe(origins)
    if not len(table):
        return np.empty(0, np.int64), np.empty(0)
    tracks, options = reading.tracks, reading.options
    times = _get_origin_column(table, options.time_col, "t")
    if options.time_zone and times.dtype.kind == "M" and times.dt.tz is None:
        times = times.dt.tz_localize(options.time_zone, ambiguous="NaT", nonexistent="NaT")
    t = reading.time_format.parse_column(times)
    ids = _cast_like(tracks.agent_id, _get_origin_column(table, options.id_col, "agent_id"))
    has_source = {options.source_col, "source"} & set(map(str, table.columns))
    if has_source and not (tracks.source == DEFAULT_SOURCE).all():
        source = _cast_like(tracks.source, _get_origin_column(table, options.source_col, "source"))
        labels = pd.MultiIndex.from_arrays([tracks.source, tracks.agent_id])
        return labels.get_indexer(pd.MultiIndex.from_arrays([source, ids])), t
    if not tracks.agent_id.is_unique:
        raise WfbError("The tracks have several sources, so origins need a source column.")
    return tracks.agent_id.get_indexer(ids), t


@contextlib.contextmanager
def translate_flags() -> Iterator[None]:
    """Rewrites the command's flags in error messages as the names of Python arguments."""
    try:
        yield
    except WfbError as error:
        message = _FLAG.sub(lambda flag: flag[1].replace("-", "_"), str(error))
        if set(_FLAG.findall(str(error))) - _FIT_ARGUMENTS:
            message += " wfb.read_tracks(frame, ...) takes every option of the command."
        raise WfbError(f"In the DataFrame, {message}") from error


def _get_attached_schema(frame: pd.DataFrame) -> Schema | None:
    """Returns the schema that `read_tracks` attached, if the frame still has its coordinates."""
    if not isinstance(attached := frame.attrs.get(SCHEMA_ATTRIBUTE), str):
        return None
    schema = Schema.from_dict(json.loads(attached))
    return schema if set(schema.coords) <= set(frame.columns) else None


def _require_dataframe(frame: object) -> pd.DataFrame:
    if not isinstance(frame, pd.DataFrame):
        raise WfbError(f"Expected a pandas DataFrame, not {type(frame).__name__}.")
    return frame


def _get_origin_column(table: pd.DataFrame, own_name: str | None, default_name: str) -> pd.Series:
    header = list(map(str, table.columns))
    for name in (own_name, default_name):
        if header.count(str(name)) > 1:
            raise WfbError(f"Two columns of origins are called {name!r}. Rename one.")
        if name in header:
            return table.iloc[:, header.index(name)]
    raise WfbError(
        f"There is no column {default_name!r} among: {', '.join(header)}. Check `origins`."
    )


def _cast_like(labels: pd.Index, column: pd.Series) -> pd.Series:
    """A file's ids are text, but the user may give them as numbers."""
    needs_text = labels.inferred_type == "string" and column.dtype.kind in "iuf"
    return cells.parse_labels(column, "exact").to_series() if needs_text else column
