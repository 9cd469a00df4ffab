"""The linear and GRU layers of the paper's models and controls, initialised as in PyTorch."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, ScalarLike

from wfb_jax.kernels.linear import apply_linear
from wfb_jax.layers.initializers import draw_uniform

MAX_UNROLLED_STEPS = 16  # unrolled steps run faster than a loop, but each must be compiled


class Linear(nn.Module):
    """An affine layer, initialised uniformly in ±1/√fan_in, or with weights in ±`bound`."""

    features: int
    bound: ScalarLike | None = None

    @nn.compact
    def __call__(self, x: Float[Array, "*rows inputs"]) -> Float[Array, "*rows features"]:
        default_bound = x.shape[-1] ** -0.5
        weight_bound = default_bound if self.bound is None else self.bound
        weight = self.param("weight", draw_uniform, (self.features, x.shape[-1]), weight_bound)
        bias = self.param("bias", draw_uniform, (self.features,), default_bound)
        return apply_linear(x, weight, bias)


class GRULayer(nn.Module):
    """A GRU from a zero state, with PyTorch's gates and its two biases. Time is the first axis."""

    features: int

    @nn.compact
    def __call__(
        self, x: Float[Array, "steps batch inputs"]
    ) -> Float[Array, "steps batch features"]:
        input_gates = Linear(3 * self.features, bound=self.features**-0.5, name="input")(x)
        recurrent = Linear(3 * self.features, name="recurrent")
        zero_state = jnp.zeros((1, self.features), x.dtype)  # one row, broadcast over the batch
        states = [_update_gru_state(zero_state, input_gates[0], recurrent(zero_state))]
        params = recurrent.variables["params"]

        def advance_row(state: Array, gates: Array) -> tuple[Array, Array]:
            state_gates = apply_linear(state, params["weight"], params["bias"])
            state = _update_gru_state(state, gates, state_gates)
            return state, state

        if len(x) > MAX_UNROLLED_STEPS:
            later_states = jax.lax.scan(advance_row, states[0], input_gates[1:])[1]
            return jnp.concatenate([states[0][None], later_states])
        for gates in input_gates[1:]:
            states.append(advance_row(states[-1], gates)[0])
        return jnp.stack(states)


def _update_gru_state(state: Array, input_gates: Array, state_gates: Array) -> Array:
    n = state.shape[-1]
    reset = nn.sigmoid(input_gates[:, :n] + state_gates[:, :n])
    update = nn.sigmoid(input_gates[:, n : 2 * n] + state_gates[:, n : 2 * n])
    candidate = jnp.tanh(input_gates[:, 2 * n :] + reset * state_gates[:, 2 * n :])
    return candidate + update * (state - candidate)
