"""Precedence: a flag, what the file states, what the model stores, and then a default."""

import io
import json

import numpy as np
import pandas as pd
import pytest

import wfb_jax as wfb
from wfb_jax.io.options import ReadOptions
from wfb_jax.io.read import read_dataframe, read_file
from wfb_jax.io.schema import Schema

SECONDS = [0, 2, 4, 6]
UNIX = 1_650_000_000


def make_walk(header, tick=1, start=0, metre=1):
    """One walker at 1.5 m/s, in the given units. The header is id, time, x and y."""
    return (
        header
        + "\n"
        + "".join(f"a,{start + t * tick},{1.5 * t * metre},{metre}\n" for t in SECONDS)
    )


def round_trip_schema(result):
    return Schema.from_dict(json.loads(json.dumps(result.schema.to_dict())))


@pytest.fixture
def read_with_model(read, write_file):
    """Reads a second file as a model that was fitted to the first one does."""

    def read_with_model(first, second, flags=None, **first_flags):
        persisted = round_trip_schema(read(first, "first.csv", **first_flags))
        return read_file(write_file(second, "second.csv"), ReadOptions(**flags or {}), persisted)

    return read_with_model


def test_ids_in_the_file_override_a_persisted_single_track(read_with_model):
    single = "t,x,y\n0,0,0\n1,1,1\n"
    pair = "t,x,y\na,0,0,0\nb,0.5,0,500\na,1,1,0\nb,1.5,1,500\n"
    assert list(read_with_model(single, "id," + pair).tracks.agent_id) == ["a", "b"]
    with pytest.raises(wfb.WfbError, match=r"--id-col.*'who'"):
        read_with_model(single, "who," + pair)


def test_a_column_that_the_model_did_not_use_stays_unused(read_with_model):
    text = "id,scene,t,x,y\n1,p,0,0,0\n2,q,1,1,1\n"
    tracks = read_with_model(text, text, id_col="none", source_col="none").tracks
    assert (list(tracks.source), tracks.t.tolist()) == (["tracks"], [0, 1])


@pytest.mark.parametrize("prefix", ["id", "agent_id", "source,agent_id"])
@pytest.mark.parametrize("fps", [25, 3])
def test_a_converted_copy_is_not_divided_by_the_rate_again(read, write_file, tmp_path, prefix, fps):
    text = make_walk(f"{prefix},t,x,y", tick=fps).replace(
        "\na,", "\ns,a," if "," in prefix else "\na,"
    )
    first = read(text, fps=fps)
    wfb.write_table(first.to_frame(), tmp_path / "copy.csv")
    for path in (tmp_path / "copy.csv", write_file(text)):
        assert read_file(path, schema=round_trip_schema(first)).tracks.t.tolist() == SECONDS
    for frame in (
        first.to_frame(),
        pd.read_csv(tmp_path / "copy.csv"),
        pd.read_csv(write_file(text)),
    ):
        assert read_dataframe(frame, schema=round_trip_schema(first)).tracks.t.tolist() == SECONDS


@pytest.mark.parametrize(
    ("first", "flags", "second", "start"),
    [
        (make_walk("id,time (s),x,y"), {}, make_walk("id,time (min),x,y", tick=1 / 60), 0),
        (make_walk("id,time_ms,x,y", 1000), {}, make_walk("id,time,x,y"), 0),
        (make_walk("id,time (ms),x,y", 1000), {}, make_walk("id,time,x,y", 1000), 0),
        (make_walk("id,t,x,y", start=UNIX), {}, make_walk("id,t,x,y", 1000, UNIX * 1000), UNIX),
        (make_walk("id,t,x,y", 1000, UNIX * 1000), {}, make_walk("id,t,x,y"), 0),
        (
            make_walk("who,t,x,y", 25),
            {"id_col": "who", "fps": 25},
            make_walk("track_id,t,x,y", 25),
            0,
        ),
        (make_walk("id,t,x,y", 25), {"fps": 25}, make_walk("id,frame,x,y", 25), 0),
        (make_walk("id,t,x,y", 25), {"fps": 25}, make_walk("id,t (s),x,y"), 0),
        (make_walk("id,t,x,y", 25), {"fps": 25}, make_walk("id,t,x,y", start=UNIX), UNIX),
        # Microseconds since a drone's start have the size of Unix time.
        (
            make_walk("id,t,x,y", 10**6),
            {"time_unit": "us"},
            make_walk("id,t,x,y", 10**6, 10**9),
            1000,
        ),
    ],
    ids=range(10),
)
def test_units_of_time(read_with_model, first, flags, second, start):
    assert read_with_model(first, second, **flags).tracks.t - start == pytest.approx(SECONDS)


def test_a_flag_overrides_all(read_with_model):
    text = make_walk("id,time (s),x,y", 10)
    assert (
        read_with_model(make_walk("id,t,x,y", 25), text, {"fps": 10}, fps=25).tracks.t.tolist()
        == SECONDS
    )


def test_a_stated_frame_rate_overrides_the_persisted_one(read, write_file):
    boxes = "10,1,0,0,2,2,1\n20,1,1,0,2,2,1\n"
    persisted = round_trip_schema(read(boxes, "a.txt", fps=20))
    assert read_file(write_file(boxes, "b.txt"), schema=persisted).tracks.t.tolist() == [0.5, 1]
    write_file("[Sequence]\nframeRate=10\n", "c/seqinfo.ini")
    assert read_file(write_file(boxes, "c/gt.txt"), schema=persisted).tracks.t.tolist() == [1, 2]


def test_persisted_formats_apply_only_where_the_file_is_ambiguous(read_with_model):
    german = "track_id;t;x;y\né;31.01.2024 10:00;1,5;2\n".encode("utf-16")
    plain = read_with_model(german, "track_id,t,x,y\né,01/31/2024 10:00,1.5,2\n", encoding="utf-16")
    again = read_with_model(german, german, encoding="utf-16")
    assert plain.to_frame().equals(again.to_frame())
    assert plain.to_frame().iloc[0].tolist() == [
        "tracks",
        "é",
        pd.Timestamp(2024, 1, 31, 10),
        1.5,
        2,
    ]


@pytest.mark.parametrize(
    ("names", "metre", "units"),
    [("x (km),y (km)", 1e-3, "kilometres"), ("pos_x_mm,pos_y_mm", 1e3, "millimetres")],
)
def test_stated_lengths_are_converted_and_restored(
    read_with_model, write_file, tmp_path, names, metre, units
):
    metres, other = make_walk("id,t,x (m),y (m)"), make_walk(f"id,t,{names}", metre=metre)
    copies = []
    for text in (metres, other):
        wfb.write_table(wfb.read_tracks(write_file(text)), tmp_path / "copy.csv")
        copies.append((tmp_path / "copy.csv").read_text())
    for text in (other, copies[1]):
        result = read_with_model(metres, text)
        assert result.tracks.pos[-1] == pytest.approx([9, 1])
        assert result.restore_coordinates(np.array([[9.0, 1.0]]))["x"] == pytest.approx([9 * metre])
        assert (result.length_factor, result.schema.error_units) == (metre, units)
    assert read_with_model(other, copies[0]).tracks.pos[-1] == pytest.approx([9 * metre, metre])


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ("x (px),y (px)", "pixels.*metres"),
        ("lon,lat", "degrees.*metres"),
        ("x (chains),y (chains)", "chains"),
    ],
)
def test_other_units_are_refused_by_name(read_with_model, names, message):
    with pytest.raises(wfb.WfbError, match=message):
        read_with_model(make_walk("id,t,x (m),y (m)"), make_walk(f"id,t,{names}"))


def test_other_x_and_y_do_not_inherit_a_models_degrees(read_with_model):
    with pytest.raises(wfb.WfbError, match="degrees"):
        read_with_model(make_walk("id,t,lon,lat"), make_walk("id,t,x,y"))


def test_coordinates_come_in_the_models_order(read_with_model):
    first, second = "t,lat,lon,alt (m)\n0,50,8,100\n", "t,longitude,latitude,alt (ft)\n0,8,50,100\n"
    flags = {"coord_cols": "longitude,latitude,alt (ft)"}
    result = read_with_model(first, second, flags, coord_cols="lat,lon,alt (m)")
    assert result.tracks.pos.tolist() == [pytest.approx([50, 8, 30.48])]
    back = {
        name: values[0] for name, values in result.restore_coordinates(result.tracks.pos).items()
    }
    assert back == pytest.approx({"longitude": 8, "latitude": 50, "alt (ft)": 100})


def test_a_model_needs_its_extras(read_with_model):
    text = "track_id,t,x,y,speed,route\na,0,0,0,2.5,14b\n"
    extras = read_with_model(text, text.replace("14b", "14"), keep_cols="speed,route").tracks.extras
    assert {name: list(values) for name, values in extras.items()} == {
        "speed": [2.5],
        "route": ["14"],
    }
    with pytest.raises(wfb.WfbError, match=r"'speed' \(the model needs it"):
        read_with_model(text, make_walk("id,t,x,y"), keep_cols="speed")


@pytest.mark.parametrize(
    ("name", "tick", "start"),
    [("t", 1, 0), ("when", 7, 0), ("time_ms", 1000, 0), ("frame", 25, 0), ("t", 1000, UNIX * 1000)],
)
def test_a_model_fitted_in_python_reads_the_file_as_the_dataframe(write_file, name, tick, start):
    text = make_walk(f"who,{name},x,y,camera", tick, start).replace(",1\n", ",1,north\n")
    text += text.split("\n", 1)[1].replace("1,north", "90,south")
    options = ReadOptions(id_col="who", time_col=name, source_col="camera")
    fitted = read_dataframe(pd.read_csv(io.StringIO(text)), options)
    from_file = read_file(write_file(text), schema=round_trip_schema(fitted))
    assert fitted.tracks.t.tolist() == [start + tick * t for t in SECONDS] * 2
    assert from_file.tracks.compute_checksum() == fitted.tracks.compute_checksum()
    assert (
        from_file.time_format.from_seconds(from_file.tracks.t).tolist() == fitted.tracks.t.tolist()
    )


def test_seconds_for_a_model_that_counts_in_other_ticks(write_file):
    def fit_schema(name):
        return round_trip_schema(
            read_dataframe(pd.read_csv(io.StringIO(make_walk(f"id,{name},x,y", 1000))))
        )

    path = write_file(make_walk("id,time (s),x,y"))
    assert read_file(path, schema=fit_schema("time_ms")).tracks.t.tolist() == [0, 2000, 4000, 6000]
    with pytest.raises(wfb.WfbError, match="fitted to frame numbers"):
        read_file(path, schema=fit_schema("frame"))


def test_a_model_fitted_to_read_tracks_reads_the_file_itself(write_file):
    path = write_file("5,1,0,0,2,4,1\n10,1,1,0,2,4,1\n", "a.txt")
    fitted = read_dataframe(wfb.read_tracks(path, fps=5, boxes="corners"))
    assert (fitted.schema.boxes, fitted.schema.image) == (True, True)
    result = read_file(path, schema=round_trip_schema(fitted))
    assert result.tracks.to_frame().iloc[1, 2:].tolist() == [2, 1, 0, 3, 4]


def test_schemas_of_version_1(write_file):
    columns = {"id": "agent_id", "time": "t", "coords": ["x", "y"], "source": "source"}
    options = {"id_col": "who", "time_col": "t", "fps": 25.0, "link_gate": None}
    notes = {"read": options, "units": "pixels", "author": "Ann"}
    by_command, own = Schema.from_version_1(columns, notes, boxes=False)
    assert (own, by_command.image) == ({"author": "Ann"}, True)
    assert (
        read_file(write_file(make_walk("who,t,x,y", 25)), schema=by_command).tracks.t.tolist()
        == SECONDS
    )

    # In Python, it took numbers as they were, and these names as a plane.
    columns |= {"coords": ["location-long", "location-lat"], "numeric_time": True}
    in_python, own = Schema.from_version_1(columns, {"units": "mine"}, boxes=False)
    path = write_file(make_walk("agent_id,t,location-long,location-lat", 1000, UNIX * 1000))
    for result in (
        read_file(path, schema=in_python),
        read_dataframe(pd.read_csv(path), schema=in_python),
    ):
        assert (result.tracks.compute_intervals()[0], result.schema.degrees) == (2000, None)
    assert own == {"units": "mine"}
