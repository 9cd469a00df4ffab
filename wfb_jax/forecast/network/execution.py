"""Runs the network on any number of windows, with NumPy or compiled."""

import math
from collections.abc import Sequence

import jax
import numpy as np
from jaxtyping import Float

from wfb_jax.forecast.network.curves import PlaneForecast, compute_level_weights
from wfb_jax.forecast.network.forward import Params, forecast_windows
from wfb_jax.forecast.network.window import Windows
from wfb_jax.kernels import compiled

NUMPY_BATCH_SIZE = 512  # the arrays of larger batches leave the processor's cache
# Each new shape compiles for seconds, so the windows are padded to one of these numbers, and the
# horizons and the levels to a multiple of the next.
COMPILED_BATCH_SIZES = (16, 104, 512)
COMPILED_COUNT_MULTIPLE = 4

Horizons = Float[np.ndarray, "horizons batch"]

_forecast_compiled = compiled(forecast_windows, static_argnames="with_modes")


def run_with_numpy(
    params: Params, windows: Windows, horizons: Horizons, levels: Sequence[float], with_modes: bool
) -> PlaneForecast:
    """Needs no compilation, and takes about twice as long per window as `run_compiled`."""
    count, weights, results = horizons.shape[1], compute_level_weights(*levels), []
    for start in range(0, max(count, 1), NUMPY_BATCH_SIZE):
        indices = slice(start, start + NUMPY_BATCH_SIZE)
        batch = Windows._make(values[..., indices] for values in windows)
        results.append(forecast_windows(params, batch, horizons[:, indices], weights, with_modes))
    return _concatenate_batches(results, count)


def run_compiled(
    params: Params, windows: Windows, horizons: Horizons, levels: Sequence[float], with_modes: bool
) -> PlaneForecast:
    """Takes parameters on the device and at least one window, and returns NumPy arrays."""
    (horizon_count, count), sizes, results = horizons.shape, COMPILED_BATCH_SIZES, []
    batch_size = next((size for size in sizes if count <= 2 * size), sizes[-1])
    horizons, weights = _pad_rows(horizons), _pad_rows(compute_level_weights(*levels))
    for start in range(0, count, batch_size):
        indices = np.minimum(np.arange(start, start + batch_size), count - 1)
        batch = Windows._make(values.take(indices, axis=-1) for values in windows)
        results.append(_forecast_compiled(params, batch, horizons[:, indices], weights, with_modes))
    forecast = _concatenate_batches(results, count)
    return forecast._replace(
        positions=forecast.positions[:, :horizon_count],
        radii=forecast.radii[: len(levels), :horizon_count],
        mode_positions=forecast.mode_positions[:, :horizon_count] if with_modes else None,
    )


def _pad_rows(values: Float[np.ndarray, "rows columns"]) -> Float[np.ndarray, "padded columns"]:
    block_count = max(math.ceil(len(values) / COMPILED_COUNT_MULTIPLE), 1)
    padded = np.zeros((block_count * COMPILED_COUNT_MULTIPLE, values.shape[1]), values.dtype)
    padded[: len(values)] = values
    return padded


def _concatenate_batches(batches: list[PlaneForecast], count: int) -> PlaneForecast:
    return jax.tree.map(lambda *arrays: np.concatenate(arrays, axis=-1)[..., :count], *batches)
