"""Searching by time within groups, such as the rows of each track."""

import numpy as np
from jaxtyping import Float, Int


def find_last_at_or_before(
    times: Float[np.ndarray, " rows"],
    bounds: Int[np.ndarray, " edges"],
    group: Int[np.ndarray, " n"],
    query_time: Float[np.ndarray, " n"],
) -> Int[np.ndarray, " n"]:
    """Returns the last row of each `group` at or before `query_time`, or else its start less 1.

    Group i is the rows from bounds[i] up to bounds[i + 1], in order of time.

    >>> times, bounds = np.array([1.0, 3.0, 2.0, 4.0]), np.array([0, 2, 4])
    >>> groups, query_times = np.array([0, 1, 1]), np.array([2.0, 1.0, 9.0])
    >>> find_last_at_or_before(times, bounds, groups, query_times).tolist()
    [0, 1, 3]
    """
    if len(bounds) == 2:
        return np.searchsorted(times, query_time, side="right") - 1
    low, high = bounds[group] - 1, bounds[group + 1] - 1
    if not len(times):
        return low
    low = np.where(times[high] <= query_time, high, low)
    while (is_open := low < high).any():  # a binary search in every group at once
        middle = (low + high + 1) // 2
        is_known = times[middle] <= query_time
        low = np.where(is_open & is_known, middle, low)
        high = np.where(is_open & ~is_known, middle - 1, high)
    return low
