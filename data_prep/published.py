"""Loads the files of a public dataset from WFB_DATA_DIR, or downloads and verifies them."""

import contextlib
import dataclasses
import hashlib
import os
import re
import tarfile
import warnings
import zlib
from collections.abc import Iterator
from pathlib import Path

from wfb_jax.errors import WfbError
from wfb_jax.files import get_cache_directory, write_atomically

GITHUB = "https://raw.githubusercontent.com"
MAX_MEMBERS = 20_000
MAX_MEMBER_BYTES = 256 * 2**20
MAX_TOTAL_BYTES = 2 * 2**30
_DOWNLOAD_TIMEOUT_SECONDS = 30


@dataclasses.dataclass(frozen=True)
class PublishedFiles:
    """The location and the expected checksum of a dataset's files.

    Attributes:
      local_patterns: glob patterns of the dataset's archive or directory in a data directory.
      urls: the URL of each download, by its path in a data directory.
      file_pattern: a regular expression for the end of the path of each file that is read.
      checksum: `compute_checksum` of those files. GitHub does not keep an archive's bytes stable.
    """

    local_patterns: tuple[str, ...]
    urls: dict[str, str]
    file_pattern: str
    checksum: str

    @classmethod
    def from_urls(cls, directory: str, urls: dict[str, str], checksum: str) -> "PublishedFiles":
        """Describes files that are no archives. `urls` is keyed by their paths in `directory`."""
        paths = {f"{directory}/{name}": url for name, url in urls.items()}
        return cls((directory,), paths, "|".join(map(re.escape, urls)), checksum)


def read_files(published: PublishedFiles) -> dict[str, bytes]:
    """Returns the content of each file by name. Warns if files in WFB_DATA_DIR were modified."""
    directory = os.environ.get("WFB_DATA_DIR")
    if not directory:
        return _download_files(published)
    root = Path(directory).expanduser()
    paths = [path for pattern in published.local_patterns for path in sorted(root.glob(pattern))]
    files = dict(iter_members(paths[0], published.file_pattern)) if paths else {}
    if not files:
        raise WfbError(
            f"WFB_DATA_DIR is {directory}, which contains no {published.local_patterns[0]} with "
            "the dataset's files. Add it, or unset WFB_DATA_DIR to download them."
        )
    if compute_checksum(files) != published.checksum:
        message = f"{paths[0]} differs from the published dataset; results will differ."
        warnings.warn(message, stacklevel=2)
    return files


def compute_checksum(files: dict[str, bytes]) -> str:
    """Returns one SHA-256 digest of the names and contents of `files`."""
    lines = (f"{hashlib.sha256(files[name]).hexdigest()}  {name}\n" for name in sorted(files))
    return hashlib.sha256("".join(lines).encode()).hexdigest()


def iter_members(path: Path, file_pattern: str) -> Iterator[tuple[str, bytes]]:
    """Yields the name and content of the matching files in a directory or a .tar.gz archive."""
    pattern = re.compile(f"(?:^|/)({file_pattern})$")
    if path.is_dir():
        for file in sorted(path.rglob("*")):
            if match := pattern.search(file.as_posix()):
                yield match[1], file.read_bytes()
        return
    try:
        with tarfile.open(path, "r:gz") as archive:
            total = 0
            for count, member in enumerate(archive, 1):
                total += member.size
                if count > MAX_MEMBERS or member.size > MAX_MEMBER_BYTES or total > MAX_TOTAL_BYTES:
                    raise WfbError(
                        f"{path} exceeds the limits for an archive: {MAX_MEMBERS:,} files, "
                        f"{MAX_MEMBER_BYTES >> 20} MiB each, {MAX_TOTAL_BYTES >> 30} GiB total."
                    )
                match = pattern.search(member.name)
                if match and member.isfile() and (content := archive.extractfile(member)):
                    yield match[1], content.read()
            # gzip verifies its checksum only at the end of the stream, after the last member.
            archive.fileobj.read(2**20)
    except (tarfile.TarError, EOFError, zlib.error, OSError) as error:
        raise WfbError(f"{path} is corrupt or truncated ({error}). Download it again.") from error


def _download_files(published: PublishedFiles) -> dict[str, bytes]:
    directory = get_cache_directory() / "downloads"
    if files := _read_verified_files(published, directory):
        return files

    import pooch  # slow to import

    name, url = next(iter(published.urls.items()))
    others = ", with the other files beside it," if len(published.urls) > 1 else ""
    remedy = f"save {url} as DIRECTORY/{name}{others} and set WFB_DATA_DIR=DIRECTORY."
    download = pooch.HTTPDownloader(progressbar=True, timeout=_DOWNLOAD_TIMEOUT_SECONDS)
    for name, url in published.urls.items():
        try:
            with write_atomically(directory / name) as temporary_path:
                download(url, str(temporary_path), None)
        except OSError as error:  # the base class of the exceptions of `requests`
            raise WfbError(
                f"Could not download {url} to {directory} ({error.strerror}). Check the connection "
                f"and the disk, or {remedy} The dataset `simulated` needs no download."
            ) from error
    if files := _read_verified_files(published, directory):
        return files
    path = directory / published.local_patterns[0]
    raise WfbError(f"The download in {path} does not match its checksum. Try again, or {remedy}")


def _read_verified_files(published: PublishedFiles, directory: Path) -> dict[str, bytes] | None:
    """Returns None if the files are absent or corrupt."""
    with contextlib.suppress(WfbError):
        files = dict(iter_members(directory / published.local_patterns[0], published.file_pattern))
        if compute_checksum(files) == published.checksum:
            return files
    return None
