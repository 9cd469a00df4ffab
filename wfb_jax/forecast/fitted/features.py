"""The input features of a fitted network, computed from one window.

Vectors have their axes first in this module: `velocity[0]` is the component along the first axis.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from wfb_jax.forecast.fitted.window import Window

MAX_SCENES = 16  # sources whose layouts one network learns separately
MIN_FRAME_SCALE = 0.3  # of a typical speed, so that a stationary track's noise is not amplified
# In typical speeds. They bound the inputs of a network that follows lanes.
MIN_LANE_SPEED, MAX_UNSCALED_SPEED = 0.02, 5.0
VELOCITY_CHANGE_GAIN = 3.0  # scales a typical change of velocity to about 1
MIN_HEADING_SPEED = 2e-6  # a slower velocity has no direction
DIRECTION_SOFTENING = 0.2  # added to a vector's norm, so that its direction fades out near zero

Vectors = Float[Array, "axes *batch"]
Scalar = Float[Array, ""]
# The traced settings of one network:
#   velocity_span: the number of intervals over which the latest velocity is measured.
#   uses_position: 1 keeps the world's axes and reads the position. 0 rotates each window to its
#     heading and hides the position, so that the network transfers to any scene.
#   uses_encoding: 1 also reads the spatial encoding of that position, and 0 hides it.
Hyperparams = dict[str, Any]


class Frame(NamedTuple):
    """A window's own axes and unit of length."""

    heading: Array  # [2] a unit vector
    scale: Array  # []

    def to_local(self, vectors: Vectors) -> Vectors:
        return _rotate_vectors(vectors, self.heading[0], -self.heading[1]) / self.scale

    def to_world(self, vectors: Vectors) -> Vectors:
        return _rotate_vectors(vectors, self.heading[0], self.heading[1]) * self.scale


class Features(NamedTuple):
    """A network's inputs, and the frame of its outputs."""

    steps: Array  # [rows, features]
    phase_intervals: Array  # [rows]
    summary: Array  # [features]
    neighbours: Any  # [neighbours, features], or None
    neighbour_mask: Any  # [neighbours], or None
    map_state: Array  # [5 + MAX_SCENES] the z of the spatial waves
    frame: Frame
    velocity: Array  # [axes] in the frame


def compute_features(window: Window, *, hyperparams: Hyperparams, follows_lanes: bool) -> Features:
    """Returns the features of one window."""
    velocity_span, uses_position = hyperparams["velocity_span"], hyperparams["uses_position"]
    offsets, intervals, is_row = window.offsets.T, window.intervals, window.intervals > 0
    row_count = len(intervals)
    ages = intervals @ jnp.tril(jnp.ones((row_count, row_count), intervals.dtype), -1)
    displacements = jnp.diff(offsets, axis=1, prepend=offsets[:, :1])
    step_velocities = displacements * _invert_positive(intervals)[None]
    mean_velocities = -offsets * _invert_positive(ages)[None]
    velocity = mean_velocities[:, -1 - velocity_span.astype(jnp.int32)]

    mean_speed = compute_norm(displacements).sum() * _invert_positive(ages[0])
    direction = (1 - uses_position) * (velocity + mean_velocities[:, 0] / 2)
    scale = jnp.hypot(mean_speed, MIN_FRAME_SCALE)
    log_speed = jnp.log(scale)
    if follows_lanes:
        scale = jnp.maximum(mean_speed / MAX_UNSCALED_SPEED, 1)
        log_speed = jnp.log(mean_speed + MIN_LANE_SPEED) / 2
    frame = Frame(_compute_heading(direction), scale)

    def compute_change(velocities: Vectors) -> Vectors:
        return compress_range(VELOCITY_CHANGE_GAIN * frame.to_local(velocities - velocity[:, None]))

    steps = jnp.vstack(
        [
            compute_change(step_velocities) * is_row[None],
            compute_change(mean_velocities) * (ages > 0)[None],
            jnp.log1p(ages),
            is_row,
        ]
    ).T
    scene = jax.nn.one_hot(window.scene, MAX_SCENES, dtype=velocity.dtype)
    location = jnp.concatenate([window.position, scene, window.mirror_sign[None]])
    summary = [frame.to_local(velocity), log_speed[None], uses_position * location]
    heading = velocity[:2] / (compute_norm(velocity[:2]) + DIRECTION_SOFTENING)
    if window.features is not None:  # "this class turns left" is reversed in a mirror image
        summary += [window.features, window.mirror_sign[None]]
    if window.course is not None:
        summary.append(frame.to_local(window.course) * frame.scale)
    if window.context_velocities is not None:
        velocities = compress_range(2 * frame.to_local(window.context_velocities.T))
        summary += [*velocities, jnp.log1p(window.context_ages) / 2]
    return Features(
        steps=steps,
        phase_intervals=window.phase_intervals,
        summary=jnp.concatenate(summary),
        neighbours=_compute_neighbour_features(window, frame, velocity),
        neighbour_mask=window.neighbour_mask,
        map_state=jnp.concatenate([window.map_position, heading, scene]),
        frame=frame,
        velocity=frame.to_local(velocity),
    )


def compute_norm(vectors: Vectors) -> Float[Array, "*batch"]:
    """Returns the Euclidean norm, offset from zero, where it has no gradient."""
    return jnp.sqrt(sum(component**2 for component in jnp.unstack(vectors)) + 1e-12)


def compress_range(x: Array) -> Array:
    """Returns about x for small values and ±√|x| for large ones, to limit outliers."""
    return x * jax.lax.rsqrt(1 + jnp.abs(x))


def _compute_neighbour_features(
    window: Window, frame: Frame, velocity: Vectors
) -> Float[Array, "neighbours features"] | None:
    """Returns each neighbour's direction, relative velocity, distance and relative speed."""
    if window.neighbours is None:
        return None
    offsets, velocities = window.neighbours[:, 0].T, window.neighbours[:, 1].T
    distances = compute_norm(offsets)
    relative_velocities = 2 * frame.to_local(velocities - velocity[:, None])
    return jnp.vstack(
        [
            frame.to_local(offsets) * frame.scale / (distances[None] + DIRECTION_SOFTENING),
            compress_range(relative_velocities),
            jnp.log(distances + 0.05) / 2,
            jnp.broadcast_to(jnp.log(frame.scale), distances.shape),
            compress_range(compute_norm(relative_velocities)),
        ]
    ).T


def _compute_heading(direction: Vectors) -> Float[Array, " 2"]:
    """Returns the unit vector of `direction` on the ground, or the first axis if it is zero."""
    first_axis = jnp.eye(2, dtype=direction.dtype)[0]
    ground = jnp.where(compute_norm(direction[:2]) < MIN_HEADING_SPEED, first_axis, direction[:2])
    return ground / compute_norm(ground)


def _rotate_vectors(vectors: Vectors, cos: Scalar, sin: Scalar) -> Vectors:
    first, second, *rest = jnp.unstack(vectors)
    return jnp.stack([cos * first - sin * second, sin * first + cos * second, *rest])


def _invert_positive(x: Array) -> Array:
    return jnp.where(x > 0, 1 / x, 0)
