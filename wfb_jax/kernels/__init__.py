"""CPU optimisations. Each has a reference implementation in plain JAX, and is tested against it.

They work around three properties of XLA's CPU compiler. It recomputes a value in every loop that
uses it. It does not vectorise a loop that it has fused across a reshape or a transpose. And a
matrix product is fast only if its left operand is not transposed.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
from jax.experimental.xla_metadata import set_xla_metadata

_apply_barrier = jax.jit(jax.lax.optimization_barrier)


def dispatch_by_platform(reference: Callable) -> Callable[[Callable], Callable]:
    """Decorates a CPU kernel, so that `reference` runs in its place wherever it does not apply.

    JAX selects the platform when it lowers the program for the devices that hold the arguments.
    The kernels reshape their arguments and unroll loops, so they need static shapes, and types
    that carry no sharding.
    """

    def wrap_kernel(kernel: Callable) -> Callable:
        @jax.jit
        @functools.wraps(kernel)
        def dispatch_call(*args: Any) -> Any:
            if not all(map(_is_supported_by_kernels, jax.tree.leaves(args))):
                return reference(*args)
            return jax.lax.platform_dependent(*args, cpu=kernel, default=reference)

        vars(dispatch_call)["reference"] = reference  # for tests and benchmarks
        return dispatch_call

    return wrap_kernel


def _is_supported_by_kernels(array: jax.Array) -> bool:
    array_type = jax.typeof(array)
    meshes = array_type.sharding.mesh, jax.sharding.get_abstract_mesh()
    return (
        not any(map(jax.export.is_symbolic_dim, array.shape))
        and array.size > 0
        and all(mesh.empty or mesh.are_all_axes_manual for mesh in meshes)
        and not array_type.manual_axis_type.varying
    )


def store_arrays(arrays: Any) -> Any:
    """Writes each leaf of `arrays` to memory, so that no loop is fused across this point.

    This is for use inside CPU kernels. Other code calls `prevent_fusion`.
    """
    # XLA removes a bare barrier before it fuses loops, but keeps a call with this attribute.
    with set_xla_metadata(inlineable="false"):
        return jax.tree.map(_apply_barrier, arrays)


@dispatch_by_platform(reference=lambda arrays: arrays)
def prevent_fusion(arrays: Any) -> Any:
    """Returns `arrays`. On the CPU, no loop is fused across this point."""
    return store_arrays(arrays)


def call_as_one_kernel(function: Callable[[], Any]) -> Any:
    """Returns `function()`, which XLA compiles into one CPU function, loops included.

    XLA otherwise dispatches each operation of each iteration separately, which takes longer than
    the arithmetic of a small loop body. It aborts if an operand of the call is unused.
    """

    @jax.jit
    def call_function() -> Any:
        # The attributes belong to the call, not to the operations inside it.
        with set_xla_metadata(inlineable="true", xla_cpu_small_call="false"):
            return function()

    with set_xla_metadata(inlineable="false", xla_cpu_small_call="true"):
        return call_function()


def is_cpu_backend() -> bool:
    """Returns whether the default device is a CPU. Traced code must not depend on this."""
    return jax.default_backend() == "cpu"


def compiled(function: Callable | None = None, static: int = 0, **jit_options: Any) -> Any:
    """Returns `jax.jit(function, **jit_options)`, with matrix products in full float32.

    Accelerators otherwise round the operands of a product to 11 or 8 bits. A precision set with
    `jax.default_matmul_precision` takes priority. `static=n` means `static_argnums=range(n)`.

    >>> compiled(lambda x, *, power: x**power, static_argnames="power")(3.0, power=2).item()
    9.0
    """
    if function is None:
        return functools.partial(compiled, static=static, **jit_options)
    if static:
        jit_options["static_argnums"] = range(static)

    @functools.wraps(function, updated=())
    def call_in_float32(*args: Any, **kwargs: Any) -> Any:
        precision = jax.config.jax_default_matmul_precision  # type: ignore[attr-defined]
        with jax.default_matmul_precision(precision or "highest"):
            return function(*args, **kwargs)

    return jax.jit(call_in_float32, **jit_options)
