"""The track table as sorted arrays, and the normalization of raw rows into it."""

import dataclasses
import functools
import hashlib
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from wfb_jax.metrics import compute_norms
from wfb_jax.tracks.geodesy import LonLatIndices, to_cartesian
from wfb_jax.tracks.labels import Labels, compute_track_keys

PAUSE_FACTOR = 30.0  # a gap of more than this many typical intervals separates two trips
DEFAULT_SOURCE = "tracks"
CLASS = "class"  # the key of each row's class in `Tracks.extras`
_INTERVAL_SAMPLE_SIZE = 100_000
_CONFLICT_STEP_FACTOR = 3.0  # simultaneous positions this many steps apart cannot both be right
_MIN_COPY_LENGTH = 3  # consecutive equal rows; fewer can coincide on a pixel grid
_GEOGRAPHIC_AXES = {
    **dict.fromkeys(("lon", "lng", "long", "longitude"), "lon"),
    **dict.fromkeys(("lat", "latitude"), "lat"),
}

RowCounts = dict[str, int]  # by the summary line's description of what happened to the rows


@dataclasses.dataclass(frozen=True)
class Tracks:
    """Rows grouped by track, with strictly increasing times within each track."""

    source: pd.Index  # one label per track
    agent_id: pd.Index  # one label per track
    track: Int[np.ndarray, " rows"]  # 0, 0, …, 1, 1, …
    t: Float[np.ndarray, " rows"]
    pos: Float[np.ndarray, "rows coords"]
    coords: tuple[str, ...]
    # Other columns, with one value per row: float64 with NaN where empty, or text with None.
    extras: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)

    @functools.cached_property
    def bounds(self) -> Int[np.ndarray, " edges"]:
        """Track i consists of the rows in range(bounds[i], bounds[i + 1])."""
        return np.searchsorted(self.track, np.arange(len(self.agent_id) + 1))

    @functools.cached_property
    def scene(self) -> Int[np.ndarray, " tracks"]:
        """The index of each track's source."""
        return self.source.factorize()[0]

    @functools.cached_property
    def degrees(self) -> LonLatIndices:
        """The indices of longitude and latitude in `coords`, or None for planar tracks."""
        return find_lon_lat(self.coords)

    @functools.cached_property
    def points(self) -> Float[np.ndarray, "rows dims"]:
        """`pos` in Cartesian coordinates: Earth-centred metres if `pos` is in degrees."""
        return to_cartesian(self.pos, self.degrees)

    def compute_intervals(self) -> Float[np.ndarray, " n"]:
        """Returns the times between consecutive rows of each track."""
        return (self.t[1:] - self.t[:-1])[self.track[1:] == self.track[:-1]]

    def estimate_median_interval(self) -> float | None:
        """Returns the median of a sample of the intervals, or None if there are none."""
        intervals = self.compute_intervals()
        sample = np.sort(intervals[:: len(intervals) // _INTERVAL_SAMPLE_SIZE + 1])
        return float(sample[len(sample) // 2]) if len(sample) else None

    def select(self, rows: Bool[np.ndarray, " rows"] | Int[np.ndarray, " n"]) -> "Tracks":
        """Selects `rows`, which must keep each track contiguous and in time order."""
        track = self.track[rows]
        starts_track = mask_run_starts(track)
        selected = track[starts_track]
        return Tracks(
            source=self.source.take(selected),
            agent_id=self.agent_id.take(selected),
            track=starts_track.cumsum() - 1,
            t=self.t[rows],
            pos=self.pos[rows],
            coords=self.coords,
            extras={name: values[rows] for name, values in self.extras.items()},
        )

    def compute_checksum(self) -> str:
        """Returns a SHA-256 digest of the grouping, times and positions."""
        digest = hashlib.sha256()
        for values in (self.track, self.scene, self.t, self.pos):
            digest.update(np.ascontiguousarray(values, np.float64).data)
        return digest.hexdigest()

    def to_frame(self) -> pd.DataFrame:
        """Returns the track table: source, agent_id, t, the coordinates and the extras."""
        rows = self.track
        labels = {"source": self.source.take(rows), "agent_id": self.agent_id.take(rows)}
        coords = dict(zip(self.coords, self.pos.T, strict=True))
        return pd.DataFrame({**labels, "t": self.t, **coords, **self.extras}, copy=False)


def find_lon_lat(coords: Sequence[str]) -> LonLatIndices:
    """Returns the indices of the coordinates that are named longitude and latitude, if any."""
    axes = [_GEOGRAPHIC_AXES.get(str(name).lower()) for name in coords]
    return (axes.index("lon"), axes.index("lat")) if "lon" in axes and "lat" in axes else None


def are_box_corners(pos: Float[np.ndarray, "rows coords"], degrees: LonLatIndices) -> bool:
    """Whether there are four planar coordinates (x1, y1, x2, y2) with x2 >= x1 and y2 >= y1."""
    return pos.shape[1] == 4 and not degrees and bool((pos[:, 2:] >= pos[:, :2]).all())


def compute_max_gap(intervals: Float[np.ndarray, " n"]) -> float:
    """Returns the longest interval that is a gap within a trip and not a pause between trips."""
    return PAUSE_FACTOR * float(np.quantile(intervals, 0.75)) if len(intervals) else np.inf


def normalize_tracks(
    source: pd.Series | Labels | None,
    agent_id: pd.Series | Labels,
    t: Float[np.ndarray, " rows"],
    pos: Float[np.ndarray, "rows coords"],
    coords: Sequence[str],
    extras: Mapping[str, np.ndarray] | None = None,
    *,
    is_selected: Bool[np.ndarray, " rows"] | bool = True,
    min_conflict_distance: float = np.inf,
) -> tuple[Tracks, RowCounts]:
    """Sorts the rows, and leaves at most one for each track and time, whatever their order.

    Of the selected rows, those with an empty or infinite cell are dropped, and duplicates count
    once. Distinct positions at one time are averaged, unless they are further apart than both
    `min_conflict_distance` and three typical steps of their track: then they are dropped.

    Returns:
      The tracks in order of source and id, and the number of rows that each rule affected.
    """
    source = Labels.from_constant(DEFAULT_SOURCE, len(t)) if source is None else source
    sources = Labels.from_series(source) if isinstance(source, pd.Series) else source
    ids = Labels.from_series(agent_id) if isinstance(agent_id, pd.Series) else agent_id
    keys = compute_track_keys(sources, ids)
    is_complete = mask_complete_rows(keys, t, pos)
    counts = {"with an empty cell (left out)": np.count_nonzero(is_selected & ~is_complete)}
    order = sort_rows(keys, t, is_selected & is_complete)
    keys, t, pos = keys.take(order), t.take(order), pos.take(order, axis=0)
    extras = {name: values[order] for name, values in (extras or {}).items()}
    starts_track = mask_run_starts(keys)
    unsorted_count = np.count_nonzero((order[1:] < order[:-1]) & ~starts_track[1:])

    starts_time = starts_track | mask_run_starts(t)
    if not starts_time.all():
        keys, t = keys[starts_time], t[starts_time]
        pos, distinct_counts, diameters = _merge_positions(pos, starts_time, find_lon_lat(coords))
        is_kept = ~_mask_conflicts(keys, pos, diameters, min_conflict_distance)
        counts["repeated (left out)"] = len(order) - distinct_counts.sum()
        counts["at the time of another position (averaged)"] = (distinct_counts[is_kept] - 1).sum()
        counts["at the time of a distant position (left out)"] = distinct_counts[~is_kept].sum()
        extras = {name: _merge_extra(extra, starts_time)[is_kept] for name, extra in extras.items()}
        keys, t, pos = keys[is_kept], t[is_kept], pos[is_kept]
        starts_track = mask_run_starts(keys)

    source_codes, id_codes = np.divmod(keys[starts_track], max(len(ids.values), 1))
    tracks = Tracks(
        source=sources.get_values(source_codes),
        agent_id=ids.get_values(id_codes),
        track=starts_track.cumsum() - 1,
        t=t,
        pos=pos,
        coords=tuple(coords),
        extras=extras,
    )
    counts["out of order (sorted)"] = unsorted_count
    return tracks, {reason: int(count) for reason, count in counts.items() if count}


def from_table(table: pd.DataFrame) -> Tracks:
    """Converts a track table in which every column after source, agent_id and t is a coordinate."""
    coords = [name for name in table.columns if name not in ("source", "agent_id", "t")]
    t, pos = table["t"].to_numpy(np.float64), table[coords].to_numpy(np.float64)
    return normalize_tracks(table.get("source"), table["agent_id"], t, pos, coords)[0]


def drop_copied_rows(tracks: Tracks) -> Tracks:
    """Drops rows that copy a longer or earlier track, whatever their source and id.

    A copy would put the same rows on both sides of a split into training and held-out data.
    """
    is_copy = mask_copied_rows(tracks.track, tracks.t, *tracks.pos.T)
    if not is_copy.any():
        return tracks
    run = np.cumsum(mask_run_starts(is_copy) | mask_run_starts(tracks.track)) - 1
    min_length = np.minimum(np.diff(tracks.bounds), _MIN_COPY_LENGTH)[tracks.track]
    return tracks.select(~is_copy | (np.bincount(run)[run] < min_length))


def mask_copied_rows(
    group: Int[np.ndarray, " rows"], *columns: np.ndarray
) -> Bool[np.ndarray, " rows"]:
    """Marks rows whose `columns` equal those of a row in a larger, or else earlier, group."""
    hashes = pd.util.hash_pandas_object(pd.DataFrame(dict(enumerate(columns))), index=False)
    order = np.argsort(-np.bincount(group)[group], kind="stable")
    is_copy = np.empty(len(group), bool)
    is_copy[order] = hashes.take(order).duplicated().to_numpy()
    return is_copy


def mask_complete_rows(
    keys: Int[np.ndarray, " rows"],
    t: Float[np.ndarray, " rows"],
    pos: Float[np.ndarray, "rows coords"],
) -> Bool[np.ndarray, " rows"]:
    """Marks the rows that have a track, a finite time and finite coordinates."""
    return (keys >= 0) & np.isfinite(t + pos @ np.ones(pos.shape[1]))


def sort_rows(
    keys: Int[np.ndarray, " rows"], t: Float[np.ndarray, " rows"], mask: Bool[np.ndarray, " rows"]
) -> Int[np.ndarray, " selected"]:
    """Returns the indices of the rows in `mask`, stably sorted by key and then by time."""
    order = mask.nonzero()[0]
    if np.count_nonzero(keys[1:] < keys[:-1]):
        # NumPy sorts 16-bit keys by radix, and most files are already in time order.
        narrow_keys = keys.astype(np.uint16) if keys.max() < 2**16 else keys
        order = order[np.argsort(narrow_keys[order], kind="stable")]
    keys, t = keys[order], t[order]
    if ((t[1:] < t[:-1]) & (keys[1:] == keys[:-1])).any():
        order = order[np.lexsort((t, keys))]
    return order


def mask_run_starts(values: np.ndarray) -> Bool[np.ndarray, " rows"]:
    """Marks the first element of each run of equal values."""
    is_start = np.empty(len(values), bool)
    is_start[:1], is_start[1:] = True, values[1:] != values[:-1]
    return is_start


def _merge_positions(
    pos: Float[np.ndarray, "rows coords"],
    starts_group: Bool[np.ndarray, " rows"],
    degrees: LonLatIndices,
) -> tuple[
    Float[np.ndarray, "groups coords"], Int[np.ndarray, " groups"], Float[np.ndarray, " groups"]
]:
    """Returns the mean, the number and the diameter of each group's distinct positions."""
    group = np.cumsum(starts_group) - 1
    is_shared = np.bincount(group)[group] > 1
    rows = np.column_stack([group[is_shared], pos[is_shared]])
    rows = rows[np.lexsort(rows.T[::-1])]
    rows = rows[np.r_[True, np.diff(rows, axis=0).any(axis=1)]]
    groups, starts, sizes = np.unique(rows[:, 0].astype(int), return_index=True, return_counts=True)
    anchors = rows[starts, 1:]
    offsets = rows[:, 1:] - np.repeat(anchors, sizes, axis=0)
    if degrees:  # take the short way across the antimeridian
        offsets[:, degrees[0]] -= 360 * np.round(offsets[:, degrees[0]] / 360)
    means = pos[starts_group]
    counts, diameters = np.ones(len(means), np.int64), np.zeros(len(means))
    means[groups] = anchors + np.add.reduceat(offsets, starts) / sizes[:, None]
    counts[groups], diameters[groups] = sizes, np.maximum.reduceat(compute_norms(offsets), starts)
    return means, counts, diameters


def _mask_conflicts(
    keys: Int[np.ndarray, " rows"],
    pos: Float[np.ndarray, "rows coords"],
    diameters: Float[np.ndarray, " rows"],
    min_distance: float,
) -> Bool[np.ndarray, " rows"]:
    """Marks merged rows whose diameter is large compared with the steps between other rows."""
    is_conflict = diameters > min_distance
    if not is_conflict.any():
        return is_conflict
    steps = compute_norms(np.diff(pos, axis=0))
    is_reliable = (keys[1:] == keys[:-1]) & ~is_conflict[1:] & ~is_conflict[:-1] & (steps > 0)
    reliable = pd.Series(steps[is_reliable], keys[1:][is_reliable])
    typical = np.fmax(reliable.groupby(level=0).median().reindex(keys), reliable.median())
    return is_conflict & (diameters > _CONFLICT_STEP_FACTOR * typical.to_numpy())


def _merge_extra(values: np.ndarray, starts_group: Bool[np.ndarray, " rows"]) -> np.ndarray:
    """Returns each group's maximum: labels and angles have no mean, and order must not matter."""
    codes, distinct = pd.factorize(values, sort=True)
    empty = None if values.dtype == object else np.nan
    largest = np.maximum.reduceat(codes, np.flatnonzero(starts_group))
    return np.append(distinct, np.array([empty], values.dtype))[largest]
