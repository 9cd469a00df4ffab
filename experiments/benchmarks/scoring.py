"""The windows that `forecast_zero_shot` and `forecast_routes` score, and their baselines."""

import dataclasses
import functools

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from wfb_jax.baselines import KalmanFilter, predict_constant_velocity
from wfb_jax.forecast.evaluation.backtest import gather_baseline_inputs
from wfb_jax.forecast.windows.origins import Origins, get_first_rows
from wfb_jax.forecast.windows.targets import count_future_rows, filter_origins_with_future
from wfb_jax.metrics import compute_distance, compute_norms
from wfb_jax.tracks.table import Tracks

LEVEL = 90.0
MIN_ROWS, MAX_ORIGINS, SCORED_ROW_COUNT, KALMAN_ROWS = 4, 3000, 8, 32
BAND_ENDS = np.array([1 / 8, 1 / 4, 1 / 2])  # fractions of the horizon, for Kalman's radii

Metrics = dict[str, float]


@dataclasses.dataclass(frozen=True)
class ScoredWindows:
    """Random origins with `MIN_ROWS` or more, and later rows spread evenly within the horizon."""

    tracks: Tracks
    origins: Origins
    target_rows: Int[np.ndarray, "origins targets"]
    horizon: float

    @classmethod
    def from_tracks(cls, tracks: Tracks, horizon: float) -> "ScoredWindows":
        origins = filter_origins_with_future(tracks, Origins.from_all_rows(tracks), horizon)
        is_long_enough = origins.rows - get_first_rows(tracks, origins.rows) + 1 >= MIN_ROWS
        origins = origins.select(sample_indices(np.flatnonzero(is_long_enough)))
        fractions = np.arange(1, SCORED_ROW_COUNT + 1) / SCORED_ROW_COUNT
        steps = np.ceil(count_future_rows(tracks, origins, horizon)[:, None] * fractions)
        return cls(tracks, origins, origins.rows[:, None] + steps.astype(np.int64), horizon)

    @property
    def horizons(self) -> Float[np.ndarray, "origins targets"]:
        return self.tracks.t[self.target_rows] - self.origins.times[:, None]

    @functools.cached_property
    def baselines(self) -> Metrics:
        """Mean errors. The Kalman filter is tuned, and its radii calibrated, on these windows."""
        past, intervals, horizons, truth = gather_baseline_inputs(
            self.tracks, self.origins, self.target_rows, KALMAN_ROWS
        )
        inputs = past, intervals, horizons
        kalman_errors = compute_distance(KalmanFilter.fit(*inputs, truth)(*inputs), truth)
        bands = np.searchsorted(1.001 * self.horizon * BAND_ENDS, horizons.ravel())
        radii = pd.Series(kalman_errors.ravel()).groupby(bands).transform("quantile", LEVEL / 100)
        return {
            "standing_still": compute_norms(truth).mean(),
            "constant_velocity": compute_distance(predict_constant_velocity(*inputs), truth).mean(),
            "kalman": kalman_errors.mean(),
            "kalman_radius": radii.mean(),
        }


def sample_indices(indices: Int[np.ndarray, " all"]) -> Int[np.ndarray, " sample"]:
    """Returns up to `MAX_ORIGINS` of `indices`, in a fixed random order."""
    return np.random.default_rng(0).permutation(indices)[:MAX_ORIGINS]
