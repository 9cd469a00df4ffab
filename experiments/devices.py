"""Connects the hosts of a run, and checks that the requested devices exist."""

import ipaddress
import os
import re

import jax
from ml_collections import ConfigDict

from wfb_jax.errors import WfbError

_ADDRESS_AND_PORT = re.compile(r"(?P<address>[\w.-]+|\[[0-9a-fA-F:]+\]):(?P<port>\d{1,5})")
_MAX_PORT = 65_535


def initialize_hosts(hosts: ConfigDict) -> None:
    """Connects to the other hosts, if the `hosts` section of a config requests any."""
    if not (hosts.detect or hosts.count != 1 or hosts.index):
        return
    # This service would intercept SIGTERM, and wait for the program to poll it.
    jax.config.update("jax_enable_preemption_service", False)
    if hosts.detect:
        try:
            jax.distributed.initialize(local_device_ids=_select_local_device_ids())
        except ValueError as error:
            raise WfbError(
                "Found neither Slurm nor a TPU pod. Give --config.hosts.coordinator, "
                "--config.hosts.count and --config.hosts.index instead."
            ) from error
        return
    if not 0 <= hosts.index < hosts.count:
        raise WfbError(
            f"--config.hosts.index must be in [0, --config.hosts.count), got index {hosts.index} "
            f"and count {hosts.count}."
        )
    jax.distributed.initialize(
        coordinator_address=hosts.coordinator,
        coordinator_bind_address=_select_bind_address(hosts.coordinator),
        num_processes=hosts.count,
        process_id=hosts.index,
        local_device_ids=_select_local_device_ids(),
    )


def check_devices(platform: str) -> None:
    try:
        jax.devices(None if platform == "auto" else platform)
    except (RuntimeError, AssertionError) as error:
        raise WfbError(
            f"JAX finds no device for --config.platform={platform}. Install JAX's plugin for that "
            "device (https://docs.jax.dev/en/latest/installation.html), or use "
            "--config.platform=cpu."
        ) from error


def _select_bind_address(coordinator: str) -> str | None:
    """Returns `coordinator` if it is an IP address or localhost, and None (all interfaces) if not.

    A host name is not bound, because on its own machine it often resolves to the loopback address.
    """
    match = _ADDRESS_AND_PORT.fullmatch(coordinator)
    if not match or not 0 < int(match["port"]) <= _MAX_PORT:
        raise WfbError(
            "--config.hosts.coordinator must be the first host's ADDRESS:PORT, such as "
            f"10.0.0.1:1234, got {coordinator!r}."
        )
    if match["address"] != "localhost":
        try:
            ipaddress.ip_address(match["address"].strip("[]"))
        except ValueError:
            return None
    return os.environ.get("JAX_COORDINATOR_BIND_ADDRESS", coordinator)


def _select_local_device_ids() -> list[int] | None:
    """Returns [] to use every visible GPU, or None to let JAX select GPU number SLURM_LOCALID.

    A Slurm task uses all visible GPUs if it is alone on its node, or if Slurm has already bound
    GPUs to it. In that case they are numbered from 0, whatever the task's SLURM_LOCALID.
    """
    environment = os.environ
    if "SLURM_NTASKS" not in environment or environment.get("JAX_LOCAL_DEVICE_IDS"):
        return None
    is_alone_on_node = environment["SLURM_NTASKS"] == environment.get("SLURM_STEP_NUM_NODES")
    visible_gpus = environment.get("CUDA_VISIBLE_DEVICES") or environment.get(
        "ROCR_VISIBLE_DEVICES"
    )
    gpus_per_task = environment.get("SLURM_GPUS_PER_TASK", "1").split(":")[-1]  # as in "h100:2"
    has_bound_gpus = visible_gpus and str(len(visible_gpus.split(","))) == gpus_per_task
    return [] if is_alone_on_node or has_bound_gpus else None
