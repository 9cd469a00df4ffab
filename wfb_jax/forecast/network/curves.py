"""A forecast as piecewise linear curves in the horizon.

The network gives each curve at fixed knots, so its cost does not depend on the horizons or levels.
"""

import functools
import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from wfb_jax.forecast.network.arrays import Tensor, contract_batches, get_namespace

# In the window's unit of time. Beyond the last knot, the last segment continues.
HORIZON_KNOTS = np.array([0, 1, 2, 4, 8, 16, 32, 64, 128, 256, 512], np.float32)
LEVEL_KNOTS = (50.0, 80.0, 90.0, 99.0)  # in percent
# The first segment ends at the first knot, so every horizon has passed it.
_SEGMENT_STARTS = np.array([-1, *HORIZON_KNOTS[:-1]], np.float32)[:, None, None]
_SEGMENT_WIDTHS = HORIZON_KNOTS[:, None, None] - _SEGMENT_STARTS
_MAX_FRACTIONS = np.array([1] * (len(HORIZON_KNOTS) - 1) + [np.inf], np.float32)[:, None, None]


class Curves(NamedTuple):
    """The network's output, in the units of its input."""

    time_units: Tensor  # [batch]
    positions: Tensor  # [2, knots, batch]
    # [levels, knots, batch] the radius at the first knot, then its increase to each later one. They
    # increase with the level, so radii increase with both the level and the horizon.
    log_radius_increments: Tensor
    inlier_logits: Tensor  # [rows, batch]
    mode_positions: Tensor = None  # [2, modes, knots, batch]
    mode_logits: Tensor = None  # [modes, batch]


class PlaneForecast(NamedTuple):
    """Curves at given horizons and levels. Transposed, each array has the axes that users see."""

    positions: Tensor  # [2, horizons, batch]
    radii: Tensor  # [levels, horizons, batch]
    inlier_probabilities: Tensor  # [rows, batch]; 1 for padding, and for a track's only row
    mode_positions: Tensor = None  # [2, horizons, modes, batch]
    mode_probabilities: Tensor = None  # [modes, batch]


def compute_segment_fractions(
    curves: Curves, horizons: Float[Tensor, "horizons batch"]
) -> Float[Tensor, "knots horizons batch"]:
    """Returns how much of the segment up to each knot each horizon has passed."""
    xp = get_namespace(curves.time_units)
    fractions = ((horizons / curves.time_units[None])[None] - _SEGMENT_STARTS) / _SEGMENT_WIDTHS
    return xp.minimum(xp.maximum(fractions, 0), _MAX_FRACTIONS)


def interpolate_curves(
    knot_values: Float[Tensor, "*curves knots batch"],
    fractions: Float[Tensor, "knots horizons batch"],
) -> Float[Tensor, "*curves horizons batch"]:
    xp = get_namespace(fractions)
    values = knot_values.reshape(math.prod(knot_values.shape[:-2]), *knot_values.shape[-2:])
    increments = xp.concatenate([values[:, :1], values[:, 1:] - values[:, :-1]], axis=1)
    interpolated = contract_batches(increments, fractions)
    return interpolated.reshape(*knot_values.shape[:-2], *fractions.shape[1:])


@functools.lru_cache
def compute_level_weights(*levels: float) -> Float[np.ndarray, "levels level_knots"]:
    """Returns the weights of `LEVEL_KNOTS` in the log radius at each of `levels`, in percent.

    Log radii are linear in log(-log(1 - level)) between the knots, as a Weibull's quantiles are.
    """
    knots, points = (np.log(-np.log1p(-np.array(x) / 100)) for x in (LEVEL_KNOTS, levels))
    segments = np.searchsorted(knots[1:-1], points)
    fractions = (points - knots[segments]) / (knots[segments + 1] - knots[segments])
    lower, upper = np.eye(len(knots))[[segments, segments + 1]]
    return (lower + (upper - lower) * fractions[:, None]).astype(np.float32)
