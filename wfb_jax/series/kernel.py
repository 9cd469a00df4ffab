"""Creates and edits kernel parameters.

Times are in units of the median interval, and values in units of the typical difference between
consecutive rows.
"""

import numpy as np
import pandas as pd

from wfb_jax.core.kalman_filter import KernelParams
from wfb_jax.series.column import Column

WAVE_CAPACITIES = (4, 12, 20)  # each is compiled once; unused waves have an amplitude of 0
WAVE_FIELDS = ("wave_amplitude", "wave_decay", "wave_omega")
_CLIPPED_FRACTION = 0.02  # of the values at each extreme, so that outliers set no initial value


def initialize_params(column: Column) -> KernelParams:
    """Returns a kernel without waves, whose time scales range from one interval to the span."""
    span, spread = column.compute_span(), max(float(_compute_deviations(column).std()), 1.0)
    return KernelParams(
        level_amplitude=np.array(30 * spread),  # large enough to act as a diffuse prior
        drift_amplitude=np.array([0.7, 0.3 * spread, 0.3 * spread]),
        drift_decay=np.array([0.5, span**-0.5, 1 / span]),
        trend_amplitude=np.array([0.3 * spread**0.5, spread]),
        trend_decay=np.array([0.2, 0.5 / span]),
        wave_amplitude=np.empty(0),
        wave_decay=np.empty(0),
        wave_omega=np.empty(0),
        noise_amplitude=np.array(0.4),
    )


def append_waves(params: KernelParams, column: Column, omegas: np.ndarray) -> KernelParams:
    """Appends waves that persist for the span, with the amplitudes that they have in the values."""
    times, deviations = column.compute_elapsed_times(), _compute_deviations(column)
    row_counts, amplitudes = np.maximum(np.bincount(column.series), 1), []
    for omega in omegas:
        loadings = np.cos(omega * times), np.sin(omega * times)
        powers = sum(np.bincount(column.series, deviations * x) ** 2 for x in loadings)
        amplitudes.append(np.sqrt(2 * np.sum(powers / row_counts) / len(times)))
    return params._replace(
        wave_amplitude=np.append(params.wave_amplitude, np.maximum(amplitudes, 1e-3)),
        wave_decay=np.append(params.wave_decay, np.full(len(omegas), 1 / column.compute_span())),
        wave_omega=np.append(params.wave_omega, omegas),
    )


def select_waves(params: KernelParams, index: np.ndarray) -> KernelParams:
    return params._replace(**{name: getattr(params, name)[index] for name in WAVE_FIELDS})


def pad_waves(params: KernelParams) -> KernelParams:
    """Appends waves of amplitude 0, up to the next of `WAVE_CAPACITIES`."""
    count = len(params.wave_omega)
    zeros = np.zeros(min(size for size in WAVE_CAPACITIES if size >= count) - count)
    return params._replace(**{x: np.append(getattr(params, x), zeros) for x in WAVE_FIELDS})


def _compute_deviations(column: Column) -> np.ndarray:
    """Returns the values less the median of their series."""
    medians = pd.Series(column.values).groupby(column.series).transform("median").to_numpy()
    deviations, quantiles = column.values - medians, [_CLIPPED_FRACTION, 1 - _CLIPPED_FRACTION]
    return deviations.clip(*np.quantile(deviations, quantiles, method="nearest"))
