"""Plots of constructed forecasts, so that every line has known coordinates."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.patches import Circle
from PIL import Image

import wfb_jax as wfb

T = np.arange(21.0)


def make_track(name, x, y):
    return pd.DataFrame({"agent_id": name, "t": T, "x": x, "y": y})


@pytest.fixture(scope="module")
def tracks():
    """Twenty parked agents, four that go straight, and one that turns a corner at t = 10."""
    parked = [make_track(f"parked {i}", 5.0 * i, -9.0) for i in range(20)]
    straight = [make_track(f"speed {v}", v * T, 10.0 * v) for v in (1, 2, 3, 4)]
    corner = make_track("$corner_$", 2 * np.minimum(T, 10), 2 * np.maximum(T - 10, 0))
    return pd.concat([*parked, *straight, corner], ignore_index=True)


def make_forecast(tracks, origins=(10,), horizons=(1, 2, 3, 4, 5, 6)):
    """The truth, as a forecast would give it."""
    parts = [
        tracks[tracks["t"] == origin + horizon].assign(horizon=float(horizon), origin=float(origin))
        for origin in origins
        for horizon in horizons
    ]
    table = pd.concat(parts, ignore_index=True)
    coords = list(tracks.columns[2:])
    return table[["agent_id", "t", "horizon", *coords, "origin"]].assign(radius_90=table["horizon"])


def get_line(ax, label):
    (found,) = (line for line in ax.lines if line.get_label() == label)
    return found.get_xydata()


def get_titles(figure):
    return [ax.get_title(loc="left") for ax in figure.axes]


def test_the_scene_shows_all_tracks_and_the_panels_only_moving_ones(tracks, tmp_path):
    figure = wfb.plot_forecast(tracks, make_forecast(tracks), path=tmp_path / "a.png")
    scene, *panels = get_titles(figure)
    assert scene == "25 tracks, forecast for time 16" and len(panels) == 4
    assert panels[:2] == ["A  speed 4: moves furthest", "B  $corner_$: turns most"]
    assert not any("parked" in title for title in panels)
    assert Image.open(tmp_path / "a.png").width > 1000


def test_a_panel_has_truth_constant_velocity_one_radius_and_time_labels(tracks):
    figure = wfb.plot_forecast(tracks, make_forecast(tracks), ids=["$corner_$"])
    _, ax = figure.axes
    assert get_line(ax, "Constant velocity").tolist() == [[20, 0], [32, 0]]
    assert get_line(ax, "Truth")[-1].tolist() == get_line(ax, "Forecast")[-1].tolist() == [20, 12]
    assert get_line(ax, "History")[-1].tolist() == [20, 0]
    circles = [(*patch.center, patch.radius) for patch in ax.patches]
    assert circles == [(20, 12, 6)] and not ax.patches[0].get_fill()
    assert "+6 s" in [label.get_text() for label in ax.texts]
    assert ax.get_aspect() == 1 and not ax.yaxis_inverted()


@pytest.mark.parametrize(("factor", "expected_radii"), [(2, [8]), (100, [])])
def test_a_radius_that_would_hide_the_track_is_stated_but_not_drawn(tracks, factor, expected_radii):
    forecast = make_forecast(tracks)
    forecast["radius_90"] *= factor
    _, ax = wfb.plot_forecast(tracks, forecast, ids=["$corner_$"]).axes
    assert [patch.radius for patch in ax.patches] == expected_radii
    assert any(f"at the end: {6 * factor} " in label.get_text() for label in ax.texts)


@pytest.mark.filterwarnings("error")
def test_ids_in_any_script_give_no_warning(tmp_path, caplog):
    names = ["東京丸", "سفينة", "जहाज़", "Δήλος", "tug\x1b[2J"]
    tracks = pd.concat(make_track(name, T, T) for name in names)
    figure = wfb.plot_forecast(tracks, make_forecast(tracks), path=tmp_path / "a.png", ids=names)
    for name, title in zip(names, get_titles(figure)[1:], strict=True):
        assert name[0] in title or ascii(name[0])[1:-1] in title
    assert not caplog.records


def test_boxes_are_boxes_with_y_downwards(tracks):
    boxes = tracks.rename(columns={"x": "x1", "y": "y1"})
    boxes = boxes.assign(x2=boxes["x1"] + 3, y2=boxes["y1"] + 7)
    table = wfb.read_tracks(boxes, units="pixels", boxes="corners")
    figure = wfb.plot_forecast(table, make_forecast(boxes), ids="speed 1")
    assert all(ax.yaxis_inverted() for ax in figure.axes)
    outlines = [line.get_path().get_extents() for line in figure.axes[1].lines[-3:]]
    assert {outline.bounds for outline in outlines} == {(10, 10, 3, 7), (16, 10, 3, 7)}
    assert not figure.axes[1].patches


def test_degrees_cross_the_date_line_in_metres_with_clock_times():
    ship = pd.DataFrame({"agent_id": 7, "t": T, "lon": (359.9 + 0.01 * T) % 360 - 180, "lat": 60.0})
    forecast = make_forecast(ship).assign(radius_90=np.inf)

    def to_dates(minutes):
        return pd.Timestamp("2024-01-31 12:00", tz="Asia/Tokyo") + pd.to_timedelta(minutes, "min")

    forecast = forecast.assign(t=to_dates(forecast["t"]), origin=to_dates(forecast["origin"]))
    scene, ax = wfb.plot_forecast(ship.assign(t=to_dates(ship["t"])), forecast).axes
    assert np.ptp(scene.get_xlim()) < 1 and scene.get_aspect() == pytest.approx(2)
    np.testing.assert_allclose(get_line(ax, "Forecast")[-1], [0.06 * 55_800, 0], atol=5)
    assert {"12:10", "12:16", "90% radius at the end: infinite"} <= {
        text.get_text() for text in ax.texts
    }
    assert not any(isinstance(patch, Circle) for patch in ax.patches)


def test_one_coordinate_is_drawn_against_time_under_the_users_names(tracks):
    depths = tracks[["agent_id", "t", "x"]].rename(columns={"x": "depth"})
    renamed = depths.rename(columns={"agent_id": "diver"})
    figure = wfb.plot_forecast(renamed, make_forecast(depths), ids=["speed 2"], id_col="diver")
    assert get_line(figure.axes[1], "Forecast")[[0, -1]].tolist() == [[0, 20], [6, 32]]


def test_modes_fade_with_their_probability(tracks):
    forecast = make_forecast(tracks)
    modes = pd.concat([forecast.assign(mode=i, probability=p) for i, p in enumerate((0.9, 0.1))])
    ax = wfb.plot_forecast(tracks, forecast, modes, ids=["speed 1"]).axes[1]
    likely, unlikely = (line.get_alpha() for line in ax.lines if line.get_label() == "Modes")
    assert likely > 2 * unlikely


def test_a_gif_plays_each_origin_and_its_forecast_moves(tracks, tmp_path):
    backtest = make_forecast(tracks, origins=range(1, 11))
    wfb.plot_forecast(tracks, backtest, path=tmp_path / "a.gif", ids=["speed 4"])
    centroids = []
    with Image.open(tmp_path / "a.gif") as gif:
        for frame in range(gif.n_frames):
            gif.seek(frame)
            red, _, blue = np.asarray(gif.convert("RGB"), int)[:-60].T  # above the legend
            centroids.append(np.nonzero(blue - red > 120)[0].mean())
    assert len(centroids) == 10 and (np.diff(centroids) > 0).all()


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({}, {"ids": ["nobody"]}, "'nobody': it has no forecast"),
        ({}, {"ids": [f"parked {i}" for i in range(13)]}, "12 at most"),
        ({}, {"path": "a.gif"}, "Give it a backtest"),
        ({}, {"path": "a.bmp"}, r"\.png, \.svg"),
        ({"agent_id": "stranger"}, {}, "not of these tracks"),
    ],
)
def test_what_cannot_be_drawn_is_refused(tracks, tmp_path, monkeypatch, change, options, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(wfb.WfbError, match=message):
        wfb.plot_forecast(tracks, make_forecast(tracks).assign(**change), **options)
    assert not list(tmp_path.iterdir())
