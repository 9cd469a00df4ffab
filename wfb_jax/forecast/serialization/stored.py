"""Saves and loads a Forecaster: JSON settings and arrays in one safetensors file.

A saved model holds its own copy of the pretrained network, so later releases do not change it.
"""

import dataclasses
from pathlib import Path
from typing import Any

import pandas as pd

from wfb_jax import storage
from wfb_jax.baselines import KalmanFilter
from wfb_jax.forecast.fitted.blend import MOTION_NETWORK, Blend
from wfb_jax.forecast.fitted.candidates import Components
from wfb_jax.forecast.fitted.design import Design, NetworkConfig
from wfb_jax.forecast.fitted.feature_columns import FeatureEncoder
from wfb_jax.forecast.fitted.inputs import InputSpec
from wfb_jax.forecast.fitted.model import FittedModel
from wfb_jax.forecast.fitted.network import TrainedNetwork
from wfb_jax.forecast.fitted.scales import DataScales
from wfb_jax.forecast.fitted.scenes import SceneMap
from wfb_jax.forecast.models.pretrained import PretrainedModel
from wfb_jax.forecast.serialization.migration import Tree, migrate_forecaster
from wfb_jax.io.options import ReadOptions
from wfb_jax.io.schema import Schema

FORMAT = "wfb-forecaster"

_INPUT_SPEC_TYPES = {
    "design": Design,
    "scales": DataScales,
    "scene_map": SceneMap,
    "feature_encoder": FeatureEncoder,
}
_BLEND_ARRAYS = ("knots", "weights", "radius_factors")


@dataclasses.dataclass(frozen=True)
class StoredForecaster:
    """The state of a `Forecaster`. `read_options` holds the columns named to `pretrained`."""

    model: FittedModel | PretrainedModel
    schema: Schema | None
    read_options: ReadOptions
    seed: int
    validation: pd.DataFrame
    notes: dict[str, Any]


def save_forecaster(directory: Path, stored: StoredForecaster) -> None:
    model, arrays = stored.model, Tree()
    settings: Tree = {
        "data": stored.schema and stored.schema.to_dict(),
        "columns": {name: value for name, value in vars(stored.read_options).items() if value},
        "seed": stored.seed,
        "validation": stored.validation.to_dict("tight"),
        "notes": stored.notes,
    }
    if isinstance(model, FittedModel):
        settings["fitted"], arrays["fitted"] = _encode_fitted_model(model)
        model = model.components.pretrained
    settings["pretrained"], arrays["pretrained"] = model.to_stored()
    storage.save_artifact(directory, FORMAT, settings, arrays)


def load_forecaster(directory: Path) -> StoredForecaster:
    settings, arrays = migrate_forecaster(*storage.load_artifact(directory, FORMAT))
    model: Any = PretrainedModel.from_stored(settings["pretrained"], arrays["pretrained"])
    if "fitted" in settings:
        model = _decode_fitted_model(settings["fitted"], arrays["fitted"], model)
    return StoredForecaster(
        model=model,
        schema=settings["data"] and Schema.from_dict(settings["data"]),
        read_options=ReadOptions(**settings["columns"]),
        seed=settings["seed"],
        validation=pd.DataFrame.from_dict(settings["validation"], "tight"),
        notes=settings["notes"],
    )


def _encode_fitted_model(model: FittedModel) -> tuple[Tree, Tree]:
    components, blend = model.components, model.blend
    settings = {
        "horizon": model.horizon,
        "mode_count": model.mode_count,
        "input_spec": dataclasses.asdict(components.input_spec),
        "kalman": dataclasses.asdict(components.kalman),
        "limits_history": components.limits_history,
        "follows_lanes": components.networks[MOTION_NETWORK].config.follows_lanes,
        "networks": {name: network.hyperparams for name, network in components.networks.items()},
        "blend": {"candidates": blend.candidates, "mode_networks": blend.mode_networks},
    }
    return settings, {
        "networks": {name: network.params for name, network in components.networks.items()},
        "blend": {name: getattr(blend, name) for name in _BLEND_ARRAYS},
    }


def _decode_fitted_model(settings: Tree, arrays: Tree, pretrained: PretrainedModel) -> FittedModel:
    fields, mode_count = settings["input_spec"], settings["mode_count"]
    parts = {name: part_type(**fields[name]) for name, part_type in _INPUT_SPEC_TYPES.items()}
    spec = InputSpec(**fields | parts)
    config = NetworkConfig(spec.design, mode_count, settings["follows_lanes"])
    networks = {
        name: TrainedNetwork(config, params, settings["networks"][name])
        for name, params in arrays["networks"].items()
    }
    kalman = KalmanFilter(**settings["kalman"])
    components = Components(spec, pretrained, networks, kalman, settings["limits_history"])
    blend = Blend(**settings["blend"], **arrays["blend"])
    return FittedModel(components, blend, settings["horizon"], mode_count)
