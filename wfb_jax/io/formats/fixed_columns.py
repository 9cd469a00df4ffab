"""Formats without a header, whose columns are fixed: a table of specifications, and one reader."""

import dataclasses
import itertools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import pandas as pd

from wfb_jax.errors import WfbError
from wfb_jax.io.files.text import File, read_cells
from wfb_jax.io.parse import cells, names
from wfb_jax.io.raw_table import RawTable, ReadContext
from wfb_jax.tracks.table import RowCounts


@dataclasses.dataclass(frozen=True)
class Spec:
    """A space-separated format.

    Attributes:
      columns: the names of its leading columns. Those called _ are not read.
      matches: tests the numbers that a row starts with, and the number of cells in a row.
      fps: the frame rate, or the rate for each usual number of frames between two rows.
      excluded: a column, and the value in it that marks rows to drop, by reason.
    """

    columns: str
    matches: Callable[[list[float], int], bool]
    units: str
    fps: float | Mapping[float, float]
    excluded: Mapping[str, tuple[str, str]] = dataclasses.field(default_factory=dict)


SPECS = {
    # The velocities in the last three columns were computed from later positions.
    "obsmat": Spec(
        "frame track_id x _ y",
        lambda row, width: len(row) == 8 and row[3] == row[6] == 0,
        units="metres",
        fps={6: 15.0, 10: 25.0},
    ),
    "sdd": Spec(
        "track_id left top right bottom frame lost occluded generated class",
        lambda row, width: len(row) == 9 and set(row[6:]) <= {0, 1} and width == 10,
        units="pixels",
        fps=30.0,
        excluded={"marked lost": ("lost", "1")},
    ),
    "kitti": Spec(
        "frame track_id class truncated occluded alpha left top right bottom",
        lambda row, width: len(row) == 2 and width in (17, 18),
        units="pixels",
        fps=10.0,
        excluded={"marked DontCare": ("class", "DontCare")},
    ),
    "eth_ucy": Spec(
        "frame track_id x y",
        lambda row, width: len(row) == 4 and row[0].is_integer() and row[1].is_integer(),
        units="metres",
        fps={10: 25.0},
    ),
}


def open_fixed_columns(spec: Spec, file: File, context: ReadContext) -> RawTable:
    """Opens a file in the format of `spec`."""
    frame, row_counts = read_fixed_columns(file, spec.columns.split())
    fps = spec.fps.get(find_frame_step(frame)) if isinstance(spec.fps, Mapping) else spec.fps
    excluded = {
        reason: cells.parse_categories(frame[column]) == value
        for reason, (column, value) in spec.excluded.items()
    }
    fields = {"units": spec.units, "fps": fps, "notes": (f"columns {spec.columns}",)}
    return RawTable.from_frame(frame, excluded, row_counts, is_annotation=True, **fields)


def read_fixed_columns(
    file: File, columns: Sequence[str], skip: int = 0
) -> tuple[pd.DataFrame, RowCounts]:
    """Reads the leading columns under the given names. Those of `track_id` must be integers."""
    head = file.head
    if head.width < len(columns):
        raise WfbError(f"it has {head.width} columns, not {' '.join(columns)}. Check --format.")
    indices = {name: index for index, name in enumerate(columns) if name != "_"}
    data, row_counts = read_cells(
        file, list(indices.values()), width=head.width, skip=max(skip, head.comment_count)
    )
    frame = pd.DataFrame(dict(zip(indices, data, strict=True)))
    frame["track_id"] = cells.parse_integer_labels(frame["track_id"])
    return frame, row_counts


def parse_leading_numbers(file: File) -> list[float]:
    """Returns the numbers that the first rows start with, or nothing if there is a header."""
    head = file.head
    rows = [row for row in head.rows[head.comment_count :] if any(row)][:10]
    if any(names.count_known_names(head.get_names(i)) > 1 for i in range(head.comment_count)):
        return []
    if not rows or not cells.is_number(rows[0][0]):
        return []
    # One row may have an empty cell, so take the longest run.
    numbers = max((list(itertools.takewhile(cells.is_number, row)) for row in rows), key=len)
    return list(map(cells.to_number, numbers))


def find_frame_step(frame: pd.DataFrame) -> float:
    """Returns the most common number of frames between two rows of a track, or 0."""
    frames = pd.Series(cells.parse_numbers(frame["frame"]), frame["track_id"]).sort_values()
    steps = frames.groupby(level=0).diff()
    return float(next(iter(steps[steps > 0].mode()), 0))


def read_class_names(path: Path, first_number: int) -> dict[str, str]:
    """Reads a companion file with one class name per line, if it exists."""
    lines = File(path).content.decode().splitlines() if path.is_file() else []
    return {str(i): name.strip() for i, name in enumerate(lines, first_number) if name.strip()}
