"""Applies the planar network to tracks with any coordinates.

The first two coordinates are one plane, and every other coordinate is a plane with one axis. Boxes
are two planes, centre and size. Modes differ only in the first plane.
"""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import Float

from wfb_jax.forecast.models.interface import Forecasts, Note
from wfb_jax.forecast.network.curves import PlaneForecast
from wfb_jax.forecast.network.window import Windows

NOTED_ROW_COUNT = 4  # an outlier among so many latest rows sets the note "skipped a fix"
# From corners to centre and size, both scaled so that the matrix is a rotation and keeps distances.
BOX_AXES = np.array([[1, 0, -1, 0], [0, 1, 0, -1], [1, 0, 1, 0], [0, 1, 0, 1]]) / 2**0.5
_SIZE_ROUNDING = 1e-9  # of a box's size; the subtraction of its corners leaves smaller errors

Offsets = Float[np.ndarray, "origins rows coords"]
Horizons = Float[np.ndarray, "origins horizons"]


@dataclasses.dataclass(frozen=True)
class PlanarForecaster:
    """Forecasts offsets that are observed at `times`.

    Attributes:
      run_network: a function of `network.execution`, with its parameters bound.
      priors: the speed and the interval for a window without a scale; NaN gives infinite radii.
    """

    run_network: Callable[..., PlaneForecast]
    times: Float[np.ndarray, "origins rows"]
    priors: Float[np.ndarray, "origins 2"]
    levels: Sequence[float]

    def forecast_points(
        self, offsets: Offsets, horizons: Horizons, *, ground_count: int, with_modes: bool
    ) -> Forecasts:
        """Only the first `ground_count` coordinates count in the radii."""
        forecasts = self._forecast_plane(offsets[..., :2], horizons, with_modes)
        for axis in range(2, offsets.shape[-1]):
            other = self._forecast_plane(offsets[..., axis : axis + 1], horizons, False)
            if axis < ground_count:
                forecasts = _join_uncertainty(forecasts, other, offsets[..., : axis + 1], axis)
            forecasts = _append_coords(forecasts, other)
        return forecasts

    def forecast_boxes(
        self,
        corner_offsets: Offsets,
        horizons: Horizons,
        *,
        sizes: Float[np.ndarray, "origins 2"],
        with_modes: bool,
    ) -> Forecasts:
        """`sizes` are those of the last rows, along `BOX_AXES`."""
        offsets, sizes = corner_offsets @ BOX_AXES, sizes[:, None]
        offsets[np.abs(offsets) < _SIZE_ROUNDING * np.tile(np.abs(sizes), 2)] = 0
        forecasts = self._forecast_plane(offsets[..., :2], horizons, with_modes)
        # The horizon 0 gives the present size, which differs from that of a bad last fix.
        other = self._forecast_plane(offsets[..., 2:], np.pad(horizons, ((0, 0), (1, 0))), False)
        present_sizes, future_sizes = np.split(sizes + other.offsets, [1], axis=1)
        present_sizes = np.where(present_sizes > 0, present_sizes, sizes)
        other = other._replace(
            offsets=_compute_positive_sizes(present_sizes, future_sizes) - sizes,
            radii=other.radii[:, 1:],
            notes=other.notes[:, 1:],
        )
        forecasts = _append_coords(_join_uncertainty(forecasts, other, offsets, 2), other)
        return forecasts._replace(
            offsets=forecasts.offsets @ BOX_AXES.T,
            mode_offsets=forecasts.mode_offsets @ BOX_AXES.T if with_modes else None,
        )

    def _forecast_plane(self, offsets: Offsets, horizons: Horizons, with_modes: bool) -> Forecasts:
        count, row_count, axis_count = offsets.shape
        # Float32 keeps the precision of the steps if it counts from an inlier: here the median of
        # the last three rows, of which the last is at zero.
        second, third = offsets.T[:, -2:-1], offsets.T[:, -3:-2]
        centres = np.minimum(np.maximum(np.minimum(second, third), 0), np.maximum(second, third))
        positions = np.zeros((2, row_count, count), np.float32)
        np.subtract(offsets.T, centres, out=positions[:axis_count], casting="same_kind")
        is_unknown = np.isnan(self.priors)
        priors = np.where(is_unknown, 1, self.priors).T.astype(np.float32)
        windows = Windows(self.times.T.astype(np.float32, order="C"), positions, *priors)
        network_horizons = horizons.T.astype(np.float32, order="C")
        plane = self.run_network(windows, network_horizons, self.levels, with_modes)

        radii = np.where(is_unknown[:, 0], np.inf, plane.radii.astype(np.float64))
        has_skipped = plane.inlier_probabilities[-NOTED_ROW_COUNT:].min(axis=0) < 0.5
        notes = Note.ONE_ROW.value * (self.times[:, -2] == 0) | Note.SKIPPED_FIX.value * has_skipped
        forecasts = Forecasts(
            offsets=(centres + plane.positions[:axis_count]).T,
            radii=radii.T,
            notes=notes.astype(np.uint8)[:, None].repeat(horizons.shape[1], axis=1),
            inlier_probabilities=plane.inlier_probabilities.T,
        )
        if not with_modes:
            return forecasts

        # Flat indices into the axes [modes, origins], most probable first.
        order = np.argsort(-plane.mode_probabilities, axis=0, kind="stable") * count + np.arange(
            count
        )
        probabilities = plane.mode_probabilities.take(order).astype(np.float64)
        modes = plane.mode_positions.reshape(2, horizons.shape[1], order.size).take(order, axis=2)
        return forecasts._replace(
            mode_offsets=(centres[:, None] + modes[:axis_count]).T,
            mode_probabilities=(probabilities / probabilities.sum(axis=0)).T,
        )


def _append_coords(forecasts: Forecasts, other: Forecasts) -> Forecasts:
    """Appends the coordinates of `other` to the forecast and to each of its modes."""
    modes = forecasts.mode_offsets
    if modes is not None:
        modes = np.concatenate([modes, other.offsets[:, None].repeat(modes.shape[1], 1)], axis=-1)
    return forecasts._replace(
        offsets=np.concatenate([forecasts.offsets, other.offsets], axis=-1),
        notes=forecasts.notes | other.notes,
        mode_offsets=modes,
    )


def _join_uncertainty(
    forecasts: Forecasts, other: Forecasts, offsets: Offsets, first_other_axis: int
) -> Forecasts:
    """Adds the radii in quadrature. A plane that never moved adds nothing beside one that did."""
    has_moved, other_has_moved = (
        part.any(axis=(1, 2), keepdims=True) for part in np.split(offsets, [first_other_axis], -1)
    )
    radii = np.where(has_moved | ~other_has_moved, forecasts.radii, 0)
    return forecasts._replace(
        radii=np.hypot(radii, np.where(other_has_moved, other.radii, 0)),
        inlier_probabilities=np.minimum(forecasts.inlier_probabilities, other.inlier_probabilities),
    )


def _compute_positive_sizes(present_sizes: np.ndarray, future_sizes: np.ndarray) -> np.ndarray:
    """Makes a shrinking size fall as 1 / distance, like that of an object that recedes steadily."""
    decreases = np.maximum(present_sizes - future_sizes, 0)
    shrunk_sizes = present_sizes**2 / np.where(present_sizes > 0, present_sizes + decreases, np.inf)
    return np.where(decreases > 0, shrunk_sizes, future_sizes)
