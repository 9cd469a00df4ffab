"""`plot_flow`: what a fit has learned, as the expected flow over the scene."""

import os
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Ellipse

from wfb_jax.errors import WfbError
from wfb_jax.forecast.arguments import parse_positive_duration
from wfb_jax.forecast.forecaster import Forecaster
from wfb_jax.forecast.zones import load_zones
from wfb_jax.io.options import ReadOptions
from wfb_jax.io.read import ReadResult, read_dataframe
from wfb_jax.metrics import compute_norms
from wfb_jax.plots import overview, style
from wfb_jax.plots.scene import Scene

_GRID_SIZE, _SECTOR_COUNT = 36, 4  # one path starts in each grid cell and sector of heading
_MIN_CELL_SHARE = 2e-4  # of the moving rows; rarer cells and sectors get no path
_STEP_COUNT = 12
_ARROW_STYLE: dict = {"angles": "xy", "scale_units": "inches", "scale": 9, "width": 0.003}


def plot_flow(
    model: Forecaster,
    tracks: pd.DataFrame | ReadResult,
    *,
    horizon: Any = None,
    zones: Any = None,
    path: str | os.PathLike | None = None,
) -> Figure:
    """Draws the expected path of a moving agent from each part of the scene, coloured by speed.

    Args:
      tracks: rows in the scene, such as those of the fit. With several planar sources, the largest
        is drawn.
      horizon: the duration of each path. Defaults to the model's.
      zones: circles to mark, as for `predict_arrivals`.
      path: a .png, .svg or .pdf file to save to.
    """
    if not isinstance(tracks, ReadResult):
        tracks = read_dataframe(tracks, ReadOptions(), model.description)
    scene = Scene.from_read_result(tracks)
    if scene.is_one_dimensional or not len(scene.tracks.t):
        raise WfbError("A flow plot needs tracks with two coordinates or more.")
    duration = parse_positive_duration("horizon", horizon, tracks.time_format)
    duration = duration or model.horizon or float(model.default_horizons(tracks)[-1])

    row_mask = scene.mask_largest_source(scene.tracks.track)[scene.tracks.track]
    paths = _forecast_paths(model, tracks, scene, _select_origin_rows(scene, row_mask), duration)

    title = f"Expected paths over the next {scene.format_duration(duration)}"
    source = scene.format_source(int(scene.tracks.track[row_mask.argmax()]))
    figure, (ax,) = style.create_figure(f"{title} in {source}" if source else title, size=(8, 7.5))
    overview.draw_tracks(ax, scene, row_mask)
    _draw_paths(ax, scene, paths, duration / _STEP_COUNT / scene.time_format.units_per_second)
    if zones is not None:
        _draw_zones(ax, scene, tracks, zones)
    style.save_figure(figure, path)
    return figure


def _select_origin_rows(
    scene: Scene, row_mask: Bool[np.ndarray, " rows"]
) -> Int[np.ndarray, " origins"]:
    """Returns the moving row of median speed in each grid cell and sector of heading."""
    tracks = scene.tracks
    points = scene.project_global(tracks.t, tracks.pos) * scene.axis_scales
    rows = 1 + np.flatnonzero((np.diff(tracks.track) == 0) & row_mask[1:])
    velocities = (points[rows] - points[rows - 1]) / (tracks.t[rows] - tracks.t[rows - 1])[:, None]
    speeds = compute_norms(velocities)
    if not speeds.any():
        raise WfbError("No track moves, so there is no flow to plot.")
    is_moving = speeds > np.quantile(speeds[speeds > 0], 0.9) / 5
    rows, velocities, speeds = rows[is_moving], velocities[is_moving], speeds[is_moving]

    cell_size = np.ptp(np.quantile(points[rows], [0.002, 0.998], axis=0), axis=0).max() / _GRID_SIZE
    headings = np.arctan2(velocities[:, 1], velocities[:, 0]) / (2 * np.pi)
    sectors = np.round(headings * _SECTOR_COUNT) % _SECTOR_COUNT
    keys = [*(points[rows] // (cell_size or 1.0)).T, sectors]
    order = np.argsort(speeds)
    groups = pd.Series(rows[order]).groupby([key[order] for key in keys])
    sizes = groups.transform("size")
    min_size = min(_MIN_CELL_SHARE * len(rows), sizes.max())
    return np.sort(rows[order][(groups.cumcount() == sizes // 2) & (sizes >= min_size)])


def _forecast_paths(
    model: Forecaster, reading: ReadResult, scene: Scene, rows: np.ndarray, duration: float
) -> Float[np.ndarray, "origins points 2"]:
    """Returns the most probable mode from each of `rows`, since a mean of routes is no route."""
    tracks, horizons = scene.tracks, np.linspace(0, duration, _STEP_COUNT + 1)
    origins = pd.DataFrame(
        {
            "source": tracks.source[tracks.track[rows]],
            "agent_id": tracks.agent_id[tracks.track[rows]],
            "t": scene.time_format.from_seconds(tracks.t[rows]),
        }
    )
    is_unnamed = not scene.format_source(int(tracks.track[rows[0]]))
    modes = model.predict_modes(reading, horizons, origins, scene="same" if is_unnamed else None)
    positions = modes.loc[modes["mode"] == 0, list(tracks.coords)].to_numpy(np.float64)
    return scene.project_global(np.zeros(len(positions)), positions).reshape(-1, len(horizons), 2)


def _draw_paths(
    ax: Axes, scene: Scene, paths: Float[np.ndarray, "origins points 2"], step_seconds: float
) -> None:
    steps = np.diff(paths, axis=1)
    speeds = compute_norms(steps * scene.axis_scales[None]) / step_seconds
    norm = Normalize(0, float(np.quantile(speeds, 0.98)) or 1.0)
    segments = np.stack([paths[:, :-1], paths[:, 1:]], axis=2).reshape(-1, 2, 2)
    lines = LineCollection(list(segments), array=speeds.ravel(), norm=norm, lw=0.7, alpha=0.55)
    ax.add_collection(lines, autolim=False)
    directions = steps[:, 0] / np.maximum(compute_norms(steps[:, 0]), 1e-300)[:, None]
    arrows = ax.quiver(*paths[:, 0].T, *directions.T, speeds[:, 0], norm=norm, **_ARROW_STYLE)
    arrows.set_zorder(3)
    colorbar = ax.figure.colorbar(arrows, ax=ax, shrink=0.6, extend="max")
    colorbar.set_label(f"expected speed ({scene.units} a second)", parse_math=False)


def _draw_zones(ax: Axes, scene: Scene, reading: ReadResult, table: Any) -> None:
    zones = load_zones(table, reading)
    positions = np.column_stack(list(reading.restore_coordinates(zones.positions).values()))
    centres = scene.project_global(np.zeros(len(positions)), positions)
    diameters = 2 * reading.length_factor * zones.radii[:, None] / scene.axis_scales
    for label, centre, (width, height) in zip(zones.labels, centres, diameters, strict=True):
        ax.add_artist(
            Ellipse(centre, width, height, fill=False, color=style.WINE, lw=1.5, zorder=4)
        )
        ax.annotate(
            label,
            (centre[0] + width / 2, centre[1]),
            xytext=(3, 0),
            textcoords="offset points",
            va="center",
            color=style.WINE,
            fontsize="small",
            parse_math=False,
            bbox={"boxstyle": "round,pad=0.15", "facecolor": "white", "alpha": 0.8, "lw": 0},
        ).set_in_layout(False)
