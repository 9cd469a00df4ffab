"""Runs a config: expands it into runs, trains them, evaluates them and writes the report."""

import contextlib
import pkgutil
from pathlib import Path

import jax

from experiments import devices
from experiments.benchmarks.registry import BENCHMARKS
from experiments.flags import Arguments, is_study
from experiments.paper.dataset import WindowDataset
from experiments.paper.experiment import load_datasets, train_variants
from experiments.paper.variants import Variant, describe_ignored_flags, expand_variants
from experiments.workdir import lock_workdir, read_original_version, resolve_workdir
from wfb_jax.cli.terminal import print_message
from wfb_jax.errors import check_choice
from wfb_jax.training.hosts import is_first_host, run_on_first_host


def run_config(arguments: Arguments) -> None:
    """Runs or resumes the study or the benchmark that `arguments.config` describes."""
    config = arguments.config
    if is_study(config):
        devices.initialize_hosts(config.hosts)
    else:
        check_choice("--config.study", config.study, BENCHMARKS)
    devices.check_devices(config.platform)
    config_name = arguments.config_path.stem
    workdir = Path(
        run_on_first_host(lambda: str(resolve_workdir(config, config_name, arguments.workdir)))
    )
    if is_study(config):
        _run_study(arguments, workdir)
    else:
        pkgutil.resolve_name(BENCHMARKS[config.study])(config, workdir)


def _run_study(arguments: Arguments, workdir: Path) -> None:
    """On several hosts, only the first uses the workdir and prints."""
    variants = expand_variants(arguments.config, arguments.flag_keys)
    datasets = load_datasets(variants, run_on_first_host(lambda: read_original_version(workdir)))
    with contextlib.ExitStack() as stack:
        lock = lock_workdir(workdir, arguments.config, datasets[0].to_description())
        run_on_first_host(lambda: stack.enter_context(lock))
        if is_first_host():
            _print_plan(variants, datasets, workdir)
        models = train_variants(variants, datasets, workdir)
        if is_first_host():
            # Deferred, so that Matplotlib's import does not delay training.
            from experiments.paper.evaluation import evaluate_variants
            from experiments.reporting.report import write_report

            write_report(workdir, evaluate_variants(models))


def _print_plan(variants: list[Variant], datasets: list[WindowDataset], workdir: Path) -> None:
    device = f"{jax.device_count()} × {jax.devices()[0].device_kind}"
    lines = []
    for dataset in dict.fromkeys(datasets):
        source = dataset.dataset
        lines += [source.summary] if source.summary else []
        lines.append(f"{source.label}: {dataset.format_window_counts()} windows, on {device}.")
    print_message("\n".join([*lines, *describe_ignored_flags(variants), f"Workdir: {workdir}"]))
