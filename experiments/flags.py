"""Parses the command line into a validated config."""

import importlib
import re
import sys
import traceback
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from absl import flags
from ml_collections import ConfigDict, config_flags

from experiments.config_values import flatten_config, validate_value
from experiments.configs import default
from wfb_jax.cli.studies import CONFIG_DIRECTORY, list_config_names
from wfb_jax.errors import WfbError, check_choice


class Arguments(NamedTuple):
    config: ConfigDict  # with the overrides applied
    config_path: Path
    workdir: str | None = None
    flag_keys: frozenset[str] = frozenset()  # the dotted keys that flags have set


def parse_arguments(argv: Sequence[str]) -> Arguments:
    """Loads the config file, applies the `--config.KEY` flags and validates the result.

    The config file's directory and the working directory are appended to `sys.path`, so that
    `model.name` can refer to a module in either.
    """
    argv = _join_flag_values(argv)
    paths = [arg.removeprefix("--config=") for arg in argv if arg.startswith("--config=")]
    if len(paths) != 1 or not Path(paths[0]).is_file():
        problem = f"There is no config file {paths[0]}" if len(paths) == 1 else "Give one --config"
        raise WfbError(f"{problem}. {CONFIG_DIRECTORY} holds: {', '.join(list_config_names())}.")
    path, config_flag = Path(paths[0]), f"--config={paths[0]}"
    if path.resolve().parent != CONFIG_DIRECTORY.resolve():
        sys.path.append(str(path.resolve().parent))
    sys.path.append(str(Path.cwd()))

    file_config = _parse_flags([config_flag], path).config
    file_values = flatten_config(file_config)
    other_flags = [arg for arg in argv if arg != config_flag]
    if {"--help", "-h"} & set(other_flags):
        lines = "".join(f"\n  --config.{key}={value!r}" for key, value in file_values.items())
        print(f"Flags, with their values in {path}:\n  --workdir=DIRECTORY{lines}")
        if variants := file_config.get("variants"):
            print("Variants:", *(f"{name}: {o}" for name, o in variants.items()), sep="\n  ")
        raise SystemExit(0)
    flag_names = [arg.partition("=")[0] for arg in other_flags]
    for name in flag_names:
        check_choice("flag", name, ["--workdir", *(f"--config.{key}" for key in file_values)])

    parsed = _parse_flags([config_flag, *other_flags], path)  # overrides must follow --config
    _validate_config(parsed.config, file_config, path)
    flag_keys = frozenset(name.removeprefix("--config.") for name in flag_names) - {"--workdir"}
    return Arguments(parsed.config, path, parsed.workdir, flag_keys)


def is_study(config: ConfigDict | dict) -> bool:
    """Whether `config` derives from `default.get_config`. Otherwise it names a benchmark."""
    return "num_sweep_seeds" in config


def select_variants(only: str, names: Iterable[str]) -> list[str]:
    """The `names` that the comma-separated `only` lists, in their own order; all if it is empty."""
    names = list(dict.fromkeys(names))
    selected = [name.strip() for name in only.split(",") if name.strip()]
    for name in selected:
        check_choice("variant in --config.only", name, names)
    return [name for name in names if name in selected or not selected]


def _validate_config(config: ConfigDict, file_config: ConfigDict, path: Path) -> None:
    """Rejects values out of range, and keys that nothing would read."""
    if is_study(config):
        reference = default.get_config()
        # A model validates its own keys, when the variants are expanded.
        open_sections: tuple[str, ...] = ("model.", "sweep.")
    elif file_config.get("study") in list_config_names():
        reference = importlib.import_module(f"experiments.configs.{file_config.study}").get_config()
        open_sections = ()
    else:
        raise WfbError(
            f"The config in {path} is neither a study nor a benchmark. Start from "
            "experiments.configs.default.get_config(), or from another packaged config."
        )
    defaults = flatten_config(reference)
    for key, value in flatten_config(config).items():
        if key in defaults:
            validate_value(key, value, defaults[key], f"--config.{key}")
        elif not key.startswith(open_sections):
            raise WfbError(
                f"{path} sets config.{key}, which nothing reads. Remove it; the valid sections "
                f"and keys are {', '.join(reference)}."
            )
    prefixes = [name.rpartition("/")[0] for name in config.get("variants", ())]
    studies = dict.fromkeys(filter(None, [file_config.study, *prefixes]))
    check_choice("--config.study", config.study, studies)


def _join_flag_values(argv: Sequence[str]) -> list[str]:
    """Rewrites `--flag value` as `--flag=value`."""
    joined: list[str] = []
    for arg in argv:
        if joined and re.fullmatch("--[^=]+", joined[-1]) and not arg.startswith("--"):
            joined[-1] += f"={arg}"
        else:
            joined.append(arg)
    return joined


def _parse_flags(argv: list[str], path: Path) -> flags.FlagValues:
    values, argv = flags.FlagValues(), ["experiments.main", *argv]
    config_flags.DEFINE_config_file("config", flag_values=values, sys_argv=argv)
    flags.DEFINE_string("workdir", None, "The output directory.", flag_values=values)
    try:
        values(argv)
    except Exception as error:  # the config file is the user's code, and may raise anything
        cause = error.__cause__ or error.__context__ or error
        for raised in (error, cause):
            frames = traceback.extract_tb(raised.__traceback__)
            if lines := [frame.lineno for frame in frames if Path(frame.filename) == path]:
                raise WfbError(f"{path}, line {lines[-1]}: {raised!r}") from error
        raise WfbError(f"{error}. Add --help to see each flag's type and value.") from error
    if not isinstance(values.config, ConfigDict):
        raise WfbError(f"get_config() in {path} must return a ConfigDict, got {values.config!r}.")
    return values
