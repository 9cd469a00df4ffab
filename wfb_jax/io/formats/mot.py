"""MOT files: `frame, id, left, top, width, height, conf, …`, from benchmarks and trackers."""

import configparser
import re
from pathlib import Path

import numpy as np
import pandas as pd

from wfb_jax.errors import WfbError
from wfb_jax.io.files.discovery import get_scene_name
from wfb_jax.io.files.text import File
from wfb_jax.io.formats import fixed_columns
from wfb_jax.io.parse import cells, names
from wfb_jax.io.raw_table import RawTable, ReadContext

_COLUMNS = ("frame", "track_id", "left", "top", "width", "height")
# By the number of columns. With ten, the eighth is a world coordinate and not a class.
_TRAILING_COLUMNS = {6: [], 8: ["conf", "class"], 9: ["conf", "class", "visibility"]}
_HEADER = re.compile(r"frame\w*,\w*id,(bb|bbox)?left,(bb|bbox)?top,(bb|bbox)?w\w*,(bb|bbox)?h")
_CHALLENGE_SEQUENCE = re.compile(r"MOT(16|17|20)-\d\d")
_PEDESTRIAN_CLASS = "1"


def is_mot(file: File, numbers: list[float]) -> bool:
    """Whether rows start with 7 to 10 `numbers` of the right types, or have MOT's header."""
    is_integer = [number.is_integer() for number in numbers]
    if 7 <= len(numbers) <= 10 and all(is_integer[:2]):
        return len(numbers) != 8 or is_integer[7]
    return _find_header_row(file) is not None


def open_mot(file: File, context: ReadContext) -> RawTable:
    """Opens a MOT file, with the rate and image size of its `seqinfo.ini`."""
    if (header_row := _find_header_row(file)) is None:
        width = len(fixed_columns.parse_leading_numbers(file)) or file.head.width
        trailing = _TRAILING_COLUMNS.get(width, ["conf"])
    else:
        header = map(names.normalize_name, file.head.get_names(header_row)[6 : file.head.width])
        trailing = [name if name in _TRAILING_COLUMNS[9] else "_" for name in header]
    skip = 0 if header_row is None else header_row + 1
    frame, row_counts = fixed_columns.read_fixed_columns(file, [*_COLUMNS, *trailing], skip)

    is_ignored, excluded = np.zeros(len(frame), bool), {}
    if "conf" in frame:
        decimal = context.flags.decimal or cells.infer_decimal_mark([frame["conf"]], "comma")
        is_ignored = cells.parse_numbers(frame["conf"], decimal) == 0
        is_ignored &= not is_ignored.all()  # a tracker without confidences may write 0 throughout
    if "class" in frame:
        classes = pd.Series(cells.parse_categories(frame.pop("class")), frame.index, cells.TEXT)
        # Fractions show that the column holds something other than classes.
        is_fractional = classes.drop_duplicates().str.fullmatch(r"-?\d*[.,]\d+", na=False).any()
        if not is_fractional and (classes := classes.mask(classes == "-1")).notna().any():
            frame["class"] = classes
    is_challenge = _CHALLENGE_SEQUENCE.match(get_scene_name(file.path))
    if "class" in frame and is_challenge and file.path.name.startswith("gt."):
        # The benchmark scores only pedestrians, and gives all other classes conf 0.
        is_other = (frame["class"] != _PEDESTRIAN_CLASS).to_numpy(bool)
        is_ignored &= ~is_other
        if not context.get_option("classes"):
            excluded["of other classes than pedestrian"] = is_other
    fps, *image_size = _read_sequence_info(file.path)
    return RawTable.from_frame(
        frame,
        excluded | {"with conf 0": is_ignored},
        row_counts,
        units="pixels",
        fps=fps or None,
        is_annotation=True,
        image_size=tuple(image_size),
        class_names=fixed_columns.read_class_names(file.path.with_name("labels.txt"), 1),
    )


def _find_header_row(file: File) -> int | None:
    """Returns the index of a header that names MOT's columns, unless x and y are also in use."""
    head = file.head
    for index in range(len(head.rows) - 1)[max(head.comment_count - 1, 0) : head.comment_count + 1]:
        header = [names.normalize_name(name) for name in head.get_names(index)]
        if _HEADER.match(",".join(header)):
            first_row = dict(zip(header, head.rows[index + 1], strict=False))
            return index if first_row.get("x", "-1") in ("-1", "-1.0") else None
    return None


def _read_sequence_info(path: Path) -> list[float]:
    """Returns the frame rate, width and height in a nearby `seqinfo.ini`, or 0 where unknown."""
    parser = configparser.ConfigParser(interpolation=None)
    paths = (directory / "seqinfo.ini" for directory in path.resolve().parents[:2])
    try:
        if info_path := next(filter(Path.is_file, paths), None):
            parser.read_string(File(info_path).content.decode())
        keys = ("framerate", "imwidth", "imheight")
        values = [parser.getfloat("Sequence", key, fallback=0.0) for key in keys]
    except (configparser.Error, ValueError) as error:
        raise WfbError(f"{info_path} is corrupt. Fix it, or remove it and give --fps.") from error
    return [value if 0 < value < np.inf else 0.0 for value in values]
