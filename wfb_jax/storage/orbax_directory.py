"""An Orbax checkpoint with a JSON description and a checksum, written atomically.

Orbax only ever sees a copy in a temporary directory, for two reasons. It interprets its path as a
glob pattern, so a `[` in the path corrupts the checkpoint without an error. And it should parse
only bytes that the checksum has verified.
"""

import hashlib
import json
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from wfb_jax.files import TEMPORARY_PREFIX
from wfb_jax.storage.arrays import create_corruption_error

DESCRIPTION_FILE = "description.json"
_COMMIT_MARKER = "commit_success.txt"  # only some Orbax versions write it, and it holds no data

FileContents = dict[str, bytes]  # by POSIX path relative to the checkpoint


def write_directory(directory: Path, description: dict[str, Any], tree: Any) -> None:
    """Creates `directory`, which must not exist. It appears only when it is complete on disk."""
    files = _serialize_tree(tree)
    description = description | {"sha256": _compute_checksum(description, files)}
    files |= {DESCRIPTION_FILE: json.dumps(description).encode(), _COMMIT_MARKER: b""}
    staging_directory = directory.with_name(TEMPORARY_PREFIX + directory.name)
    shutil.rmtree(staging_directory, ignore_errors=True)  # left by a killed process
    try:
        _write_files(staging_directory, files, sync=True)
        staging_directory.rename(directory)
    finally:
        shutil.rmtree(staging_directory, ignore_errors=True)


def read_directory(directory: Path) -> tuple[dict[str, Any], Any]:
    """Returns the description and the tree of NumPy arrays, after verifying the checksum.

    If the description has the key "arrays", it names the subdirectory that holds the checkpoint.
    """
    try:
        description = json.loads((directory / DESCRIPTION_FILE).read_bytes())
        checksum = description.pop("sha256")
        files = _read_files(directory / Path(description.get("arrays", "")).name)
    except (FileNotFoundError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise create_corruption_error(directory) from None
    if _compute_checksum(description, files) != checksum:
        raise create_corruption_error(directory)
    with tempfile.TemporaryDirectory() as temporary_directory:
        copy = Path(temporary_directory).resolve() / "checkpoint"
        _write_files(copy, files | {_COMMIT_MARKER: b""}, sync=False)
        return description, _create_checkpointer().restore(copy)


def _serialize_tree(tree: Any) -> FileContents:
    import jax

    with tempfile.TemporaryDirectory() as temporary_directory:
        path = Path(temporary_directory).resolve() / "checkpoint"
        # Orbax would restore a NumPy scalar as a Python number, without its dtype.
        tree = jax.tree.map(np.asarray, tree)
        try:
            # A trial write finds a full disk first: Orbax's threads would print tracebacks for it.
            path.write_bytes(bytes(sum(array.nbytes for array in jax.tree.leaves(tree))))
            path.unlink()
            _create_checkpointer().save(path, tree)
        except (OSError, ValueError) as error:  # TensorStore raises ValueError for I/O errors
            raise OSError(f"in the temporary directory {path.parent}: {error!s:.200}") from error
        return _read_files(path)


def _create_checkpointer() -> Any:
    """Returns a checkpointer for whole NumPy arrays, which does not wait for other hosts."""
    import jax
    import orbax.checkpoint as ocp  # slow to import

    host = jax.process_index()
    options = ocp.options.MultiprocessingOptions(primary_host=host, active_processes={host})
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=options)
    return ocp.Checkpointer(handler, multiprocessing_options=options)


def _read_files(directory: Path) -> FileContents:
    return {
        path.relative_to(directory).as_posix(): path.read_bytes()
        for path in directory.rglob("[!.]*")
        if path.is_file() and path.name not in (_COMMIT_MARKER, DESCRIPTION_FILE)
    }


def _write_files(directory: Path, files: FileContents, *, sync: bool) -> None:
    for name, contents in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        with (directory / name).open("wb") as file:
            file.write(contents)
            if sync:
                file.flush()
                os.fsync(file.fileno())


def _compute_checksum(description: dict[str, Any], files: FileContents) -> str:
    digest = hashlib.sha256(json.dumps(description, sort_keys=True).encode())
    for name, contents in sorted(files.items()):
        digest.update(name.encode() + contents)
    return digest.hexdigest()
