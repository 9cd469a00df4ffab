import os
import subprocess
import sys

import jax
import pytest

from wfb_jax.cli import process

PROGRAM = """
import sys
import numpy
from wfb_jax.cli.process import start_jax
start_jax("cpu")
import jax
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
def increment(x):
    return x + 1
for size in range(int(sys.argv[1])):
    jax.jit(lambda x: 2 * x)(numpy.ones(size + 1))
print(jax.jit(increment)(1))
"""


def run_program(cache_directory, extra_program_count=0):
    environment = os.environ | {"WFB_CACHE_DIR": str(cache_directory)}
    del environment["JAX_COMPILATION_CACHE_DIR"]
    command = [sys.executable, "-c", PROGRAM, str(extra_program_count)]
    result = subprocess.run(command, env=environment, capture_output=True)
    assert (result.stdout, result.stderr) == (b"2\n", b"")


@pytest.fixture
def jax_settings(monkeypatch):
    """Records what `start_jax` configures, without changing this process."""
    settings = {}
    monkeypatch.setattr(jax.config, "update", settings.__setitem__)
    monkeypatch.setattr(process, "_install_cache_warning_handler", lambda directory: None)
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR")
    return settings


def test_the_entries_that_a_killed_process_leaves_are_replaced_silently(tmp_path):
    run_program(tmp_path)
    (entry,) = tmp_path.rglob("*-cache")
    contents = entry.read_bytes()
    entry.write_bytes(contents[: len(contents) // 2])
    entry.with_name("jit_killed-0-cache").write_bytes(b"")  # without an access time
    run_program(tmp_path, extra_program_count=2)
    assert entry.stat().st_size > 0.9 * len(contents)
    assert list(tmp_path.rglob("jit__lambda*-cache"))


def test_an_unusable_cache_directory_disables_the_cache(tmp_path, monkeypatch, jax_settings):
    (tmp_path / "file").touch()
    monkeypatch.setenv("WFB_CACHE_DIR", str(tmp_path / "file"))
    process.start_jax()
    assert jax_settings == {}


def test_the_cache_is_bounded_and_keyed_by_hardware(monkeypatch, jax_settings):
    directories = set()
    for host_name in ("node1", "node2"):
        monkeypatch.setattr(process.platform, "node", lambda name=host_name: name)
        process.start_jax()
        directories.add(jax_settings["jax_compilation_cache_dir"])
    assert len(directories) == (1 if sys.platform == "linux" else 2)
    assert jax_settings["jax_compilation_cache_max_size"] == 2**30


def test_the_gpu_platform_excludes_no_vendor(jax_settings):
    process.start_jax("gpu")
    assert jax_settings["jax_platforms"] == ""
