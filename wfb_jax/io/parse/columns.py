"""Proposes candidate columns for each role: from a flag, from a model, or else by name."""

import dataclasses
import functools
import itertools
from collections.abc import Sequence

from wfb_jax.errors import WfbError
from wfb_jax.io.parse import names
from wfb_jax.io.raw_table import NotTracksError, ReadContext
from wfb_jax.tracks.table import CLASS

_NO_COLUMN = ("none", "link")  # values of --id-col that name no column
Tiers = dict[tuple[str, ...], int]  # the tier of each candidate, which is a tuple of columns
_MAX_FALLBACK_COUNT = 8  # candidates for one role
_OUTPUT_COLUMNS = (*names.TRACK_TABLE, "horizon", "mode", "probability")


@dataclasses.dataclass(frozen=True)
class Proposal:
    """The candidates for each role. The empty tuple stands for no id, or for no source.

    Attributes:
      extras: the column of each extra.
      metadata: columns that may state the unit or the validity of rows.
    """

    ids: Tiers
    sources: Tiers
    times: Tiers
    positions: list[list[str]]
    extras: dict[str, str]
    metadata: list[str]
    is_id_guessed: bool
    links_detections: bool

    def list_columns(self) -> list[str]:
        """Returns the columns to load."""
        groups = [*self.ids, *self.sources, *self.times, *self.positions, self.extras.values()]
        return list(dict.fromkeys([*(name for group in groups for name in group), *self.metadata]))

    def describe_selection(self, selected: dict[str, str]) -> list[str]:
        """Returns a phrase for the source, id and time, which names the rejected candidates."""
        phrases = []
        for role, tiers in {"source": self.sources, "id": self.ids, "time": self.times}.items():
            used = set(selected[role].split(","))
            others = [",".join(group) for group in tiers if group and used.isdisjoint(group)]
            rejected = f" (not {', '.join(others[:3])}; see --{role}-col)" if others else ""
            if role != "source" or any(tiers):
                phrases.append(f"{role} {selected[role]}{rejected}")
        return phrases


@functools.lru_cache(maxsize=64)  # a program may forecast many small tables with one header
def propose_columns(
    header: tuple[str, ...],
    stated_coords: tuple[str, ...],
    is_annotation: bool,
    context: ReadContext,
) -> Proposal:
    """Proposes columns from the header alone. The other arguments are as in `RawTable`.

    Raises:
      NotTracksError: if the header lacks at least two of an id, a time and coordinates.
    """
    flags, is_track_table = context.flags, header[:3] == names.TRACK_TABLE
    requested = {
        "--source-col": _split_option(flags.source_col, header),
        "--id-col": _split_option(flags.id_col, header),
        "--time-col": _split_option(flags.time_col, header),
        "--coord-cols": list(flags.coord_cols or ()),
    }
    source, ids, time, coords = (find_columns(header, group) for group in requested.values())
    free = [name for name in dict.fromkeys(header) if name not in (*source, *ids, *time, *coords)]
    shared = [*free, *source, *ids[1:]]  # `year` may be in the date and in the id
    times = {tuple(time): 0} if flags.time_col else _propose_times(shared, context)
    positions = [coords] if flags.coord_cols else _propose_positions(free, stated_coords, context)
    id_tiers = {tuple(ids): 0} if flags.id_col else _propose_ids([*free, *time[:-1]], context)

    has_id = any(tier < names.FALLBACK_ID_TIER for tier in id_tiers.values())
    error = NotTracksError if has_id + any(times) + any(positions) < 2 else WfbError
    for flag, group in requested.items():
        require_columns(header, group, flag, error)
    if not times:
        raise error(_describe_missing("the time", "--time-col", header))
    if not positions:
        pairs = [name for name in free if names.normalize_name(name) in names.POSITION_PAIRS]
        hint = f" {pairs[0]} if that column holds latitude,longitude" if pairs else ""
        raise error(_describe_missing("a coordinate", f"--coord-cols{hint}", header))
    if reserved := set(coords) & set(_OUTPUT_COLUMNS):
        raise WfbError(f"a coordinate cannot be named {reserved.pop()!r}. Check --coord-cols.")
    if len(set(chosen := [*source, *ids[:1], *time[-1:], *coords])) < len(chosen):
        raise WfbError(f"a column is chosen twice among {', '.join(chosen)}. Use each column once.")

    taken = set(itertools.chain(*times, *positions, *id_tiers))
    free = [name for name in free if name not in taken]
    if flags.source_col or is_annotation:
        sources = {tuple(source if flags.source_col else find_columns(free, ["source"])): 0}
    else:
        sources = _propose_sources(free, context)
    extras = _propose_extras(header, free, positions[0], context)
    free = [name for name in free if name not in (*extras.values(), *itertools.chain(*sources))]
    metadata = [name for name in free if _is_metadata(name, is_track_table)]

    # A table without an id is one track, unless some other column could be its id.
    is_numbered = header[0] == "1"  # without a header, the user lists the columns that matter
    if not id_tiers and not is_numbered and (set(free) - {"", *metadata} or CLASS in extras):
        remedy = "--id-col: a column, none for a single track, or link to link detections"
        raise WfbError(_describe_missing("the id", remedy, header))
    is_persisted = list(id_tiers) == [tuple(_split_option(context.persisted.id_col, header))]
    was_given = is_persisted and context.schema and not context.schema.is_id_guessed
    is_id_guessed = not (flags.id_col or was_given or is_track_table)
    links = () in id_tiers and context.get_option("id_col") == "link"
    id_tiers = id_tiers or {(): 0}
    return Proposal(id_tiers, sources, times, positions, extras, metadata, is_id_guessed, links)


def propose_series_columns(
    header: Sequence[str], value_cols: list[str], context: ReadContext
) -> tuple[Tiers, Tiers]:
    """Returns the candidates for the id and the time. One remaining column must be the time."""
    ids = require_columns(header, _split_option(context.flags.id_col, header), "--id-col")
    time = require_columns(header, _split_option(context.flags.time_col, header), "--time-col")
    free = [name for name in header if name and name not in (*value_cols, *ids, *time)]
    named = dict.fromkeys(zip(names.find_tiers(free, [names.SERIES_IDS])), names.GENERIC_ID_TIER)
    id_tiers = {tuple(ids): 0} if context.flags.id_col else named | _propose_ids(free, context)
    times = {tuple(time): 0} if time else _propose_times(free, context)
    others: Tiers = {(name,): 0 for name in free if (name,) not in id_tiers}
    if not times and len(others) != 1:
        raise WfbError(_describe_missing("the time", "--time-col", header))
    return id_tiers, times or others


def _propose_times(free: Sequence[str], context: ReadContext) -> Tiers:
    """Returns the candidates for the time. The cells decide whether a date and time form a pair."""
    if persisted := find_columns(free, _split_option(context.persisted.time_col, free)):
        return {tuple(persisted): 0}
    if "agent_id" in free and "t" in free:
        return {("t",): 0}
    date_parts: list[str] = []
    for aliases in names.DATE_PARTS:
        if not (matches := [name for name in free if names.normalize_name(name) in aliases]):
            break
        date_parts.append(matches[0])
    tiers = names.find_tiers([name for name in free if name not in date_parts], names.TIMES)
    times, dates = ([name for name in tiers if tiers[name] == tier] for tier in (0, 1))
    days = [(name,) for name in dates] + ([tuple(date_parts)] if len(date_parts) == 3 else [])
    hours = [name for name in free if names.normalize_name(name) in names.DATE_PARTS[3]]
    groups: list[Sequence[tuple[str, ...]]] = [
        [(name,) for name in free if names.POSITION_TIME.fullmatch(names.normalize_name(name))],
        [(*day, time) for day in days for time in times or hours],
        *([(name,) for name in tiers if tiers[name] == tier] for tier in range(len(names.TIMES))),
        [tuple(date_parts)] if len(date_parts) > 1 else [],
        [(name,) for name in free if names.has_time_suffix(name)][:_MAX_FALLBACK_COUNT],
    ]
    candidates: Tiers = {}
    for tier, group in enumerate(groups):
        candidates |= {columns: tier for columns in group if columns not in candidates}
    return candidates


def _propose_ids(free: Sequence[str], context: ReadContext) -> Tiers:
    """Returns the candidates for the id."""
    tiers, option = names.find_tiers(free, names.IDS), context.persisted.id_col
    persisted = find_columns(free, _split_option(option, free))
    # A vague persisted choice yields to an id column that the model's table lacked.
    new = [name for name in _select_new_columns(free, context) if name not in persisted]
    is_superseded = option in (*_NO_COLUMN, "id") and any(name in tiers for name in new)
    is_superseded |= option == "none" and bool(context.schema and context.schema.is_id_guessed)
    if (persisted or option in _NO_COLUMN) and not is_superseded:
        return {tuple(persisted): 0}
    if "agent_id" in tiers:
        return {("agent_id",): 0}
    candidates: Tiers = {(name,): tier for name, tier in tiers.items()}
    if min(tiers.values(), default=names.GENERIC_ID_TIER) < names.GENERIC_ID_TIER:
        return candidates
    other_roles = set().union(*names.SOURCES, *names.CLASSES, *names.TIMES, names.FALLBACK_SOURCES)
    fallbacks = [
        name
        for name in free
        if name not in tiers and (normalized := names.normalize_name(name)) not in other_roles
        if normalized in names.FALLBACK_IDS or names.split_words(name)[-1:] == ("id",)
    ]
    if name_and_year := find_columns(free, ["name", "year"]):  # names of storms are reused
        candidates[tuple(name_and_year)] = names.FALLBACK_ID_TIER
    return candidates | dict.fromkeys(zip(fallbacks[:_MAX_FALLBACK_COUNT]), names.FALLBACK_ID_TIER)


def _split_option(option: str | None, header: Sequence[str]) -> list[str]:
    """Splits an option into column names. Keywords such as "none" name no column."""
    if not option or option in _NO_COLUMN or (option == "file" and option not in header):
        return []
    return [option] if find_columns(header, [option]) else list(map(str.strip, option.split(",")))


def find_columns(header: Sequence[str], requested: Sequence[str]) -> list[str]:
    """Returns the columns with these names in any form, or nothing unless all are found."""
    found: list[str] = []
    for name in requested:
        similar = (c for c in header if names.normalize_name(c) == names.normalize_name(name))
        if len(matches := {name} if name in header else set(similar)) != 1:
            return []
        found += matches
    return found


def require_columns(
    header: Sequence[str], requested: Sequence[str], origin: str, error: type[WfbError] = WfbError
) -> list[str]:
    """Applies `find_columns`, and raises an error that names `origin` for a missing column."""
    for name in requested:
        if not find_columns(header, [name]):
            raise error(f"there is no column {name!r} ({origin}). {_format_header(header)}")
    return find_columns(header, requested)


def _describe_missing(role: str, remedy: str, header: Sequence[str]) -> str:
    return f"no column is recognised as {role}. Give {remedy}. {_format_header(header)}"


def _format_header(header: Sequence[str]) -> str:
    return f"The columns are: {', '.join(repr(name[:30]) for name in header[:30])}."


def _propose_positions(
    free: Sequence[str], stated: Sequence[str], context: ReadContext
) -> list[list[str]]:
    schema = context.schema
    # A converted copy has the coordinates under the track table's names.
    persisted = [schema.options.coord_cols or (), schema.coords] if schema else []
    found = next(filter(None, (find_columns(free, g) for g in (*persisted, stated))), None)
    positions = [found] if found else names.find_coordinate_sets(free)
    if context.flags.boxes and len(positions) == 1:  # x, y may be the start of x, y, width, height
        return [
            box for box in names.find_box_columns(tuple(free)) if box[:2] == positions[0]
        ] or positions
    return positions


def _propose_sources(free: Sequence[str], context: ReadContext) -> Tiers:
    option = context.persisted.source_col
    persisted = tuple(find_columns(free, _split_option(option, free)))
    if persisted or (option == "none" and context.schema and context.schema.unused_columns is None):
        return {persisted: 0}
    new = _select_new_columns(free, context)
    tiers = names.find_tiers(new, [*names.SOURCES, set(), names.FALLBACK_SOURCES])
    return {(): len(names.SOURCES)} | {(name,): tier for name, tier in tiers.items()}


def _select_new_columns(free: Sequence[str], context: ReadContext) -> list[str]:
    """Returns the columns other than those that the model's table had and did not use."""
    unused = (context.schema and context.schema.unused_columns) or ()
    return [name for name in free if names.normalize_name(name) not in unused]


def _propose_extras(
    header: Sequence[str], free: Sequence[str], coords: Sequence[str], context: ReadContext
) -> dict[str, str]:
    extras = dict(zip([CLASS], names.find_tiers(free, names.CLASSES), strict=False))
    present = (*names.TRACK_TABLE, *coords, *names.get_coordinate_names(coords), *extras)
    # A class is kept by default, so a model requires it only if it was requested.
    stored = context.schema.extras if context.schema else ()
    stored = tuple(n for n in stored if n != CLASS or n in (context.persisted.keep_cols or ()))
    for origin, required in (
        ("--keep-cols", context.flags.keep_cols),
        ("the model needs it", stored),
    ):
        for name in (name for name in required or () if name not in present):
            extras[name] = require_columns(header, [name], origin)[0]
    return extras


def _is_metadata(name: str, is_track_table: bool) -> bool:
    is_marker = names.VALIDITY_MARKER.fullmatch(names.normalize_name(name)) and not is_track_table
    return bool(is_marker) or name == names.UNITS_COLUMN
