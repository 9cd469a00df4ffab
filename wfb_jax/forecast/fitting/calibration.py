"""Split conformal calibration: quantiles of held-out errors, in units of the forecast spread."""

import numpy as np
from jaxtyping import Float

from wfb_jax.forecast.fitted.blend import CALIBRATED_LEVELS

# Without data, errors are taken as exponential, with the spread as their 90% quantile.
PRIOR_FACTORS = -np.log10(1 - CALIBRATED_LEVELS / 100)
PRIOR_TRACK_COUNT, PRIOR_SCORE_COUNT = 3.0, 30.0  # the sample size that the prior counts as
# Small-sample correction: radii increase by `RADIUS_INFLATION_FACTOR / track_count`, because the
# next track may be harder than each of a few held-out ones.
RADIUS_INFLATION_FACTOR = 1.5

Factors = Float[np.ndarray, " levels"]


def compute_conformal_factors(scores: Float[np.ndarray, " scores"]) -> Factors:
    """Returns, for each level, the ⌈(n + 1)·level⌉-th smallest of n scores, or the largest."""
    ranks = np.ceil((len(scores) + 1) * CALIBRATED_LEVELS / 100).astype(int).clip(1, len(scores))
    return np.sort(scores)[ranks - 1]


def compute_radius_factors(scores: Float[np.ndarray, " scores"], track_count: int) -> Factors:
    """Returns the conformal factors, raised toward `PRIOR_FACTORS` where the sample is small."""
    if not len(scores):
        return PRIOR_FACTORS * (1 + RADIUS_INFLATION_FACTOR)
    factors = compute_conformal_factors(scores)
    weight = 1 / (1 + PRIOR_TRACK_COUNT / track_count + PRIOR_SCORE_COUNT / len(scores))
    shrunk = weight * factors + (1 - weight) * PRIOR_FACTORS
    return np.maximum(factors, shrunk) * (1 + RADIUS_INFLATION_FACTOR / track_count)
