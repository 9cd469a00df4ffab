"""`plot_forecast`: the whole scene, beside close-up panels of a few tracks."""

import itertools
import math
import os
import string
import textwrap
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from wfb_jax.io.options import ReadOptions
from wfb_jax.io.read import ReadResult, read_dataframe
from wfb_jax.plots import overview, selection, style
from wfb_jax.plots.animation import write_animation
from wfb_jax.plots.panel import draw_panel
from wfb_jax.plots.paths import ForecastPaths, group_paths
from wfb_jax.plots.scene import Scene
from wfb_jax.text import format_count

_SCENE_INCHES, _PANEL_INCHES = 6.0, 3.1
_MAX_NAME_LENGTH = 24  # characters that fit above a panel


def plot_forecast(
    tracks: pd.DataFrame | ReadResult,
    forecast: pd.DataFrame,
    modes: pd.DataFrame | None = None,
    units: str | None = None,
    image: bool | None = None,
    *,
    path: str | os.PathLike | None = None,
    ids: ArrayLike | None = None,
    **columns: Any,
) -> Figure:
    """Draws the whole scene, and a few forecasts beside constant velocity and any later rows.

    Args:
      tracks: the input of the forecast.
      forecast: from `predict` or `backtest`.
      modes: from `predict_modes`, with the same origins.
      units: the coordinates' unit, for the axis labels. Defaults to that of `tracks`.
      image: whether y points down. Defaults to the orientation of `tracks`.
      path: a .png, .svg or .pdf file to save to. A .gif animates a backtest instead.
      ids: up to 12 tracks to show close up. Defaults to four examples.
      columns: `id_col`, `time_col`, `coord_cols` and `source_col`, as for `fit`.
    """
    reading = tracks if isinstance(tracks, ReadResult) else _read_tracks(tracks, forecast, columns)
    scene = Scene.from_read_result(reading, units, image)
    all_paths = group_paths(forecast, reading, scene)
    paths = selection.select_one_path_per_track(all_paths)
    if requested_ids := [] if ids is None else np.ravel(ids).tolist():
        captions = selection.select_paths_by_id(paths, requested_ids)
    else:
        captions = selection.select_example_paths(paths)
    panel_tracks = paths.table["track"][list(captions)].tolist()

    if path is not None and Path(path).suffix.lower() == ".gif":
        is_shown = scene.mask_coplanar_tracks(panel_tracks[0])[all_paths.table["track"]]
        is_shown &= np.isin(all_paths.table["track"], panel_tracks) | (not requested_ids)
        horizon = forecast.attrs.get("horizon")
        return write_animation(all_paths.select_paths(is_shown), horizon, Path(path).expanduser())
    mode_paths = None if modes is None else group_paths(modes, reading, scene)
    figure = _draw_figure(paths, mode_paths, captions)
    style.save_figure(figure, path)
    return figure


def _read_tracks(
    tracks: pd.DataFrame, forecast: pd.DataFrame, columns: dict[str, Any]
) -> ReadResult:
    """Takes the default `coord_cols` from `forecast`, where they follow the column `horizon`."""
    following = list(itertools.dropwhile(lambda name: name != "horizon", forecast.columns))[1:]
    coords = list(itertools.takewhile(lambda name: name in tracks.columns, following))
    options: dict[str, Any] = {"coord_cols": coords or None, **columns}
    return read_dataframe(tracks, ReadOptions(**options))


def _draw_figure(
    paths: ForecastPaths, modes: ForecastPaths | None, captions: dict[int, str]
) -> Figure:
    """Draws a panel for each path in `captions`, and the whole scene of the first of them."""
    row_count = min(len(captions), 2 if len(captions) <= 6 else 3)
    column_count = math.ceil(len(captions) / row_count)
    widths = [_SCENE_INCHES, *[_PANEL_INCHES * (1.6 if row_count == 1 else 1)] * column_count]
    figure = Figure((sum(widths), _PANEL_INCHES * max(row_count, 2) + 0.5), layout="constrained")
    grid = figure.add_gridspec(row_count, 1 + column_count, width_ratios=widths)

    scene, scene_ax = paths.scene, figure.add_subplot(grid[:, 0])
    panels: list[Any] = list(paths.table.loc[list(captions)].itertuples())
    track_mask = scene.mask_coplanar_tracks(panels[0].track)
    scene_paths = paths.select_paths(track_mask[paths.table["track"]])
    overview.draw_tracks(scene_ax, scene, track_mask[scene.tracks.track])
    overview.draw_forecasts(scene_ax, scene_paths)
    scene_ax.set_title(textwrap.fill(_format_title(scene_paths), 60), loc="left", parse_math=False)

    for index, (path, caption) in enumerate(zip(panels, captions.values(), strict=True)):
        ax = figure.add_subplot(grid[index // column_count, 1 + index % column_count])
        draw_panel(ax, paths, path, modes)
        letter, name = string.ascii_uppercase[index], scene.format_track(path.track)
        name = name if len(name) <= _MAX_NAME_LENGTH else name[: _MAX_NAME_LENGTH - 1] + "…"
        title = f"{letter}  {name}" + (f": {caption}" if caption else "")
        ax.set_title(title, loc="left", fontsize="medium", parse_math=False)
        if track_mask[path.track]:
            overview.draw_panel_marker(scene_ax, scene, path, letter)
    style.draw_legend(figure)
    return figure


def _format_title(paths: ForecastPaths) -> str:
    scene, table = paths.scene, paths.table
    title = format_count(table["track"].nunique(), "track")
    if source := scene.format_source(int(table["track"].iloc[0])):
        title += f" of {source}"
    if len(table) > 1 and table["end_time"].nunique() == 1:
        return f"{title}, forecast for {scene.format_time(table['end_time'].max())}"
    return f"{title}, forecast up to {scene.format_duration(table['horizon'].max())} ahead"
