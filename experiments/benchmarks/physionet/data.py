"""Folds, normalisation and array layouts for a long table of clinical readings."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri
from sklearn.model_selection import StratifiedKFold

from data_prep.physionet import OBSERVATION_HOURS, ClinicalRecords

FOLD_SEED = 0
# The slots per stay of frequent, occasional and rare variables. A variable's count of readings at
# the 90th percentile of the training stays selects its group.
SLOT_COUNTS = (31, 11, 5)
GROUP_QUANTILE = 0.9
MAX_NORMAL_SCORE = 3.5


class Readings(NamedTuple):
    """One entry per reading, sorted by stay, variable and time."""

    series: np.ndarray  # stay index × variable count + variable index
    hours: np.ndarray
    values: np.ndarray
    counts: np.ndarray  # [stays, variables]: the number of readings in each series


class Fold(NamedTuple):
    """Stay indices."""

    training: np.ndarray
    validation: np.ndarray
    test: np.ndarray


def index_readings(records: ClinicalRecords) -> Readings:
    table = records.readings
    shape = len(records.labels), len(table["variable"].cat.categories)
    stays = records.labels.index.get_indexer(table["id"])
    series = stays * shape[1] + table["variable"].cat.codes.to_numpy(int)
    order = np.argsort(series, kind="stable")
    counts = np.bincount(series, minlength=np.prod(shape)).reshape(shape)
    hours, values = table[["time", "value"]].to_numpy()[order].T
    return Readings(series[order], hours, values, counts)


def split_folds(labels: np.ndarray, fold_count: int) -> list[Fold]:
    """Each stratified part is tested once. The next part validates, and the rest train."""
    splitter = StratifiedKFold(fold_count, shuffle=True, random_state=FOLD_SEED)
    parts = [part for _, part in splitter.split(labels, labels)]
    return [
        Fold(np.setdiff1d(np.arange(len(labels)), np.r_[test, validation]), validation, test)
        for test, validation in zip(parts, parts[1:] + parts[:1], strict=True)
    ]


def normalize_values(readings: Readings, training: np.ndarray) -> Readings:
    """Maps each value to the normal score of its rank among the training stays' values."""
    stays, variables = np.divmod(readings.series, readings.counts.shape[1])
    is_training, scores = np.isin(stays, training), np.zeros(len(stays))
    for variable in range(readings.counts.shape[1]):
        rows = np.flatnonzero(variables == variable)
        levels, level_indices = np.unique(readings.values[rows], return_inverse=True)
        counts = np.bincount(level_indices[is_training[rows]], minlength=len(levels))
        quantiles = (counts.cumsum() - counts / 2 + 0.5) / (counts.sum() + 1)
        scores[rows] = ndtri(quantiles)[level_indices]
    return readings._replace(values=scores.clip(-MAX_NORMAL_SCORE, MAX_NORMAL_SCORE))


def _average_slots(
    readings: Readings, slots: np.ndarray, slot_count: int, x: np.ndarray
) -> np.ndarray:
    """Returns the mean of `x` in each slot, as [stays, slots, variables]; NaN where it is empty."""
    index, size = readings.series * slot_count + slots, readings.counts.size * slot_count
    with np.errstate(invalid="ignore"):
        means = np.bincount(index, x, size) / np.bincount(index, minlength=size)
    return means.astype(np.float32).reshape(*readings.counts.shape, slot_count).swapaxes(1, 2)


def group_variables(readings: Readings, training: np.ndarray) -> list[np.ndarray]:
    """Returns the variable indices of each entry of `SLOT_COUNTS`, by the nearest ratio."""
    usual_counts = np.quantile(readings.counts[training], GROUP_QUANTILE, axis=0).clip(1)
    groups = np.abs(np.log(usual_counts[:, None] / np.array(SLOT_COUNTS)[None])).argmin(axis=1)
    return [np.flatnonzero(groups == index) for index in range(len(SLOT_COUNTS))]


def pack_series(readings: Readings, groups: list[np.ndarray]) -> list[dict[str, np.ndarray]]:
    """Returns the values and intervals of each group, as [stays, slots + 1, variables].

    A series with more readings than slots is shortened by averaging consecutive readings. Unused
    slots are NaN. The last slot is always NaN, and its interval reaches the end of the period.
    """
    flat_counts = readings.counts.ravel()
    counts = flat_counts[readings.series]
    ranks = np.arange(len(counts)) - (flat_counts.cumsum() - flat_counts)[readings.series]
    packed = []
    for slot_count, variables in zip(SLOT_COUNTS, groups, strict=True):
        slots = ranks * slot_count // np.maximum(counts, slot_count)
        values, hours = (
            _average_slots(readings, slots, slot_count + 1, x)[..., variables]
            for x in (readings.values, readings.hours)
        )
        dt = np.diff(np.nan_to_num(hours, nan=OBSERVATION_HOURS), axis=1, prepend=np.float32(0))
        log_counts = np.log1p(readings.counts[:, variables], dtype=np.float32)
        if len(variables):
            packed.append({"values": values, "dt": dt.clip(0), "log_counts": log_counts})
    return packed


def bin_hourly(readings: Readings) -> np.ndarray:
    """Returns the mean value in each hour, as [stays, hours, variables]; NaN where it is empty."""
    hour_count = int(OBSERVATION_HOURS)
    slots = readings.hours.astype(int).clip(0, hour_count - 1)
    return _average_slots(readings, slots, hour_count, readings.values)


def summarize_series(readings: Readings) -> np.ndarray:
    """Returns [stays, statistics] for the trees: eleven statistics of each variable."""
    series, hours, values, counts = readings
    is_late = hours >= OBSERVATION_HOURS / 2
    early, late = np.where(is_late, np.nan, values), np.where(is_late, values, np.nan)
    table = pd.DataFrame({"value": values, "early": early, "late": late, "hours": hours})
    groups = table.groupby(series)
    statistics = groups["value"].agg(["count", "mean", "min", "max", "first", "last"])
    statistics.insert(2, "std", groups["value"].std(ddof=0))
    statistics["change"] = statistics["last"] - statistics["first"]
    statistics = statistics.join([groups[["early", "late"]].mean(), groups["hours"].last()])
    return statistics.reindex(range(counts.size)).to_numpy(np.float32).reshape(len(counts), -1)
