"""The cases of `forecast_routes`: vessels and vehicles on fixed routes, and their arrivals."""

import dataclasses
import functools

import numpy as np
import pandas as pd

from experiments.benchmarks.scoring import LEVEL, Metrics, ScoredWindows, sample_indices
from wfb_jax import Design, Forecaster
from wfb_jax.forecast.windows.offsets import compute_offsets
from wfb_jax.forecast.windows.origins import get_last_rows
from wfb_jax.metrics import compute_distance, compute_norms
from wfb_jax.tracks.geodesy import to_cartesian
from wfb_jax.tracks.table import Tracks

TRAINING_TIME_FRACTION, TEST_TRACK_STRIDE = 0.7, 4
ZONE_COUNT, PATH_STEP_COUNT, ARRIVAL_MODE_COUNT = 6, 60, 16
MIN_MOVING_SPEED = 1.0  # metres a second
CALIBRATION_BIN = (0.6, 0.8)


def split_routes(tracks: Tracks, split_by: str) -> tuple[Tracks, Tracks]:
    """Returns the training and test tracks: the last 30% of the time, or every fourth track."""
    if split_by == "time":
        is_test = tracks.t > tracks.t.min() + TRAINING_TIME_FRACTION * np.ptp(tracks.t)
    else:
        is_test = tracks.track % TEST_TRACK_STRIDE == 0
    return tracks.select(~is_test), tracks.select(is_test)


@dataclasses.dataclass(frozen=True)
class RouteCase:
    """Positions at `horizon` seconds or less, scored over a Kalman filter tuned on the test."""

    training: Tracks
    test: Tracks
    horizon: float

    @property
    def parts(self) -> tuple[Tracks, ...]:
        return self.training, self.test

    def fit_model(self, seed: int, modes: int = 1, design: Design | None = None) -> Forecaster:
        return Forecaster(self.horizon, None, modes, seed, design).fit(self.training.to_frame())

    def score_baselines(self) -> dict[str, Metrics]:
        names = "standing_still", "constant_velocity", "kalman"
        return {name: self._add_ratio(self._windows.baselines[name]) for name in names}

    def score_model(self, model: Forecaster) -> Metrics:
        windows, test = self._windows, self.test
        origins = _build_origin_table(test, windows.origins.rows)
        table = model.predict(test.to_frame(), windows.horizons, LEVEL, origins)
        points = to_cartesian(table[list(test.coords)].to_numpy(), test.degrees)
        errors = compute_distance(points, test.points[windows.target_rows.ravel()])
        coverage = np.mean(errors <= table["radius_90"])
        return self._add_ratio(errors.mean()) | {"coverage_90": coverage}

    def _add_ratio(self, ade: float) -> Metrics:
        return {"ade": ade, "over_kalman": ade / self._windows.baselines["kalman"]}

    @functools.cached_property
    def _windows(self) -> ScoredWindows:
        return ScoredWindows.from_tracks(self.test, self.horizon)


@dataclasses.dataclass(frozen=True)
class ArrivalCase:
    """Arrivals in the zones where training tracks stop most often.

    An origin counts for a zone if it moves, lies two radii or more from the zone's centre, and has
    a track that lasts the horizon.
    """

    routes: RouteCase
    radius: float

    @property
    def parts(self) -> tuple[Tracks, ...]:
        return self.routes.parts

    @functools.cached_property
    def zones(self) -> pd.DataFrame:
        """The positions with the most stops within one radius, two radii or more apart."""
        tracks = self.routes.training
        speeds = _compute_speeds(tracks)
        stops = 1 + np.flatnonzero(
            (speeds[:-1] >= MIN_MOVING_SPEED) & (speeds[1:] < MIN_MOVING_SPEED)
        )
        distances = compute_distance(tracks.points[stops, None], tracks.points[None, stops])
        stop_counts, rows = (distances <= self.radius).sum(axis=1), list[int]()
        while len(rows) < ZONE_COUNT and stop_counts.any():
            rows.append(stops[stop_counts.argmax()])
            stop_counts[distances[stop_counts.argmax()] < 2 * self.radius] = 0
        table = pd.DataFrame(tracks.pos[rows], columns=list(tracks.coords))
        return table.assign(zone=[str(index) for index in range(len(rows))], radius=self.radius)

    def score_baseline(self) -> Metrics:
        """Constant velocity says yes or no. The time is the distance over the speed."""
        pairs = self._pairs
        return self._score(pairs["baseline_arrives"], pairs["baseline_time"])

    def score_model(self, model: Forecaster) -> Metrics:
        """Where no mode enters a zone, the baseline's time stands in."""
        pairs, test = self._pairs, self.routes.test
        origins = _build_origin_table(test, pairs["row"].unique())
        table = model.predict_arrivals(test.to_frame(), self.zones, self.routes.horizon, origins)
        keys = _build_origin_table(test, pairs["row"].to_numpy()).rename(columns={"t": "origin"})
        table = keys.assign(zone=pairs["zone"].astype(str).array).merge(table, how="left")
        times = table["time_to_arrival"].fillna(pairs["baseline_time"])
        return self._score(table["probability"].fillna(0), times)

    def _score(self, probabilities: pd.Series, times: pd.Series) -> Metrics:
        pairs = self._pairs
        arrives = pairs["true_time"].notna().astype(float)
        brier = ((probabilities - arrives) ** 2).mean()
        time_error = (times - pairs["true_time"]).abs().mean()
        return {
            "brier": brier,
            "brier_ratio": brier / ((pairs["baseline_arrives"] - arrives) ** 2).mean(),
            "time_error": time_error,
            "time_ratio": time_error / (pairs["baseline_time"] - pairs["true_time"]).abs().mean(),
            "arrived_of_60_to_80": arrives[probabilities.between(*CALIBRATION_BIN)].mean(),
        }

    @functools.cached_property
    def _pairs(self) -> pd.DataFrame:
        """A row for each origin and zone, with the true and the baseline's arrival."""
        tracks, horizon = self.routes.test, self.routes.horizon
        speeds, steps = _compute_speeds(tracks), np.linspace(0, horizon, PATH_STEP_COUNT + 1)
        lasts_horizon = tracks.t + horizon <= tracks.t[get_last_rows(tracks)][tracks.track]
        rows = sample_indices(np.flatnonzero((speeds >= MIN_MOVING_SPEED) & lasts_horizon))

        # Metres from the first zone. The zones are appended to the rows to convert them alike.
        pos = np.vstack([tracks.pos, self.zones[list(tracks.coords)]])
        all_rows = np.arange(len(pos))
        combined = dataclasses.replace(tracks, track=0 * all_rows, t=1.0 * all_rows, pos=pos)
        metres = compute_offsets(combined, np.array([len(tracks.t)]), all_rows[None])[0]
        points, centres = np.split(metres, [len(tracks.t)])
        # Shifting each track in time lets one interpolation serve all of them.
        times = tracks.t - tracks.t.min() + tracks.track * 2 * np.ptp(tracks.t)
        true_paths = np.dstack(
            [np.interp(times[rows, None] + steps[None], times, x) for x in points.T]
        )
        velocities = (points[rows] - points[rows - 1]) / (times[rows] - times[rows - 1])[:, None]
        straight_paths = points[rows, None] + velocities[:, None] * steps[None, :, None]

        parts = []
        for zone, centre in enumerate(centres):
            is_inside = compute_norms(true_paths - centre) <= self.radius
            distances = compute_norms(points[rows] - centre)
            part = {
                "row": rows,
                "zone": zone,
                "true_time": np.where(is_inside.any(1), steps[is_inside.argmax(1)], np.nan),
                "baseline_arrives": (compute_norms(straight_paths - centre) <= self.radius).any(1)
                * 1.0,
                "baseline_time": np.minimum((distances - self.radius) / speeds[rows], horizon),
            }
            parts.append(pd.DataFrame(part)[distances >= 2 * self.radius])
        return pd.concat(parts, ignore_index=True)


def _compute_speeds(tracks: Tracks) -> np.ndarray:
    """Returns the speed of the move to each row; NaN at the start of a track."""
    intervals = np.where(np.diff(tracks.track) == 0, np.diff(tracks.t), np.nan)
    return np.r_[np.nan, compute_norms(np.diff(tracks.points, axis=0)) / intervals]


def _build_origin_table(tracks: Tracks, rows: np.ndarray) -> pd.DataFrame:
    return tracks.to_frame().iloc[rows, :3].reset_index(drop=True)
