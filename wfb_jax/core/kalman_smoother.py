"""The backward pass of the wave Kalman filter: smoothed values and the likelihood's gradient.

It carries the score r and the information N of the later rows with respect to the state (Durbin
and Koopman, "Time Series Analysis by State Space Methods"). With innovation v and gain K = P·h/s:

    u = v/s − K·r       d = 1/s + K·N·K       g = d·h − N·K
    r ← r + u·h         N ← N + g·hᵀ − h·(N·K)ᵀ

and then r ← φ∘r and N ← φφᵀ∘N. It needs one vector for each row, not one covariance matrix.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from wfb_jax.core import kalman_filter as kalman
from wfb_jax.core.kalman_filter import FilteredRows, KernelParams, Observations, Rows, Scalar
from wfb_jax.kernels.sequential_scan import scan_rows


class _Adjoint(NamedTuple):
    score: Array  # r, [states]
    information: Array  # N, [states, states]


class _RowTerms(NamedTuple):
    gain: Array  # K, [states]
    weighted_residual: Array  # u, []; an element of C⁻¹·y, for the rows' covariance matrix C
    precision: Array  # d, []; a diagonal element of C⁻¹
    projection: Array  # N·K, [states]


def smooth_series(
    model: kalman.StateSpaceModel, rows: Observations, row_count: Any
) -> tuple[Rows, Rows]:
    """Returns the mean and variance of the noise-free value at each row, given all rows.

    mean = h·m + (P·h)·r and variance = h·P·h − (P·h)·N·(P·h).
    """

    def smooth_row(adjoint: _Adjoint, inputs: tuple) -> tuple[_Adjoint, tuple[Scalar, Scalar]]:
        row, value = inputs
        adjoint = _update_adjoint(adjoint, row, value)[0]
        cross = row.prediction.cross_covariance
        mean = row.prediction.mean + cross @ adjoint.score
        variance = cross @ (row.loading - adjoint.information @ cross)
        return _propagate_adjoint(adjoint, row), (mean, variance)

    inputs = kalman.filter_series(model, rows, row_count), rows.value
    return scan_rows(smooth_row, _create_adjoint(model), inputs, row_count, reverse=True)[1]


def compute_likelihood_gradient(
    params: KernelParams, rows: Observations, row_count: Any
) -> tuple[Scalar, KernelParams]:
    """Returns log p(y) and its gradient, without storing a covariance matrix for each row.

    With M = C⁻¹·y·yᵀ·C⁻¹ − C⁻¹, the gradient is ½·Σₜₛ Mₜₛ·∂k(τ), for the kernel k at lag τ. The
    sum over the later rows s of Mₜₛ·φ(τ)∘h(s) is u·r + N·K. The derivatives for γ and ω have an
    additional factor τ, so a second adjoint accumulates the same sums weighted by the lag.
    """
    model, pull_back = jax.vjp(kalman.build_model, params)

    def differentiate_row(adjoints: tuple[_Adjoint, _Adjoint], inputs: tuple) -> tuple:
        (adjoint, lagged), (row, value, interval) = adjoints, inputs
        updated, terms = _update_adjoint(adjoint, row, value)
        lagged_projection = lagged.information @ terms.gain
        diagonal = (terms.weighted_residual**2 - terms.precision) / 2
        later_sum = terms.weighted_residual * adjoint.score + terms.projection
        lagged_sum = terms.weighted_residual * lagged.score + lagged_projection
        lagged = _Adjoint(
            lagged.score + interval * updated.score,
            lagged.information
            - jnp.outer(lagged_projection, row.loading)
            + interval * updated.information,
        )
        adjoints = _propagate_adjoint(updated, row), _propagate_adjoint(lagged, row)
        return adjoints, (diagonal, later_sum + diagonal * row.loading, lagged_sum)

    filtered = kalman.filter_series(model, rows, row_count)
    inputs = filtered, rows.value, jnp.nan_to_num(rows.interval, posinf=0.0)
    zeros = _create_adjoint(model), _create_adjoint(model)
    diagonal, sums, lagged_sums = scan_rows(differentiate_row, zeros, inputs, row_count, True)[1]

    lagged_products = filtered.loading.T @ lagged_sums
    (gradient,) = pull_back(
        kalman.StateSpaceModel(
            decay=-jnp.sum(model.stationary_covariance * lagged_products, axis=0),
            omega=jnp.zeros_like(model.omega),
            theta=jnp.zeros_like(model.theta),
            stationary_covariance=filtered.loading.T @ sums,
            noise_variance=diagonal.sum(),
        )
    )
    # ∂cos(ω·τ)/∂ω = −τ·(cos ωt·sin ωs − sin ωt·cos ωs), from each wave's pair of states.
    first_wave = len(model.omega) - 2 * len(params.wave_omega)
    sines = jnp.diagonal(lagged_products - lagged_products.T, offset=1)[first_wave::2]
    gradient = gradient._replace(wave_omega=-(params.wave_amplitude**2) * sines)
    return kalman.compute_log_likelihood(filtered.prediction, rows.value), gradient


def _create_adjoint(model: kalman.StateSpaceModel) -> _Adjoint:
    return _Adjoint(jnp.zeros_like(model.decay), jnp.zeros_like(model.stationary_covariance))


def _update_adjoint(
    adjoint: _Adjoint, row: FilteredRows, value: Scalar
) -> tuple[_Adjoint, _RowTerms]:
    innovation, inverse_variance = kalman.compute_innovation(row.prediction, value)
    gain = row.prediction.cross_covariance * inverse_variance
    projection = adjoint.information @ gain
    residual = innovation * inverse_variance - gain @ adjoint.score
    precision = inverse_variance + gain @ projection
    weights = precision * row.loading - projection
    updated = _Adjoint(
        adjoint.score + residual * row.loading,
        adjoint.information + jnp.outer(weights, row.loading) - jnp.outer(row.loading, projection),
    )
    return updated, _RowTerms(gain, residual, precision, projection)


def _propagate_adjoint(adjoint: _Adjoint, row: FilteredRows) -> _Adjoint:
    retained = jnp.outer(row.transition, row.transition)
    return _Adjoint(row.transition * adjoint.score, retained * adjoint.information)
