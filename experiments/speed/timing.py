"""Timers, formatting and simulated inputs for the speed benchmark."""

import concurrent.futures
import contextlib
import functools
import json
import multiprocessing
import os
import resource
import statistics
import subprocess
import sys
import time
from argparse import Namespace
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd

from data_prep.datasets import Dataset
from wfb_jax.tracks.simulation import simulate_pedestrians

Row = dict[str, Any]
CROWD_INTERVAL = 0.4  # seconds


def time_call(function: Callable[[], object]) -> float:
    start_time = time.perf_counter()
    jax.block_until_ready(function())
    return time.perf_counter() - start_time


def time_median(function: Callable[[], object], repeats: int) -> float:
    """Returns the median seconds per call, after one call that compiles."""
    time_call(function)
    return statistics.median(time_call(function) for _ in range(repeats))


def time_interleaved(
    timers: Mapping[str, Callable[[], float]], rounds: int, *, calls_per_round: int = 1
) -> pd.DataFrame:
    """Returns seconds by round and timer, after a warm-up round. Interleaving cancels drift."""

    def run_timer(timer: Callable[[], float]) -> float:
        return statistics.median(timer() for _ in range(calls_per_round))

    rows = [{name: run_timer(timer) for name, timer in timers.items()} for _ in range(1 + rounds)]
    return pd.DataFrame(rows[1:])


@contextlib.contextmanager
def start_peer(
    python: str, script: str, packages: Sequence[str], environment: Mapping[str, str] | None = None
) -> Iterator[Callable[..., Any] | None]:
    """Runs `script` in a subprocess, and yields a function that sends it one JSON request.

    Yields None if `python` lacks one of `packages`. `environment` adds environment variables.
    """
    probe = "import importlib.util as u, sys; sys.exit(not all(map(u.find_spec, sys.argv[1:])))"
    if subprocess.run([python, "-c", probe, *packages], check=False).returncode:
        print(f"Skipping {script}: {python} lacks {' or '.join(packages)}.", flush=True)
        yield None
        return
    command, pipe = [python, "-P", str(Path(__file__).with_name(script))], subprocess.PIPE
    variables = {**os.environ, **(environment or {})}
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=variables) as process:

        def send_request(**request: Any) -> Any:
            assert process.stdout
            print(json.dumps(request), file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        yield send_request


def run_in_new_process(function: Callable[..., Any], *args: Any) -> Any:
    """Uses a fork server, because an ordinary child process inherits its parent's peak memory."""
    context = multiprocessing.get_context("forkserver")
    with concurrent.futures.ProcessPoolExecutor(1, mp_context=context) as pool:
        return pool.submit(function, *args).result()


def get_peak_memory() -> int:
    """Returns the peak resident memory of this process, in the unit of `ru_maxrss`."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def format_memory(max_rss: float) -> str:
    return f"{max_rss / (2**30 if sys.platform == 'darwin' else 2**20):.2f} GiB"


def format_seconds(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{1e3 * seconds:.3g} ms"


def scale_size(size: int, args: Namespace, minimum: int = 1) -> int:
    return max(minimum, round(size * args.scale))


@functools.cache
def simulate_dataset(pedestrian_count: int) -> Dataset:
    return Dataset("simulated", simulate_pedestrians(pedestrian_count), "metres", simulated=True)


def simulate_crowd(agents: int, rows: int, per_source: int) -> pd.DataFrame:
    """Simulates agents on straight lines, 4 m apart on average, with unsynchronized clocks."""
    rng, agent = np.random.default_rng(0), np.repeat(np.arange(agents), rows)
    t = CROWD_INTERVAL * (np.tile(np.arange(rows), agents) + rng.random(agents)[agent])
    start, velocity = 4 * per_source**0.5 * rng.random((agents, 2)), rng.normal(size=(agents, 2))
    x, y = (start[agent] + velocity[agent] * t[:, None]).T
    ids = {"source": pd.array(agent // per_source, "str"), "agent_id": pd.array(agent, "str")}
    return pd.DataFrame({**ids, "t": t, "x": x, "y": y})
