"""Units, sentinels for "no position", and the range of longitudes."""

import numpy as np
import pandas as pd
import pytest

import wfb_jax as wfb
from wfb_jax.io.read import read_dataframe, read_file

MISSING = "marked as missing (left out)"


def make_track(x, y, names=("lon", "lat")):
    times = pd.date_range("2024-05-01", periods=len(x), freq="min")
    return pd.DataFrame({"track_id": "a", "time": times, names[0]: x, names[1]: y})


@pytest.mark.parametrize(
    ("names", "start", "step", "sentinel"),
    [
        (("lon", "lat"), (5, 52), 1e-3, (181, 91)),
        (("lon", "lat"), (5, 52), 1e-3, (181, 52)),
        (("lon", "lat"), (5, 52), 1e-3, (5, 91)),
        (("lon", "lat"), (5, 52), 1e-3, (0, 0)),
        (("lon", "lat"), (5, 52), 1e-3, (-999, -999)),
        (("x", "y"), (430_000, 5_760_000), 70, (0, 0)),
        (("x", "y"), (300, 200), 5, (-9999, -9999)),
    ],
)
def test_a_sentinel_is_a_missing_row(read, names, start, step, sentinel):
    frame = make_track(start[0] + step * np.arange(12.0), float(start[1]), names)
    without = read(frame.drop(index=4).to_csv(index=False))
    frame.loc[4, list(names)] = sentinel
    for result in (read(frame.to_csv(index=False)), read_dataframe(frame)):
        assert result.row_counts == {MISSING: 1}
        assert result.tracks.compute_checksum() == without.tracks.compute_checksum()
        assert result.schema.units == without.schema.units


@pytest.mark.parametrize(
    "frame",
    [
        make_track([-0.01, 0, 0.01], 0),
        make_track([179, 180, 181], 10),
        make_track([181, 181.5, 182], 10),
        make_track([0, 20_000, 40_000, 60_000], 0, ("x", "y")),
        make_track([0, 300, 301, 302], 0, ("x", "y")),
    ],
)
def test_real_positions_that_look_like_sentinels(frame):
    assert len(read_dataframe(frame).tracks.t) == len(frame)


@pytest.mark.parametrize(
    ("names", "flag", "units"),
    [(("x (km)", "y (km)"), None, "kilometres"), (("x", "y"), "metres", "metres")],
)
def test_slow_tracks_with_a_unit_are_not_degrees_nor_is_their_copy(
    read, tmp_path, names, flag, units
):
    result = read(make_track(30 + 0.002 * np.arange(9), 4.0, names).to_csv(index=False), units=flag)
    wfb.write_table(result.to_frame(), tmp_path / "copy.csv")
    for each in (result, read_file(tmp_path / "copy.csv")):
        assert (each.schema.units, each.tracks.pos[0].tolist()) == (units, [30, 4])


def test_axes_in_different_units_share_one(read):
    result = read("t,x (km),y (km),z (m)\n0,1,2,500\n")
    assert result.tracks.pos.tolist() == [[1, 2, 0.5]]
    assert result.restore_coordinates(result.tracks.pos)["z"].tolist() == [500]
    assert result.to_frame().iloc[0, 3:].tolist() == [1, 2, 0.5, "kilometres"]


def test_a_third_coordinate_beside_degrees_is_a_height(read):
    frame = make_track(8 + 0.001 * np.arange(9), 50.0, ("x", "y")).assign(z=1200.0)
    result = read(frame.to_csv(index=False), units="degrees")
    assert (result.tracks.coords, result.tracks.pos[0, 2]) == (("lon", "lat", "z"), 1200)


@pytest.mark.parametrize(("given", "expected"), [(200, [200, 359, 10]), (-160, [-160, -1, 10])])
def test_longitudes_are_restored_to_the_input_range(given, expected):
    result = read_dataframe(make_track([given, given + 0.5], 10))
    forecast = np.array([[-160.0, 0], [359, 0], [10, 0]])
    assert result.restore_coordinates(forecast)["lon"].tolist() == expected
