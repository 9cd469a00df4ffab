"""The candidate forecasts that a fitted model blends, for one chunk of origins."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from wfb_jax.baselines import KalmanFilter, predict_constant_velocity
from wfb_jax.forecast.fitted import inputs, readout
from wfb_jax.forecast.fitted.blend import (
    CONSTANT_VELOCITY,
    HISTORY_GROUP_STARTS,
    KALMAN,
    MOTION_NETWORK,
    PRETRAINED,
    Groups,
    Horizons,
    LogSpreads,
    Offsets,
)
from wfb_jax.forecast.fitted.neighbours import find_neighbour_rows
from wfb_jax.forecast.fitted.network import TrainedNetwork
from wfb_jax.forecast.fitted.window import Window
from wfb_jax.forecast.models.interface import ForecastQuery, Forecasts, Selection
from wfb_jax.forecast.models.pretrained import PretrainedModel
from wfb_jax.forecast.windows.history import RECENT_ROW_COUNT, select_history_rows
from wfb_jax.forecast.windows.offsets import compute_offsets

SPREAD_LEVEL = 90.0  # every candidate's spread estimates the radius at this level
MIN_SPREAD = 1e-6  # of the unit of length; keeps the log of an exact forecast's radius finite


@dataclasses.dataclass(frozen=True)
class Components:
    """Everything that produces a candidate forecast.

    Attributes:
      limits_history: whether the pretrained model also reads only `input_spec.history` rows.
    """

    input_spec: inputs.InputSpec
    pretrained: PretrainedModel
    networks: Mapping[str, TrainedNetwork]
    kalman: KalmanFilter
    limits_history: bool


class PreparedQuery:
    """A query with the lookups that involve all of its tracks.

    Args:
      scenes: the index of each origin's trained scene; negative for none.
    """

    def __init__(
        self, components: Components, query: ForecastQuery, scenes: Int[np.ndarray, " origins"]
    ):
        spec, tracks, origins = components.input_spec, query.tracks, query.origins
        if components.limits_history:
            origins = inputs.truncate_history(tracks, origins, spec.history)
        self.components, self.scenes = components, scenes
        self.origin_indices = np.arange(len(scenes))
        self.query = dataclasses.replace(query, origins=origins)
        self.predict_pretrained = components.pretrained.create_predictor(self.query)
        self.neighbours = find_neighbour_rows(tracks, origins, spec.scales, spec.neighbour_count)


class WindowStatus(NamedTuple):
    """What a fitted model needs to know about each window beside its forecasts."""

    groups: Groups
    is_out_of_range: np.ndarray  # [origins] the interval or speed is unlike the training data's
    skips_latest_row: np.ndarray  # [origins] the pretrained model flagged the origin's own row


class Candidates:
    """Computes each candidate on demand, as offsets from each origin's latest row.

    Args:
      knots: the horizons at which to compute spreads; empty if no radius is needed.
      keeps_latest_row: read the latest row even if the pretrained model flags it as a bad fix.
    """

    def __init__(
        self,
        prepared: PreparedQuery,
        chunk: Selection,
        horizons: Horizons,
        knots: Float[np.ndarray, " knots"],
        levels: Sequence[float] = (),
        keeps_latest_row: bool = False,
    ):
        self._components, self._spec = prepared.components, prepared.components.input_spec
        self._tracks, origins = prepared.query.tracks, prepared.query.origins.select(chunk)
        self._coefficients: dict[str, readout.Coefficients] = {}

        count, horizon_count = horizons.shape
        knot_horizons = np.broadcast_to(knots, (count, len(knots)))
        forecasts = prepared.predict_pretrained(
            chunk, np.hstack([horizons, knot_horizons]), [*levels, SPREAD_LEVEL], False
        )
        self._pretrained_spreads = forecasts.radii[:, horizon_count:, -1]
        self.pretrained = Forecasts(
            forecasts.offsets[:, :horizon_count],
            forecasts.radii[:, :horizon_count, :-1],
            forecasts.notes[:, :horizon_count],
        )

        rows = inputs.select_candidate_rows(self._tracks, origins, self._spec.history)
        is_inlier, recent = np.ones(rows.shape, bool), np.s_[:, -RECENT_ROW_COUNT:]
        is_inlier[recent] = forecasts.inlier_probabilities[recent] >= inputs.MIN_INLIER_PROBABILITY
        is_inlier[:, -1] |= keeps_latest_row
        self._history = self._spec.build_history(self._tracks, rows, is_inlier)
        self._windows, uses_position = self._build_windows(prepared, chunk)
        start_rows = self._history.rows[:, -1:]
        self._start_offsets = compute_offsets(self._tracks, origins.rows, start_rows)
        delays = self._tracks.t[origins.rows, None] - self._tracks.t[start_rows]
        self._horizons, self._knots = horizons + delays, knot_horizons + delays

        row_counts = 1 + (self._history.intervals > 0).sum(axis=1)
        intervals = np.diff(self._tracks.t[rows[:, -self._spec.history :]], axis=1)
        is_moving, is_out_of_range = self._spec.scales.classify_windows(self._history, intervals)
        history_group = np.searchsorted(HISTORY_GROUP_STARTS, row_counts, side="right") - 1
        groups = Groups(uses_position.astype(int), history_group, is_moving.astype(int))
        self.status = WindowStatus(groups, is_out_of_range, delays[:, 0] > 0)

    def compute_offsets(self, name: str) -> Offsets:
        if name == PRETRAINED:
            return self.pretrained.offsets
        if name in (CONSTANT_VELOCITY, KALMAN):
            baseline = self._components.kalman if name == KALMAN else predict_constant_velocity
            _, past, intervals = self._history
            return self._start_offsets + baseline(past, intervals, self._horizons)
        return self._evaluate_paths(self._get_coefficients(name).point[..., None])[:, 0]

    def compute_log_spreads(self, names: Sequence[str]) -> LogSpreads:
        """Returns the log spreads at the knots of the candidates in `names` that have one.

        A single row has no scale of its own, so its spread comes from the fitted networks alone.
        """
        scales, is_single_row = self._spec.scales, self.status.groups.history_group == 0
        spreads = np.maximum(self._pretrained_spreads, MIN_SPREAD * scales.length)
        is_available = np.isfinite(spreads) & ~is_single_row[:, None]
        log_spreads = {PRETRAINED: np.where(is_available, np.log(spreads), np.nan)}
        for name in self._components.networks:
            if name in names or (name == MOTION_NETWORK and not is_available.all()):
                coefficients = self._get_coefficients(name).spread.T[..., None]
                log_spread = readout.compute_log_spread(
                    coefficients, self._knots / scales.time, np.log
                )
                log_spreads[name] = log_spread + np.log(scales.length)
        return log_spreads

    def compute_modes(
        self, name: str
    ) -> tuple[
        Float[np.ndarray, "windows modes horizons coords"], Float[np.ndarray, "windows modes"]
    ]:
        """Returns the modes of a network and their probabilities, most probable first."""
        coefficients = self._get_coefficients(name)
        order = np.argsort(-coefficients.logits, axis=1, kind="stable")
        logits = np.take_along_axis(coefficients.logits, order, axis=1).astype(np.float64)
        weights = np.exp(logits - logits[:, :1])
        paths = np.take_along_axis(coefficients.modes, order[:, None, None], axis=-1)
        return self._evaluate_paths(paths), weights / weights.sum(axis=1, keepdims=True)

    def _build_windows(
        self, prepared: PreparedQuery, chunk: Selection
    ) -> tuple[Window, Bool[np.ndarray, " windows"]]:
        query = prepared.query
        return self._spec.build_windows(
            self._tracks,
            self._history,
            window_rows=select_history_rows(
                self._tracks, query.origins.select(chunk), query.window_lags
            ),
            neighbours=prepared.neighbours[chunk],
            scenes=prepared.scenes[chunk],
        )

    def _get_coefficients(self, name: str) -> readout.Coefficients:
        if name not in self._coefficients:
            self._coefficients[name] = self._components.networks[name].predict_coefficients(
                self._windows
            )
        return self._coefficients[name]

    def _evaluate_paths(
        self, amplitudes: Float[np.ndarray, "windows axes terms paths"]
    ) -> Float[np.ndarray, "windows paths horizons coords"]:
        coord_count = self._start_offsets.shape[-1]
        amplitudes = self._spec.scales.from_network_axes(
            amplitudes.transpose(0, 3, 2, 1), coord_count
        )
        offsets = self._basis[:, None] @ amplitudes
        if self.status.skips_latest_row.any():
            offsets += self._start_offsets[:, None]
        return offsets

    @functools.cached_property
    def _basis(self) -> Float[np.ndarray, "windows horizons terms"]:
        horizons = (self._horizons / self._spec.scales.time).astype(np.float32)
        return np.stack(readout.compute_basis(horizons, np.cos), axis=-1).astype(np.float64)
