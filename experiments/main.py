"""Runs a study or a benchmark.

    python -m experiments.main --config=experiments/configs/position_only.py [--workdir=runs/a]

Add --help for the settings that flags can override.
"""

import atexit
import gc
import os
import sys
from collections.abc import Sequence

from experiments.flags import parse_arguments
from wfb_jax.cli import process
from wfb_jax.cli.terminal import install_sigterm_handler, run_with_error_handling


def main(argv: Sequence[str]) -> int:
    def run_command() -> None:
        # XLA reads its log level at import, and a user's config file may import JAX.
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
        arguments = parse_arguments(argv)
        process.start_jax(arguments.config.platform)
        from experiments.runner import run_config  # deferred, so that flag errors appear at once

        run_config(arguments)

    return run_with_error_handling(
        run_command, "Run the same command again to resume from the last checkpoint."
    )


if __name__ == "__main__":
    # Imports and tracing create millions of long-lived objects. Scanning them for cycles would
    # take a quarter of Python's time, and a second more at exit.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    install_sigterm_handler()
    sys.exit(main(sys.argv[1:]))
