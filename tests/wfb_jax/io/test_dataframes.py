"""DataFrames pass the same steps as files, and origins find their tracks."""

import numpy as np
import pandas as pd
import pytest

import wfb_jax as wfb
from wfb_jax.io.options import ReadOptions
from wfb_jax.io.read import locate_origins, read_dataframe


def make_walkers(**columns):
    base = {"agent_id": [7, 7, 3, 3], "t": [0, 1, 0, 1], "x": [0.0, 1, 5, 6], "y": 0.0}
    return pd.DataFrame(base | columns, index=[9, 9, 2, 1])


def test_ids_keep_their_type_and_other_columns_are_ignored():
    result = read_dataframe(make_walkers(z=1.0, lon=2.0, lat=3.0, time="noon"))
    assert (list(result.tracks.agent_id), result.tracks.coords) == ([3, 7], ("x", "y"))
    assert (list(result.tracks.source), result.tracks.extras) == (["tracks"] * 2, {})


@pytest.mark.parametrize("dtype", ["str", object, "string", "Int64", "uint8", "category"])
@pytest.mark.parametrize("repeat_count", [1, 50])  # short and long columns are encoded differently
def test_ids_of_any_length_keep_their_dtype(dtype, repeat_count):
    ids = pd.Series([7, 3, 5] * repeat_count).astype(dtype)
    frame = pd.DataFrame({"agent_id": ids, "t": ids.index // 3, "x": ids.index % 3, "y": 0.0})
    tracks = read_dataframe(frame).tracks
    assert (tracks.agent_id.dtype, list(tracks.agent_id)) == (ids.dtype, list(ids[[1, 2, 0]]))
    assert tracks.pos[tracks.bounds[:-1], 0].tolist() == [1, 2, 0]


def test_output_has_the_frames_own_names():
    frame = make_walkers().set_axis(["who", "when", 0, 1], axis=1)
    result = read_dataframe(frame, ReadOptions(id_col="who", time_col="when", coord_cols=(1, 0)))
    assert result.restore_coordinates(result.tracks.pos)[0].tolist() == [5, 6, 0, 1]


def test_ids_that_restart_in_each_video():
    rows = [(clip, 1, t, t, 50 * k) for k, clip in enumerate("pq") for t in range(9)]
    frame = pd.DataFrame(rows, columns=["video", "agent_id", "t", "x", "y"])
    assert list(read_dataframe(frame).tracks.source) == ["p", "q"]
    with pytest.raises(wfb.WfbError, match=r"9 of 18 rows.*source_col"):
        read_dataframe(frame.rename(columns={"video": "take"}))


@pytest.mark.parametrize("names", [("location-long", "location-lat"), ("ais_lon", "ais_lat")])
def test_degrees_are_degrees_in_python_too(write_file, names):
    times = pd.date_range("2024-05-01", periods=9, freq="10s")
    lon, lat = 24.5 + 1e-4 * np.arange(9), 61.25
    frame = pd.DataFrame({"track_id": 1, "timestamp": times, names[0]: lon, names[1]: lat})
    result = read_dataframe(frame)
    assert (result.schema.degrees, result.schema.error_units) == ((0, 1), "metres")
    assert tuple(result.restore_coordinates(result.tracks.pos)) == names
    assert (
        read_dataframe(wfb.read_tracks(write_file(frame.to_csv()))).tracks.coords
        == result.tracks.coords
    )


def test_a_frame_from_read_tracks_keeps_its_schema(write_file):
    path = write_file("track_id,t,x (ft),y (ft),z (ft),speed\na,0,1,2,3,4\n")
    frame = wfb.read_tracks(path, keep_cols=["speed"])
    result = read_dataframe(pd.concat([frame, frame.assign(agent_id="b")]))
    assert (result.tracks.coords, result.schema.units) == (("x", "y", "z"), "feet")
    assert not result.tracks.extras
    assert read_dataframe(frame, ReadOptions(keep_cols=["speed"])).tracks.extras["speed"] == [4]


def test_boxes_are_guessed_once():
    corners = ReadOptions(coord_cols=("x", "y", "right", "bottom"))
    boxes = read_dataframe(make_walkers(right=9, bottom=9), corners).schema
    assert boxes.boxes
    assert not read_dataframe(make_walkers(right=2, bottom=9), corners).schema.boxes
    assert read_dataframe(make_walkers(right=2, bottom=9), schema=boxes).schema.boxes


@pytest.mark.parametrize(
    "frame", [make_walkers()[:0], pd.DataFrame(columns=make_walkers().columns), pd.DataFrame()]
)
def test_no_rows_give_no_tracks(frame):
    result = read_dataframe(frame, schema=read_dataframe(make_walkers()).schema)
    assert (result.tracks.pos.shape, len(result.tracks.agent_id)) == ((0, 2), 0)
    assert [len(part) for part in locate_origins(frame, result)] == [0, 0]


@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        ([1, 2], {}, "Expected a pandas DataFrame"),
        (make_walkers(), {"id_col": "who"}, r"no column 'who' \(id_col\)"),
        (make_walkers(x=[0, 1, "two", 3]), {}, "row 2, column 'x': 'two'"),
        (make_walkers(t="soon"), {}, "'soon' is neither"),
        (make_walkers(t=np.nan), {}, "4 rows with an empty cell"),
        (make_walkers(horizon=1), {"coord_cols": ["x", "horizon"]}, "cannot be named"),
        (pd.concat([make_walkers(), make_walkers()["x"] + 1], axis=1), {}, "twice"),
    ],
)
def test_refusals(frame, options, message):
    with pytest.raises(wfb.WfbError, match=message):
        read_dataframe(frame, ReadOptions(**options))


def test_origins_under_either_names():
    frame = make_walkers(camera=list("pppq")).rename(columns={"agent_id": "who", "t": "when"})
    result = read_dataframe(frame, ReadOptions(id_col="who", time_col="when", source_col="camera"))
    own = pd.DataFrame({"camera": ["q", "p", "q"], "who": [3, 7, 7], "when": [1.5, 1, 0]})
    for origins in (own, own.set_axis(["source", "agent_id", "t"], axis=1)):
        assert [part.tolist() for part in locate_origins(origins, result)] == [
            [2, 1, -1],
            [1.5, 1, 0],
        ]
    with pytest.raises(wfb.WfbError, match="need a source column"):
        locate_origins(own.drop(columns="camera"), result)
    with pytest.raises(wfb.WfbError, match="same kind of time"):
        locate_origins(own.assign(when=pd.Timestamp("2024-01-01")), result)


def test_origins_are_in_the_zone_that_the_model_stores():
    frame = make_walkers(t=pd.to_datetime(["2024-07-01 02:00", "2024-07-01 02:01"] * 2))
    fitted = read_dataframe(frame, ReadOptions(time_zone="Europe/Berlin")).schema
    t = locate_origins(frame[:1], read_dataframe(frame, schema=fitted))[1]
    assert t.tolist() == [pd.Timestamp("2024-07-01 00:00Z").timestamp()]


def test_origins_of_a_frame_from_read_tracks(write_file):
    frame = wfb.read_tracks(write_file("track_id,frame,x,y\n7,50,0,0\n"), fps=25, keep_cols="frame")
    track, t = locate_origins(frame.assign(agent_id=7), read_dataframe(frame))
    assert (track.tolist(), t.tolist()) == ([0], [2])
