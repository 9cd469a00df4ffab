import numpy as np
import pandas as pd
import pytest

from wfb_jax.io.options import ReadOptions
from wfb_jax.io.read import read_file


@pytest.fixture
def write_file(tmp_path):
    """Writes text, bytes or a DataFrame to a file of the given name."""

    def write_file(content, name="file.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        content = content.to_csv(index=False) if isinstance(content, pd.DataFrame) else content
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write_file


@pytest.fixture
def read(write_file):
    """Reads the given content as a file."""
    return lambda content, name="file.csv", **options: read_file(
        write_file(content, name), ReadOptions(**options)
    )


@pytest.fixture(scope="session")
def make_fleet():
    """Returns a table of vessels on gentle curves, 20 s between rows, in time order."""

    def make_fleet(vessel_count=3, row_count=15, stagger_seconds=0):
        step, vessel = np.divmod(np.arange(vessel_count * row_count), vessel_count)
        seconds = pd.to_timedelta(20 * step + stagger_seconds * vessel, unit="s")
        return pd.DataFrame(
            {
                "mmsi": 211_000_000 + vessel,
                "timestamp": pd.Timestamp("2023-07-09 08:00") + seconds,
                "lon": 9.5 + 0.2 * vessel + 0.001 * step + 1e-5 * step**2,
                "lat": 54.5 + 0.1 * (vessel % 4) + 0.0004 * step,
            }
        )

    return make_fleet
