"""Sine, cosine and tanh as polynomials, which the CPU compiler vectorises.

jax 0.10 calls libm for each cosine. The float32 error here is below 7e-7; for a phase beyond 10⁴
it is below twice the spacing of the phase itself. Other dtypes use jax.numpy. CPU kernels call the
`approximate_` functions. Other code calls the `compute_` functions, on any platform.
"""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from wfb_jax.kernels import dispatch_by_platform, store_arrays

# 2π in two parts. The first has few bits, so its product with an integer is exact.
_TWO_PI_PARTS = (6.28125, 2 * math.pi - 6.28125)
# Least-squares fits in r², highest power first, at Chebyshev nodes on |r| ≤ _MAX_REDUCED_ANGLE.
_MAX_REDUCED_ANGLE = math.pi + 0.02
_COS = (
    1.724044965e-9,
    -2.707971232e-7,
    2.477023888e-5,
    -1.388784091e-3,
    0.0416665047,
    -0.499999916,
    1.0,
)
_SIN = (
    1.349013367e-10,
    -2.469185246e-8,
    2.753167094e-6,
    -1.984031644e-4,
    8.333316275e-3,
    -0.1666666557,
    1.0,
)
# tanh x = x·P(x²)/Q(x²), fitted in the same way up to where tanh rounds to 1.
_TANH_SATURATION = 7.9
_TANH_P = (1.5417397535e-08, 2.2017779094e-05, 3.5787433305e-03, 1.3450438086e-01, 1.0)
_TANH_Q = (8.5951159037e-07, 3.4231864162e-04, 2.6191374818e-02, 4.6783767437e-01, 1.0)

Values = Float[Array, "*shape"]


@jax.custom_jvp
def approximate_cos_sin(x: Values) -> tuple[Values, Values]:
    if x.dtype != jnp.float32:
        return jnp.cos(x), jnp.sin(x)
    turns = jnp.rint(x * (1 / (2 * math.pi)))
    r = x - turns * _TWO_PI_PARTS[0] - turns * _TWO_PI_PARTS[1]
    r = _clip_magnitude(r, _MAX_REDUCED_ANGLE)  # acts only where x is too large to have a phase
    return evaluate_polynomial(_COS, r * r), r * evaluate_polynomial(_SIN, r * r)


@approximate_cos_sin.defjvp
def _differentiate_cos_sin(inputs: tuple, tangents: tuple) -> tuple[tuple, tuple]:
    cos_x, sin_x = approximate_cos_sin(*inputs)
    return (cos_x, sin_x), (-sin_x * tangents[0], cos_x * tangents[0])


@jax.custom_jvp
def store_cos_sin(x: Values) -> tuple[Values, Values]:
    """Computes both once and stores them, for the backward pass too."""
    return store_arrays(approximate_cos_sin(x))


@store_cos_sin.defjvp
def _differentiate_stored_cos_sin(inputs: tuple, tangents: tuple) -> tuple[tuple, tuple]:
    cos_x, sin_x = store_cos_sin(*inputs)
    return (cos_x, sin_x), (-sin_x * tangents[0], cos_x * tangents[0])


@jax.custom_jvp
def approximate_tanh(x: Values) -> Values:
    if x.dtype != jnp.float32:
        return jnp.tanh(x)
    x = _clip_magnitude(x, _TANH_SATURATION)
    numerator = x * evaluate_polynomial(_TANH_P, x * x)
    return store_arrays(numerator / evaluate_polynomial(_TANH_Q, x * x))


approximate_tanh.defjvps(lambda tangent, y, x: tangent * (1 - y * y))


@dispatch_by_platform(reference=jnp.cos)
def compute_cos(x: Values) -> Values:
    return approximate_cos_sin(x)[0]


@dispatch_by_platform(reference=jnp.sin)
def compute_sin(x: Values) -> Values:
    return approximate_cos_sin(x)[1]


@dispatch_by_platform(reference=jnp.tanh)
def compute_tanh(x: Values) -> Values:
    return approximate_tanh(x)


@dispatch_by_platform(reference=lambda x: (jnp.cos(x), jnp.sin(x)))
def compute_cos_sin(x: Values) -> tuple[Values, Values]:
    """Returns both, stored for use in several loops."""
    return store_cos_sin(x)


def _clip_magnitude(x: Array, bound: float) -> Array:
    """Equals `jnp.clip`, which needs several instructions per bound to preserve NaN."""
    x = jnp.where(x > bound, bound, x)
    return jnp.where(x < -bound, -bound, x)


def evaluate_polynomial(coefficients: tuple[float, ...], x: Array) -> Array:
    """Equals `jnp.polyval`, with constant coefficients and without a loop."""
    result = coefficients[0] * x + coefficients[1]
    for coefficient in coefficients[2:]:
        result = result * x + coefficient
    return result
