"""Calibration on a series' own past: the weight of the filter, and the widths of the intervals."""

from typing import NamedTuple

import numpy as np
import scipy.special
from jaxtyping import Float

from wfb_jax.series.column import Column
from wfb_jax.series.column_model import LEVELS

MAX_ORIGINS, TARGETS_PER_ORIGIN = 2000, 8
MAX_DISTANCE_FRACTION = 1 / 8  # of a series' rows, between an origin and its targets
BAND_COUNT = 6  # of horizons, each with equally many forecasts
OVERALL_PRIOR_COUNT, QUARTER_PRIOR_COUNT = 10, 20  # in independent forecasts
BLOCK_COUNT = 12  # of consecutive origins, which count as independent samples of a gain
# The filter's weight rises from 0 to its optimum as each t-statistic exceeds its minimum by 0 to 1.
# Overlapping forecasts correlate the blocks, so a random walk's statistics reach 3 by chance.
MIN_HELD_OUT_STATISTIC, MIN_OVERALL_STATISTIC = 3.0, 2.5
RISK_AVERSION = 0.25  # standard deviations between blocks, by which a gain is discounted
WEIGHTS = np.linspace(0.0, 1.0, 11)
_TESTED_WEIGHT_INDEX = 3  # a small weight shows any gain, even where a weight of 1 overshoots
_MAX_QUARTER_RATIO = 1.5  # of quantiles; one level shift can fill a tenth of a quarter's scores
_MAX_RELATIVE_GAIN = 10.0  # so that one outlier or level shift cannot decide the weight


class CalibrationSet(NamedTuple):
    """Pairs of an origin row and a target row, in order of origin."""

    origins: np.ndarray
    targets: np.ndarray
    horizons: np.ndarray
    bands: np.ndarray  # an index into `band_horizons`
    band_horizons: np.ndarray  # the median of each band
    positions: np.ndarray  # of each target in its series, from 0 to 1


def sample_calibration_set(column: Column) -> CalibrationSet:
    """Returns pairs of rows at log-uniform distances. The last row is always a target."""
    first, last = column.find_series_bounds()
    origins = np.flatnonzero(np.arange(len(last)) < last)[::-1]
    origins = np.repeat(origins[:: len(origins) // MAX_ORIGINS + 1], TARGETS_PER_ORIGIN)
    max_distances = np.maximum((last - first) * MAX_DISTANCE_FRACTION, TARGETS_PER_ORIGIN)[origins]
    max_distances = np.minimum(max_distances, last[origins] - origins)
    distances = (max_distances + 1) ** np.random.default_rng(0).random(len(origins))
    origins, targets = np.unique([origins, origins + distances.astype(int)], axis=1)
    horizons = column.times[targets] - column.times[origins]
    edges = np.quantile(horizons, np.arange(1, BAND_COUNT) / BAND_COUNT)
    labels, bands = np.unique(np.searchsorted(edges, horizons), return_inverse=True)
    medians = np.array([np.median(horizons[bands == band]) for band in range(len(labels))])
    positions = column.compute_positions()[targets]
    return CalibrationSet(origins, targets, horizons, bands, medians, positions)


def fit_filter_weights(
    pairs: CalibrationSet, errors: Float[np.ndarray, "pairs weights"], is_held_out: np.ndarray
) -> Float[np.ndarray, " bands"]:
    """Returns each band's w in `(1 − w)·last value + w·filter`, given the errors of `WEIGHTS`.

    It maximises the gain over the last value in a below-average block of the past. It is 0 unless
    the gain over all bands is significant, so a random walk gets exactly its last value.
    """
    clipped = np.minimum(errors[:, 0], np.quantile(errors[:, 0], 0.99, method="lower"))
    band_errors = np.maximum(np.bincount(pairs.bands, clipped) / np.bincount(pairs.bands), 1e-9)
    gains = (errors[:, :1] - errors) / band_errors[pairs.bands, None]
    gains = gains.clip(-_MAX_RELATIVE_GAIN, _MAX_RELATIVE_GAIN)
    margins = (
        _compute_t_statistic(gains[is_held_out, _TESTED_WEIGHT_INDEX]) - MIN_HELD_OUT_STATISTIC,
        _compute_t_statistic(gains[:, _TESTED_WEIGHT_INDEX]) - MIN_OVERALL_STATISTIC,
    )
    weights = []
    for band in np.unique(pairs.bands):
        blocks = _average_blocks(gains[pairs.bands == band])
        weights.append(WEIGHTS[np.argmax(blocks.mean(axis=0) - RISK_AVERSION * blocks.std(axis=0))])
    return np.array(weights) * np.clip(margins, 0, 1).prod()


def fit_interval_factors(
    pairs: CalibrationSet, scores: Float[np.ndarray, " pairs"], column: Column
) -> Float[np.ndarray, "bands levels"]:
    """Returns each band's quantiles of `scores`, which are |error| / standard deviation.

    The future may resemble any season of the past, so the quarter with the largest quantile counts;
    the last one is held out. Long horizons overlap and give few independent scores. So a
    quarter's quantiles are shrunk toward the overall ones, and those toward Student's t.
    """
    student = scipy.special.stdtrit(max(len(column.times) - 2, 2), 0.5 + LEVELS / 200)
    intervals, quarters = column.compute_intervals(), np.ceil(4 * pairs.positions)
    duration = intervals[np.isfinite(intervals)].sum()

    def estimate_quantiles(is_used: np.ndarray, prior: np.ndarray, prior_count: int) -> np.ndarray:
        result = prior.copy()
        for band in np.unique(pairs.bands[is_used]):
            band_scores = scores[is_used & (pairs.bands == band)]
            count = min(len(band_scores), 1 + is_used.mean() * duration / pairs.band_horizons[band])
            quantiles = np.quantile(band_scores, LEVELS / 100, method="weibull")
            result[band] += (quantiles - prior[band]) * count / (count + prior_count)
        return result

    student = np.tile(student, (len(pairs.band_horizons), 1))
    overall = estimate_quantiles(quarters > 0, student, OVERALL_PRIOR_COUNT)
    by_quarter = [
        estimate_quantiles(quarters == x, overall, QUARTER_PRIOR_COUNT) for x in range(1, 5)
    ]
    return np.max(by_quarter, axis=0).clip(overall, _MAX_QUARTER_RATIO * overall)


def _average_blocks(gains: np.ndarray) -> np.ndarray:
    return np.array([x.mean(axis=0) for x in np.array_split(gains, min(BLOCK_COUNT, len(gains)))])


def _compute_t_statistic(gains: Float[np.ndarray, " _"]) -> float:
    if len(gains) < BLOCK_COUNT:
        return 0.0
    means = _average_blocks(gains.clip(-1, 1))  # one outlier must not dominate its block
    return float(means.mean() * np.sqrt(BLOCK_COUNT) / (means.std(ddof=1) + 1e-12))
