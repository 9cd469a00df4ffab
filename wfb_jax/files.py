"""Atomic writes: a crash or a full disk never leaves a truncated file."""

import contextlib
import errno
import os
import re
import stat
import sys
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path

import platformdirs

from wfb_jax.errors import WfbError

TEMPORARY_PREFIX = ".partial-"  # hidden, so that the reader never takes such a file for data
_PRIVATE_MODE, _DEFAULT_MODE = 0o600, 0o666
_URL = re.compile(r"[a-z][a-z0-9+]+:/")  # pathlib shortens gs://bucket to gs:/bucket


def get_cache_directory() -> Path:
    """Returns WFB_CACHE_DIR, or else the platform's cache directory."""
    return Path(os.environ.get("WFB_CACHE_DIR") or platformdirs.user_cache_dir("wfb-jax"))


def resolve_path(path: Path) -> Path:
    """Expands `~` and follows symbolic links. Refuses URLs, which would become local paths."""
    if _URL.match(path.as_posix()):
        raise WfbError(f"{path} is a URL. Only local paths are supported; mount the storage.")
    return Path(os.path.realpath(path.expanduser()))  # Path.resolve raises on a loop of links


@contextlib.contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yields a temporary file with the suffix of `path`, and renames it to `path` on success.

    The caller must raise if its write fails. An existing file keeps its permissions. If `path`
    is a symbolic link, its target is replaced. Temporary files that killed processes left in the
    same directory are removed.
    """
    target = resolve_path(path)
    with _report_errors_for(path):
        old_status = _stat_regular_file(target)
        target.parent.mkdir(parents=True, exist_ok=True)
        remove_stale_temporary_files(target.parent)
        mode = _PRIVATE_MODE if old_status else _DEFAULT_MODE
        temporary, descriptor = _create_locked_file(target.parent, path.suffix, mode)
        try:
            with os.fdopen(descriptor, "rb+") as file:
                yield temporary
                os.fsync(descriptor)
                if old_status:
                    copy_permissions(old_status, temporary)
                if sys.platform == "win32":  # Windows cannot rename an open file
                    file.close()
                temporary.replace(target)
        finally:
            with contextlib.suppress(OSError):
                temporary.unlink()


def write_text(path: Path, text: str) -> None:
    """Writes `text` to `path` atomically, as UTF-8."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")


def remove_stale_temporary_files(directory: Path) -> None:
    """Removes the temporary files in `directory` that no running `write_atomically` has locked."""
    with contextlib.suppress(OSError):
        for path in directory.glob(f"{TEMPORARY_PREFIX}{'[0-9a-f]' * 12}*"):
            with contextlib.suppress(OSError), path.open("rb+") as file:
                if _try_lock(file.fileno()):
                    path.unlink()


def copy_permissions(status: os.stat_result, path: Path) -> None:
    """Gives `path` the mode, group and owner of `status`, where the file system permits it."""
    if sys.platform != "win32":
        with contextlib.suppress(OSError):
            os.chown(path, -1, status.st_gid)
            os.chown(path, status.st_uid, -1)
    with contextlib.suppress(OSError):
        path.chmod(stat.S_IMODE(status.st_mode))


def check_writable(path: Path) -> None:
    """Raises the error that writing `path` would raise later. Creates no file."""
    target = resolve_path(path)
    with _report_errors_for(path):
        _stat_regular_file(target)
        directory = next(parent for parent in target.parents if parent.exists())
        tempfile.TemporaryFile(dir=directory).close()


def _create_locked_file(directory: Path, suffix: str, mode: int) -> tuple[Path, int]:
    """Returns a new temporary file, and the descriptor that holds its lock.

    Between its creation and its lock, a concurrent writer may remove the file as stale.
    """
    while True:
        path = directory / f"{TEMPORARY_PREFIX}{uuid.uuid4().hex[:12]}{suffix}"
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, mode)
        _try_lock(descriptor, blocking=True)
        if path.exists():
            return path, descriptor
        os.close(descriptor)


def _try_lock(descriptor: int, blocking: bool = False) -> bool:
    """Takes an exclusive lock that ends with the descriptor. Returns whether it succeeded."""
    if sys.platform == "win32":
        return False
    import fcntl

    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if blocking else fcntl.LOCK_NB))
    except OSError:
        return False
    return True


def _stat_regular_file(path: Path) -> os.stat_result | None:
    """Returns None if `path` does not exist. Raises for a directory, a pipe or a device."""
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    if not stat.S_ISREG(status.st_mode):
        raise OSError(errno.EEXIST, "It exists, and is not a regular file")
    return status


@contextlib.contextmanager
def _report_errors_for(path: Path) -> Iterator[None]:
    """Replaces the file name in any OSError with `path`, which is the name that the user knows."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error
