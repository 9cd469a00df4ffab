"""Plots the recent past of series, their forecast and its interval."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from wfb_jax.errors import WfbError, check_choice
from wfb_jax.forecast import arguments
from wfb_jax.plots import style
from wfb_jax.series.forecaster import SeriesForecaster
from wfb_jax.series.table import SeriesTable, TableSource

MAX_PANELS = 6  # unless the columns or the requested ids need more
FORECAST_POINTS = 400
PAST_HORIZONS, MIN_PAST_ROWS = 2, 30  # the past that a panel shows


def plot_series(
    model: SeriesForecaster,
    table: TableSource,
    horizon: Any = None,
    *,
    at: Any = None,
    level: arguments.Levels = 90,
    ids: Sequence[Any] | None = None,
    title: str = "Forecast",
    path: str | os.PathLike | None = None,
) -> Figure:
    """Draws a panel for each id and column, and saves the figure if `path` is given.

    Args:
      at: the origin; by default, each id's last row. Later rows are drawn as the true values.
      ids: by default, the first ones that fit in six panels.
    """
    data, levels = model.read_table(table), arguments.parse_levels(level)
    duration = arguments.parse_positive_duration("horizon", horizon, data.time_format)
    duration = duration or float(model.default_horizons(data)[-1])
    forecast = model.predict(data, np.linspace(0, duration, FORECAST_POINTS), levels, at=at)
    forecasts = {str(name): rows for name, rows in forecast.groupby("agent_id", sort=False)}
    if not forecasts:
        raise WfbError("The table has no values to plot.")
    names = list(forecasts)[: max(MAX_PANELS // len(data.columns), 1)] if ids is None else ids
    for name in names:
        check_choice("id to plot", str(name), forecasts)
    panels = [(str(name), column) for name in names for column in data.columns]
    figure, axes = style.create_figure(title, len(panels), size=(9.0, 1.2 + 2.3 * len(panels)))
    for ax, (name, column) in zip(axes, panels, strict=True):
        _draw_panel(ax, data, forecasts[name], column, levels)
        ax.set_ylabel(column, parse_math=False)
        if len(data.ids) > 1:
            ax.set_title(name, loc="left", fontsize="medium", parse_math=False)
    style.draw_legend(figure)
    style.save_figure(figure, path)
    return figure


def _draw_panel(
    ax: Axes, data: SeriesTable, forecast: pd.DataFrame, name: str, levels: Sequence[float]
) -> None:
    time_format, column = data.time_format, data.columns[name]
    column = column.select_rows(column.series == data.ids.get_loc(forecast["agent_id"].iloc[0]))
    times = time_format.parse_column(forecast["t"])
    origin, duration = times[0], times[-1] - times[0]
    limits = origin + duration * np.array([-PAST_HORIZONS, 1e-6, 1])  # 1e-6 allows for rounding
    start, known_count, stop = np.searchsorted(column.times, limits, "right")
    start = max(min(start, known_count - MIN_PAST_ROWS), 0)

    def convert_times(seconds: np.ndarray) -> Any:
        return seconds if time_format.kind == "duration" else time_format.from_seconds(seconds)

    past, later = (column.select_rows(rows) for rows in np.s_[start:known_count, known_count:stop])
    x, later_x = convert_times(times), convert_times(later.times)
    ax.plot(convert_times(past.times), past.values, ".", color="black", label="observed")
    ax.plot(x, forecast[name], color=style.BLUE, label="forecast")
    for level in levels:
        bounds = (forecast[f"{name}_{side}_{level:g}"] for side in ("lo", "hi"))
        ax.fill_between(x, *bounds, color=style.BLUE, alpha=0.2, lw=0, label=f"{level:g}% interval")
    if len(later_x):
        ax.plot(later_x, later.values, ".", color=style.ORANGE, label="observed later")
    ax.axvline(x[0], color=style.GREY, lw=0.8, ls=":")
    if time_format.kind == "date":
        locator = dates.AutoDateLocator(tz=time_format.zone)
        ax.xaxis.set_major_locator(locator)
        ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator, tz=time_format.zone))
    else:
        label = "seconds" if time_format.kind == "duration" else str(data.options.time_col)
        ax.set_xlabel(label, parse_math=False)
