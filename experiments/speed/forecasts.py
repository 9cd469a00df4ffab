"""The Forecaster in Python: tables, backtests and live streams."""

import functools
import importlib.util
import time
from argparse import Namespace
from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd

import wfb_jax as wfb
from experiments.speed import timing
from experiments.speed.timing import Row

FRAME_SECONDS = 0.1
WARM_UP_FRAMES = 520  # enough to fill every agent's history
FIT_FRAMES = 100
LIVE_AGENT_COUNT = 100
BACKTEST_TRACK_ROWS = 50


def benchmark_pretrained(args: Namespace) -> Iterator[Row]:
    """`predict` with no fit: tracks of 10 rows, three horizons and a radius, as DataFrames."""
    yield from _time_predictions(wfb.Forecaster.pretrained(), args)


def benchmark_fitted(args: Namespace) -> Iterator[Row]:
    """`fit` with its defaults, compilation included; then `predict` as in `pretrained`."""
    for count in (30, timing.scale_size(1500, args, minimum=30)):
        tracks, model = timing.simulate_dataset(count).tracks.to_frame(), wfb.Forecaster()
        seconds = timing.time_call(functools.partial(model.fit, tracks))
        yield {"call": f"fit, {len(tracks):,} rows", "time": timing.format_seconds(seconds)}
    yield from _time_predictions(model, args)


def benchmark_backtest(args: Namespace) -> Iterator[Row]:
    """The pretrained `evaluate` and `backtest` in a new process, compilation included."""
    agent_count = timing.scale_size(1_000_000 // BACKTEST_TRACK_ROWS, args)
    for method in ("evaluate", "backtest"):
        yield timing.run_in_new_process(_time_backtest, method, agent_count)


def benchmark_live(args: Namespace) -> Iterator[Row]:
    """One frame of 100 agents: `update`, and `predict` with a radius, in turns with filterpy."""
    yield from _time_live_frames(wfb.Forecaster.pretrained(), args)


def benchmark_live_fitted(args: Namespace) -> Iterator[Row]:
    """As `live`, with a model that was fitted to the same kind of agents."""
    tracks = _SimulatedCrowd(LIVE_AGENT_COUNT).simulate_table(frames=FIT_FRAMES)
    yield from _time_live_frames(wfb.Forecaster().fit(tracks), args)


def _time_live_frames(model: wfb.Forecaster, args: Namespace) -> Iterator[Row]:
    timers = {"stream": _create_stream_timer(model, LIVE_AGENT_COUNT)}
    if importlib.util.find_spec("filterpy"):
        timers["filterpy"] = _create_filterpy_timer(LIVE_AGENT_COUNT)
    timing.time_interleaved(timers, WARM_UP_FRAMES)
    seconds = timing.time_interleaved(timers, timing.scale_size(500, args, minimum=5))
    for name, column in seconds.items():
        row = {"forecaster": name, "median": timing.format_seconds(column.median())}
        row["99th percentile"] = timing.format_seconds(column.quantile(0.99))
        if "filterpy" in seconds:
            row["over filterpy"] = f"{(column / seconds['filterpy']).median():.2f}×"
        yield row


def benchmark_long_stream(args: Namespace) -> Iterator[Row]:
    """5,000 agents, one of them replaced in each frame, and an occasional forecast."""
    agents, frames = timing.scale_size(5000, args), timing.scale_size(3000, args, minimum=100)
    yield from timing.run_in_new_process(_time_long_stream, agents, frames)


class _SimulatedCrowd:
    """Simulated agents that wander, and whose positions are measured with noise."""

    def __init__(self, agents: int):
        self._rng = np.random.default_rng(0)
        self.t, self.ids = 0.0, np.arange(agents)
        self._positions = 4 * agents**0.5 * self._rng.random((agents, 2))  # 4 m apart on average
        self._velocity = self._rng.normal(size=(agents, 2))

    def simulate_frame(self) -> np.ndarray:
        acceleration, noise = self._rng.normal(size=(2, *self._positions.shape))
        self._velocity = 0.995 * self._velocity + 0.1 * acceleration  # keeps the speed near 1 m/s
        self._positions = self._positions + FRAME_SECONDS * self._velocity
        self.t += FRAME_SECONDS
        return self._positions + 0.02 * noise

    def simulate_table(self, frames: int) -> pd.DataFrame:
        x, y = np.concatenate([self.simulate_frame() for _ in range(frames)]).T
        t = FRAME_SECONDS * np.repeat(np.arange(frames), len(self.ids))
        return pd.DataFrame({"agent_id": np.tile(self.ids, frames), "t": t, "x": x, "y": y})


def _time_predictions(model: wfb.Forecaster, args: Namespace) -> Iterator[Row]:
    for count, repeats in ((1, 100), (1000, 5), (timing.scale_size(100_000, args), 3)):
        tracks = timing.simulate_crowd(count, rows=10, per_source=100)
        predict = functools.partial(model.predict, tracks, horizons=[1, 2, 5], level=[90])
        seconds = timing.time_median(predict, repeats)
        yield {"call": f"predict, {count:,} tracks", "time": timing.format_seconds(seconds)}


def _time_backtest(method: str, agents: int) -> Row:
    tracks = _SimulatedCrowd(agents).simulate_table(BACKTEST_TRACK_ROWS)
    start = time.perf_counter()
    getattr(wfb.Forecaster.pretrained(), method)(tracks)
    return {
        "rows": f"{len(tracks):,}",
        "call": method,
        "time": timing.format_seconds(time.perf_counter() - start),
        "peak memory": timing.format_memory(timing.get_peak_memory()),
    }


def _create_stream_timer(model: wfb.Forecaster, agents: int) -> Callable[[], float]:
    crowd, stream = _SimulatedCrowd(agents), model.stream()

    def process_frame(positions: np.ndarray) -> None:
        stream.update(crowd.t, crowd.ids, positions)
        stream.predict(at=crowd.t + FRAME_SECONDS, level=90)

    return lambda: timing.time_call(functools.partial(process_frame, crowd.simulate_frame()))


def _create_filterpy_timer(agents: int) -> Callable[[], float]:
    from filterpy.kalman import KalmanFilter  # an optional extra

    crowd, filters = (
        _SimulatedCrowd(agents),
        [KalmanFilter(dim_x=4, dim_z=2) for _ in range(agents)],
    )
    for kalman in filters:  # the state is x, y and their velocities
        kalman.F, kalman.H = np.eye(4) + FRAME_SECONDS * np.eye(4, k=2), np.eye(2, 4)

    def process_frame(positions: np.ndarray) -> None:
        for kalman, position in zip(filters, positions, strict=True):
            kalman.predict()
            kalman.update(position)

    return lambda: timing.time_call(functools.partial(process_frame, crowd.simulate_frame()))


def _time_long_stream(agents: int, frames: int) -> list[Row]:
    crowd, stream = _SimulatedCrowd(agents), wfb.Forecaster.pretrained().stream()
    rows, updates, forecasts = [], [], []
    for frame in range(1, frames + 1):
        crowd.ids[frame % agents] += agents  # the old id is never forgotten: it only falls silent
        positions = crowd.simulate_frame()
        updates.append(
            timing.time_call(functools.partial(stream.update, crowd.t, crowd.ids, positions))
        )
        if frame % (frames // 100 * 3) == 0:
            forecasts.append(timing.time_call(functools.partial(stream.predict, level=90)))
        if frame in (frames // 3, 2 * (frames // 3), frames):
            rows.append(
                {
                    "frames": f"{frame:,}",
                    "update": timing.format_seconds(float(np.median(updates))),
                    "predict": timing.format_seconds(float(np.median(forecasts))),
                    "peak memory": timing.format_memory(timing.get_peak_memory()),
                }
            )
    return rows
