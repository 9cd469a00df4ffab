"""The nearest other agents of a source at each origin, from the rows known by then."""

import numpy as np
from jaxtyping import Bool, Float, Int

from wfb_jax.forecast.fitted.scales import DataScales
from wfb_jax.forecast.windows.offsets import compute_offsets
from wfb_jax.forecast.windows.origins import Origins, get_first_rows, get_last_rows
from wfb_jax.metrics import compute_norms
from wfb_jax.tracks.neighbours import Observations, find_nearest_neighbours
from wfb_jax.tracks.table import Tracks

NEIGHBOUR_RADIUS = 12.0  # in the networks' unit of length
MAX_NEIGHBOUR_AGE = 3.5  # median intervals for which a row represents its agent

NeighbourRows = Int[np.ndarray, "origins neighbours"]


def find_neighbour_rows(
    tracks: Tracks, origins: Origins, scales: DataScales, count: int
) -> NeighbourRows:
    """Returns the latest rows of the `count` nearest other agents, padded with −1."""
    max_age = MAX_NEIGHBOUR_AGE * scales.interval
    next_times = np.roll(tracks.t, -1)
    next_times[get_last_rows(tracks)] = np.inf
    expiry_times = np.minimum(tracks.t + max_age, next_times)
    earliest, latest = origins.times.min(initial=np.inf), origins.times.max(initial=-np.inf)
    candidates = np.flatnonzero((tracks.t <= latest) & (expiry_times > earliest))

    def get_observations(rows: np.ndarray, times: np.ndarray) -> Observations:
        track, points = tracks.track[rows], tracks.points[rows, : 3 if tracks.degrees else None]
        return Observations(track, tracks.scene[track], times, points)

    nearest = find_nearest_neighbours(
        get_observations(candidates, tracks.t[candidates]),
        expiry_times[candidates],
        get_observations(origins.rows, origins.times),
        count=count,
        radius=NEIGHBOUR_RADIUS * scales.length,
        slice_width=max_age / 2,
    )
    return np.append(candidates, -1)[nearest]


def compute_neighbour_states(
    tracks: Tracks, rows: Int[np.ndarray, " origins"], neighbours: NeighbourRows, scales: DataScales
) -> tuple[Float[np.ndarray, "origins neighbours 2 axes"], Bool[np.ndarray, "origins neighbours"]]:
    """Returns each neighbour's offset and velocity at the time of `rows`, and a mask."""
    latest = np.where(neighbours >= 0, neighbours, rows[:, None])
    earlier = np.maximum(latest - max(scales.velocity_span, 2), get_first_rows(tracks, latest))
    offsets, durations = compute_offsets(tracks, rows, latest), tracks.t[latest] - tracks.t[earlier]
    displacements = offsets - compute_offsets(tracks, rows, earlier)
    velocities = displacements / np.where(durations > 0, durations, np.inf)[..., None]
    offsets += velocities * (tracks.t[rows, None] - tracks.t[latest])[..., None]
    states = scales.to_network_axes(np.stack([offsets, velocities * scales.time], axis=2))
    # Like the agent's own window, a neighbour must lie within the range that training covered.
    is_in_range = compute_norms(states[:, :, 0]) < 2 * NEIGHBOUR_RADIUS
    is_in_range &= compute_norms(velocities[..., : scales.coord_count]) <= scales.speed_range[1]
    return states, (neighbours >= 0) & is_in_range
