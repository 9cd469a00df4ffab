import contextlib
import resource

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from wfb_jax.errors import WfbError
from wfb_jax.io.read import read_file
from wfb_jax.io.write import write_table
from wfb_jax.tracks.table import from_table

SUFFIXES = [".csv", ".tsv", ".parquet"]
FORMULA_IDS = ["=1", "'=1", "''=1", "-1", "'-1", "'a", "total"]


def make_track_table(ids, coords=("x", "y"), sources=("", "b")):
    index = pd.MultiIndex.from_product([sources, ids, [45000.01, 45000.02]])
    table = index.to_frame(index=False, name=["source", "agent_id", "t"])
    table[list(coords)] = np.random.default_rng(0).normal(size=(len(table), len(coords)))
    return from_table(table).to_frame()


def assert_reads_back(table, path):
    write_table(table, path)
    read_back = read_file(path).tracks.to_frame()
    # pandas 2.2 has two types of text.
    pd.testing.assert_frame_equal(read_back, table, check_exact=True, check_dtype=False)


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize(
    "coords", [("x", "y", "z"), ("x1", "y1", "x2", "y2"), ("lat", "lon"), ("depth",)]
)
def test_a_track_table_reads_back_identical(tmp_path, suffix, coords):
    assert_reads_back(make_track_table(["007", "7", "7.0", "NA"], coords), tmp_path / f"a{suffix}")


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    suffix=st.sampled_from(SUFFIXES),
    ids=st.lists(st.text("'=+-@\t\r\n ,;\"1aé", min_size=1, max_size=4), min_size=1, unique=True),
)
@example(suffix=".csv", ids=FORMULA_IDS)
@example(suffix=".tsv", ids=FORMULA_IDS)
@example(suffix=".parquet", ids=FORMULA_IDS)
def test_any_id_reads_back(tmp_path, suffix, ids):
    assert_reads_back(make_track_table(ids, sources=ids[:1]), tmp_path / f"a{suffix}")


def test_only_formulas_are_escaped(tmp_path):
    write_table(pd.DataFrame({"id": ["=A1", "@b", "-1", "007"], "x": -1.5}), tmp_path / "a.csv")
    assert (tmp_path / "a.csv").read_text() == "id,x\n'=A1,-1.5\n'@b,-1.5\n-1,-1.5\n007,-1.5\n"


@pytest.mark.parametrize(
    "times",
    [
        pd.to_datetime(["2024-01-31 12:00:00.25"]),
        pd.to_datetime(["2024-01-31 12:00:00+05:30"]),
        pd.to_datetime(["2024-01-31 12:00:00"]).tz_localize("Europe/Paris"),
        pd.to_timedelta(["01:02:03.5"]),
    ],
)
def test_times_are_written_as_times(tmp_path, times):
    write_table(pd.DataFrame({"agent_id": "a", "t": times, "x": 0, "y": 0}), tmp_path / "a.csv")
    result = read_file(tmp_path / "a.csv")
    assert result.time_format.from_seconds(result.tracks.t)[0] == times[0]


def test_a_failed_write_leaves_the_old_file(write_file, tmp_path, monkeypatch):
    def raise_disk_full(*arguments):
        raise OSError(28, "No space left on device")

    path = write_file("old")
    monkeypatch.setattr("pyarrow.csv.write_csv", raise_disk_full)
    with pytest.raises(OSError, match=r"No space.*file\.csv"):
        write_table(make_track_table(["a"]), path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
    with pytest.raises(WfbError, match=r"\.parquet"):
        write_table(make_track_table(["a"]), tmp_path / "a.xlsx")


def test_a_named_index_empty_cells_and_whole_seconds_are_written_plainly(tmp_path):
    times = pd.to_datetime(["2024-01-31 12:00", None])
    table = pd.DataFrame({"t": times, "class": ["bus", None], "radius": [np.inf, np.nan]})
    write_table(table.set_axis(pd.Index(["a", "all"], name="group")), tmp_path / "a.csv")
    expected = "group,t,class,radius\na,2024-01-31 12:00:00,bus,inf\nall,,,\n"
    assert (tmp_path / "a.csv").read_text() == expected


@contextlib.contextmanager
def limit_file_size(byte_count):
    """Makes writes fail past `byte_count`. Python ignores the signal SIGXFSZ."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (byte_count, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize("suffix", [*SUFFIXES, ".geojson", ".gpkg"])
def test_a_file_size_limit_is_an_error_and_keeps_the_old_file(tmp_path, make_fleet, suffix):
    if suffix not in SUFFIXES:
        pytest.importorskip("pyogrio")
    table = make_fleet(4, 100).rename(columns={"mmsi": "agent_id", "timestamp": "t"})
    write_table(table, path := tmp_path / f"a{suffix}")
    content = path.read_bytes()
    for limit in (len(content) - 1, len(content) - 600, *range(0, len(content), len(content) // 9)):
        with pytest.raises((OSError, WfbError), match=r"a\.\w+"), limit_file_size(limit):
            write_table(table, path)
        assert [file.read_bytes() for file in tmp_path.iterdir()] == [content]
