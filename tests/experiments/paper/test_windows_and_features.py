import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from experiments.paper import features, windows
from wfb_jax.tracks.table import from_table


def create_tracks(sizes):
    """Random positions at uneven times, with `sizes` rows in each track."""
    rng, rows = np.random.default_rng(0), sum(sizes)
    table = pd.DataFrame(rng.normal(size=(rows, 2)), columns=["x", "y"])
    agent = np.repeat(np.arange(len(sizes)), sizes).astype(str)
    return from_table(table.assign(agent_id=agent, t=rng.uniform(0.1, 1, rows).cumsum()))


@given(st.lists(st.integers(1, 60), min_size=1, max_size=12))
def test_irregular_windows_follow_the_protocol(sizes):
    tracks = create_tracks(sizes)
    observed = windows.sample_irregular_windows(tracks, seed=1)
    assert len(observed) == sum(2 * max(0, n - 33) for n in sizes)
    rows = np.c_[observed, windows.get_target_rows(observed)]
    assert np.isin(np.diff(observed), [1, 2, 3]).all() and (np.diff(rows[:, 7:]) == 1).all()
    assert (tracks.track[rows] == tracks.track[rows[:, :1]]).all()


def test_gaps_keep_their_length_and_pauses_are_never_spanned():
    t = 1.7e9 + np.r_[0:40, 45:85, 9000:9040] * 0.01
    tracks = from_table(pd.DataFrame({"agent_id": "a", "t": t, "x": 0.0, "y": 0.0}))
    observed = windows.sample_irregular_windows(tracks, 0, max_gap=1.0)
    assert len(observed) == 2 * (80 - 33) + 2 * (40 - 33)
    assert windows.compute_intervals(t, np.array([[38, 39, 40]]))[0] == pytest.approx(
        [0, 0.01, 0.06], abs=1e-6
    )


def test_motion_features_are_backward_differences_standardised():
    tracks = create_tracks([60, 50])
    observed = windows.sample_irregular_windows(tracks, 0)
    dt = windows.compute_intervals(tracks.t, observed)
    data = features.WindowArrays(
        tracks.pos, observed, dt, dt, features.compute_statistics(tracks, observed, dt)
    )
    x, model_dt = features.build_inputs(jax.device_put(data), jnp.arange(len(dt)), "motion")
    gaps = np.diff(tracks.t[observed])[..., None]
    velocity = np.diff(tracks.pos[observed], axis=1) / gaps
    raw = tracks.pos[observed], velocity, np.diff(velocity, axis=1) / gaps[:, 1:], gaps
    for actual, values in zip(
        (x[..., :2], x[..., 2:4], x[..., 4:], model_dt[..., None]), raw, strict=True
    ):
        undefined_count = 8 - values.shape[1]
        assert not actual[:, :undefined_count].any()
        np.testing.assert_allclose(
            actual[:, undefined_count:],
            (values - values.mean((0, 1))) / values.std((0, 1)),
            atol=1e-4,
        )


def test_interval_conditions():
    dt = np.tile(np.arange(8, dtype=np.float32), (50, 1))
    shuffled = features.apply_interval_condition(dt, "shuffled", 4.0, seed=0)
    assert (np.sort(shuffled) == dt).all() and not shuffled[:, 0].any()
    assert len(np.unique(shuffled, axis=0)) > 40
    assert features.apply_interval_condition(dt, "constant", 4.0, 0)[0].tolist() == [0] + [4] * 7
