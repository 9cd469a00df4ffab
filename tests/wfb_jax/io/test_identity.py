"""Classes, kept columns, and which rows are one agent."""

import pandas as pd
import pytest

import wfb_jax as wfb
from wfb_jax.io.options import ReadOptions
from wfb_jax.io.read import read_dataframe, read_file

AVERAGED = "at the time of another position (averaged)"


def make_mot(classes, conf=lambda kind: 1):
    """A track for each of `classes`, in nine columns."""
    return "".join(
        f"{frame},{agent},{300 * agent + frame},9,30,60,{conf(kind)},{kind},1\n"
        for frame in range(1, 6)
        for agent, kind in enumerate(classes, 1)
    )


def get_classes(result):
    return result.tracks.extras["class"][result.tracks.bounds[:-1]].tolist()


def make_cvat(*tracks, meta=""):
    """Each track is its attributes, and what each of its boxes holds."""
    box = '<box frame="{}" xtl="{}" ytl="0" xbr="{}" ybr="9">{}</box>'
    body = "".join(
        f'<track id="{k}" {attributes}>'
        + "".join(box.format(f, 99 * k + f, 99 * k + f + 4, inner) for f in range(6))
        + "</track>"
        for k, (attributes, inner) in enumerate(tracks)
    )
    return f"<annotations><meta>{meta}</meta>{body}</annotations>"


def test_a_trackers_classes_are_all_kept(read):
    assert get_classes(read(make_mot([0, 0, 1]), "MOT17-04.txt", fps=10)) == ["0", "0", "1"]
    assert get_classes(read(make_mot([0, 0, 1]), "a.txt", fps=10, classes=[0])) == ["0", "0"]
    with pytest.raises(wfb.WfbError, match=r"--classes \(0, 1\)"):
        read(make_mot([0, 0, 1]), "a.txt", fps=10, classes="cow")


def test_only_motchallenges_own_truth_drops_classes(read):
    text, name = make_mot([1, 3, 7], conf=lambda kind: int(kind == 1)), "MOT20-01/gt/gt.txt"
    assert get_classes(read(text, name, fps=10)) == ["1"]
    assert get_classes(read(text, name, fps=10, classes="all")) == ["1", "3", "7"]
    assert get_classes(read(make_mot([1, 3, 7]), "yard/gt/gt.txt", fps=10)) == ["1", "3", "7"]


def test_cvats_mot_export_names_its_classes(write_file, tmp_path):
    write_file(make_mot([1, 3, 3]), "gt/gt.txt")
    write_file("hen\nfox\nfarm hand\n", "gt/labels.txt")
    assert get_classes(read_file(tmp_path, ReadOptions(fps=10))) == [
        "hen",
        "farm hand",
        "farm hand",
    ]
    for expected in ("Hen", "1"):
        assert get_classes(read_file(tmp_path, ReadOptions(fps=10, classes=expected))) == ["hen"]


def test_jaad_rules_do_not_apply_to_other_cvat_files(read):
    same_id = '<attribute name="id">5</attribute>'
    meta = "<task><name>video_0001</name></task>"
    text = make_cvat(('label="people"', same_id), ('label="ped"', same_id), meta=meta)
    with pytest.raises(wfb.WfbError, match="--fps"):
        read(text, "a.xml")
    assert get_classes(read(text, "a.xml", fps=10)) == ["people", "ped"]


def test_each_task_of_a_cvat_project_is_a_source(read):
    tasks = "".join(
        f"<task><id>{k}</id><name>{name}</name></task>" for k, name in ((4, "hall"), (9, "dock"))
    )
    text = make_cvat(
        ('task_id="4"', ""), ('task_id="9"', ""), meta=f"<project><tasks>{tasks}</tasks></project>"
    )
    tracks = read(text, "a.xml", fps=10).tracks
    assert list(zip(tracks.source, tracks.agent_id, strict=True)) == [("dock", "1"), ("hall", "0")]


def test_ids_that_count_within_each_class(read):
    rows = [(t, kind, 1, t + y, y) for t in range(8) for kind, y in (("bus", 0), ("dog", 90))]
    frame = pd.DataFrame(rows, columns=["t", "label", "id", "x", "y"])
    for result in (read(frame.to_csv(index=False)), read_dataframe(frame)):
        assert list(result.tracks.agent_id) == ["bus-1", "dog-1"]
        assert result.tracks.pos[:, 1].tolist() == [0] * 8 + [90] * 8


def test_an_alternating_class_does_not_split_its_track(read):
    text = "track_id,t,class,x,y\n" + "".join(f"1,{t},{t % 2},{t},0\n" for t in range(8))
    assert list(read(text).tracks.agent_id) == ["1"]


@pytest.mark.parametrize("speed", [0, 4])
def test_only_boxes_far_apart_collide(read, speed):
    def make_doubled_boxes(shift):
        lefts = [(frame, speed * frame + extra) for frame in range(12) for extra in (0, shift)]
        return "".join(f"{frame},1,{left},0,50,90,1\n" for frame, left in lefts)

    result = read(make_doubled_boxes(2), "a.txt", fps=10)
    assert (result.row_counts, result.tracks.pos[0].tolist()) == ({AVERAGED: 12}, [26, 45])
    with pytest.raises(wfb.WfbError, match="12 of 24 rows"):
        read(make_doubled_boxes(200), "a.txt", fps=10)


@pytest.mark.parametrize("conf", ["", " 0.8"])
def test_yolo_frames_without_ids_join_the_tracks(write_file, tmp_path, conf):
    for frame in range(8):
        ids = ("", "") if frame in (0, 4) else (" 5", " 6")
        rows = [f"0 0.{20 + frame} {y} 0.1 0.1{conf}{ids[k]}\n" for k, y in enumerate((0.2, 0.8))]
        write_file("".join(rows), f"run_{frame}.txt")
    tracks = read_file(tmp_path, ReadOptions(fps=1)).tracks
    assert (list(tracks.agent_id), tracks.pos[:, 1].tolist()) == (["5", "6"], [0.2] * 8 + [0.8] * 8)


def test_unlinkable_detections_are_refused_with_link_gate(read):
    text = "".join(f"{f},-1,{150 * f},{top},40,80,0.9\n" for f in range(8) for top in (0, 900))
    with pytest.raises(wfb.WfbError, match="--link-gate"):
        read(text, "det.txt", fps=2)
    assert read(text, "det.txt", fps=2, link_gate=0.2).tracks.bounds.tolist() == [0, 8, 16]


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_kept_columns_follow_their_rows_and_are_no_coordinates_in_a_copy(
    write_file, tmp_path, suffix
):
    path = write_file("track_id,t,x,y,Speed,flag\na,1,1,0,,=NL\na,0,0,0,2.5,\n")
    frame = wfb.read_tracks(path, keep_cols="speed,flag")
    assert frame[["speed", "flag"]].fillna({"speed": -1, "flag": "?"}).to_numpy().tolist() == [
        [2.5, "?"],
        [-1, "=NL"],
    ]
    wfb.write_table(frame, copy := tmp_path / f"copy{suffix}")
    assert read_file(copy).tracks.coords == ("x", "y")
    assert wfb.read_tracks(copy, keep_cols="speed,flag").equals(frame)
    with pytest.raises(wfb.WfbError, match=r"'draught' \(--keep-cols\)"):
        wfb.read_tracks(path, keep_cols="draught")
