"""Offsets between rows: coordinate differences, or metres east and north along geodesics.

For degrees, the offsets from a row are coordinates in the azimuthal equidistant projection that is
centred on that row. Other coordinates, such as a height, follow the two of the ground.
"""

import functools
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from wfb_jax.metrics import compute_norms
from wfb_jax.tracks.table import Tracks

_EARTH_RADIUS = 6_371_000.0
# Up to this chord in metres, a series for the arc is within 0.1 m of the geodesic, and much faster.
_MAX_SERIES_CHORD = 100_000.0


def count_ground_coords(tracks: Tracks) -> int:
    """Returns how many leading coordinates of an offset count in distances and radii."""
    return tracks.pos.shape[1] if tracks.degrees is None else 2


def compute_offsets(
    tracks: Tracks,
    origin_rows: Int[np.ndarray, " origins"],
    rows: Int[np.ndarray, "origins count"],
) -> Float[np.ndarray, "origins count coords"]:
    """Returns the positions of `rows` as offsets from each of `origin_rows`."""
    # Both operands are gathered in full, because NumPy broadcasts slowly over a short last axis.
    origin_rows_repeated = origin_rows[:, None].repeat(rows.shape[1], axis=1)
    differences = tracks.points.take(rows, axis=0)
    differences -= tracks.points.take(origin_rows_repeated, axis=0)
    if tracks.degrees is None:
        return differences

    lon_lat = list(tracks.degrees)
    ground = differences[..., :3] @ _compute_east_north_axes(tracks.pos[origin_rows][:, lon_lat])
    chords = compute_norms(differences[..., :3])
    ground *= (1 + (chords / _EARTH_RADIUS) ** 2 / 6)[..., None]
    if (is_far := chords > _MAX_SERIES_CHORD).any():
        starts, ends = (tracks.pos[x[is_far]][:, lon_lat] for x in (origin_rows_repeated, rows))
        azimuths, _, lengths = _get_ellipsoid().inv(*starts.T, *ends.T)
        angles = np.radians(azimuths)
        ground[is_far] = np.column_stack([lengths * np.sin(angles), lengths * np.cos(angles)])
    return np.concatenate([ground, differences[..., 3:]], axis=-1)


def apply_offsets(
    tracks: Tracks,
    origin_rows: Int[np.ndarray, " origins"],
    offsets: Float[np.ndarray, "origins *shape coords"],
) -> Float[np.ndarray, "origins *shape coords"]:
    """The inverse of `compute_offsets`: returns positions in the tracks' coordinates."""
    starts = tracks.pos[origin_rows][(slice(None), *[None] * (offsets.ndim - 2))]
    if tracks.degrees is None:
        return starts + offsets

    positions = np.array(np.broadcast_to(starts, offsets.shape))
    (lon, lat), east, north = tracks.degrees, offsets[..., 0], offsets[..., 1]
    positions[..., lon], positions[..., lat], _ = _get_ellipsoid().fwd(
        positions[..., lon],
        positions[..., lat],
        np.degrees(np.arctan2(east, north)),
        np.hypot(east, north),
    )
    positions[..., np.delete(np.arange(offsets.shape[-1]), [lon, lat])] += offsets[..., 2:]
    return positions


def _compute_east_north_axes(
    lon_lat: Float[np.ndarray, "origins 2"],
) -> Float[np.ndarray, "origins 3 2"]:
    lon, lat = np.radians(lon_lat).T
    east = [-np.sin(lon), np.cos(lon), np.zeros_like(lon)]
    north = [-np.sin(lat) * np.cos(lon), -np.sin(lat) * np.sin(lon), np.cos(lat)]
    return np.array([east, north]).T


@functools.cache
def _get_ellipsoid() -> Any:
    import pyproj  # only tracks in degrees pay for the import

    return pyproj.Geod(ellps="WGS84")
