"""The bank of simulated paths that pretraining observes, and the mixture of kinds in it."""

import concurrent.futures
import multiprocessing
import os
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from experiments.pretraining import motion
from experiments.pretraining.processes import STEP_COUNT, RandomProcesses

_CHUNK_SIZE = 500  # paths; each chunk has its own seed, so the number of processes has no effect
_ONE_AXIS_FRACTION = 0.04  # heights, and other single coordinates
_SWITCHING_FRACTION = 0.1  # paths that alternate with a second kind of motion


class SensorProfile(NamedTuple):
    """The sensors that usually observe a kind of motion. Lengths and times are in grid steps."""

    noise: Any  # about the largest usual standard deviation of a position
    typical_rows: Any  # the median length of a history
    max_horizon: Any = 700.0  # in intervals
    irregular_fraction: Any = 0.05  # of tracks, whose intervals vary
    rounded_fraction: Any = 0.15  # of tracks, in whole pixels or with few decimals
    mistimed_fraction: Any = 0.08  # of tracks, whose time stamps have errors
    noiseless_fraction: Any = 0.07  # of tracks, which were smoothed, annotated or synthesised
    max_stride: Any = 1.0  # the longest usual interval
    max_zoom_rate: Any = 0.0  # for a camera that approaches the agent


class MotionKind(NamedTuple):
    simulate_path: Callable[[RandomProcesses], motion.Path]
    weight: float
    sensor: SensorProfile


KINDS = (
    MotionKind(motion.simulate_roaming, 12, SensorProfile(0.25, 150, irregular_fraction=0.6)),
    MotionKind(motion.simulate_walking, 11, SensorProfile(0.02, 25, max_horizon=50)),
    MotionKind(
        motion.simulate_strolling,
        10,
        SensorProfile(0.6, 130, rounded_fraction=0.75, noiseless_fraction=0.5),
    ),
    MotionKind(motion.simulate_filming, 9, SensorProfile(0.25, 25, 40, max_zoom_rate=0.12)),
    MotionKind(motion.simulate_fidgeting, 11, SensorProfile(1.0, 300, rounded_fraction=0.4)),
    MotionKind(
        motion.simulate_foraging, 7, SensorProfile(0.2, 150, irregular_fraction=0.6, max_stride=4)
    ),
    MotionKind(
        motion.simulate_residing, 8, SensorProfile(0.3, 200, irregular_fraction=0.7, max_stride=4)
    ),
    MotionKind(
        motion.simulate_driving, 9, SensorProfile(0.05, 150, irregular_fraction=0.6, max_stride=2)
    ),
    MotionKind(
        motion.simulate_cruising,
        8,
        SensorProfile(0.03, 60, irregular_fraction=0.5, mistimed_fraction=0.4),
    ),
    MotionKind(motion.simulate_drifting, 5, SensorProfile(0.1, 25, 100, 0.3, rounded_fraction=0.4)),
    MotionKind(motion.simulate_commuting, 13, SensorProfile(0.04, 500, irregular_fraction=0.8)),
    MotionKind(motion.simulate_playing, 5, SensorProfile(0.15, 400, irregular_fraction=0.15)),
)


class PathBank(NamedTuple):
    """Paths without measurement errors. Training observes each through a new sensor every time."""

    positions: Any  # [paths, steps, 2] float32
    sensors: SensorProfile  # of [paths] arrays
    noise_drift: Any  # [steps, 2] a slow process with unit variance, for correlated sensor noise


def simulate_path_bank(seed: int, count: int, process_count: int | None = None) -> PathBank:
    """Returns `count` paths, which depend on `seed` alone."""
    rng = np.random.default_rng(seed)
    weights = np.array([kind.weight for kind in KINDS])
    kind_indices = rng.choice(len(KINDS), count, p=weights / weights.sum())
    chunks = np.split(kind_indices, range(_CHUNK_SIZE, count, _CHUNK_SIZE))
    arguments = chunks, rng.spawn(len(chunks))
    process_count = min(process_count or os.cpu_count() or 1, len(chunks))
    if process_count == 1:
        positions = list(map(_simulate_chunk, *arguments))
    else:
        context = multiprocessing.get_context("spawn")  # JAX's threads do not survive a fork
        with concurrent.futures.ProcessPoolExecutor(process_count, context) as pool:
            positions = list(pool.map(_simulate_chunk, *arguments))
    profiles = np.array([kind.sensor for kind in KINDS], np.float32)
    return PathBank(
        positions=np.concatenate(positions),
        sensors=SensorProfile(*profiles[kind_indices].T),
        noise_drift=_to_pairs(RandomProcesses(rng).draw_planar_drift(8)),
    )


def _simulate_chunk(kind_indices: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    random = RandomProcesses(rng)
    return np.stack([_to_pairs(_simulate_path(random, KINDS[index])) for index in kind_indices])


def _simulate_path(random: RandomProcesses, kind: MotionKind) -> motion.Path:
    path = kind.simulate_path(random)
    if random.draw_flag(_SWITCHING_FRACTION):
        other = KINDS[random.rng.integers(len(KINDS))].simulate_path(random)
        duration = random.draw_scale(20, 600)
        is_own = random.draw_switch(duration, duration * random.draw_scale(0.1, 2))
        other_steps = random.draw_scale(0.05, 10) * np.gradient(other)
        path = np.where(is_own, np.diff(path, prepend=path[0]), other_steps).cumsum()
    if random.draw_flag(_ONE_AXIS_FRACTION):
        path = path.real + 0j
    return path - path[STEP_COUNT * 9 // 16]  # float32 is most precise where the origins are


def _to_pairs(points: np.ndarray) -> np.ndarray:
    return points.astype(np.complex64).view(np.float32).reshape(-1, 2)
