"""The paper's objective, as a task of the trainer."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from experiments.paper.features import (
    Statistics,
    WindowArrays,
    Windows,
    build_inputs,
    gather_targets,
    gather_windows,
    standardize_windows,
)
from experiments.paper.models.paper import Forecast, Predictor
from wfb_jax.kernels import prevent_fusion
from wfb_jax.metrics import compute_distance
from wfb_jax.training.task import Batch, Hyperparams, Params

INTERVAL_CONDITION = "interval_condition"  # the hyperparameter that indexes INTERVAL_CONDITIONS


@dataclasses.dataclass(frozen=True)
class PaperTask:
    """Mean squared error on absolute coordinates, validated by ADE.

    `hyperparams` holds traced values: the interval condition, and model fields such as `lam`.

    Attributes:
      features: "position" or "motion".
      unit: the length that the model's output, and so the loss, counts as 1.
    """

    model: Predictor
    features: str
    unit: float = 1.0

    def init_params(
        self, key: PRNGKeyArray, hyperparams: Hyperparams, data: WindowArrays
    ) -> Params:
        x, dt = build_inputs(data, jnp.zeros(1, jnp.int32), self.features)
        return self._bind_fields(hyperparams).init(key, x, dt)["params"]

    def predict_windows(
        self,
        params: Params,
        hyperparams: Hyperparams,
        statistics: Statistics,
        windows: Windows,
        key: PRNGKeyArray | None = None,
    ) -> Forecast:
        """Forecasts for `windows`. Dropout is active only if `key` is given."""
        x, dt = prevent_fusion(
            standardize_windows(
                windows, statistics, self.features, true_intervals=self.model.true_intervals
            )
        )
        output = self._bind_fields(hyperparams).apply({"params": params}, x, dt, key)
        return self.unit * jnp.asarray(output)

    def compute_loss(
        self,
        params: Params,
        hyperparams: Hyperparams,
        data: WindowArrays,
        batch: Batch,
        key: PRNGKeyArray,
    ) -> Float[Array, ""]:
        forecast, targets = self._predict_batch(params, hyperparams, data, batch, key)
        return jnp.mean(((forecast - targets) / self.unit) ** 2)

    def compute_metrics(
        self, params: Params, hyperparams: Hyperparams, data: WindowArrays, batch: Batch
    ) -> dict[str, Array]:
        """Each window's ADE and loss, and the mean and sd of each wave parameter."""
        forecast, targets = self._predict_batch(params, hyperparams, data, batch)
        metrics = {
            "val_error": compute_distance(forecast, targets).mean(axis=1),
            "val_loss": jnp.mean(((forecast - targets) / self.unit) ** 2, axis=(1, 2)),
        }
        waves = find_wave_parameters(params)
        for name in waves[0] if waves else ():
            values = jnp.concatenate([wave[name].ravel() for wave in waves])
            metrics |= {f"{name}_mean": values.mean(), f"{name}_std": values.std()}
        return metrics

    def _predict_batch(
        self,
        params: Params,
        hyperparams: Hyperparams,
        data: WindowArrays,
        batch: Batch,
        key: PRNGKeyArray | None = None,
    ) -> tuple[Forecast, Forecast]:
        """The forecasts and the targets of the windows `batch`."""
        condition_index = hyperparams.get(INTERVAL_CONDITION, 0)
        windows = gather_windows(data, batch, condition_index)
        forecast = self.predict_windows(params, hyperparams, data.statistics, windows, key)
        return forecast, gather_targets(data, batch, self.model.predicted_length)

    def _bind_fields(self, hyperparams: Hyperparams) -> Predictor:
        fields = {name: value for name, value in hyperparams.items() if name != INTERVAL_CONDITION}
        return self.model.clone(**fields)


def find_wave_parameters(params: Params) -> list[dict[str, Any]]:
    """A = A_x·A_t, k, ω and θ = θ_x + θ_t of each wave layer or wave memory in `params`."""
    if not isinstance(params, Mapping):
        return []
    if "amp_x" not in params:
        return [wave for child in params.values() for wave in find_wave_parameters(child)]
    amplitude, theta = params["amp_x"] * params["amp_t"], params["theta_x"] + params["theta_t"]
    return [{"amplitude": amplitude, "k": params["k"], "omega": params["omega"], "theta": theta}]
