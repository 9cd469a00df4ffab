"""Matrix products and sums over rows, in the memory layout that is fastest on the CPU."""

import functools
import math

import jax.numpy as jnp
from jaxtyping import Array, Float

from wfb_jax.core.arrays import broadcast_channels, multiply_matrices
from wfb_jax.kernels import dispatch_by_platform, store_arrays
from wfb_jax.kernels.derivatives import define_backward

# Up to this many terms, unrolled multiply-adds are faster than a matrix product.
_MAX_UNROLLED_TERMS = 8


def sum_outer_products(
    a: Float[Array, "*rows i"], b: Float[Array, "*rows j"]
) -> Float[Array, "i j"]:
    """Returns aᵀ·b, the sum of the outer products of matching rows."""
    if a.shape[-1] > b.shape[-1]:  # transpose the narrower operand
        return store_arrays(sum_outer_products(b, a)).T
    if a.shape[-1] == 1 < b.shape[-1]:  # with one row on the left, XLA would transpose b
        return sum_outer_products(jnp.broadcast_to(a, (*a.shape[:-1], 2)), b)[:1]
    # A transpose that is folded into the product makes it up to eight times slower.
    return store_arrays(multiply_matrices(store_arrays(flatten_rows(a).T), flatten_rows(b)))


def sum_rows(x: Float[Array, "*rows n"]) -> Float[Array, " n"]:
    """Returns the sum over all axes but the last. As a product it is ten times faster."""
    if math.prod(x.shape[:-1]) <= _MAX_UNROLLED_TERMS:
        return flatten_rows(x).sum(axis=0)
    return sum_outer_products(jnp.ones((*x.shape[:-1], 1), x.dtype), x)[0]


def sum_row_products(a: Float[Array, "*rows n"], b: Float[Array, "*rows n"]) -> Float[Array, " n"]:
    """Returns `sum_rows(a * b)`, and writes only an eighth of the product to memory."""
    row_count = math.prod(a.shape[:-1])
    block_count = math.gcd(row_count, _MAX_UNROLLED_TERMS)
    shape = block_count, row_count // block_count, a.shape[-1]
    products = map(jnp.multiply, a.reshape(shape), b.reshape(shape))
    return sum_rows(functools.reduce(jnp.add, products))


def flatten_rows(x: Array) -> Array:
    """Returns `x` as a matrix, without fusing the reshape into the loop that computes `x`."""
    return store_arrays(x).reshape(math.prod(x.shape[:-1]), x.shape[-1])


def multiply_rows(x: Array, matrix: Array) -> Array:
    """Returns `x @ matrix`, stored in memory."""
    product = multiply_matrices(flatten_rows(x), matrix)
    return store_arrays(product.reshape(*x.shape[:-1], matrix.shape[-1]))


def _compute_affine(x: Array, weight: Array, bias: Array | None) -> tuple[Array, tuple]:
    if x.shape[-1] <= _MAX_UNROLLED_TERMS < len(weight):
        # These multiply-adds fuse with the operation that follows.
        columns, rows = store_arrays((jnp.moveaxis(x, -1, 0), weight.T))
        terms = [
            c[..., None] * broadcast_channels(r, x) for c, r in zip(columns, rows, strict=True)
        ]
        y = functools.reduce(jnp.add, terms)
    else:
        y = multiply_rows(x, weight.T)
    return y if bias is None else y + broadcast_channels(bias, x), (x, weight, bias)


def _compute_affine_cotangents(residuals: tuple, upstream: Array) -> tuple:
    x, weight, bias = residuals
    upstream = store_arrays(upstream)
    bias_cotangent = None if bias is None else sum_rows(upstream)
    return multiply_rows(upstream, weight), sum_outer_products(upstream, x), bias_cotangent


# `apply_linear` for use inside other CPU kernels. The bias may be None.
apply_affine = define_backward(_compute_affine, _compute_affine_cotangents)


def _compute_column_affine(x: Array, weight: Array, bias: Array) -> tuple[Array, tuple]:
    if len(x) <= _MAX_UNROLLED_TERMS:
        y = sum(weight[:, index, None, None] * x[index, None] for index in range(len(x)))
    else:
        product = multiply_matrices(weight, store_arrays(x).reshape(len(x), -1))
        y = store_arrays(product.reshape(-1, *x.shape[1:]))
    return y + bias[:, None, None], (x, weight)


def _compute_column_affine_cotangents(residuals: tuple, upstream: Array) -> tuple:
    x, weight = residuals
    upstream = store_arrays(upstream).reshape(len(weight), -1)
    rows = store_arrays(jnp.concatenate([x, jnp.ones_like(x[:1])]).reshape(len(x) + 1, -1).T)
    gradient = store_arrays(multiply_matrices(upstream, rows))
    x_cotangent = multiply_matrices(store_arrays(weight.T), upstream).reshape(x.shape)
    return x_cotangent, gradient[:, :-1], gradient[:, -1]


# Maps x [inputs, m, n] to [outputs, m, n], so that loops vectorise for any number of outputs.
apply_affine_to_columns = define_backward(_compute_column_affine, _compute_column_affine_cotangents)


@dispatch_by_platform(reference=lambda x, weight, bias: x @ weight.T + broadcast_channels(bias, x))
def apply_linear(
    x: Float[Array, "*rows i"], weight: Float[Array, "o i"], bias: Float[Array, " o"]
) -> Float[Array, "*rows o"]:
    """Returns x·weightᵀ + bias. Accelerators use the caller's default precision."""
    return apply_affine(x, weight, bias)
