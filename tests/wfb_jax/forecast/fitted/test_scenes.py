"""When a fitted model uses position."""

import numpy as np
import pandas as pd
import pytest


def compute_errors(model, tracks):
    """The errors with the default scene, with position, and without it."""
    scenes = (None, "same", "new")
    return [model.evaluate(tracks, scene=scene).loc["all", "forecaster"] for scene in scenes]


def test_position_is_used_once_the_tracks_show_that_it_helps(route_model, simulate_turns):
    tracks = simulate_turns(seed=1)
    default, same, new = compute_errors(route_model, tracks)
    assert same < 0.5 * new and same < default < 0.75 * new
    assert compute_errors(route_model, tracks.assign(source="b"))[0] == pytest.approx(new)
    outside = tracks.assign(x=tracks["x"] + 500)
    assert compute_errors(route_model, outside)[1] == pytest.approx(new, rel=1e-3)


def test_position_is_not_used_in_a_foreign_scene(route_model, simulate_turns):
    default, same, new = compute_errors(route_model, simulate_turns(seed=1, sign=-1))
    assert default <= 1.05 * new < 0.95 * same


def test_map_coordinates_use_position_until_the_tracks_show_that_it_harms(
    create_forecaster, simulate_turns
):
    def shift_to_utm(tracks):
        return tracks.assign(x=tracks["x"] + 5e5, y=tracks["y"] + 4e6)

    model = create_forecaster(steps=500).fit(shift_to_utm(simulate_turns(seed=0)))
    default, same, _ = compute_errors(model, shift_to_utm(simulate_turns(seed=1)).head(30))
    assert default == same
    default, same, new = compute_errors(model, shift_to_utm(simulate_turns(seed=1, sign=-1)))
    assert default <= 1.05 * new < 0.95 * same


def test_no_later_row_decides_whether_position_is_used(route_model, simulate_turns):
    tracks = simulate_turns(seed=1)
    origins = tracks.groupby("agent_id").nth(8)[["agent_id", "t"]].head(12)
    is_known = tracks["t"] <= origins["t"].max()
    altered = tracks.assign(y=tracks["y"].where(is_known, -tracks["y"]))
    forecasts = (route_model.predict(x, [4], 90, origins) for x in (tracks[is_known], altered))
    pd.testing.assert_frame_equal(*forecasts)


def test_a_stream_verifies_its_scene_as_predict_does(route_model, simulate_turns):
    tracks, stream = simulate_turns(seed=1).head(339), route_model.stream()
    for _, rows in tracks.groupby("agent_id"):
        stream.update(rows["t"], rows["agent_id"], rows[["x", "y"]])
        positions = stream.predict(at=(at := rows["t"].max() + 4)).positions
    expected, without_position = (
        route_model.predict(tracks, at=at, scene=x) for x in (None, "new")
    )
    np.testing.assert_allclose(positions, expected[["x", "y"]], atol=1e-4)
    assert np.abs(positions - without_position[["x", "y"]].to_numpy()).max() > 0.05


def test_a_stream_reads_the_same_context_rows_as_predict(fork_model, simulate_forks):
    tracks, stream = simulate_forks(1, 60), fork_model.stream(scene="same")
    stream.update(tracks["t"], tracks["agent_id"], tracks[["x", "y"]])
    at = tracks["t"].max() + 2
    expected = fork_model.predict(tracks, at=at, scene="same")[["x", "y"]]
    np.testing.assert_allclose(stream.predict(at=at).positions, expected, atol=1e-4)
