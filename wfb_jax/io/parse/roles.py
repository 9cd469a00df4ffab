"""Selects the id, source and time among their candidates, by validating the resulting tracks."""

import dataclasses
import itertools
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from wfb_jax.errors import WfbError
from wfb_jax.io.parse.coordinates import Positions
from wfb_jax.io.parse.names import FALLBACK_ID_TIER, GENERIC_ID_TIER
from wfb_jax.io.parse.times import TimeColumn
from wfb_jax.io.raw_table import RowMasks
from wfb_jax.tracks.labels import Labels, compute_track_keys
from wfb_jax.tracks.sentinels import mask_track_sentinels
from wfb_jax.tracks.validation import Grouping

# All rows as one track. It can show that a generic id cuts that track, but is never selected.
_REFERENCE_TIER = FALLBACK_ID_TIER + 1
_SCREENING_ROW_COUNT = 25_000
_ROW_NUMBER_FRACTION = 0.9  # a column with this fraction of distinct values numbers the rows
_MAX_INTERVAL_MISMATCH = 0.1  # relative; two time columns that agree this well are equivalent


class LabelColumn(NamedTuple):
    """A candidate for the id or the source. A lower `tier` means a more specific name."""

    name: str
    tier: int
    labels: Labels
    is_unconfirmed: Bool[np.ndarray, " rows"] | bool = False
    notes: tuple[str, ...] = ()


@dataclasses.dataclass(frozen=True, eq=False)
class Candidate:
    """One choice of time, id and source, and the tracks that it gives.

    Attributes:
      ticks: the times, unwrapped along these tracks unless that failed with `time_error`.
      excluded: the rows that have no confirmed id, or a sentinel position in these tracks.
    """

    time: TimeColumn
    id: LabelColumn
    source: LabelColumn
    ticks: Float[np.ndarray, " rows"]
    time_error: WfbError | None
    excluded: RowMasks
    grouping: Grouping
    notes: tuple[str, ...]

    @property
    def rank(self) -> tuple[int, int, int]:
        return self.time.tier, self.id.tier, self.source.tier

    def __str__(self) -> str:
        source = f", source {self.source.name!r}" if self.source.name != "none" else ""
        return f"id {self.id.name!r}{source} and time {self.time.name!r}"


@dataclasses.dataclass(frozen=True)
class RoleSelector:
    """Validates candidates against the positions of one table.

    Attributes:
      is_kept: false for the rows that will be dropped whatever the choice.
      is_id_guessed: if not, the id is refused only for collisions.
      allows_segments: whether sources may divide a track into consecutive segments.
    """

    positions: Positions
    is_kept: Bool[np.ndarray, " rows"]
    max_collisions: float
    is_id_guessed: bool
    allows_segments: bool

    def select_roles(
        self, times: list[TimeColumn], ids: list[LabelColumn], sources: list[LabelColumn]
    ) -> Candidate:
        """Returns the valid candidate, or one with a note of its defect if the id is given.

        Of several valid candidates the most specific wins, unless another contradicts it.
        """
        if ids[0].tier >= GENERIC_ID_TIER:
            single_track = Labels.from_constant("0", len(self.is_kept))
            ids = [*ids, LabelColumn("none", _REFERENCE_TIER, single_track)]
        candidates: list[Candidate] = []
        valid: list[Candidate] = []
        for time in times:
            # Regular motion confirms a time, so a vaguer name need not be validated.
            if valid and _is_preferred_time(valid[0].time, time) and valid[0].grouping.is_smooth:
                continue
            first, *others = itertools.product(ids, sources)
            pairs = [first, *(pair for pair in others if self._is_plausible(time, *pair))]
            candidates += [self._build_candidate(time, *pair) for pair in pairs]
            candidates.sort(key=lambda candidate: candidate.rank)
            defects = self._find_defects(candidates)
            valid = [c for c in candidates if c not in defects and c.id.tier != _REFERENCE_TIER]
        best = (valid or candidates)[0]
        for candidate in [best] if valid else candidates:
            if candidate.time_error:
                raise candidate.time_error
        for other in valid[1:]:
            if flag := _find_contradiction(best, other):
                raise WfbError(
                    f"the tracks are consistent both with {best} and with {other}, but differ. "
                    f"Choose with {flag}."
                )
        if valid or not best.grouping.row_count:
            return best
        if not (self.is_id_guessed or best.grouping.has_collisions(self.max_collisions)):
            note = f"with these columns, {defects[best]}"
            return dataclasses.replace(best, notes=(*best.notes, note))
        reasons = [f"with {c}, {defects[c]}" for c in candidates if c.id.tier != _REFERENCE_TIER]
        raise WfbError(
            f"{'; '.join(reasons[:3])}. Name the columns with --id-col, --source-col and "
            "--time-col: a given id is accepted as it is. --id-col link links detections, and "
            "--id-col none reads a single track."
        )

    def _is_plausible(self, time: TimeColumn, id: LabelColumn, source: LabelColumn) -> bool:
        """Screens the first rows of a large table, so that plainly wrong tracks are not built."""
        if len(self.is_kept) < 4 * _SCREENING_ROW_COUNT:
            return True
        keys = compute_track_keys(source.labels, id.labels)[:_SCREENING_ROW_COUNT]
        grouping = self._group_rows(keys, time.ticks)
        is_noise = id.tier == _REFERENCE_TIER and not grouping.is_localized
        return not (is_noise or grouping.has_collisions(self.max_collisions))

    def _build_candidate(self, time: TimeColumn, id: LabelColumn, source: LabelColumn) -> Candidate:
        pos, keys = self.positions.values, compute_track_keys(source.labels, id.labels)
        try:
            ticks, error = time.unwrap(keys, pos), None
        except WfbError as time_error:  # a wrong id can cause it, so it is raised after selection
            ticks, error = time.ticks, time_error
        is_sentinel = mask_track_sentinels(keys, pos, self.positions.degrees)
        keys[is_sentinel] = -1
        grouping = self._group_rows(keys, ticks)
        excluded = {
            "with the id -1 (see --id-col link)": id.is_unconfirmed,
            "marked as missing": is_sentinel,
        }
        return Candidate(time, id, source, ticks, error, excluded, grouping, id.notes)

    def _group_rows(self, keys: Int[np.ndarray, " n"], t: Float[np.ndarray, " rows"]) -> Grouping:
        """Groups as many of the first rows as there are `keys`, which it modifies."""
        positions, rows = self.positions, slice(len(keys))
        keys[~self.is_kept[rows]] = -1
        pos = positions.values[rows]
        return Grouping.from_keys(keys, t[rows], pos, positions.degrees, positions.box_size)

    def _find_defects(self, candidates: list[Candidate]) -> dict[Candidate, str]:
        """Tests each candidate alone, and then the remaining ones against each other."""
        defects = {c: defect for c in candidates if (defect := self._find_own_defect(c))}
        for own, other in itertools.permutations([c for c in candidates if c not in defects], 2):
            collides = [c.grouping.has_collisions(self.max_collisions, 0) for c in (own, other)]
            is_fragmented = other.id is own.id and own.grouping.is_fragmented_beside(other.grouping)
            if (
                collides == [True, False]
                or is_fragmented
                or own.grouping.is_rougher_than(other.grouping)
            ):
                defects[own] = f"the tracks are far less regular than with {other}"
        for piece, whole in itertools.permutations([c for c in candidates if c not in defects], 2):
            is_trip = piece.id is not whole.id and piece.id.tier < GENERIC_ID_TIER
            is_cut = piece.time is whole.time and piece.grouping.is_cut_version_of(
                whole.grouping, allow_consecutive=is_trip or self.allows_segments
            )
            if is_cut:
                defects[piece] = f"the tracks are pieces of those with {whole}"
            if is_cut and whole.id.tier > piece.id.tier:  # a vaguer name must not merge agents
                defects[whole] = f"the tracks merge those with {piece}"
        return defects

    def _find_own_defect(self, candidate: Candidate) -> str | None:
        grouping, tier, ids = candidate.grouping, candidate.id.tier, candidate.id.labels
        if grouping.has_collisions(self.max_collisions):
            return (
                f"{grouping.collision_count:,} of {grouping.row_count:,} rows have the id and time "
                "of a distant position (--max-collisions 1 averages them)"
            )
        if not grouping.row_count:
            return "no row has an id, a time and every coordinate"
        max_track_count = _ROW_NUMBER_FRACTION * grouping.row_count
        if tier >= GENERIC_ID_TIER and grouping.track_count >= max_track_count:
            return "the ids hardly ever repeat, so they may number the rows"
        is_regular = grouping.is_smooth if tier == FALLBACK_ID_TIER else True
        if not is_regular or (tier == _REFERENCE_TIER and not grouping.is_localized):
            return "the tracks are too irregular to confirm that id"
        if (row := grouping.find_interleaved_row(candidate.source.labels)) is not None:
            label = str(ids.values[ids.codes[row]])[:40]
            return f"track {label!r} jumps between the positions of several agents"
        return None


def _is_preferred_time(time: TimeColumn, other: TimeColumn) -> bool:
    """Whether `time` has the more specific name, and is not bare numbers beside real times."""
    return time.tier < other.tier and bool(time.tick_rate or not other.tick_rate)


def _find_contradiction(best: Candidate, other: Candidate) -> str | None:
    """Returns the flag that must choose between two valid candidates, unless `best` stands."""
    own = best.grouping
    if other.time is not best.time:
        if _is_preferred_time(best.time, other.time) or other.rank[1:] != best.rank[1:]:
            return None
        intervals, others = (
            np.diff(c.ticks[own.rows]) / (c.time.tick_rate or 1) for c in (best, other)
        )
        agrees = np.abs(others - intervals) <= _MAX_INTERVAL_MISMATCH * intervals
        is_step = ~own.starts_track[1:]
        return None if agrees[is_step].sum() >= is_step.sum() / 2 else "--time-col"
    # Trips refine vehicles, for example, and `name,year` refines `name`.
    is_refinement = not own.mask_label_changes(other.grouping).any()
    is_equal = is_refinement and not other.grouping.mask_label_changes(own).any()
    is_specific = best.rank < other.rank or best.id.name.startswith(f"{other.id.name},")
    if is_equal or (is_specific and (is_refinement or other.id is best.id)):
        return None
    return "--source-col" if other.id is best.id else "--id-col"
