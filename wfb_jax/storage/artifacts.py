"""An artifact: the directory of a saved model, or of a run checkpoint up to version 2.

The directory holds one file, which is named after the artifact's kind, such as
`wfb-forecaster.safetensors`, so even a corrupt file is never mistaken for another kind. The file
is replaced atomically: a crash leaves the previous contents intact, and no lock is needed.
"""

import contextlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from wfb_jax.errors import WfbError
from wfb_jax.files import TEMPORARY_PREFIX, check_writable, copy_permissions
from wfb_jax.storage import orbax_directory, version_1
from wfb_jax.storage.arrays import read_arrays, write_arrays
from wfb_jax.storage.orbax_directory import DESCRIPTION_FILE

VERSION = 3


def has_artifact(directory: Path) -> bool:
    """Returns whether `directory` holds an artifact, valid or not."""
    # Version 1 is checked first, because a save writes the new file before it deletes the old.
    return (directory / DESCRIPTION_FILE).exists() or bool(_list_kinds(directory))


def check_output_directory(directory: Path, kind: str) -> None:
    """Raises unless `directory` is writable, and is empty or holds an artifact of `kind`.

    The temporary files that a crash leaves behind are ignored.
    """
    remedy = "Choose a new or empty directory."
    names = [path.name for path in directory.iterdir()] if directory.is_dir() else []
    kinds = version_1.read_kinds(directory) | _list_kinds(directory)
    if other_kinds := kinds - {kind}:
        raise WfbError(
            f"{directory} holds a {min(other_kinds)}, which a {kind} must not replace. {remedy}"
        )
    is_empty = all(
        name.startswith(TEMPORARY_PREFIX) or version_1.is_auxiliary_file(name) for name in names
    )
    if directory.is_file() or not (kinds or is_empty):
        raise WfbError(f"{directory} exists and holds no {kind}. {remedy}")
    check_writable(_get_array_path(directory, kind))


def save_artifact(
    directory: Path, kind: str, description: dict[str, Any], arrays: Mapping[str, Any]
) -> None:
    """Stores `description` and a nested dict of arrays, replacing any artifact of the same kind.

    Args:
      kind: the type of the artifact, as a name that starts with "wfb-".
    """
    check_output_directory(directory, kind)
    path, is_new = _get_array_path(directory, kind), not directory.exists()
    try:
        write_arrays(path, description | {"format": kind, "version": VERSION}, arrays)
    except OSError as error:
        raise WfbError(
            f"Cannot write {directory} ({error.strerror}). "
            "Check its permissions and the free space."
        ) from error
    finally:
        if is_new:
            with contextlib.suppress(OSError):
                directory.rmdir()  # succeeds only if the write failed and left it empty
    if version_1.read_kinds(directory):
        with contextlib.suppress(FileNotFoundError):  # a concurrent writer may have deleted it
            copy_permissions((directory / DESCRIPTION_FILE).stat(), path)
    version_1.delete_files(directory)


def load_artifact(directory: Path, kind: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns the description, with its "version", and the arrays. Callers migrate old contents."""
    path = _get_array_path(directory, kind)
    if (directory / DESCRIPTION_FILE).exists() and not path.exists():
        try:
            description, arrays = orbax_directory.read_directory(directory)
            _check_description(directory, kind, description)
            return description, arrays
        except (WfbError, FileNotFoundError):
            if not path.exists():  # otherwise, a save replaced version 1 during the read
                raise
    if not path.exists():
        if other_kinds := _list_kinds(directory):
            raise _create_kind_error(directory, min(other_kinds), kind)
        raise WfbError(f"{directory} holds no {kind}: it has no {path.name}. Check the path.")
    description, arrays = read_arrays(path)
    _check_description(directory, kind, description)
    return description, arrays


def delete_artifact(directory: Path, kind: str) -> None:
    """Deletes the files of an artifact of `kind`, of any version, and keeps all other files."""
    _get_array_path(directory, kind).unlink(missing_ok=True)
    if kind in version_1.read_kinds(directory):
        version_1.delete_files(directory)


def _check_description(directory: Path, kind: str, description: dict[str, Any]) -> None:
    if description.get("format") != kind:
        raise _create_kind_error(directory, description.get("format", "file of arrays"), kind)
    if description["version"] > VERSION:
        raise WfbError(
            f"{directory} has format version {description['version']}. Upgrade wfb-jax to open it."
        )


def _create_kind_error(directory: Path, actual_kind: str, expected_kind: str) -> WfbError:
    return WfbError(f"{directory} holds a {actual_kind}, not a {expected_kind}. Check the path.")


def _get_array_path(directory: Path, kind: str) -> Path:
    return directory / f"{kind}.safetensors"


def _list_kinds(directory: Path) -> set[str]:
    return {path.stem for path in directory.glob("wfb-*.safetensors")}
