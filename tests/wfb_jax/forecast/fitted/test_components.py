"""The holdout split, the blend solver, calibration and the neighbour search."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from wfb_jax.forecast.fitted import inputs, neighbours
from wfb_jax.forecast.fitted.scales import DataScales
from wfb_jax.forecast.fitting import calibration, holdout
from wfb_jax.forecast.fitting.blend_fitting import solve_convex_weights
from wfb_jax.forecast.windows.origins import Origins
from wfb_jax.io.read import read_dataframe


@pytest.mark.parametrize(
    ("track_count", "source_count", "unit"),
    [(100, 20, "source"), (40, 2, "agent_id"), (5, 1, None)],
)
def test_whole_sources_whole_tracks_or_ends_are_held_out(
    simulate_forks, track_count, source_count, unit
):
    table = simulate_forks(track_count, 20).assign(source=lambda d: d["agent_id"] % source_count)
    tracks = read_dataframe(table).tracks
    table = tracks.to_frame().assign(is_held_out=holdout.select_held_out_rows(tracks, 4.8, seed=0))
    assert 0.15 < table["is_held_out"].mean() <= 0.25
    if unit:
        assert (table.groupby(unit)["is_held_out"].nunique() == 1).all()
    else:
        assert table.groupby("agent_id")["is_held_out"].is_monotonic_increasing.all()


def test_long_tracks_are_held_out_in_segments_whose_targets_are_never_trained_on(simulate_forks):
    split = holdout.split_holdout(
        read_dataframe(simulate_forks(12, 3000)).tracks, None, 4.8, seed=0
    )
    times, durations = split.validation.t, split.held_out_durations
    assert len(split.training.agent_id) == 12 and 0.15 < np.mean(durations > 0) < 0.25
    is_trained = np.isin(times, split.training.t)
    for row in np.flatnonzero(durations)[::50]:
        is_target = (times > times[row]) & (times <= times[row] + durations[row] + 1e-9)
        is_target &= split.validation.track == split.validation.track[row]
        assert is_target.any() and not is_trained[is_target].any()


def test_conformal_ranks_have_the_finite_sample_correction():
    assert calibration.compute_conformal_factors(np.arange(19.0, 0, -1))[90] == 18


@given(st.integers(0, 99))
def test_the_blend_solver_matches_a_grid_search(seed):
    rng = np.random.default_rng(seed)
    errors = rng.standard_t(3, (3, 200, 2)) * rng.uniform(0.5, 2, (3, 1, 1)) + rng.normal(
        size=(200, 2)
    )
    grid = [(a, b, 40 - a - b) for a in range(41) for b in range(41 - a)]
    weights = np.vstack([solve_convex_weights(errors), np.array(grid) / 40])
    costs = np.linalg.norm(np.tensordot(weights, errors, axes=1), axis=-1).mean(axis=1)
    assert weights[0].min() >= 0 and weights[0].sum() == pytest.approx(1)
    assert costs[0] <= 1.002 * costs.min()


def test_shuffling_keeps_each_windows_intervals_and_padding():
    intervals = np.tile(np.r_[0, 0, np.arange(1.0, 7)], (50, 1))
    shuffled = inputs.shuffle_intervals(intervals)
    assert (np.sort(shuffled) == intervals).all() and not shuffled[:, :2].any()
    assert (shuffled != intervals).mean() > 0.5


@given(st.lists(st.integers(1, 12), min_size=2, max_size=40), st.integers(0, 99), st.integers(1, 4))
def test_fitted_neighbours_match_an_exhaustive_search(row_counts, seed, count):
    rng, ids = np.random.default_rng(seed), np.repeat(np.arange(len(row_counts)), row_counts)
    t = np.concatenate([3 * rng.random() + rng.uniform(0.1, 1, n).cumsum() for n in row_counts])
    x, y = rng.normal(size=(2, len(t)))
    table = pd.DataFrame({"source": ids % 2, "agent_id": ids, "t": t, "x": x, "y": y})
    tracks, max_age, radius = read_dataframe(table).tracks, 0.7, 2.0
    interval, length = max_age / neighbours.MAX_NEIGHBOUR_AGE, radius / neighbours.NEIGHBOUR_RADIUS
    scales = DataScales(interval, 1.0, length, 1, False, 2, [0.0, 1.0], [0.0, 1.0])
    origins = Origins(np.arange(len(t)), tracks.t + 0.05 * (seed % 2))
    actual = neighbours.find_neighbour_rows(tracks, origins, scales, count)
    for row, now in enumerate(origins.times):
        latest = {tracks.track[other]: other for other in np.flatnonzero(tracks.t <= now)}
        del latest[tracks.track[row]]
        candidates = sorted(
            (np.linalg.norm(tracks.pos[other] - tracks.pos[row]), other)
            for track, other in latest.items()
            if tracks.scene[track] == tracks.scene[tracks.track[row]]
            and now - tracks.t[other] < max_age
        )
        expected = [other for distance, other in candidates if distance < radius][:count]
        assert actual[row].tolist() == expected + [-1] * (count - len(expected))
