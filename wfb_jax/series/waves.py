"""Finds a column's waves, and validates them on held-out rows."""

import numpy as np

from wfb_jax.core.kalman_filter import KernelParams
from wfb_jax.series import kernel
from wfb_jax.series.column import Column
from wfb_jax.series.optimization import optimize_params
from wfb_jax.series.periodogram import find_peaks
from wfb_jax.series.robust_filter import OUTLIER_THRESHOLD, filter_rows

# Each round of the search has a largest number of waves, and of likelihood evaluations. The first
# waves change the other parameters most.
SEARCH_ROUNDS = {2: 35, 6: 20, 12: 15, 20: 15}
INITIAL_EVALUATIONS, FINAL_EVALUATIONS = 15, 30
SEARCH_EVIDENCE = 3.5  # a peak's log-likelihood ratio; low, since held-out rows test each wave
FINAL_EVIDENCE = 6.0  # where no held-out rows remain
STUDENT_DEGREES = 5  # of the held-out likelihood, which no single row should decide


def search_waves(column: Column) -> KernelParams:
    """Alternates between maximising the likelihood and adding the innovations' peaks as waves."""
    params = optimize_params(kernel.initialize_params(column), column, INITIAL_EVALUATIONS)
    for wave_limit, max_evaluations in SEARCH_ROUNDS.items():
        extended = _add_peaks(params, column, wave_limit, SEARCH_EVIDENCE)
        if len(extended.wave_omega) == len(params.wave_omega):
            break
        params = optimize_params(extended, column, max_evaluations)
    return params


def fit_all_rows(params: KernelParams, column: Column) -> KernelParams:
    """All rows resolve more waves than the search did. They are appended to those of `params`."""
    extended = _add_peaks(params, column, max(SEARCH_ROUNDS), FINAL_EVIDENCE)
    return optimize_params(extended, column, FINAL_EVALUATIONS)


def validate_waves(params: KernelParams, column: Column, is_held_out: np.ndarray) -> np.ndarray:
    """Returns each wave's gain in held-out log-likelihood, over a drift or noise of its variance.

    So a wave gains nothing by merely adding variance. Waves without a gain stay replaced, from the
    weakest up, so of two redundant waves one keeps its gain.
    """

    def compute_score(candidate: KernelParams) -> float:
        return float(score_rows(candidate, column)[is_held_out].sum())

    gains, best_score = np.zeros(len(params.wave_omega)), compute_score(params)
    for index in np.argsort(params.wave_amplitude):
        is_tested = np.arange(len(gains)) == index
        as_drift = params._replace(wave_omega=np.where(is_tested, 0.0, params.wave_omega))
        as_noise = params._replace(wave_decay=np.where(is_tested, 1e9, params.wave_decay))
        scores = compute_score(as_drift), compute_score(as_noise)
        gains[index] = best_score - max(scores)
        if gains[index] <= 0:
            params, best_score = (as_drift, as_noise)[np.argmax(scores)], max(scores)
    return gains


def score_rows(params: KernelParams, column: Column) -> np.ndarray:
    """Returns each row's Student-t log-likelihood given the earlier rows, less a constant."""
    output = filter_rows(params, column)
    variance = output.variance * output.squared_scale
    ratios = output.standardize_errors(column.values) ** 2 / (STUDENT_DEGREES - 2)
    return -np.log(variance) / 2 - (STUDENT_DEGREES + 1) / 2 * np.log1p(ratios)


def _add_peaks(
    params: KernelParams, column: Column, wave_limit: int, min_evidence: float
) -> KernelParams:
    errors = filter_rows(params, column).standardize_errors(column.values)
    innovations = column._replace(values=errors.clip(-OUTLIER_THRESHOLD, OUTLIER_THRESHOLD))
    peak_count = wave_limit - len(params.wave_omega)
    omegas = find_peaks(innovations, params.wave_omega, peak_count, min_evidence)
    return kernel.append_waves(params, column, omegas)
