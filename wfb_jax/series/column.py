"""The observed values of one column, for every id."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

Values = Float[np.ndarray, " rows"]


class Column(NamedTuple):
    """Rows without missing values, sorted by series and then by time. One id is one series."""

    series: np.ndarray  # the index of each row's id, [rows]
    times: np.ndarray  # [rows]
    values: np.ndarray  # [rows]

    def select_rows(self, index: np.ndarray | slice) -> "Column":
        return Column(*(array[index] for array in self))

    def mark_first_rows(self) -> Bool[np.ndarray, " rows"]:
        return np.diff(self.series, prepend=-1) != 0

    def find_series_bounds(self) -> tuple[Int[np.ndarray, " rows"], Int[np.ndarray, " rows"]]:
        """Returns the index of the first and of the last row of each row's series."""
        counts = np.bincount(self.series)
        ends = np.cumsum(counts)
        return (ends - counts)[self.series], ends[self.series] - 1

    def compute_positions(self) -> Values:
        """Returns each row's position in its series: 0 for the first row, and 1 for the last."""
        first, last = self.find_series_bounds()
        return (np.arange(len(first)) - first) / np.maximum(last - first, 1)

    def compute_elapsed_times(self) -> Values:
        """Returns the time since the first row of each row's series."""
        return self.times - self.times[self.find_series_bounds()[0]]

    def compute_intervals(self) -> Values:
        """Returns the time since the previous row, which is infinite for a series' first row."""
        return np.where(self.mark_first_rows(), np.inf, np.diff(self.times, prepend=0.0))

    def compute_span(self) -> float:
        """Returns the duration of the longest series, and at least one unit of time."""
        return max(float(self.compute_elapsed_times().max()), 1.0)
