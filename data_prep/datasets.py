"""The registry of named datasets, and `load_dataset`, which also accepts any track file."""

import dataclasses
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from data_prep import catalog, jaad, parsers
from data_prep.published import PublishedFiles, compute_checksum, read_files
from wfb_jax.errors import WfbError
from wfb_jax.io.options import ReadOptions
from wfb_jax.io.read import read_file
from wfb_jax.tracks.simulation import simulate_pedestrians
from wfb_jax.tracks.table import Tracks, drop_copied_rows


@dataclasses.dataclass(frozen=True)
class Dataset:
    """Tracks, and the facts that a report must state about them.

    Attributes:
      summary: for a user's file, the reader's summary line.
      is_modified: whether the files of a named dataset differ from the published ones.
    """

    name: str
    tracks: Tracks
    units: str
    simulated: bool = False
    summary: str = ""
    is_modified: bool = False

    @property
    def label(self) -> str:
        """The name for tables and figures. It identifies simulated and modified data."""
        if self.simulated:
            return "simulated walkers (simulated data)"
        suffix = " (files differ from the published ones)" if self.is_modified else ""
        return self.name + suffix


class DatasetSpec(NamedTuple):
    """How to build a named dataset. `files` is None for simulated data."""

    files: PublishedFiles | None
    parse: Callable[[dict[str, bytes]], Tracks]
    units: str


DATASETS = {
    "simulated": DatasetSpec(None, lambda files: simulate_pedestrians(), "metres"),
    "jaad": DatasetSpec(catalog.JAAD, jaad.parse_centres, "image fractions"),
    "jaad_linked": DatasetSpec(catalog.JAAD, jaad.parse_linked_centres, "image fractions"),
    "eth_ucy": DatasetSpec(catalog.ETH_UCY, parsers.parse_eth_ucy, "metres"),
    "dancetrack": DatasetSpec(catalog.DANCETRACK, parsers.parse_dancetrack, "pixels"),
    "harbour": DatasetSpec(catalog.HARBOUR, parsers.parse_harbour, "degrees"),
    "vehicles": DatasetSpec(catalog.VEHICLES, parsers.parse_vehicles, "metres"),
    "storms": DatasetSpec(catalog.STORMS, parsers.parse_storms, "degrees"),
    "animals": DatasetSpec(catalog.ANIMALS, parsers.parse_animals, "metres"),
    "aircraft": DatasetSpec(catalog.AIRCRAFT, parsers.parse_aircraft, "degrees"),
}


def load_dataset(name: str, options: ReadOptions | None = None) -> Dataset:
    """Loads a named dataset, or reads the file or directory at the path `name` with `options`."""
    if name not in DATASETS:
        return _load_user_dataset(name, options or ReadOptions())
    published, parse, units = DATASETS[name]
    if published is None:
        return Dataset(name, parse({}), units, simulated=True)
    files = read_files(published)
    try:
        tracks = parse(files)
    except (ValueError, KeyError, zipfile.BadZipFile) as error:
        raise WfbError(f"A file of {name} is corrupt ({error}). Download it again.") from error
    return Dataset(name, tracks, units, is_modified=compute_checksum(files) != published.checksum)


def load_jaad_boxes() -> tuple[Tracks, dict[str, list[str]]]:
    """Returns the tracks of JAAD's box benchmark, and the clips of its default split."""
    files = read_files(catalog.JAAD)
    return jaad.parse_corners(files), jaad.parse_splits(files)


def _load_user_dataset(path: str, options: ReadOptions) -> Dataset:
    if not Path(path).expanduser().exists():
        raise WfbError(
            f"Unknown dataset {path!r}. Choose from: {', '.join(DATASETS)}, "
            "or give the path of a track file."
        )
    result = read_file(path, options)
    tracks = drop_copied_rows(result.tracks)  # copies would leak across a split
    return Dataset(path, tracks, result.schema.units, summary=result.format_summary())
