"""Arrivals: the probability that a track enters a zone within a horizon, and the expected time.

Each mode is a polyline. A zone's probability is the total probability of the modes that intersect
it, and the time to arrival is their probability-weighted mean.
"""

import dataclasses
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from scipy.spatial.distance import cdist

from wfb_jax.forecast.models.interface import ForecastQuery, Model
from wfb_jax.forecast.prediction import map_in_chunks
from wfb_jax.forecast.windows.offsets import compute_offsets
from wfb_jax.forecast.windows.selection import OriginSelection
from wfb_jax.forecast.zones import Zones
from wfb_jax.io.read import ReadResult
from wfb_jax.tracks.table import Tracks

SEGMENT_COUNT = 20  # of each mode's polyline
CHUNK_SIZE = 1024  # origins
MAX_PAIRS_PER_BLOCK = 2**16  # of an origin and a zone; bounds the memory of the search


class Arrivals(NamedTuple):
    """One entry for each origin and zone with a probability above zero."""

    origin_indices: np.ndarray
    zone_indices: np.ndarray
    probabilities: np.ndarray
    times: np.ndarray  # after the origin


def predict_arrivals(
    model: Model,
    reading: ReadResult,
    selection: OriginSelection,
    zones: Zones,
    horizon: float,
    scene: str | None,
) -> pd.DataFrame:
    """Returns the table of `Forecaster.predict_arrivals`."""
    tracks, origins = reading.tracks, selection.origins
    predict = model.create_predictor(ForecastQuery(tracks, origins, reading.schema.boxes, scene))
    steps = np.linspace(0, horizon, SEGMENT_COUNT + 1)

    def predict_chunk(chunk: slice) -> Arrivals:
        rows = origins.rows[chunk]
        silences = origins.times[chunk] - tracks.t[rows]
        forecasts = predict(chunk, silences[:, None] + steps[None], (), True)
        paths, probabilities = forecasts.get_modes()
        # All modes start at one point, so a track is inside a zone in all of them or in none.
        paths[:, :, 0] = forecasts.offsets[:, None, 0]
        arrivals = _find_arrivals(tracks, rows, paths, probabilities, zones)
        return arrivals._replace(origin_indices=arrivals.origin_indices + chunk.start)

    chunks = map_in_chunks(predict_chunk, len(origins.rows), CHUNK_SIZE)
    origin_indices, zone_indices, probabilities, times = map(
        np.concatenate, zip(*chunks, strict=True)
    )
    order = np.lexsort((zone_indices, origin_indices))
    origin_indices, times = origin_indices[order], horizon * times[order]
    track, origin_times = tracks.track[origins.rows[origin_indices]], origins.times[origin_indices]
    table = pd.DataFrame(
        {
            "source": tracks.source.array.take(track),
            "agent_id": tracks.agent_id.array.take(track),
            "origin": reading.time_format.from_seconds(origin_times),
            "zone": zones.labels.array.take(zone_indices[order]),
            "probability": probabilities[order],
            "time_to_arrival": times,
            "arrival_time": reading.time_format.from_seconds(origin_times + times),
        }
    )
    table.attrs = selection.build_attrs(reading)
    return table


def _find_arrivals(
    tracks: Tracks,
    rows: Int[np.ndarray, " origins"],
    offsets: Float[np.ndarray, "origins modes points coords"],
    probabilities: Float[np.ndarray, "origins modes"],
    zones: Zones,
) -> Arrivals:
    """Returns arrivals whose `times` are fractions of the horizon."""
    # Axes first and origins last, because NumPy is slow along a short last axis.
    paths = np.tensordot(zones.projection.T, offsets.T, axes=1).astype(np.float32)
    lows, highs = paths.min(axis=1), paths.max(axis=1)  # [axes, modes, origins]
    reaches = np.linalg.norm(np.maximum(highs.max(axis=1), -lows.min(axis=1)), axis=0)
    points, zone_points = zones.compute_points(tracks, rows)
    block_size, blocks = max(MAX_PAIRS_PER_BLOCK // max(len(rows), 1), 1), []
    for start in range(0, len(zones.radii), block_size):
        # A pair of an origin and a zone is a candidate if the zone is within the modes' reach.
        block = slice(start, start + block_size)
        distances = cdist(points, zone_points[block]) - zones.radii[None, block]
        origin, zone = np.nonzero(distances <= reaches[:, None])
        zone += start
        radii = zones.radii[zone]
        centres = _compute_zone_offsets(tracks, rows[origin], zones, zone)[:, None]
        # Only the modes whose bounding box touches the zone are intersected with it.
        gaps = np.maximum(lows[..., origin] - centres, centres - highs[..., origin])
        mode, pair = np.nonzero(gaps.max(axis=0) <= radii[None])
        times = compute_entry_times(
            paths[:, :, mode, origin[pair]] - centres[..., pair], radii[pair]
        )
        weights = probabilities[origin[pair], mode] * np.isfinite(times)
        totals = np.bincount(pair, weights, len(origin))
        time_sums = np.bincount(pair, weights * np.minimum(times, 1), len(origin))
        origin, zone, totals, time_sums = (x[totals > 0] for x in (origin, zone, totals, time_sums))
        shares = totals / probabilities[origin].sum(axis=1)
        shares[shares > 1 - 1e-9] = 1  # undoes the rounding of a sum over all modes
        blocks.append((origin, zone, shares, time_sums / totals))
    return Arrivals(*map(np.concatenate, zip(*blocks, strict=True)))


def compute_entry_times(
    paths: Float[np.ndarray, "axes points paths"], radii: Float[np.ndarray, " paths"]
) -> Float[np.ndarray, " paths"]:
    """Returns when each polyline first comes within its radius of zero, or infinity.

    The points are evenly spaced in time, from 0 to 1.
    """
    starts, directions = paths[:, :-1], np.diff(paths, axis=1)
    # |start + s·direction|² = radius² is a·s² + 2b·s + c = 0.
    a, b = (np.einsum("asp,asp->sp", directions, other) for other in (directions, starts))
    c = np.einsum("asp,asp->sp", starts, starts) - (radii**2).astype(paths.dtype)[None]
    with np.errstate(invalid="ignore", divide="ignore"):
        fractions = np.where(c <= 0, 0, c / (np.sqrt(b * b - a * c) - b))
    segments = np.arange(len(fractions), dtype=paths.dtype)[:, None]
    times = np.where((fractions >= 0) & (fractions <= 1), segments + fractions, np.inf)
    return times.min(axis=0).astype(np.float64) / len(fractions)


def _compute_zone_offsets(
    tracks: Tracks, rows: Int[np.ndarray, " pairs"], zones: Zones, zone: Int[np.ndarray, " pairs"]
) -> Float[np.ndarray, "axes pairs"]:
    """Returns the centre of each `zone` as an offset from the matching one of `rows`."""
    (rows, row_indices), (zone, zone_indices) = (np.unique_inverse(x) for x in (rows, zone))
    pos = np.vstack([tracks.pos[rows], zones.positions[zone]])
    points = dataclasses.replace(
        tracks, track=np.zeros(len(pos), int), t=np.zeros(len(pos)), pos=pos
    )
    offsets = compute_offsets(points, row_indices, len(rows) + zone_indices[:, None])
    return (zones.projection.T @ offsets[:, 0].T).astype(np.float32)
