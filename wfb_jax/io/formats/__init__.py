"""Detects the format of a file, and opens it as a `RawTable`."""

import functools
from collections.abc import Callable
from pathlib import Path

from wfb_jax.errors import WfbError
from wfb_jax.io.files.discovery import PARQUET_SUFFIXES, list_files
from wfb_jax.io.files.text import File
from wfb_jax.io.formats import cvat, fixed_columns, geo, mot, table, trackers, unsupported, yolo
from wfb_jax.io.raw_table import NotTracksError, RawTable, ReadContext

FORMATS: dict[str, Callable[[File, ReadContext], RawTable]] = {
    "table": table.open_table,
    "geo": geo.open_geo,
    "mot": mot.open_mot,
    "yolo": yolo.open_yolo,
    "cvat": cvat.open_cvat,
    "jaad": cvat.open_jaad,
    **{
        name: functools.partial(fixed_columns.open_fixed_columns, spec)
        for name, spec in fixed_columns.SPECS.items()
    },
    "trajnet": trackers.open_trajnet,
    "petrack": trackers.open_petrack,
    "deeplabcut": trackers.open_deeplabcut,
}


def open_file(path: Path, context: ReadContext) -> tuple[str, RawTable]:
    """Returns the name of the file's format, and its table."""
    file = File(path, context.flags.encoding, context.persisted.encoding)
    if not file.path.is_dir():
        if not file.path.stat().st_size and file.path.is_file():
            raise NotTracksError("it is empty.")
        if not file.path.is_file():
            raise WfbError("it is a pipe or a device. Save its content to a file.")
        unsupported.check_suffix(file)
    name = context.flags.format or _detect_format(file, context)
    return name, FORMATS[name](file, context)


def _detect_format(file: File, context: ReadContext) -> str:
    if file.path.is_dir():
        return "yolo" if yolo.select_label_files(list_files(file.path), context.flags) else "table"
    if file.suffix in PARQUET_SUFFIXES:
        return "table"
    if geo.is_geo(file):
        return "geo"
    if file.suffix == ".xml":
        return "jaad" if cvat.is_jaad(file) else "cvat"
    if trackers.is_trajnet(file):
        return "trajnet"
    unsupported.check_markup(file)
    # A format without a header is only a guess, so flags that name or number columns override it.
    flags, persisted = context.flags, context.persisted
    if flags.time_col or flags.coord_cols or (persisted.time_col or "")[:1].isdigit():
        return "table"
    if trackers.is_deeplabcut(file):
        return "deeplabcut"
    if trackers.is_petrack(file):
        return "petrack"
    numbers = fixed_columns.parse_leading_numbers(file)
    for name, spec in fixed_columns.SPECS.items():
        if file.head.delimiter in " \t" and spec.matches(numbers, file.head.width):
            return name
    if mot.is_mot(file, numbers):
        return "mot"
    if numbers and persisted.format in ("mot", *fixed_columns.SPECS):
        return str(persisted.format)
    unsupported.check_image_labels(file, numbers)
    return "table"
