"""Encodes the user's feature columns. A missing value or an unseen category becomes zero."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from wfb_jax.errors import WfbError
from wfb_jax.tracks.course import infer_course_offset
from wfb_jax.tracks.table import Tracks

MAX_CATEGORIES = 32  # the most frequent of each column
MAX_FEATURE_COLUMNS = 64
QUANTILE_COUNT = 33  # a number is encoded as its rank, so neither its unit nor an outlier matters
# A column with at most this many distinct integers may hold codes, such as vessel types, so each
# value is also encoded as a category.
MAX_INTEGER_CODES = 24

Columns = Mapping[str, np.ndarray]
Rows = Int[np.ndarray, " rows"]


@dataclasses.dataclass(frozen=True)
class FeatureEncoder:
    """The encoding of each feature column.

    Attributes:
      quantiles: for each numeric column, distinct training values and their ranks in ±1.
      categories: for each column of text or codes, its most frequent values.
      course: the column of compass degrees, clockwise from north or from the second coordinate.
      course_offset: added to a negative course, for which feeds have two conventions.
      is_disabled: encode every value as missing, because held-out data showed no gain from them.
    """

    quantiles: dict[str, list[list[float]]] = dataclasses.field(default_factory=dict)
    categories: dict[str, list[str]] = dataclasses.field(default_factory=dict)
    course: str | None = None
    course_offset: float = 360.0
    is_disabled: bool = False

    @classmethod
    def from_rows(
        cls, tracks: Tracks, rows: Rows, *, features: Sequence[str], course: str | None
    ) -> "FeatureEncoder":
        if len(features) > MAX_FEATURE_COLUMNS:
            raise WfbError(
                f"`feature_cols` takes at most {MAX_FEATURE_COLUMNS} columns, got {len(features)}."
            )
        columns, quantiles, categories = tracks.extras, {}, {}
        for name in features:
            values = pd.Series(columns[name][rows]).dropna()
            is_numeric = values.dtype.kind == "f" and len(values) > 0
            if is_numeric:
                points = np.quantile(values, np.linspace(0, 1, QUANTILE_COUNT), method="nearest")
                ranks = pd.Series(np.linspace(-1, 1, QUANTILE_COUNT)).groupby(points).mean()
                quantiles[name] = [ranks.index.tolist(), ranks.tolist()]
            if not is_numeric or (values.nunique() <= MAX_INTEGER_CODES and not any(values % 1)):
                counts = pd.Series(_to_labels(values.to_numpy()), dtype=object).value_counts()
                categories[name] = sorted(counts.sort_index().nlargest(MAX_CATEGORIES).index)
        if course is None:
            return cls(quantiles, categories)
        offset = infer_course_offset(tracks, _to_numbers(course, columns[course]))
        return cls(quantiles, categories, course, offset)

    @property
    def column_names(self) -> list[str]:
        return list(dict.fromkeys([*self.quantiles, *self.categories, *self._course_columns]))

    def check_columns(self, columns: Columns) -> None:
        """Raises the `WfbError` that encoding `columns` would raise."""
        for name in (*self.quantiles, *self._course_columns):
            _to_numbers(name, columns[name])

    def encode_features(
        self, columns: Columns, rows: Rows
    ) -> Float[np.ndarray, "rows values"] | None:
        parts = []
        for name, (points, ranks) in self.quantiles.items():
            values = _to_numbers(name, columns[name][rows])
            is_known = np.isfinite(values)
            parts += [np.where(is_known, np.interp(values, points, ranks), 0), is_known]
        for name, categories in self.categories.items():
            labels = _to_labels(columns[name][rows])
            parts += [labels == category for category in categories]
        return np.column_stack(parts).astype(np.float32) * (not self.is_disabled) if parts else None

    def encode_course(self, columns: Columns, rows: Rows) -> Float[np.ndarray, "rows 2"] | None:
        """Returns east and north. A course of 360 or more is unknown, as in AIS."""
        if self.course is None:
            return None
        degrees = _to_numbers(self.course, columns[self.course][rows])
        degrees = degrees + self.course_offset * (degrees < 0)
        is_known = (degrees >= 0) & (degrees < 360 - 1e-6) & (not self.is_disabled)
        angles = np.radians(np.where(is_known, degrees, 0))
        directions = np.column_stack([np.sin(angles), np.cos(angles)])
        return (directions * is_known[:, None]).astype(np.float32)

    @property
    def _course_columns(self) -> list[str]:
        return [] if self.course is None else [self.course]


def _to_labels(values: np.ndarray) -> np.ndarray:
    """Returns text in which 7 and 7.0 are equal, since a file's other rows set a column's type."""
    codes, distinct = pd.factorize(values)
    return np.array([*(str(value).removesuffix(".0") for value in distinct), None], object)[codes]


def _to_numbers(name: str, values: np.ndarray) -> Float[np.ndarray, " rows"]:
    try:
        return values.astype(np.float64)
    except (ValueError, TypeError) as error:
        raise WfbError(f"Column {name!r} must hold numbers ({error}).") from error
