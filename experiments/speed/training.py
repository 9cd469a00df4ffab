"""Training speed against PyTorch on the same device, per step and from a cold start.

Run as a script, this module is a worker process for the JAX trainer, as `peer.py` is for PyTorch.
"""

import contextlib
import functools
import json
import sys
import tempfile
import time
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from data_prep.datasets import load_dataset
from experiments.paper import features
from experiments.paper.dataset import WindowDataset
from experiments.paper.models import WFB
from experiments.paper.models.task import PaperTask
from experiments.speed import timing
from experiments.speed.timing import Row
from wfb_jax.training.loop import train
from wfb_jax.training.runs import Run, TrainSettings

SEED_COUNT = 5
HEAD_DEPTHS = {"MLP head": 3, "linear head": 0}
# Arguments of `peer.create_trainers`. On a GPU, the stacked form also captures a CUDA graph.
PYTORCH_FORMS = {
    "PyTorch, eager": {"compile": False, "stack": False},
    "PyTorch, compiled": {"compile": True, "stack": False},
    "PyTorch, stacked and compiled": {"compile": True, "stack": True},
}
_CACHE_VARIABLES = "JAX_COMPILATION_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"


def benchmark_heads(args: Namespace) -> Iterator[Row]:
    """The paper's WFB with five seeds, in full float32. Times include validation."""
    dataset = _load_windows(args.data, args.walkers)
    with (
        _open_peer_requests(dataset) as requests,
        timing.start_peer(args.peer_python, "peer.py", ["torch"]) as send_request,
    ):
        for head, depth in HEAD_DEPTHS.items():
            timers = {"JAX": functools.partial(time_epoch, dataset, depth, SEED_COUNT, args.epochs)}
            if send_request:
                timers |= {
                    name: functools.partial(
                        send_request, **request, depth=depth, epoch_count=args.epochs
                    )
                    for name, request in requests.items()
                }
            seconds = timing.time_interleaved(timers, args.rounds)
            for name in timers:
                step_seconds = seconds[name].median() / (_count_steps(dataset) * SEED_COUNT)
                yield {
                    "model": head,
                    "implementation": name,
                    "µs per step and seed": f"{1e6 * step_seconds:,.0f}",
                    "relative to JAX": f"{(seconds[name] / seconds['JAX']).median():.2f}×",
                }


def benchmark_cold_start(args: Namespace) -> Iterator[Row]:
    """Wall time from a new process with empty caches to the end of five seeds' first epoch.

    The model is the paper's WFB with the MLP head. The last column adds 99 more epochs, at the
    speed of the second.
    """
    dataset = _load_windows(args.data, args.walkers)
    data = {"data_name": args.data, "pedestrian_count": args.walkers, "seed_count": SEED_COUNT}
    with _open_peer_requests(dataset) as peer_requests:
        peer_requests.pop("PyTorch, compiled", None)  # it compiles as long as the stacked form
        workers = {"JAX": (sys.executable, "training.py", "jax", data)} | {
            name: (args.peer_python, "peer.py", "torch", request)
            for name, request in peer_requests.items()
        }
        for name, (python, script, package, request) in workers.items():
            with tempfile.TemporaryDirectory() as cache_directory:
                environment = dict.fromkeys(_CACHE_VARIABLES, cache_directory)
                with timing.start_peer(python, script, [package], environment) as send_request:
                    if not send_request:
                        continue
                    start_time = time.perf_counter()
                    send_request(**request, depth=HEAD_DEPTHS["MLP head"], epoch_count=1)
                    cold_seconds = time.perf_counter() - start_time
                    seconds = send_request(**request, depth=HEAD_DEPTHS["MLP head"], epoch_count=1)
            yield {
                "implementation": name,
                "first epoch": timing.format_seconds(cold_seconds),
                "100 epochs, extrapolated": timing.format_seconds(cold_seconds + 99 * seconds),
            }


def benchmark_seeds(args: Namespace) -> Iterator[Row]:
    """Microseconds per step and seed of the JAX trainer, by the number of seeds."""
    dataset = _load_windows(args.data, args.walkers)
    for head, depth in HEAD_DEPTHS.items():
        row = {"model": head}
        for seed_count in (1, SEED_COUNT, 20):
            timer = functools.partial(time_epoch, dataset, depth, seed_count, args.epochs)
            seconds = timing.time_interleaved({"JAX": timer}, args.rounds)["JAX"].median()
            row[f"seeds: {seed_count}"] = (
                f"{1e6 * seconds / _count_steps(dataset) / seed_count:,.0f}"
            )
        yield row


def time_epoch(dataset: WindowDataset, depth: int, seed_count: int, epoch_count: int) -> float:
    """Returns the trainer's mean seconds per epoch, for all seeds together, without compilation."""
    runs = [Run(seed=seed) for seed in range(seed_count)]
    train(
        PaperTask(WFB(depth=depth), "position"),
        runs,
        training=dataset.get_examples("train"),
        validation=dataset.get_examples("val"),
        settings=TrainSettings(max_epochs=epoch_count, early_stopping_patience=None),
    )
    return sum(run.seconds for run in runs) / epoch_count


@functools.cache
def _load_windows(data_name: str | None, pedestrian_count: int) -> WindowDataset:
    dataset = load_dataset(data_name) if data_name else timing.simulate_dataset(pedestrian_count)
    return WindowDataset(dataset)


def _count_steps(dataset: WindowDataset) -> int:
    return max(dataset.get_examples("train").size // TrainSettings().batch_size, 1)


@contextlib.contextmanager
def _open_peer_requests(dataset: WindowDataset) -> Iterator[dict[str, dict[str, Any]]]:
    """Yields the request for each PyTorch form, which names a file of precomputed features."""

    @jax.jit
    def build_arrays(data: features.WindowArrays, indices: Any) -> list[jax.Array]:
        inputs = features.build_inputs(data, indices, "position")
        return [*inputs, features.gather_targets(data, indices)]

    splits = map(dataset.get_examples, ("train", "val"))
    arrays = [array for data, size in splits for array in build_arrays(data, np.arange(size))]
    device = {"gpu": "cuda", "cpu": "cpu"}.get(jax.default_backend())  # PyTorch has no TPU backend
    with tempfile.TemporaryDirectory() as directory:
        np.savez(path := Path(directory) / "features.npz", *arrays)
        shared = {"path": str(path), "device": device, "seed_count": SEED_COUNT}
        yield {name: shared | form for name, form in PYTORCH_FORMS.items() if device}


def serve_requests() -> None:
    """Reads one JSON request per line, and prints the seconds per epoch."""
    for line in sys.stdin:
        request = json.loads(line)
        dataset = _load_windows(request.pop("data_name"), request.pop("pedestrian_count"))
        print(time_epoch(dataset, **request), flush=True)


if __name__ == "__main__":
    serve_requests()
