"""The units of time and length that training data suggests, and the range that it covers."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float

from wfb_jax.baselines import predict_constant_velocity
from wfb_jax.forecast.models.planes import BOX_AXES
from wfb_jax.forecast.windows.history import History
from wfb_jax.metrics import compute_distance, compute_norms

RANGE_QUANTILES = (0.002, 0.998)  # of the training windows' intervals and speeds
RANGE_MARGIN = 1.6  # the factor beyond those quantiles up to which the networks are used
STATIONARY_SPEED_FRACTION = 0.15  # of the typical speed; a slower window counts as stationary


@dataclasses.dataclass(frozen=True)
class DataScales:
    """Statistics of the training windows.

    Attributes:
      interval: the median Δt.
      time, length: the networks' units: a typical horizon, and the distance covered in it.
      velocity_span: the number of intervals that gives the best constant-velocity forecast.
      boxes: whether the coordinates are the corners of boxes.
      coord_count: how many leading coordinates the networks forecast. A height is not among them.
      interval_range, speed_range: outside these, a window falls back to the pretrained model.
    """

    interval: float
    time: float
    length: float
    velocity_span: int
    boxes: bool
    coord_count: int
    interval_range: Sequence[float]
    speed_range: Sequence[float]

    @classmethod
    def from_windows(
        cls,
        history: History,
        horizons: Float[np.ndarray, "windows targets"],
        targets: Float[np.ndarray, "windows targets coords"],
        *,
        boxes: bool,
    ) -> "DataScales":
        """Measures training windows, whose `targets` are NaN at padding."""
        coord_count = targets.shape[-1]
        past, intervals = history.offsets[..., :coord_count], history.intervals
        errors = [
            np.nanmean(
                compute_distance(
                    predict_constant_velocity(past, intervals, horizons, span), targets
                )
            )
            for span in range(1, past.shape[1])
        ]
        time = float(np.median(horizons.max(axis=1)))
        speeds = np.nanmean(compute_norms(targets) / np.where(horizons > 0, horizons, 1), axis=1)
        speed = np.minimum(speeds, np.quantile(speeds, 0.95)).mean() or speeds.mean()
        next_intervals = np.where(horizons > 0, horizons, np.inf).min(axis=1)
        return cls(
            interval=float(np.median(next_intervals)),
            time=time,
            length=float(speed * time) or 1.0,
            # The shortest span that equals the best up to rounding.
            velocity_span=1 + int(np.argmax(np.array(errors) <= min(errors) * 1.001)),
            boxes=boxes,
            coord_count=coord_count,
            interval_range=_compute_range(np.r_[_compute_interval(intervals), next_intervals]),
            speed_range=_compute_range(np.r_[_compute_speed(history, coord_count), speeds]),
        )

    def to_network_axes(
        self, offsets: Float[np.ndarray, "*batch coords"]
    ) -> Float[np.ndarray, "*batch axes"]:
        """Converts offsets in the tracks' unit to a network's axes and unit."""
        basis = self._get_basis(offsets.shape[-1]) / self.length
        flat = offsets.reshape(-1, len(basis)) @ basis
        return flat.reshape(*offsets.shape[:-1], basis.shape[1]).astype(np.float32)

    def from_network_axes(
        self, values: Float[np.ndarray, "*batch axes"], coord_count: int
    ) -> Float[np.ndarray, "*batch coords"]:
        flat = values.reshape(-1, values.shape[-1]) @ (self._get_basis(coord_count).T * self.length)
        return flat.reshape(*values.shape[:-1], coord_count)

    def classify_windows(
        self, history: History, intervals: Float[np.ndarray, "windows rows"]
    ) -> tuple[Bool[np.ndarray, " windows"], Bool[np.ndarray, " windows"]]:
        """Returns which windows move, and which have an interval or speed outside the ranges.

        Args:
          intervals: of the latest rows, including those before a gap, which `history` omits.
        """
        speeds = _compute_speed(history, self.coord_count)
        is_outside = np.zeros(len(speeds), bool)
        for values, (low, high) in (
            (_compute_interval(intervals), self.interval_range),
            (speeds, self.speed_range),
        ):
            is_outside |= (values > 0) & ((values < low) | (values > high))
        return speeds >= STATIONARY_SPEED_FRACTION * self.length / self.time, is_outside

    def _get_basis(self, coord_count: int) -> Float[np.ndarray, "coords axes"]:
        """The first two axes span the ground, so a single coordinate gets an empty second axis."""
        return BOX_AXES if self.boxes else np.eye(coord_count, max(self.coord_count, 2))


def _compute_speed(history: History, coord_count: int) -> Float[np.ndarray, " windows"]:
    """Returns the mean speed along each history; 0 for a single row."""
    distances = compute_norms(np.diff(history.offsets[..., :coord_count], axis=1)).sum(axis=1)
    durations = history.intervals.sum(axis=1)
    return distances / np.where(durations > 0, durations, np.inf)


def _compute_interval(
    intervals: Float[np.ndarray, "windows rows"],
) -> Float[np.ndarray, " windows"]:
    """Returns the upper quartile of each history's intervals, which is robust to bursts."""
    ranks = ((intervals > 0).sum(axis=1) + 2) // 4
    return np.sort(intervals, axis=1)[np.arange(len(ranks)), -1 - ranks]


def _compute_range(values: Float[np.ndarray, " values"]) -> list[float]:
    low, high = np.quantile(values[values > 0], RANGE_QUANTILES) if values.any() else (0.0, 0.0)
    return [float(low / RANGE_MARGIN), float(high * RANGE_MARGIN)]
