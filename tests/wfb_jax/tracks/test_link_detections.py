import numpy as np

from wfb_jax.tracks.linking import link_detections


def link_line(frames, xs, groups=None, **limits):
    groups = np.zeros(len(xs), int) if groups is None else np.array(groups)
    return link_detections(
        groups, np.array(frames, float), np.array(xs, float)[:, None], **limits
    ).tolist()


def test_assignment_is_optimal_where_greedy_is_not():
    # The nearest pair is 1 and 0.6, but taking it would leave 1.7 out of reach.
    assert link_line([0, 0, 1, 1], [0, 1, 0.6, 1.7], gate=1.0) == [0, 1, 0, 1]


def test_gate_gap_and_group():
    assert link_line([0, 1, 2], [0, 0.07, 0.16]) == [0, 0, 1]
    assert link_line([0, 10, 21], [0, 0, 0]) == [0, 0, 1]
    assert link_line([0, 1, 2], [0, 0, 0], groups=[5, 9, 5]) == [0, 1, 0]
    assert link_line([], []) == []


def test_a_crowd_in_any_row_order():
    rng = np.random.default_rng(0)
    agent, frame = np.tile(np.arange(5000), 3), np.repeat([0.0, 1.0, 2.0], 5000)
    pos = np.column_stack([agent // 71, agent % 71]) / 71 + rng.normal(0, 1e-3, (15000, 2))
    found = link_detections(0 * agent, frame, pos)
    assert (found.reshape(3, -1) == found[:5000]).all()
    order = rng.permutation(15000)
    assert (link_detections(0 * agent, frame[order], pos[order]) == found[order]).all()
