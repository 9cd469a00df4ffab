"""Linear recurrences h[t] = factors[t]·h[t − 1] + terms[t], along the first axis.

`factors`, `terms` and h are pytrees of one structure. The product `multiply` must be elementwise,
associative and bilinear.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

Product = Callable[[Any, Any], Any]


def advance_state(multiply: Product, state: Any, factor: Any, term: Any) -> Any:
    """Returns factor·state + term."""
    return jax.tree.map(jnp.add, multiply(factor, state), term)


def add_initial_state(multiply: Product, initial_state: Any, factors: Any, terms: Any) -> Any:
    """Returns the terms that give, from a zero state, what `terms` give from `initial_state`."""
    first_factor = jax.tree.map(lambda factor: factor[:1], factors)
    product = multiply(first_factor, jax.tree.map(lambda h: h[None], initial_state))
    return jax.tree.map(lambda x, first: jnp.concatenate([x[:1] + first, x[1:]]), terms, product)


def solve_recurrence(multiply: Product, factors: Any, terms: Any) -> Any:
    """Returns every h[t], from a zero state."""

    def compose_steps(earlier: tuple, later: tuple) -> tuple:
        return multiply(later[0], earlier[0]), advance_state(multiply, earlier[1], *later)

    def advance_row(state: Any, row: tuple) -> tuple[Any, Any]:
        state = advance_state(multiply, state, *row)
        return state, state

    if jax.export.is_symbolic_dim(jax.tree.leaves(terms)[0].shape[0]):
        # The parallel scan needs a static length.
        zeros = jax.tree.map(lambda term: jnp.zeros_like(term[0]), terms)
        return jax.lax.scan(advance_row, zeros, (factors, terms))[1]
    return jax.lax.associative_scan(compose_steps, (factors, terms))[1]
