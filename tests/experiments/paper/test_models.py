import jax
import jax.numpy as jnp
import numpy as np
import pytest

from experiments.paper import features
from experiments.paper.models import MODELS
from experiments.paper.models.sizes import count_macs
from experiments.paper.models.task import PaperTask
from wfb_jax import metrics
from wfb_jax.baselines import KalmanFilter, predict_constant_velocity


def test_the_memory_receives_true_intervals(window_dataset):
    task = PaperTask(MODELS["memory"](width=4), "position")
    data, batch = jax.device_put(window_dataset.get_examples("val").data), jnp.arange(8)
    times = window_dataset.tracks["val"].t[window_dataset.observed["val"][:8]]
    dt = np.diff(times, prepend=times[:, :1]) / window_dataset.dt["train"][:, 1:].mean()

    @jax.jit
    def predict_both_ways():
        params = task.init_params(jax.random.key(0), {}, data)
        x, _ = features.build_inputs(data, batch, "position")
        expected = task.model.apply({"params": params}, x, jnp.float32(dt))
        windows = features.gather_windows(data, batch)
        return task.predict_windows(params, {}, data.statistics, windows), expected

    np.testing.assert_allclose(*predict_both_ways(), atol=1e-5)


def test_time2vec_counts_its_time_layer_at_every_step():
    head = 8 * (2 + 128) * 256 + 2 * 256 * 256 + 256 * 24
    assert count_macs(MODELS["time2vec"](), 2) == 8 * 128 + head


def test_metrics_by_hand():
    truth = np.array([[[3.0, 4.0], [0.0, 1.0]], [[0.0, 0.0], [6.0, 8.0]]])
    expected = {"ade": 4.0, "fde": 5.5, "mse": 126 / 8, "rmse": (126 / 8) ** 0.5}
    assert metrics.compute_errors(0 * truth, truth) == pytest.approx(expected)
    modes = np.array([[[[0.0], [2.0]], [[5.0], [1.0]]]])
    assert metrics.compute_best_mode_errors(modes, np.zeros((1, 2, 1))) == {"ade": 1.0, "fde": 1.0}


def test_constant_velocity_uses_the_true_times():
    pos, dt = np.array([[[0.0], [1.0], [7.0]], [[5.0]] * 3]), np.array([[0, 1.0, 2.0], [0, 0, 0]])
    horizons = np.array([[0.5, 4.0]] * 2)
    assert predict_constant_velocity(pos, dt, horizons)[..., 0].tolist() == [
        [8.5, 19.0],
        [5.0, 5.0],
    ]
    assert predict_constant_velocity(pos, dt, horizons, span=2)[0, 0, 0] == pytest.approx(7 + 7 / 6)


def test_kalman_matches_the_matrix_form_and_skips_padding():
    rng = np.random.default_rng(0)
    pos, dt = rng.normal(size=6), np.r_[0, rng.uniform(0.2, 2, 5)]
    state, cov = np.array([pos[0], 0]), np.diag([1, 1e8])
    for z, h in zip(pos[1:], dt[1:], strict=True):
        transition = np.array([[1, h], [0, 1]])
        state, cov = (
            transition @ state,
            transition @ cov @ transition.T + 0.3 * np.array([[h**3 / 3, h**2 / 2], [h**2 / 2, h]]),
        )
        gain = cov[:, 0] / (cov[0, 0] + 1)
        state, cov = state + gain * (z - state[0]), cov - np.outer(gain, cov[0])
    padded = np.r_[pos[0], pos][None, :, None], np.r_[0, dt][None]
    assert KalmanFilter(1.0, 0.3)(*padded, np.array([[2.5]])).item() == pytest.approx(
        state @ [1, 2.5]
    )


def test_kalman_smooths_noisy_lines_once_tuned():
    rng, t = np.random.default_rng(0), np.arange(12.0)
    line = rng.normal(size=(300, 1, 2)) * t[None, :, None]
    inputs = (
        line[:, :8] + rng.normal(size=(300, 8, 2)),
        np.tile(np.r_[0, np.ones(7)], (300, 1)),
        np.tile(t[1:5], (300, 1)),
    )
    smooth = KalmanFilter.fit(*inputs, line[:, 8:])(*inputs)
    assert (
        metrics.compute_errors(smooth, line[:, 8:])["ade"]
        < 0.3 * metrics.compute_errors(predict_constant_velocity(*inputs), line[:, 8:])["ade"]
    )
