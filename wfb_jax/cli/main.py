"""The entry point of the `wfb` command. JAX, NumPy and pandas load only after parsing."""

import atexit
import gc
import importlib
import sys
from argparse import Namespace
from collections.abc import Sequence

from wfb_jax.cli.parser import parse_arguments
from wfb_jax.cli.process import start_jax
from wfb_jax.cli.studies import run_config
from wfb_jax.cli.terminal import install_sigterm_handler, run_with_error_handling

# Imports allocate many long-lived objects. At Python's default threshold (700 or 2,000
# allocations), garbage collection takes a fifth of a short command's time.
_GC_THRESHOLD = 200_000
_SERIES_MODEL_FILE = "wfb-series-forecaster.safetensors"


def main(argv: Sequence[str] | None = None) -> int:
    """Runs one command and returns its exit status. `argv` defaults to the process's arguments."""
    arguments = parse_arguments(list(sys.argv[1:] if argv is None else argv))
    if arguments.command == "run":
        return run_config(arguments.config, arguments.flags)
    if argv is None:  # process-wide settings must not leak into a Python caller
        gc.set_threshold(_GC_THRESHOLD)
        atexit.register(gc.freeze)  # skips the collections at interpreter exit
        install_sigterm_handler()
    return run_with_error_handling(
        lambda: _dispatch_command(arguments), "No file is partly written. Run the command again."
    )


def _dispatch_command(arguments: Namespace) -> None:
    from wfb_jax.cli.outputs import check_paths  # imports pandas

    check_paths(arguments)
    if arguments.command not in ("convert", "simulate"):
        start_jax()
    is_series_model = arguments.model and (arguments.model / _SERIES_MODEL_FILE).exists()
    is_series = is_series_model or arguments.value_cols or arguments.series
    commands = importlib.import_module(f"wfb_jax.cli.{'series' if is_series else 'tracks'}")
    getattr(commands, f"run_{arguments.command}")(arguments)


if __name__ == "__main__":
    sys.exit(main())
