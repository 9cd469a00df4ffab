"""`wfb run`: executes `experiments/main.py`, which is installed beside the library."""

import importlib.machinery
import importlib.util
import runpy
import sys
from collections.abc import Sequence
from pathlib import Path

_INSTALL_DIRECTORY = Path(__file__).parents[2]
CONFIG_DIRECTORY = _INSTALL_DIRECTORY / "experiments" / "configs"


def list_config_names() -> list[str]:
    return sorted(path.stem for path in CONFIG_DIRECTORY.glob("*.py") if path.stem != "default")


def run_config(config: str, flags: Sequence[str]) -> int:
    """Runs a config in this process, so that signals reach it, and returns the exit status.

    Args:
      config: the name of a packaged config, or the path of a `.py` config file.
      flags: passed on to `experiments/main.py`.
    """
    for package in ("data_prep", "experiments"):
        _register_package(package)
    config_path = config if config.endswith(".py") else f"{CONFIG_DIRECTORY / config}.py"
    script, original_argv = str(_INSTALL_DIRECTORY / "experiments" / "main.py"), sys.argv
    sys.argv = [script, f"--config={config_path}", *flags]
    try:
        runpy.run_path(script, run_name="__main__")
    except SystemExit as exit_request:
        if isinstance(exit_request.code, int):
            return exit_request.code
        raise
    finally:
        sys.argv = original_argv
    return 0


def _register_package(package: str) -> None:
    """Binds a namespace package to its installed directory, so no user module can shadow it."""
    spec = importlib.machinery.ModuleSpec(package, loader=None, is_package=True)
    spec.submodule_search_locations = [str(_INSTALL_DIRECTORY / package)]
    sys.modules.setdefault(package, importlib.util.module_from_spec(spec))
