"""The fitted model: the blend of its candidates, with the pretrained model as a fallback."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import Bool, Int

from wfb_jax.baselines import KalmanFilter
from wfb_jax.forecast.arguments import TIME_TOLERANCE_FACTOR
from wfb_jax.forecast.fitted import scene_trial
from wfb_jax.forecast.fitted.blend import PRETRAINED, ROUTE_NETWORK, Blend, Horizons
from wfb_jax.forecast.fitted.candidates import Candidates, Components, PreparedQuery
from wfb_jax.forecast.fitted.scenes import NEW_SCENE, UNVERIFIED_SCENE, list_sources
from wfb_jax.forecast.models.interface import ForecastQuery, Forecasts, Note, Predictor, Selection
from wfb_jax.tracks.table import DEFAULT_SOURCE

# A silent track's forecast may end past the fitted horizon. The pretrained model's share of the
# forecast then rises from 0 at the fitted horizon to 1 at this multiple of it.
FALLBACK_HORIZON_FACTOR = 2.0
MIN_BOX_SIZE_FRACTION = 0.05  # of a box's latest size

Modes = tuple[np.ndarray, np.ndarray]  # `Forecasts.mode_offsets` and `mode_probabilities`


@dataclasses.dataclass(frozen=True)
class FittedModel:
    """Implements `models.interface.Model`."""

    components: Components
    blend: Blend
    horizon: float
    mode_count: int

    @property
    def history(self) -> int:
        return self.components.input_spec.history

    @property
    def parameter_count(self) -> int:
        return sum(network.parameter_count for network in self.components.networks.values())

    @property
    def feature_names(self) -> Sequence[str]:
        return self.components.input_spec.feature_encoder.column_names

    @property
    def kalman(self) -> KalmanFilter:
        return self.components.kalman

    def check_features(self, extras: Mapping[str, np.ndarray]) -> None:
        self.components.input_spec.feature_encoder.check_columns(extras)

    def create_predictor(self, query: ForecastQuery) -> Predictor:
        prepared = PreparedQuery(self.components, query, self._resolve_scenes(query))
        return functools.partial(self._predict_chunk, prepared)

    def create_scene_trial(self, scene: str | None) -> scene_trial.StreamSceneTrial | None:
        spec = self.components.input_spec
        is_unverified = spec.scene_map.resolve_scenes([DEFAULT_SOURCE], scene) == UNVERIFIED_SCENE
        if is_unverified[0] and ROUTE_NETWORK in self.components.networks:
            return scene_trial.StreamSceneTrial(self, spec)
        return None

    def _resolve_scenes(self, query: ForecastQuery) -> Int[np.ndarray, " origins"]:
        spec, tracks, origins = self.components.input_spec, query.tracks, query.origins
        track_scenes = spec.scene_map.resolve_scenes(list_sources(tracks), query.scene)[
            tracks.scene
        ]
        scenes = track_scenes[tracks.track[origins.rows]]
        is_unverified = scenes == UNVERIFIED_SCENE
        if is_unverified.any() and ROUTE_NETWORK in self.components.networks:
            unverified = tracks.select((track_scenes == UNVERIFIED_SCENE)[tracks.track])
            is_same = scene_trial.verify_scene(self, spec, unverified, origins.times[is_unverified])
            scenes[is_unverified] = np.where(is_same, 0, NEW_SCENE)
        return scenes

    def _predict_chunk(
        self,
        prepared: PreparedQuery,
        chunk: Selection,
        horizons: Horizons,
        levels: Sequence[float],
        with_modes: bool,
    ) -> Forecasts:
        blend, scales = self.blend, self.components.input_spec.scales
        knots = blend.knots if levels else np.empty(0)
        candidates = Candidates(prepared, chunk, horizons, knots, levels)
        pretrained = candidates.pretrained
        groups, is_out_of_range, skips_latest_row = candidates.status
        names = blend.list_weighted_candidates(groups) or [PRETRAINED]
        offsets = blend.mix_offsets(
            {name: candidates.compute_offsets(name) for name in names}, groups, horizons
        )

        excess = horizons / (self.horizon * TIME_TOLERANCE_FACTOR) - 1
        shares = np.clip(excess / (FALLBACK_HORIZON_FACTOR - 1), 0, 1)
        shares[is_out_of_range] = 1
        if shares.any():
            offsets = (1 - shares[..., None]) * offsets + shares[..., None] * pretrained.offsets
        offsets[..., scales.coord_count :] = pretrained.offsets[..., scales.coord_count :]
        notes = pretrained.notes.copy()
        notes[excess > 0] |= Note.BEYOND_HORIZON.value
        notes[shares == 1] |= Note.FELL_BACK.value

        radii = pretrained.radii
        if levels:
            capped_horizons = np.minimum(horizons, FALLBACK_HORIZON_FACTOR * self.horizon)
            log_spreads = candidates.compute_log_spreads(names)
            own_radii = blend.compute_radii(log_spreads, groups, capped_horizons, levels)
            # Only the pretrained model's radius allows that a skipped latest fix was real.
            radius_shares = np.maximum(shares, skips_latest_row[:, None])[..., None]
            radii = np.where(radius_shares > 0, radii, 0) * radius_shares
            radii = np.maximum(radii, own_radii * ~is_out_of_range[:, None, None])

        forecasts = Forecasts(offsets, radii, notes)
        if with_modes and self.mode_count > 1:
            modes, probabilities = self._compute_network_modes(candidates)
            falls_back = (shares == 1).any(axis=1)
            if (is_mixed := falls_back | skips_latest_row).any():
                indices = prepared.origin_indices[chunk][is_mixed]
                modes[is_mixed], probabilities[is_mixed] = self._compute_mixed_modes(
                    prepared, indices, horizons[is_mixed], falls_back[is_mixed]
                )
            modes[..., scales.coord_count :] = offsets[:, None, :, scales.coord_count :]
            forecasts = forecasts._replace(mode_offsets=modes, mode_probabilities=probabilities)
        if scales.boxes:
            boxes = prepared.query.tracks.pos[prepared.query.origins.rows[chunk]]
            _clip_box_sizes(forecasts, boxes)
        return forecasts

    def _compute_network_modes(self, candidates: Candidates) -> Modes:
        names = np.array(self.blend.mode_networks)[candidates.status.groups.uses_position]
        first, *others = set(names) or self.blend.mode_networks[:1]
        offsets, probabilities = candidates.compute_modes(first)
        for name in others:
            is_selected = names == name
            offsets[is_selected], probabilities[is_selected] = (
                values[is_selected] for values in candidates.compute_modes(name)
            )
        return offsets, probabilities

    def _compute_mixed_modes(
        self,
        prepared: PreparedQuery,
        indices: Int[np.ndarray, " windows"],
        horizons: Horizons,
        falls_back: Bool[np.ndarray, " windows"],
    ) -> Modes:
        """Returns the most probable among the pretrained model's modes and the networks'.

        The networks read the latest row, and their share is the probability that it is real. Where
        they have no share, their modes repeat the first one, with a probability of zero.
        """
        pretrained = prepared.predict_pretrained(indices, horizons, (), True)
        candidates = Candidates(prepared, indices, horizons, np.empty(0), keeps_latest_row=True)
        has_share = ~(falls_back | candidates.status.is_out_of_range)
        shares = (has_share * pretrained.inlier_probabilities[:, -1])[:, None]
        pretrained_offsets, pretrained_weights = pretrained.get_modes()
        offsets, weights = self._compute_network_modes(candidates)
        offsets[~has_share] = pretrained_offsets[~has_share, :1]
        weights = np.hstack([(1 - shares) * pretrained_weights, shares * weights])
        order = np.argsort(-weights, axis=1, kind="stable")[:, : self.mode_count]
        selected = np.arange(len(order))[:, None], order
        offsets, weights = np.hstack([pretrained_offsets, offsets])[selected], weights[selected]
        return offsets, weights / weights.sum(axis=1, keepdims=True)


def _clip_box_sizes(forecasts: Forecasts, boxes: np.ndarray) -> None:
    """Widens, in place and about its centre, each forecast box that is too small or inverted."""
    sizes = (boxes[:, 2:] - boxes[:, :2])[:, None, None]
    for offsets in (forecasts.offsets[:, None], forecasts.mode_offsets):
        if offsets is not None:
            signs, growth = np.where(sizes < 0, -1, 1), offsets[..., 2:] - offsets[..., :2]
            deficits = np.maximum(-signs * ((1 - MIN_BOX_SIZE_FRACTION) * sizes + growth), 0)
            offsets += np.concatenate([-signs * deficits, signs * deficits], axis=-1) / 2
