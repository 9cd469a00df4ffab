"""A directory of YOLO labels: one file per frame, with rows of `class cx cy w h [conf] [id]`."""

import collections
import itertools
import re
from pathlib import Path

import numpy as np
import pandas as pd

from wfb_jax.errors import WfbError
from wfb_jax.io.files import discovery
from wfb_jax.io.files.text import File, is_blank_or_comment
from wfb_jax.io.formats.fixed_columns import read_class_names
from wfb_jax.io.options import ReadOptions
from wfb_jax.io.parse import cells
from wfb_jax.io.raw_table import RawTable, ReadContext

_COLUMNS = ("class", "cx", "cy", "w", "h", "conf", "track_id")
_LABEL_ROW = re.compile(r"^\s*\S+(\s+\S*\d\S*){2}", re.MULTILINE)  # including a corrupt one
_SAMPLE_FILE_COUNT = 5  # non-empty files; a note may precede the first labels


def select_label_files(files: list[Path], flags: ReadOptions) -> list[Path]:
    """Returns the numbered text files if they hold a class and four fractions, or else nothing."""
    numbered = (file for file in files if re.fullmatch(r"(?i).*\d.*\.txt", file.name))
    candidates = list(filter(discovery.may_hold_tracks, numbered))
    if flags.format:
        return candidates if flags.format == "yolo" else []
    heads = (_split_rows(File(path, flags.encoding).head_text) for path in candidates)
    first_rows = (rows[min(rows)] for rows in heads if rows)
    for row in itertools.islice(first_rows, _SAMPLE_FILE_COUNT):
        if len(row) >= 5 and all(map(cells.is_number, row[:5])):
            class_number, *box = map(cells.to_number, row[:5])
            are_fractions = all(-0.5 <= value <= 1.5 for value in box) and 0 < min(box[2:]) < 1
            return candidates if class_number.is_integer() and are_fractions else []
    return []


def open_yolo(file: File, context: ReadContext) -> RawTable:
    """Opens a directory of labels. Each video in it is a source."""
    paths = select_label_files(discovery.list_files(file.path), ReadOptions(format="yolo"))
    if not paths:
        raise WfbError("YOLO labels are one .txt file per frame. Give their directory.")
    contents = ((path, File(path, file.encoding).content.decode()) for path in paths)
    texts = {path: text for path, text in contents if not text.strip() or _LABEL_ROW.search(text)}
    skipped_count = len(paths) - len(texts)
    notes = [f"{skipped_count:,} files without labels skipped"] if skipped_count else []
    frame = _split_cells(texts, file.path)
    sixth = cells.parse_numbers(frame["conf"], context.flags.decimal)
    # A confidence of exactly 1 is also an integer, but unlike an id it repeats within a frame.
    repeats = frame.dropna(subset="conf").duplicated(["source", "frame", "conf"]).any()
    could_be_id = not (sixth % 1 > 0).any() and ((sixth > 1).any() or not repeats)
    is_id = could_be_id and frame["track_id"].isna().all()
    frame["track_id"] = cells.parse_integer_labels(frame.pop("conf" if is_id else "track_id"))
    frame["class"] = cells.parse_integer_labels(frame["class"])
    if not np.isnan(sixth).all():
        notes.append(f"column 6 is {'the id' if is_id else 'a confidence'}")
    if not (names_path := paths[0].with_name("classes.txt")).exists():
        names_path = paths[0].resolve().parent.parent / "classes.txt"
    return RawTable.from_frame(
        frame,
        units="image fractions",
        is_annotation=True,
        image_size=(1.0, 1.0),
        class_names=read_class_names(names_path, first_number=0),
        notes=tuple(notes),
    )


def _split_rows(text: str) -> dict[int, list[str]]:
    """Returns the cells of each row that is not blank or a comment, by row number."""
    rows = enumerate(map(str.split, text.split("\n")), 1)
    return {number: row for number, row in rows if not is_blank_or_comment(row)}


def _split_cells(texts: dict[Path, str], root: Path) -> pd.DataFrame:
    locations, rows = [], []
    for path, (video, frame) in zip(texts, _parse_file_names(list(texts), root), strict=True):
        name = path.relative_to(root).as_posix()
        for number, row in _split_rows(texts[path]).items():
            if len(row) > len(_COLUMNS) and all(map(cells.is_number, row)):
                raise WfbError(
                    f"{name} holds YOLO pose, segment or OBB labels, which are not supported. Save "
                    "the labels of a detection model: `class cx cy w h [conf] [id]`."
                )
            if not 5 <= len(row) <= len(_COLUMNS):
                raise WfbError(f"row {number} of {name} is not `class cx cy w h [conf] [id]`.")
            locations.append(f"{number} of {name}")
            rows.append([video, frame, *row, *[None] * (len(_COLUMNS) - len(row))])
    return pd.DataFrame(rows, locations, ["source", "frame", *_COLUMNS], dtype=cells.TEXT)


def _parse_file_names(paths: list[Path], root: Path) -> list[tuple[str, str]]:
    """Returns the video and frame of each file. The most varied number in a name is the frame."""
    # Roboflow appends `.rf.` and a hash to every name.
    numbers = [list(re.finditer(r"[0-9]+", re.sub(r"(?i)\.rf\.\w+$", "", p.stem))) for p in paths]
    if not all(numbers):
        raise WfbError(f"the name {paths[numbers.index([])].name} holds no frame number.")
    indices = range(-1, -1 - min(map(len, numbers), default=1), -1)
    index = max(indices, key=lambda index: len({matches[index][0] for matches in numbers}))
    frames = [matches[index] for matches in numbers]
    videos = [
        (path.parent, (frame.string[: frame.start()] + frame.string[frame.end() :]).strip("_-. "))
        for path, frame in zip(paths, frames, strict=True)
    ]
    # A video's name depends on `root` only if two directories share it.
    names = {video: video[1] or discovery.get_scene_name(video[0]) for video in set(videos)}
    counts = collections.Counter(names.values())
    for video, name in names.items():
        names[video] = (video[0].relative_to(root) / name).as_posix() if counts[name] > 1 else name
    return [(names[video], frame[0]) for video, frame in zip(videos, frames, strict=True)]
