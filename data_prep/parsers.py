"""Parsers of the public track datasets. Each takes file contents by name and returns Tracks."""

import io
import itertools
from typing import Any

import numpy as np
import pandas as pd

from wfb_jax.tracks.table import Tracks, from_table
from wfb_jax.tracks.times import DAY, to_seconds

_ETH_UCY_FPS = 25.0  # the benchmarks count ten frames as 0.4 s in every scene
_DANCETRACK_FPS = 20.0
_VOYAGE_HEADER_CELL_COUNT = 11  # the rest of a line repeats id, time, longitude, latitude


def parse_eth_ucy(files: dict[str, bytes]) -> Tracks:
    """Returns pedestrians in metres, with one source per scene."""
    scenes, (frame, ids, x, y) = _read_numbers(files, column_count=4, delimiter=None)
    return _build_tracks(scenes, ids.astype(int), frame / _ETH_UCY_FPS, x=x, y=y)


def parse_dancetrack(files: dict[str, bytes]) -> Tracks:
    """Returns box centres in pixels, with one source per clip."""
    clips, (frame, ids, left, top, width, height) = _read_numbers(files, 6, delimiter=",")
    x, y = left + width / 2, top + height / 2
    return _build_tracks(clips, ids.astype(int), frame / _DANCETRACK_FPS, x=x, y=y)


def parse_harbour(files: dict[str, bytes]) -> Tracks:
    """Returns one track per vessel, over all its voyages, in Unix time."""
    (content,) = files.values()
    lines = content.decode().splitlines()
    voyages = (line.split(",")[_VOYAGE_HEADER_CELL_COUNT:] for line in lines)
    cells = np.array(list(itertools.chain.from_iterable(voyages)), object)
    vessel, time, lon, lat = cells.reshape(-1, 4).T
    return _build_tracks("harbour", vessel, to_seconds(pd.Series(time))[0], lon=lon, lat=lat)


def parse_vehicles(files: dict[str, bytes]) -> Tracks:
    """Returns trucks and school buses in metres east and north."""
    return _parse_geolet("vehicles", files, seconds_per_unit=1.0, metres_per_unit=1.0)


def parse_animals(files: dict[str, bytes]) -> Tracks:
    """Returns elk, deer and cattle. The file states no units; hours and 100 km are assumed."""
    return _parse_geolet("animals", files, seconds_per_unit=3600.0, metres_per_unit=1e5)


def parse_storms(files: dict[str, bytes]) -> Tracks:
    """Returns one track per storm name and year, such as `Amy-1975`, in Unix time."""
    rows = _read_single_table(files)
    t = to_seconds(pd.to_datetime(rows[["year", "month", "day", "hour"]]))[0]
    ids = rows["name"] + "-" + rows["year"].astype(str)
    return _build_tracks("storms", ids, t, lon=rows["long"], lat=rows["lat"])


def parse_aircraft(files: dict[str, bytes]) -> Tracks:
    """Returns each position once, at the Unix time of its measurement (`lastposupdate`)."""
    rows = _read_single_table(files, dtype={"icao24": str})
    t = rows["lastposupdate"].to_numpy(float)
    return _build_tracks("aircraft", rows["icao24"], t, lon=rows["lon"], lat=rows["lat"])


def _parse_geolet(
    name: str, files: dict[str, bytes], *, seconds_per_unit: float, metres_per_unit: float
) -> Tracks:
    """Parses `tid,class,t,c1,c2`, where t starts at 0 in each track and c1 is the northing.

    The tracks share a map, so they have one source. They share no time origin, so they are
    shifted apart in time: simultaneous tracks of one source would count as neighbours.
    """
    rows = _read_single_table(files, compression="zip")
    elapsed = rows["t"].to_numpy(float) * seconds_per_unit
    start_interval = DAY * (np.ceil(elapsed.max() / DAY) + 1)
    t = elapsed + start_interval * rows["tid"].factorize(sort=True)[0]
    x, y = rows["c2"] * metres_per_unit, rows["c1"] * metres_per_unit
    return _build_tracks(name, rows["tid"], t, x=x, y=y)


def _read_numbers(
    files: dict[str, bytes], column_count: int, delimiter: str | None
) -> tuple[np.ndarray, np.ndarray]:
    """Returns each row's source, which is the first word of its file's path, and the columns."""
    tables = [
        np.loadtxt(io.BytesIO(content), delimiter=delimiter, usecols=range(column_count), ndmin=2)
        for content in files.values()
    ]
    sources = [name.partition("/")[0].removesuffix(".txt") for name in files]
    return np.repeat(sources, list(map(len, tables))), np.concatenate(tables).T


def _read_single_table(files: dict[str, bytes], **options: Any) -> pd.DataFrame:
    (content,) = files.values()
    return pd.read_csv(io.BytesIO(content), **options)


def _build_tracks(source: Any, ids: Any, t: Any, **coordinates: Any) -> Tracks:
    table = pd.DataFrame({"source": source, "agent_id": ids, "t": t, **coordinates})
    return from_table(table.astype({"source": str, "agent_id": str}))
