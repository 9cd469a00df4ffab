"""Phases and the memory's state stay in at least float32, whatever the dtypes and the device."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import wfb_jax as wfb
from wfb_jax.layers import Linear

pytestmark = pytest.mark.usefixtures("quick_compilation")
RNG = np.random.default_rng(0)
X, DT = RNG.normal(size=(2, 2000, 12)).astype("f4"), RNG.exponential(30, (2, 2000)).astype("f4")


def list_matrix_products(function, platform, *args):
    def compute_gradient(*args):
        y, pullback = jax.vjp(function, *args)
        return pullback(y)

    lowered = jax.jit(compute_gradient).trace(*args).lower(lowering_platforms=(platform,))
    return [line for line in lowered.as_text().splitlines() if "dot_general" in line]


@pytest.mark.parametrize("platform", ["cuda", pytest.param("cpu", marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("layer", "method"),
    [
        (wfb.WaveLayer(4, vector_k=True, rule="combined"), "__call__"),
        (wfb.WaveMemory(4), "__call__"),
        (wfb.WaveMemory(4), "last"),
    ],
)
def test_no_phase_passes_through_a_product_of_default_precision(
    draw_params, layer, method, platform
):
    inputs = X[:, :2], DT[:, :2]
    apply = functools.partial(layer.apply, method=method)
    products = list_matrix_products(apply, platform, draw_params(layer, *inputs), *inputs)
    assert products and all("precision = [HIGHEST, HIGHEST]" in line for line in products)


def test_a_product_of_default_precision_is_detected(draw_params):
    products = list_matrix_products(Linear(4).apply, "cuda", draw_params(Linear(4), X), X)
    assert products and not any("HIGHEST" in line for line in products)


@pytest.mark.parametrize(
    "layer", [wfb.WaveLayer(8), wfb.WaveMemory(8, time_scale=300.0)], ids=["layer", "memory"]
)
def test_bfloat16_rounds_only_the_inputs_and_the_output(draw_params, layer):
    half_layer = layer.clone(param_dtype=jnp.bfloat16)
    half = draw_params(half_layer, X, DT), X.astype(jnp.bfloat16), DT.astype(jnp.bfloat16)
    assert {array.dtype.name for array in jax.tree.leaves(half)} == {"bfloat16"}
    actual = jax.jit(half_layer.apply)(*half)
    expected = jax.jit(layer.apply)(*jax.tree.map(lambda array: array.astype("f4"), half))
    assert actual.dtype == jnp.bfloat16
    np.testing.assert_allclose(actual.astype("f4"), expected, rtol=2**-8, atol=1e-5)
    mixed = jax.eval_shape(
        layer.clone(dtype=jnp.bfloat16).init_with_output, jax.random.key(0), X, DT
    )
    assert mixed[0].dtype == jnp.bfloat16
    assert {array.dtype.name for array in jax.tree.leaves(mixed[1])} == {"float32"}


@pytest.mark.parametrize(
    ("has_x64", "dtype", "state_dtype"),
    [(False, "bfloat16", "float32"), (True, "float32", "float32"), (True, "float64", "float64")],
)
def test_step_has_the_dtype_of_a_call(draw_params, has_x64, dtype, state_dtype):
    layer = wfb.WaveMemory(4, param_dtype=jnp.dtype(dtype))

    def run_both_forms(params, x, dt):
        bound = layer.bind(params)
        state, y = jax.lax.scan(lambda s, row: bound.step(s, *row), bound.initial_state(), (x, dt))
        return state.real, y, bound(x, dt)

    with jax.enable_x64(has_x64):
        inputs = X[0, :2].astype(dtype), DT[0, :2].astype(float)
        results = jax.eval_shape(run_both_forms, draw_params(layer, *inputs), *inputs)
    assert [result.dtype.name for result in results] == [state_dtype, dtype, dtype]
