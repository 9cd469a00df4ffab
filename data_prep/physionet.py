"""The intensive care records of the PhysioNet/Computing in Cardiology Challenge 2012.

The data is by Silva, Moody, Mark and Celi, and is open access with credit.
"""

import io
from pathlib import PurePosixPath
from typing import NamedTuple

import numpy as np
import pandas as pd

from data_prep.published import PublishedFiles, read_files

_BASE_URL = "https://physionet.org/files/challenge-2012/1.0.0"
_RECORD_CHECKSUMS = {
    "a": "9522c1a728116ed24ea0cf65a4237abe4dbcdf9c9f8d9fe9712e180fcf88bf8e",
    "b": "703e7b83060192492498fb05880bd882f868e713ff3406ebc19c8949cfb8a053",
    "c": "e24b1660cb1ee052987b17bc16677e7b171440f067eaf3f437000bb71385edc9",
}
_RECORDS = [
    PublishedFiles(
        local_patterns=(f"physionet/set-{part}.tar.gz", f"physionet/set-{part}"),
        urls={f"physionet/set-{part}.tar.gz": f"{_BASE_URL}/set-{part}.tar.gz"},
        file_pattern=r"\d+\.txt",
        checksum=checksum,
    )
    for part, checksum in _RECORD_CHECKSUMS.items()
]
_OUTCOMES = PublishedFiles.from_urls(
    "physionet",
    {f"Outcomes-{part}.txt": f"{_BASE_URL}/Outcomes-{part}.txt" for part in "abc"},
    "e10e83ed20340b26e35d023fc08f90a7738fb2b1207338b44531ceb095ba04b8",
)
# Recorded at admission, where −1 means unknown. Weight is also measured later.
_DESCRIPTORS = ("Age", "Gender", "Height", "ICUType", "Weight")
_UNKNOWN_VALUE = -1
OBSERVATION_HOURS = 48.0


class ClinicalRecords(NamedTuple):
    """A long table of readings, and the label of each stay.

    Attributes:
      readings: the columns `id`, `time` (hours since admission), `variable` and `value`, sorted by
        `id` and `time`.
      labels: 1 for a death in hospital and 0 otherwise, indexed by sorted `id`.
    """

    readings: pd.DataFrame
    labels: pd.Series


def load_physionet() -> ClinicalRecords:
    """Loads the three sets from WFB_DATA_DIR/physionet, or downloads them (20 MB)."""
    files = {name: content for part in _RECORDS for name, content in read_files(part).items()}
    return parse_records(files, list(read_files(_OUTCOMES).values()))


def parse_records(record_files: dict[str, bytes], outcome_files: list[bytes]) -> ClinicalRecords:
    """Parses the challenge's files. Stays with nothing but admission descriptors are dropped."""
    lines = [content.splitlines()[1:] for content in record_files.values()]
    ids = [int(PurePosixPath(name).stem) for name in record_files]
    table = pd.read_csv(
        io.BytesIO(b"\n".join(b"\n".join(record) for record in lines)),
        names=["clock", "variable", "value"],
        dtype={"clock": "category", "variable": "category", "value": float},
        skip_blank_lines=False,
    )
    table["id"] = np.repeat(ids, [len(record) for record in lines])
    table["time"] = table["clock"].map(_parse_hours, na_action="ignore").astype(float)
    table = table.dropna()
    table = table[(table["variable"] != "RecordID") & (table["value"] != _UNKNOWN_VALUE)]

    is_descriptor = table["variable"].isin(_DESCRIPTORS) & (table["time"] == 0)
    kept_ids = np.unique(table["id"][~is_descriptor])
    table = table[table["id"].isin(kept_ids)].sort_values(["id", "time"], kind="stable")
    table["variable"] = table["variable"].cat.remove_unused_categories()
    outcomes = pd.concat(pd.read_csv(io.BytesIO(content)) for content in outcome_files)
    labels = outcomes.set_index("RecordID")["In-hospital_death"].loc[kept_ids]
    readings = table[["id", "time", "variable", "value"]].reset_index(drop=True)
    return ClinicalRecords(readings, labels.rename_axis("id").rename("label"))


def _parse_hours(clock: str) -> float:
    hours, minutes = clock.split(":")
    return int(hours) + int(minutes) / 60
