"""Forecasts as DataFrames, with the column names, units and time type of the input."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from wfb_jax.forecast.arguments import parse_horizons
from wfb_jax.forecast.models.interface import NOTE_TEXTS, ForecastQuery, Model
from wfb_jax.forecast.prediction import compute_forecasts
from wfb_jax.forecast.windows.offsets import apply_offsets
from wfb_jax.forecast.windows.selection import OriginSelection
from wfb_jax.io.read import ReadResult

_NOTE_ARRAY = pd.Index(NOTE_TEXTS).array


def predict_table(
    model: Model,
    reading: ReadResult,
    selection: OriginSelection,
    horizons: Any,
    scene: str | None,
    *,
    levels: Sequence[float] = (),
    with_modes: bool = False,
) -> pd.DataFrame:
    """Returns a row for each origin, mode and horizon.

    Args:
      horizons: as the user gave them. None forecasts for each origin's own time, and reports the
        time since the latest row as the horizon.
    """
    tracks, time_format, origins = reading.tracks, reading.time_format, selection.origins
    last_times = tracks.t[origins.rows]
    durations = parse_horizons(
        0.0 if horizons is None else horizons,
        time_format,
        origin_count=len(selection.is_selected),
        max_horizon=model.horizon,
    )[selection.is_selected]
    query = ForecastQuery(tracks, origins, reading.schema.boxes, scene)
    forecasts = compute_forecasts(model, query, durations, levels=levels, with_modes=with_modes)
    offsets, probabilities = forecasts.get_modes()
    shape = offsets.shape[:-1]  # origins, modes, horizons

    def to_column(values: np.ndarray) -> np.ndarray:
        return np.full(shape, values).ravel()

    origin_indices = to_column(np.arange(shape[0])[:, None, None])
    track_indices = tracks.track[origins.rows][origin_indices]
    reported_horizons = (origins.times - last_times)[:, None] if horizons is None else durations
    columns = {
        "source": tracks.source.array.take(track_indices),
        "agent_id": tracks.agent_id.array.take(track_indices),
        "t": time_format.from_seconds(to_column((origins.times[:, None] + durations)[:, None])),
        "horizon": to_column(reported_horizons[:, None]),
    }
    coordinates = reading.restore_coordinates(apply_offsets(tracks, origins.rows, offsets))
    columns |= {name: values.ravel() for name, values in coordinates.items()}
    if with_modes:
        columns["mode"] = to_column(np.arange(shape[1])[:, None])
        columns["probability"] = to_column(probabilities[..., None])
    for index, level in enumerate(levels):
        radii = reading.length_factor * forecasts.radii[:, None, :, index]
        columns[f"radius_{level:g}"] = to_column(radii)
    columns["last_seen"] = time_format.from_seconds(last_times).take(origin_indices)
    columns["note"] = _NOTE_ARRAY.take(to_column(forecasts.notes[:, None]))
    table = pd.DataFrame(columns, copy=False)
    table.attrs = selection.build_attrs(reading)
    return table
