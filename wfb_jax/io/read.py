"""Reads any supported file, directory or DataFrame as tracks.

1. `files.discovery` finds the files, also in directories and zip archives.
2. `formats` opens each as a `RawTable`: a header, its columns, and what the file states.
3. `parse.pipeline` proposes columns by name, validates the tracks that they give, and parses them.
4. `parse.coordinates` converts the tracks to the coordinates of the model, or of the first file.
5. `merge` merges the files.
"""

import dataclasses
import functools
import os
from pathlib import Path
from typing import Any

import pandas as pd

from wfb_jax.errors import WfbError, check_choice
from wfb_jax.io import formats
from wfb_jax.io.dataframes import locate_origins, read_dataframe, read_dataframe_as_file
from wfb_jax.io.files.discovery import Entry, discover_entries, prefix_errors
from wfb_jax.io.formats.yolo import select_label_files
from wfb_jax.io.merge import merge_results
from wfb_jax.io.options import NO_OPTIONS, UNKNOWN_UNITS, ReadOptions
from wfb_jax.io.parse.coordinates import convert_coordinates
from wfb_jax.io.parse.pipeline import parse_table
from wfb_jax.io.raw_table import NotTracksError, ReadContext
from wfb_jax.io.result import ReadResult
from wfb_jax.io.schema import Schema
from wfb_jax.io.values import read_plain_table as read_plain_table
from wfb_jax.text import format_count, format_list

__all__ = ["ReadResult", "locate_origins", "read_dataframe", "read_file", "read_tracks"]


def read_tracks(path: str | os.PathLike | pd.DataFrame, **options: Any) -> pd.DataFrame:
    """Reads a file, directory or DataFrame as a track table, which `fit` and `predict` accept.

    A warning counts the rows that were dropped, such as those with an empty cell.

    Args:
      options: the command's flags, such as `fps=25`, `id_col="who"` or `keep_cols=["speed"]`.

    Returns:
      source, agent_id, t, the coordinates, the class and other kept columns. Dates stay dates,
      and other times become seconds.
    """
    for name in options:
        check_choice("option", name, vars(NO_OPTIONS))
    if isinstance(path, pd.DataFrame):
        result = read_dataframe_as_file(path, ReadOptions(**options))
    else:
        result = read_file(path, ReadOptions(**options))
    result.warn_about_input()
    return result.to_frame()


def read_file(
    path: str | os.PathLike, options: ReadOptions = NO_OPTIONS, schema: Schema | None = None
) -> ReadResult:
    """Reads a file, a zip archive or a directory.

    Args:
      schema: a fitted model's. It applies where `options` and the file state nothing, and the
        tracks get its coordinates, unit and extras.

    Raises:
      WfbError: naming the file, the row if there is one, and the flag that resolves the problem.
    """
    path = Path(path).expanduser()
    context = ReadContext(options, schema.options if schema else NO_OPTIONS, schema)
    check_choice("--format", options.format or "table", formats.FORMATS)
    select_labels = functools.partial(select_label_files, flags=options)
    with discover_entries(path, select_labels) as (entries, skipped):
        results = _parse_entries(entries, context)
    skipped = [entry.display_path.name for entry in entries if entry not in results] + skipped
    # Without a model, the first file that states a unit defines the coordinates.
    entries = sorted(results, key=lambda entry: results[entry].schema.units == UNKNOWN_UNITS)
    target = schema or results[entries[0]].schema
    owner = "the model's" if schema else f"{entries[0].display_path.name}'s"
    for entry in entries:
        with prefix_errors(entry.display_path):
            results[entry] = convert_coordinates(results.pop(entry), target, owner)
    with prefix_errors(path):
        result = merge_results(results, path, context)
        result.check_has_rows()
    notes = [f"{len(results):,} files"] if len(results) > 1 else []
    if skipped:
        notes.append(f"{format_count(len(skipped), 'file')} skipped ({format_list(skipped)})")
    return dataclasses.replace(result, path=path, notes=(*notes, *result.notes))


def _parse_entries(entries: list[Entry], context: ReadContext) -> dict[Entry, ReadResult]:
    """Parses each entry independently, and skips those without tracks."""
    results: dict[Entry, ReadResult] = {}
    errors: dict[Entry, WfbError] = {}
    for entry in entries:
        try:
            results[entry] = _parse_entry(entry, context)
        except WfbError as error:
            errors[entry] = error
    failed = [entry for entry, error in errors.items() if not isinstance(error, NotTracksError)]
    if not results:
        raise errors[(failed or entries)[0]]
    # A short file may be ambiguous, for example about the date order, where the others agree.
    agreed = {}
    for name in ("date_order", "decimal", "id_col"):
        values = {getattr(result.options, name) for result in results.values()} - {None, "none"}
        if len(values) == 1:
            agreed[name] = values.pop()
    persisted = dataclasses.replace(context.persisted, **agreed)
    for entry in failed:
        results[entry] = _parse_entry(entry, dataclasses.replace(context, persisted=persisted))
    return {entry: results[entry] for entry in entries if entry in results}


def _parse_entry(entry: Entry, context: ReadContext) -> ReadResult:
    with prefix_errors(entry.display_path):
        format_name, table = formats.open_file(entry.path, context)
        result = parse_table(table, context)
        if not len(result.tracks.t) and not result.row_counts:
            raise NotTracksError("it holds no positions.")
    return dataclasses.replace(result, format=format_name)
