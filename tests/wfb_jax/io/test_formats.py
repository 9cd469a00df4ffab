"""Each format against rows worked out by hand, real samples, and mutated input."""

import contextlib
import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from wfb_jax.errors import WfbError
from wfb_jax.io.options import ReadOptions
from wfb_jax.io.read import read_file

few_examples = settings(
    max_examples=10, suppress_health_check=[HealthCheck.function_scoped_fixture]
)


def format_box(frame, left, outside=0):
    return (
        f'<box frame="{frame}" xtl="{left}" ytl="0" xbr="{left + 2}" ybr="8" outside="{outside}">'
        '<attribute name="id">0_28_1b</attribute></box>\n'
    )


JAAD = (
    "<annotations><meta><task><name>video_0028</name></task></meta>\n"
    f'<track label="ped">\n{format_box(0, 0)}{format_box(6, 4)}{format_box(7, 4, 1)}</track>\n'
    f'<track label="people">\n{format_box(0, 50)}</track></annotations>'
)
TRAJNET = """{"scene": {"id": 0, "p": 1, "s": 0, "e": 12, "fps": 2.5}}
{"track": {"f": 0, "p": 1, "x": 1, "y": 2}}
{"track": {"f": 12, "p": 1, "x": 3, "y": 4}}
{"track": {"f": 24, "p": 1, "x": 9, "y": 9, "prediction_number": 0}}
"""
WALK = [["1", 0, 1, 2], ["1", 0.4, 3, 4]]
# format: the file's name, its text, the frame rate to give, and the right rows
FILES = {
    "eth_ucy": ("a.txt", "0.0\t1.0\t1\t2\n10.0\t1.0\t3\t4\n", None, WALK),
    "obsmat": ("a.txt", "  0 1e0 1 0 2 9 0 9\n  6 1e0 3 0 4 9 0 9\n", None, WALK),
    "trajnet": ("a.ndjson", TRAJNET, None, WALK),
    "sdd": (
        "a.txt",
        '1 0 0 2 4 0 0 0 0 "Biker"\n1 2 2 4 6 12 0 1 1 "Biker"\n1 0 0 1 1 13 1 0 0 "Biker"\n',
        None,
        WALK,
    ),
    "mot": (
        "a.txt",
        "0,1,0,0,2,4,1,1,1\n10,1,2,2,2,4,-1,1,1\n11,1,0,0,1,1,0,1,1\n",
        25.0,
        WALK,
    ),
    "kitti": (
        "a.txt",
        "0 1 Car 0 0 0 0 0 2 4 1 1 1 1 1 1 0\n4 1 Car 0 0 0 2 2 4 6 1 1 1 1 1 1 0\n"
        "4 -1 DontCare -1 -1 -10 0 0 9 9 1 1 1 1 1 1 0\n",
        None,
        WALK,
    ),
    "cvat": (
        "a.xml",
        '<annotations><track id="1" label="ball"><points frame="0" points="1,2"/>\n'
        '<polygon frame="10" points="2,3;4,3;3,5"/></track></annotations>',
        25.0,
        WALK,
    ),
    "jaad": ("a.xml", JAAD, None, [["0_28_1b", 0, 1, 4], ["0_28_1b", 6 / 59.94, 5, 4]]),
    "yolo": (
        "labels/cam2_10.txt",
        "0 0.5 0.25 0.1 0.1 0.9 7\n0 0.1 0.2 0.1 0.1 0.8 8\n",
        25.0,
        [["7", 0.4, 0.5, 0.25], ["8", 0.4, 0.1, 0.2]],
    ),
    "table": (
        "a.csv",
        "id,time,x,y\n1,1970-01-01 00:00:00,1,2\n1,1970-01-01 00:00:00.4,3,4\n",
        None,
        WALK,
    ),
}


def get_rows(result):
    return result.tracks.to_frame().iloc[:, 1:5].to_numpy().tolist()


def read_as(kind, content, write_file):
    name, _, fps, _ = FILES[kind]
    path = write_file(content, name)
    return read_file(path.parent if kind == "yolo" else path, ReadOptions(fps=fps))


@pytest.mark.parametrize("kind", FILES)
def test_each_format_is_recognised_and_read(kind, write_file):
    result = read_as(kind, FILES[kind][1], write_file)
    assert (result.format, get_rows(result)) == (kind, FILES[kind][3])
    assert result.schema.image == (kind in ("sdd", "mot", "jaad", "yolo", "kitti", "cvat"))


@pytest.mark.parametrize("kind", [kind for kind in FILES if kind not in ("jaad", "cvat", "table")])
def test_row_order_does_not_matter(kind, write_file):
    backwards = "\n".join(reversed(FILES[kind][1].splitlines()))
    assert get_rows(read_as(kind, backwards, write_file)) == FILES[kind][3]


@few_examples
@given(st.permutations([f"{i % 3},{i % 7},{i**0.5},{i % 2}\n" for i in [*range(24), 0, 1]]))
def test_row_order_does_not_matter_with_repeats_and_collisions(read, lines):
    header = "track_id,t,x,y\n"
    assert get_rows(read(header + "".join(lines))) == get_rows(
        read(header + "".join(sorted(lines)))
    )


PIECES = [*(bytes([byte]) for byte in b'\0\xff\n\r\t ,;"-.:<{09e'), b"", b"nan", b"1e999", b"null"]


@pytest.mark.parametrize("kind", [*FILES, "parquet"])
@few_examples
@given(st.lists(st.tuples(st.floats(0, 1), st.integers(0, 4), st.sampled_from(PIECES)), max_size=3))
def test_mutated_input_gives_a_valid_table_or_our_error(kind, write_file, read, edits):
    table = pd.read_csv(io.StringIO(FILES["table"][1]))
    content = bytearray(table.to_parquet() if kind == "parquet" else FILES[kind][1].encode())
    for where, length, piece in edits:
        at = int(where * len(content))
        content[at : at + length] = piece
    with contextlib.suppress(WfbError):
        content = bytes(content)
        result = (
            read(content, "a.parquet") if kind == "parquet" else read_as(kind, content, write_file)
        )
        tracks = result.tracks
        assert np.isfinite(tracks.pos).all() and np.isfinite(tracks.t).all()
        assert (tracks.compute_intervals() > 0).all()
        assert all(isinstance(label, str) for label in [*tracks.source, *tracks.agent_id])
        assert "\n" not in result.format_summary()


def test_mot_rate_and_detections(write_file):
    # With ten columns, the eighth is not a class.
    lines = [f"{f},-1,{left + f},0,10,20,0.9,4.5,5.5,0\n" for f in (1, 2, 4) for left in (0, 300)]
    path = write_file("".join(lines), "seq/det/det.txt")
    with pytest.raises(WfbError, match="--fps"):
        read_file(path)
    write_file("[Sequence]\nframeRate=10\nimWidth=640\nimHeight=480\n", "seq/seqinfo.ini")
    result = read_file(path)
    assert result.tracks.pos[:, 0].tolist() == [6, 7, 9, 306, 307, 309]
    assert result.tracks.t.tolist() == [0.1, 0.2, 0.4] * 2
    assert result.schema.options.fps is None  # the next sequence may have another rate
    assert read_file(path, ReadOptions(boxes="corners")).tracks.pos[0].tolist() == [1, 0, 11, 20]
    write_file("1,5,0,0,2,2,1\n", "seq/gt/gt.txt")
    assert list(read_file(path.parents[1]).tracks.agent_id) == ["5"]


def test_benchmark_rates_are_not_assumed_for_other_files(read):
    with pytest.raises(WfbError, match="--fps"):
        read("0 1 1 2\n1 1 3 4\n", "a.txt")
    with pytest.raises(WfbError, match="--fps"):
        read(JAAD.replace("video_0028", "my_clip"), "a.xml")


@pytest.mark.parametrize(
    ("sixth", "ids"),
    [
        (("", ""), ["linked-0", "linked-1"]),
        (("0.9", "1"), ["linked-0", "linked-1"]),
        (("1", "1"), ["linked-0", "linked-1"]),
        (("3", "4"), ["3", "4"]),
    ],
)
def test_yolo_frames_classes_and_sixth_column(write_file, tmp_path, sixth, ids):
    for frame in (9, 10, 12):
        text = f"0 0.5 0.5 0.1 0.1 {sixth[0]}\n1 0.5 0.51 0.1 0.1 {sixth[1]}\n"
        write_file(text, f"run7_{frame}_1080p.txt")
    write_file("Taken on 3 May\n", "notes_2024.txt")
    write_file("", "run7_11_1080p.txt")
    write_file("bicycle\nperson\n", "classes.txt")
    tracks = read_file(tmp_path, ReadOptions(fps=1.0)).tracks
    assert list(tracks.agent_id) == ids
    assert tracks.t.tolist() == [9, 10, 12] * 2
    assert tracks.pos[:, 1].tolist() == [0.5] * 3 + [0.51] * 3


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("<annotations>" * 10_000, "nest deeper"),
        ('<!DOCTYPE a [<!ENTITY b "c">]><a>&b;</a>', "DOCTYPE"),
        (JAAD.replace('xtl="4"', 'xtl="four"'), "track.*four"),
        (JAAD[:-20], "line"),
        ("<annotations/>", "no positions"),
        ("<kml/>", "root <kml>"),
        ('<annotations><image id="0"/></annotations>', "for images"),
        ('<annotations><track><mask frame="0"/></track></annotations>', "<mask>"),
    ],
    ids=lambda value: value[:12],
)
def test_xml_refusals(read, text, message):
    with pytest.raises(WfbError, match=rf"a\.xml: .*{message}"):
        read(text, "a.xml")


@pytest.mark.parametrize(
    ("name", "fps", "size", "tracks", "units"),
    [
        ("obsmat/seq_hotel/obsmat.txt", None, 6544, 390, "metres"),
        ("sdd/quad/video3/annotations.txt", None, 2448, 8, "pixels"),
        ("trajnet/biwi_hotel.ndjson", None, 4621, 263, "metres"),
        ("mot/TUD-Stadtmitte/gt/gt.txt", 25.0, 1156, 10, "pixels"),
        ("mot/TUD-Stadtmitte/det/det.txt", 25.0, 951, None, "pixels"),
        ("gps/liverpool_bus.csv", None, 1533, 16, "degrees"),
        ("gps/NYHarbor_2020_06_30_first_hour.csv", None, 8687, 295, "degrees"),
        ("gps/geolife_small.csv", None, 5908, 5, "file units"),
    ],
)
def test_real_samples(real_data, name, fps, size, tracks, units):
    if not (path := real_data / "samples" / name).exists():
        pytest.skip(f"{path} is absent")
    result = read_file(path, ReadOptions(fps=fps))
    assert (len(result.tracks.t), result.schema.units) == (size, units)
    assert tracks in (None, len(result.tracks.agent_id))


def test_a_file_with_a_fixed_name_takes_its_source_from_its_directory(read):
    rows = "1,1,10,20,5,9,1,-1,-1,-1\n2,1,11,20,5,9,1,-1,-1,-1\n"
    assert list(read(rows, "Street/gt/gt.txt", fps=25.0).tracks.source) == ["Street"]
