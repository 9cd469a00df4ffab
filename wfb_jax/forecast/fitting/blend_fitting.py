"""Fits blend weights on held-out windows, shrunk toward the pretrained model, and calibrates."""

import dataclasses
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from wfb_jax.forecast.fitted import blend as blending
from wfb_jax.forecast.fitted.blend import GROUP_SHAPE, PRETRAINED, ROUTE_NETWORK, Blend, Groups
from wfb_jax.forecast.fitting.calibration import compute_radius_factors
from wfb_jax.metrics import compute_norms

MAX_BAND_COUNT = 7  # each band of horizons ends at twice the end of the one before
MIN_BAND_TARGETS = 40
MIN_POSITION_WINDOWS = 10  # with fewer held-out windows in the trained scene, position is unused
MAX_SOLVER_TARGETS, SOLVER_ITERATIONS = 3000, 6
MIN_WEIGHT = 0.03  # a smaller weight is not worth computing its candidate
# On a new track, the gain may differ by this share of the error, however steady it was so far.
TRACK_GAIN_DEVIATION = 0.12
SHRINKAGE_EXPONENT = 4  # a gain of one standard error gets no weight, and a gain of two 94%


class ValidationForecasts(NamedTuple):
    """Held-out windows and each candidate's forecasts. Every array has a row for each window."""

    errors: dict[str, np.ndarray]  # [targets, coords] forecast less truth; NaN at padding
    log_spreads: dict[str, np.ndarray]  # [knots]
    best_mode_errors: dict[str, np.ndarray]  # for each network, if it has several modes
    groups: Groups
    horizons: np.ndarray  # [targets] 0 at padding
    track: np.ndarray
    is_truncated: np.ndarray  # whether the window's history was shortened artificially

    def select(self, index: np.ndarray) -> "ValidationForecasts":
        return jax.tree.map(lambda values: values[index], self)


class HorizonBands(NamedTuple):
    edges: np.ndarray  # between consecutive bands
    knots: np.ndarray  # each band's median horizon, then the fitted horizon if that is later


def compute_bands(horizons: Float[np.ndarray, "windows targets"], horizon: float) -> HorizonBands:
    sorted_horizons, edges = np.sort(horizons[horizons > 0]), list[float]()
    end = len(sorted_horizons)
    for edge in 1.001 * horizon / 2.0 ** np.arange(1, MAX_BAND_COUNT):  # just above round horizons
        start = int(np.searchsorted(sorted_horizons, edge))
        if min(start, end - start) >= MIN_BAND_TARGETS:
            edges, end = [edge, *edges], start
    bands = np.split(sorted_horizons, np.searchsorted(sorted_horizons, edges))
    knots = [np.median(band) for band in bands]
    return HorizonBands(np.array(edges), np.array(knots + [horizon] * int(knots[-1] < horizon)))


def fit_blend(forecasts: ValidationForecasts, bands: HorizonBands) -> Blend:
    """Returns the weights and radius factors for each group of windows and band of horizons."""
    names, shape = list(forecasts.errors), (*GROUP_SHAPE, len(bands.knots))
    weights = np.zeros((*shape, len(names)))
    factors = np.zeros((*shape, len(blending.CALIBRATED_LEVELS)))
    blend, mode_networks = Blend(names, [], bands.knots, weights, factors), list[str]()
    for uses_position in (0, 1):
        # All windows show how to forecast without position; those in the scene also how with it.
        subset = forecasts.select(forecasts.groups.uses_position >= uses_position)
        if uses_position and (
            len(subset.track) < MIN_POSITION_WINDOWS or ROUTE_NETWORK not in names
        ):
            weights[1], factors[1] = weights[0], factors[0]
            return dataclasses.replace(blend, mode_networks=2 * mode_networks)
        subset.groups.uses_position[:] = uses_position
        allowed = [name for name in names if uses_position or name != ROUTE_NETWORK]
        mode_errors = {x: e.mean() for x, e in subset.best_mode_errors.items() if x in allowed}
        mode_networks.append(
            min(mode_errors, key=mode_errors.__getitem__, default=blending.MOTION_NETWORK)
        )
        for history_group, is_moving in np.ndindex(GROUP_SHAPE[1:]):
            groups, index = subset.groups, (uses_position, history_group, is_moving)
            group = subset.select(
                (groups.history_group == history_group) & (groups.is_moving == is_moving)
            )
            band_indices = np.where(
                group.horizons > 0, np.searchsorted(bands.edges, group.horizons), -1
            )
            masks = [band_indices == min(i, len(bands.edges)) for i in range(len(bands.knots))]
            columns = [names.index(name) for name in allowed]
            weights[index][:, columns] = [_fit_weights(group, mask, allowed) for mask in masks]
            factors[index] = _calibrate_group(blend, group, masks)
    return dataclasses.replace(blend, mode_networks=mode_networks)


def _fit_weights(
    group: ValidationForecasts, mask: np.ndarray, names: list[str]
) -> Float[np.ndarray, " candidates"]:
    """Returns the best weights, shrunk toward the pretrained model by the error of their gain."""
    prior = np.array([name == PRETRAINED for name in names], float)
    errors = np.stack([group.errors[name][mask] for name in names])
    baseline_errors = compute_norms(errors[names.index(PRETRAINED)])
    if not baseline_errors.any():
        return prior
    best = solve_convex_weights(errors[:, :: errors.shape[1] // MAX_SOLVER_TARGETS + 1])
    gains = baseline_errors - compute_norms(np.tensordot(best, errors, axes=1))
    if gains.sum() <= 0:
        return prior
    track = np.broadcast_to(group.track[:, None], mask.shape)[mask]
    track_gains, track_errors = np.bincount(track, gains), np.bincount(track, baseline_errors)
    residuals = track_gains - track_errors * gains.sum() / baseline_errors.sum()
    standard_error = np.linalg.norm([residuals, TRACK_GAIN_DEVIATION * track_errors])
    shrinkage = min(standard_error / gains.sum(), 1) ** SHRINKAGE_EXPONENT
    weights = (1 - shrinkage) * best + shrinkage * prior
    weights[weights < MIN_WEIGHT] = 0
    return weights / weights.sum()


def solve_convex_weights(
    errors: Float[np.ndarray, "candidates targets coords"],
) -> Float[np.ndarray, " candidates"]:
    """Returns the convex weights whose combination of `errors` has the least mean norm.

    It uses iteratively reweighted least squares. In each step, the non-negative solution of
    [errors; 1ᵀ]·w = [0; 1] is a multiple of the least-squares solution whose sum is 1.
    """
    from scipy.optimize import nnls  # slow to import, and only a fit needs it

    mean_errors = compute_norms(errors).mean(axis=1)
    weights = np.eye(len(errors))[mean_errors.argmin()]
    if not mean_errors.min():
        return weights
    errors = errors / mean_errors.min()
    for _ in range(SOLVER_ITERATIONS):
        norms = compute_norms(np.tensordot(weights, errors, axes=1)) + 1e-2
        matrix = (errors / np.sqrt(norms * len(norms))[None, :, None]).reshape(len(errors), -1).T
        matrix = np.vstack([matrix, np.ones(len(errors))])
        solution = nnls(matrix, np.r_[np.zeros(len(matrix) - 1), 1])[0]
        weights = solution / solution.sum()
    return weights


def _calibrate_group(
    blend: Blend, group: ValidationForecasts, masks: list[np.ndarray]
) -> Float[np.ndarray, "knots levels"]:
    """Returns radius factors that cover both the real and the truncated histories of `group`.

    Either may be harder: a track's first rows are often faster than a random row, and a feed that
    starts in mid-scene has no such first rows.
    """
    errors = compute_norms(blend.mix_offsets(group.errors, group.groups, group.horizons))
    spreads = blend.mix_spreads(group.log_spreads, group.groups)[..., None]
    spreads = blend.interpolate_radii(spreads, group.horizons)[..., 0]

    def compute_factors(mask: np.ndarray) -> np.ndarray:
        track_count = len(np.unique(group.track[mask.any(axis=1)]))
        return compute_radius_factors(errors[mask] / spreads[mask], track_count)

    factors = []
    for mask in masks:
        real_mask = mask & ~group.is_truncated[:, None]
        has_both = MIN_BAND_TARGETS <= real_mask.sum() < mask.sum()
        factors.append(
            np.maximum(compute_factors(mask), compute_factors(real_mask) if has_both else 0)
        )
    return np.array(factors)
