"""A window: the input of a fitted network for one track at one origin."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, ScalarLike


class Window(NamedTuple):
    """Float32, in the dataset's units of time and length. A batch adds a leading axis.

    The first two axes span the ground. Fields that a fit does not use are None.
    """

    offsets: Any  # [rows, axes] from the latest row
    intervals: Any  # [rows] before each row; 0 marks padding
    phase_intervals: Any  # [rows] log(1 + Δt / median Δt), so a long gap cannot wrap the phase
    mirror_sign: Any  # [] −1 for a mirror image, otherwise 1
    context_velocities: Any = None  # [lags, axes] the mean velocity since each earlier row
    context_ages: Any = None  # [lags] the time since that row
    neighbours: Any = None  # [neighbours, 2, axes] offset and velocity
    neighbour_mask: Any = None  # [neighbours] false at padding
    position: Any = None  # [dims] standardised along each axis
    map_position: Any = None  # [3] in one unit for all axes; never mirrored
    scene: Any = None  # [] the index of the trained scene
    features: Any = None  # [values] the user's encoded feature columns
    course: Any = None  # [2] the compass course as a unit vector; zero if missing
    horizons: Any = None  # [targets] in training only; 0 marks padding
    targets: Any = None  # [targets, axes] the true offsets, in training only


_MIRRORED_FIELDS = ("offsets", "context_velocities", "neighbours", "position", "course", "targets")


def mirror_window(window: Window, sign: ScalarLike) -> Window:
    """Reverses the first axis of every vector in `window` if `sign` is −1."""
    flipped = {
        name: flip_first_component(vectors, sign)
        for name in _MIRRORED_FIELDS
        if (vectors := getattr(window, name)) is not None
    }
    return window._replace(mirror_sign=window.mirror_sign * sign, **flipped)


def flip_first_component(
    vectors: Float[Array, "*batch axes"], sign: ScalarLike
) -> Float[Array, "*batch axes"]:
    """Multiplies the first component of each vector by `sign`."""
    component = jax.lax.broadcasted_iota(int, vectors.shape, vectors.ndim - 1)
    return jnp.where(component == 0, sign * vectors, vectors)
