"""The input of parsing: a table of unparsed cells, and the options that apply to it."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd

from wfb_jax.errors import WfbError
from wfb_jax.io.options import NO_OPTIONS, ReadOptions
from wfb_jax.io.parse.names import TRACK_TABLE
from wfb_jax.io.schema import Schema
from wfb_jax.tracks.table import RowCounts

RowMasks = dict[str, Any]  # a boolean mask of the rows to drop, by reason


class NotTracksError(WfbError):
    """The file holds something other than tracks. In a directory, it is skipped."""


@dataclasses.dataclass(frozen=True)
class ReadContext:
    """What the reader knows apart from the file.

    Attributes:
      flags: the options that the user gave.
      persisted: the options that a model stored, or on which a directory's other files agree.
      schema: the schema of a fitted model's data.
    """

    flags: ReadOptions
    persisted: ReadOptions = NO_OPTIONS
    schema: Schema | None = None

    def get_option(self, name: str, stated: Any = None) -> Any:
        """Returns the flag, or else the value `stated` by the file, or else the persisted one."""
        return getattr(self.flags, name) or stated or getattr(self.persisted, name)


@dataclasses.dataclass(frozen=True)
class RawTable:
    """A header, a function that loads columns, and what the file states about them.

    Attributes:
      load: returns the columns with the given indices, and counts of the rows that it skipped.
        The index of each column holds the row numbers for error messages.
      label_format: how to read ids. "text" is stripped and unescaped, "quoted" is unescaped,
        "exact" is converted to text, and "native" keeps its type.
      coords, units, fps: stated by the format or by metadata.
      is_annotation: whether the format defines the columns. Its boxes default to centres.
      keeps_time_unit: whether numeric times stay in their own unit, as in a DataFrame.
      image_size: if not None, rows without an id are linked. Zeros mean an unknown size.
      class_names: the name of each class number, from a companion file.
    """

    header: tuple[str, ...]
    load: Callable[[list[int]], tuple[list[pd.Series], RowCounts]]
    label_format: Literal["text", "quoted", "exact", "native"] = "exact"
    coords: tuple[str, ...] = ()
    units: str | None = None
    fps: float | None = None
    is_annotation: bool = False
    keeps_time_unit: bool = False
    image_size: tuple[float, float] | None = None
    class_names: Mapping[str, str] = dataclasses.field(default_factory=dict)
    notes: tuple[str, ...] = ()

    @classmethod
    def from_frame(
        cls,
        frame: pd.DataFrame,
        excluded: RowMasks | None = None,
        row_counts: RowCounts | None = None,
        **fields: Any,
    ) -> "RawTable":
        """Wraps `frame`, less the rows in the `excluded` masks, which are counted."""
        is_kept, counts = combine_masks(excluded or {}, len(frame))
        kept, labels = frame if is_kept.all() else frame[is_kept], frame.columns.tolist()

        def load_columns(indices: list[int]) -> tuple[list[pd.Series], RowCounts]:
            is_unique = kept.columns.is_unique  # selection by label is three times as fast
            columns = [kept[labels[i]] if is_unique else kept.iloc[:, i] for i in indices]
            return columns, (row_counts or {}) | counts

        return cls(tuple(map(str, labels)), load_columns, **fields)

    @property
    def is_track_table(self) -> bool:
        """Whether it begins with source, agent_id and t, as `wfb convert` writes it."""
        return self.header[:3] == TRACK_TABLE

    def load_columns(self, names: Sequence[str]) -> tuple[dict[str, pd.Series], RowCounts]:
        """Loads columns by name. A name may occur twice if both columns are equal."""
        indices = [index for index, name in enumerate(self.header) if name in names]
        columns, row_counts = self.load(indices)
        data: dict[str, pd.Series] = {}
        for name, column in zip((self.header[index] for index in indices), columns, strict=True):
            if name in data and not data[name].equals(column):
                raise WfbError(f"column {name!r} occurs twice, with different values. Rename one.")
            data[name] = column if column.name == name else column.rename(name)
        return data, row_counts


def combine_masks(excluded: RowMasks, row_count: int) -> tuple[np.ndarray, RowCounts]:
    """Returns the mask of the remaining rows. Each excluded row counts under its first reason."""
    is_kept, counts = np.ones(row_count, bool), {}
    for reason, mask in excluded.items():
        if count := np.count_nonzero(is_kept & np.asarray(mask)):
            counts[f"{reason} (left out)"] = int(count)
            is_kept &= ~np.asarray(mask)
    return is_kept, counts
