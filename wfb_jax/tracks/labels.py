"""A column of ids or sources, dictionary-encoded so that each label is processed once."""

import functools
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Int

_MAX_SHORT_LENGTH = 128  # up to this many rows, plain Python encodes faster than pandas


class Labels(NamedTuple):
    """Row i has the label `values[codes[i]]`, or none if `codes[i]` is -1. `values` is sorted."""

    codes: Int[np.ndarray, " rows"]
    values: pd.Index

    @classmethod
    def from_series(cls, column: pd.Series) -> "Labels":
        """Encodes a column. Its labels keep their values and types."""
        is_short = len(column) <= _MAX_SHORT_LENGTH and not hasattr(column.dtype, "categories")
        if is_short and set(map(type, cells := column.tolist())) in ({str}, {int}):
            code_of = {label: code for code, label in enumerate(sorted(set(cells)))}
            values = _make_index(tuple(code_of), column.dtype)
            return cls(np.array([code_of[cell] for cell in cells]), values)
        codes, values = column.factorize(sort=True)
        return cls(codes.astype(np.int64, copy=False), values)

    @classmethod
    def from_constant(cls, label: str, row_count: int) -> "Labels":
        """Gives every row the same label."""
        return cls(np.zeros(row_count, np.int64), _make_index((label,), None))

    def to_series(self) -> pd.Series:
        """Decodes the column."""
        return pd.Series(self.values.array.take(self.codes, allow_fill=True))

    def get_values(self, codes: Int[np.ndarray, " n"]) -> pd.Index:
        """Returns the label of each code, without a copy if those are all labels in order."""
        is_identity = np.array_equal(codes, np.arange(len(self.values)))
        return self.values if is_identity else self.values.take(codes)

    def select(self, rows: np.ndarray) -> "Labels":
        """Selects rows by index or by mask."""
        return Labels(self.codes[rows], self.values)


def compute_track_keys(source: Labels, ids: Labels) -> Int[np.ndarray, " rows"]:
    """Returns an integer that orders rows by (source, id), or -1 where either is missing."""
    keys = source.codes * len(ids.values) + ids.codes
    keys[(source.codes < 0) | (ids.codes < 0)] = -1
    return keys


@functools.lru_cache(maxsize=256)  # an index of text is slow to build, and a feed repeats its ids
def _make_index(labels: tuple[Any, ...], dtype: Any) -> pd.Index:
    return pd.Index(list(labels), dtype)
