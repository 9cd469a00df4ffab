"""The nearest other agents of a source, as they were known at a given time."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from wfb_jax.tracks.search import find_last_at_or_before

MAX_CANDIDATE_COUNT = 2**22  # bounds the memory of a search
MIN_PARALLEL_QUERY_COUNT = 1000  # fewer are faster on one core
TIE_BREAK_EPSILON = 1e-7  # of the radius; breaks ties on a grid without using ids


class Observations(NamedTuple):
    """Positions of agents at given times."""

    track: np.ndarray  # [n]
    scene: np.ndarray  # [n]
    t: np.ndarray  # [n]
    points: np.ndarray  # [n, dims]


def find_nearest_neighbours(
    observed: Observations,
    expiry_times: Float[np.ndarray, " observed"],
    queries: Observations,
    *,
    count: int,
    radius: float,
    slice_width: float,
) -> Int[np.ndarray, "queries count"]:
    """Returns the `count` nearest current observations of other tracks for each query, or −1.

    An observation is current from its time up to `expiry_times`, so timestamps need not match.
    The search is exact, so later observations cannot change it. `slice_width` affects only speed.
    """
    found = np.full((len(queries.t), count), -1)
    if not count or not len(observed.t):
        return found
    from scipy.spatial import KDTree  # slow to import, and the pretrained model never needs it

    cell, candidates, candidate_cell = _group_into_cells(
        observed, expiry_times, queries, slice_width
    )
    if not len(candidates):
        return found
    # One tree holds all cells, laid out along an extra axis beyond the reach of each other.
    points = observed.points[candidates]
    spacing = 2 * radius + np.ptp(points, axis=0).max()
    tree = KDTree(np.column_stack([candidate_cell * spacing, points]), balanced_tree=False)
    tie_break = TIE_BREAK_EPSILON * radius * np.sqrt(np.arange(2, 2 + points.shape[1]))
    query_points = np.column_stack([cell * spacing, queries.points + tie_break])
    candidates = np.append(candidates, -1)  # KDTree returns this index for a missing neighbour

    # Some of the nearest candidates are not current, so the search widens until enough are.
    pending = np.arange(len(queries.t))
    candidate_count = count + 1 if np.ptp(queries.t) == 0 else 2 * count + 2
    while len(pending):
        unfinished, batch_count = [], 1 + len(pending) * candidate_count // MAX_CANDIDATE_COUNT
        for batch in np.array_split(pending, batch_count):
            workers = -1 if len(batch) > MIN_PARALLEL_QUERY_COUNT else 1
            _, hits = tree.query(
                query_points[batch], candidate_count, distance_upper_bound=radius, workers=workers
            )
            near, now = candidates[hits], queries.t[batch, None]
            is_other = (near >= 0) & (observed.track[near] != queries.track[batch, None])
            is_current = is_other & (observed.t[near] <= now) & (now < expiry_times[near])
            rank = np.cumsum(is_current, axis=1)
            query, hit = np.nonzero(is_current & (rank <= count))
            found[batch[query], rank[query, hit] - 1] = near[query, hit]
            unfinished.append(batch[(rank[:, -1] < count) & (near[:, -1] >= 0)])
        pending, candidate_count = np.concatenate(unfinished), 3 * candidate_count
    return found


def _group_into_cells(
    observed: Observations,
    expiry_times: Float[np.ndarray, " observed"],
    queries: Observations,
    width: float,
) -> tuple[Int[np.ndarray, " queries"], Int[np.ndarray, " pairs"], Int[np.ndarray, " pairs"]]:
    """Groups the queries into cells, by source and slice of time.

    Returns:
      The cell of each query; and each pair of an observation and a cell in which it may be current.
    """
    order = np.lexsort((queries.t, queries.scene))
    scene, t = queries.scene[order], queries.t[order]
    starts_cell = (np.diff(scene) != 0) | (np.diff(np.floor(t / width)) != 0)
    sorted_cell = np.concatenate([[0], np.cumsum(starts_cell)])
    cell = np.empty_like(sorted_cell)
    cell[order] = sorted_cell

    bounds = np.searchsorted(scene, np.arange(max(scene[-1], observed.scene.max()) + 2))
    before, last = (
        find_last_at_or_before(t, bounds, observed.scene, np.nextafter(times, -np.inf))
        for times in (observed.t, expiry_times)
    )
    observations = np.flatnonzero(last > before)
    low, high = sorted_cell[before[observations] + 1], sorted_cell[last[observations]]
    spans = high - low + 1
    within = np.arange(spans.sum()) - np.repeat(np.cumsum(spans) - spans, spans)
    return cell, np.repeat(observations, spans), np.repeat(low, spans) + within
