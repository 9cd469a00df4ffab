"""The benchmarks of fitted Forecasters. Each suite yields the rows of its table as trials."""

import dataclasses
import functools
import time
from collections.abc import Callable, Iterator

import numpy as np

from data_prep.datasets import load_dataset
from experiments.benchmarks import cases, routes
from experiments.benchmarks.routes import ArrivalCase, RouteCase
from experiments.benchmarks.scoring import Metrics
from experiments.paper.dataset import WindowDataset
from wfb_jax import Design, Forecaster, metrics
from wfb_jax.tracks.table import Tracks

IRREGULAR_DATASETS = ("jaad", "eth_ucy")
INTERVAL_CONTROLS = {
    "forecaster": Design(),
    "shuffled_in_phase": Design(intervals="shuffled_phase"),
    "shuffled_everywhere": Design(intervals="shuffled"),
}
ABLATIONS = {
    "no_place": Design(place=False),
    "raw_position": Design(spatial_encoding="raw"),
    "no_neighbours": Design(neighbours=0),
    "no_augmentation": Design(augment=False),
    "no_dropout": Design(dropout=0.0),
    "relu_encoder": Design(encoder="relu"),
    "gru_encoder": Design(encoder="gru"),
}
SPATIAL_ABLATIONS = {
    "relu_features": Design(spatial_encoding="relu"),
    "raw_position": Design(spatial_encoding="raw"),
    "no_position": Design(place=False),
}
# The dataset, the split and the horizons in minutes.
ROUTE_CASES = (
    ("harbour", "time", (15, 60, 180)),
    ("harbour", "track", (15, 60, 180)),
    ("vehicles", "track", (5, 10)),
)
SPATIAL_ABLATION_CASES = (("harbour", "time", 15), ("vehicles", "track", 5))
ARRIVAL_RADII = {("harbour", "time", 15): 400.0, ("vehicles", "track", 10): 300.0}  # metres

Score = Callable[[Forecaster], Metrics]


@dataclasses.dataclass(frozen=True)
class Trial:
    """A row of a table. `measure` takes a seed; a baseline ignores it, and is measured once."""

    tracks: tuple[Tracks, ...]
    data: str
    variant: str
    measure: Callable[[int], Metrics]
    is_seeded: bool = True


def list_route_trials() -> Iterator[Trial]:
    """Vessels and vehicles on fixed routes: error in metres and over tuned Kalman, and arrivals."""
    for name, split_by, horizons in ROUTE_CASES:
        training, test = routes.split_routes(load_dataset(name).tracks, split_by)
        for minutes in horizons:
            case = RouteCase(training, test, 60.0 * minutes)
            data = f"{name} by {split_by}, {minutes} min"
            for variant, scores in case.score_baselines().items():
                yield _create_baseline_trial(case.parts, data, variant, scores)
            yield _create_pretrained_trial(case.parts, data, case.score_model)
            designs = {"waves": Design()}
            if (name, split_by, minutes) in SPATIAL_ABLATION_CASES:
                designs |= SPATIAL_ABLATIONS
            for variant, design in designs.items():
                yield _create_fit_trial(case, data, variant, case.score_model, design=design)

            if radius := ARRIVAL_RADII.get((name, split_by, minutes)):
                arrivals, data = ArrivalCase(case, radius), f"{data}, arrivals"
                scores, modes = arrivals.score_baseline(), routes.ARRIVAL_MODE_COUNT
                yield _create_baseline_trial(case.parts, data, "constant_velocity", scores)
                yield _create_pretrained_trial(case.parts, data, arrivals.score_model)
                yield _create_fit_trial(case, data, "waves", arrivals.score_model, modes)


def list_eth_ucy_trials() -> Iterator[Trial]:
    """ETH/UCY, leave one scene out: 8 rows in, 12 out, in metres. `_2` omits lone windows."""
    tracks = load_dataset("eth_ucy").tracks
    for scene in cases.ETH_UCY_SCENES:
        case = cases.build_leave_one_out_case(tracks, scene)
        scores = _score_modes(case.test, case.test.predict_constant_velocity()[:, None])
        yield _create_baseline_trial(case.parts, scene, "constant_velocity", scores)

        def score_model(model: Forecaster, test: cases.WindowSet = case.test) -> Metrics:
            return _score_modes(test, test.predict_modes(model))

        # The test scene is new, so a route network would take no part in its forecasts.
        for variant, modes in (("one_forecast", 1), ("best_of_20", 20)):
            yield _create_fit_trial(case, scene, variant, score_model, modes, Design(place=False))


def list_jaad_box_trials() -> Iterator[Trial]:
    """JAAD boxes: pixel MSE of the four corners, up to each horizon."""
    case = cases.build_jaad_box_case()
    scores = _score_boxes(case.test.predict_constant_velocity(span=4), case.test.targets)
    yield _create_baseline_trial(case.parts, "jaad", "constant_velocity", scores)

    def score_model(model: Forecaster) -> Metrics:
        return _score_boxes(case.test.predict_positions(model)[0], case.test.targets)

    for variant, design in {"no_neighbours": Design(neighbours=0), "forecaster": Design()}.items():
        yield _create_fit_trial(case, "jaad", variant, score_model, design=design)


def list_irregular_trials() -> Iterator[Trial]:
    """The paper's irregular windows, in image fractions (jaad) and metres (eth_ucy)."""
    for name in IRREGULAR_DATASETS:
        yield from _list_window_trials(name, "track", INTERVAL_CONTROLS)
        yield from _list_window_trials(name, "source", {"forecaster": Design()})


def list_ablation_trials() -> Iterator[Trial]:
    """The contribution of each component on the paper's irregular windows."""
    for name in IRREGULAR_DATASETS:
        yield from _list_window_trials(name, "track", {"forecaster": Design(), **ABLATIONS})


def list_between_frames_trials() -> Iterator[Trial]:
    """Fitted on JAAD at 10 Hz, and asked for frames at 30 Hz: ADE in pixels."""
    case = cases.build_jaad_10_hz_case()
    scores = _score_between_frames(case.test.predict_constant_velocity(), case.test.targets)
    yield _create_baseline_trial(case.parts, "jaad", "constant_velocity", scores)

    def score_model(model: Forecaster) -> Metrics:
        return _score_between_frames(case.test.predict_positions(model)[0], case.test.targets)

    yield _create_fit_trial(case, "jaad", "forecaster", score_model)


SUITES = {
    "forecast_routes": list_route_trials,
    "forecast_eth_ucy": list_eth_ucy_trials,
    "forecast_jaad_boxes": list_jaad_box_trials,
    "forecast_irregular": list_irregular_trials,
    "forecast_ablation": list_ablation_trials,
    "forecast_between_frames": list_between_frames_trials,
}


def _create_baseline_trial(
    tracks: tuple[Tracks, ...], data: str, variant: str, scores: Metrics
) -> Trial:
    return Trial(tracks, data, variant, lambda _: scores, is_seeded=False)


def _create_pretrained_trial(tracks: tuple[Tracks, ...], data: str, score: Score) -> Trial:
    return Trial(tracks, data, "pretrained", lambda _: score(Forecaster.pretrained()), False)


def _create_fit_trial(
    case: cases.WindowCase | RouteCase,
    data: str,
    variant: str,
    score: Score,
    modes: int = 1,
    design: Design | None = None,
) -> Trial:
    def measure_fit(seed: int) -> Metrics:
        start = time.perf_counter()
        model = case.fit_model(seed, modes, design)
        costs = {"params": model.parameters, "fit_seconds": time.perf_counter() - start}
        return score(model) | costs

    return Trial(case.parts, data, variant, measure_fit)


def _list_window_trials(name: str, split_by: str, designs: dict[str, Design]) -> Iterator[Trial]:
    dataset, data = WindowDataset(load_dataset(name), split_by=split_by), f"{name} by {split_by}"
    case = cases.build_irregular_case(dataset)
    summarize = functools.partial(_add_ade_ratio, dataset.baselines["constant_velocity"]["ade"])

    def score_model(model: Forecaster) -> Metrics:
        forecasts, radii = case.test.predict_positions(model)
        coverage = np.mean(metrics.compute_distance(forecasts, case.test.targets) <= radii)
        errors = metrics.compute_errors(forecasts, case.test.targets)
        return summarize(errors) | {"coverage_90": coverage}

    for variant, errors in dataset.baselines.items():
        yield _create_baseline_trial(case.parts, data, variant, summarize(errors))
    for variant, design in designs.items():
        yield _create_fit_trial(case, data, variant, score_model, design=design)


def _add_ade_ratio(reference_ade: float, errors: Metrics) -> Metrics:
    return {"ade": errors["ade"], "fde": errors["fde"], "ade_ratio": errors["ade"] / reference_ade}


def _score_modes(test: cases.WindowSet, modes: np.ndarray) -> Metrics:
    """Scores all windows, and those that share their frames with another, as some loaders do."""
    last_rows, tracks = test.target_rows[:, -1], test.tracks
    frames = np.column_stack([tracks.scene[tracks.track[last_rows]], tracks.t[last_rows]])
    _, indices, counts = np.unique(frames, axis=0, return_inverse=True, return_counts=True)
    is_shared = counts[indices] > 1
    shared = metrics.compute_best_mode_errors(modes[is_shared], test.targets[is_shared])
    scores = metrics.compute_best_mode_errors(modes, test.targets)
    return scores | {f"{name}_2": value for name, value in shared.items()}


def _score_boxes(forecasts: metrics.Trajectories, targets: metrics.Trajectories) -> Metrics:
    return {
        f"mse_{n / 30:g}s": metrics.compute_errors(forecasts[:, :n], targets[:, :n])["mse"]
        for n in (15, 30, 45)
    }


def _score_between_frames(
    forecasts: metrics.Trajectories, targets: metrics.Trajectories
) -> Metrics:
    """Compares frames 4, 5, 7, 8, … with the error interpolated from frames 3, 6, 9, …."""
    errors = metrics.compute_distance(forecasts, targets).mean(axis=0)
    frames = np.arange(1, len(errors) + 1)
    is_fitted, is_between = frames % 3 == 0, (frames % 3 > 0) & (frames > 3)
    interpolated = np.interp(frames[is_between], frames[is_fitted], errors[is_fitted])
    return {"ade_neighbours": interpolated.mean(), "ade_between": errors[is_between].mean()}
