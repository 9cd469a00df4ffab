"""The wave Kalman filter: a series is a level, damped waves, drifts, trends and noise.

    ψₙ ← exp(−(γₙ + i·ωₙ)·Δt)·ψₙ + process noise        y = level + Σₙ Re ψₙ + … + noise

Substituting ψₙ = exp(−i·ωₙ·t)·(aₙ + i·bₙ) moves the rotation from the transition to the
observation. Every state then only decays, so a step takes O(D²) operations for D states:

    z ← φ∘z + process noise,    φ = exp(−γ·Δt)          y = h(t)·z + noise,    h = cos(ω·t − θ)

The model equals a Gaussian process whose kernel at lag τ ≥ 0 is the sum of

    level   A²
    wave    A²·exp(−γ·τ)·cos(ω·τ)                as in celerite (Foreman-Mackey et al., 2017)
    drift   A²·exp(−γ·τ)                         an Ornstein–Uhlenbeck process
    trend   A²·(2·exp(−γ·τ) − exp(−2·γ·τ))       differentiable, so it extrapolates its slope

Use float64: the level's variance exceeds that of the noise by many orders of magnitude.
"""

from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from wfb_jax.kernels.sequential_scan import compute_precise_cos, scan_rows

Scalar = Float[Array, ""]
Vector = Float[Array, " states"]
Rows = Float[Array, " rows"]
Field: TypeAlias = Any  # a JAX array, or a NumPy array that a compiled function receives

LEVEL_INDEX = 0
# A trend is the difference of two states that decay at γ and 2γ and share one noise source.
_TREND_COVARIANCE = ((6.0, 4.0), (4.0, 3.0))


class KernelParams(NamedTuple):
    """The amplitude A, decay rate γ and angular frequency ω of each term of the kernel."""

    level_amplitude: Field  # []
    drift_amplitude: Field  # [drifts]
    drift_decay: Field  # [drifts]
    trend_amplitude: Field  # [trends]
    trend_decay: Field  # [trends]
    wave_amplitude: Field  # [waves]
    wave_decay: Field  # [waves]
    wave_omega: Field  # [waves]
    noise_amplitude: Field  # []


class StateSpaceModel(NamedTuple):
    """The states are the level, the drifts, a pair for each trend and a pair for each wave."""

    decay: Array  # γ, [states]
    omega: Array  # ω, [states]
    theta: Array  # θ, [states]
    stationary_covariance: Array  # Σ, [states, states]
    noise_variance: Array  # R, []


class Gaussian(NamedTuple):
    """The distribution of the state."""

    mean: Field  # m, [states]
    covariance: Field  # P, [states, states]


class Prediction(NamedTuple):
    """The distribution of one observation, and its covariance with the state."""

    mean: Array  # h·m, []
    variance: Array  # s = h·P·h + R, []
    cross_covariance: Array  # P·h, [states]


class Observations(NamedTuple):
    """Rows of one or more concatenated series, each in ascending order of time."""

    time: Field  # [rows]
    interval: Field  # [rows]; since the previous row, and infinite at a series' first row
    value: Field  # [rows]; NaN is a missing value
    noise_variance: Field  # [rows]; added to R, to discount an outlier
    level_variance: Field  # [rows]; added to the level's variance, to allow a level shift


class FilteredRows(NamedTuple):
    """What the forward pass stores for the backward pass."""

    transition: Array  # φ, [rows, states]
    loading: Array  # h, [rows, states]
    prediction: Prediction  # from the earlier rows of the same series


def build_model(params: KernelParams) -> StateSpaceModel:
    """Converts kernel parameters to the equivalent state-space model."""
    single_amplitudes = jnp.append(params.level_amplitude, params.drift_amplitude)
    single_zeros, trend_zeros = jnp.zeros_like(single_amplitudes), 0 * params.trend_decay
    wave_zeros = 0 * params.wave_decay

    def concatenate_states(
        singles: Array, trends: tuple[Array, Array], waves: tuple[Array, Array]
    ) -> Vector:
        pairs = [jnp.stack(pair, axis=1).ravel() for pair in (trends, waves)]
        return jnp.concatenate([singles, *pairs])

    return StateSpaceModel(
        decay=concatenate_states(
            jnp.append(0.0, params.drift_decay),
            (params.trend_decay, 2 * params.trend_decay),
            (params.wave_decay, params.wave_decay),
        ),
        omega=concatenate_states(
            single_zeros, (trend_zeros, trend_zeros), (params.wave_omega, params.wave_omega)
        ),
        theta=concatenate_states(
            single_zeros, (trend_zeros, trend_zeros + jnp.pi), (wave_zeros, wave_zeros + jnp.pi / 2)
        ),
        stationary_covariance=jax.scipy.linalg.block_diag(
            jnp.diag(single_amplitudes**2),
            jnp.kron(jnp.diag(params.trend_amplitude**2), jnp.array(_TREND_COVARIANCE)),
            jnp.diag(jnp.repeat(params.wave_amplitude**2, 2)),
        ),
        noise_variance=params.noise_amplitude**2,
    )


def count_states(params: KernelParams) -> int:
    return 1 + len(params.drift_decay) + 2 * (len(params.trend_decay) + len(params.wave_decay))


def get_prior(model: StateSpaceModel) -> Gaussian:
    """Returns the state before any observation: m = 0, P = Σ."""
    return Gaussian(jnp.zeros_like(model.decay), model.stationary_covariance)


def compute_transition(model: StateSpaceModel, interval: Scalar) -> Vector:
    """φ = exp(−γ·Δt). An infinite `interval` gives φ = 0, which resets the state to the prior."""
    return jnp.where(jnp.isinf(interval), 0.0, jnp.exp(-model.decay * interval))


def compute_loading(model: StateSpaceModel, time: Scalar) -> Vector:
    """h(t) = cos(ω·t − θ)."""
    return compute_precise_cos(model.omega * time - model.theta)


def propagate_state(model: StateSpaceModel, state: Gaussian, transition: Vector) -> Gaussian:
    """m ← φ∘m and P ← φφᵀ∘P + (1 − φφᵀ)∘Σ."""
    retained = jnp.outer(transition, transition)
    covariance = retained * state.covariance + (1 - retained) * model.stationary_covariance
    return Gaussian(transition * state.mean, covariance)


def predict_observation(model: StateSpaceModel, state: Gaussian, loading: Vector) -> Prediction:
    """y ~ N(h·m, h·P·h + R)."""
    cross_covariance = state.covariance @ loading
    variance = loading @ cross_covariance + model.noise_variance
    return Prediction(loading @ state.mean, variance, cross_covariance)


def add_variances(
    state: Gaussian, prediction: Prediction, level_variance: Scalar, noise_variance: Scalar
) -> tuple[Gaussian, Prediction]:
    """Increases the variance of the level, and that of this observation's noise."""
    is_level = (jnp.arange(len(state.mean)) == LEVEL_INDEX).astype(state.mean.dtype)
    covariance = state.covariance + jnp.outer(level_variance * is_level, is_level)
    return Gaussian(state.mean, covariance), Prediction(
        prediction.mean,
        prediction.variance + level_variance + noise_variance,
        prediction.cross_covariance + level_variance * is_level,
    )


def update_state(state: Gaussian, prediction: Prediction, value: Scalar) -> Gaussian:
    """With K = P·h/s: m ← m + K·(y − h·m) and P ← P − K·(P·h)ᵀ. A NaN `value` changes nothing."""
    innovation, precision = compute_innovation(prediction, value)
    gain = prediction.cross_covariance * precision
    covariance = state.covariance - jnp.outer(gain, prediction.cross_covariance)
    return Gaussian(state.mean + gain * innovation, covariance)


def forecast_observation(
    model: StateSpaceModel, state: Gaussian, time: Scalar, target_time: Scalar
) -> Prediction:
    """Predicts the observation at `target_time` from the `state` at `time`."""
    state = propagate_state(model, state, compute_transition(model, target_time - time))
    return predict_observation(model, state, compute_loading(model, target_time))


def filter_series(model: StateSpaceModel, rows: Observations, row_count: Any) -> FilteredRows:
    """Predicts each of the first `row_count` rows from the earlier rows of its series."""

    def filter_row(state: Gaussian, row: Observations) -> tuple[Gaussian, FilteredRows]:
        transition = compute_transition(model, row.interval)
        loading = compute_loading(model, row.time)
        state = propagate_state(model, state, transition)
        prediction = predict_observation(model, state, loading)
        state, prediction = add_variances(state, prediction, row.level_variance, row.noise_variance)
        filtered = FilteredRows(transition, loading, prediction)
        return update_state(state, prediction, row.value), filtered

    return scan_rows(filter_row, get_prior(model), rows, row_count)[1]


def compute_log_likelihood(predictions: Prediction, values: Rows) -> Scalar:
    """log p(y) = −½·Σ (log 2πs + (y − h·m)²/s), over the rows whose value is not NaN."""
    terms = jnp.log(2 * jnp.pi * predictions.variance)
    terms += (values - predictions.mean) ** 2 / predictions.variance
    return -0.5 * jnp.sum(terms, where=~jnp.isnan(values))


def compute_innovation(prediction: Prediction, value: Array) -> tuple[Array, Array]:
    """Returns y − h·m and 1/s, or two zeros for a missing value."""
    is_missing = jnp.isnan(value)
    innovation = jnp.where(is_missing, 0.0, value - prediction.mean)
    return innovation, jnp.where(is_missing, 0.0, 1 / prediction.variance)
