"""The options of the reader. It imports only the standard library, so `--help` stays fast."""

import dataclasses
import math
import numbers
import zoneinfo
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

from wfb_jax.errors import WfbError, check_choice

TICKS_PER_SECOND = {
    "s": 1.0,
    "ms": 1e3,
    "us": 1e6,
    "ns": 1e9,
    "min": 1 / 60,
    "h": 1 / 3600,
    "days": 1 / 86400,
}
METRES_IN = {
    "metres": 1.0,
    "kilometres": 1e3,
    "centimetres": 1e-2,
    "millimetres": 1e-3,
    "micrometres": 1e-6,
    "feet": 0.3048,
    "yards": 0.9144,
    "miles": 1609.344,
}
UNKNOWN_UNITS = "file units"
# The values of --units, and the name of each in summaries and stored schemas.
UNITS = {
    **{length: length for length in METRES_IN},
    "degrees": "degrees",
    "pixels": "pixels",
    "fractions": "image fractions",
    "unknown": UNKNOWN_UNITS,
}


def _split_names(text: str) -> tuple[str, ...]:
    return tuple(name.strip() for name in text.split(","))


def _define_option(help: str, type: Callable = str, choices: Collection[str] | None = None) -> Any:
    """Returns a field whose metadata are the keyword arguments of argparse's `add_argument`."""
    metadata = {"help": help, "type": type, "choices": choices and tuple(choices)}
    return dataclasses.field(default=None, metadata=metadata)


def format_flag(field: str) -> str:
    """Returns the command's flag for a field of `ReadOptions`."""
    return "--" + field.replace("_", "-")


@dataclasses.dataclass(frozen=True)
class ReadOptions:
    """How to read a file. An option that is None is inferred from the file.

    `ReadOptions(**json.loads(json.dumps(dataclasses.asdict(options))))` equals `options`.
    """

    format: str | None = _define_option(
        "table (CSV, TSV, Parquet), geo (GPX, GeoJSON, GeoPackage), mot, yolo, cvat, jaad, "
        "kitti, sdd, eth_ucy, obsmat, trajnet, petrack or deeplabcut"
    )
    fps: float | None = _define_option(
        "frames per second, where time is a frame number; with Ultralytics' vid_stride, file names "
        "count processed frames, so divide the video's rate by the stride",
        float,
    )
    id_col: str | None = _define_option(
        "the column or columns that identify a track; 'none' for a single track, 'link' to link "
        "detections"
    )
    time_col: str | None = _define_option(
        "the column of times, or several, as in date,time or year,month,day,hour"
    )
    coord_cols: Sequence[Any] | None = _define_option(
        "the coordinate columns, such as x,y or lon,lat", _split_names
    )
    source_col: str | None = _define_option(
        "the column of scenes or recordings; 'none' for one source, 'file' for one per file"
    )
    keep_cols: Sequence[str] | None = _define_option(
        "other columns to keep, such as speed,course", _split_names
    )
    classes: Sequence[Any] | None = _define_option(
        "the classes to keep, such as person,bicycle or 0,1; or 'all'", _split_names
    )
    units: str | None = _define_option("of the coordinates", choices=UNITS)
    time_unit: str | None = _define_option("of times that are numbers", choices=TICKS_PER_SECOND)
    time_zone: str | None = _define_option("of dates that state none, such as Europe/Berlin or UTC")
    date_order: str | None = _define_option(
        "of dates such as 01/02/2024", choices=("day-first", "month-first")
    )
    decimal: str | None = _define_option("the decimal mark", choices=("point", "comma"))
    encoding: str | None = _define_option(
        "of text files, such as utf-16 or cp1252 (default: utf-8)"
    )
    boxes: str | None = _define_option(
        "what to keep of a bounding box (default: centres, unless a table holds corners)",
        choices=("centres", "corners"),
    )
    link_gate: float | None = _define_option(
        "the longest link between detections, as a fraction of the image (default: 0.08)", float
    )
    link_gap: float | None = _define_option(
        "the most frames that a link may span (default: 10)", float
    )
    max_collisions: float | None = _define_option(
        "the fraction of rows that may have the id and time of another position (default: 0.2)",
        float,
    )

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None:
                object.__setattr__(self, name, _validate_option(name, value))
        if self.fps and self.time_unit:
            raise WfbError("Give --fps or --time-unit, not both.")


def _validate_option(name: str, value: Any) -> float | str | tuple[str, ...]:
    """Converts numbers, which Python allows as names, and lists, which JSON has for tuples."""
    metadata = ReadOptions.__dataclass_fields__[name].metadata
    is_positive = isinstance(value, numbers.Real) and 0 < float(value) < math.inf
    if metadata["type"] is float and not is_positive:
        raise WfbError(f"{format_flag(name)} must be a positive number, got {value!r}.")
    if metadata["choices"]:
        check_choice(format_flag(name), value, metadata["choices"])
    if metadata["type"] is _split_names and not isinstance(value, str):
        return tuple(map(str, value)) if isinstance(value, Iterable) else (str(value),)
    try:
        if name == "encoding":
            "".encode(str(value))
        if name == "time_zone":
            zoneinfo.ZoneInfo(str(value))
    except (LookupError, ValueError, OSError) as error:
        example = "utf-16" if name == "encoding" else "Europe/Berlin"
        raise WfbError(
            f"Unknown {format_flag(name)} {value!r}. Give a name such as {example}."
        ) from error
    return metadata["type"](value)


NO_OPTIONS = ReadOptions()
