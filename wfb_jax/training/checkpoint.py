"""Run checkpoints.

Version 3 is an Orbax checkpoint in `RUN_DIRECTORY/checkpoints/EPOCH`. Its tree holds `best_params`
and, while the run is unfinished, `params` and `optimizer_state`. `description.json` in the same
directory holds the status, the log and a checksum. Orbax alone can open it:

    orbax.checkpoint.StandardCheckpointer().restore("/path/to/seed1/checkpoints/100")

Versions 1 and 2 are `wfb_jax.storage` artifacts, which hold no optimizer state but Adam's.
"""

import contextlib
import shutil
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from wfb_jax import storage
from wfb_jax.errors import WfbError
from wfb_jax.storage import orbax_directory
from wfb_jax.training.runs import EpochRecord, Run, Status
from wfb_jax.training.step import TrainState
from wfb_jax.training.task import Params

FORMAT = "wfb-run"
VERSION = 3
_SUBDIRECTORY = "checkpoints"
_LEGACY_LOG_COLUMNS = ("loss", "val_error", "seconds")


class Checkpoint(NamedTuple):
    """The stored state of a run. `params` and `optimizer_state` are None once it has finished."""

    version: int
    status: Status
    log: list[EpochRecord]
    best_params: Params
    params: Params = None
    optimizer_state: Any = None


def create_checkpoint(run: Run, state: TrainState) -> Checkpoint:
    checkpoint = Checkpoint(VERSION, run.status, list(run.log), state.best_params)
    if run.status != "running":
        return checkpoint
    return checkpoint._replace(params=state.params, optimizer_state=state.optimizer_state)


def has_checkpoint(run_directory: Path) -> bool:
    return bool(_list_checkpoints(run_directory)) or storage.has_artifact(run_directory)


def save_checkpoint(run_directory: Path, checkpoint: Checkpoint) -> None:
    """Adds `checkpoint` atomically, then deletes older ones, so a kill leaves a valid one."""
    description = checkpoint._asdict() | {"format": FORMAT}
    tree = {name: description.pop(name) for name in ("best_params", "params", "optimizer_state")}
    directory = run_directory / _SUBDIRECTORY / str(len(checkpoint.log))
    try:
        orbax_directory.write_directory(
            directory, description, {name: x for name, x in tree.items() if x is not None}
        )
    except OSError as error:
        raise WfbError(
            f"Cannot write {directory} ({error.strerror or error}). "
            "Check its permissions and the free space."
        ) from error
    for path in directory.parent.iterdir():
        if path != directory:
            shutil.rmtree(path, ignore_errors=True)
    storage.delete_artifact(run_directory, FORMAT)


def load_checkpoint(run_directory: Path) -> Checkpoint:
    """Loads the latest checkpoint, of any version, as NumPy arrays."""
    directories = _list_checkpoints(run_directory)
    with contextlib.suppress(WfbError, FileNotFoundError):
        return _load_latest_checkpoint(run_directory, directories)
    # A run in progress may have replaced the checkpoint during the read. Other errors recur here.
    return _load_latest_checkpoint(run_directory, _list_checkpoints(run_directory))


def restore_train_state(checkpoint: Checkpoint, run: Run, initial_state: TrainState) -> TrainState:
    """Returns the state of an unfinished run, in the pytree structure of `initial_state`."""
    optimizer_state = checkpoint.optimizer_state
    if checkpoint.version < VERSION:
        optimizer_state = _migrate_adam_state(optimizer_state, initial_state.optimizer_state)
    stored_state = TrainState(
        params=checkpoint.params,
        optimizer_state=optimizer_state,
        best_params=checkpoint.best_params,
        best_error=np.float32(run.best_error),
        best_epoch=np.int32(run.best_epoch),
        is_active=np.bool_(True),
    )
    arrays, initial_arrays = _flatten_by_path(stored_state), _flatten_by_path(initial_state)
    for path in sorted(arrays.keys() | initial_arrays.keys()):
        actual, expected = (getattr(x.get(path), "shape", None) for x in (arrays, initial_arrays))
        if actual != expected:
            raise WfbError(
                f"The checkpoint in {run.directory} is for another model or optimizer: {path} has "
                f"shape {actual}, expected {expected}. Delete that directory to train it again."
            )
    leaves = [arrays[path].astype(array.dtype) for path, array in initial_arrays.items()]
    return jax.tree.unflatten(jax.tree.structure(initial_state), leaves)


def _list_checkpoints(run_directory: Path) -> list[Path]:
    paths = (path for path in (run_directory / _SUBDIRECTORY).glob("*") if path.name.isdecimal())
    return sorted(paths, key=lambda path: int(path.name))


def _load_latest_checkpoint(run_directory: Path, directories: list[Path]) -> Checkpoint:
    if not directories:
        return _load_legacy_checkpoint(run_directory)
    description, tree = orbax_directory.read_directory(directories[-1])
    if description["version"] > VERSION:
        raise WfbError(
            f"{run_directory} has checkpoint version {description['version']}. "
            "Upgrade wfb-jax to open it."
        )
    return Checkpoint(description["version"], description["status"], description["log"], **tree)


def _load_legacy_checkpoint(run_directory: Path) -> Checkpoint:
    if not storage.has_artifact(run_directory):
        raise WfbError(f"{run_directory} has no run checkpoint. Check the path.")
    description, arrays = storage.load_artifact(run_directory, FORMAT)
    if "state" in arrays:
        arrays = _unflatten_version_1_state(arrays)
    return Checkpoint(
        version=description["version"],
        status=description["status"],
        log=[dict(zip(_LEGACY_LOG_COLUMNS, row, strict=True)) for row in description["log"]],
        best_params=arrays["best"],
        params=arrays.get("params"),
        optimizer_state=arrays.get("adam"),
    )


def _unflatten_version_1_state(arrays: dict[str, Any]) -> dict[str, Any]:
    """Version 1 stored the state as numbered leaves, in the order in which they are read here."""
    leaves = (arrays["state"][str(index)] for index in range(len(arrays["state"])))

    def read_params() -> Params:
        return jax.tree.map(lambda _: np.asarray(next(leaves)), arrays["best"])

    return {
        "params": read_params(),
        "adam": {"count": np.asarray(next(leaves)), "mu": read_params(), "nu": read_params()},
        "best": read_params(),
    }


def _migrate_adam_state(adam_state: dict[str, Any], initial_state: Any) -> Any:
    """Replaces each leaf of `initial_state` whose path ends in a path of `adam_state`."""
    arrays = _flatten_by_path(adam_state)
    for name in ("mu", "nu"):  # `Optimizer` holds each moment as one vector
        arrays[name] = np.concatenate(jax.tree.leaves(adam_state[name]), axis=None)

    def find_array(path: tuple, initial_array: Any) -> Any:
        suffixes = (_format_path(path[start:]) for start in range(len(path)))
        return next((arrays[suffix] for suffix in suffixes if suffix in arrays), initial_array)

    return jax.tree.map_with_path(find_array, initial_state)


def _format_path(path: tuple) -> str:
    """Formats attributes and dict keys alike, because Orbax restores a named tuple as a dict."""
    return jax.tree_util.keystr(path, simple=True, separator="/")


def _flatten_by_path(tree: Any) -> dict[str, Any]:
    return {_format_path(path): leaf for path, leaf in jax.tree.leaves_with_path(tree)}
