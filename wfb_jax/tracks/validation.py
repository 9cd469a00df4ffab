"""Tests whether a grouping of rows into tracks is consistent with their positions.

A right choice of id, source and time gives tracks that are neither interleaved (one track holds
several agents) nor cut (one agent is spread over several tracks). All tests are scale-free.
"""

import dataclasses
import functools

import numpy as np
from jaxtyping import Bool, Complex, Float, Int

from wfb_jax.tracks.geodesy import LonLatIndices
from wfb_jax.tracks.labels import Labels
from wfb_jax.tracks.table import PAUSE_FACTOR, mask_complete_rows, mask_run_starts, sort_rows

DEFAULT_MAX_COLLISIONS = 0.2
_MIN_EVIDENCE = 4  # rows; fewer never refute a grouping, however small the table
_SAMPLE_SIZE = 2048  # for quantiles
_MAX_LAG = 8  # rows; how far back a track may return
_JUMP_FACTOR = 8.0  # a jump is this many times as long as a regular step
_MIN_RETURN_FRACTION = 0.3  # of a track's steps. Isolated outliers cause fewer.
_MIN_SWAP_FRACTION = 0.1  # of the table's steps
_SWAP_SAMPLE_SIZE = 32
_MIN_CONFIRMED_FRACTION = 2 / 3  # of the jumps. Outliers confirm at most a half.
_REGULAR_FACTOR = 3.0  # a regular interval, step or error is at most this many typical ones
_MIN_CONTINUED_FRACTION = 0.25  # of the label changes, for tracks to count as cut


@dataclasses.dataclass(frozen=True)
class Grouping:
    """One assignment of a table's rows to tracks, sorted by track and time.

    Attributes:
      keys: the track of each row of the table, or -1.
      rows: the table's index of each row of `t` and `points`, with one row per track and time.
      collision_count: the rows that had the track and time of a distant position.
    """

    keys: Int[np.ndarray, " table_rows"]
    rows: Int[np.ndarray, " rows"]
    t: Float[np.ndarray, " rows"]
    points: Complex[np.ndarray, " rows"]
    starts_track: Bool[np.ndarray, " rows"]
    row_count: int
    collision_count: int

    @classmethod
    def from_keys(
        cls,
        keys: Int[np.ndarray, " rows"],
        t: Float[np.ndarray, " rows"],
        pos: Float[np.ndarray, "rows coords"],
        degrees: LonLatIndices,
        box_size: float = 0.0,
    ) -> "Grouping":
        """Groups the rows that have a non-negative key, a time and a position."""
        rows = sort_rows(keys, t, mask_complete_rows(keys, t, pos))
        t, starts_track = t[rows], mask_run_starts(keys[rows])
        points = _to_points(pos, rows, degrees)
        is_first = starts_track | mask_run_starts(t)
        if is_first.all():
            return cls(keys, rows, t, points, starts_track, len(rows), 0)
        # Two detections of one agent are closer than most of a step, or than half of its box.
        steps = np.abs(np.diff(points))
        moves = steps[(is_first & ~starts_track)[1:]]
        step = _compute_quantile(moves[_sample_indices(len(moves))], 0.5)
        is_distant = steps > max(2 / 3 * step, box_size / 2)
        count = int(np.count_nonzero(is_distant & ~is_first[1:]))
        arrays = (array[is_first] for array in (rows, t, points, starts_track))
        return cls(keys, *arrays, len(rows), count)  # type: ignore[call-arg]

    @functools.cached_property
    def track_count(self) -> int:
        return int(np.count_nonzero(self.starts_track))

    @functools.cached_property
    def sample(self) -> Int[np.ndarray, " n"]:
        """The rows from which quantiles are estimated."""
        return _sample_indices(len(self.t))

    @functools.cached_property
    def spread(self) -> float:
        """The typical distance of a position from the mean of all."""
        sample = self.points[self.sample]
        return _compute_quantile(np.abs(sample - sample.sum() / max(len(sample), 1)))

    @property
    def median_interval(self) -> float:
        return _compute_quantile(self.compute_intervals(self.sample), 0.5)

    @property
    def is_smooth(self) -> bool:
        """Whether the motion is regular, which positively confirms the grouping."""
        errors, steps = self.compute_errors(self.sample), self.compute_steps(self.sample)
        is_regular = _compute_quantile(errors) <= _compute_quantile(steps) / 2
        return is_regular and self.track_count <= len(self.t) / 2

    @property
    def is_localized(self) -> bool:
        """Whether adjacent rows are closer than arbitrary rows, which noise alone never is."""
        return _compute_quantile(self.compute_errors(self.sample)) < self.spread / 2

    def compute_intervals(self, rows: Int[np.ndarray, " n"]) -> Float[np.ndarray, " n"]:
        """Returns each row's time since the previous row of its track, or NaN."""
        return np.where(self.starts_track[rows], np.nan, self.t[rows] - self.t[rows - 1])

    def compute_steps(self, rows: Int[np.ndarray, " n"]) -> Float[np.ndarray, " n"]:
        """Returns each row's distance from the previous row of its track, or NaN."""
        distances = np.abs(self.points[rows] - self.points[rows - 1])
        return np.where(self.starts_track[rows], np.nan, distances)

    def compute_errors(self, rows: Int[np.ndarray, " n"]) -> Float[np.ndarray, " n"]:
        """Returns each row's distance from the interpolation of its two neighbours, or NaN."""
        following = (rows + 1) % max(len(self.t), 1)
        before, after = self.compute_intervals(rows), self.compute_intervals(following)
        start, end = self.points[rows - 1], self.points[following]
        return np.abs(start + (end - start) * (before / (before + after)) - self.points[rows])

    def has_collisions(self, max_fraction: float, min_count: int = _MIN_EVIDENCE) -> bool:
        """Whether too many rows have the track and time of a distant position."""
        return self.collision_count > max(max_fraction * self.row_count, min_count)

    def find_interleaved_row(self, source: Labels) -> int | None:
        """Returns the table's index of a row in a track that holds several agents, if any."""
        steps = np.empty(len(self.t))
        np.abs(self.points[1:] - self.points[:-1], out=steps[1:])
        steps[self.starts_track] = np.nan
        row = self._find_alternating_row(steps)
        return self._find_swapping_row(steps, source) if row is None else row

    def _find_alternating_row(self, steps: Float[np.ndarray, " rows"]) -> int | None:
        """Returns a row of a track that keeps jumping away and back, as two agents' rows do."""
        # A return needs a reversal: a turn of at least 90°, by the theorem of Pythagoras.
        is_reversal = np.abs(self.points[2:] - self.points[:-2]) <= np.hypot(steps[2:], steps[1:-1])
        if np.count_nonzero(is_reversal) < _MIN_EVIDENCE:
            return None
        candidates = np.flatnonzero(~(self.starts_track[1:] | self.starts_track[:-1])) + 1
        # A regular step is the distance to the nearest recent row, and at least the resolution.
        distances = self._compute_return_distances(candidates[_sample_indices(len(candidates))])
        resolution = min(x.min(where=x > 0, initial=np.inf) for x in (distances, steps))
        regular_step = max(_compute_quantile(distances), resolution)
        jumps = candidates[steps[candidates] > _JUMP_FACTOR * regular_step]
        if len(jumps) < _MIN_EVIDENCE:
            return None
        is_return = self._compute_return_distances(jumps) < steps[jumps] / _JUMP_FACTOR
        track = np.cumsum(self.starts_track) - 1
        min_counts = np.maximum(
            _MIN_RETURN_FRACTION * np.bincount(track)[: track[jumps[-1]] + 1],
            _MIN_CONFIRMED_FRACTION * np.bincount(track[jumps]),
        )
        is_alternating = np.bincount(track[jumps], is_return) >= min_counts.clip(_MIN_EVIDENCE)
        confirmed = jumps[is_alternating[track[jumps]]]
        return int(self.rows[confirmed[0]]) if len(confirmed) else None

    def _find_swapping_row(self, steps: Float[np.ndarray, " rows"], source: Labels) -> int | None:
        """Returns a row of a track that jumps onto other tracks, as ranks of detections do."""
        if self.track_count < 2:
            return None
        jumps = np.flatnonzero(steps > self.spread / _JUMP_FACTOR)
        jumps = jumps[self.compute_errors(jumps) > steps[jumps] / 4]
        if len(jumps) < max(_MIN_EVIDENCE, _MIN_SWAP_FRACTION * (len(self.t) - self.track_count)):
            return None
        sources = source.codes[self.rows]
        window = 1.5 * self.median_interval  # holds each agent's last row, if times are staggered
        jumps, swaps = jumps[_sample_indices(len(jumps), _SWAP_SAMPLE_SIZE)], []
        for row in jumps:
            start = min(self.t[row - 1], self.t[row] - window)
            is_recent = (start <= self.t) & (self.t < self.t[row]) & (sources == sources[row])
            distances = np.sort(np.abs(self.points[is_recent] - self.points[row]))
            # The ratio to the second nearest row excludes coincidences in a dense crowd.
            limit = min(steps[row] / _JUMP_FACTOR, distances[:2].max() / _REGULAR_FACTOR)
            if distances[0] < limit:
                swaps.append(int(self.rows[row]))
        return swaps[0] if len(swaps) >= _MIN_CONFIRMED_FRACTION * len(jumps) else None

    def is_rougher_than(self, other: "Grouping") -> bool:
        """Whether the same rows fit their neighbours far worse here than in `other`."""
        sample = other.sample
        own_rows = np.zeros(len(self.keys), np.int64)  # absent rows get row 0, whose error is NaN
        own_rows[self.rows] = np.arange(len(self.rows))
        own_errors = self.compute_errors(own_rows[other.rows[sample]])
        values = np.stack([own_errors, other.compute_errors(sample), other.compute_steps(sample)])
        values = values[:, np.isfinite(values).all(axis=0)]
        if values.shape[1] < max(2, len(sample) * len(self.t) / max(len(other.t), 1) / 4):
            return False
        own, error, step = map(_compute_quantile, values)
        # A right-angle turn has an error of 0.7 steps.
        return own > _REGULAR_FACTOR * error + 0.75 * step + 1e-9 * self.spread

    def is_fragmented_beside(self, other: "Grouping") -> bool:
        """Whether these tracks are mostly single rows, while those of `other` are long."""
        has_long_tracks = other.track_count * _MIN_EVIDENCE <= len(other.t)
        return self.track_count > len(self.t) / 2 and has_long_tracks

    def mask_label_changes(self, other: "Grouping") -> Bool[np.ndarray, " rows"]:
        """Marks the rows that `other` assigns to another track than their predecessor here."""
        keys = other.keys[self.rows]
        return mask_run_starts(keys) & ~self.starts_track & (keys >= 0) & np.roll(keys >= 0, 1)

    def is_cut_version_of(self, whole: "Grouping", *, allow_consecutive: bool) -> bool:
        """Whether these tracks are pieces that continue each other as the tracks of `whole`.

        Args:
          allow_consecutive: accept pieces that follow each other, as a vehicle's trips do.
        """
        if not whole.track_count < min(self.track_count, len(whole.t) / 2):
            return False
        changes = np.flatnonzero(whole.mask_label_changes(self))
        if len(changes) <= (self.track_count if allow_consecutive else 0):
            return False
        # If the pieces are distinct agents, the steps between them exceed the steps within them.
        pieces = self if len(self.t) > self.track_count else whole
        step = _compute_quantile(pieces.compute_steps(pieces.sample), 0.5)
        interval = _compute_quantile(whole.compute_intervals(whole.sample))
        gaps, jumps = whole.compute_intervals(changes), whole.compute_steps(changes)
        is_adjacent = (gaps <= _REGULAR_FACTOR * interval) & (jumps <= _REGULAR_FACTOR * step)
        # After a longer gap, or at a higher speed, the piece must start where the last one heads.
        previous, points = changes - 1, whole.points
        velocity = (points[previous] - points[previous - 1]) * (
            1 / whole.compute_intervals(previous)
        )
        travel = velocity * gaps
        is_predicted = np.abs(points[previous] + travel - points[changes]) <= np.abs(travel) / 2
        is_predicted &= (gaps <= PAUSE_FACTOR * interval) & ~np.isin(previous, changes)
        return bool(np.mean(is_adjacent | is_predicted) >= _MIN_CONTINUED_FRACTION)

    def _compute_return_distances(self, rows: Int[np.ndarray, " n"]) -> Float[np.ndarray, " n"]:
        """Returns the distance from each of `rows` to the nearest recent row of its track."""
        starts = np.flatnonzero(self.starts_track)
        first = starts[np.searchsorted(starts, rows, side="right") - 1]
        recent = np.maximum(rows - np.arange(1, _MAX_LAG + 1)[:, None], first)
        return np.abs(self.points[recent] - self.points[rows]).min(axis=0)


def _to_points(
    pos: Float[np.ndarray, "table_rows coords"], rows: Int[np.ndarray, " n"], degrees: LonLatIndices
) -> Complex[np.ndarray, " n"]:
    """Returns the horizontal positions of `rows` as complex numbers."""
    x_axis, y_axis = degrees or (0, 1)
    points = pos[rows, x_axis].astype(complex)
    points.imag = pos[rows, y_axis] if pos.shape[1] > 1 else 0.0
    if degrees and (np.abs(points.real) > 170).any():
        # Move the discontinuity of longitude to the meridian with the fewest rows.
        counts, edges = np.histogram(points.real % 360, 36, (0, 360))
        points.real = (points.real - edges[counts.argmin()] - 5) % 360
    return points


def _sample_indices(count: int, size: int = _SAMPLE_SIZE) -> Int[np.ndarray, " n"]:
    """Samples at multiples of the golden ratio, since a stride could alias with track lengths."""
    if count <= size:
        return np.arange(count)
    return np.sort((np.arange(size) * 0.6180339887 % 1 * count).astype(int))


def _compute_quantile(values: Float[np.ndarray, " n"], quantile: float = 0.75) -> float:
    """Returns a quantile of the finite values, or 0 if there are none."""
    sample = np.sort(values[np.isfinite(values)])
    return float(sample[int(quantile * (len(sample) - 1))]) if len(sample) else 0.0
