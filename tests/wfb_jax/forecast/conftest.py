import pytest

import wfb_jax as wfb
from wfb_jax.tracks.simulation import simulate_pedestrians


@pytest.fixture(scope="session")
def tracks():
    return simulate_pedestrians(60).to_frame()


@pytest.fixture(scope="session")
def fitted(tracks):
    """A short fit on `tracks`, without position."""
    return wfb.Forecaster(4.8, history=8, design=wfb.Design(steps=250, place=False)).fit(tracks)


@pytest.fixture(scope="session")
def pretrained():
    return wfb.Forecaster.pretrained()


@pytest.fixture(params=["pretrained", "fitted"])
def any_model(request):
    return request.getfixturevalue(request.param)
