"""Finds the files to read at a path, which may be a directory or a zip archive."""

import contextlib
import itertools
import lzma
import re
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from wfb_jax.errors import WfbError
from wfb_jax.io.files import compression
from wfb_jax.io.raw_table import NotTracksError

PARQUET_SUFFIXES = (".parquet", ".pq")
_SUFFIXES = (
    *(".csv", ".tsv", ".txt", ".plt", *PARQUET_SUFFIXES, ".xml", ".ndjson", ".jsonl"),
    *(".gpx", ".geojson", ".json", ".gpkg"),
)
_SEQUENCE_INFO = "seqinfo.ini"  # read together with a MOT file
_COMPANION_STEMS = ("readme", "license", "licence", "classes")
_BOOKKEEPING_NAME = re.compile(
    r"\..*|__MACOSX|_(SUCCESS|temporary|delta_log|(common_|spark_)?metadata|(started|committed)_.*)"
)
# The names that Arrow, Spark, Dask and DuckDB give to the parts of one table.
_PART_STEM = re.compile(r"part[-._]\d.*|data_\d+|[0-9a-f]{32}-\d+")
# Some formats give every scene's file one name. This many parent directories name the scene.
_PARENT_COUNTS = {"gt": 1, "det": 1, "obsmat": 1, "annotations": 2, "labels": 1}


class Entry(NamedTuple):
    """What one format reads as a unit: a file, a directory of labels, or a partitioned table."""

    path: Path  # in a temporary directory, for the content of a zip archive
    display_path: Path


@contextlib.contextmanager
def discover_entries(
    path: Path, select_labels: Callable[[list[Path]], list[Path]]
) -> Iterator[tuple[list[Entry], list[str]]]:
    """Yields the entries at `path` that may hold tracks, and the names of the other files.

    Zip archives are extracted for the duration of the context.

    Args:
      select_labels: returns those of a directory's files that together form one entry, if any.
    """
    entries, skipped = [Entry(path, path)], list[str]()
    with prefix_errors(path):
        if path.is_dir():
            entries, skipped = _scan_directory(entries[0], select_labels)
    with contextlib.ExitStack() as stack:
        for archive in [entry for entry in entries if _is_zip(entry.path)]:
            directory = Path(stack.enter_context(tempfile.TemporaryDirectory()), archive.path.stem)
            with prefix_errors(archive.display_path):
                skipped += compression.extract_zip(archive.path, directory, (*_SUFFIXES, ".ini"))
                members, others = _scan_directory(archive._replace(path=directory), select_labels)
            entries.remove(archive)
            entries += members
            skipped += others
        if not entries:
            raise NotTracksError(f"{path}: it holds no file that ends in {', '.join(_SUFFIXES)}.")
        yield entries, skipped


@contextlib.contextmanager
def prefix_errors(path: Path | str) -> Iterator[None]:
    """Converts any error of reading a file to a WfbError that starts with its path."""
    try:
        yield
    except WfbError as error:
        raise type(error)(f"{path}: {error}") from error
    except UnicodeError as error:
        raise WfbError(
            f"{path}: it is not text in the expected encoding. Save it as UTF-8, or give "
            "--encoding (Windows programs write utf-16 or cp1252)."
        ) from error
    except (pa.ArrowException, lzma.LZMAError, EOFError) as error:
        raise WfbError(f"{path}: it is corrupt or truncated ({str(error)[:200]}).") from error
    except OSError as error:
        raise WfbError(f"{path}: cannot read it ({error.strerror or error}).") from error


def list_files(directory: Path) -> list[Path]:
    """Lists the files at any depth, except hidden ones and bookkeeping of Spark and others."""
    paths = list(itertools.islice(directory.rglob("*"), compression.MAX_FILE_COUNT + 1))
    compression.check_file_count(len(paths))
    depth = len(directory.parts)
    visible = (p for p in paths if not any(map(_BOOKKEEPING_NAME.fullmatch, p.parts[depth:])))
    return sorted(path for path in visible if path.is_file())


def may_hold_tracks(file: Path) -> bool:
    """Whether the name allows for tracks, unlike that of an image or README.txt."""
    # A MOTChallenge sequence holds the same people twice: as ground truth and as detections.
    if file.match("det/det.txt") and (file.parent.parent / "gt/gt.txt").exists():
        return False
    is_companion = file.name.lower().split(".")[0] in _COMPANION_STEMS
    return compression.get_suffix(file) in _SUFFIXES and not is_companion


def find_table_root(file: Path, root: Path) -> Path:
    """Returns the directory of a partitioned Parquet table that `file` is part of, or `file`."""
    if file.suffix.lower() not in PARQUET_SUFFIXES or file == root:
        return file
    directory = file.parent
    while "=" in directory.name and directory != root:  # Hive partitions
        directory = directory.parent
    is_part = "=" in file.parent.name or directory.suffix in PARQUET_SUFFIXES
    return directory if is_part or _PART_STEM.fullmatch(file.stem) else file


def get_scene_name(path: Path) -> str:
    """Returns the file's stem, or its directory if the format fixes the stem."""
    stem = path.resolve().name if path.is_dir() else compression.strip_compression_suffix(path).stem
    if stem not in _PARENT_COUNTS:
        return stem
    parents = [name for name in path.resolve().parts[1:-1] if name not in _PARENT_COUNTS]
    return "/".join(parents[-_PARENT_COUNTS[stem] :]) or stem


def _scan_directory(
    directory: Entry, select_labels: Callable[[list[Path]], list[Path]]
) -> tuple[list[Entry], list[str]]:
    """Returns the directory's entries, including zip archives, and the other files' names."""
    root, files = directory.path, list_files(directory.path)
    if selected := select_labels(files):
        paths = [root]
    else:
        selected = [file for file in files if may_hold_tracks(file) or _is_zip(file)]
        paths = list(dict.fromkeys(find_table_root(file, root) for file in selected))
    others = sorted(set(files).difference(selected))
    entries = [Entry(path, directory.display_path / path.relative_to(root)) for path in paths]
    return entries, [file.name for file in others if file.name != _SEQUENCE_INFO]


def _is_zip(path: Path) -> bool:
    return path.suffix.lower() == ".zip" and not path.is_dir()
