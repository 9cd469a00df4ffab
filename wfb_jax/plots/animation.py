"""Animates a backtest as a GIF."""

from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from PIL import Image

from wfb_jax.errors import WfbError
from wfb_jax.files import write_atomically
from wfb_jax.plots import overview, style
from wfb_jax.plots.paths import ForecastPaths
from wfb_jax.plots.scene import PlotPoints, Times, compute_box_outline
from wfb_jax.plots.style import BLUE, GREEN, GREY, INDIGO, OLIVE, ORANGE, PURPLE, ROSE, TEAL, WINE

MAX_FRAMES = 120
_MIN_FRAMES_PER_HORIZON = 4  # with fewer, a viewer cannot follow a track into its forecast
_FRAME_MILLISECONDS = 100
_MAX_AGENTS_PER_FRAME = 500
_MAX_ANIMATED_RADII = 12  # in a frame with more agents, the circles would hide the tracks
_LAYER_STYLES: dict[str, dict] = {
    "History": {"color": GREY, "linewidth": 1.6},
    "Truth": {"color": "black", "linewidth": 1.0, "linestyle": "--"},
    "Forecast": {"color": BLUE, "linewidth": 1.8},
    "Radius": {"color": BLUE, "linewidth": 0.8, "alpha": 0.4},
    "Box": {"color": BLUE, "linewidth": 1.6},
    "Forecast box": {"color": BLUE, "linewidth": 1.2, "linestyle": ":"},
}
# Boxes are coloured by agent, to pair each observed box with its forecast.
_AGENT_COLOURS = np.array([BLUE, ORANGE, GREEN, PURPLE, ROSE, TEAL, INDIGO, OLIVE, WINE])


def write_animation(paths: ForecastPaths, horizon: float | None, output_path: Path) -> Figure:
    """Animates the tracks of `paths`, each with its latest forecast, and returns the figure.

    Of a long recording, only the interval with the most forecasts is animated.
    """
    scene, table, tracks = paths.scene, paths.table, paths.scene.tracks
    if table["track"].is_unique:
        raise WfbError("A .gif needs several origins on a track. Give it a backtest.")
    horizon = float(horizon or table["horizon"].max())
    expiry_times = np.fmin(table.groupby("track")["origin_time"].shift(-1), table["end_time"])
    frame_times = _select_frame_times(table["origin_time"].to_numpy(), horizon)
    frames = [
        table[(table["origin_time"] <= t) & (t < expiry_times)].head(_MAX_AGENTS_PER_FRAME)
        for t in frame_times
    ]
    layer_names = ["History", "Truth", "Forecast"]
    if scene.boxes:
        layer_names += ["Box", "Forecast box"]
    elif paths.level is not None and max(map(len, frames)) <= _MAX_ANIMATED_RADII:
        layer_names += ["Radius"]

    figure = Figure((8.0, 6.0), dpi=90, layout="constrained")
    ax, canvas = figure.add_subplot(), FigureCanvasAgg(figure)
    row_mask = np.isin(tracks.track, table["track"]) & (tracks.t >= frame_times[0])
    row_mask &= tracks.t <= frame_times[-1] + horizon
    if scene.boxes:
        ax.update_datalim(tracks.pos[row_mask].reshape(-1, 2))
    overview.draw_tracks(ax, scene, row_mask)
    source = scene.format_source(int(table["track"].iloc[0]))
    subject = f"{source}: forecasts" if source else "Forecasts"
    title = f"{subject} up to {scene.format_duration(horizon)} ahead"
    ax.set_title(title, loc="left", parse_math=False, fontsize="medium")
    layers = {name: LineCollection([], **_LAYER_STYLES[name]) for name in layer_names}
    for name, layer in layers.items():
        layer.set_label(f"{paths.level:g}% radius" if name == "Radius" else name)
        ax.add_collection(layer, autolim=False)
    (markers,) = ax.plot([], [], "o", markersize=3.5, color="black")
    time_label = ax.text(1, 1.012, "", transform=ax.transAxes, ha="right", va="bottom")
    style.draw_legend(figure)
    style.apply_font_fallback(figure)

    canvas.draw()  # once, since the background takes longer to draw than a frame
    background, images = canvas.copy_from_bbox(figure.bbox), []
    for t, frame in zip(frame_times.tolist(), frames, strict=True):
        agents = [_compute_lines(paths, path, horizon) for path in frame.itertuples()]
        for name, layer in layers.items():
            layer.set_segments([lines[name] for lines in agents if name in lines])
            if scene.boxes and name not in ("History", "Truth"):
                layer.set_color(_AGENT_COLOURS.take(frame["track"], mode="wrap").tolist())
        markers.set_data(np.reshape([lines["Forecast"][0] for lines in agents], (-1, 2)).T)
        time_label.set_text(scene.format_time(t))
        canvas.restore_region(background)
        for artist in (*layers.values(), markers, time_label):
            ax.draw_artist(artist)
        image = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
        images.append(image.quantize(method=Image.Quantize.FASTOCTREE))
    with write_atomically(output_path) as path:
        images[0].save(
            path, save_all=True, append_images=images[1:], duration=_FRAME_MILLISECONDS, loop=0
        )
    return figure


def _select_frame_times(origin_times: Times, horizon: float) -> Float[np.ndarray, " frames"]:
    """Returns about evenly spaced origin times, from the interval that holds the most of them."""
    times, duration = np.sort(origin_times), MAX_FRAMES * horizon / _MIN_FRAMES_PER_HORIZON
    stops = np.searchsorted(times, times + duration, side="right")
    start = (stops - np.arange(len(times))).argmax()
    grid = np.linspace(times[start], times[stops[start] - 1], MAX_FRAMES)
    return np.unique(times[np.searchsorted(times, grid, side="right") - 1])


def _compute_lines(paths: ForecastPaths, path: Any, horizon: float) -> dict[str, PlotPoints]:
    """Returns the lines of one agent, by layer name."""
    scene, radius = paths.scene, paths.radii[path.last_point]
    history, truth = scene.find_rows_around(path.row, before=horizon, after=path.horizon)
    lines = {
        "History": scene.project_global(*scene.get_rows(history)),
        "Truth": scene.project_global(*scene.get_rows(truth)),
        "Forecast": scene.project_global(*paths.get_points(path)),
    }
    if scene.boxes:
        lines["Box"] = compute_box_outline(scene.tracks.pos[path.row])
        lines["Forecast box"] = compute_box_outline(paths.positions[path.last_point])
    elif np.isfinite(radius):
        angles = np.linspace(0, 2 * np.pi, 37)
        circle = radius * np.column_stack([np.cos(angles), np.sin(angles)])
        scales = np.array([[0, 1]]) if scene.is_one_dimensional else 1 / scene.axis_scales
        lines["Radius"] = lines["Forecast"][-1:] + circle * scales
    return lines
