"""The XML of CVAT for video, including JAAD's annotations. Shapes become boxes, in pixels."""

import math
import re
from typing import no_type_check

import numpy as np
import pandas as pd

from wfb_jax.errors import WfbError
from wfb_jax.io.files import compression
from wfb_jax.io.files.text import File, iter_xml_elements
from wfb_jax.io.parse.cells import TEXT, parse_numbers
from wfb_jax.io.parse.names import CORNERS
from wfb_jax.io.raw_table import NotTracksError, RawTable, ReadContext

JAAD_GROUP_LABEL = "people"  # a box around several persons
_JAAD_FAST_CLIPS = (28, 37, 38, 39, 40, 41, 52, 53)
# Any video may be called video_0001, but only JAAD also has ids such as 0_1_3b.
_JAAD_PATTERNS = (rb"<name>video_0[0-3]\d\d</name>", rb'name="id">\d_\d+_\d+[bp]?<')
_TEXT_COLUMNS = ("track_id", "id_attribute", "label", "clip")


def open_cvat(file: File, context: ReadContext) -> RawTable:
    """Opens all classes. In the export of a project, each task is a source."""
    shapes = _read_shapes(file)
    sources = {"source": shapes["clip"]} if shapes["clip"].nunique() > 1 else {}
    return _build_table(shapes.assign(**sources), {}, fps=None)


def is_jaad(file: File) -> bool:
    """Whether the clip's name and the first id have JAAD's form."""
    head = compression.read_bytes(file.path)[: 2**13]
    return all(re.search(pattern, head) for pattern in _JAAD_PATTERNS)


def open_jaad(file: File, context: ReadContext) -> RawTable:
    """Opens every frame, and drops groups of people unless --classes is given."""
    shapes = _read_shapes(file)
    is_group = (shapes["label"] == JAAD_GROUP_LABEL) & (not context.get_option("classes"))
    shapes["track_id"] = get_jaad_ids(shapes)
    return _build_table(shapes, {"of groups": is_group}, fps=get_jaad_fps(shapes["clip"].iloc[0]))


def get_jaad_fps(clip: str) -> float | None:
    """Returns the frame rate of a JAAD clip such as `video_0001`, which its XML does not state."""
    match = re.fullmatch(r"video_(\d{4})", clip)
    if not match or not 1 <= (number := int(match[1])) <= 346:
        return None
    return 59.94 if number in _JAAD_FAST_CLIPS else 29.97 if number <= 70 else 30.0


def get_jaad_ids(shapes: pd.DataFrame) -> pd.Series:
    """Returns the pedestrians' ids, which JAAD stores in an attribute of each box."""
    return shapes["id_attribute"].fillna(shapes["track_id"])


def parse_shapes(content: bytes) -> pd.DataFrame:
    """Returns one row per shape.

    The columns are `frame`, the corners of the bounding box, `outside`, the track's `track_id`,
    `id_attribute` and `label`, and the video's `clip`, `width` and `height`.
    """
    videos: dict[str | None, tuple[str, ...]] = {}
    tracks: list[list[str | None]] = []
    track_indices, shapes, size = [], [], ["nan", "nan"]
    tags = ["original_size", "task", "track", "image"]
    for element in iter_xml_elements(content, "annotations", tags):
        if element.tag == "image":
            raise NotTracksError('it is CVAT\'s XML for images. Export "CVAT for video".')
        if element.tag == "original_size":
            size = [element.findtext(side, "nan") for side in ("width", "height")]
        elif element.tag == "task":
            videos[element.findtext("id")] = element.findtext("name", "").strip(), *size
        if element.tag != "track":
            continue
        track_id, task_id = element.get("id", str(len(tracks))), element.get("task_id")
        try:
            shapes += [_parse_shape(shape.tag, shape.attrib) for shape in element]
        except (KeyError, ValueError) as error:
            raise WfbError(f"a shape of track {track_id!r} is invalid: {error!r}.") from error
        track_indices += [len(tracks)] * len(element)
        video = videos.get(task_id) or (task_id or "", *size)
        id_attribute = element.findtext(".//attribute[@name='id']", "").strip() or None
        clip = next(iter(videos.values())) if len(videos) == 1 else video
        tracks.append([track_id, id_attribute, element.get("label"), *clip])
    frame = pd.DataFrame(tracks, columns=[*_TEXT_COLUMNS, "width", "height"], dtype=TEXT)
    frame = frame.assign(**{side: parse_numbers(frame[side]) for side in ("width", "height")})
    numbers = pd.DataFrame(np.array(shapes).reshape(-1, 6), columns=["frame", *CORNERS, "outside"])
    return numbers.join(frame.iloc[track_indices].reset_index(drop=True))


def _read_shapes(file: File) -> pd.DataFrame:
    if (shapes := parse_shapes(compression.read_bytes(file.path))).empty:
        raise NotTracksError("it holds no positions.")
    return shapes.set_axis(shapes.index + 1)


def _build_table(
    shapes: pd.DataFrame, excluded: dict[str, pd.Series], fps: float | None
) -> RawTable:
    classes = ["label"] if shapes["label"].notna().any() else []
    frame = shapes.filter(["source", "track_id", "frame", *CORNERS, *classes])
    excluded = {"outside the image": shapes["outside"] != 0} | excluded
    return RawTable.from_frame(frame, excluded, units="pixels", fps=fps, is_annotation=True)


@no_type_check  # called for every box, which is too often for run-time type checks
def _parse_shape(tag: str, attributes: dict[str, str]) -> list[float]:
    """Returns the frame, the corners and `outside`. Shapes rotate about their centre."""
    if tag == "box":
        corners = [float(attributes[name]) for name in ("xtl", "ytl", "xbr", "ybr")]
    elif tag == "ellipse":
        x, y, radius_x, radius_y = (float(attributes[name]) for name in ("cx", "cy", "rx", "ry"))
        corners = [x - radius_x, y - radius_y, x + radius_x, y + radius_y]
    elif tag in ("points", "polygon", "polyline"):
        points = np.array([point.split(",") for point in attributes["points"].split(";")], float)
        corners = [*points.reshape(len(points), 2).min(axis=0), *points.max(axis=0)]
    else:
        raise ValueError(f"tracks of <{tag}> are not supported; export boxes, points or polygons")
    if tag in ("box", "ellipse") and (angle := math.radians(float(attributes.get("rotation", 0)))):
        cos, sin = math.cos(angle), math.sin(angle)
        low, high = np.reshape(corners, (2, 2))
        axes = np.array([[cos, sin], [sin, cos]]) * ((high - low) / 2)[None]
        half_size = np.linalg.norm(axes, ord=1 if tag == "box" else 2, axis=1)
        corners = [*((low + high) / 2 - half_size), *((low + high) / 2 + half_size)]
    return [float(attributes["frame"]), *corners, float(attributes.get("outside", 0))]
