"""Checks a command's paths before any work starts, and writes its table."""

from argparse import Namespace
from pathlib import Path

import pandas as pd

from wfb_jax import storage
from wfb_jax.cli.terminal import print_message
from wfb_jax.errors import WfbError, check_choice
from wfb_jax.files import check_writable, resolve_path
from wfb_jax.io.write import check_output, write_table
from wfb_jax.plots import STILL_SUFFIXES


def write_output(
    path: Path | None, table: pd.DataFrame, contents: str, tracks: pd.DataFrame | None = None
) -> None:
    """Writes `table` unless `path` is None. `contents` describes it, and a map needs `tracks`."""
    if path:
        write_table(table, path, tracks=tracks)
        print_message(f"Wrote {path} ({contents}; rows: {len(table):,}).")


def check_paths(arguments: Namespace) -> None:
    """Refuses an output that is unwritable or that would damage an input, and swapped inputs."""
    table_path, plot_path, model_path = arguments.out, arguments.plot, arguments.model
    has_model = model_path and storage.has_artifact(model_path)
    if arguments.file and storage.has_artifact(arguments.file) and not has_model:
        raise WfbError(f"{arguments.file} is a model. Name the model first, then the data file.")
    if arguments.command == "predict" and not (table_path or plot_path):
        raise WfbError("No output is named. Add --out forecast.csv or --plot forecast.png.")
    if arguments.fit and model_path:
        raise WfbError(f"--fit trains a new model. Omit either it or {model_path}.")
    for input_path in filter(None, (arguments.file, model_path, arguments.zones)):
        for flag, output_path in (("--out", table_path), ("--plot", plot_path)):
            if output_path and input_path.exists():  # the reader reports a missing input
                _check_no_overlap(flag, output_path, input_path)
    if table_path and arguments.command != "fit":  # `storage` checks a model's directory
        check_output(table_path)
        check_writable(table_path)
    if plot_path:
        draws_flow = arguments.command == "fit" or arguments.zones
        suffixes = STILL_SUFFIXES if draws_flow else (*STILL_SUFFIXES, ".gif")
        check_choice("format of --plot", plot_path.suffix.lower(), suffixes)
        check_writable(plot_path)
    elif arguments.tracks:
        raise WfbError("--tracks selects the ids to plot. Add --plot forecast.png.")
    if table_path and plot_path and resolve_path(table_path) == resolve_path(plot_path):
        raise WfbError("--out and --plot name the same file. Choose another name.")


def _check_no_overlap(flag: str, output_path: Path, input_path: Path) -> None:
    """Compares files rather than names, so links and relative paths make no difference."""
    if _is_same_file(output_path, input_path):
        raise WfbError(f"{flag} would overwrite the input {input_path}. Choose another name.")
    if not input_path.is_dir():
        return
    unresolved_path = resolve_path(output_path.parent) / output_path.name  # it may itself be a link
    ancestors = {*resolve_path(output_path).parents, *unresolved_path.parents}
    is_inside = any(_is_same_file(ancestor, input_path) for ancestor in ancestors)
    if is_inside or _contains_link_to(input_path, output_path):
        raise WfbError(
            f"{flag} {output_path} would be part of the input directory {input_path}. "
            "Choose a path outside it."
        )


def _contains_link_to(directory: Path, file: Path) -> bool:
    return file.exists() and any(
        path.is_symlink() and _is_same_file(path, file) for path in directory.rglob("*")
    )


def _is_same_file(path: Path, other_path: Path) -> bool:
    path, other_path = resolve_path(path), resolve_path(other_path)
    return path.exists() and other_path.exists() and path.samefile(other_path)
