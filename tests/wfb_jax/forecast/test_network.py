"""The pretrained network as a pure function, against the path that `predict` takes."""

import functools

import jax
import numpy as np
import pandas as pd
import pytest

import wfb_jax as wfb
from wfb_jax.forecast.models.pretrained import load_pretrained_model
from wfb_jax.forecast.network import execution
from wfb_jax.forecast.network.motions import fit_motions
from wfb_jax.forecast.network.window import Windows, normalize_windows, select_rows


def make_windows(rng, count):
    times = rng.uniform(0.5, 2, (32, count)).cumsum(axis=0).astype(np.float32)
    positions = rng.normal(1, 1, (2, 32, count)).cumsum(axis=1).astype(np.float32)
    return Windows(times, positions, *np.ones((2, count), np.float32))


@pytest.mark.slow
def test_the_export_with_a_symbolic_batch_equals_predict(quick_compilation):
    model, horizons = wfb.Forecaster.pretrained(), np.float32([0.5, 3, 40])
    function = functools.partial(model.get_track_function(), horizons=horizons, levels=(80, 95))
    (batch,) = jax.export.symbolic_shape("batch")
    specs = [jax.ShapeDtypeStruct(shape, np.float32) for shape in [(batch, 50), (batch, 50, 2)]]
    exported = jax.export.export(jax.jit(jax.vmap(function)))(*specs)

    rng = np.random.default_rng(0)
    times = rng.uniform(0.5, 1.5, (3, 50)).cumsum(axis=1).astype(np.float32)
    positions = (times[..., None] * [1, 0.5] + rng.normal(0, 0.1, (3, 50, 2))).astype(np.float32)
    positions[1, -2] += 200
    times[2, :44], positions[2, :44] = times[2, 44], positions[2, 44]  # a short track, padded
    actual = exported.call(times, positions)

    columns = {"t": times.ravel(), "x": positions[..., 0].ravel(), "y": positions[..., 1].ravel()}
    tracks = pd.DataFrame({"agent_id": np.repeat(range(3), 50), **columns}).drop_duplicates()
    expected, modes = (
        model.predict(tracks, horizons, [80, 95]),
        model.predict_modes(tracks, horizons),
    )
    np.testing.assert_allclose(actual["positions"].reshape(-1, 2), expected[["x", "y"]], rtol=1e-3)
    np.testing.assert_allclose(
        actual["radii"].reshape(-1, 2), expected.filter(like="radius"), rtol=2e-3
    )
    order = np.arange(3)[:, None], np.argsort(-actual["mode_probabilities"], axis=1)
    actual_modes = actual["mode_positions"][order].reshape(-1, 2)
    np.testing.assert_allclose(actual_modes, modes[["x", "y"]], rtol=2e-3, atol=0.02)
    assert np.argwhere(actual["inlier_probabilities"] < 0.5).tolist() == [[1, 30]]


@pytest.mark.slow
def test_the_compiled_network_equals_numpy(quick_compilation):
    params, windows = load_pretrained_model().params, make_windows(np.random.default_rng(0), 20)
    windows.times[:25, :10], windows.positions[:, :25, :10] = (  # short tracks
        windows.times[25, :10],
        windows.positions[:, 25:26, :10],
    )
    arguments = (
        params,
        windows,
        np.geomspace(0.1, 900, 40, dtype=np.float32).reshape(2, 20),
        [70],
        True,
    )
    actual, expected = execution.run_compiled(*arguments), execution.run_with_numpy(*arguments)
    for actual_values, expected_values in zip(actual, expected, strict=True):
        np.testing.assert_allclose(actual_values, expected_values, rtol=2e-3, atol=2e-2)


def test_selected_rows_move_to_the_end_behind_copies_of_the_first():
    rng = np.random.default_rng(0)
    rows, *_ = normalize_windows(make_windows(rng, 5))
    is_kept = rng.random((32, 5)) < 0.7
    selected, origins, step_lengths = select_rows(rows, is_kept)
    for index in range(5):
        kept = np.flatnonzero(is_kept[:, index])
        expected = np.pad(kept, (32 - len(kept), 0), "edge")
        positions = selected.positions[..., index] * step_lengths[index] + origins[..., index]
        np.testing.assert_allclose(positions, rows.positions[:, expected, index], atol=1e-4)
        assert selected.ages[:, index].tolist() == rows.ages[expected, index].tolist()
        assert selected.mask[:, index].sum() == len(kept)


@pytest.mark.parametrize(("motion", "row_count"), [(7, 4), (9, 16), (11, 32), (12, 2)])
def test_lines_equal_least_squares_fits(motion, row_count):
    all_rows, *_ = normalize_windows(make_windows(np.random.default_rng(1), 1))
    rows, *_ = select_rows(all_rows, np.arange(32)[:, None] < 31)  # without the last row
    motions = fit_motions(rows, np.zeros((2, 1, 1), np.float32))
    times, positions = -rows.ages[:, 0], rows.positions[..., 0].T
    row_count = min(row_count, 31)
    slopes, intercepts = np.polyfit(times[-row_count:], positions[-row_count:], 1)
    np.testing.assert_allclose(motions.velocities[:, motion, 0], slopes, atol=1e-4)
    np.testing.assert_allclose(motions.starts[:, motion, 0], intercepts, atol=1e-3)
