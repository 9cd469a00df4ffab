"""Coordination between hosts. Only the first host uses the file system, which may not be shared."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from wfb_jax.errors import WfbError


def is_first_host() -> bool:
    return jax.process_index() == 0


def run_on_first_host(function: Callable[[], Any]) -> Any:
    """Calls `function` on the first host, and returns its result on every host.

    Every host must make this call. The result may hold dicts with string keys, lists, scalars,
    strings and NumPy arrays. If `function` raises a `WfbError` or an `OSError`, every host raises
    an error with its message, so that none is left waiting in a collective operation.
    """
    if jax.process_count() == 1:
        return function()
    from flax import serialization  # slow to import, and not needed on one host

    outcome = {}
    if is_first_host():
        try:
            outcome["result"] = function()
        except (WfbError, OSError) as error:
            outcome["error"] = str(error)
    outcome = serialization.msgpack_restore(
        _broadcast_bytes(serialization.msgpack_serialize(outcome))
    )
    if "error" in outcome:
        raise WfbError(outcome["error"])
    return outcome["result"]


def _broadcast_bytes(payload: bytes) -> bytes:
    """Returns the first host's `payload` on every host."""
    byte_count = int(multihost_utils.broadcast_one_to_all(np.uint32(len(payload))))
    buffer_size = 1 << byte_count.bit_length()  # a power of two, since each size is a compilation
    buffer = np.frombuffer(payload.ljust(buffer_size)[:buffer_size], np.uint8)
    return multihost_utils.broadcast_one_to_all(buffer).astype(np.uint8)[:byte_count].tobytes()
