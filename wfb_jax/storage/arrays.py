"""One safetensors file that holds a nested dict of arrays, a JSON description and a checksum."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
import safetensors.numpy

from wfb_jax.errors import WfbError
from wfb_jax.files import write_atomically

# The header is a single metadata entry, because safetensors writes several in random order, and
# equal contents should give equal bytes.
_METADATA_KEY = "wfb"
_LENGTH_BYTES = 8  # a safetensors file starts with the length of its JSON header


def write_arrays(path: Path, description: dict[str, Any], arrays: Mapping[str, Any]) -> None:
    """Replaces `path` atomically, after verifying that the new contents can be read back."""
    arrays_by_name: dict[str, np.ndarray] = {}
    layout = _flatten_tree(arrays, (), arrays_by_name)
    header = json.loads(json.dumps({"description": description, "layout": layout}))  # normalized
    header["dtypes"] = {name: array.dtype.name for name, array in arrays_by_name.items()}
    header["sha256"] = _compute_checksum(header, arrays_by_name)
    contents = safetensors.numpy.save(arrays_by_name, {_METADATA_KEY: json.dumps(header)})
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(contents)
        try:
            read_arrays(temporary_path)
        except WfbError as error:
            raise WfbError(
                f"Cannot write {path}: it does not read back as written. Check the disk."
            ) from error


def read_arrays(path: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns the description and the NumPy arrays, after verifying their checksum."""
    contents = path.read_bytes()  # one read, so a concurrent writer cannot mix two versions
    try:
        end = _LENGTH_BYTES + int.from_bytes(contents[:_LENGTH_BYTES], "little")
        header = json.loads(json.loads(contents[_LENGTH_BYTES:end])["__metadata__"][_METADATA_KEY])
        arrays_by_name = {  # with the header's dtypes: safetensors.numpy cannot load bfloat16
            name: np.frombuffer(stored["data"], header["dtypes"][name]).reshape(stored["shape"])
            for name, stored in safetensors.deserialize(contents)
        }
        if header["sha256"] == _compute_checksum(header, arrays_by_name):
            return header["description"], _unflatten_tree(header["layout"], arrays_by_name)
    except (safetensors.SafetensorError, ValueError, LookupError, TypeError, RecursionError) as e:
        raise create_corruption_error(path) from e
    raise create_corruption_error(path)


def create_corruption_error(path: Path) -> WfbError:
    return WfbError(f"{path} is damaged. Restore it from a copy, or delete it and train again.")


def _flatten_tree(tree: Any, keys: tuple[str, ...], arrays_by_name: dict[str, np.ndarray]) -> Any:
    """Adds the leaves of `tree` to `arrays_by_name`, and returns the tree of their names."""
    if isinstance(tree, Mapping):
        return {
            key: _flatten_tree(subtree, (*keys, str(key)), arrays_by_name)
            for key, subtree in tree.items()
        }
    if isinstance(tree, list | tuple):
        return [
            _flatten_tree(subtree, (*keys, str(i)), arrays_by_name)
            for i, subtree in enumerate(tree)
        ]
    if tree is None:
        return None
    name = "/".join(quote(key, safe="") for key in keys)  # a key may contain a slash
    arrays_by_name[name] = np.asarray(tree, order="C")
    return name


def _unflatten_tree(layout: Any, arrays_by_name: dict[str, np.ndarray]) -> Any:
    if isinstance(layout, dict):
        return {key: _unflatten_tree(subtree, arrays_by_name) for key, subtree in layout.items()}
    if isinstance(layout, list):
        return [_unflatten_tree(subtree, arrays_by_name) for subtree in layout]
    return None if layout is None else arrays_by_name[layout]


def _compute_checksum(header: dict[str, Any], arrays_by_name: dict[str, np.ndarray]) -> str:
    digest = hashlib.sha256(json.dumps([header["description"], header["layout"]]).encode())
    for name, array in sorted(arrays_by_name.items()):
        digest.update(json.dumps([name, array.dtype.name, array.shape]).encode())
        digest.update(array.tobytes())
    return digest.hexdigest()
