"""Arrival probabilities and times, zone tables, and the flow plot."""

import numpy as np
import pandas as pd
import pyproj
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

import wfb_jax as wfb
from wfb_jax.forecast import arrivals

COLUMNS = ["source", "agent_id", "origin", "zone", "probability", "time_to_arrival", "arrival_time"]
GEOD = pyproj.Geod(ellps="WGS84")


@pytest.fixture(scope="module")
def pretrained_model():
    return wfb.Forecaster.pretrained()


@pytest.fixture
def line():
    """One track at 10 m/s along x, which ends at x = 390 and t = 39."""
    t = np.arange(40.0)
    return pd.DataFrame({"agent_id": "a", "t": t, "x": 10 * t, "y": 0.0})


@pytest.fixture
def ship():
    """The same motion eastward over the date line, with dates."""
    t = np.arange(40.0)
    lon, lat, _ = GEOD.fwd(np.full(40, 179.992), np.full(40, 60.0), np.full(40, 90.0), 10 * t)
    times = pd.Timestamp("2024-05-01 12:00", tz="Europe/Oslo") + pd.to_timedelta(t, "s")
    return pd.DataFrame({"agent_id": "a", "t": times, "lat": lat, "lon": lon})


def create_zones(**columns):
    return pd.DataFrame({"zone": ["pier"], "x": [500.0], "y": [0.0], "radius": [30.0]} | columns)


@given(st.integers(0, 999), st.integers(1, 3))
def test_entry_times_match_dense_sampling(seed, axis_count):
    rng = np.random.default_rng(seed)
    paths, radii = rng.normal(size=(axis_count, 5, 40)), rng.uniform(0.1, 1, 40)
    paths[:, 2] = paths[:, 1]  # a segment of length zero
    times = np.linspace(0, 1, 8001)
    dense = np.apply_along_axis(lambda x: np.interp(times, np.linspace(0, 1, 5), x), 1, paths)
    is_inside = np.linalg.norm(dense, axis=0) <= radii
    expected = np.where(is_inside.any(axis=0), times[is_inside.argmax(axis=0)], np.inf)
    np.testing.assert_allclose(arrivals.compute_entry_times(paths, radii), expected, atol=2e-4)


def test_a_track_enters_the_zone_ahead_and_is_inside_its_own(pretrained_model, line):
    zones = create_zones(zone=["ahead", "behind", "here"], x=[500, 100, 385], y=0, radius=30)
    table = pretrained_model.predict_arrivals(line, zones, horizon=20)
    assert list(table) == COLUMNS and (table["origin"] == 39).all()
    table = table.set_index("zone")
    assert table["probability"].get("behind", 0) < 0.05 and table.loc["ahead", "probability"] > 0.8
    assert table.loc["ahead", "time_to_arrival"] == pytest.approx(8, abs=0.5)
    assert table.loc["here", ["probability", "time_to_arrival"]].tolist() == [1, 0]
    assert (table["arrival_time"] == table["origin"] + table["time_to_arrival"]).all()


def test_a_small_zone_between_two_forecast_times_counts(route_model, simulate_turns):
    track = simulate_turns(seed=1).query("agent_id == 0 and x < 3")
    step = 4.8 / arrivals.SEGMENT_COUNT
    ends = route_model.predict(track, [2 * step, 3 * step], scene="same")[["x", "y"]]
    zones = create_zones(**ends.mean().to_dict(), radius=0.01)
    table = route_model.predict_arrivals(track, zones, scene="same")
    assert table["probability"].item() == 1
    assert table["time_to_arrival"].item() == pytest.approx(2.5 * step, abs=0.02)


def test_both_branches_of_a_fork_get_about_half(fork_model, simulate_forks):
    tracks = simulate_forks(10, seed=3)
    origins = tracks[tracks["x"] < 4.5].groupby("agent_id").tail(1)[["agent_id", "t"]]
    zones = create_zones(zone=["left", "right", "on"], x=[6, 6, 9], y=[2.5, -2.5, 0], radius=1)
    table = fork_model.predict_arrivals(tracks, zones, origins=origins, scene="same")
    means = table.groupby("zone")["probability"].sum() / 10
    assert means[["left", "right"]].between(0.3, 0.7).all() and means.get("on", 0) < 0.1
    likely = table[table["probability"] > 0.2]
    np.testing.assert_allclose(likely["arrival_time"] % 1000, 7.5, atol=0.5)


def test_degrees_and_dates_keep_their_types(pretrained_model, ship):
    lon, lat, _ = GEOD.fwd(179.992, 60, 90, 500)
    zones = pd.DataFrame({"Zone": [7], "Longitude": [lon], "Latitude": [lat], "radius_km": [0.03]})
    row = pretrained_model.predict_arrivals(ship, zones, horizon="20s").iloc[0]
    assert lon < 0 and row["zone"] == "7" and row["origin"] == ship["t"].iloc[-1]
    assert row["time_to_arrival"] == pytest.approx(8, abs=0.5)
    delay = (row["arrival_time"] - row["origin"]).total_seconds()
    assert delay == pytest.approx(row["time_to_arrival"], abs=1e-5)


def test_at_uses_no_later_row_and_counts_from_that_moment(pretrained_model, line):
    altered, zones = line.assign(y=(line["t"] > 35.5) * 500.0), create_zones()
    tables = [pretrained_model.predict_arrivals(x, zones, 20, at=35.5) for x in (line, altered)]
    assert_frame_equal(*tables)
    assert tables[0]["time_to_arrival"].item() == pytest.approx(11.5, abs=0.7)


def test_blocks_of_zones_and_chunks_of_origins_do_not_change_the_table(
    fork_model, simulate_forks, monkeypatch
):
    tracks, (x, y) = simulate_forks(9, 12), np.random.default_rng(0).uniform(-4, 8, (2, 50))
    zones = create_zones(zone=range(50), x=x, y=y, radius=1.0)
    expected = fork_model.predict_arrivals(tracks, zones)
    monkeypatch.setattr(arrivals, "CHUNK_SIZE", 4)
    monkeypatch.setattr(arrivals, "MAX_PAIRS_PER_BLOCK", 30)
    assert len(expected) > 9
    assert_frame_equal(fork_model.predict_arrivals(tracks, zones), expected, atol=1e-4)


def test_boxes_arrive_by_their_centre_and_a_height_is_optional(pretrained_model, line):
    boxes = line[["agent_id", "t"]].assign(x1=line["x"] - 50, y1=-80, x2=line["x"] + 50, y2=80)
    aircraft, model_3d = line.assign(z=900.0), wfb.Forecaster.pretrained(coord_cols=("x", "y", "z"))
    for model, tracks in [(pretrained_model, boxes), (model_3d, aircraft)]:
        table = model.predict_arrivals(tracks, create_zones(), 20)
        assert table["time_to_arrival"].item() == pytest.approx(8, abs=0.5)
    assert model_3d.predict_arrivals(aircraft, create_zones(z=0), 20).empty


def test_no_arrival_and_no_origin_give_an_empty_table(pretrained_model, line):
    for tracks, zones in [(line, create_zones(y=2000.0)), (line.head(0), create_zones())]:
        table = pretrained_model.predict_arrivals(tracks, zones, 5)
        assert table.empty and list(table) == COLUMNS


def test_zone_names_from_a_file_stay_text(pretrained_model, line, tmp_path):
    path = tmp_path / "zones.csv"
    path.write_text("\ufeffzone;x;y;radius\n007;390;0;1,5\nNA;390;0;2,5\n=1+1;390;0;3\n", "utf-8")
    assert pretrained_model.predict_arrivals(line, path, 5)["zone"].tolist() == [
        "007",
        "NA",
        "=1+1",
    ]


@pytest.mark.parametrize(
    ("zones", "message"),
    [
        (create_zones().drop(columns="radius"), "need a column 'radius'"),
        (create_zones().drop(columns="zone"), "need a column 'zone'"),
        (create_zones().head(0), "no rows"),
        (create_zones(zone=[None]), "no `zone` name"),
        (create_zones(radius=np.nan), "`radius` must be a number, got an empty cell"),
        (create_zones(radius="30 m"), "`radius` must be a number, got '30 m'"),
        (create_zones(radius=0), "must be positive"),
        (pd.concat([create_zones()] * 2), "'pier' is repeated"),
        (create_zones().rename(columns={"x": "lon", "y": "lat"}), "coordinates 'x', 'y'"),
        (create_zones().rename(columns={"radius": "radius_km"}), "is in kilometres"),
        (create_zones(x=5e5, y=4e6), "in the tracks' units"),
        ([("pier", 1, 2, 3)], "must be a DataFrame or a path"),
    ],
)
def test_invalid_zones_are_refused_with_the_cause(pretrained_model, line, zones, message):
    with pytest.raises(wfb.WfbError, match=message):
        pretrained_model.predict_arrivals(line, zones, 5)


@pytest.mark.parametrize(
    ("lon", "lat", "radius", "message"),
    [(5e5, 4e6, 30, "not in degrees"), (180, 60, 0.003, "in metres"), (60, -74, 30, "swapped")],
)
def test_zones_in_other_units_than_degrees_are_refused(
    pretrained_model, ship, lon, lat, radius, message
):
    zones = pd.DataFrame({"zone": ["pier"], "lon": lon, "lat": lat, "radius": radius})
    with pytest.raises(wfb.WfbError, match=message):
        pretrained_model.predict_arrivals(ship, zones, 5)


def test_a_horizon_beyond_the_fit_is_refused(route_model, line):
    with pytest.raises(wfb.WfbError, match="fitted for"):
        route_model.predict_arrivals(line, create_zones(), horizon="1min")


def test_the_flow_plot_draws_the_learned_turn(route_model, simulate_turns, tmp_path):
    zones = create_zones(zone=[r"$\frac$"], x=6.0, y=3.0, radius=1.0)
    figure = wfb.plot_flow(
        route_model, simulate_turns(seed=1), zones=zones, path=tmp_path / "a.png"
    )
    ax = figure.axes[0]
    paths = np.array(ax.collections[1].get_segments()).reshape(-1, 24, 2)
    before_turn = paths[(paths[:, 0, 0] > 3) & (paths[:, 0, 0] < 5)]
    assert len(before_turn) and (before_turn[:, -1, 1] > 1).all()
    assert [text.get_text() for text in ax.texts] == [r"$\frac$"]
    assert (tmp_path / "a.png").stat().st_size > 0
