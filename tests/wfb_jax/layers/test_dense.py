import jax
import numpy as np
import pytest
from scipy.special import expit

from wfb_jax.layers import GRULayer


@pytest.mark.parametrize("steps", [3, 20])  # unrolled, and as a scan
def test_the_gru_follows_its_equations(steps):
    rng, layer = np.random.default_rng(0), GRULayer(4)
    x = rng.normal(size=(steps, 2, 3)).astype(np.float32)
    shapes = jax.eval_shape(layer.init, jax.random.key(0), x)
    params = jax.tree.map(lambda a: rng.normal(size=a.shape).astype(np.float32), shapes)

    def compute_gates(name, values):
        weights = params["params"][name]
        return np.split(values @ weights["weight"].T + weights["bias"], 3, axis=1)

    state = np.zeros((2, 4))
    for row, actual in zip(x, np.asarray(jax.jit(layer.apply)(params, x)), strict=True):
        from_input, from_state = compute_gates("input", row), compute_gates("recurrent", state)
        reset, update = expit(from_input[0] + from_state[0]), expit(from_input[1] + from_state[1])
        state = update * state + (1 - update) * np.tanh(from_input[2] + reset * from_state[2])
        np.testing.assert_allclose(actual, state, atol=1e-4)
