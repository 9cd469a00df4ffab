import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

import wfb_jax as wfb

pytestmark = pytest.mark.usefixtures("quick_compilation")
RNG = np.random.default_rng(0)
X, DT = RNG.normal(size=(2, 2, 3)).astype("f4"), RNG.exponential(size=(2, 2)).astype("f4")


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("WaveLayer", {"rule": "combined", "lam": 2.0, "vector_k": True, "reduction": "sum"}),
        ("WaveMemory", {"time_scale": 2.0, "per_channel": True}),
    ],
)
def test_nnx_and_linen_agree_in_parameters_values_and_gradients(draw_params, name, options):
    linen = getattr(wfb, name)(4, **options)
    params = draw_params(linen, X, DT)["params"]
    module = nnx.eval_shape(lambda: getattr(wfb.nnx, name)(3, 4, rngs=nnx.Rngs(0), **options))
    graph, state = nnx.split(module)
    assert jax.tree.map(jnp.shape, nnx.to_pure_dict(state)) == jax.tree.map(jnp.shape, params)
    nnx.replace_by_pure_dict(state, params)

    compute_loss = nnx.value_and_grad(lambda module: jnp.sum(module(X, DT) ** 2))
    loss, gradients = nnx.jit(compute_loss)(nnx.merge(graph, state))
    expected = jax.jit(
        jax.value_and_grad(lambda p: jnp.sum(linen.apply({"params": p}, X, DT) ** 2))
    )
    actual = loss, nnx.to_pure_dict(gradients)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-5), actual, expected(params))


def test_nnx_modules_take_dtypes_and_check_their_input_width():
    for module_type in wfb.nnx.WaveLayer, wfb.nnx.WaveMemory:

        def build_and_call(x, module_type=module_type):
            module = module_type(
                3, 4, dtype=jnp.float16, param_dtype=jnp.bfloat16, rngs=nnx.Rngs(0)
            )
            return module(x, DT), nnx.state(module)

        y, state = jax.eval_shape(build_and_call, X)
        assert y.dtype == jnp.float16
        assert {array.dtype.name for array in jax.tree.leaves(state)} == {"bfloat16"}
        with pytest.raises(wfb.WfbError, match=r"\[\.\.\., 3\]"):
            jax.eval_shape(build_and_call, X[..., :2])
