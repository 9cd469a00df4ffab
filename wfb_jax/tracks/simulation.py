"""Simulated pedestrians, so that everything runs without a download."""

import numpy as np
import pandas as pd
from jaxtyping import Bool, Complex

from wfb_jax.errors import WfbError
from wfb_jax.tracks.table import Tracks, normalize_tracks

STEP = 0.4  # seconds between detections
WALKERS_PER_SCENE = 25
SENSOR_NOISE = 0.02  # metres
MISSED_FRACTION = 0.05
_STEP_COUNT = 140
_HALF_WIDTH = 12.0  # metres; walkers enter on a circle of this radius


def simulate_pedestrians(walkers: int = 250, seed: int = 0) -> Tracks:
    """Simulates walkers that cross a square, turn and avoid each other, in metres at 2.5 Hz."""
    if walkers < 1:
        raise WfbError(f"`walkers` must be at least 1, got {walkers}.")
    rng = np.random.default_rng(seed)
    shape = (-(-walkers // WALKERS_PER_SCENE), WALKERS_PER_SCENE)
    length = rng.integers(48, 90, shape)
    age = np.arange(_STEP_COUNT)[:, None, None] - rng.integers(0, _STEP_COUNT - length)
    index = np.arange(length.size).reshape(shape)
    present = (age >= 0) & (age < length) & (index < walkers)

    path = _simulate_social_forces(present, rng)
    step, scene, slot = np.nonzero(present & (rng.random(present.shape) >= MISSED_FRACTION))
    observed = path[step, scene, slot]
    noise = rng.normal(0, SENSOR_NOISE, (len(observed), 2))
    pos = np.column_stack([observed.real, observed.imag]) + noise
    source = "scene_" + pd.Series(scene).astype(str).str.zfill(2)
    agent_id = pd.Series(index[scene, slot]).astype(str)
    return normalize_tracks(source, agent_id, np.round(step * STEP, 6), pos, ("x", "y"))[0]


def _simulate_social_forces(
    present: Bool[np.ndarray, "steps scenes walkers"], rng: np.random.Generator
) -> Complex[np.ndarray, "steps scenes walkers"]:
    """A social-force model. Points of the plane are complex numbers, so turning is a product."""
    shape = present.shape[1:]
    bearing = rng.uniform(0, 2 * np.pi, shape)
    pos = _HALF_WIDTH * np.exp(1j * bearing)
    heading = bearing + np.pi + rng.normal(0, 0.3, shape)
    speed = rng.normal(1.2, 0.2, shape).clip(0.5, 1.9)
    velocity = speed * np.exp(1j * heading)
    turn, stopped = np.zeros(shape), np.zeros(shape, bool)
    path = np.empty(present.shape, complex)
    for step, is_present in enumerate(present):
        path[step] = pos
        new_turn = rng.normal(0, 0.35, shape) * (rng.random(shape) < 0.6)
        turn = np.where(rng.random(shape) < 0.1, new_turn, turn)
        stopped ^= is_present & (rng.random(shape) < np.where(stopped, 0.12, 0.012))
        heading += STEP * turn * (is_present & ~stopped)
        desired_velocity = speed * np.exp(1j * heading) * ~stopped

        ahead = pos + 2 * STEP * velocity  # people avoid where others are about to be
        offsets = ahead[:, :, None] - ahead[:, None, :]
        distance = np.abs(offsets) + 1e-9
        forces = 2.5 * np.exp(-distance / 0.5) * offsets / distance
        repulsion = (forces * is_present[:, None, :]).sum(axis=2)
        velocity += STEP * ((desired_velocity - velocity) / 0.9 + repulsion) * is_present
        pos = pos + STEP * velocity * is_present
    return path
