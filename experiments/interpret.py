"""The paper's analyses of a trained wave model, on the test windows of its workdir.

model = WaveCheckpoint.load("runs/a/models/wfb-position-real/seed1")
model.parameters(), model.correlations(), model.omega_by_speed(), model.interventions()
"""

import dataclasses
import functools
import os
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, Float

from experiments.paper import features
from experiments.paper.dataset import WindowDataset
from experiments.paper.model_record import read_record
from experiments.paper.models.task import find_wave_parameters
from experiments.trained_model import TrainedModel, load_run_dataset
from wfb_jax import WaveLayer, metrics
from wfb_jax.errors import WfbError
from wfb_jax.kernels import compiled
from wfb_jax.training.batches import map_in_batches
from wfb_jax.training.checkpoint import load_checkpoint
from wfb_jax.training.task import Params

_SYMBOLS = {"amplitude": "A", "k": "k", "omega": "ω", "theta": "θ"}


@dataclasses.dataclass(frozen=True)
class WaveCheckpoint:
    """A trained WFB model together with its dataset."""

    model: TrainedModel
    dataset: WindowDataset

    @classmethod
    def load(cls, run_directory: str | os.PathLike) -> "WaveCheckpoint":
        """Loads WORKDIR/models/MODEL/seedN, and reads the run's dataset again."""
        directory = Path(run_directory).expanduser().resolve()
        model = TrainedModel.load(directory)
        if not has_wave_block(model.params):
            raise WfbError(f"{directory} holds no wave model. Give WORKDIR/models/wfb-…/seedN.")
        record = model.record
        dataset = load_run_dataset(directory, record.settings.data, Path(record.working_directory))
        if dataset.checksum != record.data_checksum:
            raise WfbError(
                f"{dataset.dataset.name} has changed since {directory} was trained. Restore it, "
                "or use TrainedModel.load, which needs no dataset."
            )
        return cls(model, dataset)

    def parameters(self) -> pd.DataFrame:
        """A = A_x·A_t, k, ω and θ = θ_x + θ_t of each channel."""
        return tabulate_wave_parameters(self.model.params["block"])

    def compute_weighted_parameters(self) -> pd.DataFrame:
        """For each window, the parameters averaged over channels by their mean |f|."""
        parameters = self.parameters()
        parameters["|ω|"] = parameters["ω"].abs()
        weighted = self._activation_weights @ parameters.to_numpy()
        return pd.DataFrame(weighted, columns=parameters.columns)

    def compute_descriptors(self) -> pd.DataFrame:
        """The motion and the intervals of each window's observed rows."""
        pos = self.dataset.tracks["test"].pos[self.dataset.observed["test"]]
        dt = self.dataset.dt["test"]
        _, speed, acceleration = map(
            metrics.compute_norms, features.compute_differences(pos, dt, 2)
        )
        return pd.DataFrame(
            {
                "mean speed": speed.mean(axis=1),
                "path length": (speed * dt[:, 1:]).sum(axis=1),
                "displacement": metrics.compute_distance(pos[:, -1], pos[:, 0]),
                "mean acceleration": acceleration.mean(axis=1),
                "mean Δt": dt[:, 1:].mean(axis=1),
                "sd of Δt": dt[:, 1:].std(axis=1),
                "largest Δt": dt[:, 1:].max(axis=1),
            }
        )

    def correlations(self) -> pd.DataFrame:
        """Spearman's ρ between the weighted parameters (rows) and the descriptors (columns)."""
        weighted = self.compute_weighted_parameters().drop(columns="|ω|")
        descriptors = self.compute_descriptors()
        rho = pd.concat([weighted, descriptors], axis=1).corr("spearman")
        return rho.loc[weighted.columns, descriptors.columns]

    def omega_by_speed(self) -> dict[str, pd.Series]:
        """Weighted |ω| in the slowest and in the fastest third of the windows."""
        omega = self.compute_weighted_parameters()["|ω|"]
        rank = self.compute_descriptors()["mean speed"].rank(pct=True, method="first")
        return {"slow": omega[rank <= 1 / 3], "fast": omega[rank > 2 / 3]}

    def interventions(self) -> pd.Series:
        """Test ADE when only the Δt in the phase is changed, in seconds, before standardising."""
        windows, targets = self._get_test_windows(), self.dataset.get_targets("test")
        dt = windows.model_dt
        interventions = {
            "real": dt,
            "constant": np.full_like(dt, self.dataset.statistics.dt_mean),
            "reversed": np.roll(dt[:, ::-1], 1, axis=1),  # the undefined first value stays first
            "×0.5": dt / 2,
            "×2": dt * 2,
        }
        ade = {}
        for name, model_dt in interventions.items():
            forecast = self.model.predict_windows(windows._replace(model_dt=model_dt))
            ade[name] = metrics.compute_errors(forecast, targets)["ade"]
        return pd.Series(ade)

    def _get_test_windows(self) -> features.Windows:
        return self.dataset.get_windows("test", self.model.record.settings.data["intervals"])

    @functools.cached_property
    def _activation_weights(self) -> Float[np.ndarray, "windows channels"]:
        inputs = jax.device_put((self.model.params["block"], self.dataset.statistics))
        feature_set = self.model.record.settings.data["features"]
        function = functools.partial(_compute_activity, feature_set, *inputs)
        activity = map_in_batches(function, self._get_test_windows()).astype(np.float64)
        return activity / activity.sum(axis=1, keepdims=True)


def has_wave_block(params: Params) -> bool:
    """Whether `params` are those of the paper's WFB model."""
    return bool(find_wave_parameters(params.get("block")))


def tabulate_wave_parameters(params: Params) -> pd.DataFrame:
    """A, k, ω and θ with one row per channel. A vector wavenumber is shown as its norm."""
    tables = []
    for wave in find_wave_parameters(params):
        if wave["k"].ndim == 2:
            wave["k"] = np.linalg.norm(wave["k"], axis=0)
        tables.append(pd.DataFrame(wave).rename(columns=_SYMBOLS))
    return pd.concat(tables, ignore_index=True).rename_axis("channel")


def find_wave_runs(
    workdir: str | os.PathLike, variant: str | None = None
) -> tuple[str, list[Path]]:
    """The name of a variant in the workdir's results.csv, and the run directories of its seeds.

    By default it is the first WFB model that was trained on real intervals: under constant
    intervals ω has no gradient.
    """
    results_file = Path(workdir).expanduser() / "results.csv"
    if not results_file.exists():
        raise WfbError(f"{workdir} has no results.csv. Give the workdir of a finished study.")
    results = pd.read_csv(results_file, dtype={"variant": str}).query("status == 'done'")
    for (name, model_name), runs in results.groupby(["variant", "model"], sort=False):
        model_directory = results_file.parent / "models" / model_name
        record = read_record(model_directory)
        intervals = record.settings.data["intervals"] if record else model_name.split("-")[2]
        if name == variant or (variant is None and intervals == "real"):
            paths = [model_directory / f"seed{seed}" for seed in runs["seed"].unique()]
            if has_wave_block(load_checkpoint(paths[0]).best_params):
                return name, paths
    description = f"named {variant}" if variant else "with real intervals"
    raise WfbError(f"{results_file} lists no finished WFB model {description}.")


@functools.partial(compiled, static=1)
def _compute_activity(
    feature_set: str, block: Params, statistics: features.Statistics, windows: features.Windows
) -> Float[Array, "batch channels"]:
    layer = WaveLayer(len(block["bias"]), vector_k=block["wave"]["k"].ndim == 2)
    x, dt = features.standardize_windows(windows, statistics, feature_set)
    return jnp.abs(jnp.asarray(layer.apply({"params": block}, x, dt))).mean(axis=1)
