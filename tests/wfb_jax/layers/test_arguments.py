"""The arguments that users pass: their types, units and missing values."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import wfb_jax as wfb

pytestmark = pytest.mark.usefixtures("quick_compilation")
X = np.random.default_rng(0).integers(-2, 3, (2, 5, 3)).astype(np.float32)
DT = np.random.default_rng(1).integers(1, 4, (2, 5)).astype(np.float32)
MASK = np.arange(5) < np.array([[5], [3]])
LAYERS = {"layer": wfb.WaveLayer(4), "memory": wfb.WaveMemory(4)}


@pytest.fixture(scope="module")
def calls(draw_params):
    def bind_params(layer):
        params = draw_params(layer, X, DT)
        return lambda *args, **options: layer.clone(**options).apply(params, *args)

    return {name: bind_params(layer) for name, layer in LAYERS.items()}


@pytest.mark.parametrize("name", LAYERS)
def test_scalars_integers_and_lists_equal_float_arrays(calls, name):
    call = calls[name]
    np.testing.assert_array_equal(call(X, 2), call(X, np.full(DT.shape, 2.0)))
    expected = call(X, DT, MASK)
    assert expected[MASK].all() and not expected[~MASK].any()
    np.testing.assert_array_equal(call(X.astype(int), DT.astype(int), MASK.astype(int)), expected)
    np.testing.assert_array_equal(call(X.tolist(), DT.tolist(), MASK.tolist()), expected)


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((X, None), "`dt` must be a real number"),
        ((X, DT.astype(int).astype("timedelta64[s]")), "np.timedelta64"),
        ((X, DT[0]), r"`dt` must be a scalar or have shape \(2, 5\)"),
        ((X, DT, [5, 3]), "sequence lengths"),
        ((X, DT, DT), "must hold booleans"),
        ((X + 1j, DT), "`x` must be a real number"),
        ((1.0, 1.0), "`x` must have shape"),
    ],
)
def test_invalid_arguments_raise(calls, name, arguments, message):
    with pytest.raises(wfb.WfbError, match=message):
        calls[name](*arguments)


def test_nanoseconds_are_exact_on_the_host_and_refused_after_truncation(calls):
    nanoseconds = DT.astype(np.int64) * 10**9
    actual = calls["memory"](X, nanoseconds, time_scale=1e9)
    np.testing.assert_allclose(actual, calls["memory"](X, DT), atol=1e-6)
    for call in calls.values():
        with pytest.raises(wfb.WfbError, match="truncates 64-bit integers"):
            jax.jit(call)(X, nanoseconds)


@pytest.mark.parametrize("unit", [3600.0, 1e-5])
def test_the_default_time_scale_is_refused_in_another_unit(calls, unit):
    with pytest.raises(wfb.WfbError, match=f"time_scale={2 * unit:g}"):
        calls["memory"](X, 2 * unit)
    with pytest.raises(wfb.WfbError, match="time_scale"):
        LAYERS["memory"].init(jax.random.key(0), X, unit * DT)
    actual = calls["memory"](X, unit * DT, time_scale=unit)
    np.testing.assert_allclose(actual, calls["memory"](X, DT), atol=1e-6)


@pytest.mark.parametrize("value", [-1.0, np.nan, np.inf])
def test_an_invalid_interval_raises_unless_it_is_the_first(calls, value):
    dt = DT.copy()
    dt[:, 0] = value
    np.testing.assert_array_equal(calls["memory"](X, dt), calls["memory"](X, DT))
    dt[0, 2] = value
    with pytest.raises(wfb.WfbError, match="`dt` must be finite and not negative"):
        calls["memory"](X, dt)


def test_a_traced_negative_interval_gives_nan_from_its_row_on(calls):
    y = jax.jit(calls["memory"])(X, jnp.asarray(DT).at[0, 2].set(-1))
    assert np.isnan(y).any(axis=-1).tolist() == [[False, False, True, True, True], [False] * 5]


def test_the_wave_layer_treats_nan_as_missing(draw_params):
    layer, x, dt = wfb.WaveLayer(4, rule="combined", lam=1.0), X.copy(), DT.copy()
    params = draw_params(layer, X, DT)
    x[~MASK, 1], dt[:, 0] = np.nan, np.nan

    @jax.jit
    def compute_output_and_gradient(*inputs):
        y, pullback = jax.vjp(lambda params: layer.apply(params, *inputs), params)
        return y, pullback(y)

    actual = compute_output_and_gradient(x, dt, np.ones_like(MASK))
    expected = compute_output_and_gradient(X, np.nan_to_num(dt), MASK)
    assert all(np.isfinite(array).all() for array in jax.tree.leaves(actual))
    jax.tree.map(np.testing.assert_array_equal, actual, expected)


def test_a_state_and_its_queries_are_validated(draw_params):
    layer = LAYERS["memory"].bind(draw_params(LAYERS["memory"], X, DT))
    with pytest.raises(wfb.WfbError, match="batch shape to `initial_state`"):
        layer.process_sequence(layer.initial_state((3,)), X, DT)
    with pytest.raises(wfb.WfbError, match="`elapsed_times` must be finite and not negative"):
        layer.query_state(layer.initial_state((2,)), [1.0, -1.0])
    with pytest.raises(wfb.WfbError, match=r"`x` must have shape \[\.\.\., 3\]"):
        layer(X[..., :2], DT)
