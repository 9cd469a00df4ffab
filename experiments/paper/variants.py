"""Expands a config into its variants and their sweep points."""

import dataclasses
import itertools
from collections.abc import Collection, Mapping
from typing import Any

from ml_collections import ConfigDict

from experiments.config_values import FlatConfig, flatten_config, get_section, validate_value
from experiments.flags import select_variants
from experiments.paper.models import find_model_class
from experiments.paper.settings import (
    CORRECTION_FIELDS,
    DEFAULT_VALUES,
    RunSettings,
    get_model_fields,
    is_json_value,
    resolve_settings,
)
from wfb_jax.errors import WfbError

BASELINE_NAMES = ("constant_velocity", "kalman")
_OVERRIDABLE_PREFIXES = ("model.", "data.", "train.", "sweep.", "num_", "use_sweep_seeds")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Variant:
    """One row of a study's table.

    Attributes:
      base_values: the config.
      overrides: the keys that this variant sets.
      flag_keys: the keys that command-line flags have set.
    """

    study: str
    name: str
    base_values: FlatConfig
    overrides: FlatConfig
    flag_keys: frozenset[str]

    @property
    def values(self) -> FlatConfig:
        return self.base_values | self.overrides

    @property
    def seed_count(self) -> int:
        values = self.values
        is_sweep = values["use_sweep_seeds"] or bool(self.get_sweep())
        return (is_sweep and values["num_sweep_seeds"]) or values["num_seeds"]

    def get_sweep(self) -> dict[str, tuple]:
        """The swept values by config key, except keys that the variant fixes or does not use."""
        sweep = {_get_swept_key(name): v for name, v in get_section(self.values, "sweep").items()}
        return {
            key: values
            for key, values in sweep.items()
            if values and key not in self.overrides and self.uses_key(key)
        }

    def list_sweep_points(self) -> list[FlatConfig]:
        """All combinations of the swept values. Without a sweep, one empty point."""
        sweep = self.get_sweep()
        return [
            dict(zip(sweep, point, strict=True)) for point in itertools.product(*sweep.values())
        ]

    def resolve_point(self, point: FlatConfig, coords: int) -> RunSettings:
        explicit_keys = self.flag_keys | self.overrides.keys() | point.keys()
        return resolve_settings(self.values | point, explicit_keys, self.base_values, coords)

    def uses_key(self, key: str) -> bool:
        """Whether the config key `key` has an effect on this variant."""
        section, _, field = key.partition(".")
        if section == "sweep":
            return self.uses_key(_get_swept_key(field))
        if section != "model" or field in ("name", "matched"):
            return True
        values = self.values
        fields = get_model_fields(values["model.name"])
        has_standard_rule = fields.get("rule") == "standard" == values["model.rule"]
        is_corrected = not has_standard_rule or bool(values.get("sweep.rule"))
        return field in fields and (is_corrected or field not in CORRECTION_FIELDS)


def expand_variants(config: ConfigDict, flag_keys: Collection[str] = ()) -> list[Variant]:
    """The validated variants that `config.study` and `config.only` select.

    A variant named "STUDY/NAME" belongs to that study, and any other to `config.study`.
    """
    base_values = _validate_values(flatten_config(config), "--config.")
    if not isinstance(config.variants, Mapping | ConfigDict):
        raise WfbError(f"config.variants must map names to overrides, got {config.variants!r}.")
    variants = []
    for key, overrides in (config.variants or {config.model.name.rpartition(":")[2]: {}}).items():
        study, _, name = str(key).rpartition("/")
        variants.append(
            Variant(
                study=study or config.study,
                name=_validate_name(name),
                base_values=base_values,
                overrides=_validate_overrides(name, overrides),
                flag_keys=frozenset(flag_keys),
            )
        )
    for variant in variants:
        _validate_variant(variant)
    _check_keys_are_used(variants, base_values)
    variants = [variant for variant in variants if variant.study == config.study] or variants
    selected = select_variants(config.only, (variant.name for variant in variants))
    return [variant for variant in variants if variant.name in selected]


def describe_ignored_flags(variants: list[Variant]) -> list[str]:
    """One line for each flag or sweep that some variants override."""
    base_values, flag_keys = variants[0].base_values, variants[0].flag_keys
    sweep_keys = {f"sweep.{name}" for name, v in get_section(base_values, "sweep").items() if v}
    lines = []
    for key in sorted(flag_keys | sweep_keys):
        section, _, field = key.partition(".")
        fixing_keys = {key, _get_swept_key(field)} if section == "sweep" else {key}
        names = dict.fromkeys(
            variant.name
            for variant in variants
            if any(
                variant.overrides.get(k, base_values[key]) != base_values[key] for k in fixing_keys
            )
            or key in variant.get_sweep()
            or (key == "model.width" and variant.values["model.matched"])
        )
        if names:
            lines.append(f"Note: --config.{key} is overridden by the variants {', '.join(names)}.")
    return lines


def _get_swept_key(name: str) -> str:
    """The config key that `sweep.NAME` varies."""
    return f"train.{name}" if f"train.{name}" in DEFAULT_VALUES else f"model.{name}"


def _validate_name(name: str) -> str:
    if not name or "," in name or name in BASELINE_NAMES:
        raise WfbError(
            f"A variant's name must be non-empty, contain no comma and differ from the baselines "
            f"({', '.join(BASELINE_NAMES)}), got {name!r}."
        )
    return name


def _validate_overrides(name: str, overrides: Any) -> FlatConfig:
    if not isinstance(overrides, Mapping | ConfigDict):
        raise WfbError(f"The variant {name} must be a dict of overrides, got {overrides!r}.")
    values = flatten_config(overrides)
    for key in values:
        is_known = key in DEFAULT_VALUES or key.startswith(("model.", "sweep."))
        if not (is_known and key.startswith(_OVERRIDABLE_PREFIXES)):
            raise WfbError(
                f"The variant {name} sets {key}, which is no model, data, train or sweep key. "
                "Add --help to list the keys."
            )
    return _validate_values(values, f"The variant {name}'s ")


def _validate_values(values: FlatConfig, label_prefix: str) -> FlatConfig:
    """Returns `values` with numbers in their default's type, and sweeps without duplicates."""
    validated = {}
    for key, value in values.items():
        section, _, field = key.partition(".")
        label = label_prefix + key
        if not is_json_value(value):
            raise WfbError(f"{label} must be a number, a string or a tuple of them, got {value!r}.")
        if section == "sweep":
            swept_key = _get_swept_key(field)
            points = value if isinstance(value, tuple | list) else [value]
            default = DEFAULT_VALUES.get(swept_key)
            points = [validate_value(swept_key, point, default, label) for point in points]
            validated[key] = tuple(dict.fromkeys(points))
        else:
            validated[key] = validate_value(key, value, DEFAULT_VALUES.get(key), label)
    return validated


def _validate_variant(variant: Variant) -> None:
    values = variant.values
    find_model_class(values["model.name"])
    length, features = values["data.observed_length"], values["data.features"]
    if length < (minimum := 3 if features == "motion" else 2):
        raise WfbError(
            f"data.observed_length must be at least {minimum} for {features} features, "
            f"got {length}."
        )


def _check_keys_are_used(variants: list[Variant], base_values: FlatConfig) -> None:
    """Rejects settings that would be recorded without effect."""
    scopes = [(variants, base_values, "--config.")]
    scopes += [([v], v.overrides, f"The variant {v.name}'s ") for v in variants]
    for scope, values, label_prefix in scopes:
        for key, value in values.items():
            is_default = key in DEFAULT_VALUES and value == DEFAULT_VALUES[key]
            if not is_default and not any(variant.uses_key(key) for variant in scope):
                models = dict.fromkeys(variant.values["model.name"] for variant in scope)
                cause = f"it is no field of the models {', '.join(models)}"
                if key.partition(".")[2] in CORRECTION_FIELDS:
                    cause = "it needs a wave model with --config.model.rule=combined or laplacian"
                raise WfbError(f"{label_prefix}{key} would have no effect: {cause}.")
