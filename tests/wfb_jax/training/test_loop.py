"""The trainer as a whole, on a linear regression: results, compilation, logs and checkpoints."""

import dataclasses
import io
import json
import logging
import shutil
import struct
import subprocess
import sys
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import optax
import orbax.checkpoint as ocp
import pandas as pd
import pytest

from wfb_jax import WfbError
from wfb_jax.training import loop, metric_logging
from wfb_jax.training.batches import ExampleSet
from wfb_jax.training.checkpoint import load_checkpoint
from wfb_jax.training.executors import ThreadedExecutor, VectorizedExecutor
from wfb_jax.training.optimizer import Optimizer
from wfb_jax.training.runs import Run, RunGroup, TrainSettings, build_epoch_inputs

pytestmark = pytest.mark.usefixtures("quick_compilation")

SETTINGS = TrainSettings(
    batch_size=64, max_epochs=5, early_stopping_patience=2, checkpoint_interval_seconds=0.0
)
EXECUTORS = [ThreadedExecutor, VectorizedExecutor]


@dataclasses.dataclass(frozen=True)
class LinearTask:
    """y = x·slope + offset from noisy inputs. The noise level is a traced hyperparameter."""

    initial_scale: float = 1.0

    def init_params(self, key, hyperparams, data):
        slope = self.initial_scale * jax.random.normal(key, (3, 1))
        return {"line": {"slope": slope}, "offset": jnp.float32(0)}

    def compute_loss(self, params, hyperparams, data, batch, key):
        x = data["x"][batch] + hyperparams["noise"] * jax.random.normal(key, (len(batch), 3))
        return jnp.mean(compute_residuals(params, x, data["y"][batch]) ** 2)

    def compute_metrics(self, params, hyperparams, data, batch):
        residuals = compute_residuals(params, data["x"][batch], data["y"][batch])
        return {"val_error": abs(residuals), "val_loss": residuals**2, "offset": params["offset"]}


class NoisyMuon(Optimizer):
    """An Optax state with masked nodes, a typed PRNG key and a constant array."""

    def build_transformation(self, learning_rate):
        noise = optax.add_noise(0.1, 0.5, jax.random.key(0))
        return optax.chain(noise, optax.contrib.muon(learning_rate))


def compute_residuals(params, x, y):
    return x @ params["line"]["slope"][:, 0] + params["offset"] - y


def generate_examples(count, seed):
    x = np.random.default_rng(seed).normal(size=(count, 3)).astype(np.float32)
    return ExampleSet({"x": x, "y": x @ np.float32([1, -2, 3]) + 0.5}, count)


TRAINING, VALIDATION = generate_examples(1000, seed=0), generate_examples(600, seed=1)


def create_runs(directory=None):
    """Returns a run that learns, one with more noise, one that diverges and one that stalls."""
    rows = (1, 0.03, 0.01), (2, 0.03, 0.3), (3, 1e30, 0.01), (4, 0.0, 0.01)
    return [
        Run(
            seed=seed,
            learning_rate=rate,
            hyperparams={"noise": noise},
            directory=directory and directory / str(seed),
            tensorboard_directory=directory and directory / "tensorboard" / str(seed),
        )
        for seed, rate, noise in rows
    ]


def create_group(runs, **overrides):
    defaults = {"training": TRAINING, "validation": VALIDATION, "settings": SETTINGS}
    return RunGroup(runs=runs, **defaults | {"task": LinearTask()} | overrides)


def train_groups(groups, executor_type):
    with mock.patch.object(loop, "select_executor_type", lambda: executor_type):
        loop.train_groups(groups)


def train_runs(runs, executor_type=ThreadedExecutor, **overrides):
    train_groups([create_group(runs, **overrides)], executor_type)
    return runs


def train_until_epoch(epoch, runs, executor_type=ThreadedExecutor, **overrides):
    """Interrupts training once `epoch` is logged. The last checkpoint is of the epoch before."""

    def raise_interrupt(group, trained_runs, *_):
        if len(trained_runs[0].log) == epoch:
            raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(metric_logging, "report_progress", raise_interrupt)
        patch.setattr(loop._CheckpointWriter, "is_idle", lambda self: not self.wait_until_idle())
        train_runs(runs, executor_type, **overrides)


def log_compilations(groups, executor_type, caplog):
    """Trains `groups`, and returns one log message for each XLA compilation."""
    jax.config.update("jax_log_compiles", True)  # a context manager would miss the other threads
    try:
        with caplog.at_level(logging.WARNING, "jax"):
            train_groups(groups, executor_type)
    finally:
        jax.config.update("jax_log_compiles", False)
    return [text for text in caplog.messages if "Finished XLA compilation" in text]


def assert_same_run(actual, expected, tolerance=0):
    assert (actual.status, actual.best_epoch) == (expected.status, expected.best_epoch)
    assert len(actual.log) == len(expected.log)
    if actual.status == "done":
        logs = (pd.DataFrame(run.log).drop(columns="seconds") for run in (actual, expected))
        pd.testing.assert_frame_equal(*logs, rtol=tolerance, atol=tolerance)
        leaves = map(jax.tree.leaves, (actual.best_params, expected.best_params))
        for actual_leaf, expected_leaf in zip(*leaves, strict=True):
            np.testing.assert_allclose(actual_leaf, expected_leaf, rtol=tolerance)


def read_events(directory):
    """Returns {step: {tag: value}}. A record is a length, a CRC, an event and another CRC."""
    from tensorboardX.proto.event_pb2 import Event  # after the trainer has imported the package

    (path,) = directory.iterdir()
    contents, events = path.read_bytes(), []
    while contents:
        (length,) = struct.unpack("<Q", contents[:8])
        events.append(Event.FromString(contents[12 : 12 + length]))
        contents = contents[16 + length :]
    assert [event.step for event in events] == list(range(len(events)))  # step 0 is the header
    return {e.step: {v.tag: v.simple_value for v in e.summary.value} for e in events[1:]}


@pytest.fixture(scope="module")
def separate_runs():
    return [train_runs([run])[0] for run in create_runs()]


def test_runs_stop_at_max_epochs_on_divergence_or_early(separate_runs):
    outcomes = [(run.status, len(run.log)) for run in separate_runs]
    assert outcomes == [("done", 5), ("done", 5), ("failed", 1), ("done", 3)]
    assert separate_runs[0].best_error < 0.7 * separate_runs[0].log[0]["val_error"]
    assert separate_runs[3].best_epoch == 1


def test_early_stopping_can_be_disabled():
    settings = dataclasses.replace(SETTINGS, early_stopping_patience=None)
    (run,) = train_runs(create_runs()[3:], settings=settings)
    assert (run.status, len(run.log)) == ("done", 5)


@pytest.mark.parametrize("executor_type", EXECUTORS)
def test_a_run_in_a_group_matches_that_run_alone(separate_runs, executor_type):
    runs = train_runs(create_runs(), executor_type)
    for actual, expected in zip(runs, separate_runs, strict=True):
        assert_same_run(actual, expected, 1e-4)


def test_a_failed_or_stopped_run_changes_no_bit_of_another():
    healthy_runs = create_runs()
    healthy_runs[2].learning_rate = healthy_runs[3].learning_rate = 0.03
    train_runs(healthy_runs, VectorizedExecutor)
    runs = train_runs(create_runs(), VectorizedExecutor)
    assert [len(run.log) for run in healthy_runs] == [5] * 4
    for actual, expected in zip(runs[:2], healthy_runs, strict=False):
        assert_same_run(actual, expected)


def test_a_stopped_run_keeps_its_best_params_while_its_group_continues():
    # At these rates the error fluctuates, so a stopped run would later beat its own best epoch.
    settings = dataclasses.replace(SETTINGS, max_epochs=30, early_stopping_patience=1)
    runs = create_runs()
    for run, rate in zip(runs, (0.003, 0.5, 0.7, 0.9), strict=True):
        run.learning_rate = rate
    train_runs(runs, VectorizedExecutor, settings=settings)
    assert len(runs[0].log) == 30 and max(len(run.log) for run in runs[1:]) < 10
    for run in runs:
        error = np.abs(compute_residuals(run.best_params, **VALIDATION.data)).mean()
        assert run.best_error == pytest.approx(error, rel=1e-3)


def test_each_architecture_compiles_once_however_runs_stop(caplog):
    tasks = LinearTask(initial_scale=0.5), LinearTask(initial_scale=0.25)
    groups = [create_group(create_runs(), task=task) for task in tasks]
    compilations = log_compilations(groups, VectorizedExecutor, caplog)
    assert [len(run.log) for run in groups[1].runs] == [5, 5, 1, 3]
    assert sum("train_epoch" in text for text in compilations) == len(tasks)
    assert len(compilations) == 2 * len(tasks)  # the others are the initializations


@pytest.mark.parametrize("executor_type", EXECUTORS)
def test_a_second_training_in_one_process_compiles_nothing(executor_type, caplog):
    train_runs(create_runs(), executor_type)
    assert not log_compilations([create_group(create_runs())], executor_type, caplog)


@pytest.mark.parametrize("example_count", [1, 511, 513])
def test_validation_metrics_are_exact_at_any_size(example_count):
    (run,) = train_runs(create_runs()[:1], validation=ExampleSet(VALIDATION.data, example_count))
    residuals = compute_residuals(run.best_params, **VALIDATION.data)[:example_count]
    record = run.log[run.best_epoch - 1]
    assert run.best_error == pytest.approx(np.abs(residuals).mean(), rel=1e-4)
    assert record["val_loss"] == pytest.approx(np.square(residuals).mean(), rel=1e-4)
    assert record["offset"] == pytest.approx(run.best_params["offset"])


def test_a_complex_parameter_descends():
    class ComplexTask(LinearTask):
        def init_params(self, key, hyperparams, data):
            return {"z": jnp.complex64(0)}

        def compute_loss(self, params, hyperparams, data, batch, key):
            return jnp.abs(params["z"] - (1 + 2j)) ** 2

        def compute_metrics(self, params, hyperparams, data, batch):
            return {"val_error": jnp.abs(params["z"] - (1 + 2j))}

    (run,) = train_runs([Run(seed=1, learning_rate=0.05)], task=ComplexTask())
    assert run.best_params["z"] == pytest.approx(1 + 2j, abs=0.1)


def test_batches_differ_by_seed_and_epoch_and_drop_the_partial_batch():
    group = create_group([], training=ExampleSet(None, 10), settings=TrainSettings(batch_size=4))
    first, other_seed, other_epoch = (
        build_epoch_inputs(group, Run(seed=seed), epoch).batches
        for seed, epoch in ((1, 1), (2, 1), (1, 2))
    )
    assert first.shape == (2, 4) and len(np.unique(first)) == 8
    assert (first != other_seed).any() and (first != other_epoch).any()


@pytest.mark.parametrize(
    ("optimizer", "executor_type"),
    [
        (Optimizer(cosine_schedule=True), ThreadedExecutor),
        (NoisyMuon(), ThreadedExecutor),
        (NoisyMuon(), VectorizedExecutor),
    ],
)
def test_an_interrupted_run_resumes_exactly(optimizer, executor_type, tmp_path):
    settings = dataclasses.replace(SETTINGS, optimizer=optimizer)
    directory = tmp_path / "[2024] a*b é"  # Orbax would read these characters as a glob pattern
    train_until_epoch(3, create_runs(directory)[::3], executor_type, settings=settings)
    stored_log = load_checkpoint(directory / "1").log
    assert len(stored_log) == 2
    resumed_runs = train_runs(create_runs(directory)[::3], executor_type, settings=settings)
    expected_runs = train_runs(create_runs()[::3], executor_type, settings=settings)
    for actual, expected in zip(resumed_runs, expected_runs, strict=True):
        assert_same_run(actual, expected)
    assert resumed_runs[0].log[:2] == stored_log  # with equal seconds, so they were not retrained
    assert [path.name for path in (directory / "1" / "checkpoints").iterdir()] == ["5"]


def test_finished_runs_are_loaded_without_training(separate_runs, tmp_path):
    train_runs(create_runs(tmp_path))
    untraceable_task = LinearTask(initial_scale="not a number")
    loaded_runs = train_runs(create_runs(tmp_path), task=untraceable_task)
    for actual, expected in zip(loaded_runs, separate_runs, strict=True):
        assert_same_run(actual, expected)


def test_orbax_alone_opens_a_checkpoint_with_its_optax_state(tmp_path):
    settings = dataclasses.replace(SETTINGS, batch_size=1000, optimizer=Optimizer(clip_norm=1e9))
    run = Run(seed=1, hyperparams={"noise": 0.0}, directory=tmp_path)
    train_until_epoch(2, [run], task=LinearTask(initial_scale=0.0), settings=settings)
    tree = ocp.StandardCheckpointer().restore(tmp_path / "checkpoints" / "1")
    assert tree.keys() == {"best_params", "params", "optimizer_state"}
    adam, (x, y) = tree["optimizer_state"][0][1], TRAINING.data.values()
    gradient = -2 * y @ x / len(x)  # of the slope, at zero
    assert adam["count"] == 1
    np.testing.assert_allclose(adam["mu"][:3], 0.1 * gradient, rtol=1e-4)
    np.testing.assert_allclose(adam["nu"][:3], 1e-3 * gradient**2, rtol=1e-4)
    norm = np.linalg.norm([*gradient, -2 * y.mean()])
    assert run.log[0]["grad_norm"] == pytest.approx(norm, rel=1e-5)


def test_a_checkpoint_of_another_optimizer_is_refused(tmp_path):
    train_until_epoch(2, create_runs(tmp_path)[:1])
    settings = dataclasses.replace(SETTINGS, optimizer=NoisyMuon())
    with pytest.raises(WfbError, match="another model or optimizer"):
        train_runs(create_runs(tmp_path)[:1], settings=settings)


def test_a_corrupt_or_newer_checkpoint_is_refused(tmp_path):
    (run,) = train_runs(create_runs(tmp_path)[:1])
    paths = [path for path in (run.directory / "checkpoints").rglob("*") if path.is_file()]
    for path in (path for path in paths if path.stat().st_size):
        contents = path.read_bytes()
        path.write_bytes(contents[:-2] + bytes([contents[-2] ^ 1]) + contents[-1:])
        with pytest.raises(WfbError, match="is damaged"):
            load_checkpoint(run.directory)
        path.write_bytes(contents)
    newer = load_checkpoint(run.directory)._replace(version=99)
    loop.checkpoint.save_checkpoint(tmp_path / "newer", newer)
    with pytest.raises(WfbError, match="Upgrade"):
        load_checkpoint(tmp_path / "newer")


def test_the_files_of_a_killed_save_are_ignored_and_then_deleted(separate_runs, tmp_path):
    train_until_epoch(3, create_runs(tmp_path)[:1])
    checkpoints = tmp_path / "1" / "checkpoints"
    for name in ("1", ".partial-3"):  # killed while deleting the first, or writing the second
        (shutil.copytree(checkpoints / "2", checkpoints / name) / "_METADATA").unlink()
    assert_same_run(train_runs(create_runs(tmp_path)[:1])[0], separate_runs[0])
    assert [path.name for path in checkpoints.iterdir()] == ["5"]
    assert json.loads((checkpoints / "5" / "description.json").read_text())["status"] == "done"


def test_every_epoch_is_logged_as_it_ends_and_only_once_after_a_resume(tmp_path):
    settings = dataclasses.replace(SETTINGS, error_name="val_ade")
    log_path, event_directory = tmp_path / "1" / "log.csv", tmp_path / "tensorboard" / "1"
    train_until_epoch(3, create_runs(tmp_path)[:1], settings=settings)
    assert len(pd.read_csv(log_path)) == len(read_events(event_directory)) == 3
    (run,) = train_runs(create_runs(tmp_path)[:1], settings=settings)
    table = pd.read_csv(log_path, index_col="epoch")
    assert list(table) == ["loss", "val_ade", "seconds", "grad_norm", "offset", "val_loss"]
    assert table.index.tolist() == [1, 2, 3, 4, 5]
    np.testing.assert_allclose(table["val_ade"], [record["val_error"] for record in run.log])
    np.testing.assert_allclose(
        pd.DataFrame(read_events(event_directory)).T[list(table)], table, 1e-6
    )


def test_tensorboard_is_imported_without_pytorch():
    code = (
        "import sys; from wfb_jax.training import metric_logging; "
        "metric_logging.import_tensorboard(); "
        "assert 'tensorboardX' in sys.modules and 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("is_terminal", [True, False])
def test_progress_is_a_bar_in_a_terminal_and_lines_elsewhere(is_terminal, monkeypatch, capsys):
    class Stream(io.StringIO):
        def isatty(self):
            return is_terminal

    monkeypatch.setattr(sys, "stderr", stderr := Stream())
    train_runs(create_runs(), label="linear")
    lines = capsys.readouterr().out.splitlines()
    assert ("linear" in stderr.getvalue()) == is_terminal
    assert len(lines) == (0 if is_terminal else 5)
    if not is_terminal:
        assert lines[2].startswith("linear: epoch 3/5, loss ")
        assert lines[2].endswith("2 of 4 runs active")
