"""Stored arrays with a JSON description and a checksum. No format uses pickle.

`artifacts` holds saved models as safetensors, and `orbax_directory` holds run checkpoints.
"""

from wfb_jax.storage.arrays import read_arrays, write_arrays
from wfb_jax.storage.artifacts import (
    VERSION,
    check_output_directory,
    delete_artifact,
    has_artifact,
    load_artifact,
    save_artifact,
)

__all__ = [
    "VERSION",
    "check_output_directory",
    "delete_artifact",
    "has_artifact",
    "load_artifact",
    "read_arrays",
    "save_artifact",
    "write_arrays",
]
