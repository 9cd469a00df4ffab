"""Pseudo-trajectories: detections without ids, linked across frames by optimal assignment."""

import numpy as np
from jaxtyping import Float, Int

GATE = 0.08  # the paper's, in fractions of the image
MAX_GAP = 10  # the paper's, in frames
_CANDIDATE_COUNT = 8  # nearest tracks that a detection may join; this keeps crowds near-linear
_AGE_COST = 0.25  # of the gate, for a link across the largest gap
_PATCH_SIZE = 1000  # detections; up to this many, the assignment is exactly optimal
_COST_SCALE = 10_000  # costs are integers, so that ties in the solver are exact


def link_detections(
    group: Int[np.ndarray, " rows"],
    frame: Float[np.ndarray, " rows"],
    pos: Float[np.ndarray, "rows coords"],
    gate: float = GATE,
    max_gap: float = MAX_GAP,
) -> Int[np.ndarray, " rows"]:
    """Returns a track index for each detection, independent of the order of the rows.

    Args:
      group: detections link only within a group, such as one class in one video.
      frame: frame numbers, all finite.
      pos: centres, all finite.
      gate: the largest distance from a track's last detection to its next.
      max_gap: the largest difference between their frame numbers.
    """
    order = np.lexsort((*pos.T, frame, group))
    group, frame = np.unique(group[order], return_inverse=True)[1], frame[order]
    # Groups lie out of reach of each other on an extra axis, so that all advance together.
    points = np.column_stack([pos[order] / gate, 2.0 * group])
    new_group = np.diff(group, prepend=-1) != 0
    count = np.cumsum(new_group | (np.diff(frame, prepend=np.nan) != 0))
    rank = count - count[new_group][group]

    first = np.arange(len(order))  # the first row of each row's track
    ends = np.empty(0, np.int64)  # the last row of each open track
    for rows in np.split(np.argsort(rank, kind="stable"), np.cumsum(np.bincount(rank))[:-1]):
        now = np.full(np.count_nonzero(new_group), np.inf)
        now[group[rows]] = frame[rows]
        gap = now[group[ends]] - frame[ends]
        ends, gap = ends[gap <= max_gap], gap[gap <= max_gap]
        if len(ends):
            detection, end = _assign_detections(points[rows], points[ends], gap / max_gap)
            first[rows[detection]] = first[ends[end]]
            ends = np.delete(ends, end)
        ends = np.r_[ends, rows]

    track = np.empty_like(first)
    track[order] = np.unique(first, return_inverse=True)[1]
    return track


def _assign_detections(
    detections: Float[np.ndarray, "n axes"],
    ends: Float[np.ndarray, "m axes"],
    age: Float[np.ndarray, " m"],
) -> tuple[Int[np.ndarray, " links"], Int[np.ndarray, " links"]]:
    """Returns the minimum-cost pairs of detection and track end that are at most 1 apart."""
    from scipy import sparse, spatial

    n, m = len(detections), len(ends)
    distance, end = spatial.KDTree(ends).query(
        detections, _CANDIDATE_COUNT, distance_upper_bound=1.0
    )
    row, nearest = np.nonzero(end < m)
    end = end[row, nearest]
    # Age costs a little, or a track that has ended would take detections from a live one.
    # Column m + i starts a new track at detection i, and costs more than any single link.
    cost = np.r_[distance[row, nearest] + _AGE_COST * age[end], np.full(n, 1 + _AGE_COST)]
    edges = np.r_[row, np.arange(n)], np.r_[end, m + np.arange(n)]
    graph = sparse.csr_array((1 + np.floor(_COST_SCALE * cost), edges), shape=(n, m + n))
    by_column = graph.tocsc()

    # The solver is quadratic, so a crowd is solved one patch at a time, each patch together with
    # the undecided detections around it that compete for the same ends.
    chosen, free = np.full(n, -1), np.ones(m + n, bool)
    for patch in np.array_split(spatial.KDTree(detections).indices, -(-n // _PATCH_SIZE)):
        competitors = np.unique(by_column[:, np.unique(graph[patch].indices)].indices)
        competitors = competitors[chosen[competitors] < 0]
        columns = np.unique(graph[competitors].indices)
        columns = columns[free[columns]]
        best = sparse.csgraph.min_weight_full_bipartite_matching(graph[competitors][:, columns])[1]
        chosen[patch] = columns[best[np.searchsorted(competitors, patch)]]
        free[chosen[patch]] = False
    return np.flatnonzero(chosen < m), chosen[chosen < m]
