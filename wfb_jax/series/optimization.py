"""Maximises the posterior of the kernel's parameters with L-BFGS, over their logarithms."""

import jax
import numpy as np
import scipy.optimize

from wfb_jax.core.kalman_filter import KernelParams
from wfb_jax.core.kalman_smoother import compute_likelihood_gradient
from wfb_jax.series import kernel, robust_filter
from wfb_jax.series.column import Column

MAX_ROWS = 2048  # that the likelihood is computed on
PRIOR_STANDARD_DEVIATION = 3.0  # of each logarithm around its initial value; waves have no prior
MIN_DECAY = 1e-3  # over the whole span of the data
MAX_DECAY = 10.0  # over one interval
MIN_AMPLITUDE_RATIO = 1e-6  # to the level's amplitude; a smaller noise would be lost in rounding

_compute_gradient = jax.jit(compute_likelihood_gradient)


def optimize_params(params: KernelParams, column: Column, max_evaluations: int) -> KernelParams:
    """Returns improved `params`. The outliers and level shifts are those that `params` detect."""
    rows = robust_filter.build_observations(column, robust_filter.filter_rows(params, column))
    rows = jax.tree.map(lambda array: robust_filter.pad_rows(array, MAX_ROWS), rows)
    start, step_sizes = np.log(_flatten_params(params)), _estimate_standard_errors(params, column)
    waves = {name: getattr(params, name) for name in kernel.WAVE_FIELDS}
    prior_mean = np.log(_flatten_params(kernel.initialize_params(column)._replace(**waves)))
    prior_precision = _fill_params(params, PRIOR_STANDARD_DEVIATION**-2, **dict.fromkeys(waves, 0))

    def compute_loss(steps: np.ndarray) -> tuple[float, np.ndarray]:
        logarithms = start + steps * step_sizes
        padded = kernel.pad_waves(_unflatten_params(params, np.exp(logarithms)))
        likelihood, gradient = jax.device_get(_compute_gradient(padded, rows, len(column.times)))
        gradient = _flatten_params(kernel.select_waves(gradient, np.arange(len(params.wave_omega))))
        prior_gradient = prior_precision * (logarithms - prior_mean)
        loss = prior_gradient @ (logarithms - prior_mean) / 2 - likelihood
        return float(loss), (prior_gradient - gradient * np.exp(logarithms)) * step_sizes

    bounds = [(np.log(bound) - start) / step_sizes for bound in _compute_bounds(params, column)]
    with robust_filter.enable_float64_on_cpu():
        result = scipy.optimize.minimize(
            compute_loss,
            np.zeros_like(start),
            jac=True,
            method="L-BFGS-B",
            bounds=scipy.optimize.Bounds(*bounds),
            options={"maxfun": max_evaluations, "maxcor": max_evaluations, "gtol": 0.02},
        )
    return _unflatten_params(params, np.exp(start + result.x * step_sizes))


def _estimate_standard_errors(params: KernelParams, column: Column) -> np.ndarray:
    """Returns rough standard errors of the logarithms. As step sizes, they precondition L-BFGS."""
    intervals, row_error = column.compute_intervals(), len(column.times) ** -0.5
    # A wave gives one independent sample of its amplitude in each decay time.
    wave_errors = (1 + params.wave_decay * intervals[np.isfinite(intervals)].sum()) ** -0.5
    return _fill_params(
        params,
        min(1.0, 12 * row_error),
        wave_amplitude=np.maximum(wave_errors / 2, 2 * row_error),
        wave_decay=np.maximum(wave_errors, 4 * row_error),
        wave_omega=np.sqrt(params.wave_decay / column.compute_span()) / params.wave_omega,
    )


def _compute_bounds(params: KernelParams, column: Column) -> tuple[np.ndarray, np.ndarray]:
    """The level's amplitude is fixed, and each frequency stays within the width of its peak."""
    span, level = column.compute_span(), float(params.level_amplitude)
    decays = [name for name in params._fields if name.endswith("decay")]
    omega_ratios = 1 + (2 * np.pi / span + params.wave_decay) / params.wave_omega
    lower: dict[str, float | np.ndarray] = {
        "level_amplitude": level,
        "wave_omega": params.wave_omega / omega_ratios,
    }
    upper = {"wave_omega": params.wave_omega * omega_ratios}
    return (
        _fill_params(
            params, MIN_AMPLITUDE_RATIO * level, **lower, **dict.fromkeys(decays, MIN_DECAY / span)
        ),
        _fill_params(params, level, **upper, **dict.fromkeys(decays, MAX_DECAY)),
    )


def _flatten_params(params: KernelParams) -> np.ndarray:
    return np.concatenate([np.ravel(field) for field in params])


def _unflatten_params(template: KernelParams, vector: np.ndarray) -> KernelParams:
    fields = np.split(vector, np.cumsum([np.size(field) for field in template])[:-1])
    return KernelParams(*(x.reshape(np.shape(y)) for x, y in zip(fields, template, strict=True)))


def _fill_params(
    template: KernelParams, default: float, **fields: float | np.ndarray
) -> np.ndarray:
    """Returns a flat vector that has `default` in every field but the given ones."""
    items = template._asdict().items()
    return np.concatenate([np.full(np.size(x), fields.get(name, default)) for name, x in items])
