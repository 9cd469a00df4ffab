"""JAX start-up for commands: device selection and the persistent compilation cache."""

import contextlib
import glob
import hashlib
import os
import platform
import re
import warnings
from pathlib import Path
from typing import Any

_MIN_CACHED_COMPILE_SECONDS = 0.05  # a program that compiles faster is no faster to load
_MAX_CACHE_BYTES = 2**30  # above this, JAX evicts the least recently used programs
_CACHE_WARNING = "Error (reading|writing) persistent compilation cache entry for '(.+?)'"


def start_jax(device: str = "auto") -> None:
    """Selects the device, and enables the compilation cache that commands share."""
    # jax 0.10 logs a spurious error about CPU features for each program that it finds cached.
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    import jax

    from wfb_jax.files import get_cache_directory

    if device != "auto":
        # "gpu" would require CUDA and ROCm together. With "", JAX selects the installed one.
        jax.config.update("jax_platforms", "" if device == "gpu" else device)
    directory = os.environ.get("JAX_COMPILATION_CACHE_DIR")
    if directory is None:
        directory = str(get_cache_directory() / "compiled" / _compute_cpu_fingerprint())
        if not _ensure_usable_directory(directory):
            return
        jax.config.update("jax_compilation_cache_dir", directory)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", _MIN_CACHED_COMPILE_SECONDS)
        if "JAX_COMPILATION_CACHE_MAX_SIZE" not in os.environ:
            jax.config.update("jax_compilation_cache_max_size", _MAX_CACHE_BYTES)
    _install_cache_warning_handler(Path(directory))


def _compute_cpu_fingerprint() -> str:
    """Identifies the instruction set, so that equal cluster nodes share compiled programs.

    JAX's own cache key covers the accelerator. Without /proc/cpuinfo, the host name is used.
    """
    features = None
    with contextlib.suppress(OSError), Path("/proc/cpuinfo").open(encoding="utf-8") as lines:
        features = next((line for line in lines if line.startswith(("flags", "Features"))), None)
    digest = hashlib.sha256((features or platform.node()).encode()).hexdigest()
    return f"{platform.machine()}-{digest[:12]}"


def _ensure_usable_directory(directory: str) -> bool:
    with contextlib.suppress(OSError):
        Path(directory).mkdir(parents=True, exist_ok=True)
    return os.access(directory, os.R_OK | os.W_OK | os.X_OK)


def _install_cache_warning_handler(directory: Path) -> None:
    """Replaces JAX's warnings about the cache with the deletion of the entries that cause them.

    A killed process can leave a truncated entry. JAX then compiles again, but never overwrites an
    entry. Its warning precedes that write and names only the function, so all entries of the
    function are deleted. An entry without its access-time file makes every later write fail.
    """
    show_warning = warnings.showwarning

    def handle_warning(message: Warning | str, *args: Any, **kwargs: Any) -> None:
        match = re.match(_CACHE_WARNING, str(message))
        if not match:
            show_warning(message, *args, **kwargs)
            return
        with contextlib.suppress(OSError):
            if match[1] == "reading":
                for entry in directory.glob(f"{glob.escape(match[2])}-*-cache"):
                    entry.unlink()
            elif missing := re.search(r"FileNotFoundError.*[/\\]([^/\\]+)-atime", str(message)):
                (directory / f"{missing[1]}-cache").unlink()

    warnings.showwarning = handle_warning
    warnings.filterwarnings("always", _CACHE_WARNING)
