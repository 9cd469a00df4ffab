"""Fixed-size batches, so that any number of examples needs only one compilation."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Int

EVALUATION_BATCH_SIZE = 512  # saturates the matrix units, and still fits in the CPU's cache
PADDING_INDEX = -1  # fills the last batch


class ExampleSet(NamedTuple):
    """The data of a task, and its number of examples.

    `data` is any pytree of arrays. The trainer passes it to the task unchanged, together with a
    batch of example indices in [0, `size`).
    """

    data: Any
    size: int


def build_padded_batches(example_count: int, batch_size: int) -> Int[np.ndarray, "batches batch"]:
    """Splits the indices in [0, `example_count`) into batches, padded with `PADDING_INDEX`."""
    indices = np.arange(example_count + -example_count % batch_size, dtype=np.int32)
    indices[example_count:] = PADDING_INDEX
    return indices.reshape(-1, batch_size)


def map_in_batches(
    function: Callable[[Any], Any], examples: Any, *, batch_size: int = EVALUATION_BATCH_SIZE
) -> Any:
    """Computes `function(examples)` one batch at a time, and returns NumPy arrays.

    `examples` and the result are pytrees of arrays with one row per example. Every batch has
    `batch_size` rows: the last one is padded with copies of its last row, which are discarded.

    >>> map_in_batches(lambda x: 2 * x, np.arange(5), batch_size=2).tolist()
    [0, 2, 4, 6, 8]
    """
    example_count = len(jax.tree.leaves(examples)[0])

    def get_batch(start: int) -> Any:
        return jax.tree.map(lambda rows: _resize_rows(rows[start:], batch_size), examples)

    # With no examples, one batch of zeros determines the shapes of the empty result.
    results = [function(get_batch(start)) for start in range(0, max(example_count, 1), batch_size)]
    host_results = jax.tree.map(np.asarray, results)
    return jax.tree.map(lambda *batches: np.concatenate(batches)[:example_count], *host_results)


def _resize_rows(rows: np.ndarray, row_count: int) -> np.ndarray:
    """Returns the first `row_count` rows, repeating the last row if there are fewer."""
    if len(rows) >= row_count:
        return rows[:row_count]
    if not len(rows):
        return np.zeros((row_count, *rows.shape[1:]), rows.dtype)
    return rows.take(np.arange(row_count), axis=0, mode="clip")
