"""The data of the fixed-window benchmarks, in the form that the public `Forecaster` takes."""

import dataclasses

import numpy as np
import pandas as pd

from data_prep.datasets import load_jaad_boxes
from experiments.paper import windows
from experiments.paper.dataset import WindowDataset
from wfb_jax import Design, Forecaster, metrics
from wfb_jax.baselines import predict_constant_velocity
from wfb_jax.forecast.arguments import TIME_TOLERANCE_FACTOR
from wfb_jax.forecast.fitted.features import MAX_SCENES
from wfb_jax.tracks.table import Tracks

ETH_UCY_SCENES = {
    "eth": ["biwi_eth"],
    "hotel": ["biwi_hotel"],
    "univ": ["students001", "students003"],
    "zara1": ["crowds_zara01"],
    "zara2": ["crowds_zara02"],
}


@dataclasses.dataclass(frozen=True)
class WindowSet:
    """Windows to forecast. A forecast may read the past of every track in `context`."""

    tracks: Tracks
    observed_rows: np.ndarray  # [windows, observed]
    predicted_length: int
    context: pd.DataFrame
    scene: str | None = None  # "same" where all sources share one frame, as dashcam clips do

    @property
    def target_rows(self) -> np.ndarray:
        return windows.get_target_rows(self.observed_rows, self.predicted_length)

    @property
    def targets(self) -> metrics.Trajectories:
        return self.tracks.pos[self.target_rows]

    @property
    def horizons(self) -> np.ndarray:
        return self.tracks.t[self.target_rows] - self.tracks.t[self.observed_rows[:, -1:]]

    def build_origins(self) -> pd.DataFrame:
        """Returns exactly these windows: the observed times, and the time to the last target."""
        table = self.tracks.to_frame().iloc[self.observed_rows[:, -1], :3].reset_index(drop=True)
        return table.assign(
            history=list(self.tracks.t[self.observed_rows]), horizon=self.horizons[:, -1]
        )

    def predict_positions(self, model: Forecaster) -> tuple[metrics.Trajectories, np.ndarray]:
        """Returns the forecasts and their 90% radii."""
        table = model.predict(
            self.context, self.horizons, 90, self.build_origins(), scene=self.scene
        )
        values = table[[*self.tracks.coords, "radius_90"]].to_numpy()
        values = values.reshape(*self.horizons.shape, -1)
        return values[..., :-1], values[..., -1]

    def predict_modes(self, model: Forecaster) -> np.ndarray:
        origins = self.build_origins()
        table = model.predict_modes(self.context, self.horizons, origins, scene=self.scene)
        shape = len(origins), model.modes, *self.targets.shape[1:]
        return table[list(self.tracks.coords)].to_numpy().reshape(shape)

    def predict_constant_velocity(self, span: int = 1) -> metrics.Trajectories:
        intervals = np.diff(self.tracks.t[self.observed_rows], axis=1, prepend=np.nan)
        positions = self.tracks.pos[self.observed_rows]
        return predict_constant_velocity(positions, intervals, self.horizons, span)


@dataclasses.dataclass(frozen=True)
class WindowCase:
    """Tracks to fit on, and the windows to validate and to test on."""

    training: Tracks
    validation: WindowSet
    test: WindowSet
    horizon: float
    history: int
    origins: pd.DataFrame | None = None

    @property
    def parts(self) -> tuple[Tracks, ...]:
        return self.training, self.validation.tracks, self.test.tracks

    def fit_model(self, seed: int, modes: int = 1, design: Design | None = None) -> Forecaster:
        return Forecaster(self.horizon, self.history, modes, seed, design).fit(
            self.training.to_frame(),
            coord_cols=self.training.coords,
            validation=self.validation.tracks.to_frame(),
            origins=self.origins,
        )


def build_leave_one_out_case(tracks: Tracks, scene: str) -> WindowCase:
    """ETH/UCY: tests on one scene, and validates on the last fifth of each other file."""
    is_test = tracks.source.isin(ETH_UCY_SCENES[scene])[tracks.track]
    times = pd.Series(tracks.t).groupby(tracks.scene[tracks.track])
    start, end = times.transform("min").to_numpy(), times.transform("max").to_numpy()
    is_late = tracks.t > start + 0.8 * (end - start)
    validation, test = (
        _build_regular_windows(tracks.select(rows), 8, 12) for rows in (~is_test & is_late, is_test)
    )
    return WindowCase(tracks.select(~is_test & ~is_late), validation, test, horizon=4.8, history=8)


def build_irregular_case(dataset: WindowDataset) -> WindowCase:
    """The paper's windows. A test window may read every track's past; a fit reads no test row."""
    frames = {name: tracks.to_frame() for name, tracks in dataset.tracks.items()}
    contexts = {"train": ["train"], "val": ["train", "val"], "test": ["train", "val", "test"]}
    shares_frame = len(dataset.tracks["train"].source.unique()) > MAX_SCENES
    training, validation, test = (
        WindowSet(
            dataset.tracks[name],
            dataset.observed[name],
            windows.PREDICTED_LENGTH,
            pd.concat(map(frames.get, parts)),
            scene="same" if shares_frame else None,
        )
        for name, parts in contexts.items()
    )
    # Twelve rows last longer where they span a gap, and the model must forecast all of them.
    horizon = max(float(part.horizons.max()) for part in (training, validation, test))
    origins = pd.concat([training.build_origins(), validation.build_origins()], ignore_index=True)
    horizon *= TIME_TOLERANCE_FACTOR
    return WindowCase(training.tracks, validation, test, horizon, windows.OBSERVED_LENGTH, origins)


def build_jaad_box_case() -> WindowCase:
    """15 frames in, 45 out. As in the benchmark, a track's rows count as consecutive frames."""
    tracks, clips = load_jaad_boxes()
    tracks = tracks.select((np.diff(tracks.bounds) >= 61)[tracks.track])
    first_rows = tracks.bounds[tracks.track]
    frames = np.round(tracks.t[first_rows] * 30) + np.arange(len(first_rows)) - first_rows
    tracks = dataclasses.replace(tracks, t=frames / 30)
    training, validation, test = (
        tracks.select(tracks.source.isin(clips[name])[tracks.track])
        for name in ("train", "val", "test")
    )
    return WindowCase(
        training,
        _build_regular_windows(validation, 15, 45, stride=7),
        _build_regular_windows(test, 15, 45, stride=7, scene="same"),
        horizon=1.5,
        history=15,
    )


def build_jaad_10_hz_case() -> WindowCase:
    """The box benchmark, observing every third frame and forecasting all frames."""
    full = build_jaad_box_case()
    training, validation, context = (
        tracks.select(np.round(tracks.t * 30) % 3 == 0) for tracks in full.parts
    )
    rows = windows.build_regular_windows(full.test.tracks, 22, 45)[:, ::3]
    rows = rows[np.round(full.test.tracks.t[rows[:, -1]] * 30) % 6 == 0]
    test = WindowSet(full.test.tracks, rows, 45, context.to_frame(), scene="same")
    return WindowCase(training, _build_regular_windows(validation, 8, 15), test, 1.5, history=8)


def _build_regular_windows(
    tracks: Tracks,
    observed_length: int,
    predicted_length: int,
    stride: int = 1,
    scene: str | None = None,
) -> WindowSet:
    rows = windows.build_regular_windows(tracks, observed_length, predicted_length, stride)
    return WindowSet(tracks, rows, predicted_length, tracks.to_frame(), scene)
