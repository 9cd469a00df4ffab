import errno
import os
import shutil
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as st_numpy

from wfb_jax import WfbError, storage

VERSION_1 = Path(__file__).parents[1] / "fixtures" / "v1"
MODEL, RUN = "wfb-forecaster", "wfb-run"
ARRAYS = {"layer": {"w": np.arange(6.0).reshape(2, 3)}, "n": np.int32(3)}


@pytest.fixture
def directory(tmp_path):
    storage.save_artifact(tmp_path / "model", MODEL, {"a": 1}, ARRAYS)
    return tmp_path / "model"


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def assert_same_trees(actual, expected):
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    for actual_leaf, expected_leaf in zip(
        jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True
    ):
        np.testing.assert_array_equal(actual_leaf, expected_leaf, strict=True)


def test_a_second_save_replaces_the_first_in_one_plain_file(directory):
    storage.save_artifact(directory, MODEL, {"a": 2, "b": {2: 0, 10: 0}}, ARRAYS)
    description, arrays = storage.load_artifact(directory, MODEL)
    assert (description["a"], description["version"]) == (2, 3)
    assert_same_trees(arrays, ARRAYS)
    (file,) = directory.iterdir()
    assert safetensors.numpy.load_file(file)["layer/w"].tolist() == [[0, 1, 2], [3, 4, 5]]


_arrays = st_numpy.arrays(
    st.sampled_from(["float16", "float32", "float64", "int32", "uint32", "bool", "complex64"]),
    st_numpy.array_shapes(min_dims=0, min_side=0, max_side=3),
).map(np.transpose)
_keys = st.text("a/%é", max_size=3)
_trees = st.recursive(
    _arrays | st.none(), lambda trees: st.dictionaries(_keys, trees) | st.lists(trees), max_leaves=6
)


@given(st.dictionaries(_keys, _trees, max_size=3))
def test_any_tree_of_arrays_round_trips(tmp_path_factory, tree):
    file = tmp_path_factory.getbasetemp() / "tree.safetensors"
    storage.write_arrays(file, {"text": "é\n", "limit": np.inf}, tree)
    description, arrays = storage.read_arrays(file)
    assert description == {"text": "é\n", "limit": np.inf}
    assert_same_trees(arrays, tree)


def test_bfloat16_weights_round_trip(tmp_path):
    weights = {"w": np.array([1.5, -3e30], jax.numpy.bfloat16)}
    storage.write_arrays(tmp_path / "w.safetensors", {}, weights)
    assert_same_trees(storage.read_arrays(tmp_path / "w.safetensors")[1], weights)


def test_damage_to_any_byte_is_refused_or_harmless(directory):
    ((file, original),) = read_files(directory).items()
    for i in range(len(original)):
        for corrupted in (
            original[:i],
            original[:i] + bytes([original[i] ^ 1]) + original[i + 1 :],
        ):
            file.write_bytes(corrupted)
            try:
                description, arrays = storage.load_artifact(directory, MODEL)
            except WfbError as error:
                assert f"{file} is damaged" in str(error)
            else:
                assert description == {"a": 1, "format": MODEL, "version": 2}
                assert_same_trees(arrays, ARRAYS)


def test_other_kinds_versions_and_directories_are_refused(directory, tmp_path):
    with pytest.raises(WfbError, match="holds a wfb-forecaster, not a wfb-run"):
        storage.load_artifact(directory, RUN)
    (file,) = directory.iterdir()
    storage.write_arrays(file, {"format": MODEL, "version": 99}, ARRAYS)
    with pytest.raises(WfbError, match="Upgrade"):
        storage.load_artifact(directory, MODEL)
    for name in ("description.json", "model.safetensors"):
        (tmp_path / name).mkdir()
        (tmp_path / name / name).write_text('{"format": "mine"}')
    for occupied_path in (
        tmp_path,
        file,
        tmp_path / "description.json",
        tmp_path / "model.safetensors",
    ):
        with pytest.raises(WfbError, match="new or empty directory"):
            storage.save_artifact(occupied_path, MODEL, {}, ARRAYS)


def test_a_model_never_replaces_a_checkpoint(tmp_path):
    shutil.copytree(VERSION_1 / "unfinished", tmp_path / "old")
    for name in ("new", "damaged"):
        storage.save_artifact(tmp_path / name, RUN, {}, ARRAYS)
    next((tmp_path / "damaged").iterdir()).write_bytes(b"cut")
    before = read_files(tmp_path)
    for name in ("old", "new", "damaged"):
        with pytest.raises(WfbError, match="holds a wfb-run"):
            storage.save_artifact(tmp_path / name, MODEL, {}, ARRAYS)
    assert read_files(tmp_path) == before


@pytest.mark.parametrize("name", ["[2024] study", "a*b?{c}", "100% é#!"])
@pytest.mark.parametrize(("fixture", "kind"), [("model", MODEL), ("unfinished", RUN)])
def test_version_1_opens_and_is_saved_over_below_any_name(tmp_path, name, fixture, kind):
    directory = shutil.copytree(VERSION_1 / fixture, tmp_path / name / name)
    (directory / "notes.txt").write_text("mine")
    (directory / "description.json").chmod(0o600)
    description, arrays = storage.load_artifact(directory, kind)
    assert description["version"] == 1 and len(jax.tree.leaves(arrays)) > 5
    assert_same_trees(arrays, storage.load_artifact(VERSION_1 / fixture, kind)[1])

    storage.save_artifact(directory, kind, description, arrays)
    new_description, new_arrays = storage.load_artifact(directory, kind)
    assert new_description["version"] == 3
    assert_same_trees(new_arrays, arrays)
    file = directory / f"{kind}.safetensors"
    assert {path.name for path in directory.iterdir()} - {"log.csv"} == {"notes.txt", file.name}
    assert stat.S_IMODE(file.stat().st_mode) == 0o600


def test_damage_to_version_1_is_refused(tmp_path):
    directory = shutil.copytree(VERSION_1 / "model", tmp_path / "model")
    for path, original in read_files(directory).items():
        if path.name != "commit_success.txt":
            path.write_bytes(original[: len(original) // 2])
            with pytest.raises(WfbError, match="model is damaged"):
                storage.load_artifact(directory, MODEL)
            path.write_bytes(original)


def test_concurrent_readers_and_writers_see_one_consistent_model(directory):
    def save_or_load(i):
        if i % 2:
            return storage.save_artifact(directory, MODEL, {"a": i}, {"n": np.full(20_000, i)})
        description, arrays = storage.load_artifact(directory, MODEL)
        assert (arrays["n"] == description["a"]).all()

    save_or_load(1)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(save_or_load, range(120)))
    assert len(read_files(directory)) == 1


def test_a_reader_of_version_1_survives_a_save_over_it(tmp_path, monkeypatch):
    directory, read_bytes = (
        shutil.copytree(VERSION_1 / "model", tmp_path / "model"),
        Path.read_bytes,
    )

    def read_during_save(path):
        if path.name == "_METADATA":
            storage.save_artifact(directory, MODEL, {"a": 2}, ARRAYS)
        return read_bytes(path)

    monkeypatch.setattr(Path, "read_bytes", read_during_save)
    assert storage.load_artifact(directory, MODEL)[0]["a"] == 2


@pytest.mark.parametrize("fault", ["No space left", "does not read back"])
def test_a_failing_disk_keeps_the_previous_files(directory, tmp_path, monkeypatch, fault):
    def raise_disk_full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    old = shutil.copytree(VERSION_1 / "model", tmp_path / "old")
    before, write_bytes = read_files(tmp_path), Path.write_bytes
    if fault == "No space left":
        monkeypatch.setattr(os, "fsync", raise_disk_full)
    else:
        monkeypatch.setattr(Path, "write_bytes", lambda path, data: write_bytes(path, data[:-1]))
    for target in (directory, old, tmp_path / "new"):
        with pytest.raises(WfbError, match=fault):
            storage.save_artifact(target, MODEL, {"a": 2}, ARRAYS)
    assert read_files(tmp_path) == before and not (tmp_path / "new").exists()


def test_a_link_to_a_model_and_its_mode_are_kept(directory, tmp_path):
    (file,) = directory.iterdir()
    file.chmod(0o600)
    (tmp_path / "latest").symlink_to(directory)
    storage.save_artifact(tmp_path / "latest", MODEL, {"a": 2}, ARRAYS)
    assert (tmp_path / "latest").is_symlink() and storage.load_artifact(directory, MODEL)[0][
        "a"
    ] == 2
    assert stat.S_IMODE(file.stat().st_mode) == 0o600


def test_loading_imports_neither_orbax_nor_jax(directory):
    code = (
        "import pathlib, sys; from wfb_jax import storage; "
        f"storage.load_artifact(pathlib.Path(sys.argv[1]), {MODEL!r}); "
        "assert not {'orbax', 'jax'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, directory], check=True)
