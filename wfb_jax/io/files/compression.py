"""Reads compressed files and zip archives. The size limits apply to the uncompressed bytes."""

import io
import lzma
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from wfb_jax.errors import WfbError

MAX_FILE_COUNT = 500_000  # in a directory or a zip archive
MAX_BYTES = 8 * 2**30
MAX_MARKUP_BYTES = 2**30  # parsed XML and JSON take many times their size in memory
MAX_COMPRESSION_RATIO = 500  # tracks compress by a factor of about 10
_RATIO_SAMPLE_BYTES = 2**27  # enough to estimate the compression ratio
_BLOCK_BYTES = 2**22
_MARKUP_SUFFIXES = (".xml", ".ndjson", ".jsonl", ".json", ".geojson", ".gpx")
_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".xz": "xz"}


def strip_compression_suffix(path: Path) -> Path:
    """Returns `tracks.csv` for `tracks.csv.gz`."""
    return path.with_suffix("") if path.suffix.lower() in _CODECS else path


def get_suffix(path: Path) -> str:
    """Returns the lower-case suffix of the format, ignoring that of the compression."""
    return strip_compression_suffix(path).suffix.lower()


def read_bytes(path: Path) -> bytes:
    """Returns the uncompressed content. Stops as soon as its start predicts an excessive size."""
    size, codec = path.stat().st_size, _CODECS.get(path.suffix.lower())
    limit = MAX_MARKUP_BYTES if get_suffix(path) in _MARKUP_SUFFIXES else MAX_BYTES
    if codec is None:
        _check_size(size, size, limit)
        return path.read_bytes()
    blocks, total = [], 0
    with path.open("rb") as file:
        for block in _iter_xz_blocks(file) if codec == "xz" else _iter_arrow_blocks(file, codec):
            blocks.append(block)
            total += len(block)
            fraction_read = file.tell() / size if total > _RATIO_SAMPLE_BYTES else 1
            _check_size(int(total / fraction_read), size, limit)
    return b"".join(blocks)


def extract_zip(path: Path, directory: Path, suffixes: tuple[str, ...]) -> list[str]:
    """Extracts the members with these suffixes into `directory`, and returns the other names."""
    try:
        with zipfile.ZipFile(path) as archive:
            members = [member for member in archive.infolist() if not member.is_dir()]
            check_file_count(len(members))
            if len(members) == 1 and not get_suffix(Path(members[0].filename)):
                members[0].filename += ".txt"  # the only member needs no suffix to be a table
            selected = [m for m in members if get_suffix(Path(m.filename)) in suffixes]
            # zipfile never extracts more than a member declares, nor outside `directory`.
            _check_size(sum(m.file_size for m in selected), path.stat().st_size, MAX_BYTES)
            archive.extractall(directory, selected)
    except (zipfile.BadZipFile, zlib.error, RuntimeError, EOFError) as error:
        raise WfbError(
            f"cannot extract it ({error}). Extract it yourself, or replace it."
        ) from error
    return [m.filename for m in members if get_suffix(Path(m.filename)) not in suffixes]


def check_file_count(count: int) -> None:
    """Refuses a directory or an archive with more than `MAX_FILE_COUNT` files."""
    if count > MAX_FILE_COUNT:
        raise WfbError(f"it holds more than the limit of {MAX_FILE_COUNT:,} files.")


def _check_size(uncompressed_size: int, stored_size: int, limit: int) -> None:
    """Refuses content that exceeds `limit` or the maximum compression ratio."""
    if uncompressed_size > limit:
        raise WfbError(f"it exceeds the limit of {limit >> 30} GiB, uncompressed. Split it.")
    if uncompressed_size > max(_RATIO_SAMPLE_BYTES, MAX_COMPRESSION_RATIO * stored_size):
        raise WfbError(
            f"its compression ratio exceeds the limit of {MAX_COMPRESSION_RATIO}. If it does hold "
            "tracks, decompress it yourself."
        )


def _iter_arrow_blocks(file: io.BufferedReader, codec: str) -> Iterator[bytes]:
    stream = pa.input_stream(file, compression=codec)
    while block := stream.read(_BLOCK_BYTES):
        yield block


def _iter_xz_blocks(file: io.BufferedReader) -> Iterator[bytes]:
    """Arrow lacks xz, and `lzma.open` silently stops at the padding between two streams."""
    decompressor, pending = None, b""
    while pending or (pending := file.read(2**16)):
        if decompressor is None and not (pending := pending.lstrip(b"\0")):
            continue
        decompressor = decompressor or lzma.LZMADecompressor()
        yield decompressor.decompress(pending, _BLOCK_BYTES)
        while not (decompressor.eof or decompressor.needs_input):
            yield decompressor.decompress(b"", _BLOCK_BYTES)
        pending, decompressor = decompressor.unused_data, None if decompressor.eof else decompressor
    if decompressor is not None:
        raise EOFError("the xz stream ends early")
