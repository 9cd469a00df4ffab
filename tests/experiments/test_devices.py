"""The arguments that `jax.distributed.initialize` receives. No test here opens a socket."""

import jax
import pytest
from ml_collections import ConfigDict

from experiments import devices
from wfb_jax import WfbError

SLURM_ENVIRONMENT = {"SLURM_NTASKS": "8", "SLURM_STEP_NUM_NODES": "2"}


@pytest.fixture
def get_initialize_arguments(monkeypatch):
    arguments = {}
    monkeypatch.setattr(jax.distributed, "initialize", lambda **kwargs: arguments.update(kwargs))
    monkeypatch.setattr(devices.os, "environ", {})

    def get_arguments(environment=(), **overrides):
        devices.os.environ.update(environment)
        hosts = {"detect": False, "coordinator": "", "count": 2, "index": 0} | overrides
        devices.initialize_hosts(ConfigDict(hosts))
        return arguments

    return get_arguments


@pytest.mark.parametrize("address", ["127.0.0.1:1234", "[::1]:1234", "localhost:1234"])
def test_the_coordinator_binds_the_given_address(get_initialize_arguments, address):
    assert get_initialize_arguments(coordinator=address)["coordinator_bind_address"] == address


def test_a_host_name_is_not_used_as_the_bind_address(get_initialize_arguments):
    assert (
        get_initialize_arguments(coordinator="node.invalid:1")["coordinator_bind_address"] is None
    )


@pytest.mark.parametrize("address", ["", "127.0.0.1", "127.0.0.1:", ":1234", "127.0.0.1:70000"])
def test_a_malformed_coordinator_names_its_flag(get_initialize_arguments, address):
    with pytest.raises(WfbError, match=r"--config.hosts.coordinator must be .*ADDRESS:PORT"):
        get_initialize_arguments(coordinator=address)


@pytest.mark.parametrize(("index", "count"), [(2, 2), (-1, 2), (1, 1), (0, 0)])
def test_an_index_out_of_range_names_its_flag(get_initialize_arguments, index, count):
    with pytest.raises(WfbError, match=r"--config.hosts.index must be"):
        get_initialize_arguments(coordinator="127.0.0.1:1234", index=index, count=count)


@pytest.mark.parametrize(
    ("environment", "expected"),  # [] uses the visible GPUs, and None the GPU of SLURM_LOCALID
    [
        ({"CUDA_VISIBLE_DEVICES": "0,1,2,3"}, None),
        ({"CUDA_VISIBLE_DEVICES": "0", "SLURM_GPUS_PER_TASK": "1"}, []),
        ({"ROCR_VISIBLE_DEVICES": "3"}, []),
        ({"CUDA_VISIBLE_DEVICES": "0,1", "SLURM_GPUS_PER_TASK": "h100:2"}, []),
        ({"CUDA_VISIBLE_DEVICES": "0,1,2,3", "SLURM_GPUS_PER_TASK": "1"}, None),
        ({"CUDA_VISIBLE_DEVICES": "0,1,2,3", "SLURM_NTASKS": "2"}, []),
        ({"JAX_LOCAL_DEVICE_IDS": "1", "SLURM_NTASKS": "2"}, None),
    ],
)
def test_a_slurm_task_requests_only_visible_gpus(get_initialize_arguments, environment, expected):
    arguments = get_initialize_arguments(SLURM_ENVIRONMENT | environment, detect=True)
    assert arguments["local_device_ids"] == expected


@pytest.mark.skipif(jax.default_backend() == "tpu", reason="a TPU is present")
def test_a_missing_device_names_the_platform():
    devices.check_devices("auto")
    with pytest.raises(WfbError, match=r"no device for --config.platform=tpu"):
        devices.check_devices("tpu")
