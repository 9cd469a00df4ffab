"""Whole processes: killed, resumed, and distributed over devices and hosts."""

import os
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest

from wfb_jax.cli.main import main
from wfb_jax.tracks.simulation import simulate_pedestrians
from wfb_jax.training.checkpoint import load_checkpoint

pytestmark = [pytest.mark.usefixtures("quick_compilation"), pytest.mark.slow]

FIXTURES = Path(__file__).parents[1] / "fixtures"
COMMAND_CODE = "from wfb_jax.cli.main import main\nraise SystemExit(main())"
SAVE_EVERY_EPOCH_CODE = """
from wfb_jax.training import loop, runs
runs.TrainSettings.__init__.__kwdefaults__["checkpoint_interval_seconds"] = 0.0
loop._CheckpointWriter.is_idle = lambda self: not self.wait_until_idle()
"""
# Sends a signal at one call of a function.
SIGNAL_CODE = """
import itertools, os, signal, {module} as module
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores SIGINT
original, call_numbers = module.{name}, itertools.count(1)
def signal_and_call(*args, **kwargs):
    if next(call_numbers) == {call_number}:
        os.kill(os.getpid(), signal.{signal_name})
    return original(*args, **kwargs)
module.{name} = signal_and_call
"""
END_OF_EPOCH = "wfb_jax.training.metric_logging:report_progress"


def build_signal_code(function, call_number, signal_name="SIGKILL"):
    module, name = function.split(":")
    return SIGNAL_CODE.format(
        module=module, name=name, call_number=call_number, signal_name=signal_name
    )


def start_command(*arguments, setup_code="", environment=()):
    command = [sys.executable, "-c", f"{setup_code}\n{COMMAND_CODE}", *map(str, arguments)]
    variables = os.environ | dict(environment)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.Popen(command, env=variables, text=True, **pipes)


def wait_for_exit(process):
    try:
        output = process.communicate(timeout=240)[0]
    finally:
        process.kill()
    return process.returncode, output


def read_results(workdir):
    return pd.read_csv(workdir / "results.csv")[["seed", "ade", "fde", "best_epoch"]].to_numpy()


def find_loopback_address():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{probe.getsockname()[1]}"


def run_on_two_hosts(study, workdirs):
    flags = f"--config.hosts.coordinator={find_loopback_address()}", "--config.hosts.count=2"
    processes = [
        start_command(
            *study,
            *flags,
            f"--config.hosts.index={index}",
            f"--workdir={workdir}",
            environment={"NO_PROXY": "127.0.0.1", "TPU_SKIP_MDS_QUERY": "1"},
        )
        for index, workdir in enumerate(workdirs)
    ]
    try:
        return [wait_for_exit(process) for process in processes]
    finally:
        for process in processes:
            process.kill()


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """The arguments of a study that takes seconds, in a subprocess on the CPU."""
    path = tmp_path_factory.mktemp("data") / "tracks.csv"
    simulate_pedestrians(30).to_frame().to_csv(path, index=False)
    settings = f"data.name={path}", "only=ffn", "num_seeds=3", "model.width=16", "model.depth=1"
    settings += "train.max_epochs=3", "train.batch_size=128", "platform=cpu"
    return ["run", "position_only", *(f"--config.{setting}" for setting in settings)]


@pytest.fixture
def run_in_process(study, quick_report):
    return lambda workdir: main([*study[:-1], f"--workdir={workdir}"])  # on the default platform


@pytest.fixture
def expected_results(run_in_process, tmp_path_factory):
    """The results without an interruption. Only the first test trains them."""
    workdir = tmp_path_factory.getbasetemp() / "uninterrupted"
    assert run_in_process(workdir) == 0
    return read_results(workdir)


@pytest.fixture(scope="module")
def killed_workdir(study, tmp_path_factory):
    """The workdir of a study on four devices, which was killed after its first checkpoint."""
    workdir = tmp_path_factory.mktemp("killed")
    process = start_command(
        *study,
        f"--workdir={workdir}",
        setup_code=SAVE_EVERY_EPOCH_CODE + build_signal_code(END_OF_EPOCH, 2),
        environment={"JAX_NUM_CPU_DEVICES": "4"},
    )
    status, output = wait_for_exit(process)
    assert status == -signal.SIGKILL and "4 × cpu" in output
    (run_directory,) = workdir.glob("models/*/seed3")
    assert len(load_checkpoint(run_directory).log) == 1
    return workdir


def test_a_repeatedly_interrupted_study_gives_the_same_results(
    study, run_in_process, expected_results, tmp_path
):
    arguments = *study, f"--workdir={tmp_path}"
    setup_code = SAVE_EVERY_EPOCH_CODE + build_signal_code(END_OF_EPOCH, 2, "SIGINT")
    status, output = wait_for_exit(start_command(*arguments, setup_code=setup_code))
    assert status == 130 and "same command again" in output and "Traceback" not in output
    setup_code = build_signal_code("pathlib:Path.rename", 2)  # just before a checkpoint appears
    assert wait_for_exit(start_command(*arguments, setup_code=setup_code))[0] == -signal.SIGKILL
    assert list(tmp_path.glob("models/*/*/checkpoints/.partial-*"))
    assert run_in_process(tmp_path) == 0
    assert not list(tmp_path.rglob(".partial-*"))
    is_exact = jax.default_backend() == "cpu" and jax.device_count() == 1
    np.testing.assert_allclose(read_results(tmp_path), expected_results, 0 if is_exact else 1e-3)


def test_a_run_on_four_devices_resumes_on_one(
    killed_workdir, run_in_process, expected_results, tmp_path, capsys
):
    workdir = shutil.copytree(killed_workdir, tmp_path / "run")
    assert run_in_process(workdir) == 0
    output = capsys.readouterr().out
    assert "epoch 2/3" in output and "epoch 1/3" not in output
    np.testing.assert_allclose(read_results(workdir), expected_results, rtol=1e-3)


def test_each_architecture_compiles_once_on_two_devices_as_seeds_stop(study, tmp_path):
    settings = "only=ffn,wfb_real,wfb_shuffled,wfb_constant", "num_seeds=2", "model.channels=4"
    settings += "train.max_epochs=12", "train.patience=1", "train.learning_rate=0.03"
    process = start_command(
        *study,
        *(f"--config.{setting}" for setting in settings),
        f"--workdir={tmp_path}",
        setup_code=build_signal_code("experiments.paper.evaluation:evaluate_variants", 1),
        environment={"JAX_NUM_CPU_DEVICES": "2", "JAX_LOG_COMPILES": "1"},
    )
    status, output = wait_for_exit(process)
    assert status == -signal.SIGKILL, output  # after training, to skip the report
    epoch_counts = [len(pd.read_csv(path)) for path in tmp_path.glob("models/wfb*/*/log.csv")]
    assert len(epoch_counts) == 6 and len(set(epoch_counts)) > 1
    assert output.count("Finished XLA compilation of jit(train_epoch)") == 2


def test_two_hosts_without_a_shared_disk_resume_and_match_one(
    study, killed_workdir, expected_results, tmp_path
):
    workdirs = shutil.copytree(killed_workdir, tmp_path / "first"), tmp_path / "second"
    first, second = run_on_two_hosts(study, workdirs)
    assert first[0] == second[0] == 0, (first, second)
    assert "epoch 2/3" in first[1] and "epoch 1/3" not in first[1]
    assert "2 × cpu" in first[1] and "Report:" in first[1] and "Report:" not in second[1]
    assert not workdirs[1].exists()
    np.testing.assert_allclose(read_results(workdirs[0]), expected_results, rtol=1e-3)


def test_all_hosts_stop_with_the_error_of_the_first(study, tmp_path):
    (tmp_path / "unrelated.txt").touch()
    for status, output in run_on_two_hosts(study, (tmp_path, tmp_path / "second")):
        assert status == 2 and f"error: {tmp_path} " in output and "Traceback" not in output


def test_a_slurm_task_alone_on_its_node_sees_all_gpus_and_exits_on_sigterm():
    address = find_loopback_address()
    environment = os.environ | {
        "SLURM_JOB_ID": "1",
        "SLURM_STEP_NODELIST": "127.0.0.1",
        "SLURM_STEP_NUM_NODES": "1",
        "SLURM_NTASKS": "1",
        "SLURM_PROCID": "0",
        "SLURM_LOCALID": "0",
        "JAX_COORDINATOR_BIND_ADDRESS": address,
        "JAX_COORDINATOR_PORT": address.split(":")[1],
        "NO_PROXY": "127.0.0.1",
        "TPU_SKIP_MDS_QUERY": "1",
    }
    code = """
import os, signal, time, jax, ml_collections
from experiments.devices import initialize_hosts
initialize_hosts(ml_collections.ConfigDict({"detect": True}))
print(jax.distributed.is_initialized(), jax.config.values["jax_cuda_visible_devices"], flush=True)
os.kill(os.getpid(), signal.SIGTERM)
time.sleep(60)
"""
    command = [sys.executable, "-c", code]
    task = subprocess.run(command, env=environment, capture_output=True, timeout=120)
    assert (task.stdout.split(), task.returncode) == ([b"True", b"all"], -signal.SIGTERM)


def test_a_failed_checkpoint_write_ends_in_one_error(study, tmp_path):
    process = start_command(
        *study,
        "--config.model.width=512",
        f"--workdir={tmp_path}",
        setup_code="import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))",
        environment={"JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "1e9"},
    )
    status, output = wait_for_exit(process)
    assert status == 2 and "Cannot write" in output and "Traceback" not in output
    assert not list(tmp_path.glob("models/*/seed*/checkpoints/*"))


def test_a_killed_save_keeps_the_previous_model(tmp_path):
    def read_files(directory):
        paths = (path for path in directory.rglob("[!.]*") if path.is_file())
        return {path.relative_to(directory): path.read_bytes() for path in paths}

    model = shutil.copytree(FIXTURES / "v1/model", tmp_path / "model")
    setup_code = f"""{build_signal_code("wfb_jax.storage.arrays:read_arrays", 1)}
import pathlib, wfb_jax.storage
wfb_jax.storage.save_artifact(pathlib.Path({str(model)!r}), "wfb-forecaster", {{}}, {{"x": 1.0}})
"""
    assert wait_for_exit(start_command(setup_code=setup_code))[0] == -signal.SIGKILL
    assert read_files(model) == read_files(FIXTURES / "v1/model")
