"""The datasets that are derived from the JAAD annotations."""

import contextlib
import gzip
import io
import zlib
from pathlib import PurePosixPath

import numpy as np
import pandas as pd
from jaxtyping import Float

from data_prep.published import compute_checksum
from wfb_jax.errors import WfbError
from wfb_jax.files import get_cache_directory, write_atomically
from wfb_jax.io.formats import cvat
from wfb_jax.io.parse.names import CORNERS
from wfb_jax.tracks.linking import link_detections
from wfb_jax.tracks.table import Tracks, normalize_tracks

_SAMPLING_RATE = 10  # Hz
_BOX_BENCHMARK_FPS = 30
_DROPPED_DETECTION_FRACTION = 0.1
_PARSER_VERSION = 2  # increment it when a change to parsing invalidates cached tables


def parse_centres(files: dict[str, bytes]) -> Tracks:
    """Returns box centres as fractions of the image, at 10 Hz."""
    boxes = _load_boxes(files)
    fps = _get_frame_rates(boxes["source"])
    is_sampled = boxes["frame"].to_numpy() % np.round(fps / _SAMPLING_RATE) == 0
    boxes, t = boxes[is_sampled], (boxes["frame"].to_numpy() / fps)[is_sampled]
    corners = boxes[list(CORNERS)].to_numpy()
    pos = (corners[:, :2] + corners[:, 2:]) / 2 / boxes[["width", "height"]].to_numpy()
    return normalize_tracks(boxes["source"], boxes["agent_id"], t, pos, ("x", "y"))[0]


def parse_linked_centres(files: dict[str, bytes]) -> Tracks:
    """Drops 10% of the centres, as a detector might, and links the rest as in the paper."""
    tracks = parse_centres(files)
    is_kept = np.random.default_rng(0).random(len(tracks.t)) >= _DROPPED_DETECTION_FRACTION
    tracks = tracks.select(is_kept)
    fps = _get_frame_rates(tracks.source)[tracks.track]
    sample_index = np.round(tracks.t * fps / np.round(fps / _SAMPLING_RATE))
    ids = pd.Series(link_detections(tracks.scene[tracks.track], sample_index, tracks.pos))
    source = pd.Series(tracks.source[tracks.track])
    return normalize_tracks(source, ids.astype(str), tracks.t, tracks.pos, tracks.coords)[0]


def parse_corners(files: dict[str, bytes]) -> Tracks:
    """Returns box corners in pixels at t = frame / 30, as the box benchmark defines them."""
    boxes = _load_boxes(files)
    t, corners = boxes["frame"].to_numpy() / _BOX_BENCHMARK_FPS, boxes[list(CORNERS)].to_numpy()
    return normalize_tracks(boxes["source"], boxes["agent_id"], t, corners, CORNERS)[0]


def parse_splits(files: dict[str, bytes]) -> dict[str, list[str]]:
    """Returns the clip names of each part of the default split."""
    names = sorted(name for name in files if name.endswith(".txt"))
    return {PurePosixPath(name).stem: files[name].decode().split() for name in names}


def _load_boxes(files: dict[str, bytes]) -> pd.DataFrame:
    """Applies `_parse_boxes`, with a cache. An unusable cache only costs time."""
    name = f"jaad-v{_PARSER_VERSION}-{compute_checksum(files)[:24]}.parquet.gz"
    path = get_cache_directory() / "parsed" / name
    with contextlib.suppress(OSError, EOFError, zlib.error):  # gzip's checksum detects corruption
        return pd.read_parquet(io.BytesIO(gzip.decompress(path.read_bytes())))
    boxes = _parse_boxes(files)
    with contextlib.suppress(OSError), write_atomically(path) as temporary_path:
        temporary_path.write_bytes(gzip.compress(boxes.to_parquet(), compresslevel=0))
    return boxes


def _parse_boxes(files: dict[str, bytes]) -> pd.DataFrame:
    clips = []
    for name in sorted(name for name in files if name.endswith(".xml")):
        try:
            boxes = cvat.parse_shapes(files[name])
        except WfbError as error:
            raise WfbError(f"{name}: {error}") from error
        if len(boxes):
            source = PurePosixPath(name).stem
            clips.append(boxes.assign(source=source, agent_id=cvat.get_jaad_ids(boxes)))
    boxes = pd.concat(clips, ignore_index=True)
    return boxes[(boxes["label"] != cvat.JAAD_GROUP_LABEL) & (boxes["outside"] == 0)]


def _get_frame_rates(source: pd.Series | pd.Index) -> Float[np.ndarray, " rows"]:
    codes, clips = source.factorize()
    return np.array([cvat.get_jaad_fps(clip) for clip in clips], np.float64)[codes]
