"""The `wfb` commands on tracks. Each reads its file once and passes the result to the model."""

import dataclasses
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import wfb_jax as wfb
from wfb_jax import text
from wfb_jax.cli import printing
from wfb_jax.cli.outputs import write_output
from wfb_jax.cli.parser import get_reader_options
from wfb_jax.cli.terminal import print_message
from wfb_jax.errors import WfbError
from wfb_jax.io.options import ReadOptions
from wfb_jax.io.read import ReadResult, locate_origins, read_file
from wfb_jax.io.schema import Schema
from wfb_jax.io.write import MAP_SUFFIXES
from wfb_jax.tracks.search import find_last_at_or_before
from wfb_jax.tracks.times import TIME_TOLERANCE, parse_duration

_FIT_MODE_COUNT = 16  # for --fit with --zones or --modes
_BACKTEST_HISTORY_ROWS = 8  # --backtest keeps this many rows known, or half of a shorter track
_BUILTIN_GROUPS = ("horizon", "note")  # every backtest has these columns
_RESERVED_COLUMNS = (
    *("origin", "horizon", "last_seen", "mode", "probability", "error", "surprise", "note"),
    *("zone", "time_to_arrival", "arrival_time"),
)


def run_simulate(arguments: Namespace) -> None:
    from wfb_jax.tracks import simulation

    table = simulation.simulate_pedestrians().to_frame()
    write_output(arguments.out, table, "simulated walkers, in metres")


def run_convert(arguments: Namespace) -> None:
    write_output(arguments.out, _read_input(arguments).to_frame(), "track table")


def run_fit(arguments: Namespace) -> None:
    model = wfb.Forecaster(arguments.horizon, arguments.history, arguments.modes, arguments.seed)
    model.check_path(arguments.out)
    reading = _read_input(arguments, [*arguments.features, arguments.course_col])
    _fit_model(
        model, reading, arguments, feature_cols=arguments.features, course_col=arguments.course_col
    )
    model.save(arguments.out)
    horizon = text.format_duration(float(model.horizon or 0))
    print_message(f"Saved {arguments.out}. It forecasts up to {horizon} from {model.history} rows.")
    if arguments.plot:
        _write_flow_plot(arguments, model, reading)


def run_predict(arguments: Namespace) -> None:
    _check_predict_flags(arguments)
    model, reading = _load_inputs(arguments)
    zones = None
    if arguments.zones:  # validated before a fit
        from wfb_jax.forecast.zones import load_zones

        zones = load_zones(arguments.zones, reading)
    if arguments.fit:
        horizon = _find_longest_horizon(arguments, model, reading) if arguments.horizons else None
        mode_count = _FIT_MODE_COUNT if arguments.zones or arguments.modes else 1
        model = wfb.Forecaster(horizon, modes=mode_count)
        _fit_model(model, reading, arguments, until=arguments.at)
        arguments.scene = arguments.scene or "same"
    if zones is not None:
        _predict_arrivals(arguments, model, reading, zones)
        return
    if _is_animated(arguments):
        horizon = _find_longest_horizon(arguments, model, reading)
        backtest = model.backtest(
            reading, level=arguments.level, horizon=horizon, scene=arguments.scene
        )
        _write_plot(arguments, reading, backtest)
    if arguments.out or not _is_animated(arguments):
        _predict_positions(arguments, model, reading)


def run_evaluate(arguments: Namespace) -> None:
    group_column = None if arguments.by in _BUILTIN_GROUPS else arguments.by
    model, reading = _load_inputs(arguments, [group_column])
    from wfb_jax.forecast.evaluation.summary import select_surprising_fixes, summarize_backtest

    kept_columns = _get_kept_columns(reading, [*(arguments.keep_cols or ()), group_column])
    tracks = dataclasses.replace(reading.tracks, extras=reading.tracks.extras | kept_columns)
    reading, kept_names = dataclasses.replace(reading, tracks=tracks), list(kept_columns)
    by, options = arguments.by, reading.schema.options
    if group_column:  # a backtest holds the file's key columns under standard names
        key_names = {options.id_col: "agent_id", options.source_col: "source"}
        by = key_names.get(group_column) or _get_output_name(group_column)
    query = {"level": arguments.level, "horizon": arguments.horizon, "scene": arguments.scene}
    units = reading.schema.error_units
    if not (arguments.out or arguments.plot or arguments.surprising):  # no table is held in memory
        printing.print_evaluation(model.evaluate(reading, by=by, **query), units, arguments.by)
        return

    backtest = model.backtest(reading, keep=kept_names, min_rows=2, **query)
    printing.print_evaluation(summarize_backtest(backtest, by), units, arguments.by)
    table, contents = backtest, "backtest"
    if arguments.surprising:
        table = select_surprising_fixes(backtest, arguments.surprising)
        contents = "most surprising fixes"
        coordinate_names = list(reading.restore_coordinates(reading.tracks.pos[:0]))
        printing.print_surprising_fixes(table, coordinate_names, kept_names, units)
    if arguments.plot:
        _write_plot(arguments, reading, backtest if _is_animated(arguments) else table)
    _write_positions(arguments.out, table, contents, reading)


def _check_predict_flags(arguments: Namespace) -> None:
    if arguments.fit and (arguments.backtest or _is_animated(arguments)):
        raise WfbError(
            "--fit would learn from the rows that --backtest or a .gif compares with. Use "
            "--at TIME with a still plot, or a model that was fitted on another file."
        )
    if arguments.zones and (arguments.modes or arguments.tracks):
        raise WfbError("--zones writes arrivals instead of positions. Omit --modes and --tracks.")
    if arguments.zones and _is_map(arguments.out):
        raise WfbError("Arrivals have no coordinates. Write them as .csv, .tsv or .parquet.")


def _fit_model(
    model: "wfb.Forecaster", reading: ReadResult, arguments: Namespace, **options: Any
) -> None:
    """Calls `model.fit` with `options`, and prints the validation errors."""
    try:
        model.fit(reading, progress=True, **options)
    except WfbError as error:
        raise WfbError(f"{arguments.file}: {error}") from error
    for reason, row_count in model.untidy.items():
        if reason not in reading.row_counts:  # the reader's summary has listed those
            print_message(f"Rows {reason}: {row_count:,}.")
    printing.print_errors(model.validation, "Validation error", reading.schema.error_units)


def _predict_positions(arguments: Namespace, model: "wfb.Forecaster", reading: ReadResult) -> None:
    query = _build_query(arguments, model, reading) | {"horizons": arguments.horizons}
    forecast = model.predict(reading, level=arguments.level, **query)
    printing.print_omitted_tracks(forecast)
    printing.print_forecast_notes(forecast)
    is_plotted = arguments.plot and not _is_animated(arguments)
    has_fitted_modes = model.description is not None and model.modes > 1
    needs_modes = arguments.modes or (is_plotted and has_fitted_modes)
    modes = model.predict_modes(reading, **query) if needs_modes else None
    if is_plotted:
        if forecast.empty:
            raise WfbError("No track has a forecast to plot. Check --at and --max-silence.")
        _write_plot(arguments, reading, forecast, modes)
    if arguments.out:
        table = modes if arguments.modes and modes is not None else forecast
        table = _join_kept_columns(table, "last_seen", reading, arguments.keep_cols or ())
        _write_positions(arguments.out, table, "forecast", reading)


def _predict_arrivals(
    arguments: Namespace, model: "wfb.Forecaster", reading: ReadResult, zones: Any
) -> None:
    horizon = _find_longest_horizon(arguments, model, reading) if arguments.horizons else None
    query = _build_query(arguments, model, reading)
    arrivals = model.predict_arrivals(reading, zones, horizon, **query)
    printing.print_omitted_tracks(arrivals)
    if arguments.plot:
        _write_flow_plot(arguments, model, reading, horizon=horizon, zones=zones)
    if arguments.out:
        arrivals = _join_kept_columns(arrivals, "origin", reading, arguments.keep_cols or ())
        write_output(arguments.out, arrivals, "arrivals")


def _build_query(
    arguments: Namespace, model: "wfb.Forecaster", reading: ReadResult
) -> dict[str, Any]:
    """Returns the keyword arguments that select the origins of `predict` and its variants."""
    query = {name: getattr(arguments, name) for name in ("at", "max_silence", "scene")}
    if arguments.backtest:
        horizon = _find_longest_horizon(arguments, model, reading)
        query["origins"] = _select_early_origins(reading, horizon)
    return query


def _load_inputs(
    arguments: Namespace, extra_columns: Sequence[str | None] = ()
) -> tuple["wfb.Forecaster", ReadResult]:
    """Loads MODEL, and reads FILE with the reader options that the model has stored."""
    model = wfb.Forecaster.load(arguments.model) if arguments.model else wfb.Forecaster.pretrained()
    reading = _read_input(arguments, extra_columns, model.description)
    if arguments.model is None and not arguments.fit:
        print_message("No model is named, so the pretrained one forecasts.")
    return model, reading


def _read_input(
    arguments: Namespace,
    extra_columns: Sequence[str | None] = (),
    stored_description: Schema | None = None,
) -> ReadResult:
    """Reads FILE, keeping `extra_columns` and --keep-cols, and prints the reader's summary."""
    kept_names = [name for name in (*(arguments.keep_cols or ()), *extra_columns) if name]
    options = get_reader_options(arguments)
    options["keep_cols"] = tuple(dict.fromkeys(kept_names)) or None
    reading = read_file(arguments.file, ReadOptions(**options), stored_description)
    print_message(reading.format_summary())
    if arguments.command != "fit" and _is_map(arguments.out) and not reading.schema.degrees:
        raise WfbError(
            f"Cannot write {arguments.out}: a map needs longitude and latitude, but "
            f"{arguments.file} is in {reading.schema.units}. Write .csv or .parquet, or "
            "check --units."
        )
    return reading


def _find_longest_horizon(
    arguments: Namespace, model: "wfb.Forecaster", reading: ReadResult
) -> float:
    horizons = arguments.horizons or model.default_horizons(reading).tolist()
    return max(parse_duration(horizon, reading.time_format) for horizon in horizons)


def _select_early_origins(reading: ReadResult, horizon: float) -> pd.DataFrame:
    """Selects each track's last row at least `horizon` before its end, keeping some history."""
    tracks = reading.tracks
    first_rows, last_rows = tracks.bounds[:-1], tracks.bounds[1:] - 1
    is_early = tracks.t <= (tracks.t[last_rows] - horizon)[tracks.track]
    early_counts = np.bincount(tracks.track[is_early], minlength=len(first_rows))
    minimum_counts = np.minimum((last_rows - first_rows) // 2 + 1, _BACKTEST_HISTORY_ROWS)
    origin_rows = first_rows + np.maximum(early_counts, minimum_counts) - 1
    t = reading.time_format.from_seconds(tracks.t[origin_rows])
    return pd.DataFrame({"source": tracks.source, "agent_id": tracks.agent_id, "t": t})


def _get_kept_columns(reading: ReadResult, names: Sequence[str | None]) -> dict[str, np.ndarray]:
    """Returns the named extra columns, by their output names. Ids and coordinates are skipped."""
    extras = reading.tracks.extras
    return {_get_output_name(name): extras[name] for name in names if name and name in extras}


def _join_kept_columns(
    table: pd.DataFrame, time_column: str, reading: ReadResult, names: Sequence[str]
) -> pd.DataFrame:
    """Adds the columns in `names` from each track's last input row at or before `time_column`."""
    if not (kept_columns := _get_kept_columns(reading, names)):
        return table
    tracks = reading.tracks
    track, t = locate_origins(table.assign(t=table[time_column]), reading)
    rows = find_last_at_or_before(tracks.t, tracks.bounds, track, t + TIME_TOLERANCE)
    return table.assign(**{name: values[rows] for name, values in kept_columns.items()})


def _get_output_name(column_name: str) -> str:
    return f"{column_name}_in_file" if column_name in _RESERVED_COLUMNS else column_name


def _write_plot(
    arguments: Namespace,
    reading: ReadResult,
    forecast: pd.DataFrame,
    modes: pd.DataFrame | None = None,
) -> None:
    """Call this before writing --out, so that an unknown id in --tracks leaves no output."""
    wfb.plot_forecast(reading, forecast, modes, path=arguments.plot, ids=arguments.tracks)
    print_message(f"Wrote {arguments.plot}.")


def _write_flow_plot(
    arguments: Namespace, model: "wfb.Forecaster", reading: ReadResult, **options: Any
) -> None:
    wfb.plot_flow(model, reading, path=arguments.plot, **options)
    print_message(f"Wrote {arguments.plot}.")


def _write_positions(
    path: Path | None, table: pd.DataFrame, contents: str, reading: ReadResult
) -> None:
    tracks = None
    if _is_map(path):  # with times of the input's type (frames or dates), as in `table`
        tracks = reading.to_frame().assign(t=reading.time_format.from_seconds(reading.tracks.t))
    write_output(path, table, contents, tracks)


def _is_map(path: Path | None) -> bool:
    return path is not None and path.suffix.lower() in MAP_SUFFIXES


def _is_animated(arguments: Namespace) -> bool:
    return arguments.plot is not None and arguments.plot.suffix.lower() == ".gif"
