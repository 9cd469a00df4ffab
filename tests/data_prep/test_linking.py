"""The linker on whole datasets, whose true ids are known."""

import numpy as np
import pytest

from data_prep.datasets import load_dataset
from wfb_jax.tracks.linking import link_detections
from wfb_jax.tracks.simulation import simulate_pedestrians


def measure_link_precision(tracks, rate, gate):
    """Hides the ids, drops a tenth of the rows, and counts the links that join one agent."""
    tracks = tracks.select(np.random.default_rng(0).random(len(tracks.t)) >= 0.1)
    found = link_detections(tracks.scene[tracks.track], np.round(tracks.t * rate), tracks.pos, gate)
    order = np.lexsort((tracks.t, found))
    linked = np.diff(found[order]) == 0
    assert linked.sum() > 0.95 * len(tracks.compute_intervals())
    precision = (np.diff(tracks.track[order]) == 0)[linked].mean()
    print(f"{precision:.1%} of the links are right")
    return precision


def test_simulated_links_are_recovered():
    assert measure_link_precision(simulate_pedestrians(), 2.5, 2.0) > 0.95


@pytest.mark.slow
def test_real_links_are_recovered(real_data):
    assert measure_link_precision(load_dataset("jaad").tracks, 10, 0.08) > 0.97
