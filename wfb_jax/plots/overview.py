"""Draws the whole scene: every track and every forecast."""

from typing import Any

import numpy as np
from jaxtyping import Bool
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from wfb_jax.plots.paths import ForecastPaths
from wfb_jax.plots.scene import Scene, compute_box_outline
from wfb_jax.plots.style import BLUE
from wfb_jax.tracks.table import compute_max_gap

_MAX_ROWS, _MAX_PATHS = 200_000, 3000  # more are slow to draw, and indistinguishable
_MAX_BOXES = 50  # more would hide the tracks
_MARKER_ANGLE_STEP = 97  # degrees between the markers' offsets, so that nearby ones do not overlap
_OUTLIER_QUANTILE = 0.002  # the fraction of rows on each side that the axis limits may exclude


def draw_tracks(ax: Axes, scene: Scene, row_mask: Bool[np.ndarray, " rows"]) -> None:
    """Draws the rows in `row_mask` as pale lines, broken at long gaps, and sets the axis limits."""
    tracks, rows = scene.tracks, np.flatnonzero(row_mask)
    rows = rows[:: len(rows) // _MAX_ROWS + 1]
    points = scene.project_global(*scene.get_rows(rows))
    intervals = np.diff(tracks.t[rows])
    is_connected = np.diff(tracks.track[rows]) == 0
    is_connected &= intervals <= compute_max_gap(intervals[is_connected])
    line = np.insert(points, np.flatnonzero(~is_connected) + 1, np.nan, axis=0)
    ax.add_collection(LineCollection([line], colors="#cccccc", linewidths=0.7), autolim=False)
    ax.update_datalim(np.quantile(points, [_OUTLIER_QUANTILE, 1 - _OUTLIER_QUANTILE], axis=0))
    ax.margins(0.04)
    scene.configure_axes(ax, is_global=True)


def draw_forecasts(ax: Axes, paths: ForecastPaths) -> None:
    """Draws each path as a line that starts with a dot at its last observed row."""
    scene, table = paths.scene, paths.table.iloc[:: len(paths.table) // _MAX_PATHS + 1]
    lines = [scene.project_global(*paths.get_points(path)) for path in table.itertuples()]
    line_width = float(np.clip(12 / np.sqrt(len(lines)), 0.6, 1.6))
    ax.add_collection(LineCollection(lines, colors=BLUE, linewidths=line_width))
    origins = np.array([line[0] for line in lines])
    ax.plot(*origins.T, "o", color="black", markersize=2.2 * line_width, markeredgewidth=0)
    if scene.boxes and len(table) <= _MAX_BOXES:
        for corners in scene.tracks.pos[table["row"]]:
            ax.plot(*compute_box_outline(corners).T, color="black", alpha=0.4, linewidth=1)


def draw_panel_marker(ax: Axes, scene: Scene, path: Any, letter: str) -> None:
    """Marks the origin of `path` with the letter of its close-up panel."""
    angle = np.radians(135 - _MARKER_ANGLE_STEP * (ord(letter) - ord("A")))
    ax.annotate(
        letter,
        scene.project_global(*scene.get_rows([path.row]))[0],
        xytext=(24 * np.cos(angle), 24 * np.sin(angle)),
        textcoords="offset points",
        ha="center",
        va="center",
        fontweight="bold",
        bbox={"boxstyle": "circle,pad=0.2", "facecolor": "white", "linewidth": 0.8},
        arrowprops={"arrowstyle": "-", "linewidth": 0.8, "shrinkA": 0, "shrinkB": 1},
    ).set_in_layout(False)
