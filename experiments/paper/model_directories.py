"""Finds the directory of each model in a workdir, and never reuses a stale one."""

import dataclasses
import itertools
import math
import time
from pathlib import Path

from experiments.paper import model_record
from experiments.paper.dataset import WindowDataset
from experiments.paper.model_record import RECORD_FILE, ModelRecord, read_legacy_record, read_record
from experiments.trained_model import TrainedModel, reproduces_validation_error
from wfb_jax.cli.terminal import print_message
from wfb_jax.training.checkpoint import has_checkpoint, load_checkpoint


def assign_directories(
    parent: Path, records: list[ModelRecord], dataset: WindowDataset
) -> list[str]:
    """Returns a directory name under `parent` for each record, and writes the record there.

    The records share one task. A directory is reused only if its settings, data and computation
    equal the record's. Otherwise it is left as it is, and the model gets a new one.
    """
    directories = (file.parent for file in sorted(parent.glob(f"*/{RECORD_FILE}")))
    stored_records = {d: read_record(d) or read_legacy_record(d, dataset) for d in directories}
    checksum, names = model_record.compute_computation_checksum(records[0]), []
    for record in records:
        record = dataclasses.replace(
            record,
            computation_checksum=checksum,
            environment=model_record.describe_environment(),
            update_time=time.time(),
        )
        candidates = {
            directory: stored
            for directory, stored in stored_records.items()
            if record.settings.matches(stored.settings)
        }
        reusable = _find_reusable_directory(record, dataset, candidates)
        directory = reusable or _create_unique_path(parent / record.settings.directory_name)
        if candidates and not reusable:
            _report_stale_runs(record, candidates, directory)
        model_record.write_record(directory, record)
        stored_records[directory] = record
        names.append(directory.name)
    return names


def _find_reusable_directory(
    record: ModelRecord, dataset: WindowDataset, candidates: dict[Path, ModelRecord]
) -> Path | None:
    """Selects among `candidates`, which have the settings of `record`."""
    candidates = {d: c for d, c in candidates.items() if c.data_checksum == record.data_checksum}
    for directory, stored in candidates.items():
        if stored.computation_checksum == record.computation_checksum:
            return directory
    if not candidates:
        return None
    # Checksums from different environments are not comparable, so the weights are tested instead.
    latest = max(candidates, key=lambda directory: candidates[directory].update_time)
    if candidates[latest].environment == record.environment:
        return None
    for run_directory in filter(has_checkpoint, sorted(latest.glob("seed*"))):
        checkpoint = load_checkpoint(run_directory)
        if checkpoint.log and math.isfinite(checkpoint.log[0]["val_error"]):
            model = TrainedModel(record, seed=0, params=checkpoint.best_params)
            return latest if reproduces_validation_error(model, checkpoint, dataset) else None
    return latest


def _report_stale_runs(
    record: ModelRecord, candidates: dict[Path, ModelRecord], new_directory: Path
) -> None:
    latest = max(candidates, key=lambda directory: candidates[directory].update_time)
    if candidates[latest].computation_checksum is None:
        cause = "the model's code or the data"
    elif candidates[latest].data_checksum != record.data_checksum:
        cause = "the data"
    else:
        cause = "the model's code"
    print_message(
        f"The runs in {latest} are stale: {cause} has changed. Retraining in {new_directory}."
    )


def _create_unique_path(preferred: Path) -> Path:
    """`preferred`, or the first of PREFERRED-2, PREFERRED-3, ... that does not exist."""
    numbered = (preferred.with_name(f"{preferred.name}-{n}") for n in itertools.count(2))
    return next(path for path in itertools.chain([preferred], numbered) if not path.exists())
