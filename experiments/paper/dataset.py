"""The paper's data protocol: split, then windows, then training statistics."""

import dataclasses
import functools
import hashlib
import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from data_prep.datasets import DATASETS, Dataset, load_dataset
from experiments.paper import features, windows
from experiments.paper.coordinates import fit_transform
from experiments.workdir import VERSION
from wfb_jax import metrics
from wfb_jax.baselines import MAX_TUNING_WINDOWS, KalmanFilter, predict_constant_velocity
from wfb_jax.errors import WfbError
from wfb_jax.io.options import ReadOptions, format_flag
from wfb_jax.tracks.splits import split_tracks
from wfb_jax.tracks.table import compute_max_gap, find_lon_lat
from wfb_jax.training.batches import ExampleSet

SPLITS = ("train", "val", "test")  # a split's random seed is `data.seed` plus its index here


class WindowDataset:
    """The windows of one dataset, the same for every model and training seed.

    `tracks`, `observed` (row indices) and `dt` are keyed by split. The positions in `tracks` have
    passed through `transform`. `workdir_version` selects that version's transform.
    """

    def __init__(
        self,
        dataset: Dataset,
        *,
        split_by: str = "track",
        seed: int = 42,
        observed_length: int = windows.OBSERVED_LENGTH,
        predicted_length: int = windows.PREDICTED_LENGTH,
        workdir_version: int = 1,
    ):
        self.dataset, self.seed, self.predicted_length = dataset, seed, predicted_length
        tracks = dataset.tracks
        lon_lat_columns = find_lon_lat(tracks.coords)
        self.coords = len(tracks.coords)
        self.units = "metres" if lon_lat_columns else dataset.units
        self.tracks = split_tracks(tracks, split_by, seed)
        self.transform = fit_transform(
            self.tracks["train"].pos,
            lon_lat_columns,
            rescale=workdir_version >= 2,
            tangent_row=tracks.pos[0] if workdir_version < 4 else None,
        )
        coords = tracks.coords
        if lon_lat_columns:
            coords = ("east", "north", *np.delete(coords, lon_lat_columns).tolist())
        # The named datasets have short gaps, which the protocol keeps, but no pauses.
        max_gap = (
            np.inf if dataset.name in DATASETS else compute_max_gap(tracks.compute_intervals())
        )
        self.observed, self.dt = {}, {}
        for index, split in enumerate(SPLITS):
            part = self.tracks[split]
            pos = self.transform.to_plane(part.pos)
            self.tracks[split] = dataclasses.replace(part, pos=pos, coords=coords)
            self.observed[split] = windows.sample_irregular_windows(
                part, seed + index, max_gap, observed_length, predicted_length
            )
            self.dt[split] = windows.compute_intervals(part.t, self.observed[split])
            if not len(self.observed[split]):
                row_count = windows.count_required_rows(observed_length, predicted_length)
                raise WfbError(
                    f"{dataset.name} gives no {split} windows: a window needs {row_count} rows "
                    f"without a pause, and none of the {len(part.agent_id)} {split} tracks has "
                    "them. Lower --config.data.observed_length or --config.data.predicted_length, "
                    "or use `wfb fit`, which learns from short tracks."
                )
        self._examples: dict[str, ExampleSet] = {}

    @classmethod
    def from_config(cls, data: dict[str, Any], workdir_version: int = VERSION) -> "WindowDataset":
        """Loads the dataset that the resolved `data` section of a config describes."""
        return cls(
            _load_source(data["name"], data["read"]),
            split_by=data["split_by"],
            seed=data["seed"],
            observed_length=data["observed_length"],
            predicted_length=data["predicted_length"],
            workdir_version=workdir_version,
        )

    @functools.cached_property
    def statistics(self) -> features.Statistics:
        return features.compute_statistics(
            self.tracks["train"], self.observed["train"], self.dt["train"]
        )

    @functools.cached_property
    def checksum(self) -> str:
        """A SHA-256 of the arrays that the models receive, in their float32 precision."""
        digest = hashlib.sha256()
        for split in SPLITS:
            for array in (self.get_examples(split).data.pos, self.observed[split], self.dt[split]):
                digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()

    @functools.cached_property
    def divergence_threshold(self) -> float:
        """The diameter of a ball around the origin that holds the data and a model's unit output.

        A model that has learned nothing forecasts inside this ball, so its ADE stays lower.
        """
        pos = np.concatenate([self.tracks[split].pos for split in ("train", "val")])
        return 2 * max(float(np.linalg.norm(pos, axis=1).max()), self.transform.unit)

    @functools.cached_property
    def baselines(self) -> dict[str, dict[str, float]]:
        """The test errors of constant velocity and of the Kalman filter."""
        return self._score_baselines("test")

    @functools.cached_property
    def validation_baselines(self) -> dict[str, dict[str, float]]:
        return self._score_baselines("val")

    def get_examples(self, split: str) -> ExampleSet:
        """The windows of a split, in the form that the trainer takes."""
        if split not in self._examples:
            pos, dt = self.tracks[split].pos.astype(np.float32), self.dt[split]
            shuffled_dt = self._apply_condition(split, "shuffled")
            data = features.WindowArrays(
                pos, self.observed[split], dt, shuffled_dt, self.statistics
            )
            self._examples[split] = ExampleSet(data, len(dt))
        return self._examples[split]

    def get_windows(self, split: str, intervals: str) -> features.Windows:
        """The observations of a split's windows, under the interval condition `intervals`."""
        pos = self.get_examples(split).data.pos[self.observed[split]]
        return features.Windows(pos, self.dt[split], self._apply_condition(split, intervals))

    def get_targets(self, split: str) -> metrics.Trajectories:
        rows = windows.get_target_rows(self.observed[split], self.predicted_length)
        return self.tracks[split].pos[rows]

    def format_window_counts(self) -> str:
        return ", ".join(f"{len(rows):,} {split}" for split, rows in self.observed.items())

    def to_description(self) -> dict[str, Any]:
        """The contents of data.json. The checksum shows when a data file has changed."""
        return {
            "name": self.dataset.label,
            "units": self.units,
            "tracks": {split: len(part.agent_id) for split, part in self.tracks.items()},
            "rows": {split: len(part.t) for split, part in self.tracks.items()},
            "windows": {split: len(rows) for split, rows in self.observed.items()},
            # Simulated positions differ in their last float64 bits between processors.
            "sha256": None if self.dataset.simulated else self.dataset.tracks.compute_checksum(),
        }

    @functools.cached_property
    def _kalman_filter(self) -> KalmanFilter:
        stride = math.ceil(len(self.observed["train"]) / MAX_TUNING_WINDOWS)
        return KalmanFilter.fit(*self._get_baseline_windows("train", stride))

    def _score_baselines(self, split: str) -> dict[str, dict[str, float]]:
        """The errors of constant velocity, and of a Kalman filter tuned on training windows."""
        *inputs, targets = self._get_baseline_windows(split)
        predictors: dict[str, Callable] = {
            "constant_velocity": predict_constant_velocity,
            "kalman": self._kalman_filter,
        }
        return {
            name: metrics.compute_errors(predict(*inputs), targets)
            for name, predict in predictors.items()
        }

    def _apply_condition(self, split: str, condition: str) -> features.Intervals:
        mean, seed = float(self.statistics.dt_mean), self.seed + SPLITS.index(split)
        return features.apply_interval_condition(self.dt[split], condition, mean, seed)

    def _get_baseline_windows(self, split: str, stride: int = 1) -> tuple[Any, ...]:
        """The observed positions and intervals, the horizons, and the target positions."""
        tracks, observed = self.tracks[split], self.observed[split][::stride]
        target_rows = windows.get_target_rows(observed, self.predicted_length)
        horizons = tracks.t[target_rows] - tracks.t[observed[:, -1:]]
        return tracks.pos[observed], self.dt[split][::stride], horizons, tracks.pos[target_rows]


def _load_source(name: str, read_options: dict[str, Any]) -> Dataset:
    """Calls `load_dataset`, and rewrites the flags in its errors to the config's flags."""
    if name in DATASETS and read_options:
        raise WfbError(
            f"--config.data.read.{min(read_options)} applies only to files, and {name} is a named "
            "dataset with a fixed format. Remove the flag, or set --config.data.name to a path."
        )
    try:
        return load_dataset(name, ReadOptions(**read_options))
    except WfbError as error:
        config_flags = {
            format_flag(option.name): f"--config.data.read.{option.name}"
            for option in dataclasses.fields(ReadOptions)
        }
        message = re.sub("--[a-z-]+", lambda flag: config_flags.get(flag[0], flag[0]), str(error))
        raise WfbError(message) from error
