"""Runs a model on a query, in chunks of origins and on all cores."""

import concurrent.futures
import os
from collections.abc import Callable, Sequence
from typing import TypeVar

import jax
import numpy as np
from jaxtyping import Float

from wfb_jax.forecast.models.interface import ForecastQuery, Forecasts, Model

CHUNK_SIZE = 2048  # origins; the arrays of one chunk fit in the processor's cache
MAX_THREADS = 8  # more would only wait for the global interpreter lock

Result = TypeVar("Result")

# glibc returns free memory to the system above twice the largest block that was freed so far; see
# M_MMAP_THRESHOLD in mallopt(3). Without this block, the temporaries of every batch would cause
# page faults again, which take a third of a forecast's time. Its own pages are never touched.
np.empty(2**24, np.uint8)


def compute_forecasts(
    model: Model,
    query: ForecastQuery,
    horizons: Float[np.ndarray, "origins horizons"],
    *,
    levels: Sequence[float] = (),
    with_modes: bool = False,
) -> Forecasts:
    """Forecasts for the times that lie `horizons` after each origin's time."""
    predict = model.create_predictor(query)
    silences = query.origins.times - query.tracks.t[query.origins.rows]

    def predict_chunk(chunk: slice) -> Forecasts:
        return predict(chunk, horizons[chunk] + silences[chunk, None], levels, with_modes)

    chunks = map_in_chunks(predict_chunk, len(horizons))
    if len(chunks) == 1:
        return chunks[0]
    return jax.tree.map(lambda *arrays: np.concatenate(arrays), *chunks)


def map_in_chunks(
    function: Callable[[slice], Result], count: int, chunk_size: int = CHUNK_SIZE
) -> list[Result]:
    """Calls `function` on consecutive slices of `count` items, and on one empty slice for none."""
    chunks = [slice(start, start + chunk_size) for start in range(0, max(count, 1), chunk_size)]
    results = [function(chunks[0])]  # before the others, because it compiles and fills caches
    if len(chunks) > 1:
        with concurrent.futures.ThreadPoolExecutor(min(os.cpu_count() or 1, MAX_THREADS)) as pool:
            results += pool.map(function, chunks[1:])
    return results
