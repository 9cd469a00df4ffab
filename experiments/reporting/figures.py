"""What a study adds to the report, and the figures of errors and curves that studies share."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import matplotlib
import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

from experiments.paper.evaluation import Outcome
from experiments.reporting.labels import escape_math, get_style
from wfb_jax.plots.style import create_figure

BASELINE_LINE_STYLES = {"constant_velocity": "--", "kalman": ":"}
_OUTLIER_FACTOR = 4  # times the median error; a longer bar would shrink the others to a quarter


@dataclasses.dataclass(frozen=True, kw_only=True)
class Findings:
    """The result of a study's own analysis.

    Attributes:
      figures: by file name.
      tables: (caption, table) by file name.
      ade: more columns of ADE by seed, which claims may refer to like variants.
    """

    figures: dict[str, Figure] = dataclasses.field(default_factory=dict)
    tables: dict[str, tuple[str, pd.DataFrame]] = dataclasses.field(default_factory=dict)
    ade: pd.DataFrame | None = None


def format_title(outcome: Outcome, subject: str) -> str:
    return f"{subject}\n{outcome.dataset.dataset.label}"


def create_titled_figure(title: str, **layout: Any) -> tuple[Figure, list[Axes]]:
    """`create_figure`, for a `title` that may contain a file name."""
    figure, axes = create_figure("", **layout)
    # Wrapping measures text as mathematics even with parse_math=False, so "$" is escaped instead.
    figure.suptitle(escape_math(title), parse_math=True)
    return figure, axes


def plot_errors(
    outcome: Outcome,
    title: str,
    *,
    names: Sequence[str] | None = None,
    metrics: Sequence[str] = ("ade", "fde"),
) -> Figure:
    """Each variant's mean ± sd and its seeds, against the two baselines."""
    names = list(names or outcome.models)
    labels, colours = [get_style(name)[0] for name in names], [get_style(name)[1] for name in names]
    size = 9.0, 2.2 + 0.42 * len(names)
    figure, axes = create_titled_figure(
        format_title(outcome, title), columns=len(metrics), size=size
    )
    for ax, metric in zip(axes, metrics, strict=True):
        values = outcome.get_errors_by_seed(metric)
        draw_bars(ax, values[names], labels=labels, colours=colours)
        for name, line_style in BASELINE_LINE_STYLES.items():
            label, colour = get_style(name)
            ax.axvline(values[name].mean(), color=colour, linestyle=line_style, label=label)
        _clip_outlier_bars(ax, values[[*names, *BASELINE_LINE_STYLES]])
        ax.set_xlabel(f"Test {metric.upper()} ({outcome.dataset.units})")
        ax.tick_params(labelleft=ax is axes[0])
    legend = axes[0].get_legend_handles_labels()
    figure.legend(*legend, loc="outside lower center", ncols=2, frameon=False)
    return figure


def plot_learning_curves(outcome: Outcome, title: str) -> Figure:
    """Training loss and validation ADE by epoch: each seed, and their median."""
    size = 9.0, 4.0 + 0.25 * (len(outcome.models) // 4)
    figure, axes = create_titled_figure(format_title(outcome, title), columns=2, size=size)
    colours = [get_style(name)[1] for name in outcome.models]
    if len(set(colours)) < len(colours):
        palette = matplotlib.colormaps["tab10" if len(colours) <= 10 else "tab20"]
        colours = [to_hex(palette(index % palette.N)) for index in range(len(colours))]
    labels = {
        "loss": "Training loss (MSE)",
        "val_error": f"Validation ADE ({outcome.dataset.units})",
    }
    handles = {}
    for ax, (metric, label) in zip(axes, labels.items(), strict=True):
        for (name, model), colour in zip(outcome.models.items(), colours, strict=True):
            logs = [
                [epoch[metric] for epoch in run.log] for run in model.runs if run.status == "done"
            ]
            if logs:
                curves = pd.DataFrame(logs).T.rename(index=lambda epoch: epoch + 1)
                ax.plot(curves, color=colour, linewidth=0.5, alpha=min(0.3, 1.5 / len(logs)))
                marker = "o" if len(curves) == 1 else None
                (handles[escape_math(name)],) = ax.plot(
                    curves.median(axis=1), color=colour, marker=marker, zorder=3
                )
        ax.set(xlabel="Epoch", ylabel=label)
        ax.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
        set_log_scale(ax)
    figure.legend(handles.values(), handles, loc="outside lower center", ncols=4, frameon=False)
    return figure


def set_log_scale(ax: Axes) -> None:
    """A logarithmic y axis with plain decimal labels."""
    ax.set_yscale("log")
    ax.yaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
    ax.yaxis.set_major_formatter("{x:g}")
    ax.yaxis.set_minor_locator(ticker.NullLocator())


def draw_bars(
    ax: Axes, values: pd.DataFrame, *, labels: Sequence[str], colours: Sequence[str]
) -> None:
    """A bar for each column of `values`, with a dot for each row."""
    y = range(values.shape[1])
    ax.barh(y, values.mean().fillna(0), xerr=values.std().fillna(0), color=colours, capsize=3)
    dots = values.to_numpy().ravel(), list(y) * len(values)
    ax.plot(*dots, "o", markersize=3.5, color="white", markeredgecolor="black")
    rows = zip(labels, values.isna().all(), strict=True)
    ax.set_yticks(y, [f"{label} (failed)" if has_failed else label for label, has_failed in rows])
    ax.invert_yaxis()
    ax.locator_params(axis="x", nbins=5)


def _clip_outlier_bars(ax: Axes, values: pd.DataFrame) -> None:
    """Limits the x axis to the ordinary bars, and annotates each longer bar with its mean."""
    means = values.mean()
    is_outlier = means > _OUTLIER_FACTOR * means.median()
    if is_outlier.any():
        ax.set_xlim(0, limit := 1.15 * values.loc[:, ~is_outlier].max(axis=None))
        for name in means.index[is_outlier].difference(list(BASELINE_LINE_STYLES)):
            box = {"facecolor": "white", "edgecolor": "none", "pad": 1.5}
            position = 0.98 * limit, values.columns.get_loc(name)
            ax.text(*position, f"{means[name]:.3g} →", ha="right", va="center", bbox=box)
