import jax
import numpy as np
import optax
import pandas as pd
import pytest
from PIL import Image, ImageDraw
from scipy.integrate import solve_ivp

from experiments.benchmarks.pendulum import augment, data, models
from experiments.benchmarks.pendulum.run import Muon, run_benchmark
from experiments.configs import pendulum
from wfb_jax.training import executors
from wfb_jax.training.checkpoint import Checkpoint, restore_train_state
from wfb_jax.training.runs import Run
from wfb_jax.training.step import TrainState

pytestmark = pytest.mark.usefixtures("quick_compilation")


def test_the_simulation_solves_its_equation(monkeypatch):
    monkeypatch.setattr(data, "VELOCITY_NOISE_SD", 0.0)
    t = np.arange(100) / 100
    for angles in data.simulate_angles(3, np.random.default_rng(0)):
        # Measured from the lowest point, gravity has the usual sign.
        rates = lambda _, y: [y[1], -29.43 * np.sin(y[0]) - 0.1 * y[1]]  # noqa: E731
        exact = solve_ivp(rates, (0, 1), [angles[0], 0], t_eval=t, rtol=1e-9, atol=1e-9)
        np.testing.assert_allclose(angles, exact.y[0], atol=2e-3)


def test_cached_images_equal_those_drawn_directly():
    for angle in np.linspace(-4, 4, 41):
        image, tip = Image.new("F", (128, 128)), (64 + 55 * np.sin(angle), 64 + 55 * np.cos(angle))
        ImageDraw.Draw(image).line([(64, 64), tip], fill=1.0, width=8)
        small = np.asarray(image.resize((24, 24), Image.Resampling.LANCZOS))
        np.testing.assert_array_equal(data.render_image(angle), small.clip(0, 1))


def test_frames_are_uneven_and_some_are_occluded():
    pixels, dt, targets = data.generate_sequences(40, np.random.default_rng(0))
    frames = np.cumsum(2 * dt, axis=1) - 1
    assert dt.shape == (40, 50) and dt.min() == 0.5 and dt.max() > 3 and frames.max() == 99
    brightness = pixels.mean(axis=-1)
    assert brightness[frames < 5].max() < 0.04
    assert 0.1 < np.mean(brightness > 0.47) < 0.35
    # In a clean image, the light lies towards (sin, cos) from the centre.
    y, x = np.indices((12, 12)).reshape(2, -1) - 5.5
    light = pixels[frames < 5] @ np.column_stack([x, y])
    light /= np.linalg.norm(light, axis=1, keepdims=True)
    np.testing.assert_allclose(light, targets[frames < 5], atol=0.1)  # lines snap to pixels


def test_a_mirrored_sequence_shows_its_mirrored_target():
    sequences = data.generate_sequences(20, np.random.default_rng(0))
    pixels, dt, targets = map(np.asarray, augment.mirror_second_half(sequences))
    np.testing.assert_array_equal(targets[10:, :, 0], -sequences.targets[10:, :, 0])
    y, x = np.indices((12, 12)).reshape(2, -1) - 5.5
    clean = np.cumsum(2 * dt, axis=1) <= 5
    light = pixels[clean] @ np.column_stack([x, y])
    light /= np.linalg.norm(light, axis=1, keepdims=True)
    np.testing.assert_allclose(light, targets[clean], atol=0.1)


def test_muon_resumes_from_the_adam_state_of_checkpoint_version_2():
    params = {"w": np.ones((6, 3), np.float32), "b": np.ones(3, np.float32)}
    mu, nu = (jax.tree.map(lambda x, scale=scale: scale * x, params) for scale in (2, 3))
    adam_state = {"count": np.int32(7), "mu": mu, "nu": nu}
    stored = Checkpoint(2, "running", [], params, params, adam_state)
    initial_state = Muon().build_transformation(0.1).init(params)
    template = TrainState(params, initial_state, params, np.float32(0), np.int32(0), np.True_)
    state = restore_train_state(stored, Run(seed=1), template).optimizer_state
    muon, adam = (state.inner_states[name].inner_state[0] for name in ("muon", "adam"))
    assert muon.count == adam.count == 7
    assert (muon.mu["w"] == 2).all() and (adam.mu["b"] == 2).all() and (adam.nu["b"] == 3).all()
    np.testing.assert_array_equal(muon.ns_coeffs, optax.tree.get(initial_state, "ns_coeffs"))


@pytest.mark.parametrize("variant", ["gru_dt", "diagonal_state"])
def test_the_rivals_are_causal_and_match_the_parameter_budget(variant, monkeypatch):
    assert models.count_parameters(models.build_matched_network(variant)) == pytest.approx(
        30_000, rel=0.01
    )
    monkeypatch.setattr(models, "BLOCKS", 1)
    network, rng = models.Network(variant, hidden=4), np.random.default_rng(0)
    pixels, dt, _ = jax.device_put(data.generate_sequences(1, rng))
    shapes = jax.eval_shape(network.init, jax.random.key(0), pixels, dt)
    params = jax.tree.map(lambda a: 0.2 * rng.normal(size=a.shape).astype(a.dtype), shapes)
    apply = jax.jit(network.apply)
    before = apply(params, pixels, dt)
    for after in (
        apply(params, pixels.at[:, 30].set(1), dt),
        apply(params, pixels, dt.at[:, 30].add(3)),
    ):
        np.testing.assert_array_equal(before[:, :30], after[:, :30])
        assert (before[:, 30:32] != after[:, 30:32]).all()


@pytest.mark.slow
def test_a_small_run_learns_and_is_not_repeated(tmp_path, monkeypatch):
    monkeypatch.setattr(models, "BLOCKS", 1)
    monkeypatch.setattr(executors, "EVALUATION_BATCH_SIZE", 16)
    config = pendulum.get_config()
    config.update(only="memory", num_seeds=1, steps_per_epoch=8, epochs=3, tuning_epochs=1)
    config.sequences.update(train=64, val=16, test=16)
    run_benchmark(config, tmp_path)
    first = pd.read_csv(tmp_path / "results.csv")
    assert first["mse"].item() < 0.4  # predicting zero gives 0.5
    assert "simulated" in (tmp_path / "report.md").read_text()
    run_benchmark(config, tmp_path)
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "results.csv"), first)  # the seconds too
