"""The result of reading: tracks, and the facts about how they were read."""

import dataclasses
import json
import re
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float

from wfb_jax.errors import WfbError
from wfb_jax.io.options import METRES_IN, UNKNOWN_UNITS, ReadOptions
from wfb_jax.io.parse import names
from wfb_jax.io.parse.cells import TEXT
from wfb_jax.io.schema import Schema
from wfb_jax.text import format_count, format_duration, format_list
from wfb_jax.tracks.table import CLASS, RowCounts, Tracks, compute_max_gap
from wfb_jax.tracks.times import TimeFormat

SCHEMA_ATTRIBUTE = "wfb_description"  # the key of the schema in `DataFrame.attrs`
_DEGREES_PER_SECOND_RANGE = (1e-6, 3e-3)  # 0.1 to 300 m/s
_SPEED_SAMPLE_SIZE = 20_000
_HARMLESS_DROP = re.compile("^\\S+ rows? (repeated|of other classes)")
_DEGREES_HINT = "these coordinates may be longitude and latitude: if so, give"


class CoordinateFormat(NamedTuple):
    """How an input writes the tracks' coordinates, so that output can match it.

    Attributes:
      names, factors: each coordinate's name in the input, and the factor to the input's unit.
      length_factor: converts the tracks' distances to the input's unit.
      min_longitude: the start of the input's range of longitudes, -180 or 0.
    """

    names: tuple[object, ...]
    factors: tuple[float, ...]
    length_factor: float
    min_longitude: float


@dataclasses.dataclass(frozen=True)
class ReadResult:
    """Tracks, and what is needed to express results in the input's own formats.

    Attributes:
      schema: of this input, so its `units` are those of `restore_coordinates`.
      options: the flags and the chosen columns. For a DataFrame from `read_tracks`, `schema`
        has those of its file instead.
      row_counts: how many rows were dropped, merged or sorted, by description.
      notes: how columns, times and files were interpreted, for the summary.
      format, path: "DataFrame" and None for a DataFrame.
    """

    tracks: Tracks
    time_format: TimeFormat
    coordinate_format: CoordinateFormat
    schema: Schema
    options: ReadOptions
    row_counts: RowCounts
    notes: tuple[str, ...]
    format: str = "DataFrame"
    path: Path | None = None

    @property
    def length_factor(self) -> float:
        """The factor from the tracks' distances to the input's unit, `schema.error_units`."""
        return self.coordinate_format.length_factor

    def restore_coordinates(self, pos: Float[np.ndarray, "*batch coords"]) -> dict[Any, np.ndarray]:
        """Converts positions like the tracks' to the input's names, unit and longitude range."""
        target = self.coordinate_format
        axes = [pos[..., axis] * factor for axis, factor in enumerate(target.factors)]
        if degrees := self.schema.degrees:
            lon, start = axes[degrees[0]], target.min_longitude
            is_outside = (lon < start) | (lon > start + 360)
            axes[degrees[0]] = np.where(is_outside, (lon - start) % 360 + start, lon)
        return dict(zip(target.names, axes, strict=True))

    def to_frame(self) -> pd.DataFrame:
        """Returns the track table, which reads back identical. Times are dates or seconds."""
        tracks, schema, time_format = self.tracks, self.schema, self.time_format
        coords = self.restore_coordinates(tracks.pos)
        if not schema.degrees and len(set(self.coordinate_format.factors)) > 1:
            coords = dict(zip(coords, (tracks.pos * self.length_factor).T, strict=True))
        t = tracks.t / time_format.units_per_second
        # The column `units` keeps a stated length, and separates coordinates from extras.
        is_stated = self.options.units or names.parse_coordinate_unit(schema.columns[0])
        has_length = schema.units in METRES_IN and (is_stated or schema.units != "metres")
        has_extras = next(iter(tracks.extras), CLASS) != CLASS
        columns = {
            "source": tracks.source.astype(TEXT).take(tracks.track),
            "agent_id": tracks.agent_id.take(tracks.track),
            "t": time_format.from_seconds(tracks.t) if time_format.kind == "date" else t,
            **coords,
            **({names.UNITS_COLUMN: schema.units} if has_length or has_extras else {}),
            **tracks.extras,
        }
        frame = pd.DataFrame(columns, copy=False)
        # pandas keeps attrs through `concat` only if they are equal, which intervals never are.
        frame.attrs[SCHEMA_ATTRIBUTE] = json.dumps(schema.to_dict() | {"interval": None})
        return frame

    def format_summary(self) -> str:
        """Returns one line: what was read, from which columns, and which rows were affected."""
        tracks = self.tracks
        size = f"{format_count(len(tracks.t), 'row')} in "
        size += format_count(len(tracks.source), "track")
        if (source_count := tracks.scene.max(initial=0) + 1) > 1:
            size += f" of {source_count:,} sources"
        name = f"{self.path} ({self.format})" if self.path else "a DataFrame"
        hint = f" ({_DEGREES_HINT} --units degrees)" if self._may_be_degrees() else ""
        parts = [f"Read {name}: {size}", *self.notes, f"in {self.schema.units}{hint}"]
        if classes := list(filter(None, pd.unique(tracks.extras.get(CLASS, np.empty(0))))):
            parts.append(f"classes {format_list(sorted(name[:20] for name in classes), 6)}")
        if len(intervals := tracks.compute_intervals() / self.time_format.units_per_second):
            low, median, high = map(format_duration, np.quantile(intervals, [0.05, 0.5, 0.95]))
            parts.append(f"intervals {median} (5% to 95%: {low} to {high})")
            gap = compute_max_gap(intervals)
            if count := int(np.count_nonzero(intervals > gap)):
                parts.append(f"{format_count(count, 'pause')} of over {format_duration(gap)}")
        return " ".join("; ".join([*parts, *format_row_counts(self.row_counts)]).split()) + "."

    def warn_about_input(self) -> None:
        """Warns Python callers, who see no summary, of dropped rows and of possible degrees."""
        phrases = format_row_counts(self.row_counts)
        messages = [p for p in phrases if "left out" in p and not _HARMLESS_DROP.search(p)]
        if self._may_be_degrees():
            messages.append(f'{_DEGREES_HINT} units="degrees" to wfb.read_tracks')
        if messages:
            name = self.path or "the DataFrame"
            warnings.warn(f"In {name}: {'; '.join(messages)}.", stacklevel=3)

    def check_has_rows(self) -> None:
        """Refuses an input whose rows were all dropped."""
        if self.row_counts and not len(self.tracks.t):
            reasons = "; ".join(format_row_counts(self.row_counts))
            raise WfbError(f"it holds no positions; {reasons}. Check the chosen columns.")

    def _may_be_degrees(self) -> bool:
        """Whether coordinates without a unit fit on the globe, and move plausibly as degrees."""
        tracks, rows = self.tracks, slice(_SPEED_SAMPLE_SIZE)
        is_unknown = self.schema.units == UNKNOWN_UNITS and not self.options.units
        if not is_unknown or len(tracks.coords) not in (2, 3):
            return False
        pos, t, track = tracks.pos[rows, :2], tracks.t[rows], tracks.track[rows]
        steps = np.hypot(*(pos[1:] - pos[:-1]).T)
        is_moving = (track[1:] == track[:-1]) & (steps > 0)
        speeds = steps[is_moving] / (t[1:] - t[:-1])[is_moving] * self.time_format.units_per_second
        low, high = _DEGREES_PER_SECOND_RANGE
        if np.count_nonzero((low < speeds) & (speeds < high)) <= len(speeds) / 3:
            return False
        x, y = np.quantile(np.abs(pos), 0.9, axis=0)
        return bool(1 < max(x, y) <= 360 and min(x, y) <= 90)


def format_row_counts(row_counts: RowCounts) -> list[str]:
    """Returns a phrase for each non-zero count, such as `2 rows repeated (left out)`."""
    return [f"{format_count(n, 'row')} {reason}" for reason, n in row_counts.items() if n]
