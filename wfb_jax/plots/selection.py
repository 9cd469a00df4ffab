"""Selects the forecasts that get a close-up panel. Each selection maps a path to its caption."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from wfb_jax import text
from wfb_jax.errors import WfbError
from wfb_jax.metrics import compute_norms
from wfb_jax.plots.paths import ForecastPaths

MAX_PANELS = 12
DEFAULT_PANEL_COUNT = 4
_MIN_RELATIVE_DISPLACEMENT = 0.15  # of the longest one; a shorter path shows mostly noise
_MIN_HISTORY_ROWS = 8  # a forecast from fewer rows is not representative of the model
_MAX_RELATIVE_HORIZON = 2  # of the median; a long-silent track moves far for that reason alone
_MIN_HORIZON_FRACTION = 0.8  # of a track's longest forecast in a backtest


def select_one_path_per_track(paths: ForecastPaths) -> ForecastPaths:
    """Of a backtest's many origins on a track, selects the middle one with a long horizon."""
    if _is_surprise_table(paths):
        return paths
    longest = paths.table.groupby("track")["horizon"].transform("max")
    table = paths.table[paths.table["horizon"] >= _MIN_HORIZON_FRACTION * longest]
    _, first, count = np.unique(table["track"], return_index=True, return_counts=True)
    return paths.select_paths(table.index[first + count // 2])


def select_paths_by_id(paths: ForecastPaths, ids: Sequence[object]) -> dict[int, str]:
    """Returns the paths of the tracks in `ids`, with empty captions. An id may be `source/id`."""
    tracks, track = paths.scene.tracks, paths.table["track"].to_numpy()
    agent_ids = tracks.agent_id[track].astype(str)
    qualified_ids = tracks.source[track].astype(str) + "/" + agent_ids
    captions: dict[int, str] = {}
    for requested_id in map(str, ids):
        matches = paths.table.index[(agent_ids == requested_id) | (qualified_ids == requested_id)]
        if matches.empty:
            raise WfbError(
                f"Cannot plot track {requested_id!r}: it has no forecast. Tracks with a forecast "
                f"include: {', '.join(agent_ids.unique()[:5])}."
            )
        captions |= dict.fromkeys(matches, "")
    if len(captions) > MAX_PANELS:
        raise WfbError(f"Cannot plot {len(captions)} tracks. Name {MAX_PANELS} at most.")
    return captions


def select_example_paths(paths: ForecastPaths) -> dict[int, str]:
    """Returns a few paths of the source with most tracks, each captioned with why it is shown."""
    track = paths.table["track"].to_numpy()
    paths = paths.select_paths(paths.scene.mask_largest_source(track)[track])
    if _is_surprise_table(paths):
        surprises = paths.table["surprise"].nlargest(DEFAULT_PANEL_COUNT)
        return ("surprise " + surprises.map(text.format_short_number)).to_dict()

    scores = _score_paths(_select_representative_paths(paths))
    displacements = scores["moves furthest"].sort_values(ascending=False, kind="stable")
    moving_count = (displacements > _MIN_RELATIVE_DISPLACEMENT * displacements.max()).sum()
    scores = scores.loc[displacements.index[: max(moving_count, DEFAULT_PANEL_COUNT)]]
    captions: dict[int, str] = {}
    for caption in scores.dropna(axis=1, how="all"):
        captions.setdefault(int(scores[caption].idxmax()), str(caption))
    offsets = (scores["moves furthest"] - scores["moves furthest"].median()).abs()
    for path in offsets.sort_values(kind="stable").index:
        captions.setdefault(path, "typical")
    return dict(list(captions.items())[:DEFAULT_PANEL_COUNT])


def _is_surprise_table(paths: ForecastPaths) -> bool:
    """Whether every path is one scored fix, as in the output of `evaluate --surprising`."""
    table = paths.table
    return bool(table["surprise"].notna().any()) and table["first_point"].equals(
        table["last_point"]
    )


def _select_representative_paths(paths: ForecastPaths) -> ForecastPaths:
    table = paths.table
    history_lengths = table["row"] + 1 - paths.scene.tracks.bounds[table["track"]]
    table = table[history_lengths >= min(_MIN_HISTORY_ROWS, history_lengths.median())]
    is_recent = table["horizon"] <= _MAX_RELATIVE_HORIZON * table["horizon"].median()
    return paths.select_paths(table.index[is_recent])


def _score_paths(paths: ForecastPaths) -> pd.DataFrame:
    """Returns each path's displacement, excess length over a straight line, and final error."""
    scene, table, last_points = paths.scene, paths.table, paths.table["last_point"].to_numpy()
    track, end_times = table["track"].to_numpy(), table["end_time"].to_numpy()
    start, origin, truth = (
        scene.interpolate_points(track, end_times - count * table["horizon"].to_numpy())
        for count in (2, 1, 0)
    )
    end = scene.project_global(end_times, paths.positions[last_points]) * scene.axis_scales
    displacements = compute_norms(end - origin)
    detours = compute_norms(origin - start) + displacements - compute_norms(end - start)
    has_truth = end_times <= scene.tracks.t[scene.tracks.bounds[track + 1] - 1]
    scores = {
        "moves furthest": displacements,
        "turns most": np.where(detours > 0, detours, np.nan),
        "missed by most": np.where(has_truth, compute_norms(end - truth), np.nan),
    }
    return pd.DataFrame(scores, table.index)
