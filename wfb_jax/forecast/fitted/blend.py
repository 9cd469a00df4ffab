"""How a fitted model weights its candidate forecasts, and converts their spreads to radii.

Both depend on the horizon and on a window's group: whether its position is used, how many rows it
has, and whether it moves.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

PRETRAINED, MOTION_NETWORK, ROUTE_NETWORK = "pretrained", "motion", "route"
CONSTANT_VELOCITY, KALMAN = "constant_velocity", "kalman"
HISTORY_GROUP_STARTS = (1, 2, 4)  # the fewest rows of each group of histories
GROUP_SHAPE = (2, len(HISTORY_GROUP_STARTS), 2)
CALIBRATED_LEVELS = np.r_[0.0:100.0, 99.5, 99.9]  # in percent
_MIN_SPREAD_WEIGHT = 1e-9  # so that a blend of baselines alone, which have no spread, has one

Horizons = Float[np.ndarray, "windows horizons"]
Offsets = Float[np.ndarray, "windows horizons coords"]
LogSpreads = Mapping[str, np.ndarray]  # [windows, knots] for each candidate; NaN if unavailable


class Groups(NamedTuple):
    """Each window's index along the axes of `GROUP_SHAPE`."""

    uses_position: np.ndarray
    history_group: np.ndarray
    is_moving: np.ndarray


@dataclasses.dataclass(frozen=True)
class Blend:
    """The weights and radius factors that held-out data gave, at each of `knots`.

    Attributes:
      candidates: the names along the last axis of `weights`.
      mode_networks: the network that gives the modes, without position and with it.
      knots: increasing horizons, up to the fitted one. Values between them are interpolated.
    """

    candidates: Sequence[str]
    mode_networks: Sequence[str]
    knots: Float[np.ndarray, " knots"]
    weights: Float[np.ndarray, "2 3 2 knots candidates"]
    radius_factors: Float[np.ndarray, "2 3 2 knots levels"]

    def list_weighted_candidates(self, groups: Groups) -> list[str]:
        is_weighted = np.asarray(self.weights.any(axis=-2))[groups].any(axis=0)
        return [name for name, flag in zip(self.candidates, is_weighted, strict=True) if flag]

    def mix_offsets(
        self, offsets: Mapping[str, np.ndarray], groups: Groups, horizons: Horizons
    ) -> Offsets:
        """Returns the weighted mean of `offsets`, which may omit candidates without weight."""
        weights = _interpolate_knots(self.weights[groups], self.knots, horizons)
        return np.sum(
            [weights[..., self.candidates.index(name), None] * offsets[name] for name in offsets],
            axis=0,
        )

    def mix_spreads(
        self, log_spreads: LogSpreads, groups: Groups
    ) -> Float[np.ndarray, "windows knots"]:
        """Returns the weighted geometric mean of the available spreads at the knots."""
        values = np.stack(list(log_spreads.values()), axis=-1)
        weights = self.weights[groups][..., [self.candidates.index(name) for name in log_spreads]]
        weights = (weights + _MIN_SPREAD_WEIGHT) * ~np.isnan(values)
        return np.exp(np.nansum(weights * values, axis=-1) / weights.sum(axis=-1))

    def compute_radii(
        self, log_spreads: LogSpreads, groups: Groups, horizons: Horizons, levels: Sequence[float]
    ) -> Float[np.ndarray, "windows horizons levels"]:
        """Returns radii that increase with the level and never decrease with the horizon."""
        level_weights = _compute_hat_weights(CALIBRATED_LEVELS, np.asarray(levels, float))
        factors = (self.radius_factors @ level_weights.T)[groups]
        radii = self.mix_spreads(log_spreads, groups)[..., None] * factors
        return self.interpolate_radii(np.maximum.accumulate(radii, axis=1), horizons)

    def interpolate_radii(
        self, radii: Float[np.ndarray, "windows knots levels"], horizons: Horizons
    ) -> Float[np.ndarray, "windows horizons levels"]:
        """Interpolates in √τ from 0 at τ = 0. Past the last knot, radii grow in proportion to τ."""
        with_origin = np.concatenate([np.zeros_like(radii[:, :1]), radii], axis=1)
        values = _interpolate_knots(with_origin, np.sqrt(np.r_[0, self.knots]), np.sqrt(horizons))
        return values * np.maximum(horizons / self.knots[-1], 1)[..., None]


def _interpolate_knots(
    values: Float[np.ndarray, "windows knots size"], knots: np.ndarray, points: Horizons
) -> Float[np.ndarray, "windows horizons size"]:
    return _compute_hat_weights(knots, points) @ values


def _compute_hat_weights(knots: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Returns each knot's weight in a linear interpolation at `points`, along a new last axis."""
    indices = np.arange(len(knots))
    return np.maximum(1 - np.abs(np.interp(points, knots, indices)[..., None] - indices), 0)
