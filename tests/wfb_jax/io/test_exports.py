"""Exports of real programs, and the facts that files state about their rows and units."""

import json
import lzma
import sqlite3
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyproj
import pytest

import wfb_jax as wfb
from wfb_jax.io.read import read_dataframe, read_file, read_plain_table
from wfb_jax.io.schema import Schema
from wfb_jax.io.values import read_value_table
from wfb_jax.tracks.times import parse_duration

START = pd.Timestamp("2023-07-09 08:00Z").timestamp()


def get_size(result):
    return len(result.tracks.t), len(result.tracks.agent_id)


def insert_lines(frame, index, *lines):
    rows = frame.to_csv(index=False).splitlines()
    return "\n".join([*rows[:index], *lines, *rows[index:], ""])


@pytest.mark.parametrize("read_as", ["file", "DataFrame"])
def test_compact_hours_are_dates(read, read_as):
    frame = pd.DataFrame({"id": 1, "time": [2019093018, 2019100100], "lon": [-50, -51], "lat": 20})
    result = read(frame) if read_as == "file" else read_dataframe(frame)
    assert result.tracks.compute_intervals().tolist() == [6 * 3600]
    assert read(frame.assign(time=[2019093018, 2019093078])).time_format.kind == "number"


@pytest.mark.parametrize("options", [{}, {"time_col": "year,month,day,hour"}])
def test_a_date_in_several_columns(read, options):
    dates = pd.date_range("2011-08-31", periods=8, freq="6h")
    season = pd.DataFrame({"month": dates.month, "day": dates.day, "hour": dates.hour})
    season = season.assign(name="Ada", lat=20 + season.index / 2, long=-60.0 - season.index)
    result = read(pd.concat([season.assign(year=2011), season.assign(year=2017)]), **options)
    assert list(result.tracks.agent_id) == ["Ada-2011", "Ada-2017"]
    assert result.tracks.t[:8].tolist() == [date.timestamp() for date in dates]
    with pytest.raises(wfb.WfbError, match=r"row 2.*no valid date"):
        read(season.assign(year=2011, month=9), **options)


@pytest.mark.parametrize(
    ("name", "pattern"), [("tracked_at", "%Y-%m-%d %H:%M:%S+00:00"), ("time", "%Y-%jT%H:%M:%S")]
)
def test_other_names_and_forms_of_dates(read, make_fleet, name, pattern):
    frame = make_fleet()
    result = read(frame.assign(**{name: frame.pop("timestamp").dt.strftime(pattern)}))
    assert (get_size(result), result.tracks.t[0]) == ((45, 3), START)


@pytest.mark.parametrize("delimiter", [",", "\t"])
@pytest.mark.parametrize("rows", [[3], [3, 30], [3, 4]])
@pytest.mark.parametrize("column_index", [1, 4])
def test_a_stray_quote_is_refused_with_its_line(read, make_fleet, delimiter, rows, column_index):
    frame = make_fleet()
    frame.insert(column_index, "remark", np.where(frame.index.isin(rows), "QUOTE", "ok"))
    with pytest.raises(wfb.WfbError, match="line 5 opens a quote"):
        read(frame.to_csv(index=False, sep=delimiter).replace("QUOTE", '"'))


def test_quoted_line_breaks_and_inch_marks_are_kept(read, make_fleet):
    frame = make_fleet().assign(remark="two\nlines, quoted", size="INCHES")
    assert get_size(read(frame.to_csv(index=False).replace("INCHES", '5" hull'))) == (45, 3)


@pytest.mark.parametrize(
    ("name", "valid", "invalid"),
    [("visible", "TRUE", "FALSE"), ("manually-marked-outlier", "", "true"), ("is_outlier", 0, 1)],
)
def test_rows_marked_invalid_are_counted(read, make_fleet, name, valid, invalid):
    frame = make_fleet().assign(**{name: [invalid] * 2 + [valid] * 43})
    assert read(frame).row_counts == {f"marked invalid by {name} (left out)": 2}
    assert get_size(read(frame, keep_cols=name)) == (45, 3)


def test_commented_rows_are_counted_but_a_hash_may_start_an_id(read, make_fleet):
    frame = make_fleet().replace({211_000_002: "#7"})
    lines = ("# 211000000,2023-07-09 09:00:00,1,1", "#211000001,2023-07-09 09:00:00,1,1", "# note")
    result = read(insert_lines(frame, 9, *lines))
    assert list(result.tracks.agent_id) == ["#7", "211000000", "211000001"]
    assert result.row_counts == {"commented out (left out)": 3}


def test_zero_degrees_is_judged_for_each_track(read, make_fleet):
    frame = make_fleet(2)
    frame.loc[frame["mmsi"] == 211_000_001, ["lon", "lat"]] = np.outer(range(-7, 8), [0.01, 0.01])
    frame.loc[[10, 28], ["lon", "lat"]] = 0.0
    result = read(frame)
    assert np.diff(result.tracks.bounds).tolist() == [13, 15]
    assert result.row_counts == {"marked as missing (left out)": 2}


def test_x_and_y_stay_planar_with_a_hint(read, make_fleet):
    frame = make_fleet().rename(columns={"lon": "x", "lat": "y"})
    assert read(frame).schema.degrees is None
    assert "--units degrees" in read(frame).format_summary()
    assert read(frame, units="degrees").schema.degrees == (0, 1)
    assert "--units degrees" not in read(frame.eval("x = x * 1000")).format_summary()
    with pytest.warns(UserWarning, match='units="degrees"'):
        assert read_dataframe(frame).schema.degrees is None


def test_a_model_of_guessed_degrees_keeps_reading_degrees(write_file, make_fleet):
    frame = make_fleet().rename(columns={"lon": "X", "lat": "Y"})
    options = {"id_col": "mmsi", "time_col": "timestamp", "coord_cols": ["X", "Y"]}
    fields = {"coords": ["lon", "lat"], "units": "degrees", "time_kind": "date", "interval": 20.0}
    version_2 = Schema.from_dict({**fields, "options": options, "unused_columns": []})
    columns = {"id": "agent_id", "time": "t", "coords": ["lon", "lat"], "source": "source"}
    notes = {"read": options | {"link_gate": None}, "units": "degrees"}
    for schema in (version_2, Schema.from_version_1(columns, notes, boxes=False)[0]):
        assert read_file(write_file(frame), schema=schema).tracks.degrees == (0, 1)
        assert read_dataframe(frame, schema=schema).schema.error_units == "metres"


def test_a_point_beside_a_size_is_a_box_on_request(read):
    frame = pd.DataFrame({"id": 1, "t": [0, 1], "x": [10, 12], "y": 5, "width": 4, "height": 2})
    assert read(frame).tracks.pos[0].tolist() == [10, 5]
    assert "--boxes centres" in read(frame).format_summary()
    assert read(frame, boxes="centres").tracks.pos[0].tolist() == [12, 6]
    assert read(frame, boxes="corners").tracks.pos[0].tolist() == [10, 5, 14, 7]


def test_corner_columns_are_boxes(read, write_file):
    text = "x_min,y_min,x_max,y_max,tracker_id,frame_index\n1,2,5,8,3,0\n2,2,6,8,3,1\n"
    result = read(text, fps=5)
    assert (result.schema.boxes, result.tracks.pos[1].tolist()) == (True, [2, 2, 6, 8])
    centres = read(text, fps=5, boxes="centres")
    assert read_file(write_file(text), schema=centres.schema).tracks.pos[1].tolist() == [4, 5]


@pytest.mark.parametrize(("date", "seconds"), [("20190930", ""), ("2019-09-30", "00")])
def test_a_compact_time_beside_its_date(read, date, seconds):
    text = f"id,date,time,x,y\na,{date},0600{seconds},0,0\na,{date},1230{seconds},1,0\n"
    assert read(text).tracks.compute_intervals().tolist() == [6.5 * 3600]


def test_words_below_the_header_are_an_error_unless_they_are_units(read):
    with pytest.raises(wfb.WfbError, match="row 2"):
        read("id,t,x,y\na,zero,one,2\na,1,1,2\n")


def test_a_row_of_units(read, make_fleet):
    frame = make_fleet().rename(columns={"mmsi": "platform_id"}).assign(salinity=35)
    result = read(insert_lines(frame, 1, ",UTC,degrees_east,degrees_north,1e-3"))
    assert (get_size(result), result.tracks.coords) == ((45, 3), ("lon", "lat"))


def test_several_header_rows_end_in_units(read):
    header = "ID,TRACK_ID,POSITION_X,POSITION_Y,POSITION_T,FRAME\n"
    header += "Spot ID,Track ID,X,Y,T,Frame\n" * 2 + ",,(micron),(micron),(min),\n"
    result = read(
        header + "".join(f"{i},{i % 2},{i % 2 * 50 + i},3,{i // 2},{i // 2}\n" for i in range(8))
    )
    assert (get_size(result), result.schema.units) == ((8, 2), "micrometres")
    assert result.tracks.t[:4].tolist() == [0, 60, 120, 180]


@pytest.mark.parametrize("pattern", ["{lat},{lon}", "({lat}, {lon})", "POINT ({lon} {lat})"])
def test_a_position_in_one_column(read, pattern):
    cells = [pattern.format(lat=48.5, lon=lon) for lon in (2.25, 2.5)]
    frame = pd.DataFrame({"Timestamp": [START, START + 9], "Callsign": "AB1", "Position": cells})
    with pytest.raises(wfb.WfbError, match=r"--coord-cols Position .* latitude,longitude"):
        read(frame)
    table = read(frame, coord_cols="Position").to_frame()
    assert table[["lon", "lat"]].to_numpy().tolist() == [[2.25, 48.5], [2.5, 48.5]]


def test_an_index_that_repeats_a_column(read):
    text = "frame,y,x,frame,particle\n0,1,2,0,0\n1,1,3,1,0\n"
    assert read(text, fps=2).tracks.pos.tolist() == [[2, 1], [3, 1]]


@pytest.mark.parametrize("level", ["", "individuals,m1,m1,m1,m1,m1,m1\n"])
def test_deeplabcut_has_a_track_per_body_part(read, level):
    header = f"scorer,a,a,a,a,a,a\n{level}bodyparts,ear,ear,ear,paw,paw,paw\n"
    text = (
        header + "coords,x,y,likelihood,x,y,likelihood\n0,1,2,0.9,30,40,0.8\n1,2,2,0.9,31,40,0.8\n"
    )
    tracks = read(text, fps=4).tracks
    assert [name.removeprefix("m1-") for name in tracks.agent_id] == ["ear", "paw"]
    assert (tracks.t[1], tracks.pos[3].tolist()) == (0.25, [31, 40])


def test_petrack_states_its_rate_and_unit(read):
    text = "# framerate: 16 fps\n# id frame x/cm y/cm z/cm\n4 8 150 -25 170\n4 9 160 -25 170\n"
    result = read(text, "a.txt")
    assert (result.schema.units, result.tracks.t[0]) == ("metres", 0.5)
    assert result.tracks.pos[0].tolist() == [1.5, -0.25]
    assert read("# fps: 8\nid,frame,x,y\n1,4,0,0\n1,5,0,1\n").tracks.t[0] == 0.5


@pytest.mark.parametrize("options", [{"id_col": "none"}, {}])
def test_a_preamble_before_rows_without_a_header(read, options):
    preamble = "My trajectory\nWGS 84\nAltitude is in Feet\nReserved 3\n0,2,255,Walk,0,0,2,1\n0\n"
    rows = "".join(f"40.00{i},116.3,0,99,40000.1,2009-07-06,02:24:0{i}\n" for i in range(4))
    result = read(preamble + rows, "a.plt", time_col="6,7", coord_cols="2,1", **options)
    assert get_size(result) == (4, 1)
    assert result.tracks.pos[1].tolist() == [116.3, 40.001]


def make_geojson(points, **members):
    features = [
        {"geometry": {"type": "Point", "coordinates": point}, "properties": {"t": t}}
        for t, point in enumerate(points)
    ]
    return json.dumps(
        {"type": "FeatureCollection", "features": features, **members}, sort_keys=True
    )


def test_geojson_with_sorted_keys_in_a_directory_with_an_unusual_name(write_file):
    path = write_file(make_geojson([[7 + i / 1e4, 50] for i in range(300)]), "new!/a.json")
    assert get_size(read_file(path)) == get_size(read_file(path.parent)) == (300, 1)


@pytest.mark.parametrize(
    "crs",
    [
        {"type": "name", "properties": {"name": "urn:ogc:def:crs:EPSG::3857"}},
        {"type": "EPSG", "properties": {"code": 3857}},
    ],
)
def test_web_mercator_becomes_degrees(read, crs):
    x, y = 6_378_137 * np.radians(15), 6_378_137 * np.log(np.tan(np.radians(45 + 60 / 2)))
    result = read(make_geojson([[x, y]], crs=crs), "a.geojson")
    assert result.tracks.pos[0] == pytest.approx([15, 60])
    assert read(make_geojson([[x, y]], crs=None), "a.geojson").schema.units == "file units"
    with pytest.raises(wfb.WfbError, match="coordinate system"):
        read(make_geojson([[x, y]], crs={"properties": {"name": "mine"}}), "a.geojson")


@pytest.mark.parametrize(
    ("srs_id", "units", "scale"),
    [(0, "degrees", 1), (-1, "file units", 1), (3857, "degrees", 9e-6)],
)
def test_the_coordinate_system_of_a_geopackage(tmp_path, make_fleet, srs_id, units, scale):
    pytest.importorskip("pyogrio")
    wfb.write_table(make_fleet(), path := tmp_path / "new!" / "a.gpkg")
    with sqlite3.connect(path) as database:
        row = "Mercator", 3857, "EPSG", 3857, pyproj.CRS(3857).to_wkt("WKT1_GDAL"), ""
        database.execute("INSERT INTO gpkg_spatial_ref_sys VALUES (?, ?, ?, ?, ?, ?)", row)
        for name in ("gpkg_contents", "gpkg_geometry_columns"):
            database.execute(f"UPDATE {name} SET srs_id = ?", [srs_id])
    result = read_file(path)
    assert result.schema.units == units
    assert result.tracks.pos[0] == pytest.approx(np.array([9.5, 54.5]) * scale, rel=0.01)


def test_geoparquet(tmp_path, make_fleet):
    shapely = pytest.importorskip("shapely")
    frame = make_fleet()
    frame["geom"] = shapely.to_wkb(shapely.points(frame.pop("lon"), frame.pop("lat")))
    metadata = json.dumps({"primary_column": "geom", "columns": {"geom": {"encoding": "WKB"}}})
    pq.write_table(
        pa.table(frame).replace_schema_metadata({"geo": metadata}), tmp_path / "a.parquet"
    )
    result = read_file(tmp_path / "a.parquet")
    assert (get_size(result), result.schema.units) == ((45, 3), "degrees")
    assert result.tracks.pos[0].tolist() == [9.5, 54.5]


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ('box xtl="0" ytl="4" xbr="10" ybr="6" rotation="90"', [4, 0, 6, 10]),
        (
            'box xtl="-1" ytl="-1" xbr="1" ybr="1" rotation="45"',
            np.sqrt(2) * np.array([-1, -1, 1, 1]),
        ),
        ('ellipse cx="0" cy="0" rx="1" ry="1" rotation="45"', [-1, -1, 1, 1]),
    ],
)
def test_rotated_cvat_shapes(read, shape, expected):
    text = f'<annotations><track id="1"><{shape} frame="0"/></track></annotations>'
    assert read(text, "a.xml", fps=1, boxes="corners").tracks.pos[0] == pytest.approx(expected)


def test_unfinished_spark_parts_are_ignored(write_file, tmp_path, make_fleet):
    write_file(make_fleet(2).to_parquet(), "part-00000.parquet")
    write_file(make_fleet(3).to_parquet(), "_temporary/0/part-00001.parquet")
    assert get_size(read_file(tmp_path)) == (30, 2)


def test_padding_between_xz_streams(read, make_fleet):
    lines = make_fleet().to_csv(index=False).encode().splitlines(keepends=True)
    streams = [lzma.compress(b"".join(part)) + bytes(8) for part in (lines[:9], lines[9:])]
    assert get_size(read(b"".join(streams), "a.csv.xz")) == (45, 3)


def test_the_only_member_of_a_zip_needs_no_suffix(tmp_path, make_fleet):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("export", make_fleet().to_csv(index=False))
    assert get_size(read_file(tmp_path / "a.zip")) == (45, 3)


def test_python_warns_of_dropped_rows(write_file, make_fleet):
    frame = make_fleet()
    frame.loc[4, "lat"] = np.nan
    for read_rows in (read_dataframe, wfb.read_tracks, lambda f: wfb.read_tracks(write_file(f))):
        with pytest.warns(UserWarning, match="1 row with an empty cell"):
            read_rows(frame)


def test_durations_with_units_follow_the_time_column():
    frame = pd.DataFrame({"agent_id": 1, "time_ms": [0, 40], "x": [0, 1], "y": 0})
    assert parse_duration("5s", read_dataframe(frame).time_format) == 5000
    time_format = read_dataframe(frame.rename(columns={"time_ms": "frame"})).time_format
    assert parse_duration(2, time_format) == 2
    with pytest.raises(wfb.WfbError, match="fps"):
        parse_duration("2s", time_format)


def test_a_header_of_twenty_thousand_columns(read):
    header = ",".join(f"sensor_{index}" for index in range(20_000)) + ",id,t,x,y\n"
    assert get_size(read(header + "".join("0," * 20_000 + f"a,{t},{t},0\n" for t in range(3)))) == (
        3,
        1,
    )


def test_a_table_of_values_keeps_empty_cells_and_sentinels(write_file):
    text = "No;year;month;day;hour;lat\n1;2010;1;2;0;-999\n2;2010;1;2;1;NA\n"
    text += "3;2010;1;2;;5\n4;2010;1;2;3;1,5\n"
    table = read_value_table(write_file(text), ["lat"])
    np.testing.assert_array_equal(table.values[:, 0], [-999, np.nan, 1.5])
    assert np.diff(table.t).tolist() == [3600, 7200]
    assert "1 row without an id or a time" in table.summary
    later = pd.DataFrame({"station_id": list("abab"), "when": [1, 1, 2, 2], "lat": 2.0})
    assert list(read_value_table(later, ["lat"], persisted_options=table.options).ids) == list(
        "abab"
    )


@pytest.mark.parametrize("name", ["station", "Sensor ID", "patient_id"])
def test_series_that_share_no_time_are_not_merged(write_file, name):
    frame = pd.DataFrame({name: list("ababab"), "time": range(6), "level": 2.0})
    assert list(read_value_table(write_file(frame), ["level"]).ids) == list("ababab")
    readings = frame.assign(**{name: np.arange(6) / 7})
    assert set(read_value_table(readings, ["level"]).ids) == {"0"}


def test_a_plain_table_keeps_its_text_columns(write_file):
    table = read_plain_table(write_file("Zone;x;note\n007;1,5;dock\nNA;2;\n"), ["zone"])
    assert table[["Zone", "x"]].to_dict("split", index=False)["data"] == [["007", 1.5], ["NA", 2]]
    assert list(table.index) == [2, 3]
