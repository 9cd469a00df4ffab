import numpy as np
import pandas as pd
import pyproj
import pytest
from hypothesis import given
from hypothesis import strategies as st

from wfb_jax import WfbError
from wfb_jax.tracks import geodesy
from wfb_jax.tracks.splits import split_tracks
from wfb_jax.tracks.table import from_table

sizes = st.lists(st.integers(1, 60), min_size=3, max_size=12)


def make_tracks(sizes, seed=0, sources=3):
    rng, agent = np.random.default_rng(seed), np.repeat(np.arange(len(sizes)), sizes)
    t = np.concatenate([3 * rng.random() + rng.uniform(0.1, 1, n).cumsum() for n in sizes])
    x, y = rng.normal(size=(2, len(t)))
    return from_table(
        pd.DataFrame({"source": agent % sources, "agent_id": agent, "t": t, "x": x, "y": y})
    )


@given(sizes, st.sampled_from(["track", "source"]), st.integers(0, 99))
def test_splits_never_overlap_and_lose_nothing(sizes, by, seed):
    tracks = make_tracks(sizes)
    parts = [part.to_frame() for part in split_tracks(tracks, by, seed).values()]
    assert sorted(pd.concat(parts)["x"]) == sorted(tracks.pos[:, 0])
    units = [set(part["agent_id" if by == "track" else "source"]) for part in parts]
    assert all(units) and sum(map(len, units)) == len(set.union(*units))


def test_the_split_is_70_15_15_and_needs_three():
    assert [len(part.agent_id) for part in split_tracks(make_tracks([2] * 100)).values()] == [
        70,
        15,
        15,
    ]
    with pytest.raises(WfbError, match="3 sources"):
        split_tracks(make_tracks([2] * 9, sources=2), "source")


@given(st.floats(-180, 180), st.floats(-89.9, 89.9), st.floats(0, 360), st.floats(1, 20_000))
def test_cartesian_distances_match_geodesics(lon, lat, azimuth, metres):
    end = pyproj.Geod(ellps="WGS84").fwd(lon, lat, azimuth, metres)[:2]
    points = geodesy.to_cartesian(np.array([(lon, lat), end]), (0, 1))
    assert np.linalg.norm(points[1] - points[0]) == pytest.approx(metres, rel=1e-5)
