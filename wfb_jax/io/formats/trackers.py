"""The formats of TrajNet++, PeTrack and DeepLabCut."""

import json
import re

import numpy as np
import pandas as pd

from wfb_jax.errors import WfbError
from wfb_jax.io.files.text import File, read_cells
from wfb_jax.io.formats.fixed_columns import find_frame_step, read_fixed_columns
from wfb_jax.io.formats.table import find_frame_rate
from wfb_jax.io.options import METRES_IN
from wfb_jax.io.parse import cells, names
from wfb_jax.io.raw_table import RawTable, ReadContext

_PETRACK_HEADER = re.compile(r"(?mi)^#\s*id\s+frame\s+x/(mm|cm|m)\s+y/\1\b")


def is_trajnet(file: File) -> bool:
    """Whether the file has JSON lines, of which the first is a scene or a track."""
    start = file.content[:99].lstrip(b"{ \r\n")
    return file.suffix in (".ndjson", ".jsonl") and start.startswith((b'"track"', b'"scene"'))


def open_trajnet(file: File, context: ReadContext) -> RawTable:
    """Opens all scenes as one source, because they are overlapping cuts of one recording."""
    tracks, rates, is_forecast = {}, set(), []
    for number, line in enumerate(file.content.decode().split("\n"), 1):
        try:
            record = json.loads(line.strip() or '{"scene": {}}', parse_int=str, parse_float=str)
            if "track" in record:
                tracks[number] = [record["track"][key] for key in "fpxy"]
                is_forecast.append(record["track"].get("prediction_number") is not None)
            elif rate := record["scene"].get("fps"):
                rates.add(float(rate))
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            raise WfbError(
                f"row {number} is not a TrajNet++ scene, or a track with f, p, x and y: "
                f"{line[:60]!r}. Fix or remove that row."
            ) from error
    columns = ["frame", "track_id", "x", "y"]
    frame = pd.DataFrame(list(tracks.values()), list(tracks), columns, object).astype(cells.TEXT)
    frame["track_id"] = cells.parse_integer_labels(frame["track_id"])
    # A scene's fps counts samples, and a sample spans several frames.
    fps = rates.pop() * find_frame_step(frame) if len(rates) == 1 else 0.0
    fields = {"units": "metres", "fps": fps if 0 < fps < np.inf else None, "is_annotation": True}
    return RawTable.from_frame(frame, {"of forecasts": np.array(is_forecast, bool)}, None, **fields)


def is_petrack(file: File) -> bool:
    """Whether a comment has PeTrack's header, `# id frame x/cm y/cm z/cm`."""
    return _PETRACK_HEADER.search(file.head_text) is not None


def open_petrack(file: File, context: ReadContext) -> RawTable:
    """Converts the ground positions to metres. A fifth column is the height of the person."""
    frame, counts = read_fixed_columns(file, ["track_id", "frame", "x", "y"])
    match = _PETRACK_HEADER.search(file.head_text)
    scale = METRES_IN[names.parse_unit_word(match[1]) or "metres"] if match else 1.0
    for axis in "xy":
        frame[axis] = cells.parse_numbers(frame[axis], context.flags.decimal) * scale
    fps = find_frame_rate(file)
    return RawTable.from_frame(frame, None, counts, units="metres", fps=fps, is_annotation=True)


def is_deeplabcut(file: File) -> bool:
    """Whether the first rows are DeepLabCut's levels of column names."""
    levels = [row[0] for row in file.head.rows[:4] if row]
    return levels[:1] == ["scorer"] and "coords" in levels


def open_deeplabcut(file: File, context: ReadContext) -> RawTable:
    """Gives each body part of each individual a track."""
    if not is_deeplabcut(file):
        raise WfbError("it lacks DeepLabCut's header rows scorer, bodyparts and coords.")
    depth = [row[:1] for row in file.head.rows].index(["coords"]) + 1
    keys = list(zip(*file.head.rows[1:depth], strict=False))
    data, row_counts = read_cells(file, list(range(len(keys))), width=len(keys), skip=depth)
    parts: dict[str, dict[str, pd.Series]] = {}
    for (*labels, quantity), column in zip(keys[1:], data[1:], strict=True):
        parts.setdefault("-".join(labels), {"frame": data[0]})[quantity] = column
    frame = pd.concat([pd.DataFrame(part).assign(track_id=label) for label, part in parts.items()])
    units = None if "z" in frame else "pixels"
    return RawTable.from_frame(frame, None, row_counts, units=units, is_annotation=True)
