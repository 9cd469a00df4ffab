"""The tables and counts that the commands print."""

from collections.abc import Callable
from typing import Any

import pandas as pd

from wfb_jax import text
from wfb_jax.cli.terminal import escape_controls, print_message
from wfb_jax.text import format_count

MAX_PRINTED_GROUPS = 40  # more rows would scroll the header out of view


def print_evaluation(summary: pd.DataFrame, units: str, by: str | None) -> None:
    """Prints a table from `evaluate`, after the counts of omitted tracks and of notes."""
    print_omitted_tracks(summary)
    _print_note_counts(summary.attrs.get("notes", {}), "origin")
    print_errors(summary, "Error", units, by)


def print_errors(summary: pd.DataFrame, title: str, units: str, by: str | None = None) -> None:
    """Prints a table from `evaluate`, whose last row is the total."""
    groups, total = summary.iloc[:-1], summary.iloc[-1:]
    is_printed = groups["positions"].rank(method="first", ascending=False) <= MAX_PRINTED_GROUPS
    rows = pd.concat([groups[is_printed], total])
    print_summary(rows.rename_axis(by or "up to (s)"), f"{title} (mean distance, {units})")
    if not is_printed.all():
        print_message(f"These are the {MAX_PRINTED_GROUPS} largest of {len(groups):,} groups.")


def print_surprising_fixes(
    fixes: pd.DataFrame, coordinate_names: list[str], kept_names: list[str], units: str
) -> None:
    """Prints the rows of a backtest whose error is largest relative to their radius."""
    label_names = ["source"] * (fixes["source"].nunique() > 1) + ["agent_id", "t", *kept_names]
    cells = {name: fixes[name].map(format_label) for name in label_names}
    cells |= {name: fixes[f"true_{name}"].map(format_label) for name in coordinate_names}
    cells["after"] = fixes["horizon"].map(text.format_duration)
    metric_names = [name for name in ("error", "radius_90", "surprise") if name in fixes]
    cells |= {name: fixes[name].map(text.format_number) for name in metric_names}
    title = f"The most surprising fixes (error in {units}; surprise is error / 90% radius)"
    print_table(title, list(cells.items()))


def print_omitted_tracks(table: pd.DataFrame) -> None:
    """Counts the tracks that got no forecast, by reason."""
    for reason, count in table.attrs.get("left_out", {}).items():
        print_message(f"Left out {format_count(count, 'track')}: {reason}.")


def print_forecast_notes(forecast: pd.DataFrame) -> None:
    """Counts the tracks whose forecast carries each note."""
    noted = forecast.loc[forecast["note"] != "", ["source", "agent_id", "note"]].drop_duplicates()
    noted = noted.assign(note=noted["note"].astype(str).str.split("; "))
    _print_note_counts(noted.explode("note").drop_duplicates()["note"].value_counts(), "track")


def _print_note_counts(counts: dict[str, int] | pd.Series, noun: str) -> None:
    for note, count in counts.items():
        print_message(f"Note on {format_count(count, noun)}: {note}.")


def print_summary(summary: pd.DataFrame, title: str) -> None:
    """Prints a table of metrics whose index holds the labels."""
    columns = [(name, summary[name].map(_select_formatter(str(name)))) for name in summary]
    print_table(title, [(summary.index.name, summary.index.map(format_label)), *columns])


def print_table(title: str, columns: list[tuple[Any, Any]]) -> None:
    """Prints (header, formatted cells) pairs as a Markdown table. The first column holds labels."""
    from tabulate import tabulate  # imported late, because `predict` on tracks prints no table

    rows = list(zip(*(cells for _, cells in columns), strict=True))
    alignment = ["left"] + ["right"] * (len(columns) - 1) if rows else None
    labels = [format_label(header) for header, _ in columns]
    table = tabulate(rows, labels, "github", disable_numparse=True, colalign=alignment)
    print_message(f"\n{title}:\n\n{table}")


def format_label(value: Any) -> str:
    """Formats a user's value as one line that neither a terminal nor Markdown interprets."""
    if pd.isna(value):
        return "(empty)"
    if isinstance(value, float):
        # No thousands separators, because the value may be an id or a frame number.
        return text.format_short_number(value, digits=8).replace(",", "")
    return escape_controls(str(value)).replace("\n", " ").replace("|", r"\|")


def _select_formatter(column_name: str) -> Callable[[Any], str]:
    if column_name.startswith("coverage") or column_name == "miss_rate":
        return lambda fraction: "-" if pd.isna(fraction) else f"{fraction:.1%}"
    return "{:,.0f}".format if column_name in ("positions", "forecasts") else text.format_number
