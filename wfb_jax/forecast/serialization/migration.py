"""Converts the settings and arrays of format versions 1 and 2 to version 3, in memory.

The fitted networks keep their weights: they equal today's networks with `spatial_encoding="raw"`
and no context. Version 2 also stored a pretrained network of another architecture, and version 1
none. The packaged pretrained model takes that role in both.
"""

import dataclasses
import re
from typing import Any

import numpy as np

from wfb_jax.forecast.fitted import blend
from wfb_jax.forecast.models.pretrained import load_pretrained_model
from wfb_jax.io.schema import Schema
from wfb_jax.tracks.table import PAUSE_FACTOR

Tree = dict[str, Any]

_CANDIDATE_NAMES = {
    "general": blend.PRETRAINED,
    "free": blend.MOTION_NETWORK,
    "anchored": blend.ROUTE_NETWORK,
    "constant_velocity": blend.CONSTANT_VELOCITY,
    "kalman": blend.KALMAN,
}
_V1_INTERVAL_RANGE = (0.01, 100.0)  # of the fitted interval; version 1 refused tracks outside it
_V1_FILE_SUFFIX = re.compile(r"/(gt/gt|det/det|obsmat|annotations)$")
_V2_LAYER_NAMES = {"interest": "attention"}
_V2_PRETRAINED_ROWS = 32
# Version 2's lower speed limit applied to a source's fastest agents, and today's to one window.
_V2_MIN_SPEED_FACTOR = 0.04


def migrate_forecaster(settings: Tree, arrays: Tree) -> tuple[Tree, Tree]:
    """Returns the settings and arrays in the current version."""
    if settings["version"] == 1:
        settings, arrays = _migrate_version_1(settings, arrays)
    if settings["version"] == 2:
        settings, arrays = _migrate_version_2(settings, arrays)
    return settings, arrays


def _migrate_version_2(settings: Tree, arrays: Tree) -> tuple[Tree, Tree]:
    pretrained_settings, pretrained_arrays = load_pretrained_model().to_stored()
    new_settings = settings | {"version": 3, "pretrained": pretrained_settings}
    new_arrays = {"pretrained": pretrained_arrays}
    if "local" not in settings:
        return new_settings, new_arrays

    local, old_blend = settings["local"], settings["blend"]
    knots, blend_arrays = _convert_blend(old_blend["candidates"], arrays, local["horizon"])
    new_settings["fitted"] = {
        "horizon": local["horizon"],
        "mode_count": local["modes"],
        "input_spec": _convert_input_spec(local),
        "kalman": local["kalman"],
        "limits_history": local["general_rows"] < _V2_PRETRAINED_ROWS,
        "follows_lanes": False,
        "networks": {
            _CANDIDATE_NAMES[name]: {
                "velocity_span": local["scales"]["velocity_span"],
                "uses_position": name == "anchored",
                "uses_encoding": False,
            }
            for name in arrays["members"]
        },
        "blend": {
            "candidates": [_CANDIDATE_NAMES[name] for name in old_blend["candidates"]],
            "mode_networks": [_CANDIDATE_NAMES[name] for name in old_blend["mode_givers"]],
        },
    }
    networks = {
        _CANDIDATE_NAMES[name]: {
            _V2_LAYER_NAMES.get(layer, layer): params[layer] for layer in params
        }
        for name, params in arrays["members"].items()
    }
    new_arrays["fitted"] = {"networks": networks, "blend": blend_arrays | {"knots": knots}}
    return new_settings, new_arrays


def _convert_input_spec(local: Tree) -> Tree:
    scales, places, extras = dict(local["scales"]), local["places"], dict(local["extras"])
    scales["coord_count"] = scales.pop("coords")
    min_speed, max_speed = scales["speed_range"]
    scales["speed_range"] = [_V2_MIN_SPEED_FACTOR * min_speed, max_speed]
    extras["is_disabled"] = extras.pop("hidden", False)
    return {
        "design": local["design"] | {"spatial_encoding": "raw"},
        "history": local["history"],
        "max_gap": max(local["tolerance"]["gap"], PAUSE_FACTOR * scales["interval"]),
        "reads_context": False,
        "neighbour_count": local["design"]["neighbours"],
        "scales": scales,
        "scene_map": {name: places[name] for name in ("centre", "spread", "low", "high")}
        | {
            "map_unit": scales["length"],
            "scene_indices": places["scenes"],
            "trusted_sources": places["trusted"],
            "allows_trial": places["doubts"],
            "is_geographic": False,
        },
        "feature_encoder": extras,
    }


def _convert_blend(candidates: list[str], arrays: Tree, horizon: float) -> tuple[np.ndarray, Tree]:
    """Adds the motion axis to the weights, and a last knot at `horizon`."""
    old = arrays["blend"]
    weights = np.stack([old["weights"]] * 2, axis=2)
    factors = old["radius_factors"]
    if "general" in arrays:
        # The pretrained network's spread was its 90% radius divided by this factor.
        factor = np.interp(90, blend.CALIBRATED_LEVELS, arrays["general"]["radius_factors"])
        has_spread = np.isin(candidates, ["general", "free", "anchored"])
        shares = weights[..., candidates.index("general")] / (
            weights[..., has_spread].sum(-1) + 1e-9
        )
        shares[:, 0] = 0  # a single row's spread comes from the fitted networks alone
        factors = factors / factor ** shares[..., None]
    knots = np.unique(np.r_[old["bands"], horizon])
    bands = np.minimum(np.searchsorted(old["bands"], knots), len(old["bands"]) - 1)
    return knots, {"weights": weights[..., bands, :], "radius_factors": factors[..., bands, :]}


def _migrate_version_1(settings: Tree, arrays: Tree) -> tuple[Tree, Tree]:
    model, scales = settings["model"], settings["model"]["scales"]
    schema, notes = Schema.from_version_1(
        settings["columns"], settings["notes"], boxes=scales["boxes"]
    )
    schema = dataclasses.replace(schema, interval=scales["interval"])
    scenes = None
    if scales["scenes"] is not None:
        # In a directory, version 1 named a source after its file, and version 2 after its scene.
        scenes = {name: index for index, name in enumerate(scales["scenes"])}
        scenes = {_V1_FILE_SUFFIX.sub("", name): scenes[name] for name in scenes} | scenes
    local = {name: model[name] for name in ("design", "horizon", "history", "modes", "kalman")} | {
        "general_rows": _V2_PRETRAINED_ROWS,
        "tolerance": {"gap": model["longest_gap"]},
        "scales": {name: scales[name] for name in ("interval", "time", "length", "boxes")}
        | {
            "velocity_span": scales["over"],
            "coords": len(schema.coords),
            "interval_range": [scales["interval"] * factor for factor in _V1_INTERVAL_RANGE],
            "speed_range": [0.0, model["jump_limits"][1]],
        },
        "places": {name: scales[name] for name in ("centre", "spread", "low", "high")}
        | {"scenes": scenes, "trusted": scenes and list(scenes), "doubts": False},
        "extras": {},
    }
    network_names = [name for name in ("free", "anchored") if name in arrays["params"]]
    regimes = [arrays["regimes"][name] for name in ("new", "familiar")]
    new_settings = {name: settings[name] for name in ("seed", "validation")} | {
        "version": 2,
        "data": schema.to_dict(),
        "columns": {},
        "notes": notes,
        "local": local,
        "blend": {
            "candidates": ["general", "constant_velocity", "kalman", *network_names],
            "mode_givers": [network_names[int(regime["modes"])] for regime in regimes],
        },
    }
    members = {
        name: _rename_version_1_layers(arrays["params"][name], model["design"])
        for name in network_names
    }
    return new_settings, {"members": members, "blend": _convert_regimes(regimes, len(members))}


def _rename_version_1_layers(params: Tree, design: Tree) -> Tree:
    """Version 1 numbered its linear layers in the order of their creation."""
    layers = ["encoder"] if design["encoder"] == "relu" else []
    layers += ["neighbour_2", "neighbour_1", "interest"] if design["neighbours"] else []
    layers += ["hidden_1", "hidden_2", "hidden_3", "output"]
    names = {f"Linear_{index}": name for index, name in enumerate(layers)}
    return {names.get(old_name, "encoder"): layer for old_name, layer in params.items()}


def _convert_regimes(regimes: list[Tree], network_count: int) -> Tree:
    """Version 1 had one set of weights for each regime, and bands of its own for the radii."""
    bands = np.unique(np.concatenate([regime["calibration"]["horizons"] for regime in regimes]))
    history_group_count, weights, factors = len(blend.HISTORY_GROUP_STARTS), [], []
    for regime in regimes:
        regime_weights = np.r_[0, regime["weights"][: 2 + network_count]]
        weights.append(np.tile(regime_weights, (history_group_count, len(bands), 1)))
        horizons, quantiles = regime["calibration"]["horizons"], regime["calibration"]["quantiles"]
        by_band = np.column_stack([np.interp(bands, horizons, level) for level in quantiles.T])
        factors.append(np.tile(by_band, (history_group_count, 2, 1, 1)))
    return {"bands": bands, "weights": np.array(weights), "radius_factors": np.array(factors)}
