"""The filter, the smoother and the gradient, against a dense Gaussian process in float64."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from wfb_jax.core import kalman_filter as kalman
from wfb_jax.core.kalman_smoother import compute_likelihood_gradient, smooth_series

ROW_COUNT, PADDED_COUNT = 30, 36
seeds = given(st.integers(0, 2**16))


@pytest.fixture(autouse=True, scope="module")
def enable_float64():
    with jax.enable_x64(True):
        yield


def sample_problem(seed):
    """Two concatenated series with missing values, an outlier and a level shift, then padding."""
    random = np.random.default_rng(seed)
    shapes = [(), 2, 2, 2, 2, 3, 3, 3, ()]
    params = kalman.KernelParams(*(jnp.exp(random.normal(-1, 1, shape)) for shape in shapes))
    series = np.arange(ROW_COUNT) >= 18
    times = np.cumsum(random.exponential(size=ROW_COUNT)) - 20 * series
    intervals = np.where(np.isin(np.arange(ROW_COUNT), (0, 18)), np.inf, np.diff(times, prepend=0))
    values = np.where(random.random(ROW_COUNT) < 0.2, np.nan, random.normal(size=ROW_COUNT))
    noise, shifts = 5.0 * (np.arange(ROW_COUNT) == 7), 2.0 * (np.arange(ROW_COUNT) == 11)
    fields = times, intervals, values, noise, shifts
    padding = (0, PADDED_COUNT - ROW_COUNT)
    rows = kalman.Observations(*(np.pad(x, padding, constant_values=np.nan) for x in fields))
    return params, rows


def compute_kernel(params, first_times, second_times):
    lag = jnp.abs(first_times[:, None, None] - second_times[None, :, None])
    p = jax.tree.map(lambda x: x[None, None] if x.ndim else x, params)
    drifts = p.drift_amplitude**2 * jnp.exp(-p.drift_decay * lag)
    decayed = jnp.exp(-p.trend_decay * lag)
    trends = p.trend_amplitude**2 * (2 * decayed - decayed**2)
    waves = p.wave_amplitude**2 * jnp.exp(-p.wave_decay * lag) * jnp.cos(p.wave_omega * lag)
    return p.level_amplitude**2 + drifts.sum(-1) + trends.sum(-1) + waves.sum(-1)


@jax.jit
def compute_covariances(params, rows):
    """Return the covariance matrices of the noise-free values and of the observations."""
    rows = jax.tree.map(lambda x: x[:ROW_COUNT], rows)
    series, index = jnp.cumsum(jnp.isinf(rows.interval)), jnp.arange(ROW_COUNT)
    is_same = series[:, None] == series[None, :]
    is_shifted = (is_same & (index[:, None] >= index[None, :])).astype(float)
    signal = is_same * compute_kernel(params, rows.time, rows.time)
    signal += is_shifted @ jnp.diag(rows.level_variance) @ is_shifted.T
    return signal, signal + jnp.diag(params.noise_amplitude**2 + rows.noise_variance)


def compute_dense_likelihood(params, rows):
    values = rows.value[:ROW_COUNT]
    is_observed = ~jnp.isnan(values)
    covariance = compute_covariances(params, rows)[1]
    # A missing row becomes an independent zero with a density of 1.
    mask = jnp.outer(is_observed, is_observed)
    covariance = jnp.where(mask, covariance, jnp.eye(ROW_COUNT) / (2 * jnp.pi))
    return jax.scipy.stats.multivariate_normal.logpdf(
        jnp.nan_to_num(values), jnp.zeros(ROW_COUNT), covariance
    )


def compute_conditional(signal, covariance, values, index, is_given):
    weights = np.linalg.solve(covariance[np.ix_(is_given, is_given)], signal[is_given, index])
    return weights @ values[is_given], signal[index, index] - weights @ signal[is_given, index]


dense_gradient = jax.jit(jax.value_and_grad(compute_dense_likelihood))
filter_gradient = jax.jit(compute_likelihood_gradient)
filter_rows = jax.jit(lambda p, rows: kalman.filter_series(kalman.build_model(p), rows, ROW_COUNT))
smooth_rows = jax.jit(lambda p, rows: smooth_series(kalman.build_model(p), rows, ROW_COUNT))


@seeds
def test_likelihood_and_gradient_equal_those_of_the_dense_process(seed):
    params, rows = sample_problem(seed)
    actual, expected = filter_gradient(params, rows, ROW_COUNT), dense_gradient(params, rows)
    for x, y in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(x, y, rtol=1e-7, atol=1e-8)


@seeds
@settings(max_examples=10)
def test_filter_and_smoother_equal_the_dense_conditional_distributions(seed):
    params, rows = sample_problem(seed)
    signal, covariance = map(np.asarray, compute_covariances(params, rows))
    values, indices = rows.value[:ROW_COUNT], np.arange(ROW_COUNT)
    is_observed, noise = ~np.isnan(values), np.diag(covariance - signal)
    predictions = jax.device_get(filter_rows(params, rows).prediction)
    smoothed = np.array(smooth_rows(params, rows))
    for index in indices:
        expected = compute_conditional(
            signal, covariance, values, index, is_observed & (indices < index)
        )
        actual = predictions.mean[index], predictions.variance[index] - noise[index]
        np.testing.assert_allclose(actual, expected, atol=1e-9)
        expected = compute_conditional(signal, covariance, values, index, is_observed)
        np.testing.assert_allclose(smoothed[:, index], expected, atol=1e-9)


def test_forecast_from_one_observation_follows_the_kernel():
    params = sample_problem(0)[0]

    @jax.jit
    def forecast(time, value, target_time):
        model = kalman.build_model(params)
        prior = kalman.get_prior(model)
        prediction = kalman.predict_observation(model, prior, kalman.compute_loading(model, time))
        state = kalman.update_state(prior, prediction, value)
        return kalman.forecast_observation(model, state, time, target_time)

    kernel = compute_kernel(params, jnp.array([2.0]), jnp.array([2.0, 5.5]))[0]
    total = kernel[0] + params.noise_amplitude**2
    expected = 1.5 * kernel[1] / total, total - kernel[1] ** 2 / total
    np.testing.assert_allclose(forecast(2.0, 1.5, 5.5)[:2], expected, rtol=1e-10)
