"""Random processes on a uniform time grid, from which the simulated motions are built."""

import numpy as np
import scipy.signal
from jaxtyping import Float, Inexact, Int

STEP_COUNT = 4096

Series = Float[np.ndarray, " steps"]
Signal = Inexact[np.ndarray, " steps"]  # complex for a point or a vector of the plane


class RandomProcesses:
    """Draws parameters and series of `STEP_COUNT` steps. All durations are in steps."""

    def __init__(self, rng: np.random.Generator):
        self.rng = rng

    def draw_flag(self, probability: float) -> bool:
        return bool(self.rng.random() < probability)

    def draw_uniform(self, low: float, high: float) -> float:
        return low + (high - low) * self.rng.random()

    def draw_scale(self, low: float, high: float) -> float:
        """Returns a log-uniform value."""
        return low * (high / low) ** self.rng.random()

    def draw_noise(self, count: int = STEP_COUNT) -> np.ndarray:
        return self.rng.standard_normal(count)

    def draw_planar_noise(self, count: int = STEP_COUNT) -> np.ndarray:
        return self.rng.standard_normal(2 * count).view(np.complex128)

    def draw_drift(self, time_constant: float) -> Series:
        """Returns a stationary Ornstein-Uhlenbeck process with unit variance."""
        decay, noise = np.exp(-1 / time_constant), self.draw_noise()
        noise[1:] *= np.sqrt(1 - decay**2)
        return scipy.signal.lfilter([1.0], [1, -decay], noise)

    def draw_planar_drift(self, time_constant: float) -> Signal:
        return self.draw_drift(time_constant) + 1j * self.draw_drift(time_constant)

    def draw_oscillation(self, *, period: float, damping: float) -> Signal:
        """Returns the velocity, of mean size 1, of a damped spring under a random force."""
        frequency = 2 * np.pi / period
        poles = np.exp(frequency * (-damping + np.array([1, -1]) * np.sqrt(damping**2 - 1 + 0j)))
        force = smooth_signal(self.draw_planar_noise(), 0.5 + period * self.draw_scale(0.003, 0.08))
        velocity = scipy.signal.lfilter([1, -1], [1, -poles.sum().real, poles.prod().real], force)
        return velocity / np.abs(velocity).mean()

    def draw_segments(self, *durations: float) -> Int[np.ndarray, " steps"]:
        """Returns each step's segment index. Median segment lengths cycle over `durations`."""
        cycle_count = int(2 * STEP_COUNT / sum(durations)) + 4
        lengths = np.tile(durations, cycle_count)
        lengths = lengths * np.exp(self.draw_uniform(0.4, 1.3) * self.draw_noise(len(lengths)))
        ends = np.cumsum(lengths) - self.rng.random() * lengths[: len(durations)].sum()
        is_inside = ends < STEP_COUNT
        return np.bincount(ends[is_inside].clip(0).astype(int), minlength=STEP_COUNT).cumsum()

    def draw_levels(self, duration: float, *, zero_fraction: float = 0.0) -> Series:
        """Returns normal values that are each held for about `duration`, or zero instead."""
        segments = self.draw_segments(duration)
        count = int(segments[-1]) + 1
        return (self.draw_noise(count) * (self.rng.random(count) >= zero_fraction))[segments]

    def draw_switch(self, on_duration: float, off_duration: float) -> Series:
        """Returns a series that alternates between 1 and 0."""
        return 1.0 - self.draw_segments(on_duration, off_duration) % 2


def smooth_signal(signal: Signal, time_constant: float) -> Signal:
    """Applies a first-order low-pass filter that starts at the first value."""
    decay = np.exp(-1 / time_constant)
    return signal[0] + scipy.signal.lfilter([1 - decay], [1, -decay], signal - signal[0])


def to_direction(angles: np.ndarray) -> np.ndarray:
    return np.cos(angles) + 1j * np.sin(angles)
