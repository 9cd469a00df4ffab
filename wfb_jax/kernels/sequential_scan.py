"""Sequential recurrences over a small state, such as a Kalman filter, made fast on the CPU."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from wfb_jax.kernels import call_as_one_kernel
from wfb_jax.kernels.elementary import evaluate_polynomial

# Taylor's series of sin(x)/x in x², highest power first.
_SINE_COEFFICIENTS = tuple((-1) ** k / math.factorial(2 * k + 1) for k in reversed(range(11)))


def compute_precise_cos(phase: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """Returns cos(phase) to float64 accuracy, as a polynomial. `jnp.cos` calls libm per element.

    >>> compute_precise_cos(jnp.array([0, math.pi])).round(5).tolist()
    [1.0, -1.0]
    """
    turns = phase / (2 * math.pi)
    angle = 2 * math.pi * (0.25 - jnp.abs(turns - jnp.round(turns)))  # in [−π/2, π/2]
    return angle * evaluate_polynomial(_SINE_COEFFICIENTS, angle**2)


def scan_rows(
    step: Callable[[Any, Any], tuple[Any, Any]],
    initial_state: Any,
    rows: Any,
    row_count: Any,
    reverse: bool = False,
) -> tuple[Any, Any]:
    """Returns `jax.lax.scan` over `rows[:row_count]`. The outputs of later rows are zero.

    `row_count` may be traced, so one compiled program serves every length up to the padded one.
    The result is not reverse-mode differentiable.

    >>> scan_rows(lambda total, x: (total + x, total), 0, jnp.arange(1, 5), 3)[1].tolist()
    [0, 1, 3, 0]
    """
    # With a constant count of 0 or 1, XLA would remove the loop and leave an operand unused.
    row_count = jax.lax.optimization_barrier(row_count)

    def run_step(iteration: Any, carry: tuple[Any, Any]) -> tuple[Any, Any]:
        state, outputs = carry
        index = row_count - 1 - iteration if reverse else iteration
        state, output = step(state, jax.tree.map(lambda x: x[index], rows))
        return state, jax.tree.map(
            lambda x, row: jax.lax.dynamic_update_index_in_dim(x, row, index, 0), outputs, output
        )

    shapes = jax.eval_shape(lambda: jax.lax.scan(step, initial_state, rows)[1])
    outputs = jax.tree.map(jnp.zeros_like, shapes)
    return call_as_one_kernel(
        lambda: jax.lax.fori_loop(0, row_count, run_step, (initial_state, outputs))
    )
