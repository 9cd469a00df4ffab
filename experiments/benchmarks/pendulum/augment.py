"""Augmentation of a training batch. Without it, the networks memorize each sequence's noise."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from experiments.benchmarks.pendulum.data import POOLED_SIZE, Sequences
from wfb_jax.kernels.dropout import apply_dropout

OCCLUSION_PROBABILITY = 0.6  # that a sequence gets one more span of pure noise
MAX_OCCLUSION_FRAMES = 20
UNOCCLUDED_FRAMES = 3  # at the start, where no earlier frame determines the angle
NOISE_MEAN, NOISE_SD = 0.5, (4 * 12) ** -0.5  # of the mean of four uniform pixels
PIXEL_DROPOUT = 0.1

Pixels = Float[Array, "batch time pixels"]


def augment_batch(key: PRNGKeyArray, batch: Sequences) -> Sequences:
    occlusion_key, dropout_key = jax.random.split(key)
    batch = mirror_second_half(batch)
    pixels = _add_occlusions(occlusion_key, jnp.asarray(batch.pixels))
    brightness = pixels.mean(axis=-1, keepdims=True)  # the value of a dropped pixel
    pixels = brightness + apply_dropout(dropout_key, pixels - brightness, PIXEL_DROPOUT)
    return batch._replace(pixels=pixels)


def mirror_second_half(batch: Sequences) -> Sequences:
    """Swaps left and right in the second half of the sequences, which changes the sine's sign."""
    half = len(batch.pixels) // 2
    pixels, targets = batch.pixels[half:], batch.targets[half:]
    mirrored = pixels.reshape(-1, POOLED_SIZE)[:, ::-1].reshape(pixels.shape)
    return batch._replace(
        pixels=jnp.concatenate([batch.pixels[:half], mirrored]),
        targets=jnp.concatenate([batch.targets[:half], targets * jnp.array([[[-1, 1]]])]),
    )


def _add_occlusions(key: PRNGKeyArray, pixels: Pixels) -> Pixels:
    span_key, noise_key = jax.random.split(key)
    sequences, frames, size = pixels.shape
    draw, position, length = jax.random.uniform(span_key, (3, sequences, 1))
    first = UNOCCLUDED_FRAMES + position * (frames - UNOCCLUDED_FRAMES)
    offset = jnp.arange(frames)[None] - first
    is_occluded = (
        (draw < OCCLUSION_PROBABILITY) & (offset >= 0) & (offset < length * MAX_OCCLUSION_FRAMES)
    )
    noise = NOISE_MEAN + NOISE_SD * jax.random.normal(noise_key, (1, frames, size))
    return jnp.where(is_occluded[..., None], noise, pixels)
