"""CSV and Parquet: columns, irregular files, times and degrees."""

import dataclasses
import datetime
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from wfb_jax.errors import WfbError
from wfb_jax.io.formats import FORMATS
from wfb_jax.io.options import ReadOptions
from wfb_jax.io.read import read_file
from wfb_jax.io.schema import Schema

CLEAN = "track_id,time,x,y\n007,0,1.5,-2\n007,0.5,2.5,-3\nNA,0,10,20\nNA,1,11,21.25\n"
ROWS = [["007", 0, 1.5, -2], ["007", 0.5, 2.5, -3], ["NA", 0, 10, 20], ["NA", 1, 11, 21.25]]
NOON = datetime.datetime(2024, 1, 31, 12, tzinfo=datetime.UTC).timestamp()


def get_rows(result):
    return result.tracks.to_frame().iloc[:, 1:5].to_numpy().tolist()


def make_timed_table(*times, name="time"):
    return f"track_id;{name};x;y\n" + "".join(f"a;{t};{i};0\n" for i, t in enumerate(times))


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.rstrip(),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "   "),
        CLEAN.replace(",", ", "),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("\n", "\n\n  \n") + ",,,\n",
        CLEAN.replace("-", "−"),
        "Tracks of Monday, by Ann\n\n" + CLEAN,
        "sep=,\nwho,when,where,\n" + CLEAN,
        CLEAN.replace("track_id,time,x,y", "Track ID,TIME (s),Pos X [m],pos_y"),
        CLEAN.replace("\n", ",a;b;c\n").replace("y,a;b;c", "y,tags"),
    ],
)
def test_irregular_copies_give_the_same_table(read, text):
    result = read(text)
    assert get_rows(result) == ROWS
    assert result.tracks.coords == ("x", "y")
    assert not result.row_counts


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("track_id,time,x,y\n", "no rows"),
        (CLEAN.encode("utf-16"), "--encoding"),
        (CLEAN.encode("utf-16-le"), "--encoding"),
        (CLEAN.replace("NA", "é").encode("cp1252"), "--encoding"),
        ("Title\n" + CLEAN.replace("\nNA,0,10", "\n\n \nNA,0,ten"), "row 7, column 'x': 'ten'"),
        (CLEAN.replace("2.5,", ""), "row 3 has 3 cells"),
        (CLEAN.replace("2.5", "1e99"), "row 3.*limit"),
        (CLEAN + "Total,1.5,25,36.25\n", "row 6.*totals"),
        (CLEAN.replace("track_id", "who"), "--id-col.*'who'"),
        (CLEAN.replace("time", "when"), "--time-col"),
        (CLEAN.replace("time", "frame"), "--fps"),
        (CLEAN.replace("x,y", "a,b"), "--coord-cols"),
        ("track_id,t,x,y,lon,lat\na,0,1,2,3,4\n", "--coord-cols"),
        ("track_id,trip_id,t,x,y\na,b,0,1,2\na,c,9,7,2\n", "--id-col"),
        ("id,t,x,y\n1,0,1,2\n2,1,1,2\n3,2,1,2\n", "number the rows.*--id-col"),
        ("track_id,t,x,x,y\na,0,1,2,3\n", "twice"),
        ("track_id;t;x;y\na;0;1,234;5\n", "row 2.*--decimal"),
        ("track_id;t;x;y\na;0;1.234,5;5,5\n", "row 2.*decimal comma"),
        ("track_id,t,lon,lat\na,0,10,95\n", "latitude 95"),
        ("id,t,x,y\n" + "".join(f"a,{i // 4},{i},0\n" for i in range(12)), "9 of 12.*--id-col"),
        (make_timed_table("01/02/2024 10:00", "02/02/2024 10:00"), "row 2.*--date-order"),
        (make_timed_table("31/01/24 10:00"), "--date-order"),
        (make_timed_table("13/02/2024", "02/13/2024"), "row 3.*day-first"),
        (make_timed_table("2024-01-31 12:00", "now"), "row 3.*'now'"),
        (make_timed_table("2024-01-31 12:00Z", "2024-01-31 12:01"), "row 3.*time zone"),
        (make_timed_table(1, name="time (weeks)"), "Convert it to days"),
        (make_timed_table(45322.5, 45322.5001), "--time-unit"),
    ],
)
def test_errors_name_the_file_the_row_and_the_flag(read, content, message):
    with pytest.raises(WfbError, match=f"file.csv: .*{message}"):
        read(content)


def test_files_that_cannot_be_read(read, tmp_path, monkeypatch):
    with pytest.raises(WfbError, match=r"absent\.csv: .*No such file"):
        read_file(tmp_path / "absent.csv")
    with pytest.raises(WfbError, match="holds no file"):
        read_file(tmp_path)
    with pytest.raises(WfbError, match="save it as CSV"):
        read(CLEAN, "book.xlsx")
    with pytest.raises(WfbError, match="corrupt"):
        read(CLEAN, "file.parquet")
    with pytest.raises(WfbError, match=r"no column 'who' \(--id-col\)"):
        read(CLEAN, id_col="who")
    monkeypatch.setattr("wfb_jax.io.files.compression.MAX_BYTES", 10)
    with pytest.raises(WfbError, match="limit"):
        read(CLEAN)


def test_flags_resolve_what_the_file_does_not(read):
    assert get_rows(read(CLEAN.encode("utf-16"), encoding="utf-16")) == ROWS
    headerless = CLEAN.split("\n", 1)[1]
    assert get_rows(read(headerless, id_col="1", time_col="2", coord_cols=("3", "4"))) == ROWS
    assert get_rows(read("id;t;x;y\na;0;1,234;5\n", id_col="id", decimal="comma")) == [
        ["a", 0, 1.234, 5]
    ]
    assert read(CLEAN, units="pixels").schema.image


def test_an_invalid_position_is_ignored_in_a_row_without_an_id(read):
    result = read("track_id,t,lon,lat\na,0,10,50\na,1,10,51\n,1,20,101\n")
    assert result.row_counts == {"with an empty cell (left out)": 1}


def test_tables_without_ids(read):
    assert len(read("t,x,y\n0,0,0\n1,1,1\n").tracks.agent_id) == 1
    pair = "t,x,y\n" + "".join(f"{i},{i},0\n{i},{i},50\n" for i in range(9))
    tracks = read(pair, id_col="link").tracks
    assert tracks.pos[:, 1].tolist() == [0] * 9 + [50] * 9
    assert tracks.bounds.tolist() == [0, 9, 18]


@pytest.mark.parametrize(
    ("times", "offset"),
    [
        (("2024-01-31 12:00:00", "2024-01-31T12:01:00"), None),
        (("31.01.2024 12:00", "31.01.2024 12:01"), None),
        (("1/31/2024 12:00:00 PM", "1/31/2024 12:01:00 PM"), None),
        (("2024/01/31 12:00", "31 Jan 2024 12:01"), None),
        (("20240131120000", "20240131120100"), None),
        (("2024-01-31T12:00:00Z", "2024-01-31T12:01:00Z"), 0),
        (("2024-01-31 14:00:00+02:00", "2024-01-31 14:01:00+02:00"), 2),
        (("31/01/2024 07:00 -0500", "31/01/2024 07:01 -0500"), -5),
        (("2024-01-31 13:00:00+01:00", "2024-01-31 14:01:00+02:00"), 0),
    ],
)
def test_dates(read, times, offset):
    result = read(make_timed_table(*times))
    assert result.tracks.t.tolist() == [NOON, NOON + 60]
    back = result.time_format.from_seconds(result.tracks.t)[0]
    assert back.utcoffset() == (None if offset is None else datetime.timedelta(hours=offset))


@pytest.mark.parametrize(
    ("name", "value", "options", "seconds"),
    [
        ("timestamp", 1_706_702_400_000, {}, NOON),
        ("timestamp", 1_706_702_400, {}, NOON),
        ("time_ms", 1500, {}, 1.5),
        ("timems", 1500, {}, 1.5),
        ("Time (min)", 2, {}, 120),
        ("time", 2, {"time_unit": "h"}, 7200),
        ("frame", 7, {"fps": 25.0}, 0.28),
    ],
)
def test_numeric_times_are_restored_to_their_own_unit(read, name, value, options, seconds):
    result = read(make_timed_table(value, name=name), **options)
    assert result.tracks.t[0] == pytest.approx(seconds, abs=1e-9)
    assert result.time_format.from_seconds(result.tracks.t).tolist() == [value]


def test_times_of_day(read):
    assert read(make_timed_table("01:00:02.5")).tracks.t.tolist() == [3602.5]
    assert read("track_id,date,time,x,y\na,2024-01-31,12:00:00,0,0\n").tracks.t.tolist() == [NOON]


def test_resolved_options_read_a_file_that_is_ambiguous_alone(read, write_file):
    header = "id;vehicle_id;trip_id;time;X;Y\n"
    lines = [f"{i};v;t{i // 9};31/01/2024 12:00:{i:02};116,39{i:02};39,9\n" for i in range(18)]
    first = read(header + "".join(lines), units="degrees")
    assert list(first.tracks.agent_id) == ["t0", "t1"]
    assert (first.tracks.coords, first.schema.units) == (("lon", "lat"), "degrees")
    assert "id trip_id (not vehicle_id, id" in first.format_summary()

    small = write_file(header + "1;v;t9;01/02/2024 12:00:00;116,391;39,901\n")
    with pytest.raises(WfbError):
        read_file(small)
    stored = Schema.from_dict(json.loads(json.dumps(first.schema.to_dict())))
    assert stored == first.schema
    second = read_file(small, schema=stored)
    assert get_rows(second) == [["t9", NOON + 86400, 116.391, 39.901]]
    assert second.tracks.coords == ("lon", "lat")
    assert read(header + "".join(lines), units="metres").tracks.coords == ("x", "y")


def test_walkers_with_dates_are_not_degrees(read):
    text = "track_id,t,x,y\n" + "".join(f"a,{NOON + i},{50 + i},40\n" for i in range(9))
    assert read(text).tracks.coords == ("x", "y")


def test_summary_counts_irregular_rows(read):
    steady = "".join(f"b,{t},0,0\n" for t in [*range(9), 9000])
    result = read("track_id,t,x,y\na,1,2,2\na,0,0,0\na,0,0,0\na,1,4,4\na,2,n/a,1\n" + steady)
    assert get_rows(result)[:2] == [["a", 0, 0, 0], ["a", 1, 3, 3]]
    for part in ("12 rows in 2 tracks", "1 pause", "1 row repeated", "1 row with an empty cell"):
        assert part in result.format_summary()


def test_parquet_keeps_its_types(tmp_path):
    times = pd.date_range("2024-01-31 13:00", periods=2, freq="s", tz="Europe/Paris")
    table = {"unique_id": [2**60 + 1] * 2, "ds": times, "lat": np.float32([1, 2]), "lon": [3, 4]}
    pd.DataFrame(table).to_parquet(tmp_path / "a.parquet")
    result = read_file(tmp_path / "a.parquet")
    assert get_rows(result) == [[str(2**60 + 1), NOON, 3, 1], [str(2**60 + 1), NOON + 1, 4, 2]]
    assert list(result.time_format.from_seconds(result.tracks.t)) == list(times)


def test_a_directory_is_a_source_per_file(write_file, tmp_path):
    write_file(make_timed_table("31/01/2024 12:00", "31/01/2024 12:01"), "b/day.csv")
    write_file(make_timed_table("01/02/2024 12:00"), "a.csv")
    write_file("About these files", "README.txt")
    tracks = read_file(tmp_path).tracks
    assert list(tracks.source) == ["a", "b/day"]
    assert tracks.t.tolist() == [NOON + 86400, NOON, NOON + 60]
    write_file(make_timed_table(5), "c.csv")
    with pytest.raises(WfbError, match="different kinds of time"):
        read_file(tmp_path)


@pytest.mark.parametrize(
    "options",
    [
        {"fps": 0.0},
        {"units": "cubits"},
        {"time_zone": "Mars/Olympus"},
        {"encoding": "x"},
        {"fps": 1.0, "time_unit": "s"},
    ],
)
def test_bad_options(options):
    with pytest.raises(WfbError, match="--"):
        ReadOptions(**options)


def test_help_lists_every_format_without_importing_pandas():
    assert all(name in dataclasses.fields(ReadOptions)[0].metadata["help"] for name in FORMATS)
    code = "import sys, wfb_jax.io.options; assert not {'numpy', 'pandas'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_an_accent_in_two_code_points_is_the_same_id(read):
    assert list(read("track_id,t,x,y\nZo\u00e9,0,0,0\nZoe\u0301,1,1,0\n").tracks.agent_id) == [
        "Zoé"
    ]
