"""Array operations that the network shares, for both NumPy and JAX."""

from typing import Any

import jax
import numpy as np

from wfb_jax.kernels import prevent_fusion

# Lengths and intervals below this fraction of their unit look alike to the network. It keeps
# logarithms finite, and hides float32 rounding.
RESOLUTION = 2e-3

Tensor = Any  # a NumPy or a JAX array


def get_namespace(array: Tensor) -> Any:
    """Returns `numpy` or `jax.numpy`."""
    return np if isinstance(array, np.ndarray) else array.__array_namespace__()


def stop_gradient(array: Tensor) -> Tensor:
    return array if isinstance(array, np.ndarray) else jax.lax.stop_gradient(array)


def materialize_arrays(array: Tensor) -> Tensor:
    """Returns `array`. XLA computes it once, and not again in every loop that reads it."""
    return array if isinstance(array, np.ndarray) else prevent_fusion(array)


def contract_batches(left: Tensor, right: Tensor) -> Tensor:
    """Multiplies the matrices of each window: [i, k, batch] and [k, j, batch] to [i, j, batch]."""
    if isinstance(right, np.ndarray):
        return np.einsum("ikb,kjb->ijb", left, right)
    # XLA would transpose both operands of a batched product, which takes longer than this sum.
    left, right = materialize_arrays(left), materialize_arrays(right)
    return materialize_arrays(sum(left[:, k, None] * right[None, k] for k in range(len(right))))


def shift_rows(values: Tensor, count: int) -> Tensor:
    """Returns [..., rows, batch] `values` from `count` rows earlier, repeating the first row."""
    xp = get_namespace(values)
    return xp.concatenate([values[..., :1, :]] * count + [values[..., :-count, :]], axis=-2)


def average_rows(values: Tensor, weights: Tensor) -> Tensor:
    """Returns the weighted mean over the first axis, or 0 where all weights are zero."""
    xp, weights = get_namespace(values), weights.astype(values.dtype)
    return (values * weights).sum(axis=0) / xp.maximum(weights.sum(axis=0), 1e-20)


def compute_lengths(vectors: Tensor) -> Tensor:
    squares = vectors * vectors
    return get_namespace(vectors).sqrt(squares[0] + squares[1])


def compute_log_lengths(vectors: Tensor) -> Tensor:
    """Returns a third of the logarithm of each length, which is of order one for a network."""
    squares = vectors * vectors
    return get_namespace(vectors).log(squares[0] + squares[1] + RESOLUTION**2) / 6


def multiply_complex(vectors: Tensor, factor: Tensor) -> Tensor:
    """Rotates and scales [2, count, batch] `vectors` by one [2, batch] complex number each."""
    real, imaginary = factor[None, :1], factor[None, 1:]
    vectors = materialize_arrays(vectors)
    return materialize_arrays(
        real * vectors + imaginary * np.array([[[-1]], [[1]]], np.float32) * vectors[::-1]
    )


def compute_softmax(logits: Tensor) -> Tensor:
    """Normalises over the first axis."""
    weights = get_namespace(logits).exp(logits - stop_gradient(logits).max(axis=0, keepdims=True))
    return weights / weights.sum(axis=0, keepdims=True)


def compute_sigmoid(logits: Tensor) -> Tensor:
    return 0.5 + 0.5 * get_namespace(logits).tanh(logits / 2)
