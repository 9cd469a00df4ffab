"""An identity function that raises `WfbError` when it is differentiated in forward mode.

JAX implements reverse mode by transposing the tangent computation, so that computation never runs.
The primitive below has a transpose rule, and raises if its tangent is evaluated instead.
"""

from typing import Any, NoReturn

import jax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from wfb_jax.errors import WfbError

_identity_p, _tangent_p = Primitive("reverse_mode_identity"), Primitive("reverse_mode_tangent")


def require_reverse_mode(arrays: Any) -> Any:
    """Returns the pytree `arrays` unchanged."""
    return jax.tree.map(_identity_p.bind, arrays)


def _raise_forward_mode_error(*args: Any, **kwargs: Any) -> NoReturn:
    raise WfbError(
        'The rules "laplacian" and "combined" act in the backward pass, so `amp_t`, `omega` and '
        '`theta_t` have no forward-mode derivative. Use `jax.grad`, or rule="standard".'
    )


_identity_p.def_impl(lambda x: x)
_identity_p.def_abstract_eval(lambda x: x)
mlir.register_lowering(_identity_p, lambda context, x: [x])
batching.defvectorized(_identity_p)
ad.defjvp(_identity_p, lambda tangent, x: _tangent_p.bind(tangent))

_tangent_p.def_impl(_raise_forward_mode_error)
_tangent_p.def_abstract_eval(lambda x: x)
mlir.register_lowering(_tangent_p, _raise_forward_mode_error)
batching.primitive_batchers[_tangent_p] = _raise_forward_mode_error
ad.primitive_jvps[_tangent_p] = _raise_forward_mode_error
ad.primitive_transposes[_tangent_p] = lambda cotangent, x: [cotangent]
