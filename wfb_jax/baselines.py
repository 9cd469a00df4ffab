"""Constant velocity and a Kalman filter, on the true times, in float64.

Both take observed positions and the interval before each. An interval of zero marks padding.
"""

import dataclasses

import numpy as np
from jaxtyping import Float

from wfb_jax.metrics import compute_norms

History = Float[np.ndarray, "windows steps coords"]
Intervals = Float[np.ndarray, "windows steps"]
Horizons = Float[np.ndarray, "windows horizons"]
Forecast = Float[np.ndarray, "windows horizons coords"]

MAX_TUNING_WINDOWS = 4096
_INITIAL_VELOCITY_VARIANCE = 1e8  # a diffuse prior


def predict_constant_velocity(
    pos: History, dt: Intervals, horizons: Horizons, span: int = 1
) -> Forecast:
    """Extrapolates the mean velocity of the last `span` intervals, which is 0 for one row."""
    elapsed = dt[:, -span:].sum(axis=1, keepdims=True)
    velocity = (pos[:, -1] - pos[:, -1 - span]) / np.where(elapsed > 0, elapsed, np.inf)
    return pos[:, -1:] + velocity[:, None] * horizons[..., None]


@dataclasses.dataclass(frozen=True)
class KalmanFilter:
    """A constant-velocity filter driven by white-noise acceleration.

    Attributes:
      interval: the unit of time.
      noise: process noise over measurement noise. Forecasts depend on this ratio alone.
    """

    interval: float
    noise: float

    def __call__(self, pos: History, dt: Intervals, horizons: Horizons) -> Forecast:
        x, v = pos[:, 0], np.zeros_like(pos[:, 0])
        xx, xv, vv = (
            np.full((len(pos), 1), value) for value in (1.0, 0.0, _INITIAL_VELOCITY_VARIANCE)
        )
        for i in range(1, pos.shape[1]):
            h, q = dt[:, i, None].astype(np.float64) / self.interval, self.noise
            x = x + h * v
            xx = xx + h * (2 * xv + h * (vv + q / 3 * h))
            xv, vv = xv + h * (vv + q / 2 * h), vv + q * h
            precision = (h > 0) / (xx + 1)  # of the innovation; 0 ignores the padding
            gain_x, gain_v = precision * xx, precision * xv
            innovation = pos[:, i] - x
            x, v = x + gain_x * innovation, v + gain_v * innovation
            xx, xv, vv = (1 - gain_x) * xx, (1 - gain_x) * xv, vv - gain_v * xv
        return x[:, None] + v[:, None] * horizons[..., None] / self.interval

    @classmethod
    def fit(
        cls, pos: History, dt: Intervals, horizons: Horizons, truth: Forecast
    ) -> "KalmanFilter":
        """Returns the filter with the lowest ADE on these windows, ignoring NaN targets."""
        sample = slice(None, None, -(-len(pos) // MAX_TUNING_WINDOWS))
        pos, dt, horizons, truth = pos[sample], dt[sample], horizons[sample], truth[sample]
        interval = float(np.median(dt[dt > 0])) if dt.any() else 1.0
        filters = [cls(interval, float(noise)) for noise in np.logspace(-4, 6, 21)]
        return min(filters, key=lambda f: np.nanmean(compute_norms(f(pos, dt, horizons) - truth)))
