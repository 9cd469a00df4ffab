"""Finds candidate frequencies in the standardised innovations of a filter.

If the filter's model is right, its innovations are white noise, whatever the trend, the
autocorrelation and the sampling. Their periodogram then has a known distribution, so one
significance threshold serves every series.
"""

import numpy as np
import scipy.fft
from jaxtyping import Float

from wfb_jax.series.column import Column

MIN_CYCLES = 2.0  # a slower wave is indistinguishable from a trend
INTERVAL_QUANTILE = 0.1  # the search ends at the Nyquist frequency of this quantile
OVERSAMPLING = 4  # in time and in frequency
MAX_FFT_SIZE = 2**22  # of all series together
HARMONICS = (2, 3, 4, 5, 6)  # these multiples of a known frequency need no search, and no penalty

Frequencies = Float[np.ndarray, " _"]


def find_peaks(
    innovations: Column, known_omegas: Frequencies, max_count: int, min_evidence: float
) -> Frequencies:
    """Returns the angular frequencies of significant peaks, each on the residual of those before.

    A peak's log-likelihood ratio must exceed `min_evidence` plus the log of its cycle count.
    That is a log-uniform prior on frequency, so of two equal aliases the slower one is chosen.
    """
    series = np.unique(innovations.series, return_inverse=True)[1]
    times, residuals = innovations.compute_elapsed_times(), innovations.values
    intervals, span = innovations.compute_intervals(), times.max()
    if not span:
        return np.empty(0)
    row_counts = np.bincount(series)
    step = max(
        np.quantile(intervals[np.isfinite(intervals)], INTERVAL_QUANTILE, method="lower"),
        span * OVERSAMPLING**2 * len(row_counts) / MAX_FFT_SIZE,
    )
    size = scipy.fft.next_fast_len(int(OVERSAMPLING**2 * (span / step + 1)), real=True)
    cells = series * size + np.rint(times * OVERSAMPLING / step).astype(int)
    omegas = 2 * np.pi * np.fft.rfftfreq(size, step / OVERSAMPLING)[: size // OVERSAMPLING // 2 + 1]
    cycles = omegas * span / (2 * np.pi)
    penalty = np.where(cycles < MIN_CYCLES, np.inf, np.log(np.maximum(cycles, 1)))

    peaks: list[float] = []
    while len(peaks) < max_count:
        grid = np.bincount(cells, residuals, len(row_counts) * size).astype(np.float32)
        spectra = scipy.fft.rfft(grid.reshape(-1, size))[:, : len(omegas)]
        # For K series of white noise, the sum of their powers has a Gamma(K) distribution.
        power = np.mean(np.abs(spectra) ** 2 / row_counts[:, None], axis=0)
        power = np.maximum(power / (np.mean(residuals**2) or 1.0), 1.0)
        evidence = len(row_counts) * (power - 1 - np.log(power)) + np.log(power)
        scores = evidence - penalty
        harmonics = np.rint(np.outer([*known_omegas, *peaks], HARMONICS) / omegas[1]).astype(int)
        harmonics = harmonics[harmonics < len(omegas)]
        scores[harmonics] = evidence[harmonics]
        if scores.max() < min_evidence:
            break
        peaks.append(omegas[scores.argmax()])
        phasors = np.exp(1j * peaks[-1] * times)
        for loading in (phasors.real, phasors.imag):
            norms = np.maximum(np.bincount(series, loading**2), 1.0)
            coefficients = np.bincount(series, loading * residuals) / norms
            residuals = residuals - loading * coefficients[series]
    return np.array(peaks)
