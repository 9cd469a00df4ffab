"""The forward pass of the pretrained network, from windows to curves to forecasts.

1. A small network gives each row's probability of being an inlier. Improbable rows are set aside.
2. A residual network reads the other rows. At each horizon knot it mixes simple motions, adds a
   correction, and gives the radii. Each mode is a deviation from that forecast.
"""

from typing import Any

import numpy as np
from jaxtyping import Float

from wfb_jax.forecast.network import features
from wfb_jax.forecast.network.arrays import (
    RESOLUTION,
    Tensor,
    compute_lengths,
    compute_sigmoid,
    compute_softmax,
    contract_batches,
    get_namespace,
    materialize_arrays,
    multiply_complex,
    stop_gradient,
)
from wfb_jax.forecast.network.curves import (
    HORIZON_KNOTS,
    LEVEL_KNOTS,
    Curves,
    PlaneForecast,
    compute_segment_fractions,
    interpolate_curves,
)
from wfb_jax.forecast.network.motions import MOTION_COUNT, Motions, fit_motions
from wfb_jax.forecast.network.window import Rows, Windows, normalize_windows, select_rows

MODE_COUNT = 6
INLIER_WIDTH = 16
_KNOT_COUNT = len(HORIZON_KNOTS)
_KNOT_OUTPUT_COUNT = MOTION_COUNT + 2 + len(LEVEL_KNOTS)
_KNOTS = HORIZON_KNOTS[None, :, None]
_KNOT_SUMS = np.tri(_KNOT_COUNT, dtype=np.float32)[None]  # a cumulative sum, as a product
# A mode's deviation is a combination of these functions of the knot.
_MODE_BASIS = np.vander(np.linspace(-1, 1, _KNOT_COUNT), 3).astype(np.float32)
_MODE_OUTPUT_COUNT = MOTION_COUNT + 2 * _MODE_BASIS.shape[1] + 2
_INITIAL_INLIER_LOGIT = 4.0  # an untrained network keeps every row
_MAX_LOG_RADIUS = 25.0  # in the window's unit of length, so that no radius overflows float32
_LOGIT_GAIN = 3.0  # logits and log radii span about ten, and outputs start near zero

Params = dict[str, Any]


def describe_layers(*, width: int, depth: int) -> Params:
    """Returns the tree of layers, with each one's outputs, inputs and gain at initialisation."""
    return {
        "inlier_input": (INLIER_WIDTH, features.INLIER_FEATURE_COUNT, 1.0),
        "inlier_hidden": (INLIER_WIDTH, INLIER_WIDTH, 1.0),
        "inlier_output": (1, INLIER_WIDTH, 0.1),
        "input": (width, features.MOTION_FEATURE_COUNT, 1.0),
        "blocks": [{"input": (width, width, 1.0), "output": (width, width, 0.3)}] * depth,
        "output": (_KNOT_OUTPUT_COUNT * _KNOT_COUNT, width, 0.02),
        "modes": (_MODE_OUTPUT_COUNT * MODE_COUNT, width, 0.2),
    }


def forecast_windows(
    params: Params,
    windows: Windows,
    horizons: Float[Tensor, "horizons batch"],
    level_weights: Float[Tensor, "levels level_knots"],
    with_modes: bool,
) -> PlaneForecast:
    """Evaluates the network's curves at `horizons`, and at the levels of `level_weights`."""
    xp, mask = get_namespace(windows.times), windows.mask
    curves = compute_curves(params, windows, with_modes=with_modes)
    fractions = compute_segment_fractions(curves, horizons)
    log_increments = contract_batches(level_weights[..., None], curves.log_radius_increments)
    forecast = PlaneForecast(
        positions=interpolate_curves(curves.positions, fractions),
        radii=contract_batches(xp.exp(log_increments), fractions),
        inlier_probabilities=xp.where(mask & mask[-2:-1], compute_sigmoid(curves.inlier_logits), 1),
    )
    if not with_modes:
        return forecast
    return forecast._replace(
        mode_positions=interpolate_curves(curves.mode_positions, fractions).swapaxes(1, 2),
        mode_probabilities=compute_softmax(curves.mode_logits),
    )


def compute_curves(params: Params, windows: Windows, *, with_modes: bool) -> Curves:
    xp = get_namespace(windows.times)
    all_rows, time_units, length_units = normalize_windows(windows)
    inlier_logits = _compute_inlier_logits(params, all_rows)
    logits = xp.where(all_rows.mask > 0, stop_gradient(inlier_logits), -np.inf)
    # The most probable row always stays.
    is_kept = logits >= xp.minimum(logits.max(axis=0, keepdims=True), 0)

    # The second stage has its own origin, unit of length and heading, all from the inliers.
    rows, origins, step_lengths = select_rows(all_rows, is_kept)
    step_lengths = xp.where(step_lengths > 0, step_lengths, RESOLUTION)
    last_fix = (all_rows.positions[:, -1:] - origins) / step_lengths[None, None]
    heading = _estimate_heading(rows, last_fix)
    inverse_heading = heading * np.array([[1], [-1]], np.float32)
    rows = rows._replace(
        positions=multiply_complex(rows.positions, inverse_heading),
        steps=multiply_complex(rows.steps, inverse_heading),
    )
    motions = fit_motions(rows, multiply_complex(last_fix, inverse_heading))

    has_moved = length_units > 0
    hidden = _compute_hidden(
        params,
        features.compute_motion_features(
            rows, motions, xp.where(all_rows.mask > 0, logits, np.inf), has_moved.astype(np.float32)
        ),
    )
    outputs = _apply_dense(params["output"], hidden).reshape(_KNOT_OUTPUT_COUNT, _KNOT_COUNT, -1)
    log_increments = _compute_log_radius_increments(outputs[MOTION_COUNT + 2 :])
    # Corrections are in units of the forecast's own error, so they suit steady and erratic tracks.
    radii = _KNOT_SUMS @ xp.exp(stop_gradient(log_increments[:2]))
    starts, velocities = _mix_motions(motions, outputs[:MOTION_COUNT])
    offsets = starts + velocities * _KNOTS + outputs[MOTION_COUNT : MOTION_COUNT + 2] * radii[:1]

    origins = origins * length_units[None, None]
    origins = xp.where(has_moved[None, None], origins, windows.positions[:, -1:])
    units = step_lengths * length_units
    radius_units = xp.where(has_moved, units, windows.prior_speeds * time_units)
    # This factor is added after training, because real tracks are harder than simulated ones.
    radius_units = radius_units * params.get("radius_scale", 1.0)
    curves = Curves(
        time_units=time_units,
        positions=origins + multiply_complex(offsets, heading * units[None]),
        log_radius_increments=log_increments + xp.log(radius_units)[None, None],
        inlier_logits=inlier_logits,
    )
    if not with_modes:
        return curves

    mode_offsets, mode_logits = _compute_modes(params, hidden, motions, offsets, radii[1])
    flat_offsets = mode_offsets.reshape(2, MODE_COUNT * _KNOT_COUNT, -1)
    mode_positions = origins + multiply_complex(flat_offsets, heading * units[None])
    return curves._replace(
        mode_positions=mode_positions.reshape(mode_offsets.shape), mode_logits=mode_logits
    )


def _compute_inlier_logits(params: Params, rows: Rows) -> Float[Tensor, "rows batch"]:
    xp = get_namespace(rows.ages)
    inputs = features.compute_inlier_features(rows).reshape(features.INLIER_FEATURE_COUNT, -1)
    hidden = xp.maximum(_apply_dense(params["inlier_input"], inputs), 0)
    hidden += xp.maximum(_apply_dense(params["inlier_hidden"], hidden), 0)
    outputs = _apply_dense(params["inlier_output"], hidden).reshape(rows.ages.shape)
    return _INITIAL_INLIER_LOGIT + _LOGIT_GAIN * outputs


def _estimate_heading(rows: Rows, last_fix: Float[Tensor, "2 1 batch"]) -> Float[Tensor, "2 batch"]:
    """Returns the direction of the latest steps; for a standing track, of whatever else moved."""
    xp, positions = get_namespace(last_fix), rows.positions
    fallback = last_fix[:, 0] - positions.sum(axis=1)
    fallback = fallback * (RESOLUTION / (1 + compute_lengths(fallback)))[None]
    direction = fallback - positions[:, -4:].sum(axis=1)
    lengths = compute_lengths(direction)[None]
    return xp.where(
        lengths > 0, direction / xp.maximum(lengths, 1e-30), np.array([[1], [0]], np.float32)
    )


def _compute_hidden(
    params: Params, inputs: Float[Tensor, "features batch"]
) -> Float[Tensor, "width batch"]:
    hidden = _apply_dense(params["input"], inputs)
    for block in params["blocks"]:
        hidden += _apply_dense(block["output"], _apply_silu(_apply_dense(block["input"], hidden)))
    return _apply_silu(hidden)


def _compute_modes(
    params: Params,
    hidden: Float[Tensor, "width batch"],
    motions: Motions,
    offsets: Float[Tensor, "2 knots batch"],
    radii: Float[Tensor, "knots batch"],
) -> tuple[Float[Tensor, "2 modes knots batch"], Float[Tensor, "modes batch"]]:
    """Each mode blends the forecast with a motion of its own, and deviates as the radius grows."""
    outputs = _apply_dense(params["modes"], hidden).reshape(_MODE_OUTPUT_COUNT, MODE_COUNT, -1)
    outputs, offsets = materialize_arrays(outputs), materialize_arrays(offsets)
    starts, velocities = _mix_motions(motions, outputs[:MOTION_COUNT])
    own_offsets = starts[:, :, None] + velocities[:, :, None] * _KNOTS[None]
    gates = materialize_arrays(compute_sigmoid(_LOGIT_GAIN * (outputs[-2] - 1)))[None, :, None]
    coefficients = outputs[MOTION_COUNT:-2].reshape(2, _MODE_BASIS.shape[1], MODE_COUNT, -1)
    deviations = _MODE_BASIS[None, None] @ coefficients.swapaxes(1, 2)
    blended = offsets[:, None] + gates * (own_offsets - offsets[:, None])
    return blended + deviations * (radii - radii[:1])[None, None], outputs[-1]


def _mix_motions(
    motions: Motions, outputs: Float[Tensor, "motions mixtures batch"]
) -> tuple[Float[Tensor, "2 mixtures batch"], Float[Tensor, "2 mixtures batch"]]:
    """Returns the start and the velocity of each mixture."""
    lines = get_namespace(outputs).concatenate([motions.starts, motions.velocities])
    mixed = contract_batches(lines, compute_softmax(materialize_arrays(_LOGIT_GAIN * outputs)))
    return mixed[:2], mixed[2:]


def _compute_log_radius_increments(
    outputs: Float[Tensor, "levels knots batch"],
) -> Float[Tensor, "levels knots batch"]:
    """The first of `outputs` sets the median, and each other the positive gap to the next level."""
    xp = get_namespace(outputs)
    values = [_LOGIT_GAIN * outputs[0] + np.log(0.2 * _KNOTS[0] + 0.1)]
    for gaps in outputs[1:] + xp.sqrt(outputs[1:] ** 2 + 0.25) + 0.02:
        values.append(values[-1] + gaps)
    stacked = xp.asarray(values)
    return stacked / xp.sqrt(1 + (stacked / _MAX_LOG_RADIUS) ** 2)  # increasing, and bounded


def _apply_dense(layer: Params, inputs: Float[Tensor, "inputs count"]) -> Tensor:
    outputs = layer["weight"] @ inputs
    outputs += layer["bias"][:, None]
    return outputs


def _apply_silu(values: Tensor) -> Tensor:
    return values * compute_sigmoid(values)
