"""Resolves config values to the complete settings of one model's runs."""

import dataclasses
import json
import re
from collections.abc import Collection
from typing import Any

from experiments.config_values import (
    INTERVAL_CONDITIONS,
    FlatConfig,
    flatten_config,
    get_section,
)
from experiments.configs import default
from experiments.paper.features import DERIVATIVE_ORDERS
from experiments.paper.models import WFB, Predictor, find_model_class
from experiments.paper.models.sizes import count_parameters, find_matching_width
from experiments.paper.models.task import INTERVAL_CONDITION, PaperTask

DEFAULT_VALUES = flatten_config(default.get_config())
TRACED_FIELDS = ("lam", "omega0")  # models that differ only in these share a compilation
CORRECTION_FIELDS = ("lam", "reduction")  # without effect under the standard rule
_TRAIN_KEYS = ("batch_size", "max_epochs", "patience", "learning_rate", "weight_decay", "clip_norm")
_DERIVED_FIELDS = ("parent", "name", "coords", "predicted_length")
_MAX_NAME_LENGTH = 120


@dataclasses.dataclass(frozen=True)
class RunSettings:
    """Every setting that a run depends on, apart from its seed. All values are JSON values.

    Attributes:
      model: "name", and the value of each of that class's fields.
      data: the config's `data` section.
      train: the optimiser's and the stopping settings.
      directory_name: the preferred name of the model directory.
    """

    model: dict[str, Any]
    data: dict[str, Any]
    train: dict[str, Any]
    directory_name: str = dataclasses.field(compare=False)

    def build_predictor(self, coords: int) -> Predictor:
        """The model, with its traced fields at their defaults; see `get_hyperparams`."""
        fields = {
            name: _convert_lists(value)
            for name, value in self.model.items()
            if name not in ("name", *TRACED_FIELDS)
        }
        model_class = find_model_class(self.model["name"])
        return model_class(coords=coords, predicted_length=self.data["predicted_length"], **fields)

    def build_task(self, coords: int, unit: float) -> PaperTask:
        return PaperTask(self.build_predictor(coords), self.data["features"], unit)

    def get_hyperparams(self) -> dict[str, float]:
        traced = {name: self.model[name] for name in TRACED_FIELDS if name in self.model}
        return traced | {INTERVAL_CONDITION: INTERVAL_CONDITIONS.index(self.data["intervals"])}

    def get_input_shape(self, coords: int) -> tuple[int, int]:
        """The number of features in each step, and the number of steps."""
        return coords * (1 + DERIVATIVE_ORDERS[self.data["features"]]), self.data["observed_length"]

    def matches(self, stored: "RunSettings") -> bool:
        """Whether `stored` has the same settings. The data source is compared by checksum instead.

        A field that the model class gained after `stored` was written counts at its default.
        """
        source_keys = dict.fromkeys(("name", "read"))
        return (
            stored.train == self.train
            and stored.data | source_keys == self.data | source_keys
            and get_model_fields(self.model["name"]) | stored.model == self.model
        )


def get_model_fields(model_name: str) -> dict[str, Any]:
    """The defaults of a model class's configurable fields, where they are JSON values."""
    return {
        field.name: json.loads(json.dumps(field.default))
        for field in dataclasses.fields(find_model_class(model_name))
        if field.name not in _DERIVED_FIELDS and is_json_value(field.default)
    }


def is_json_value(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return all(map(is_json_value, value))
    return value is None or isinstance(value, str | int | float)


def get_data_settings(values: FlatConfig) -> dict[str, Any]:
    """The `data` section of `values`, without the unset read options."""
    data = {key: value for key, value in get_section(values, "data").items() if "." not in key}
    read_options = get_section(values, "data.read").items()
    return data | {"read": {key: value for key, value in read_options if value is not None}}


def resolve_settings(
    values: FlatConfig, explicit_keys: Collection[str], base_values: FlatConfig, coords: int
) -> RunSettings:
    """The settings that `values` give.

    Args:
      values: the config, with a variant's overrides and a sweep point applied.
      explicit_keys: the keys set by a flag, the variant or the sweep. Any other `model` key that
        is at the paper's default yields to the model class's own default.
      base_values: the config without those overrides. `model.matched` matches its WFB.
      coords: the number of coordinates in the data.
    """
    name = values["model.name"]
    defaults = get_model_fields(name)
    fields = defaults | {
        field: values[key]
        for field in defaults
        if (key := f"model.{field}") in values
        and (
            key in explicit_keys or key not in DEFAULT_VALUES or values[key] != DEFAULT_VALUES[key]
        )
    }
    if fields.get("rule") == "standard":
        fields |= {field: defaults[field] for field in CORRECTION_FIELDS if field in defaults}
    fields = json.loads(json.dumps(fields))

    labelled = {field: value for field, value in fields.items() if value != defaults[field]}
    if values["train.learning_rate"] != base_values["train.learning_rate"]:
        labelled["lr"] = values["train.learning_rate"]
    settings = RunSettings(
        model={"name": name, **fields},
        data=get_data_settings(values),
        train={key: values[f"train.{key}"] for key in _TRAIN_KEYS},
        directory_name=_format_directory_name(values, labelled),
    )
    if values["model.matched"]:
        settings.model["width"] = _find_matched_width(settings, base_values, coords)
    return settings


def sanitize_file_name(name: str) -> str:
    return re.sub(r"[^\w=+.-]", "_", name)[:_MAX_NAME_LENGTH].strip(".")


def _find_matched_width(settings: RunSettings, base_values: FlatConfig, coords: int) -> int:
    size_fields = ("width", "depth", "channels", "vector_k")
    reference = WFB(
        coords=coords,
        predicted_length=settings.data["predicted_length"],
        **{field: base_values[f"model.{field}"] for field in size_fields},
    )
    input_shape = settings.get_input_shape(coords)
    target = count_parameters(reference, *input_shape)
    return find_matching_width(settings.build_predictor(coords), *input_shape, target)


def _format_directory_name(values: FlatConfig, labelled: dict[str, Any]) -> str:
    """Such as wfb-motion-real-depth=0. It is for people: `variant.json` identifies the model."""
    parts = [
        values["model.name"].rpartition(":")[2],
        values["data.features"],
        values["data.intervals"],
    ]
    parts += ["matched"] if values["model.matched"] else []
    parts += [f"{field}={value}" for field, value in sorted(labelled.items())]
    return sanitize_file_name("-".join(parts))


def _convert_lists(value: Any) -> Any:
    """JSON's lists as tuples, because a model's fields must be hashable."""
    return tuple(map(_convert_lists, value)) if isinstance(value, list) else value
