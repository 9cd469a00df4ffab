"""Simulated paths, from moored ships to dancers and airliners.

Each path draws its own parameters. Time counts in steps of the grid, and a travelling agent covers
about 1 in a step. Points are complex numbers, so a rotation is a product.
"""

import numpy as np
from jaxtyping import Complex

from experiments.pretraining.processes import (
    STEP_COUNT,
    RandomProcesses,
    Series,
    smooth_signal,
    to_direction,
)

Path = Complex[np.ndarray, " steps"]
_STEPS = np.arange(STEP_COUNT)


def simulate_roaming(random: RandomProcesses) -> Path:
    """Anything that travels, turns, stops and sways, on any time scale."""
    persistence = random.draw_scale(3, 600)
    is_moving = _draw_stops(random, persistence, probability=0.55)
    heading = _draw_heading(random, persistence, turning=random.draw_scale(0.1, 2.5))
    if random.draw_flag(0.08):
        heading += _STEPS * random.draw_scale(0.01, 0.4) * np.sign(random.draw_uniform(-1, 1))
    log_speed = random.draw_scale(0.02, 0.8) * random.draw_drift(persistence)
    log_speed += random.draw_scale(0.005, 0.3) * random.draw_drift(random.draw_scale(0.7, 10))
    inertia = min(persistence * random.draw_scale(0.005, 0.25), 20)
    velocity = smooth_signal(is_moving * np.exp(log_speed) * to_direction(heading), inertia)
    velocity = smooth_signal(velocity, inertia * random.draw_uniform(0.05, 1))
    if random.draw_flag(0.4):
        sway = random.draw_oscillation(
            period=random.draw_scale(5, 120), damping=random.draw_scale(0.1, 2)
        )
        velocity += random.draw_scale(0.01, 1) * sway * (is_moving + random.draw_scale(0.01, 1)) / 2
    return _confine_path(random, velocity.cumsum(), persistence * random.draw_scale(1, 30), 0.5)


def simulate_walking(random: RandomProcesses) -> Path:
    """Pedestrians at a few rows a second, who keep their own pace and avoid each other."""
    persistence, hesitancy = random.draw_scale(10, 80), random.draw_scale(0.3, 2.5)
    is_moving = _draw_stops(random, persistence, probability=0.35)
    heading = _draw_heading(random, persistence, turning=hesitancy * random.draw_scale(0.2, 1))
    speed = np.exp(0.2 * hesitancy * random.draw_drift(random.draw_scale(10, 60)))
    evasion = 0.5 * random.draw_drift(6) + 1j * random.draw_drift(random.draw_scale(2, 10))
    velocity = (speed + 0.2 * hesitancy * evasion) * to_direction(heading)
    velocity *= np.where(is_moving, 1, random.draw_scale(0.01, 0.3) * evasion)
    path = smooth_signal(velocity, random.draw_scale(0.3, 2.5)).cumsum()
    return _interpolate_keyframes(random, path, random.draw_scale(2, 10), probability=0.6)


def simulate_strolling(random: RandomProcesses) -> Path:
    """Pedestrians under a fixed camera at its full frame rate, where a stride takes many rows."""
    persistence = random.draw_scale(80, 1200)
    is_moving = _draw_stops(random, persistence / 2, probability=0.3)
    heading = _draw_heading(
        random, persistence, turning=random.draw_scale(0.05, 1), swerve_scale=0.4
    )
    speed = np.exp(random.draw_scale(0.05, 0.4) * random.draw_drift(persistence / 2))
    velocity = smooth_signal(is_moving * speed * to_direction(heading), random.draw_scale(3, 15))
    stride = random.draw_oscillation(
        period=random.draw_scale(10, 40), damping=random.draw_scale(0.05, 0.8)
    )
    stride = _flatten_axis(random, stride) * random.draw_scale(0.01, 1)
    path = (velocity + stride).cumsum()
    return _interpolate_keyframes(random, path, random.draw_scale(4, 80), probability=0.55)


def simulate_filming(random: RandomProcesses) -> Path:
    """Image positions from a camera that pans and shakes. The sensor adds its forward motion."""
    panning = smooth_signal(random.draw_drift(random.draw_scale(25, 100)), random.draw_scale(2, 10))
    stride = random.draw_oscillation(
        period=random.draw_scale(5, 16), damping=random.draw_scale(0.15, 0.8)
    )
    shake = random.draw_oscillation(
        period=random.draw_scale(6, 30), damping=random.draw_scale(0.3, 1.5)
    )
    shakiness = random.draw_scale(0.08, 1.2)
    horizontal = 1 + random.draw_scale(0.05, 0.4) * random.draw_drift(40)
    horizontal += shakiness * random.draw_scale(0.3, 1.2) * stride.real
    horizontal += random.draw_scale(0.05, 1.5) * panning
    vertical = 0.12 * random.draw_drift(20) + shakiness * shake.real
    path = (horizontal + 1j * vertical).cumsum()
    return _interpolate_keyframes(random, path, random.draw_scale(2, 10), probability=0.15)


def simulate_fidgeting(random: RandomProcesses) -> Path:
    """Dancers, people who wait, and boats at anchor: bouts of motion that stay near one point."""
    fast = random.draw_oscillation(
        period=random.draw_scale(5, 40), damping=random.draw_scale(0.2, 1.5)
    )
    slow = random.draw_oscillation(
        period=random.draw_scale(30, 500), damping=random.draw_scale(0.4, 2)
    )
    activity = np.exp(random.draw_uniform(0, 0.9) * random.draw_drift(random.draw_scale(8, 100)))
    darting = random.draw_scale(0.05, 1.5) * random.draw_drift(random.draw_scale(0.5, 4))
    velocity = fast + darting + random.draw_scale(0.2, 4) * _flatten_axis(random, slow)
    path = _confine_path(random, (activity * velocity).cumsum(), random.draw_scale(30, 600), 0.8)
    return _interpolate_keyframes(random, path, random.draw_scale(4, 60), probability=0.25)


def simulate_foraging(random: RandomProcesses) -> Path:
    """Animals that rest, search and travel between rows, mostly within a home range."""
    is_travelling = _draw_stops(random, random.draw_scale(1.5, 30), probability=0.85)
    speed = np.where(is_travelling, 1, random.draw_scale(0.01, 0.5))
    speed *= np.exp(random.draw_uniform(0.1, 1) * random.draw_drift(random.draw_scale(0.5, 10)))
    turning = random.draw_scale(0.15, 2) * np.where(is_travelling, 1, 3)
    heading = np.cumsum(turning * random.draw_noise() * np.exp(0.5 * random.draw_noise()))
    heading += random.draw_uniform(0, 0.6) * random.draw_noise()
    path = (speed * to_direction(heading)).cumsum()
    path = _confine_path(random, path, random.draw_scale(3, 300), probability=0.8)
    if random.draw_flag(0.5):  # the home range moves too
        shifts = random.draw_switch(random.draw_scale(3, 50), random.draw_scale(50, 1000))
        path += np.cumsum(shifts * random.draw_scale(0.2, 10) * random.draw_planar_drift(30))
    return path


def simulate_residing(random: RandomProcesses) -> Path:
    """Animals that are seen seldom. They stay in a patch, make excursions, and change patches."""
    activity = np.exp(random.draw_uniform(0.2, 1) * random.draw_drift(random.draw_scale(0.5, 20)))
    path = smooth_signal(activity * random.draw_planar_noise(), random.draw_scale(1, 40))
    path /= np.abs(np.diff(path)).mean()
    size = np.abs(path).mean()
    if random.draw_flag(0.8):
        visits = random.draw_segments(random.draw_scale(8, 400))
        patch_count = int(random.draw_scale(2, 30))
        patches = random.draw_planar_noise(patch_count) * np.exp(random.draw_noise(patch_count))
        targets = patches[random.rng.integers(patch_count, size=visits[-1] + 1)][visits]
        path += (
            size * random.draw_scale(0.3, 30) * smooth_signal(targets, random.draw_scale(0.5, 8))
        )
    if random.draw_flag(0.4):
        period = random.draw_scale(6, 100)  # a day
        is_away = np.sin(2 * np.pi * _STEPS / period) > random.draw_uniform(-0.3, 0.8)
        trips = is_away * random.draw_planar_drift(period * random.draw_scale(0.5, 20))
        path += size * random.draw_scale(0.3, 8) * smooth_signal(trips, period / 15)
    return path


def simulate_driving(random: RandomProcesses) -> Path:
    """Traffic in streets, which halts and turns often, yet keeps its general direction."""
    is_moving = _draw_stops(random, random.draw_scale(0.8, 12), probability=0.9, max_wait=0.8)
    is_moving *= _draw_stops(random, random.draw_scale(10, 60), probability=0.5, max_wait=1)
    street = random.draw_levels(random.draw_scale(2, 20), zero_fraction=random.draw_uniform(0, 0.3))
    heading = _draw_heading(random, random.draw_scale(20, 200), turning=random.draw_scale(0.3, 1.5))
    heading += random.draw_uniform(0.1, 0.8) * street
    speed = np.exp(random.draw_uniform(0.15, 0.6) * random.draw_drift(random.draw_scale(0.7, 12)))
    speed = smooth_signal(is_moving * speed, random.draw_scale(0.2, 1.5))
    path = (speed * to_direction(heading)).cumsum()
    return _confine_path(random, path, random.draw_scale(40, 400), probability=0.7)


def simulate_cruising(random: RandomProcesses) -> Path:
    """Aircraft, ships at sea and motorway traffic: straight legs with smooth turns between them."""
    leg_duration = random.draw_scale(15, 2000)
    courses = np.diff(random.draw_levels(leg_duration), prepend=0.0)
    heading = np.cumsum(courses * np.exp(random.draw_noise())) * random.draw_scale(0.05, 0.8)
    turn_steps = int(random.draw_scale(1, 30))
    heading = np.convolve(heading, np.ones(turn_steps) / turn_steps)[:STEP_COUNT]
    log_speed = random.draw_scale(0.01, 0.4) * random.draw_levels(leg_duration)
    log_speed = smooth_signal(log_speed, random.draw_scale(2, 60))
    wander = random.draw_scale(1e-4, 0.05) * random.draw_planar_drift(random.draw_scale(3, 200))
    return ((np.exp(log_speed) + wander) * to_direction(smooth_signal(heading, 0.7))).cumsum()


def simulate_drifting(random: RandomProcesses) -> Path:
    """Storms, buoys and balloons, which a smooth flow carries."""
    time_constant = random.draw_scale(6, 100)
    flow = smooth_signal(
        random.draw_planar_drift(time_constant), random.draw_scale(0.5, 0.3 * time_constant)
    )
    eddies = random.draw_oscillation(
        period=random.draw_scale(4, 60), damping=random.draw_scale(0.05, 1)
    )
    velocity = random.draw_uniform(0, 1.5) + flow + random.draw_scale(0.02, 0.5) * eddies
    return velocity.cumsum()


def simulate_commuting(random: RandomProcesses) -> Path:
    """Ferries, delivery vehicles and nesting birds, which wait at a few sites between trips."""
    leg_duration = random.draw_scale(4, 80)
    path = _visit_sites(
        random,
        leg_duration=leg_duration,
        dwell_duration=leg_duration * random.draw_scale(0.1, 4),
        speed_spread=random.draw_scale(0.03, 0.4),
    )
    if random.draw_flag(0.4):  # traffic
        rate = _draw_stops(random, random.draw_scale(1, 8), probability=0.8, max_wait=0.6)
        rate *= np.exp(0.3 * random.draw_drift(3))
        path = np.interp(np.cumsum(rate) / max(rate.mean(), 1), _STEPS, path)
    inertia = random.draw_scale(0.2, 2)
    return smooth_signal(
        smooth_signal(_bend_plane(random, path, leg_duration), inertia), inertia / 2
    )


def simulate_playing(random: RandomProcesses) -> Path:
    """Athletes and animals in an arena, who walk, run and sprint from point to point."""
    leg_duration = random.draw_scale(5, 150)
    speed = np.exp(random.draw_uniform(0.3, 1) * random.draw_levels(leg_duration))
    turning = random.draw_uniform(0.4, 2) * random.draw_levels(
        leg_duration * random.draw_scale(0.5, 2)
    )
    heading = turning + _draw_heading(random, 2 * leg_duration, turning=1.0)
    inertia = leg_duration * random.draw_scale(0.03, 0.5)
    velocity = smooth_signal(smooth_signal(speed * to_direction(heading), inertia), inertia / 2)
    return _confine_path(random, velocity.cumsum(), leg_duration * random.draw_scale(2, 20), 0.9)


def _visit_sites(
    random: RandomProcesses, *, leg_duration: float, dwell_duration: float, speed_spread: float
) -> Path:
    """Moves straight between sites: back and forth, in a loop, from a base, or at random."""
    rng, visit_count = random.rng, int(3 * STEP_COUNT / leg_duration) + 8
    site_count, pattern = int(random.draw_scale(2, 12)), rng.integers(5)
    bearings = np.cumsum(random.draw_uniform(0.2, 2) * random.draw_noise(site_count))
    legs = leg_duration * np.exp(0.5 * random.draw_noise(site_count)) * to_direction(bearings)
    sites, visits = legs.cumsum(), np.arange(visit_count) + rng.integers(2 * site_count)
    last = site_count - 1
    scattered = leg_duration * random.draw_planar_noise(visit_count) * 0.6
    targets = (
        sites[np.abs(visits % (2 * last) - last)],
        sites[visits % site_count],
        np.where(visits % rng.integers(2, 5) == 0, 0, scattered + sites[0]),
        sites[rng.integers(site_count, size=visit_count)],
        scattered,
    )[pattern]
    distances = np.abs(np.diff(targets, prepend=targets[0]))
    travel = distances * np.exp(speed_spread * random.draw_noise(visit_count))
    dwell = dwell_duration * np.exp(random.draw_uniform(0.1, 1.4) * random.draw_noise(visit_count))
    dwell *= np.where(
        rng.random(visit_count) < 0.08, 8, rng.random(visit_count) > random.draw_uniform(-0.5, 0.5)
    )
    times = np.column_stack([travel, dwell]).ravel().cumsum()
    return np.interp(_STEPS, times, targets.repeat(2))


def _bend_plane(random: RandomProcesses, path: Path, scale: float) -> Path:
    """Applies smooth shears, which bend a route in the same way on every trip."""
    for _ in range(3):
        wavelength = scale * random.draw_scale(0.05, 0.7)
        axis = np.exp(1j * random.draw_uniform(0, 2 * np.pi))
        shear = wavelength * random.draw_uniform(0, 0.6) * np.sin((path / axis).real / wavelength)
        path = path + 1j * axis * shear
    return path


def _draw_heading(
    random: RandomProcesses, persistence: float, *, turning: float, swerve_scale: float = 1.0
) -> Series:
    """Turns by about `turning` radians in `persistence` steps: steadily, smoothly or suddenly."""
    if random.draw_flag(0.5):
        steering = random.draw_levels(
            persistence * random.draw_scale(0.15, 1.5), zero_fraction=random.draw_uniform(0, 0.8)
        )
    else:
        steering = random.draw_drift(persistence * random.draw_scale(0.05, 1))
    turns = steering * turning / persistence
    if random.draw_flag(0.4):
        corners = random.rng.random(STEP_COUNT) < 1 / (persistence * random.draw_scale(1, 10))
        turns[corners] += 1.2 * random.draw_noise(int(corners.sum()))
    # After a swerve, an agent returns to its course.
    return turns.cumsum() + swerve_scale * random.draw_scale(0.01, 0.4) * random.draw_drift(
        random.draw_scale(1, 20)
    )


def _draw_stops(
    random: RandomProcesses, persistence: float, *, probability: float, max_wait: float = 4.0
) -> Series:
    """Returns 1 while the agent moves. It waits for up to `max_wait` times as long as it moves."""
    if not random.draw_flag(probability):
        return np.ones(STEP_COUNT)
    moving_duration = persistence * random.draw_scale(0.5, 4)
    return random.draw_switch(moving_duration, moving_duration * random.draw_scale(0.1, max_wait))


def _confine_path(
    random: RandomProcesses, path: Path, time_constant: float, probability: float
) -> Path:
    """With `probability`, keeps the path near the origin, by a restoring drift or by walls."""
    if not random.draw_flag(probability):
        return path
    lag = int(np.clip(time_constant, 1, STEP_COUNT // 2))
    half_width = np.abs(path[lag:] - path[:-lag]).mean() * 0.6
    if random.draw_flag(0.5) or half_width == 0:
        return path - smooth_signal(path, time_constant)
    # A sine folds each coordinate into the arena, and slows the agent near a wall.
    path = path * np.exp(1j * random.draw_uniform(0, 2 * np.pi)) / half_width
    return half_width * (np.sin(path.real + 1) + 1j * np.sin(path.imag + 2)) * 1.3


def _flatten_axis(random: RandomProcesses, signal: Path) -> Path:
    """In an image, motion on the ground is mostly horizontal."""
    factor = random.draw_scale(0.1, 1) if random.draw_flag(0.6) else 1.0
    return signal.real + 1j * factor * signal.imag


def _interpolate_keyframes(
    random: RandomProcesses, path: Path, spacing: float, *, probability: float
) -> Path:
    """Annotation tools draw straight lines between keyframes, which may lie between rows."""
    if not random.draw_flag(probability):
        return path
    count = int(2 * STEP_COUNT / spacing)
    times = np.cumsum(spacing * np.exp(random.draw_uniform(0, 0.7) * random.draw_noise(count)))
    return np.interp(_STEPS, times, np.interp(times, _STEPS, path))
