"""Trains groups of runs, and resumes them after an interruption."""

import collections
import contextlib
import dataclasses
import importlib
import os
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

from wfb_jax.training import checkpoint, metric_logging
from wfb_jax.training.batches import ExampleSet
from wfb_jax.training.checkpoint import Checkpoint
from wfb_jax.training.executors import RunExecutor, select_executor_type
from wfb_jax.training.hosts import is_first_host, run_on_first_host
from wfb_jax.training.runs import Run, RunGroup, TrainSettings
from wfb_jax.training.task import Task


def train(
    task: Task,
    runs: Sequence[Run],
    *,
    training: ExampleSet,
    validation: ExampleSet,
    settings: TrainSettings,
    progress_label: str | None = None,
    error_scale: float = 1.0,
) -> None:
    """Trains one `RunGroup`. With `progress_label`, a terminal or a notebook shows a bar."""
    group = RunGroup(
        task=task,
        runs=runs,
        training=training,
        validation=validation,
        settings=settings,
        label=progress_label,
        error_scale=error_scale,
    )
    train_groups([group], print_epochs=False)


def train_groups(groups: Iterable[RunGroup], *, print_epochs: bool = True) -> None:
    """Trains every run until it stops, and sets its `log`, `status` and `best_params`.

    A run with a checkpoint resumes from it, or is only loaded if it has finished. The groups are
    compiled concurrently and trained in order. No run affects the result of another.

    Args:
      print_epochs: without a terminal, print one line per epoch for each group that has a label.
    """
    executors: collections.deque[RunExecutor] = collections.deque()
    with ThreadPoolExecutor(1) as writer_pool, contextlib.ExitStack() as stack:
        compiler = ThreadPoolExecutor(os.cpu_count())
        stack.callback(compiler.shutdown, cancel_futures=True)  # so that Ctrl-C skips the queue
        for group in groups:
            restored = [(run, _restore_run(run)) for run in group.runs]
            unfinished = [(run, stored) for run, stored in restored if run.status == "running"]
            if unfinished:
                runs, checkpoints = zip(*unfinished, strict=True)
                group = dataclasses.replace(group, runs=runs)
                executors.append(select_executor_type()(group, checkpoints, compiler))
        _import_output_libraries([run for executor in executors for run in executor.group.runs])
        writer = _CheckpointWriter(writer_pool)
        while executors:  # a finished executor is released, together with its device memory
            _train_group(executors.popleft(), writer, print_epochs)
        run_on_first_host(writer.wait_until_idle)


class _CheckpointWriter:
    """Saves checkpoints in a background thread, while training continues."""

    def __init__(self, pool: ThreadPoolExecutor):
        self._pool = pool
        self._saves: collections.deque[Future] = collections.deque()

    def submit_save(self, run_directory: Path, contents: Checkpoint) -> None:
        self._saves.append(self._pool.submit(checkpoint.save_checkpoint, run_directory, contents))

    def is_idle(self) -> bool:
        """Returns whether all saves have completed. Raises the error of a failed save."""
        while self._saves and self._saves[0].done():
            self._saves.popleft().result()
        return not self._saves

    def wait_until_idle(self) -> None:
        while self._saves:
            self._saves.popleft().result()


def _train_group(executor: RunExecutor, writer: _CheckpointWriter, print_epochs: bool) -> None:
    group = executor.group
    loggers = [metric_logging.RunLogger(run, group.settings.error_name) for run in group.runs]
    unsaved_indices = set(range(len(group.runs)))

    def write_logs() -> bool:
        """Returns whether a checkpoint is due. The first host decides that for all hosts."""
        for index in epoch_metrics:
            loggers[index].write_new_epochs()
        elapsed = time.monotonic() - last_save_time
        return writer.is_idle() and elapsed >= group.settings.checkpoint_interval_seconds

    with contextlib.ExitStack() as stack:
        bar = stack.enter_context(metric_logging.open_progress_bar(group))
        for logger in loggers:
            stack.callback(logger.close)
        executor.initialize_states()
        epoch_start_time = last_save_time = time.monotonic()
        for epoch_metrics in executor.iterate_epochs():
            epoch_end_time = time.monotonic()
            _record_epoch(group, epoch_metrics, epoch_end_time - epoch_start_time)
            epoch_start_time = epoch_end_time
            is_checkpoint_due = run_on_first_host(write_logs)
            trained_runs = [group.runs[index] for index in epoch_metrics]
            metric_logging.report_progress(group, trained_runs, bar, print_epochs)
            active_indices = {i for i in epoch_metrics if group.runs[i].status == "running"}
            if is_checkpoint_due or not active_indices:
                _save_runs(executor, sorted(unsaved_indices), writer)
                unsaved_indices, last_save_time = active_indices, time.monotonic()


def _record_epoch(group: RunGroup, epoch_metrics: dict[int, dict], seconds: float) -> None:
    for index, metrics in epoch_metrics.items():
        record = {name: float(value) for name, value in metrics.items() if name != "is_active"}
        record["seconds"] = seconds / len(epoch_metrics)
        group.runs[index].record_epoch(record, is_active=bool(metrics["is_active"]))


def _save_runs(executor: RunExecutor, indices: list[int], writer: _CheckpointWriter) -> None:
    states = executor.fetch_states()
    for index in indices:
        run = executor.group.runs[index]
        run.best_params = states[index].best_params
        if run.directory and is_first_host():
            writer.submit_save(run.directory, checkpoint.create_checkpoint(run, states[index]))


def _restore_run(run: Run) -> Checkpoint | None:
    """Sets the status, the log and the best parameters of `run` from its checkpoint, if any."""

    def read_fields() -> dict[str, Any] | None:
        if run.directory and checkpoint.has_checkpoint(run.directory):
            return checkpoint.load_checkpoint(run.directory)._asdict()
        return None

    if run.directory is None or (fields := run_on_first_host(read_fields)) is None:
        run.status, run.log = "running", []
        return None
    stored = Checkpoint(**fields)
    run.status, run.log, run.best_params = stored.status, list(stored.log), stored.best_params
    return stored


def _import_output_libraries(runs: list[Run]) -> None:
    """Imports them while the programs compile, so that they do not stall training."""
    if any(run.directory for run in runs):
        importlib.import_module("orbax.checkpoint")
    if any(run.tensorboard_directory for run in runs):
        metric_logging.import_tensorboard()
