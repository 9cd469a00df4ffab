"""Compressed files, archives, directories, map files, and unsupported kinds of file."""

import bz2
import gzip
import json
import lzma
import sys
import zipfile

import pandas as pd
import pyarrow as pa
import pytest

import wfb_jax as wfb
from wfb_jax.io.files import compression
from wfb_jax.io.options import ReadOptions
from wfb_jax.io.read import read_file

TABLE = "track_id,t,x,y\na,0,1,2\na,1,3,4\n"
POSITIONS = [[1, 2], [3, 4]]
BOXES = "1,1,0,0,2,4,1,1,1\n2,1,2,2,2,4,1,1,1\n"
COMPRESSORS = {
    ".gz": gzip.compress,
    ".bz2": bz2.compress,
    ".xz": lzma.compress,
    ".zst": lambda content: pa.compress(content, "zstd", asbytes=True),
}


def write_zip(path, files):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return path


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_compressed_files(read, suffix, monkeypatch):
    compress = COMPRESSORS[suffix]
    assert read(compress(TABLE.encode()), f"a.csv{suffix}").tracks.pos.tolist() == POSITIONS
    boxes = read(compress(BOXES.encode()), f"yard/gt/gt.txt{suffix}", fps=1).tracks
    assert (list(boxes.source), boxes.pos.tolist()) == (["yard"], POSITIONS)
    long = compress((TABLE + "a,2,5,6\n" * 9999).encode())
    with pytest.raises(wfb.WfbError, match=r"a\.csv"):
        read(long[:-12], f"a.csv{suffix}")
    monkeypatch.setattr(compression, "MAX_BYTES", 10 * len(long))
    with pytest.raises(wfb.WfbError, match="limit"):
        read(long, f"a.csv{suffix}")


def test_a_file_that_has_a_huge_compression_ratio_is_refused_before_its_end(read):
    # The end is corrupt, so reading as far as that would give another message.
    content = COMPRESSORS[".zst"](b"0,0,0,0\n" * 2**19) * 3000 + b"damage"
    with pytest.raises(wfb.WfbError, match="limit"):
        read(content, "a.csv.zst")


def test_zips(tmp_path, monkeypatch):
    one = read_file(write_zip(tmp_path / "one.zip", {"a.csv": TABLE, "__MACOSX/._a.csv": "\0\0"}))
    assert (list(one.tracks.source), one.tracks.pos.tolist()) == (["tracks"], POSITIONS)
    sequence = {"yard/gt/gt.txt": BOXES, "yard/seqinfo.ini": "[Sequence]\nframeRate=2", "1.jpg": ""}
    tracks = read_file(write_zip(tmp_path / "clips.zip", sequence)).tracks
    assert (list(tracks.source), tracks.t.tolist()) == (["yard"], [0.5, 1])
    assert list(read_file(tmp_path).tracks.source) == ["one.zip/a", "yard"]
    labels = write_zip(tmp_path / "labels.zip", {"labels/run_3.txt": "0 0.5 0.5 0.1 0.1 7"})
    assert read_file(labels, ReadOptions(fps=1)).tracks.t.tolist() == [3]
    with pytest.raises(wfb.WfbError, match=r"bad\.zip/b\.csv: row 2"):
        read_file(write_zip(tmp_path / "bad.zip", {"b.csv": TABLE.replace("1,2", "one,2")}))
    monkeypatch.setattr(compression, "MAX_BYTES", 10)
    with pytest.raises(wfb.WfbError, match="limit"):
        read_file(tmp_path / "one.zip")


@pytest.mark.parametrize(
    "layout", ["a.parquet/{k}.parquet", "a/part-{k}.parquet", "a/day={k}/0.parquet"]
)
def test_a_parquet_table_in_parts_is_one_table(tmp_path, layout):
    for k, x in enumerate([1, 2.5]):
        (path := tmp_path / layout.format(k=k)).parent.mkdir(parents=True, exist_ok=True)
        pd.DataFrame({"track_id": ["a", "b"], "t": k, "x": x, "y": 0}).to_parquet(path)
    tracks = read_file(tmp_path / layout.split("/")[0]).tracks
    assert (list(tracks.source), tracks.pos[:, 0].tolist()) == (["tracks"] * 2, [1, 2.5] * 2)


def test_hive_directories_hold_a_column(tmp_path):
    frame = pd.DataFrame({"mmsi": ["007", "007", "12"], "t": [0, 1, 0], "x": 0, "y": 0})
    frame.to_parquet(tmp_path / "ships", partition_cols=["mmsi"])
    assert list(read_file(tmp_path / "ships").tracks.agent_id) == ["007", "12"]


@pytest.mark.parametrize(
    "header",
    [
        "# track_id t x y",
        "#track_id,t,x,y",
        "# At noon, in rain\n# by id, time and place\n# track_id, t, x, y\n# units: none",
        "# Version 2\ntrack_id,t,x,y",
    ],
)
def test_a_header_in_a_comment(read, header):
    assert read(header + "\na,0,1,2\n# a pause\na,1,3,4\n").tracks.pos.tolist() == POSITIONS


@pytest.mark.parametrize(
    "text", [BOXES.replace(",", " "), "# my tracker\n" + BOXES, BOXES.replace(",1\n", "\n")]
)
def test_mot_as_trackers_write_it(read, text):
    result = read(text, "a.txt", fps=1)
    assert (result.format, result.tracks.pos.tolist()) == ("mot", POSITIONS)


@pytest.mark.parametrize("start", ["", "# "])
def test_mot_with_a_header_is_not_read_by_its_unused_x_and_y(read, start):
    header = start + "frame,id,bb_left,bb_top,bb_width,bb_height,conf,x,y,z\n"
    text = header + BOXES.replace(",1,1\n", ",-1,-1,-1\n")
    assert read(text, fps=1).tracks.pos.tolist() == POSITIONS


def test_each_file_of_a_directory_is_read_independently(write_file, tmp_path):
    write_file(
        "t,x (m),y (m)\n" + "".join(f"{1_650_000_000 + t},{t},0\n" for t in range(30)), "long.csv"
    )
    write_file(
        "id;t;x_km;y_km\n"
        + "".join(f"{k % 2};{1_650_000_000_000 + 500 * k};0,5;0\n" for k in range(4)),
        "short.csv",
    )
    tracks = read_file(tmp_path).tracks
    assert (list(tracks.agent_id), tracks.pos[-1].tolist()) == (["0", "0", "1"], [500, 0])
    assert (tracks.t[-4:] - 1_650_000_000).tolist() == [0, 1, 0.5, 1.5]


def test_an_ambiguous_file_takes_the_date_order_of_the_others(write_file, tmp_path):
    write_file("t,lon,lat\n01/02/2024 10:00,8,50\n", "a.csv")
    write_file("t,lon,lat\n31/01/2024 10:00,8,50\n", "b.csv")
    assert wfb.read_tracks(tmp_path)[["t", "lon"]].iloc[0].tolist() == [
        pd.Timestamp(2024, 2, 1, 10),
        8,
    ]
    write_file("t,lon,lat\n01/31/2024 10:00,8,51\n", "c.csv")
    with pytest.raises(wfb.WfbError, match=r"a\.csv.*--date-order"):
        read_file(tmp_path)


def test_other_files_in_a_directory_are_counted(write_file, tmp_path):
    write_file(TABLE, "tracks.csv")
    others = {
        "notes.txt": "Recorded on 3 May, in the rain.\nAsk Ann.\n",
        "labels.txt": "hen\nfox\n",
        "vessels.csv": "mmsi,name\n1,Dory\n",
        "empty.csv": "",
        "map.png": "",
    }
    for name, content in others.items():
        write_file(content, name)
    assert "2 rows in 1 track; 5 files skipped" in read_file(tmp_path).format_summary()
    write_file(TABLE.replace("3,4", "three,4"), "corrupt.csv")
    with pytest.raises(wfb.WfbError, match=r"corrupt\.csv: row 3"):
        read_file(tmp_path)


@pytest.mark.parametrize("suffix", [".csv", ".parquet", ".geojson"])
@pytest.mark.parametrize("times", [["t", "horizon"], ["origin", "t", "horizon"]])
def test_a_forecast_is_never_read_as_observations(write_file, tmp_path, suffix, times):
    if suffix == ".geojson":
        pytest.importorskip("pyogrio")
    write_file(TABLE.replace("x,y", "lon,lat"), "tracks.csv")
    table = {
        "source": "tracks",
        "agent_id": "a",
        **dict.fromkeys(times, 2.0),
        "lon": [5.0],
        "lat": 6.0,
    }
    wfb.write_table(pd.DataFrame(table), out := tmp_path / f"out{suffix}")
    assert f"2 rows in 1 track; 1 file skipped ({out.name})" in read_file(tmp_path).format_summary()
    with pytest.raises(wfb.WfbError, match="is a forecast"):
        read_file(out)


def test_copies_of_a_source_count_once(write_file, tmp_path):
    for detector in ("DPM", "FRCNN", "SDP"):
        write_file(BOXES, f"MOT17-05-{detector}/gt/gt.txt")
        write_file(BOXES.replace("2,2,2,4", "2,3,2,4"), f"MOT17-09-{detector}/gt/gt.txt")
    result = read_file(tmp_path, ReadOptions(fps=1))
    assert list(result.tracks.source) == ["MOT17-05-DPM", "MOT17-09-DPM"]
    assert result.row_counts == {"in a copy of another source (left out)": 8}


@pytest.mark.parametrize(
    ("name", "text", "source"),
    [
        ("all/park/video2/annotations.txt", '1 0 0 2 4 0 0 0 0 "Biker"\n', "park/video2"),
        ("all/yard/gt/gt.txt", BOXES, "yard"),
        ("all/results/yard.txt", BOXES, "yard"),
        ("all/day/a.csv", "scene,track_id,t,x,y\nyard,a,0,0,0\n", "yard"),
        ("all/yard/labels/7.txt", "0 0.5 0.5 0.1 0.1 7\n", "yard"),
    ],
)
def test_a_file_has_one_source_however_it_is_reached(write_file, tmp_path, name, text, source):
    path = write_file(text, name)
    roots = [directory for directory in path.parents if directory.is_relative_to(tmp_path)]
    for root in roots if "labels" in name else [path, *roots]:
        assert list(read_file(root, ReadOptions(fps=1)).tracks.source) == [source]


def test_files_with_one_name_are_separate_sources(write_file, tmp_path):
    write_file(BOXES, "a/out.txt")
    write_file(BOXES.replace("2,2,2,4", "2,3,2,4"), "b/out.txt")
    assert list(read_file(tmp_path, ReadOptions(fps=1)).tracks.source) == ["a/out", "b/out"]


def test_a_directory_of_detections_reports_the_total(write_file, tmp_path):
    for name, frames in (("a", 3), ("b", 4)):
        write_file(
            "".join(f"{f},-1,{500 + f},0,9,9,0.9\n" for f in range(frames)), f"{name}/det/det.txt"
        )
    assert "7 rows linked" in read_file(tmp_path, ReadOptions(fps=1)).format_summary()


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("pose/run_1.txt", "0 0.5 0.5 0.1 0.2" + " 0.4 0.4 2" * 5, "YOLO pose, segment or OBB"),
        ("obb/run_1.txt", "0 0.1 0.1 0.3 0.1 0.3 0.4 0.1 0.4", "YOLO pose, segment or OBB"),
        ("run_1.txt", "0 0.5 0.5 0.1 0.2\n", "one frame of YOLO labels"),
        ("000001.txt", "Car" + " 0.5" * 14, "KITTI's object labels"),
        ("a.json", '{"images": [], "annotations": []}', "COCO"),
        ("a.log", "$GPGGA,123519,4807.038,N\n", "NMEA"),
        ("a.kml", "<kml/>", "KML"),
        ("a.tar.gz", "?", "Extract it"),
        ("a.txt", "1.5,2,3\n2.5,2,3\n", "no header"),
    ],
)
def test_other_kinds_are_refused_by_name(write_file, name, text, message):
    path = write_file(text, name)
    with pytest.raises(wfb.WfbError, match=message):
        read_file(path.parent if "/" in name else path, ReadOptions(fps=1))


POINTS = [(4.5, 52.0, "2024-05-01T10:00:00+02:00"), (4.75, 52.5, "2024-05-01T10:00:30+02:00")]
GPX = (
    '<?xml version="1.0"?>\n<gpx version="1.1" creator="test"><trk>'
    + "".join(
        f'<trkseg><trkpt lat="{lat}" lon="{lon}"><time>{time}</time></trkpt></trkseg>'
        for lon, lat, time in POINTS
    )
    + "</trk></gpx>"
)


def make_geojson(**members):
    features = [
        {
            "type": "Feature",
            "properties": {"id": 1, "time": time},
            "geometry": {"type": "Point", "coordinates": [lon, lat]},
        }
        for lon, lat, time in POINTS
    ]
    return json.dumps({"type": "FeatureCollection", **members, "features": features})


@pytest.mark.parametrize("name", ["a.gpx", "a.gpx.gz", "a.geojson", "a.json", "a b.gpkg"])
def test_map_files(write_file, tmp_path, name):
    pytest.importorskip("pyogrio")
    if name.endswith(".gpkg"):
        wfb.write_table(wfb.read_tracks(write_file(GPX, "a.gpx")), path := tmp_path / name)
    else:
        content = (GPX if ".gpx" in name else make_geojson()).encode()
        path = write_file(gzip.compress(content) if name.endswith(".gz") else content, name)
    frame = wfb.read_tracks(path)
    assert frame["agent_id"].nunique() == 1
    expected = [[lon, lat, pd.Timestamp(time)] for lon, lat, time in POINTS]
    assert frame[["lon", "lat", "t"]].to_numpy().tolist() == expected


def test_a_projected_map_file_is_not_in_degrees(read):
    pytest.importorskip("pyogrio")
    crs = {"type": "name", "properties": {"name": "EPSG:32631"}}
    result = read(make_geojson(crs=crs), "a.geojson")
    assert (result.tracks.coords, result.schema.units) == (("x", "y"), "metres")


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.geojson", make_geojson(crs={"type": "link", "properties": {"href": "a.prj"}}), "link"),
        (
            "a.geojson",
            make_geojson()
            .replace("Point", "MultiPoint")
            .replace("[4", "[[4")
            .replace("]}}", "]]}}"),
            "no points",
        ),
        ("a.geojson", "<OGRVRTDataSource/>", "JSON"),
        ("a.gpx", "<OGRVRTDataSource/>", "<gpx>"),
        ("a.gpkg", "<OGRVRTDataSource/>", "corrupt"),
    ],
    ids=range(5),
)
def test_map_files_that_are_refused(read, name, text, message):
    pytest.importorskip("pyogrio")
    with pytest.raises(wfb.WfbError, match=message):
        read(text, name)


def test_map_files_without_the_extra(read, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyogrio", None)
    with pytest.raises(wfb.WfbError, match=r"wfb-jax\[geo\]"):
        read(GPX, "a.gpkg")
