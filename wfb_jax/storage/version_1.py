"""Recognizes and deletes the files of artifact version 1. `orbax_directory` reads them.

Version 1 is `description.json`, which names an Orbax checkpoint in the same directory.
"""

import contextlib
import json
import re
import shutil
from pathlib import Path

from wfb_jax.storage.orbax_directory import DESCRIPTION_FILE

_LOCK_FILE = ".lock"
_CHECKPOINT_NAME = re.compile(r"arrays-[0-9a-f]{8}(\.orbax.*)?")


def read_kinds(directory: Path) -> set[str]:
    """Returns the kind in the directory's description, or no kind if this package wrote none."""
    try:
        kind = json.loads((directory / DESCRIPTION_FILE).read_bytes())["format"]
    except (OSError, ValueError, LookupError, TypeError, RecursionError):
        return set()
    return {kind} if str(kind).startswith("wfb-") else set()


def is_auxiliary_file(name: str) -> bool:
    """Returns whether version 1 creates `name` before it writes its description."""
    return name == _LOCK_FILE or bool(_CHECKPOINT_NAME.fullmatch(name))


def delete_files(directory: Path) -> None:
    """Deletes what version 1 wrote, and nothing else."""
    if read_kinds(directory):
        with contextlib.suppress(FileNotFoundError):  # a concurrent writer may have deleted it
            (directory / DESCRIPTION_FILE).unlink()
    (directory / _LOCK_FILE).unlink(missing_ok=True)
    for path in directory.iterdir():
        if _CHECKPOINT_NAME.fullmatch(path.name):
            shutil.rmtree(path, ignore_errors=True)
