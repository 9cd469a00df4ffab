"""Simulated tracks along known paths, and fits that several test files share."""

import numpy as np
import pandas as pd
import pytest

import wfb_jax as wfb


def simulate_paths(track_count, row_count, path, seed=0):
    """Tracks at irregular times along `path(t, sign)`, never two at once. Each draws its sign."""
    rng, parts = np.random.default_rng(seed), []
    for index in range(track_count):
        t = rng.uniform(0.2, 0.6, row_count).cumsum()
        x, y = path(t, rng.choice([-1, 1])) + 0.01 * rng.normal(size=(2, row_count))
        parts.append(pd.DataFrame({"agent_id": index, "t": t + 1000 * index, "x": x, "y": y}))
    return pd.concat(parts, ignore_index=True)


def compute_fork_path(t, sign):
    """Along x to 6, then along y in the direction of `sign`."""
    return np.array([np.minimum(t, 6), sign * np.maximum(t - 6, 0)])


@pytest.fixture(scope="session", name="simulate_paths")
def get_simulate_paths():
    return simulate_paths


@pytest.fixture(scope="session")
def simulate_forks():
    return lambda track_count, row_count=30, seed=0: simulate_paths(
        track_count, row_count, compute_fork_path, seed
    )


@pytest.fixture(scope="session")
def simulate_turns():
    """Every track turns at x = 6, but starts elsewhere, so only its position predicts the turn."""
    return lambda seed, sign=1: simulate_paths(
        60, 30, lambda t, _: compute_fork_path(t - 3 * np.sin(t[0] * 99), sign), seed
    )


@pytest.fixture(scope="session")
def create_forecaster():
    def create_with_design(steps=250, horizon=4.8, history=8, modes=1, **design):
        return wfb.Forecaster(horizon, history, modes, design=wfb.Design(steps=steps, **design))

    return create_with_design


@pytest.fixture(scope="session")
def route_model(create_forecaster, simulate_turns):
    return create_forecaster(steps=500).fit(simulate_turns(seed=0))


@pytest.fixture(scope="session")
def fork_model(create_forecaster, simulate_forks):
    return create_forecaster(steps=750, modes=4, history=None).fit(simulate_forks(100))
