"""Flattens configs to dotted keys, and validates their values. Imports no JAX."""

import math
import numbers
from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from wfb_jax.errors import WfbError, check_choice

FlatConfig = dict[str, Any]  # values by dotted key, such as "train.learning_rate"

INTERVAL_CONDITIONS = ("real", "shuffled", "constant")
_CHOICES = {
    "platform": ("auto", "cpu", "gpu", "tpu"),
    "data.features": ("position", "motion"),
    "data.intervals": INTERVAL_CONDITIONS,
    "model.wave_init": ("paper", "spread"),
    "model.rule": ("standard", "laplacian", "combined"),
    "model.reduction": ("mean", "sum"),
}
# Numbers must be positive, except these and the ones whose default is not.
_NON_NEGATIVE_KEYS = ("data.seed", "train.weight_decay", "model.depth", "model.dropout")


def flatten_config(config: ConfigDict | Mapping[str, Any], prefix: str = "") -> FlatConfig:
    """The leaves of a nested config, without its `variants`.

    >>> flatten_config({"train": {"max_epochs": 3}, "variants": {"ffn": {}}})
    {'train.max_epochs': 3}
    """
    values: FlatConfig = {}
    for name, value in config.items():
        if prefix + name == "variants":
            continue
        if isinstance(value, ConfigDict | Mapping):
            values |= flatten_config(value, f"{prefix}{name}.")
        else:
            values[prefix + name] = value
    return values


def get_section(values: FlatConfig, section: str) -> dict[str, Any]:
    """The values whose keys start with `section` and a dot, without that prefix."""
    prefix = f"{section}."
    return {k.removeprefix(prefix): value for k, value in values.items() if k.startswith(prefix)}


def validate_value(key: str, value: Any, default: Any, label: str) -> Any:
    """Returns `value` as the type of `default`, or raises an error that starts with `label`."""
    if key in _CHOICES:
        check_choice(label, value, _CHOICES[key])
    if isinstance(default, bool | str) and not isinstance(value, type(default)):
        raise WfbError(f"{label} must be a {type(default).__name__}, got {value!r}.")
    if type(default) not in (int, float):
        return value
    is_integer = isinstance(default, int)
    if isinstance(value, bool) or not isinstance(
        value, numbers.Integral if is_integer else numbers.Real
    ):
        raise WfbError(
            f"{label} must be {'an integer' if is_integer else 'a number'}, got {value!r}."
        )
    number = type(default)(value)
    allows_zero = key in _NON_NEGATIVE_KEYS or default == 0
    if default >= 0 and not (0 < number < math.inf or (allows_zero and number == 0)):
        bound = "0 or more" if allows_zero else "above 0"
        raise WfbError(f"{label} must be a finite number {bound}, got {value}.")
    if key == "model.dropout" and number >= 1:
        raise WfbError(f"{label} must be in [0, 1), got {value}.")
    return number
