"""The irregular pendulum of Schirmer et al. (2022): simulated, noisy frames at uneven times."""

import functools
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from PIL import Image, ImageDraw

FRAMES, KEPT_FRAMES = 100, 50
FRAME_SECONDS = 0.01
STEPS_PER_FRAME = 100  # of the integrator
# a″ = GRAVITY_COEFFICIENT·sin a − FRICTION·a′, where a = 0 is upright
GRAVITY_COEFFICIENT, FRICTION = 29.43, 0.1
VELOCITY_NOISE_SD = 0.1  # added to a′ after each frame

CANVAS, ROD_LENGTH, ROD_WIDTH = 128, 55, 8  # in pixels, before the image is reduced
IMAGE_SIZE = 24
POOLED_SIZE = IMAGE_SIZE // 2

MAX_SIGNAL_STEP = 0.2  # the largest change of the signal level between two frames
CLEAN_FRAMES = 5


class Sequences(NamedTuple):
    """The inputs and targets of the models."""

    pixels: Any  # [sequences, kept, 144]: each image, averaged over 2 × 2 pixels
    dt: Any  # [sequences, kept]: in mean intervals, since the previous kept frame
    targets: Any  # [sequences, kept, 2]: the sine and cosine of the angle

    def select_rows(self, indices: Any) -> "Sequences":
        return Sequences._make(values[indices] for values in self)


def generate_sequences(count: int, rng: np.random.Generator) -> Sequences:
    frames = np.sort(rng.random((count, FRAMES)).argsort(axis=1)[:, :KEPT_FRAMES], axis=1)
    angles = np.take_along_axis(simulate_angles(count, rng), frames, axis=1)
    signal_fractions = np.take_along_axis(
        simulate_signal_fractions(count, rng), frames, axis=1
    ).astype(np.float32)
    pixels = np.empty((count, KEPT_FRAMES, POOLED_SIZE**2), np.float32)
    for index in range(count):
        clean = np.stack([render_image(angle) for angle in angles[index]])
        fraction = signal_fractions[index, :, None, None]
        noisy = fraction * clean + (1 - fraction) * rng.random(clean.shape, np.float32)
        corners = [noisy[:, row::2, column::2] for row in (0, 1) for column in (0, 1)]
        pixels[index] = np.mean(corners, axis=0).reshape(KEPT_FRAMES, -1)
    dt = np.diff(frames, axis=1, prepend=-1) * KEPT_FRAMES / FRAMES
    targets = np.stack([np.sin(angles), np.cos(angles)], axis=-1)
    return Sequences(pixels, dt.astype(np.float32), targets.astype(np.float32))


def simulate_angles(count: int, rng: np.random.Generator) -> Float[np.ndarray, "sequences frames"]:
    """Returns the angle from the lowest point, after a release from rest at a random angle."""
    angle, speed = rng.uniform(0, 2 * np.pi, count), np.zeros(count)
    step = FRAME_SECONDS / STEPS_PER_FRAME
    angles = [angle]
    for _ in range(FRAMES - 1):
        for _ in range(STEPS_PER_FRAME):  # semi-implicit Euler
            speed = speed + step * (GRAVITY_COEFFICIENT * np.sin(angle) - FRICTION * speed)
            angle = angle + step * speed
        speed = speed + rng.normal(0, VELOCITY_NOISE_SD, count)
        angles.append(angle)
    return np.stack(angles, axis=1) - np.pi


def simulate_signal_fractions(
    count: int, rng: np.random.Generator
) -> Float[np.ndarray, "sequences frames"]:
    """Returns the weight of the clean image in each frame: a random walk, so occlusions persist."""
    levels = [rng.random(count)]
    for _ in range(FRAMES - 1):
        levels.append(
            np.clip(levels[-1] + rng.uniform(-MAX_SIGNAL_STEP, MAX_SIGNAL_STEP, count), 0, 1)
        )
    noise_threshold, signal_threshold = (
        rng.uniform(0, 0.25, (count, 1)),
        rng.uniform(0.75, 1, (count, 1)),
    )
    fractions = np.clip(
        (np.stack(levels, axis=1) - noise_threshold) / (signal_threshold - noise_threshold), 0, 1
    )
    fractions[:, :CLEAN_FRAMES] = 1
    return fractions


def render_image(angle: float) -> np.ndarray:
    """Returns the clean 24 × 24 image."""
    centre = CANVAS // 2
    # Pillow truncates a line's ends to whole pixels, so only about 400 distinct images exist.
    return _render_rod(
        int(centre + ROD_LENGTH * np.sin(angle)), int(centre + ROD_LENGTH * np.cos(angle))
    )


@functools.cache
def _render_rod(x: int, y: int) -> np.ndarray:
    image = Image.new("F", (CANVAS, CANVAS))
    ImageDraw.Draw(image).line([(CANVAS // 2, CANVAS // 2), (x, y)], fill=1.0, width=ROD_WIDTH)
    return np.clip(np.asarray(image.resize((IMAGE_SIZE,) * 2, Image.Resampling.LANCZOS)), 0, 1)
