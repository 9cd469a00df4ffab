"""The paper's three update rules, which act in the backward pass.

Under "standard" every parameter receives ∂L. Under "laplacian", A_t, ω and θ_t receive ∂P instead
(27), and under "combined" they receive ∂L + ∂P (28).

A rule is attached to the parameters, not to the output. It therefore applies exactly once, also
when the loss contains derivatives of the output with respect to the inputs.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ScalarLike

from wfb_jax.core.arguments import ArrayInput, convert_mask
from wfb_jax.core.arrays import Mask, apply_mask
from wfb_jax.core.curvature import REDUCTIONS, TEMPORAL_PARAMS, compute_penalty_cotangent
from wfb_jax.core.response import Field, WaveParamsInput, compute_response, convert_wave_arguments
from wfb_jax.core.reverse_mode import require_reverse_mode
from wfb_jax.errors import WfbError, check_choice

RULES = ("standard", "laplacian", "combined")


class UpdateRule(NamedTuple):
    """One of `RULES`, the weight λ of its correction, and one of `REDUCTIONS`."""

    name: str
    lam: ScalarLike
    reduction: str

    def validate(self) -> None:
        check_choice("rule", self.name, RULES)
        check_choice("reduction", self.reduction, REDUCTIONS)


def wave(
    p: WaveParamsInput,
    z: ArrayInput,
    dt: ArrayInput,
    rule: str = "standard",
    lam: ScalarLike = 0.0,
    mask: ArrayInput = None,
    reduction: str = "mean",
) -> Field:
    """Returns the wave response, whose backward pass applies an update rule to A_t, ω and θ_t.

    The correction ∂P/∂q does not depend on the upstream cotangent, and is added once per call. So
    scale `lam` with the loss. With the mean, average (do not sum) gradients over micro-batches or
    a per-example `vmap`.

    Args:
      p: the wave parameters.
      z: the state, [..., N]; or [..., D] when k is [D, N].
      dt: the time since the previous observation, [...] or a scalar.
      rule: "standard" gives ∂L/∂q, "laplacian" ∂P/∂q (27), and "combined" their sum (28).
        The other parameters and the inputs always receive ∂L.
      lam: the weight λ of the correction. It may be traced.
      mask: [...]; false at padding, where the response is zero and the correction does not count.
      reduction: whether P is the "mean" or the "sum" over this call's rows and channels.
    """
    p, z, dt, dtype = convert_wave_arguments(p, z, dt)
    mask = convert_mask(mask, dt.shape)
    inputs = apply_mask(z, mask), apply_mask(dt, mask)
    p = attach_update_rule(UpdateRule(rule, lam, reduction), compute_response, p, inputs, mask)
    return apply_mask(compute_response(p, *inputs), mask).astype(dtype)


def attach_update_rule(
    rule: UpdateRule, compute_field: Callable[..., Array], p: Any, inputs: tuple, mask: Mask
) -> Any:
    """Returns parameters with the values of `p`, whose gradient follows `rule`.

    The penalty P (22) is taken over f = `compute_field(p, *inputs)`, at the rows in `mask`.
    """
    rule.validate()
    if rule.name == "standard":
        return p
    temporal = {name: getattr(p, name) for name in TEMPORAL_PARAMS}
    constants = jax.lax.stop_gradient((p, inputs, rule.lam, mask))
    zeros = _add_penalty_gradient(
        compute_field, rule.reduction, require_reverse_mode(temporal), constants
    )
    if rule.name == "laplacian":
        temporal = jax.lax.stop_gradient(temporal)
    return p._replace(**jax.tree.map(jnp.add, temporal, zeros))


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _add_penalty_gradient(
    compute_field: Callable[..., Array], reduction: str, temporal: dict, constants: tuple
) -> dict:
    """Returns zeros. The backward pass gives `temporal` the gradient ∂P, for any cotangent."""
    return jax.tree.map(jnp.zeros_like, temporal)


def _save_constants(
    compute_field: Callable[..., Array], reduction: str, temporal: dict, constants: tuple
) -> tuple[dict, tuple]:
    return _add_penalty_gradient(compute_field, reduction, temporal, constants), constants


def _compute_penalty_gradient(
    compute_field: Callable[..., Array], reduction: str, constants: tuple, cotangent: dict
) -> tuple[dict, None]:
    p, inputs, lam, mask = constants
    f, pullback = jax.vjp(
        lambda temporal: compute_field(p._replace(**temporal), *inputs),
        {name: getattr(p, name) for name in TEMPORAL_PARAMS},
    )
    return pullback(compute_penalty_cotangent(f, p.k, lam, mask, reduction))[0], None


_add_penalty_gradient.defvjp(_save_constants, _compute_penalty_gradient)


def forbid_corrected_gradient(rule: UpdateRule, p: Any) -> Any:
    """Returns `p`. Unless `rule` is "standard", differentiating it raises `WfbError`.

    This guards calls on one row, which cannot count the correction once per sequence.
    """
    return p if rule.name == "standard" else _forbid_gradient(p)


@jax.custom_jvp
def _forbid_gradient(p: Any) -> Any:
    return p


@_forbid_gradient.defjvp
def _raise_gradient_error(primals: tuple, tangents: tuple) -> tuple:
    raise WfbError(
        "The curvature correction counts once per sequence, so `step` and `read` cannot apply it. "
        'Train on whole sequences, or with rule="standard".'
    )
