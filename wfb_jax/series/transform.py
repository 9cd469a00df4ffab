"""A variance-stabilising transform for quantities that vary in proportion to their size.

The filter models c·asinh(y/c), which is linear for |y| ≪ c and logarithmic for |y| ≫ c. Unlike a
logarithm it is defined for every later value. An infinite threshold c is the identity.
"""

import numpy as np

from wfb_jax.series.column import Column

RELATIVE_THRESHOLDS = 2.0 ** np.arange(-2, 2)  # the candidates for c, over the median value
MIN_VARIANCE_REDUCTION = 0.04  # of the log differences, for a candidate to be worth a fit
_MAX_EXPONENT = 200.0  # keeps the bounds of a very wide interval finite


def apply_transform(values: np.ndarray, threshold: float) -> np.ndarray:
    return values if np.isinf(threshold) else threshold * np.arcsinh(values / threshold)


def invert_transform(values: np.ndarray, threshold: float) -> np.ndarray:
    if np.isinf(threshold):
        return values
    return threshold * np.sinh(np.clip(values / threshold, -_MAX_EXPONENT, _MAX_EXPONENT))


def compute_slopes(values: np.ndarray, threshold: float) -> np.ndarray:
    """Returns the derivative of the transform at `values`."""
    return 1 / np.hypot(1, values / threshold)


def list_thresholds(column: Column) -> list[float]:
    """Returns infinity, and the threshold that best equalises the differences, if one does."""
    differences = np.abs(np.diff(column.values))
    is_used = ~column.mark_first_rows()[1:] & (differences > 0)
    if column.values.min() < 0 or not is_used.any():
        return [np.inf]
    midpoints = ((column.values[1:] + column.values[:-1]) / 2)[is_used]
    series = column.series[1:][is_used]
    thresholds = np.array([np.inf, *(RELATIVE_THRESHOLDS * np.median(midpoints))])
    variances = []
    for threshold in thresholds:
        logarithms = np.log(differences[is_used] * compute_slopes(midpoints, threshold))
        means = np.bincount(series, logarithms) / np.maximum(np.bincount(series), 1)
        variances.append(np.var(logarithms - means[series]))
    is_reduced = min(variances) < (1 - MIN_VARIANCE_REDUCTION) * variances[0]
    return [np.inf, float(thresholds[np.argmin(variances)])] if is_reduced else [np.inf]
