"""A forecast table, regrouped into one path for each origin and mode."""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd

from wfb_jax.errors import WfbError
from wfb_jax.io.radius_columns import find_radius_levels
from wfb_jax.io.read import ReadResult, locate_origins
from wfb_jax.plots.scene import Positions, Scene, Times
from wfb_jax.tracks.search import find_last_at_or_before
from wfb_jax.tracks.times import TIME_TOLERANCE


@dataclasses.dataclass(frozen=True)
class ForecastPaths:
    """The points of each path are consecutive, and in time order.

    Attributes:
      table: a row for each path. `row` and `track` are those of its last observation, at
        `origin_time`. Its points are `first_point` to `last_point`, at `end_time`. It also has the
        last point's `probability` and `surprise`, which may be NaN.
      radii: at `level`, the forecast's highest; NaN if it has no radius.
    """

    scene: Scene
    table: pd.DataFrame
    t: Times
    positions: Positions
    radii: Times
    level: float | None

    def select_paths(self, labels: Any) -> "ForecastPaths":
        """Returns the paths that `table.loc[labels]` selects."""
        return dataclasses.replace(self, table=self.table.loc[labels])

    def get_points(self, path: Any) -> tuple[Times, Positions]:
        """Returns the last observation and then the points of `path`, a row of `table`."""
        points = slice(path.first_point, path.last_point + 1)
        positions = np.vstack([self.scene.tracks.pos[path.row], self.positions[points]])
        return np.r_[path.origin_time, self.t[points]], positions


def group_paths(forecast: pd.DataFrame, reading: ReadResult, scene: Scene) -> ForecastPaths:
    """Accepts a table from `predict`, `predict_modes` or `backtest`."""
    tracks = scene.tracks
    if missing := [name for name in ("t", "horizon", *tracks.coords) if name not in forecast]:
        raise WfbError(
            f"The forecast has no column {missing[0]!r}. Pass a forecast of these tracks."
        )
    track, t = locate_origins(forecast, reading)
    origin_times = t - forecast["horizon"].to_numpy()
    for name in ("origin", "last_seen"):
        if name in forecast:
            origin_times = locate_origins(forecast.assign(t=forecast[name]), reading)[1]
    rows = find_last_at_or_before(tracks.t, tracks.bounds, track, origin_times + TIME_TOLERANCE)
    if not len(rows) or (rows < tracks.bounds[track]).any():
        raise WfbError("The forecast is empty or is not of these tracks, so it has no plot.")

    mode = forecast["mode"].to_numpy() if "mode" in forecast else np.zeros(len(t))
    order = np.lexsort((t, mode, rows))
    t, rows, mode, forecast = t[order], rows[order], mode[order], forecast.iloc[order]
    last_points = np.flatnonzero(np.r_[(np.diff(rows) != 0) | (np.diff(mode) != 0), True])
    table = forecast.iloc[last_points].reindex(columns=["probability", "surprise"])
    table = table.reset_index(drop=True).assign(
        row=rows[last_points],
        track=tracks.track[rows[last_points]],
        origin_time=tracks.t[rows[last_points]],
        end_time=t[last_points],
        horizon=t[last_points] - tracks.t[rows[last_points]],
        first_point=np.r_[0, last_points[:-1] + 1],
        last_point=last_points,
    )
    levels = find_radius_levels(forecast)
    column = next(reversed(levels), "")
    radii = forecast[column].to_numpy(np.float64) if column else np.full(len(t), np.nan)
    positions = forecast[list(tracks.coords)].to_numpy(np.float64)
    return ForecastPaths(scene, table, t, positions, radii, levels.get(column))
