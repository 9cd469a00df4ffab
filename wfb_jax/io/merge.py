"""Merges the tracks of several files, and gives each file its source."""

import collections
import dataclasses
import datetime
from pathlib import Path

import numpy as np
import pandas as pd

from wfb_jax.errors import WfbError
from wfb_jax.io.files.compression import strip_compression_suffix
from wfb_jax.io.files.discovery import Entry, get_scene_name
from wfb_jax.io.parse.cells import TEXT, parse_categories
from wfb_jax.io.raw_table import ReadContext
from wfb_jax.io.result import ReadResult
from wfb_jax.tracks.labels import Labels, compute_track_keys
from wfb_jax.tracks.table import DEFAULT_SOURCE, Tracks, mask_copied_rows, normalize_tracks
from wfb_jax.tracks.times import TimeFormat
from wfb_jax.tracks.validation import DEFAULT_MAX_COLLISIONS, Grouping

_TABLE_FORMATS = ("table", "geo")  # a file of any other format is one scene
_MAX_NOTE_COUNT = 8


def merge_results(results: dict[Entry, ReadResult], root: Path, context: ReadContext) -> ReadResult:
    """Merges the results of the entries at `root`, which must have common coordinates."""
    parts = list(results.values())
    are_tables = all(part.format in _TABLE_FORMATS for part in parts)
    is_in_directory = root.is_dir() and next(iter(results)).display_path != root
    if are_tables and len(parts) == 1 and not is_in_directory:
        return parts[0]  # a single table's name says nothing about its content

    notes = list(dict.fromkeys(note for part in parts for note in part.notes))[:_MAX_NOTE_COUNT]
    time_format, formats = parts[0].time_format, {part.time_format for part in parts}
    if len({(other.kind, other.zone is None) for other in formats}) > 1:
        raise WfbError(
            "its files hold different kinds of time. Convert them to one kind, or give "
            "--time-zone if only some dates state their zone."
        )
    if len(formats) > 1:
        zone, scale = time_format.zone and datetime.UTC, time_format.units_per_second
        time_format = TimeFormat(time_format.kind, 1 / scale, zone, units_per_second=scale)
        notes.append("the files differ in rate or zone, and each keeps its own")

    rows = _concatenate_tracks([part.tracks for part in parts])
    shared, ids, source = (
        Labels.from_series(pd.Series(labels, dtype=TEXT)).select(rows.track)
        for labels in (rows.source, rows.agent_id, _name_sources(results, root))
    )
    option = context.flags.source_col
    may_continue = are_tables and len(parts) > 1 and option != "file"
    if may_continue and (option == "none" or _has_tracks_across_files(rows, ids, source, shared)):
        source = shared
        notes.append("tracks continue across files (see --source-col file)")
    distance = np.inf if context.get_option("max_collisions") else 0.0
    tracks, counts = normalize_tracks(
        source, ids, rows.t, rows.pos, rows.coords, rows.extras, min_conflict_distance=distance
    )
    row_counts = collections.Counter[str]()
    for part_counts in (*(part.row_counts for part in parts), counts):
        row_counts.update(part_counts)
    if len(parts) > 1 and (is_copy := _mask_copied_sources(tracks)).any():
        tracks = tracks.select(~is_copy)
        row_counts["in a copy of another source (left out)"] = int(is_copy.sum())

    schema = dataclasses.replace(
        parts[0].schema,
        extras=tuple(tracks.extras),
        text_extras=tuple(name for name, values in tracks.extras.items() if values.dtype == object),
        tick_rate=time_format.tick_rate,
        interval=tracks.estimate_median_interval(),
    )
    min_longitude = max(part.coordinate_format.min_longitude for part in parts)
    output = parts[0].coordinate_format._replace(min_longitude=min_longitude)
    kinds = ", ".join(dict.fromkeys(part.format for part in parts))
    return ReadResult(
        tracks, time_format, output, schema, schema.options, dict(row_counts), tuple(notes), kinds
    )


def _concatenate_tracks(parts: list[Tracks]) -> Tracks:
    """Appends the tracks without sorting them, so their labels may repeat."""
    extras = {}
    for name in dict.fromkeys(name for part in parts for name in part.extras):
        columns = [part.extras.get(name, np.full(len(part.t), np.nan)) for part in parts]
        if any(column.dtype == object for column in columns):
            columns = [parse_categories(pd.Series(column)) for column in columns]
        extras[name] = np.concatenate(columns)
    sizes = np.concatenate([np.diff(part.bounds) for part in parts])
    return Tracks(
        source=parts[0].source.append([part.source for part in parts[1:]]),
        agent_id=parts[0].agent_id.append([part.agent_id for part in parts[1:]]),
        track=np.repeat(np.arange(len(sizes)), sizes),
        t=np.concatenate([part.t for part in parts]),
        pos=np.concatenate([part.pos for part in parts]),
        coords=parts[0].coords,
        extras=extras,
    )


def _name_sources(results: dict[Entry, ReadResult], root: Path) -> list[str]:
    """Returns each track's source: its own, or else its file's name. Paths make them unique."""
    paths = [entry.display_path.relative_to(root) for entry in results]
    paths = [path if path.name else Path(root.resolve().name) for path in paths]
    stems = [strip_compression_suffix(path).with_suffix("").as_posix() for path in paths]
    stem_counts = collections.Counter(stems)
    short_names, long_names = [], []
    for (entry, result), path, stem in zip(results.items(), paths, stems, strict=True):
        stem = stem if stem_counts[stem] == 1 else path.as_posix()
        own = result.tracks.source.tolist()
        if result.options.source_col in (None, "none", "file") and set(own) <= {DEFAULT_SOURCE}:
            name = stem if result.format in _TABLE_FORMATS else get_scene_name(entry.path)
            short_names.append([name] * len(own))
            long_names.append([stem] * len(own))
        else:
            short_names.append(own)
            long_names.append([f"{stem}/{name}" for name in own])
    file_counts = collections.Counter(name for names in short_names for name in set(names))
    sources = []
    for short, long in zip(short_names, long_names, strict=True):
        sources += long if any(file_counts[name] > 1 for name in short) else short
    return [name.encode(errors="replace").decode() for name in sources]  # paths may be no Unicode


def _has_tracks_across_files(rows: Tracks, ids: Labels, separate: Labels, shared: Labels) -> bool:
    """Whether the `separate` sources cut tracks that are consistent with the `shared` ones."""
    pieces = Grouping.from_keys(compute_track_keys(separate, ids), rows.t, rows.pos, rows.degrees)
    whole = Grouping.from_keys(compute_track_keys(shared, ids), rows.t, rows.pos, rows.degrees)
    return (
        not whole.has_collisions(DEFAULT_MAX_COLLISIONS, 0)
        and pieces.is_cut_version_of(whole, allow_consecutive=False)
        and whole.find_interleaved_row(shared) is None
        and not whole.is_rougher_than(pieces)
    )


def _mask_copied_sources(tracks: Tracks) -> np.ndarray:
    """Marks each source whose ids, times and positions all occur in larger or earlier ones."""
    scene, ids = tracks.scene[tracks.track], tracks.agent_id.factorize()[0][tracks.track]
    is_original = ~mask_copied_rows(scene, ids, tracks.t, *tracks.pos.T)
    return (np.bincount(scene, is_original) == 0)[scene]
