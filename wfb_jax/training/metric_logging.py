"""Per-epoch output: log.csv, TensorBoard events, and a progress bar or progress lines."""

import csv
import importlib
import io
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from wfb_jax.files import write_text
from wfb_jax.training.hosts import is_first_host
from wfb_jax.training.runs import EpochRecord, Run, RunGroup

_LEADING_COLUMNS = ("loss", "val_error", "seconds")


class RunLogger:
    """Writes the log of one run to its log.csv and its TensorBoard directory.

    The first write replaces both with the whole log, which removes any epochs that an interrupted
    process logged after its last checkpoint. Later writes append.
    """

    def __init__(self, run: Run, error_name: str):
        self._run, self._column_names = run, {"val_error": error_name}
        self._written_count = 0
        self._event_writer: Any = None

    def write_new_epochs(self) -> None:
        records = dict(enumerate(self._run.log[self._written_count :], self._written_count + 1))
        if self._run.directory:
            self._write_rows(self._run.directory / "log.csv", records)
        if self._run.tensorboard_directory:
            self._write_events(self._run.tensorboard_directory, records)
        self._written_count = len(self._run.log)

    def close(self) -> None:
        if self._event_writer:
            self._event_writer.close()

    def _write_rows(self, path: Path, records: dict[int, EpochRecord]) -> None:
        columns = list(dict.fromkeys([*_LEADING_COLUMNS, *self._run.log[-1]]))
        writer = csv.writer(buffer := io.StringIO(), lineterminator="\n")
        if not self._written_count:
            writer.writerow(["epoch", *(self._column_names.get(name, name) for name in columns)])
        writer.writerows([epoch, *map(record.get, columns)] for epoch, record in records.items())
        if self._written_count:
            with path.open("a", encoding="utf-8") as file:
                file.write(buffer.getvalue())
        else:
            write_text(path, buffer.getvalue())

    def _write_events(self, directory: Path, records: dict[int, EpochRecord]) -> None:
        # SummaryWriter would start a thread per run, and its flush does not drain its queue.
        from tensorboardX.event_file_writer import EventsWriter
        from tensorboardX.proto.event_pb2 import Event

        if self._event_writer is None:
            directory.mkdir(parents=True, exist_ok=True)
            for path in directory.glob("events.out.tfevents.*"):
                path.unlink()
            self._event_writer = EventsWriter(str(directory.absolute() / "events"))
        for epoch, record in records.items():
            event = Event(wall_time=time.time(), step=epoch)
            for name, value in record.items():
                event.summary.value.add(tag=self._column_names.get(name, name), simple_value=value)
            self._event_writer.write_event(event)
        self._event_writer.flush()


def import_tensorboard() -> None:
    """Imports tensorboardX without PyTorch, which it loads in seconds for one type annotation."""
    is_blocked = sys.modules.setdefault("torch", None) is None  # type: ignore[arg-type]
    try:
        importlib.import_module("tensorboardX")
    finally:
        if is_blocked:
            del sys.modules["torch"]


def open_progress_bar(group: RunGroup) -> tqdm:
    """Returns a bar that is enabled on the first host, in a terminal or a notebook."""
    return tqdm(
        desc=group.label,
        total=group.settings.max_epochs,
        initial=min(len(run.log) for run in group.runs),
        unit="epoch",
        leave=False,
        disable=None if group.label and is_first_host() else True,  # None: unless on a terminal
    )


def report_progress(
    group: RunGroup, trained_runs: list[Run], bar: tqdm, print_epochs: bool
) -> None:
    """Advances `bar`, or prints a line if it is disabled. Values are medians over the runs."""
    records = [run.log[-1] for run in trained_runs if run.status != "failed"]
    values = [(record["loss"], record["val_error"]) for record in records]
    loss, error = np.median(values or [(np.nan, np.nan)], axis=0)
    active_count = sum(run.status == "running" for run in group.runs)
    summary = (
        f"loss {loss:.4g}, {group.settings.error_name} {group.error_scale * error:.4g}, "
        f"{active_count} of {len(group.runs)} runs active"
    )
    if not bar.disable:
        bar.set_postfix_str(summary, refresh=False)
        bar.update()
    elif print_epochs and group.label and is_first_host():
        epoch = min(len(run.log) for run in trained_runs)
        print(f"{group.label}: epoch {epoch}/{group.settings.max_epochs}, {summary}", flush=True)
