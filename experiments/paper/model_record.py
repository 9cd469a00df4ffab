"""`variant.json`: what a model directory's runs were trained with."""

import dataclasses
import functools
import hashlib
import importlib.metadata
import sys
from pathlib import Path
from typing import Any

import flax
import jax
import jax.numpy as jnp
import numpy as np

from experiments import workdir
from experiments.config_values import FlatConfig, flatten_config
from experiments.paper import features
from experiments.paper.coordinates import CoordinateTransform
from experiments.paper.dataset import WindowDataset
from experiments.paper.models import MODELS, find_model_class
from experiments.paper.models.task import PaperTask
from experiments.paper.settings import (
    DEFAULT_VALUES,
    RunSettings,
    get_data_settings,
    resolve_settings,
)
from wfb_jax.errors import WfbError
from wfb_jax.training.task import Hyperparams

RECORD_FILE = "variant.json"


@dataclasses.dataclass(frozen=True, kw_only=True)
class ModelRecord:
    """All that is needed to rebuild a model without its dataset, and to detect stale runs.

    Attributes:
      coordinate_names: the dataset's coordinates, in the order of the model's inputs and outputs.
      data_checksum: `WindowDataset.checksum`.
      working_directory: what a relative `data.name` is relative to.
      import_directory: where the module of a user's model was found.
      computation_checksum: `compute_computation_checksum`; None for workdir versions 1 to 3.
      environment: the library versions and the backend, on which that checksum depends.
      update_time: when a command last used the directory, in seconds since 1970.
    """

    settings: RunSettings
    coordinate_names: list[str]
    transform: CoordinateTransform
    statistics: features.Statistics
    data_checksum: str
    working_directory: str
    import_directory: str | None
    computation_checksum: str | None = None
    environment: str | None = None
    update_time: float = 0.0

    def build_task(self) -> PaperTask:
        return self.settings.build_task(len(self.coordinate_names), self.transform.unit)

    def get_traced_hyperparams(self) -> Hyperparams:
        return {name: np.float32(value) for name, value in self.settings.get_hyperparams().items()}

    def create_synthetic_data(self) -> features.WindowArrays:
        """One window on a smooth curve at uneven times, with the scale of the training data."""
        observed_length = self.settings.data["observed_length"]
        rows = np.arange(observed_length + self.settings.data["predicted_length"])
        mean, std, dt_mean, _ = self.statistics
        dt = dt_mean * (1 + 0.5 * np.sin(rows))
        velocity = np.outer(np.cos(rows / 4), std[1])
        pos = mean[0] + 0.5 * std[0] + np.cumsum(dt[:, None] * velocity, axis=0)
        window_dt = np.array([[0, *dt[1:observed_length]]], np.float32)
        observed = rows[None, :observed_length].astype(np.int32)
        return features.WindowArrays(
            pos.astype(np.float32), observed, window_dt, window_dt, self.statistics
        )


def create_record(settings: RunSettings, dataset: WindowDataset) -> ModelRecord:
    return ModelRecord(
        settings=settings,
        coordinate_names=list(dataset.dataset.tracks.coords),
        transform=dataset.transform,
        statistics=dataset.statistics,
        data_checksum=dataset.checksum,
        working_directory=str(Path.cwd()),
        import_directory=_find_import_directory(settings.model["name"]),
    )


def write_record(model_directory: Path, record: ModelRecord) -> None:
    contents = dataclasses.asdict(record) | {"statistics": record.statistics._asdict()}
    workdir.write_json(model_directory / RECORD_FILE, {"version": workdir.VERSION, **contents})


def read_record(model_directory: Path) -> ModelRecord | None:
    """The directory's record; None if it is from workdir versions 1 to 3."""
    path = model_directory / RECORD_FILE
    contents = workdir.read_json(path)
    version = contents.pop("version", None)
    if version is None:
        return None
    if version != workdir.VERSION:
        raise WfbError(f"{path} has format version {version}. Upgrade wfb-jax to open it.")
    try:
        statistics = {name: np.float32(x) for name, x in contents.pop("statistics").items()}
        return ModelRecord(
            settings=RunSettings(**contents.pop("settings")),
            transform=CoordinateTransform(**contents.pop("transform")),
            statistics=features.Statistics(**statistics),
            **contents,
        )
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise WfbError(f"{path} is damaged. Restore it, or delete its directory.") from error


def read_legacy_data_settings(model_directory: Path) -> dict[str, Any]:
    return get_data_settings(_read_legacy_config(model_directory))


def read_legacy_record(model_directory: Path, dataset: WindowDataset) -> ModelRecord:
    """Completes a `variant.json` of versions 1 to 3, which omits the config and the defaults.

    Those versions record neither the data nor the computation, so `dataset` is assumed.
    """
    variant = workdir.read_json(model_directory / RECORD_FILE)
    base_values = _read_legacy_config(model_directory)
    model = {"name": variant["model"], "matched": variant["matched"]}
    overrides = flatten_config(
        {
            "model": model | variant["settings"] | variant["hyper"],
            "data": {"features": variant["features"], "intervals": variant["intervals"]},
        }
    )
    if variant["learning_rate"] is not None:
        overrides["train.learning_rate"] = variant["learning_rate"]
    if model_directory.parent.name == "tuning":
        epoch_limits = base_values["train.max_epochs"], base_values["train.tuning_epochs"]
        overrides["train.max_epochs"] = min(epoch_limits)
    settings = resolve_settings(base_values | overrides, overrides, base_values, dataset.coords)
    return create_record(settings, dataset)


def compute_computation_checksum(record: ModelRecord) -> str:
    """A SHA-256 of the StableHLO of the model's initialisation, loss, gradient and forecast.

    Any edit that changes an operation or a constant changes it, in whichever file it is made.
    Comments and Python names do not.
    """
    program = _run_model.lower(
        record.build_task(), record.get_traced_hyperparams(), record.create_synthetic_data()
    )
    return hashlib.sha256(program.as_text().encode()).hexdigest()


@functools.partial(jax.jit, static_argnums=0)
def _run_model(task: PaperTask, hyperparams: Hyperparams, data: features.WindowArrays) -> Any:
    key, batch = jax.random.key(0), jnp.zeros(2, jnp.int32)
    params = task.init_params(key, hyperparams, data)
    gradient = jax.value_and_grad(task.compute_loss)(params, hyperparams, data, batch, key)
    windows = features.gather_windows(data, batch)
    return gradient, task.predict_windows(params, hyperparams, data.statistics, windows)


def describe_environment() -> str:
    """What changes the StableHLO of an unchanged model."""
    releases = [package.version for package in importlib.metadata.distributions(name="wfb-jax")]
    return (
        f"wfb-jax {releases[0] if releases else 'source'}, jax {jax.__version__}, "
        f"flax {flax.__version__}, {jax.default_backend()}"
    )


def _read_legacy_config(model_directory: Path) -> FlatConfig:
    config = workdir.read_original_config(model_directory.parents[1])
    if config is None:
        raise WfbError(
            f"{model_directory} is from an older release, and needs the config.json of the "
            "workdir in which it was trained. Move it back there."
        )
    return DEFAULT_VALUES | flatten_config(config)


def _find_import_directory(model_name: str) -> str | None:
    """The `sys.path` entry from which the module in "module:Class" was imported."""
    if model_name in MODELS:
        return None
    find_model_class(model_name)
    module_name = model_name.partition(":")[0]
    file = getattr(sys.modules[module_name], "__file__", None)
    if file is None:
        return None
    path = Path(file).absolute()
    return str(path.parents[module_name.count(".") + (path.stem == "__init__")])
