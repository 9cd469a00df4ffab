"""The speed benchmark, on the device in use. The data is simulated unless --data names a dataset.

python -m experiments.speed.main [SECTION ...]
"""

import argparse
import inspect
import os
import pkgutil
import platform
import sys

import jax
import pandas as pd

from experiments.reporting import tables
from wfb_jax.cli.terminal import run_with_error_handling
from wfb_jax.errors import check_choice

# Each function takes the parsed arguments and yields table rows. Its docstring is the caption.
SECTIONS = {
    "heads": "training:benchmark_heads",
    "cold_start": "training:benchmark_cold_start",
    "seeds": "training:benchmark_seeds",
    #
    "memory": "memory:benchmark_memory",
    "kernels": "memory:benchmark_kernels",
    #
    "pretrained": "forecasts:benchmark_pretrained",
    "backtest": "forecasts:benchmark_backtest",
    "live": "forecasts:benchmark_live",
    "live_fitted": "forecasts:benchmark_live_fitted",
    "long_stream": "forecasts:benchmark_long_stream",
    "fitted": "forecasts:benchmark_fitted",
    #
    "series_scaling": "series:benchmark_scaling",
    "series_forecasts": "series:benchmark_forecasts",
    #
    "first_answer": "commands:benchmark_first_answer",
    "small_commands": "commands:benchmark_small_commands",
    "large_commands": "commands:benchmark_large_commands",
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(SECTIONS)} (default: all)")
    parser.add_argument("--data", help="a dataset or track file for the training sections")
    parser.add_argument(
        "--walkers", type=int, default=250, help="simulated pedestrians to train on"
    )
    parser.add_argument("--epochs", type=int, default=1, help="epochs per timed training call")
    parser.add_argument("--rounds", type=int, default=5, help="timed rounds per implementation")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the large input sizes")
    parser.add_argument("--peer-python", default=sys.executable, help="a Python that has PyTorch")
    return parser.parse_args()


def run_sections() -> None:
    args = parse_arguments()
    for name in args.sections:
        check_choice("section", name, SECTIONS)
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # the peers share the GPU
    device = f"{jax.devices()[0].device_kind}, {os.cpu_count()} cores"
    data = args.data or "simulated data"
    print(f"Python {platform.python_version()}, jax {jax.__version__}, {device}; {data}")
    for name in args.sections or SECTIONS:
        section = pkgutil.resolve_name(f"experiments.speed.{SECTIONS[name]}")
        table = tables.format_markdown(pd.DataFrame(section(args)).fillna(""))
        print(f"\n## {name}\n\n{inspect.getdoc(section)}\n\n{table}", flush=True)


if __name__ == "__main__":
    sys.exit(run_with_error_handling(run_sections, "Name the remaining sections to continue."))
