"""Times whole `wfb` commands in new processes, start-up and compilation included."""

import os
import subprocess
import sys
import tempfile
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from experiments.speed import timing
from experiments.speed.timing import Row
from wfb_jax.io.write import write_table

# A small process starts the command, because a child inherits the peak memory of its parent.
_MEASUREMENT_SCRIPT = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
_SMALL_COMMANDS = (
    "--help",
    "simulate --out tracks.csv",
    "convert tracks.csv --out tracks.parquet",
    "predict tracks.csv --plot forecast.png",
    "evaluate tracks.csv",
    "fit tracks.csv --out model",
    "predict model tracks.csv --out forecast.csv",
    "predict tracks.csv --zones zones.csv --out arrivals.csv",
    "simulate --series --out gauge.csv",
    "predict gauge.csv --value-cols height --horizons 48h --out tide.csv",
)
_LARGE_COMMANDS = (
    "convert large.csv --out large.parquet",
    "predict large.csv --horizons 1,2,5 --out forecast.csv",
    "predict large.csv --zones zones.csv --out arrivals.csv",
    "evaluate large.csv",
)


def benchmark_first_answer(args: Namespace) -> Iterator[Row]:
    """`wfb predict` on 15,000 rows with no model, beside importing JAX and pandas."""
    with tempfile.TemporaryDirectory() as directory:
        write_table(timing.simulate_crowd(300, rows=50, per_source=100), Path(directory, "a.csv"))
        predict = _build_command("predict a.csv --out forecast.csv")
        imports = [sys.executable, "-c", "import jax, pandas"]
        _measure_process(imports, directory)  # fills the operating system's page cache
        seconds = _measure_process(predict, directory)[0]
        yield {"command": "`wfb predict`, empty cache", "time": timing.format_seconds(seconds)}
        timers = {
            "`import jax, pandas`": lambda: _measure_process(imports, directory)[0],
            "`wfb predict`, warm cache": lambda: _measure_process(predict, directory)[0],
        }
        times = timing.time_interleaved(timers, args.rounds)
        for name, column in times.items():
            yield {
                "command": name,
                "time": timing.format_seconds(column.median()),
                "over the import": f"{(column / times.iloc[:, 0]).median():.2f}×",
            }


def benchmark_small_commands(args: Namespace) -> Iterator[Row]:
    """Each command on the output of `wfb simulate`, in order, from an empty compilation cache."""
    with tempfile.TemporaryDirectory() as directory:
        yield from _time_commands(_SMALL_COMMANDS, directory)


def benchmark_large_commands(args: Namespace) -> Iterator[Row]:
    """Each command on a million rows in 20,000 tracks, from an empty compilation cache."""
    tracks = timing.simulate_crowd(timing.scale_size(20_000, args), rows=50, per_source=100)
    with tempfile.TemporaryDirectory() as directory:
        write_table(tracks, Path(directory, "large.csv"))
        yield from _time_commands(_LARGE_COMMANDS, directory)


def _time_commands(lines: tuple[str, ...], directory: str) -> Iterator[Row]:
    zones = pd.DataFrame({"zone": list("abcd"), "x": [0, 5, 10, 20], "y": 0, "radius": 2})
    write_table(zones, Path(directory, "zones.csv"))
    for line in lines:
        seconds, peak_memory = _measure_process(_build_command(line), directory)
        yield {
            "command": f"`wfb {line}`",
            "time": timing.format_seconds(seconds),
            "peak memory": timing.format_memory(peak_memory),
        }


def _build_command(line: str) -> list[str]:
    return [sys.executable, "-m", "wfb_jax.cli.main", *line.split()]


def _measure_process(command: list[str], directory: str) -> tuple[float, float]:
    """Returns wall time and peak memory. The compilation cache is kept in `directory`."""
    environment = os.environ | {"WFB_CACHE_DIR": f"{directory}/cache"}
    environment.pop("JAX_COMPILATION_CACHE_DIR", None)
    wrapper = [sys.executable, "-c", _MEASUREMENT_SCRIPT, *command]
    seconds, peak_memory = subprocess.check_output(wrapper, cwd=directory, env=environment).split()
    return float(seconds), float(peak_memory)
