"""Locates, locks and describes the output directory of a command.

`config.json` records the workdir's format version:
  1  Coordinates are never rescaled.
  2  Pixels and map coordinates are rescaled to the unit square.
  3  The same layout, with more studies.
  4  Each model directory records its resolved settings, its data and its computation, so that a
     study's workdir accepts any config. Degrees are projected at the centre of the training rows.
An older workdir is migrated by keeping its `config.json` under the key "migrated_from".
"""

import contextlib
import glob
import hashlib
import json
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
from ml_collections import ConfigDict

from experiments.config_values import FlatConfig, flatten_config, get_section
from experiments.flags import is_study
from wfb_jax.errors import WfbError
from wfb_jax.files import TEMPORARY_PREFIX, write_text

VERSION = 4
_LOCK_FILE = ".lock"
# Keys and sections that select where runs train and which runs exist, but change no run.
_SELECTION_KEYS = (
    *("version", "migrated_from", "platform", "hosts"),
    *("only", "num_seeds", "num_sweep_seeds", "use_sweep_seeds", "sweep"),
)


def resolve_workdir(config: ConfigDict, config_name: str, workdir: str | None) -> Path:
    """`workdir` as a path, or else the directory under ./runs that belongs to `config`.

    More seeds, variants or sweep points resolve to the same directory.
    """
    if workdir and re.match(r"[A-Za-z][A-Za-z0-9+.-]+://", workdir):
        raise WfbError(
            f"--workdir must be a local path, got the URL {workdir}. Use a local directory and "
            "copy it afterwards, or mount the bucket."
        )
    if workdir:
        return Path(workdir).expanduser()
    settings = _get_run_settings(config.to_dict())
    data_name = f"{Path(config.data.name).stem}-" if is_study(config) else ""
    prefix = f"{config_name}-{data_name}"
    # Versions 1 to 3 hashed other keys, so their directories are found by their contents.
    for path in sorted(Path("runs").glob(f"{glob.escape(prefix)}??????")):
        with contextlib.suppress(WfbError):
            stored = _get_run_settings(read_original_config(path) or {})
            new_options = get_section(settings, "data.read") != get_section(stored, "data.read")
            if stored and all(settings.get(k) == v for k, v in stored.items()) and not new_options:
                return path
    digest = hashlib.sha256(json.dumps(settings, sort_keys=True, default=str).encode()).hexdigest()
    return Path("runs") / f"{prefix}{digest[:6]}"


@contextlib.contextmanager
def lock_workdir(path: Path, config: ConfigDict, data: dict[str, Any]) -> Iterator[None]:
    """Locks the workdir for this process, and records `config` and the description `data`.

    A study's workdir rejects only another dataset. A benchmark's also rejects other settings,
    apart from `num_seeds` and `only`.
    """
    entries = (p for p in path.glob("*") if not p.name.startswith((_LOCK_FILE, TEMPORARY_PREFIX)))
    if _read_config(path) is None and any(entries):
        raise WfbError(f"{path} holds other files and is no workdir. Choose another --workdir.")
    path.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(path / _LOCK_FILE).acquire(blocking=False)
    except filelock.Timeout as error:
        raise WfbError(
            f"Another run is using {path}. Wait for it, or choose another --workdir."
        ) from error
    with lock:
        stored = _read_config(path)
        if stored is not None:
            _check_compatibility(path, stored, config, data)
            if stored["version"] < VERSION:
                _copy_legacy_outputs(path, stored["version"])
        settings = {k: v for k, v in config.to_dict().items() if k not in ("platform", "hosts")}
        original = read_original_config(path)
        write_json(
            path / "config.json", {"version": VERSION, **settings, "migrated_from": original}
        )
        write_json(path / "data.json", data)
        yield


def read_original_config(path: Path) -> dict[str, Any] | None:
    """The `config.json` that the workdir had under versions 1 to 3; None if it is newer."""
    stored = _read_config(path)
    if stored is None or stored["version"] < VERSION:
        return stored
    return stored.get("migrated_from")


def read_original_version(path: Path) -> int:
    """The version that created the workdir, which determines its coordinate transform."""
    original = read_original_config(path)
    return original["version"] if original else VERSION


def read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError, RecursionError) as error:
        raise WfbError(
            f"{path} is damaged. Restore it from a copy, or start a new --workdir."
        ) from error


def write_json(path: Path, contents: dict[str, Any]) -> None:
    write_text(path, json.dumps(contents, indent=1, default=_convert_to_json) + "\n")


def _convert_to_json(value: Any) -> Any:
    """Converts the ConfigDicts inside `variants`, and NumPy arrays and scalars."""
    return value.to_dict() if isinstance(value, ConfigDict) else value.tolist()


def _read_config(path: Path) -> dict[str, Any] | None:
    file = path / "config.json"
    if not file.exists():
        return None
    stored = read_json(file)
    version = stored.get("version")
    if "study" not in stored or type(version) is not int or version < 1:
        raise WfbError(
            f"{path} is no workdir: its config.json belongs to another program. "
            "Choose another --workdir."
        )
    if version > VERSION:
        raise WfbError(f"{path} has format version {version}. Upgrade wfb-jax to open it.")
    return stored


def _check_compatibility(
    path: Path, stored: dict[str, Any], config: ConfigDict, data: dict[str, Any]
) -> None:
    data_file = path / "data.json"
    stored_data = read_json(data_file) if data_file.exists() else data
    if is_study(config) and is_study(stored):
        # `data` describes the first variant's dataset, which may override the config's.
        is_override = (
            stored["data"]["name"] == config.data.name and stored_data.get("name") != data["name"]
        )
        if is_override or stored_data.get("sha256") == data["sha256"]:
            return
    else:
        changes = _describe_changes(_get_run_settings(stored), _get_run_settings(config.to_dict()))
        changes.sort(key=lambda change: not change.startswith("study "))
        _reject_changes(path, "another config", changes)
    changes = _describe_changes(flatten_config(stored_data), flatten_config(data))
    _reject_changes(path, "other data", changes)


def _copy_legacy_outputs(path: Path, version: int) -> None:
    """Keeps the results of an older release, whose studies may have had other variants."""
    for file in (path / "results.csv", path / "report.md"):
        if file.exists():
            shutil.copyfile(file, file.with_suffix(f".v{version}{file.suffix}"))


def _get_run_settings(config: dict[str, Any]) -> FlatConfig:
    values = flatten_config({k: v for k, v in config.items() if k not in _SELECTION_KEYS})
    return {key: value for key, value in values.items() if value is not None}


def _describe_changes(stored: FlatConfig, current: FlatConfig) -> list[str]:
    current = json.loads(json.dumps(current, default=_convert_to_json))  # tuples become lists
    return [
        f"{key} was {stored.get(key)!r}, now {current.get(key)!r}"
        for key in stored | current
        if stored.get(key) != current.get(key)
    ]


def _reject_changes(path: Path, cause: str, changes: list[str]) -> None:
    if changes:
        raise WfbError(
            f"{path} was made with {cause} ({'; '.join(changes[:3])}). "
            "Choose another --workdir, or delete this one."
        )
