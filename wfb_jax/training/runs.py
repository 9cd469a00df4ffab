"""The description of a training job: settings, runs, and groups of runs that share a program."""

import dataclasses
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np

from wfb_jax.training.batches import ExampleSet
from wfb_jax.training.optimizer import Optimizer
from wfb_jax.training.step import EpochInputs
from wfb_jax.training.task import Hyperparams, Params, Task

Status = Literal["running", "done", "failed"]
EpochRecord = dict[str, float]  # loss, val_error, seconds, grad_norm and the task's other metrics


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainSettings:
    """The settings that the runs of a group share. The defaults are the paper's.

    Attributes:
      early_stopping_patience: stop after this many epochs without a lower validation error.
        None disables early stopping.
      steps_per_epoch: by default, one pass over the examples that drops the last partial batch.
      checkpoint_interval_seconds: the time between the checkpoints of runs that have a directory.
      error_name: the name of "val_error" in log.csv, in TensorBoard and in progress output.
    """

    batch_size: int = 512
    max_epochs: int = 100
    early_stopping_patience: int | None = 15
    steps_per_epoch: int | None = None
    optimizer: Optimizer = dataclasses.field(default_factory=Optimizer)
    checkpoint_interval_seconds: float = 30.0
    error_name: str = "val_error"


@dataclasses.dataclass(kw_only=True)
class Run:
    """One seed with its traced settings. Training sets `log`, `status` and `best_params`.

    Attributes:
      hyperparams: scalars that the task receives as traced float32 values, such as λ.
      directory: where the checkpoint and log.csv are stored. None stores nothing.
      tensorboard_directory: where this run's TensorBoard events are stored. None stores nothing.
      log: one record per epoch. Its "seconds" is this run's share of the group's time.
      status: "failed" if the loss or the validation error was not finite.
      best_params: the parameters after the epoch with the lowest validation error.
    """

    seed: int
    learning_rate: float = 1e-3
    hyperparams: dict[str, float] = dataclasses.field(default_factory=dict)
    directory: Path | None = None
    tensorboard_directory: Path | None = None
    log: list[EpochRecord] = dataclasses.field(default_factory=list)
    status: Status = "running"
    best_params: Params = None

    @property
    def best_error(self) -> float:
        errors = (record["val_error"] for record in self.log)
        return min((error for error in errors if not math.isnan(error)), default=math.inf)

    @property
    def best_epoch(self) -> int:
        """The epoch of `best_error`, starting at 1. It is 0 if no epoch had a finite error."""
        errors = [record["val_error"] for record in self.log]
        return errors.index(self.best_error) + 1 if math.isfinite(self.best_error) else 0

    @property
    def seconds(self) -> float:
        return sum(record["seconds"] for record in self.log)

    def get_traced_hyperparams(self) -> Hyperparams:
        return {name: np.float32(value) for name, value in self.hyperparams.items()}

    def record_epoch(self, record: EpochRecord, *, is_active: bool) -> None:
        self.log.append(record)
        if not is_active:
            is_finite = math.isfinite(record["loss"]) and math.isfinite(record["val_error"])
            self.status = "done" if is_finite else "failed"


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunGroup:
    """Runs that differ only in traced values, and therefore share one compiled program.

    Attributes:
      label: names the group in progress output. None disables that output.
      error_scale: converts the validation error to the user's unit in progress output.
    """

    task: Task
    runs: Sequence[Run]
    training: ExampleSet
    validation: ExampleSet
    settings: TrainSettings
    label: str | None = None
    error_scale: float = 1.0


def build_epoch_inputs(group: RunGroup, run: Run, epoch: int) -> EpochInputs:
    """The random order depends only on the seed and `epoch`, so checkpoints need no PRNG state."""
    settings, example_count = group.settings, group.training.size
    if settings.steps_per_epoch:
        step_count, batch_size = settings.steps_per_epoch, settings.batch_size
    else:
        batch_size = min(settings.batch_size, example_count)
        step_count = example_count // batch_size
    order = np.random.default_rng([run.seed, epoch]).permutation(example_count).astype(np.int32)
    completed_epochs = epoch - 1 + (np.arange(step_count) + 0.5) / step_count  # at mid-step
    patience = settings.early_stopping_patience
    return EpochInputs(
        seed=np.uint32(run.seed),
        epoch=np.int32(epoch),
        max_epochs=np.int32(settings.max_epochs),
        early_stopping_patience=np.int32(settings.max_epochs if patience is None else patience),
        hyperparams=run.get_traced_hyperparams(),
        learning_rate=np.float32(run.learning_rate),
        batches=np.resize(order, (step_count, batch_size)),
        progress=(completed_epochs / settings.max_epochs).astype(np.float32),
    )
