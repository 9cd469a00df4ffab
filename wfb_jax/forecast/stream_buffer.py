"""The latest messages of each agent of a stream, in ring buffers."""

import numbers
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from wfb_jax.forecast.windows.history import MAX_HISTORY_ROWS
from wfb_jax.tracks.table import DEFAULT_SOURCE, Tracks, mask_run_starts, normalize_tracks

# Messages per agent: a full history, and some more for repeats and for moments in the past.
RING_SIZE = MAX_HISTORY_ROWS + 64
_MIN_CAPACITY, _CAPACITY_FACTOR = 64, 1.5  # spare slots, so that evictions are infrequent
_MAX_LOAD = 0.8  # growth copies the buffer, so it happens only above this fraction of the slots

Columns = list[np.ndarray]  # the times, the positions, and each extra column
Slots = Int[np.ndarray, " count"]


class StreamBuffer:
    """Stores rows in order of arrival, with one slot for each agent.

    Rows are normalised when they are read, by the function that normalises files. A slot whose
    times increase strictly needs no normalisation, and only the requested rows of it are read.

    Attributes:
      coords: the names of the coordinates.
      slots: the slot of each id.
      update_indices: [slots, 2] the last two calls of `add_rows` with a row of the slot, or -1.
    """

    def __init__(self, coords: Sequence[str], extra_names: Sequence[str]):
        self.slots: dict[Hashable, int] = {}
        self.update_indices = np.empty((0, 2), np.int64)
        self.coords, self._extra_names, self._update_count = tuple(coords), extra_names, 0
        self._free_slots: list[int] = []
        self._row_counts = np.empty(0, np.int64)  # of all rows added, including those overwritten
        self._unordered_until = np.empty(0, np.int64)  # the row count that overwrites the disorder
        # The ring index comes first, so that short tracks leave most memory pages untouched.
        self._rings: Columns = [np.empty((RING_SIZE, 0)), np.empty((RING_SIZE, 0, len(coords)))]
        self._rings += [np.empty((RING_SIZE, 0), object) for _ in extra_names]
        self._sorted_agents: tuple[np.ndarray, Slots, pd.Index, pd.Index] | None = None

    def has_slots_for(self, ids: list[Hashable]) -> bool:
        return len(set(ids).difference(self.slots)) <= len(self._free_slots)

    def reserve_slots(self, ids: list[Hashable]) -> None:
        """Grows the buffer, unless it can take `ids` and still have spare slots."""
        required_count, old_capacity = len(self.slots.keys() | ids), len(self._row_counts)
        if required_count <= _MAX_LOAD * old_capacity:
            return
        capacity = max(int(_CAPACITY_FACTOR * required_count), _MIN_CAPACITY)
        added, used_depth = capacity - old_capacity, self._row_counts.max(initial=0)
        for index, ring in enumerate(self._rings):
            self._rings[index] = np.zeros((RING_SIZE, capacity, *ring.shape[2:]), ring.dtype)
            self._rings[index][:used_depth, :old_capacity] = ring[:used_depth]
        self._free_slots[:0] = reversed(range(old_capacity, capacity))
        self._row_counts = np.pad(self._row_counts, (0, added))
        self._unordered_until = np.pad(self._unordered_until, (0, added))
        self.update_indices = np.pad(self.update_indices, ((0, added), (0, 0)))

    def add_rows(self, ids: list[Hashable], columns: Columns) -> None:
        """Appends rows. There must be a free slot for each new id."""
        for agent_id in set(ids).difference(self.slots):
            slot = self.slots[agent_id] = self._free_slots.pop()
            self._row_counts[slot] = self._unordered_until[slot] = 0
            self.update_indices[slot], self._sorted_agents = -1, None
        slots = np.array(list(map(self.slots.__getitem__, ids)))
        self.update_indices[slots, 0] = self.update_indices[slots, 1]
        self.update_indices[slots, 1] = self._update_count
        self._update_count += 1
        order = np.lexsort((columns[0], slots))
        self._append_rows(slots[order], [values.take(order, axis=0) for values in columns])

    def remove_agents(self, ids: Iterable[Hashable]) -> None:
        for agent_id in ids:
            if (slot := self.slots.pop(agent_id, None)) is not None:
                self._free_slots.append(slot)
                self._sorted_agents = None

    def get_latest_positions(self, ids: list[Hashable]) -> Float[np.ndarray, "rows coords"]:
        """Returns the position that each agent sent last; NaN for an unknown id."""
        slots = np.array([self.slots.get(agent_id, -1) for agent_id in ids])
        positions, known = np.full((len(ids), len(self.coords)), np.nan), slots[slots >= 0]
        positions[slots >= 0] = self._rings[1][(self._row_counts[known] - 1) % RING_SIZE, known]
        return positions

    def build_tracks(
        self, lags: Int[np.ndarray, " lags"], until: float = np.inf
    ) -> tuple[np.ndarray, Slots, Tracks]:
        """Returns the ids in order, their slots, and their tracks up to the time `until`.

        A track holds the rows that lie `lags` rows before its last, in decreasing order of lag.
        Lags beyond the start of the track give its first row, once.
        """
        ids, slots, sources, labels = self._get_sorted_agents()
        counts = self._row_counts[slots]
        row_counts = np.minimum(counts, RING_SIZE)
        row_indices = counts[:, None] - np.minimum(lags + 1, row_counts[:, None])
        columns = _take_cells(self._rings, self._locate_cells(slots[:, None], row_indices))

        is_raw = (self._unordered_until[slots] > counts) | (columns[0][:, -1] > until)
        if is_raw.any():
            raw_indices = np.flatnonzero(is_raw)
            normalized = self._normalize_slots(slots[raw_indices], until)
            indices, bounds = raw_indices[np.asarray(normalized.agent_id)], normalized.bounds
            row_counts[raw_indices] = 0
            row_counts[indices] = np.diff(bounds)
            rows = np.maximum(bounds[1:, None] - 1 - lags, bounds[:-1, None])
            all_values = (normalized.t, normalized.pos, *normalized.extras.values())
            for column, values in zip(columns, all_values, strict=True):
                column[indices] = values[rows]

        is_row = np.concatenate([lags[1:], [-1]]) < row_counts[:, None] - 1
        times, positions, *extras = _take_cells(columns, np.flatnonzero(is_row))
        if not (has_rows := row_counts > 0).all():
            ids, slots, sources, labels, is_row = (
                values[has_rows] for values in (ids, slots, sources, labels, is_row)
            )
        tracks = Tracks(
            source=sources,
            agent_id=labels,
            track=np.arange(len(ids)).repeat(is_row.sum(axis=1)),
            t=times,
            pos=positions,
            coords=self.coords,
            extras=dict(zip(self._extra_names, extras, strict=True)),
        )
        return ids, slots, tracks

    def _append_rows(self, slots: Slots, columns: Columns) -> None:
        """Takes rows in order of slot and time. Where they wrap around a ring, the last stay."""
        counts, follows_row = self._row_counts[slots], ~mask_run_starts(slots)
        previous = _take_cells(self._rings, self._locate_cells(slots, counts - 1))
        for previous_values, values in zip(previous, columns, strict=True):
            previous_values[follows_row] = values[:-1][follows_row[1:]]
        is_unordered = (columns[0] <= previous[0]) & (follows_row | (counts > 0))
        if is_unordered.any():
            # A feed that is polled repeats its last message, which must not displace the history.
            matches = np.column_stack(list(map(np.equal, previous, columns)))
            is_new = ~(is_unordered & matches.all(axis=1))
            slots, is_unordered, *columns = (x[is_new] for x in (slots, is_unordered, *columns))
        row_indices = self._row_counts[slots] + np.arange(len(slots)) - slots.searchsorted(slots)
        for ring, values in zip(self._rings, columns, strict=True):
            ring[row_indices % RING_SIZE, slots] = values
        self._unordered_until[slots[is_unordered]] = row_indices[is_unordered] + RING_SIZE
        self._row_counts[slots] = row_indices + 1

    def _locate_cells(self, slots: np.ndarray, row_indices: np.ndarray) -> np.ndarray:
        """Returns flat indices into the rings. `row_indices` count all rows that a slot has had."""
        return row_indices % RING_SIZE * len(self._row_counts) + slots

    def _normalize_slots(self, slots: Slots, until: float) -> Tracks:
        """Returns all rows of `slots` up to `until`. The ids are indices into `slots`."""
        indices, ring_indices = np.nonzero(np.arange(RING_SIZE) < self._row_counts[slots, None])
        cells = self._locate_cells(slots[indices], ring_indices)
        is_known = self._rings[0].take(cells) <= until
        times, positions, *extras = _take_cells(self._rings, cells[is_known])
        named_extras = dict(zip(self._extra_names, extras, strict=True))
        ids = pd.Series(indices[is_known])
        return normalize_tracks(None, ids, times, positions, self.coords, named_extras)[0]

    def _get_sorted_agents(self) -> tuple[np.ndarray, Slots, pd.Index, pd.Index]:
        if self._sorted_agents is None:
            ids = sorted(self.slots, key=_get_sort_key)
            slots = np.array([self.slots[agent_id] for agent_id in ids], np.int64)
            sources = pd.Index([DEFAULT_SOURCE]).repeat(len(ids))
            self._sorted_agents = _to_id_array(ids), slots, sources, pd.RangeIndex(len(ids))
        return self._sorted_agents


def _take_cells(columns: Columns, cells: np.ndarray) -> Columns:
    """Indexes the first two axes of each column by flat indices, which is faster than by pairs."""
    return [values.reshape(-1, *values.shape[2:]).take(cells, axis=0) for values in columns]


def _get_sort_key(agent_id: Any) -> tuple:
    return (0, agent_id) if isinstance(agent_id, int | numbers.Real) else (1, str(agent_id))


def _to_id_array(ids: list[Hashable]) -> np.ndarray:
    """Returns an array of numbers or of strings if all ids have that type, and else of objects."""
    if len(types := set(map(type, ids))) == 1 and types <= {int, float, str}:
        return np.array(ids)
    return np.fromiter(ids, object, len(ids))
