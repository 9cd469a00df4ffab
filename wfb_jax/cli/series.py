"""The `wfb` commands on series: with --value-cols, or with a saved series model."""

from argparse import Namespace
from typing import Any

import numpy as np

from wfb_jax import storage, text
from wfb_jax.cli import printing
from wfb_jax.cli.outputs import write_output
from wfb_jax.cli.parser import get_reader_options, parse_arguments
from wfb_jax.cli.terminal import print_message
from wfb_jax.errors import WfbError
from wfb_jax.forecast.arguments import describe_duration, parse_horizons, parse_positive_duration
from wfb_jax.io.options import ReadOptions, format_flag
from wfb_jax.io.write import MAP_SUFFIXES
from wfb_jax.series.evaluation import summarize_backtest
from wfb_jax.series.forecaster import FORMAT, SeriesForecaster
from wfb_jax.series.simulation import simulate_tide
from wfb_jax.series.table import SeriesTable, read_series_table
from wfb_jax.tracks.times import parse_duration

FITTED_FRACTION = 0.7  # of the rows, when `evaluate` has no model
_TRACK_FLAGS = (
    *("modes", "scene", "zones", "max_silence", "by", "surprising", "history", "features"),
    *("course_col", "coord_cols", "source_col", "keep_cols", "classes", "units", "boxes", "seed"),
    *("link_gate", "link_gap"),
)


def run_simulate(arguments: Namespace) -> None:
    write_output(arguments.out, simulate_tide(), "simulated tide gauge, in metres")


def run_fit(arguments: Namespace) -> None:
    storage.check_output_directory(arguments.out, FORMAT)
    table = _load_inputs(arguments)[1]
    horizon = parse_positive_duration("--horizon", arguments.horizon, table.time_format)
    model = _fit_model(table)
    model.save(arguments.out)
    print_message(f"Saved {arguments.out}. It forecasts for any horizon.")
    _write_plot(arguments, model, table, horizon=horizon)


def run_predict(arguments: Namespace) -> None:
    model, table = _load_inputs(arguments)
    horizons, at, max_horizon = arguments.horizons, arguments.at, None
    if horizons:  # invalid horizons are reported before a fit
        horizons = parse_horizons(horizons, table.time_format, origin_count=1)[0]
        max_horizon = float(horizons.max())
    if arguments.backtest:
        if max_horizon is None:
            raise WfbError("--backtest starts one horizon before the last row. Add --horizons.")
        at = _get_time_before_end(table, max_horizon)
    model = model or _fit_model(table, until=at)
    forecast = model.predict(table, horizons, arguments.level, at=at)
    for reason, count in forecast.attrs["left_out"].items():
        print_message(f"Left out {count:,} series: {reason}.")
    _write_plot(arguments, model, table, horizon=max_horizon or None, at=at, level=arguments.level)
    write_output(arguments.out, forecast, "forecast")


def run_evaluate(arguments: Namespace) -> None:
    model, table = _load_inputs(arguments)
    horizon = parse_positive_duration("--horizon", arguments.horizon, table.time_format)
    start = None
    if model is None:
        times = np.concatenate([column.times for column in table.columns.values()])
        cutoff = np.quantile(times, [FITTED_FRACTION], method="lower")
        start = table.time_format.from_seconds(cutoff)[0]
        print_message(f"Fitting on the rows up to {start}, and testing on the later rows.")
        model = _fit_model(table, until=start)
    horizon = horizon or float(model.default_horizons(table)[-1])
    backtest = model.backtest(table, horizon, level=arguments.level, start=start)
    title = f"Mean absolute error up to {describe_duration(horizon, table.time_format)}"
    printing.print_summary(summarize_backtest(backtest), title)
    at = _get_time_before_end(table, horizon)
    _write_plot(arguments, model, table, horizon=horizon, at=at, level=arguments.level)
    write_output(arguments.out, backtest, "backtest")


def _check_flags(arguments: Namespace) -> None:
    defaults = vars(parse_arguments([arguments.command, "FILE", "--out", "OUTPUT"]))
    for name in _TRACK_FLAGS:
        if vars(arguments).get(name) != defaults.get(name):
            raise WfbError(f"{format_flag(name)} applies to tracks, not to series. Omit it.")
    for path in (arguments.out, arguments.plot):
        if path and path.suffix.lower() in (*MAP_SUFFIXES, ".gif"):
            raise WfbError(
                f"Cannot write {path}: series have no map or animation. Use .csv, .tsv or "
                ".parquet for --out, and .png, .svg or .pdf for --plot."
            )


def _load_inputs(arguments: Namespace) -> tuple[SeriesForecaster | None, SeriesTable]:
    """Returns the saved model, if one is named, and the file."""
    _check_flags(arguments)
    options, path = get_reader_options(arguments), arguments.model
    model = SeriesForecaster.load(path) if path else None
    if model is None:
        table = read_series_table(arguments.file, arguments.value_cols, ReadOptions(**options))
    elif set(arguments.value_cols or model.value_cols) != set(model.value_cols):
        raise WfbError(f"{path} forecasts {', '.join(model.value_cols)}. Omit --value-cols.")
    else:
        table = model.read_table(arguments.file, **options)
    print_message(table.summary)
    if not any(len(column.times) for column in table.columns.values()):
        raise WfbError(f"{arguments.file} has no values in {', '.join(table.columns)}.")
    _check_time_unit(arguments, table)
    return model, table


def _check_time_unit(arguments: Namespace, table: SeriesTable) -> None:
    """Times without a unit count as seconds. Refuses that if a horizon exceeds their span."""
    starts, ends = table.compute_time_ranges()
    span = ends.max() - starts.min()
    for horizon in vars(arguments).get("horizons") or [vars(arguments).get("horizon") or ""]:
        is_assumed = table.units_per_second is None and horizon[-1:].isalpha()
        if is_assumed and parse_duration(horizon, table.time_format) > span:
            raise WfbError(
                f"Column {table.options.time_col!r} states no unit. If it is in seconds, the "
                f"horizon {horizon} exceeds the file's span of {text.format_duration(span)}. "
                "Give --time-unit, such as s or days."
            )


def _fit_model(table: SeriesTable, until: Any = None) -> SeriesForecaster:
    """Fits on the rows up to the time `until`, and prints the periods."""
    if until is not None:
        table = table.truncate_after(table.resolve_timestamp(until))
    model = SeriesForecaster().fit(table, tuple(table.columns))
    periods = model.periodic_components
    if len(periods):
        formatters: dict[str, Any] = {
            "column": printing.format_label,
            "period": lambda seconds: text.format_duration(seconds, digits=5),
            "amplitude": text.format_number,
            "decay_time": text.format_duration,
        }
        printing.print_table("Periods", [(x, periods[x].map(formatters[x])) for x in formatters])
    for name in table.columns:
        if name not in set(periods["column"]):
            print_message(f"Found no period in {name}.")
    return model


def _get_time_before_end(table: SeriesTable, duration: float) -> Any:
    end = table.compute_time_ranges()[1].max(keepdims=True)
    return table.time_format.from_seconds(end - duration)[0]


def _write_plot(
    arguments: Namespace, model: SeriesForecaster, table: SeriesTable, **options: Any
) -> None:
    if path := arguments.plot:
        from wfb_jax.plots.series import plot_series  # imports matplotlib

        title = arguments.file.name
        plot_series(model, table, ids=arguments.tracks, title=title, path=path, **options)
        print_message(f"Wrote {path}.")
