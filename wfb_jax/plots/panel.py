"""Draws one forecast in a close-up panel."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Circle
from matplotlib.patheffects import withStroke

from wfb_jax import text
from wfb_jax.plots.paths import ForecastPaths
from wfb_jax.plots.scene import PlotPoints, Scene, Times, compute_box_outline
from wfb_jax.plots.style import BLUE, GREY, ORANGE, ROSE

_MAX_TIME_MARKERS = 3  # more markers and labels hide the track
_MIN_LABEL_DISTANCE = 0.25  # of the panel's extent; closer labels would overlap
_RIGHT_MARGIN_START = 0.85  # of the panel's width; beyond it, a label goes left of its point
_MIN_HISTORY_ROWS = 4  # drawn however old they are
_MAX_RELATIVE_RADIUS = 0.5  # of the track's extent; a larger circle would dominate the panel
_CLOCK_LABEL_RANGE = (120, 86_400)  # seconds; such horizons are labelled with the time of day


def draw_panel(ax: Axes, paths: ForecastPaths, path: Any, modes: ForecastPaths | None) -> None:
    """Draws history, truth, constant velocity, modes, and the forecast with a radius or boxes."""
    scene, tracks, row = paths.scene, paths.scene.tracks, path.row
    past_rows, later_rows = scene.find_rows_around(row, 1.5 * path.horizon, path.horizon)
    first_row = max(min(past_rows.start, row + 1 - _MIN_HISTORY_ROWS), tracks.bounds[path.track])
    history = scene.project_local(row, *scene.get_rows(slice(first_row, row + 1)))
    truth = scene.project_local(row, *scene.get_rows(later_rows))
    t, positions = paths.get_points(path)
    forecast = scene.project_local(row, t, positions)

    ax.plot(*history.T, ".-", color=GREY, markersize=4, linewidth=1, label="History")
    ax.plot(*history[-1], "o", color="black", markersize=5, zorder=4, label="Last observation")
    if len(truth) > 1:
        (line,) = ax.plot(*truth.T, "o--", color="black", linewidth=1, label="Truth", zorder=3)
        line.set(markersize=6, markerfacecolor="none", markevery=[-1])
    if len(history) > 1:
        velocity = (history[-1] - history[-2]) / (tracks.t[row] - tracks.t[row - 1])
        line = Line2D(*np.column_stack([history[-1], history[-1] + path.horizon * velocity]))
        line.set(color=ROSE, linestyle=":", marker="x", markevery=[1], label="Constant velocity")
        ax.add_artist(line)  # unlike `plot`, this does not extend the axis limits
    if modes is not None:
        _draw_modes(ax, modes, row)
    marked = np.unique(np.linspace(0, len(t) - 1, _MAX_TIME_MARKERS + 1).round().astype(int))
    (line,) = ax.plot(*forecast.T, "o-", color=BLUE, label="Forecast", zorder=3)
    line.set(markersize=4, markevery=marked[1:].tolist())

    if scene.boxes:
        ax.plot(*compute_box_outline(positions[0]).T, color="black", linewidth=1)
        ax.plot(*compute_box_outline(positions[-1]).T, color=BLUE, linewidth=1)
        if len(truth) > 1:
            outline = compute_box_outline(tracks.pos[later_rows][-1])
            ax.plot(*outline.T, "--", color="black", linewidth=1)
    elif paths.level is not None:
        radii = paths.radii[path.first_point + marked[1:] - 1]
        _draw_radius(ax, scene, forecast[marked[1:]], radii, f"{paths.level:g}% radius")
    _draw_time_labels(ax, scene, t[marked], forecast[marked])
    ax.margins(0.1)
    scene.configure_axes(ax, is_global=False)


def _draw_modes(ax: Axes, modes: ForecastPaths, row: int) -> None:
    table = modes.table[modes.table["row"] == row]
    if len(table) == 1:
        return  # a single mode equals the forecast
    alphas = 0.2 + 0.7 * table["probability"] / table["probability"].max()
    for mode, alpha in zip(table.itertuples(), alphas, strict=True):
        line = modes.scene.project_local(row, *modes.get_points(mode))
        ax.add_artist(Line2D(*line.T, color=ORANGE, alpha=alpha, label="Modes", zorder=1.5))


def _draw_radius(ax: Axes, scene: Scene, centres: PlotPoints, radii: Times, label: str) -> None:
    """States the final radius below the panel, and outlines the latest one that fits in it."""
    size = f"{text.format_short_number(float(radii[-1]))} {scene.units}"
    ax.annotate(
        f"{label} at the end: {size if np.isfinite(radii[-1]) else 'infinite'}",
        (0.5, 0),
        xycoords=("axes fraction", ax.xaxis.label),
        xytext=(0, -2),
        textcoords="offset points",
        ha="center",
        va="top",
        color=BLUE,
        fontsize="small",
        parse_math=False,
    )
    is_drawable, extent = np.isfinite(radii), max(ax.dataLim.size)
    if scene.is_one_dimensional:
        for (x, y), radius in zip(centres[is_drawable], radii[is_drawable], strict=True):
            ax.plot([x, x], [y - radius, y + radius], "_-", color=BLUE, alpha=0.4, label=label)
        return
    is_drawable &= (radii <= _MAX_RELATIVE_RADIUS * extent) | (extent == 0)
    if is_drawable.any():
        (x, y), radius = centres[is_drawable][-1], radii[is_drawable][-1]
        ax.add_patch(Circle((x, y), radius, fill=False, color=BLUE, alpha=0.45, label=label))


def _draw_time_labels(ax: Axes, scene: Scene, t: Times, points: PlotPoints) -> None:
    """Labels the last point, then each other one that has room. `points[0]` is the origin."""
    shortest, longest = _CLOCK_LABEL_RANGE
    uses_time_of_day = scene.time_format.kind == "date" and shortest <= t[-1] - t[0] < longest
    extent = np.maximum(ax.dataLim.size, 1e-12)
    extent = extent if scene.is_one_dimensional else extent.max()
    labelled_points: list[np.ndarray] = []
    for index in [-1, *range(len(t) - 1)]:
        point, is_origin = points[index], t[index] == t[0]
        distances = [np.hypot(*(point - other) / extent) for other in labelled_points]
        if min(distances, default=np.inf) < _MIN_LABEL_DISTANCE:
            continue
        if uses_time_of_day:
            label = scene.format_time(float(t[index])).partition(" ")[2].removesuffix(":00")
        elif is_origin:
            continue
        else:
            label = f"+{scene.format_duration(t[index] - t[0])}"
        is_at_right = point[0] > ax.dataLim.x0 + _RIGHT_MARGIN_START * ax.dataLim.width
        ax.annotate(
            label,
            point,
            xytext=(-5 if is_at_right else 5, 6),
            ha="right" if is_at_right else "left",
            textcoords="offset points",
            color="black" if is_origin else BLUE,
            fontsize="small",
            path_effects=[withStroke(linewidth=2.5, foreground="white")],
            zorder=5,
        ).set_in_layout(False)
        labelled_points.append(point)
