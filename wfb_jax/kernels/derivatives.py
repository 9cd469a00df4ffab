"""Custom backward passes that keep forward mode working, which `jax.custom_vjp` does not."""

from collections.abc import Callable
from typing import Any

import jax


def define_backward(forward: Callable[..., tuple[Any, Any]], backward: Callable) -> Callable:
    """Returns the function `forward(*inputs)[0]`, with the derivatives that `backward` defines.

    As in `jax.custom_vjp`, `forward` returns its result and its residuals, and
    `backward(residuals, upstream)` returns a cotangent for each input. That map is linear in
    `upstream`, so its transpose is the forward-mode derivative. Reverse mode transposes it again,
    which restores `backward`.
    """

    @jax.custom_jvp
    def compute_result(*inputs: Any) -> Any:
        return forward(*inputs)[0]

    @compute_result.defjvp
    def compute_jvp(inputs: tuple, tangents: tuple) -> tuple[Any, Any]:
        result, residuals = forward(*inputs)

        def compute_cotangents(upstream: Any) -> tuple:
            cotangents = backward(residuals, upstream)
            return jax.tree.map(lambda x, y: y.astype(x.dtype), tangents, cotangents)

        return result, jax.linear_transpose(compute_cotangents, result)(tangents)[0]

    return compute_result
