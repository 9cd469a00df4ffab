"""The flags of the `wfb` command. Imports only the standard library, so `--help` is immediate."""

import argparse
import dataclasses
from pathlib import Path
from typing import Any

from wfb_jax.cli.studies import list_config_names
from wfb_jax.io.options import ReadOptions, format_flag

_TABLE_FORMATS = "a .csv, .tsv or .parquet file; for degrees, also .geojson or .gpkg"
# Shared code reads these flags, so a command that lacks one has it as None.
_SHARED_FLAGS = ("file", "model", "zones", "fit", "plot", "tracks", "value_cols", "series")


def parse_arguments(argv: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="wfb",
        description="Forecasts irregularly sampled tracks and series, and runs the experiments "
        "of the WFB paper.",
        epilog="example: wfb predict tracks.csv --out forecast.csv --plot forecast.png",
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (add_flags, example) in _COMMANDS.items():
        summary, epilog = add_flags.__doc__, f"example: wfb {name} {example}"
        add_flags(commands.add_parser(name, help=summary, description=summary, epilog=epilog))
    namespace = argparse.Namespace(**dict.fromkeys(_SHARED_FLAGS))
    if argv[:1] in (["predict"], ["evaluate"]):
        # `parse_args` would take MODEL for FILE whenever a flag stands between the two.
        namespace.command = argv[0]
        return commands.choices[argv[0]].parse_intermixed_args(argv[1:], namespace)
    return parser.parse_args(argv, namespace)


def get_reader_options(arguments: argparse.Namespace) -> dict[str, Any]:
    return {field.name: vars(arguments)[field.name] for field in dataclasses.fields(ReadOptions)}


def _add_predict_flags(parser: argparse.ArgumentParser) -> None:
    """Forecast every track or series from its last row, or for one moment."""
    _add_forecast_flags(parser, default_levels="90")
    add = parser.add_argument
    add("--out", type=_parse_path, help=_TABLE_FORMATS)
    add(
        "--horizons",
        type=_parse_names,
        help="times ahead, such as 1,2,5 or 30s,10min (default: round steps that suit the data)",
    )
    origin = parser.add_mutually_exclusive_group()
    origin.add_argument(
        "--at",
        metavar="TIME",
        help="forecast for this moment, from the rows known by then: a date and time, a time of "
        "day, or a number like those in the file",
    )
    origin.add_argument(
        "--backtest",
        action="store_true",
        help="start one horizon before the end of the data, to compare with the true values",
    )
    add(
        "--max-silence",
        metavar="DURATION",
        help="skip tracks whose last row is older than this (default with --at: from the data)",
    )
    add("--modes", action="store_true", help="write every mode and its probability instead")
    add(
        "--fit",
        action="store_true",
        help="first fit a model on FILE; with --at, only on the rows known by then",
    )
    add(
        "--zones",
        type=_parse_path,
        help="a table of circles (zone, coordinates, radius): write the probability and time of "
        "arrival in each, within the longest horizon",
    )


def _add_evaluate_flags(parser: argparse.ArgumentParser) -> None:
    """Forecast from past rows, and show the errors beside those of simple baselines."""
    _add_forecast_flags(parser, default_levels="80,90")
    add = parser.add_argument
    add("--out", type=_parse_path, help=f"for the backtest, or --surprising: {_TABLE_FORMATS}")
    add("--horizon", metavar="DURATION", help="how far ahead to test, such as 5 or 10min")
    add("--by", metavar="COLUMN", help="group by a column of the file instead of the horizon")
    add("--surprising", type=_parse_count, metavar="N", help="list the N most surprising fixes")


def _add_fit_flags(parser: argparse.ArgumentParser) -> None:
    """Fit a model to tracks or series, and save it."""
    _add_input_flags(parser)
    _add_series_flag(parser)
    add = parser.add_argument
    add("--out", type=_parse_path, required=True, help="a directory for the model")
    add(
        "--horizon",
        metavar="DURATION",
        help="the longest forecast, such as 5 or 10min (default: from the data)",
    )
    add("--history", type=int, help="the number of recent rows to use (default: from the data)")
    add("--modes", type=int, default=1, help="the number of possible futures (default: 1)")
    add("--features", type=_parse_names, default=[], help="input columns, such as speed,class")
    add("--course-col", help="a column of compass directions, in degrees")
    add("--plot", type=_parse_path, help="a .png, .svg or .pdf file: what the model has learned")
    add("--seed", type=int, default=0, help="for training and the validation split")


def _add_convert_flags(parser: argparse.ArgumentParser) -> None:
    """Write any supported file as the track table."""
    _add_input_flags(parser)
    parser.add_argument("--out", type=_parse_path, required=True, help=_TABLE_FORMATS)


def _add_simulate_flags(parser: argparse.ArgumentParser) -> None:
    """Write simulated data to try the other commands on."""
    add = parser.add_argument
    add("--out", type=_parse_path, required=True, help="a .csv, .tsv or .parquet file")
    add("--series", action="store_true", help="a tide gauge with gaps, instead of walkers")


def _add_run_flags(parser: argparse.ArgumentParser) -> None:
    """Run a study of the paper, a benchmark, or your own config."""
    choices = f"a .py config file, or one of: {', '.join(list_config_names())}"
    parser.add_argument("config", type=_parse_config, metavar="CONFIG", help=choices)
    parser.add_argument("flags", nargs=argparse.REMAINDER, help="see `wfb run CONFIG --help`")


# Each command's flags and example. The function's docstring is the command's summary.
_COMMANDS = {
    "predict": (_add_predict_flags, "tracks.csv --horizons 30s,10min --out forecast.csv"),
    "evaluate": (_add_evaluate_flags, "model other.csv --by class --out backtest.csv"),
    "fit": (_add_fit_flags, "tracks.csv --out model"),
    "convert": (_add_convert_flags, "gt.txt --fps 25 --out tracks.csv"),
    "simulate": (_add_simulate_flags, "--out tracks.csv"),
    "run": (_add_run_flags, "position_only --config.data.name=jaad"),
}


def _add_input_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=_parse_path, metavar="FILE", help="a data file or directory")
    group = parser.add_argument_group("reader options")
    for option in dataclasses.fields(ReadOptions):
        group.add_argument(format_flag(option.name), **option.metadata)


def _add_series_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--value-cols",
        type=_parse_names,
        metavar="COLUMNS",
        help="treat the file as series instead of tracks, and forecast these columns",
    )


def _add_forecast_flags(parser: argparse.ArgumentParser, default_levels: str) -> None:
    add = parser.add_argument
    add(
        "model",
        type=_parse_path,
        nargs="?",
        metavar="MODEL",
        help="a directory that `wfb fit` wrote (default: the pretrained model for tracks, and a "
        "new fit for series)",
    )
    add(
        "--scene",
        help="whether the file shows the scene that MODEL was fitted on: same, new, or the name "
        "of one of its sources (default: decided from the data)",
    )
    add(
        "--level",
        type=_parse_percentages,
        default=default_levels,
        help="coverage of the radii or intervals in percent, such as 80,95 (default: %(default)s)",
    )
    add("--plot", type=_parse_path, help="a .png, .svg or .pdf file; a .gif animates a backtest")
    add("--tracks", type=_parse_names, metavar="IDS", help="ids to plot, such as 7,12")
    _add_input_flags(parser)
    _add_series_flag(parser)


def _parse_path(text: str) -> Path:
    try:
        return Path(text).expanduser()  # the shell does not expand the ~ in --out=~/a.csv
    except RuntimeError:  # there is no such user, so the ~ is part of a file name
        return Path(text)


def _parse_names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def _parse_percentages(text: str) -> list[float]:
    try:
        return [float(part) for part in text.split(",")] if text else []
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected numbers such as 80,90, got {text!r}") from None


def _parse_count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a positive integer, got {text!r}")
    return int(text)


def _parse_config(text: str) -> str:
    if not text.endswith(".py") and text not in (names := list_config_names()):
        raise argparse.ArgumentTypeError(
            f"unknown config {text!r}. Give a .py file, or choose from: {', '.join(names)}"
        )
    return text
