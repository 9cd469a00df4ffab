"""Fits one column: search on the earlier rows, validate on the later ones, refit on all."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from wfb_jax.core.kalman_filter import KernelParams
from wfb_jax.series import calibration, kernel, transform, waves
from wfb_jax.series.column import Column
from wfb_jax.series.column_model import ColumnModel, blend_forecasts
from wfb_jax.series.optimization import MAX_ROWS
from wfb_jax.series.robust_filter import forecast_queries, measure_wave_amplitudes

HELD_OUT_FRACTION = 0.25  # the last rows of each series
MAX_SERIES_ROWS = 2**18  # a fit reads the latest rows of a longer series
MIN_FITTED_SERIES = 8  # with more ids than fit in the likelihood's rows, it samples ids
MIN_REPORTED_GAIN = 3.0  # in held-out log-likelihood: a likelihood ratio of 20


class _Candidate(NamedTuple):
    """A kernel that was fitted without the held-out rows, for one transform."""

    score: float  # the held-out log-likelihood of the untransformed values
    threshold: float
    value_scales: np.ndarray  # of each row's series
    column: Column  # transformed, and divided by `value_scales`
    params: KernelParams


def fit_column(column: Column) -> ColumnModel:
    """Fits `column`, in which at least one series has two rows."""
    column = _select_series(column)
    intervals = column.compute_intervals()
    time_scale = float(np.median(intervals[np.isfinite(intervals)]))
    column = column._replace(times=column.compute_elapsed_times() / time_scale)
    rows = _sample_rows(len(column.times))
    is_held_out = column.select_rows(rows).compute_positions() > 1 - HELD_OUT_FRACTION
    thresholds = transform.list_thresholds(column.select_rows(rows[~is_held_out]))
    candidates = [_fit_candidate(column, rows, is_held_out, x) for x in thresholds]
    best = max(candidates, key=lambda candidate: candidate.score)
    sample = best.column.select_rows(rows)
    gains = waves.validate_waves(best.params, sample, is_held_out)
    horizons, weights, factors = _calibrate_candidate(best)

    params = waves.fit_all_rows(kernel.select_waves(best.params, gains > 0), sample)
    is_reported = np.zeros(len(params.wave_omega), bool)  # false for the waves that were appended
    is_reported[: np.sum(gains > 0)] = gains[gains > 0] > MIN_REPORTED_GAIN
    # A wave that decays within half a period is autocorrelation, not a period.
    is_reported &= params.wave_omega > np.pi * params.wave_decay
    value_scale = float(np.median(best.value_scales))
    slope = transform.compute_slopes(np.median(column.values, keepdims=True), best.threshold)
    components = [
        2 * np.pi * time_scale / params.wave_omega,
        measure_wave_amplitudes(params, sample) * value_scale / slope,
        time_scale / params.wave_decay,
    ]
    return ColumnModel(
        params=params,
        time_scale=time_scale,
        value_scale=value_scale,
        threshold=best.threshold,
        periodic_components=np.column_stack(components)[is_reported],
        filter_weights=weights,
        band_horizons=horizons,
        interval_factors=factors,
    )


def _fit_candidate(
    column: Column, rows: np.ndarray, is_held_out: np.ndarray, threshold: float
) -> _Candidate:
    transformed = column._replace(values=transform.apply_transform(column.values, threshold))
    scales = _compute_value_scales(transformed)
    normalized = transformed._replace(values=transformed.values / scales)
    params = waves.search_waves(normalized.select_rows(rows[~is_held_out]))
    scores = waves.score_rows(params, normalized.select_rows(rows))
    scores += np.log(transform.compute_slopes(column.values, threshold) / scales)[rows]
    return _Candidate(float(scores[is_held_out].sum()), threshold, scales, normalized, params)


def _calibrate_candidate(candidate: _Candidate) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the horizon, the filter's weight and the interval factors of each band."""
    column = candidate.column
    pairs = calibration.sample_calibration_set(column)
    output = forecast_queries(candidate.params, column, pairs.origins, pairs.horizons)
    last_values, true_values = column.values[pairs.origins], column.values[pairs.targets]
    scales = candidate.value_scales[pairs.targets]

    def compute_errors(weight: float) -> np.ndarray:
        means = blend_forecasts(output, last_values, np.full(len(scales), weight))[0]
        values = transform.invert_transform(
            np.array([means, true_values]) * scales, candidate.threshold
        )
        return np.abs(values[0] - values[1]) / scales

    errors = np.column_stack([compute_errors(weight) for weight in calibration.WEIGHTS])
    weights = calibration.fit_filter_weights(pairs, errors, pairs.positions > 1 - HELD_OUT_FRACTION)
    means, deviations = blend_forecasts(output, last_values, weights[pairs.bands])
    factors = calibration.fit_interval_factors(
        pairs, np.abs(true_values - means) / deviations, column
    )
    return pairs.band_horizons, weights, factors


def _select_series(column: Column) -> Column:
    """Returns the latest rows of a random sample of the series that have two rows or more."""
    first, last = column.find_series_bounds()
    column = column.select_rows((first < last) & (last - np.arange(len(last)) < MAX_SERIES_ROWS))
    counts = np.bincount(column.series)
    order = np.random.default_rng(0).permutation(np.flatnonzero(counts))
    count = max(MIN_FITTED_SERIES, np.sum(np.cumsum(counts[order]) <= MAX_ROWS))
    return column.select_rows(np.isin(column.series, order[:count]))


def _compute_value_scales(column: Column) -> np.ndarray:
    """Returns, for each row, the median non-zero difference between its series' rows."""
    differences = pd.Series(np.abs(np.diff(column.values, prepend=np.nan)))
    differences = differences.mask(column.mark_first_rows() | (differences == 0))
    scales = differences.groupby(column.series).transform("median")
    resolution = np.spacing(np.abs(column.values).max() or 1.0)  # the scale of a constant column
    return scales.fillna(scales.median() if scales.count() else resolution).to_numpy()


def _sample_rows(row_count: int) -> np.ndarray:
    """Returns at most `MAX_ROWS` rows, at log-uniform distances, so that every lag is present.

    Any subset of the rows of a Gaussian process has the same kernel.
    """
    if row_count <= MAX_ROWS:
        return np.arange(row_count)
    exponents = np.random.default_rng(0).random(MAX_ROWS)
    bases = np.geomspace(1, row_count, 256)
    base = bases[np.searchsorted([(x**exponents).round().sum() for x in bases], row_count) - 1]
    distances = (base**exponents).round().astype(int)
    return (row_count - 1 + distances[0] - np.cumsum(distances))[::-1]
