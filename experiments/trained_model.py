"""Loads a trained run from a workdir, and predicts with it.

model = TrainedModel.load("runs/a/models/wfb-position-real/seed1")
model.predict(positions, times), model.params, model.initial_params
"""

import dataclasses
import functools
import math
import os
import re
import sys
import zlib
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from data_prep.datasets import DATASETS
from experiments import workdir
from experiments.paper import features, model_record
from experiments.paper.dataset import SPLITS, WindowDataset
from experiments.paper.model_record import ModelRecord
from experiments.paper.models.task import PaperTask
from wfb_jax import metrics
from wfb_jax.errors import WfbError
from wfb_jax.kernels import compiled
from wfb_jax.training.batches import map_in_batches
from wfb_jax.training.checkpoint import Checkpoint, has_checkpoint, load_checkpoint
from wfb_jax.training.executors import COMPILER_OPTIONS
from wfb_jax.training.task import Params

_REFERENCE_FILE = "reference_forecasts.json"
_RELATIVE_TOLERANCE = 1e-4  # devices and compiler versions differ by float32 rounding only

predict_batch = compiled(PaperTask.predict_windows, static=1, compiler_options=COMPILER_OPTIONS)
_init_params = compiled(PaperTask.init_params, static=1, compiler_options=COMPILER_OPTIONS)


@dataclasses.dataclass(frozen=True, eq=False)
class TrainedModel:
    """One run of a study. `params` are the weights of its best validation epoch."""

    record: ModelRecord = dataclasses.field(repr=False)
    seed: int
    params: Params = dataclasses.field(repr=False)

    @classmethod
    def load(cls, run_directory: str | os.PathLike) -> "TrainedModel":
        """Loads WORKDIR/models/MODEL/seedN, and checks that the model's code is unchanged.

        A user's own model is imported, from the directory in which training found it if need be.
        Only a run that an older release wrote, and no command has used since, needs its dataset.
        """
        directory = Path(run_directory).expanduser().resolve()
        seed = re.fullmatch(r"seed(\d+)", directory.name)
        has_record = (directory.parent / model_record.RECORD_FILE).exists()
        if not (seed and has_record and has_checkpoint(directory)):
            raise WfbError(f"{directory} holds no run. Give WORKDIR/models/MODEL/seedN.")
        checkpoint, record = load_checkpoint(directory), model_record.read_record(directory.parent)
        if record is None:
            data = model_record.read_legacy_data_settings(directory.parent)
            dataset = load_run_dataset(directory, data, Path.cwd())
            record = model_record.read_legacy_record(directory.parent, dataset)
            model = cls(record, int(seed[1]), checkpoint.best_params)
            is_unchanged = reproduces_validation_error(model, checkpoint, dataset)
        else:
            if record.import_directory and record.import_directory not in sys.path:
                sys.path.append(record.import_directory)
            model = cls(record, int(seed[1]), checkpoint.best_params)
            is_unchanged = _reproduces_reference_forecast(model, directory.parent)
        if not is_unchanged:
            raise WfbError(
                f"The code of the model {record.settings.model['name']} has changed since "
                f"{directory} was trained. Restore it, or run the config again to retrain."
            )
        return model

    @functools.cached_property
    def initial_params(self) -> Params:
        """The weights before training, which the seed determines."""
        inputs = self.record.get_traced_hyperparams(), self.record.create_synthetic_data()
        key = jax.random.key(self.seed)
        return jax.device_get(_init_params(self.record.build_task(), key, *inputs))

    def predict(self, positions: Any, times: Any) -> Float[np.ndarray, "batch predicted coords"]:
        """Forecasts the rows that follow each window, in the data's units.

        A model trained with shuffled or constant intervals gets them here too.

        Args:
          positions: [batch, observed, coords], in the order of `record.coordinate_names`.
          times: [batch, observed], increasing, as seconds or as `datetime64`.
        """
        positions, seconds = self._validate_inputs(positions, times)
        data = self.record.settings.data
        dt = np.diff(seconds, prepend=seconds[:, :1]).astype(np.float32)
        mean_dt, seed = float(self.record.statistics.dt_mean), data["seed"] + SPLITS.index("test")
        model_dt = features.apply_interval_condition(dt, data["intervals"], mean_dt, seed)
        pos = self.record.transform.to_plane(positions).astype(np.float32)
        return self.record.transform.from_plane(
            self.predict_windows(features.Windows(pos, dt, model_dt))
        )

    def predict_windows(self, windows: features.Windows) -> metrics.Trajectories:
        """Forecasts for windows that are already in the model's plane."""
        record = self.record
        inputs = jax.device_put((self.params, record.get_traced_hyperparams(), record.statistics))
        return map_in_batches(
            functools.partial(predict_batch, record.build_task(), *inputs), windows
        )

    def _validate_inputs(self, positions: Any, times: Any) -> tuple[np.ndarray, np.ndarray]:
        positions, times = np.asarray(positions, np.float64), np.asarray(times)
        shape = self.record.settings.data["observed_length"], len(self.record.coordinate_names)
        if positions.shape[1:] != shape or times.shape != positions.shape[:2]:
            raise WfbError(
                f"`positions` must be [batch, {shape[0]}, {shape[1]}] and `times` "
                f"[batch, {shape[0]}], got {positions.shape} and {times.shape}."
            )
        if times.dtype.kind in "Mm":
            times = (times - times[:, :1]) / np.timedelta64(1, "s")
        seconds = times.astype(np.float64)
        if not (np.isfinite(positions).all() and np.isfinite(seconds).all()):
            raise WfbError("`positions` and `times` must be finite. Drop the incomplete windows.")
        if (np.diff(seconds) <= 0).any():
            raise WfbError(
                "`times` must increase strictly within each window. Sort the rows, and pass "
                "Unix times as float64."
            )
        return positions, seconds


def load_run_dataset(
    run_directory: Path, data: dict[str, Any], working_directory: Path
) -> WindowDataset:
    """Loads the dataset `data` of a run.

    A relative path is resolved against `working_directory`, or else against the nearest parent
    of the run that has it, as it does after the project has moved.
    """
    if data["name"] not in DATASETS:
        bases = (working_directory, *run_directory.parents)
        paths = [base / Path(data["name"]).expanduser() for base in bases]
        path = next((path for path in paths if path.exists()), None)
        if path is None:
            raise WfbError(f"{run_directory} needs its dataset {paths[0]}, which does not exist.")
        data = data | {"name": str(path)}
    return WindowDataset.from_config(data, workdir.read_original_version(run_directory.parents[2]))


def reproduces_validation_error(
    model: TrainedModel, checkpoint: Checkpoint, dataset: WindowDataset
) -> bool:
    """Whether the current code and data give the validation ADE that training logged."""
    logged_errors = [e["val_error"] for e in checkpoint.log if math.isfinite(e["val_error"])]
    if not logged_errors:
        return True
    if not _has_expected_shapes(model):
        return False
    windows = dataset.get_windows("val", model.record.settings.data["intervals"])
    errors = metrics.compute_errors(model.predict_windows(windows), dataset.get_targets("val"))
    return math.isclose(errors["ade"], min(logged_errors), rel_tol=_RELATIVE_TOLERANCE)


def write_reference_forecasts(model_directory: Path, models: list[TrainedModel]) -> None:
    """Stores each model's forecast of a synthetic window, which `TrainedModel.load` verifies."""
    forecasts = {_compute_weights_key(model): _predict_synthetic_window(model) for model in models}
    stored = _read_reference_forecasts(model_directory)
    if not forecasts.keys() <= stored.keys():
        workdir.write_json(model_directory / _REFERENCE_FILE, forecasts | stored)


def _read_reference_forecasts(model_directory: Path) -> dict[str, Any]:
    path = model_directory / _REFERENCE_FILE
    return workdir.read_json(path) if path.exists() else {}


def _reproduces_reference_forecast(model: TrainedModel, model_directory: Path) -> bool:
    if not _has_expected_shapes(model):
        return False
    record = model.record
    reference = _read_reference_forecasts(model_directory).get(_compute_weights_key(model))
    if reference is None:  # the run is unfinished, failed, or an unselected sweep point
        return (
            record.environment != model_record.describe_environment()
            or record.computation_checksum == model_record.compute_computation_checksum(record)
        )
    tolerance = _RELATIVE_TOLERANCE * max(np.abs(reference).max(), record.transform.unit)
    return np.allclose(_predict_synthetic_window(model), reference, rtol=0, atol=tolerance)


def _predict_synthetic_window(model: TrainedModel) -> np.ndarray:
    data = model.record.create_synthetic_data()
    with jax.default_matmul_precision(None):  # full float32, even if training used less
        return model.predict_windows(features.Windows(data.pos[data.observed], data.dt, data.dt))


def _compute_weights_key(model: TrainedModel) -> str:
    """Identifies the weights, so that a run that was deleted and retrained gets a new entry."""
    return f"seed{model.seed}-{zlib.crc32(jax.tree.leaves(model.params)[0].tobytes()):08x}"


def _has_expected_shapes(model: TrainedModel) -> bool:
    """Whether the weights fit the model as its code defines it now."""
    record = model.record
    try:
        task = record.build_task()
    except TypeError:  # a stored field was removed from the class
        return False
    inputs = record.get_traced_hyperparams(), record.create_synthetic_data()
    expected = jax.eval_shape(task.init_params, jax.random.key(0), *inputs)
    return jax.tree.map(np.shape, expected) == jax.tree.map(np.shape, model.params)
