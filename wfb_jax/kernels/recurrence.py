"""The linear recurrence of `core.recurrence`, from a zero state, as one compiled CPU loop."""

import functools
from typing import Any

import jax
import jax.numpy as jnp

from wfb_jax.core.recurrence import Product, solve_recurrence
from wfb_jax.kernels import call_as_one_kernel, dispatch_by_platform


def scan_linear_recurrence(multiply: Product, factors: Any, terms: Any) -> Any:
    """Returns every h[t] of the recurrence, on any platform."""
    dispatch = dispatch_by_platform(reference=functools.partial(solve_recurrence, multiply))
    return dispatch(functools.partial(solve_in_loop, multiply))(factors, terms)


def solve_in_loop(multiply: Product, factors: Any, terms: Any, transpose: bool = False) -> Any:
    """Solves the linear system h[t] − factors[t]·h[t − 1] = terms[t], or its transpose.

    JAX differentiates the system implicitly, so the loop stores no residuals.
    """
    if len(jax.tree.leaves(terms)[0]) == 1:  # `factors` would be an unused operand of the kernel
        return terms

    def apply_matrix(states: Any) -> Any:
        previous = jax.tree.map(lambda h: jnp.concatenate([jnp.zeros_like(h[:1]), h[:-1]]), states)
        return jax.tree.map(jnp.subtract, states, multiply(factors, previous))

    def run_solver(is_transposed: bool, _: Any, right_side: Any) -> Any:
        return call_as_one_kernel(lambda: _run_loop(multiply, is_transposed, factors, right_side))

    def solve_system(right_side: Any) -> Any:
        solvers = functools.partial(run_solver, False), functools.partial(run_solver, True)
        return jax.lax.custom_linear_solve(apply_matrix, right_side, *solvers)

    if transpose:
        return jax.linear_transpose(solve_system, terms)(terms)[0]
    return solve_system(terms)


def _run_loop(multiply: Product, is_transposed: bool, factors: Any, terms: Any) -> Any:
    """Overwrites `terms` with the solution, which is faster than stacking it in a `scan`."""
    length = len(jax.tree.leaves(terms)[0])

    def get_row(arrays: Any, index: jax.Array) -> Any:
        options = {"keepdims": False, "allow_negative_indices": False}
        return jax.tree.map(lambda x: jax.lax.dynamic_index_in_dim(x, index, **options), arrays)

    def advance_row(step: jax.Array, carry: tuple) -> tuple:
        state, states = carry
        index = length - 1 - step if is_transposed else step
        if is_transposed:
            multiply_state = functools.partial(multiply, get_row(factors, index + 1))
            (product,) = jax.linear_transpose(multiply_state, state)(state)
        else:
            product = multiply(get_row(factors, index), state)
        state = jax.tree.map(jnp.add, product, get_row(states, index))
        set_row = functools.partial(
            jax.lax.dynamic_update_index_in_dim, index=index, axis=0, allow_negative_indices=False
        )
        return state, jax.tree.map(set_row, states, state)

    first_state = jax.tree.map(lambda x: x[-1 if is_transposed else 0], terms)
    return jax.lax.fori_loop(1, length, advance_row, (first_state, terms))[1]
