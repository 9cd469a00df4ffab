"""A fit: measure the data, train the networks, then blend and calibrate on held-out windows."""

import dataclasses
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
from jaxtyping import Int

from wfb_jax.baselines import KalmanFilter
from wfb_jax.errors import WfbError
from wfb_jax.forecast.arguments import TIME_TOLERANCE_FACTOR, describe_duration
from wfb_jax.forecast.evaluation.backtest import Backtest
from wfb_jax.forecast.fitted import blend, inputs
from wfb_jax.forecast.fitted.candidates import Candidates, Components, PreparedQuery
from wfb_jax.forecast.fitted.design import Design
from wfb_jax.forecast.fitted.feature_columns import FeatureEncoder
from wfb_jax.forecast.fitted.model import FittedModel
from wfb_jax.forecast.fitted.neighbours import find_neighbour_rows
from wfb_jax.forecast.fitted.scales import DataScales
from wfb_jax.forecast.fitted.scenes import UNVERIFIED_SCENE, SceneMap, list_sources
from wfb_jax.forecast.fitting import defaults, samples
from wfb_jax.forecast.fitting.blend_fitting import ValidationForecasts, compute_bands, fit_blend
from wfb_jax.forecast.fitting.holdout import split_holdout
from wfb_jax.forecast.fitting.samples import Sample
from wfb_jax.forecast.fitting.training import train_networks
from wfb_jax.forecast.models.interface import ForecastQuery
from wfb_jax.forecast.models.pretrained import PretrainedModel
from wfb_jax.forecast.prediction import map_in_chunks
from wfb_jax.forecast.windows.origins import Origins, get_first_rows, get_last_rows
from wfb_jax.forecast.windows.selection import select_from_table
from wfb_jax.forecast.windows.targets import filter_origins_with_future
from wfb_jax.io.read import ReadResult, locate_origins
from wfb_jax.metrics import compute_norms
from wfb_jax.tracks.table import DEFAULT_SOURCE, Tracks, compute_max_gap, drop_copied_rows
from wfb_jax.tracks.times import resolve_timestamp

TRAINING_WINDOW_RANGE = (30, samples.PADDED_WINDOW_COUNTS[-1])
HELD_OUT_WINDOW_RANGE = (8, 2**14)
STATISTICS_WINDOW_COUNT = 2**12  # enough to measure the data and to select the best epoch
SHORT_HISTORY_ROWS = blend.HISTORY_GROUP_STARTS[-1] - 1
SHORT_HISTORY_FRACTION = 0.03  # of the training windows are truncated to so few rows
OUTLIER_REASON = "flagged as a bad fix (not learned from)"


class FitOptions(NamedTuple):
    """The user's settings. None derives a value from the data."""

    design: Design
    horizon: float | None
    history: int | None
    modes: int
    features: tuple[str, ...]
    course: str | None
    seed: int


class FitResult(NamedTuple):
    model: FittedModel
    validation: pd.DataFrame  # the summary of a backtest on the held-out windows
    row_counts: dict[str, int]  # of the rows that training left out, by reason


def fit_model(
    pretrained: PretrainedModel,
    reading: ReadResult,
    options: FitOptions,
    *,
    validation: ReadResult | None = None,
    origins: pd.DataFrame | None = None,
    until: Any = None,
    progress: bool = False,
) -> FitResult:
    """Fits a model to `reading`. The keywords are those of `Forecaster.fit`."""
    tracks, validation_tracks = reading.tracks, validation.tracks if validation else None
    if until is not None:
        cutoff = resolve_timestamp(tracks.t, reading.time_format, until)
        tracks = tracks.select(tracks.t <= cutoff)
        if validation_tracks is not None:
            validation_tracks = validation_tracks.select(validation_tracks.t <= cutoff)
    tracks, boxes = drop_copied_rows(tracks), reading.schema.boxes
    horizon, history = _resolve_defaults(options, tracks, reading)
    split = split_holdout(tracks, validation_tracks, horizon, options.seed)

    def build_sample(part: Tracks, max_horizons: np.ndarray, *limits: Any) -> Sample:
        is_inlier = samples.find_inlier_rows(pretrained, part, boxes=boxes)
        selected = _select_origins(
            dataclasses.replace(reading, tracks=part), origins, history, horizon
        )
        given = np.inf if selected.max_horizons is None else selected.max_horizons
        selected = selected._replace(max_horizons=np.minimum(max_horizons[selected.rows], given))
        selected = selected.select(is_inlier[selected.rows] & (max_horizons[selected.rows] > 0))
        return _filter_sample(Sample(part, selected, is_inlier, horizon), reading, *limits)

    unlimited = np.full(len(split.training.t), np.inf)
    training = build_sample(split.training, unlimited, TRAINING_WINDOW_RANGE, "train on")
    held_out = build_sample(
        split.validation, split.held_out_durations, HELD_OUT_WINDOW_RANGE, "validate on"
    )
    spec, kalman = _measure_training_data(training, options, history, boxes, list_sources(tracks))
    components = Components(
        spec,
        pretrained,
        _train_networks(spec, training, held_out, options, progress),
        kalman,
        limits_history=options.history is not None,
    )
    model = FittedModel(*_fit_blend(components, held_out), horizon, options.modes)

    # As in `evaluate`, an origin with one row is not scored: constant velocity is undefined there.
    has_velocity = held_out.origins.rows > get_first_rows(held_out.tracks, held_out.origins.rows)
    scored_origins = held_out.origins.select(has_velocity | ~has_velocity.any())
    query = ForecastQuery(held_out.tracks, scored_origins, boxes, _get_fit_scene(spec))
    summary = Backtest(model, query, reading, horizon=horizon, levels=()).summarize(by=None)
    outlier_count = int(np.count_nonzero(~(training if validation else held_out).is_inlier))
    return FitResult(model, summary, {OUTLIER_REASON: outlier_count} if outlier_count else {})


def _resolve_defaults(
    options: FitOptions, tracks: Tracks, reading: ReadResult
) -> tuple[float, int]:
    if len(tracks.compute_intervals()) < TRAINING_WINDOW_RANGE[0]:
        raise WfbError(
            f"Too little data: {len(tracks.t)} rows in {len(tracks.agent_id)} tracks. A fit needs "
            f"{2 * TRAINING_WINDOW_RANGE[0]} rows or more, in tracks of several rows. The "
            "pretrained model needs no fit."
        )
    horizon = options.horizon or defaults.compute_default_horizon(tracks, reading.time_format)
    defaults.check_horizon(tracks, horizon, reading.time_format)
    return horizon, options.history or defaults.compute_default_history(tracks, horizon)


def _select_origins(
    reading: ReadResult, table: pd.DataFrame | None, history: int, horizon: float
) -> Origins:
    """Returns every row, or the origins in `table` that lie within one of the tracks."""
    tracks = reading.tracks
    if table is None:
        return Origins.from_all_rows(tracks)
    track, times = locate_origins(table, reading)
    starts, ends = tracks.t[tracks.bounds[:-1]], tracks.t[get_last_rows(tracks)]
    table = table[(track >= 0) & (starts[track] <= times) & (times <= ends[track])]
    return select_from_table(table, reading, history=history, max_silence=horizon).origins


def _filter_sample(
    sample: Sample, reading: ReadResult, window_range: tuple[int, int], purpose: str
) -> Sample:
    origins = filter_origins_with_future(sample.tracks, sample.origins, sample.horizon)
    origins = origins.select(sample.is_inlier[origins.rows + 1])
    if len(origins.rows) < window_range[0]:
        raise WfbError(
            f"Too little data: {len(origins.rows)} rows to {purpose} have a later row "
            f"within the horizon of {describe_duration(sample.horizon, reading.time_format)}, and "
            f"{window_range[0]} are needed. Use {2 * TRAINING_WINDOW_RANGE[0]} rows or more, in "
            "tracks of several rows, or a longer horizon. The pretrained model needs no fit."
        )
    return sample.replace_origins(origins.subsample(window_range[1]))


def _measure_training_data(
    training: Sample, options: FitOptions, history: int, boxes: bool, all_sources: list[str]
) -> tuple[inputs.InputSpec, KalmanFilter]:
    """Derives the networks' inputs and tunes the filter, on one sample of the windows."""
    tracks, design = training.tracks, options.design
    sample = training.replace_origins(training.origins.subsample(STATISTICS_WINDOW_COUNT))
    max_gap = max(
        training.horizon * TIME_TOLERANCE_FACTOR, compute_max_gap(tracks.compute_intervals())
    )
    past, (horizons, targets) = sample.gather_history(history, max_gap), sample.gather_targets()
    scales = DataScales.from_windows(past, horizons, targets, boxes=boxes)
    ground_offsets = past.offsets[..., : scales.coord_count]
    kalman = KalmanFilter.fit(ground_offsets, past.intervals, horizons, targets)
    neighbours = find_neighbour_rows(tracks, sample.origins, scales, min(design.neighbours, 1))
    spec = inputs.InputSpec(
        design=design,
        history=history,
        max_gap=max_gap,
        reads_context=options.history is None,
        neighbour_count=design.neighbours if (neighbours >= 0).any() else 0,
        scales=scales,
        scene_map=SceneMap.from_rows(
            tracks, np.flatnonzero(training.is_inlier), scales, all_sources
        ),
        feature_encoder=FeatureEncoder.from_rows(
            tracks, training.origins.rows, features=options.features, course=options.course
        ),
    )
    return spec, kalman


def _train_networks(
    spec: inputs.InputSpec, training: Sample, held_out: Sample, options: FitOptions, progress: bool
) -> dict[str, Any]:
    def build_examples(sample: Sample, short_fraction: float) -> Any:
        rng, count = np.random.default_rng(0), len(sample.origins.rows)
        row_limits = np.where(
            rng.random(count) < short_fraction,
            rng.integers(1, SHORT_HISTORY_ROWS + 1, count),
            len(sample.tracks.t),
        )
        return samples.build_examples(spec, sample, _resolve_scenes(spec, sample), row_limits)

    # Always as many, repeated if necessary, so that there is one compiled shape.
    indices = np.arange(STATISTICS_WINDOW_COUNT) * len(held_out.origins.rows)
    validation = held_out.replace_origins(
        held_out.origins.select(indices // STATISTICS_WINDOW_COUNT)
    )
    has_given_histories = training.origins.history_rows is not None
    return train_networks(
        spec,
        build_examples(training, 0.0 if has_given_histories else SHORT_HISTORY_FRACTION),
        build_examples(validation, 0.0),
        mode_count=options.modes,
        seed=options.seed,
        progress=progress,
    )


def _fit_blend(components: Components, held_out: Sample) -> tuple[Components, blend.Blend]:
    """Also disables the feature columns if the networks are no better with them."""
    spec, tracks = components.input_spec, held_out.tracks
    bands = compute_bands(held_out.gather_targets()[0], held_out.horizon)
    forecasts = _forecast_candidates(components, held_out, bands.knots)
    if spec.feature_encoder.column_names:
        encoder = dataclasses.replace(spec.feature_encoder, is_disabled=True)
        disabled = dataclasses.replace(
            components, input_spec=dataclasses.replace(spec, feature_encoder=encoder)
        )
        components, forecasts = min(
            (disabled, _forecast_candidates(disabled, held_out, bands.knots)),
            (components, forecasts),
            key=lambda pair: min(
                np.nanmean(compute_norms(pair[1].errors[name])) for name in components.networks
            ),
        )

    origins = held_out.origins.subsample(STATISTICS_WINDOW_COUNT)
    row_counts = 1 + np.arange(len(origins.rows)) % SHORT_HISTORY_ROWS
    truncated = held_out.replace_origins(inputs.truncate_history(tracks, origins, row_counts))
    short_forecasts = _forecast_candidates(components, truncated, bands.knots, is_truncated=True)
    combined = jax.tree.map(lambda *parts: np.concatenate(parts), forecasts, short_forecasts)
    return components, fit_blend(combined, bands)


def _forecast_candidates(
    components: Components, sample: Sample, knots: np.ndarray, *, is_truncated: bool = False
) -> ValidationForecasts:
    """Returns every candidate's errors on the windows that the blend applies to."""
    spec, tracks = components.input_spec, sample.tracks
    query = ForecastQuery(tracks, sample.origins, spec.scales.boxes)
    prepared = PreparedQuery(components, query, _resolve_scenes(spec, sample))
    names = [blend.PRETRAINED, blend.CONSTANT_VELOCITY, blend.KALMAN, *components.networks]

    def forecast_chunk(chunk: slice) -> ValidationForecasts:
        origins = sample.origins.select(chunk)
        horizons, targets = sample.replace_origins(origins).gather_targets()
        candidates, ground = Candidates(prepared, chunk, horizons, knots), targets.shape[-1]

        def compute_best_mode_errors(name: str) -> np.ndarray:
            errors = compute_norms(
                candidates.compute_modes(name)[0][..., :ground] - targets[:, None]
            )
            return np.nansum(errors, axis=2).min(axis=1)

        forecasts = ValidationForecasts(
            errors={
                name: candidates.compute_offsets(name)[..., :ground] - targets for name in names
            },
            log_spreads=dict(candidates.compute_log_spreads(names)),
            best_mode_errors={
                name: compute_best_mode_errors(name)
                for name, network in components.networks.items()
                if network.config.mode_count > 1
            },
            groups=candidates.status.groups,
            horizons=horizons,
            track=tracks.track[origins.rows],
            is_truncated=np.full(len(horizons), is_truncated),
        )
        return forecasts.select(~candidates.status.is_out_of_range)

    chunks = map_in_chunks(forecast_chunk, len(sample.origins.rows))
    return jax.tree.map(lambda *parts: np.concatenate(parts), *chunks)


def _get_fit_scene(spec: inputs.InputSpec) -> str | None:
    """Training and held-out tracks come together, so an unnamed source is the trained scene."""
    indices = spec.scene_map.scene_indices
    return "same" if indices is None or list(indices) == [DEFAULT_SOURCE] else None


def _resolve_scenes(spec: inputs.InputSpec, sample: Sample) -> Int[np.ndarray, " origins"]:
    tracks = sample.tracks
    scenes = spec.scene_map.resolve_scenes(list_sources(tracks), _get_fit_scene(spec))
    scenes[scenes == UNVERIFIED_SCENE] = 0
    return scenes[tracks.scene[tracks.track[sample.origins.rows]]]
