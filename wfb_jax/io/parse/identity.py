"""Parses ids, and handles those that restart in each class, are unconfirmed, or are missing."""

import re

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from wfb_jax.errors import WfbError
from wfb_jax.io.parse import cells
from wfb_jax.io.parse.columns import Proposal
from wfb_jax.io.parse.coordinates import Positions
from wfb_jax.io.parse.names import GENERIC_ID_TIER
from wfb_jax.io.parse.roles import Candidate, LabelColumn
from wfb_jax.io.raw_table import RawTable, ReadContext
from wfb_jax.tracks import linking
from wfb_jax.tracks.labels import Labels, compute_track_keys
from wfb_jax.tracks.table import CLASS, DEFAULT_SOURCE, RowCounts

_UNCONFIRMED_IDS = (-1, "-1", "-1.0")
_TOTALS = re.compile(r"(?i)(grand )?totals?:?")
_SAMPLE_ROW_COUNT = 30_000
# A tracker occasionally gives one box two classes. Ids that count within each class put two
# classes under one id and time far more often.
_MIN_SHARED_ID_FRACTION = 0.1
_MIN_LINKED_FRACTION = 0.5  # of the detections that have an earlier frame to link to


def parse_sources(
    proposal: Proposal, data: cells.Columns, table: RawTable, row_count: int
) -> list[LabelColumn]:
    """Returns the candidates for the source. In a file, an empty cell is a source too."""
    sources: list[LabelColumn] = []
    for group, tier in sorted(proposal.sources.items(), key=lambda item: item[1]):
        if not group and sources and not sources[0].labels.codes.any():
            continue  # a constant source gives the same tracks as none
        labels = parse_group(data, group, table) or Labels.from_constant(DEFAULT_SOURCE, row_count)
        if table.label_format != "native" and (labels.codes < 0).any():
            labels = Labels.from_series(labels.to_series().fillna(""))
        sources.append(LabelColumn(",".join(group) or "none", tier, labels))
    return sources


def parse_ids(
    proposal: Proposal,
    data: cells.Columns,
    table: RawTable,
    source: LabelColumn,
    t: Float[np.ndarray, " rows"],
    extras: dict[str, np.ndarray],
) -> list[LabelColumn]:
    """Returns the candidates for the id. `source` and `t` are the first of their candidates."""
    if proposal.links_detections:
        return [LabelColumn("link", 0, Labels(np.full(len(t), -1), pd.Index([""])))]
    ids: list[LabelColumn] = []
    for group, tier in proposal.ids.items():
        if ids and tier >= GENERIC_ID_TIER and _is_row_number(data[group[0]], ids[0].labels):
            continue  # validation would reject it, but only after encoding every value
        labels = parse_group(data, group, table) or Labels.from_constant("0", len(t))
        column = LabelColumn(",".join(group) or "none", tier, labels)
        if not table.is_track_table:
            column = _remove_unconfirmed_id(column, source.labels, t, bool(table.image_size))
        if CLASS in extras:
            column = _prefix_classes(column, source.labels, t, extras[CLASS])
        ids.append(column)
    return ids


def parse_group(data: cells.Columns, group: tuple[str, ...], table: RawTable) -> Labels | None:
    """Parses the columns in `group` as labels, if there are any. Hyphens join several."""
    if not group:
        return None
    if len(group) > 1:
        parts = [pd.Series(cells.parse_categories(data[name]), dtype=cells.TEXT) for name in group]
        return cells.parse_labels(parts[0].str.cat(parts[1:], sep="-"), "text")
    labels = cells.parse_labels(data[group[0]], table.label_format)
    last_code = labels.codes[-1] if table.label_format == "text" and len(labels.codes) else -1
    if last_code >= 0 and _TOTALS.fullmatch(labels.values[last_code]):
        is_total = labels.codes == last_code
        if np.count_nonzero(is_total) == 1:
            problem = "looks like a row of totals. Remove that row."
            cells.raise_cell_error(data[group[0]], is_total, problem)
    return labels


def _is_row_number(column: pd.Series, ids: Labels) -> bool:
    """Whether the first cells of `column` are all distinct, although `ids` repeat in those rows."""
    sample = column.head(_SAMPLE_ROW_COUNT)
    return sample.is_unique and len(set(ids.codes[: len(sample)])) < len(sample) / 2


def _remove_unconfirmed_id(
    column: LabelColumn, source: Labels, t: Float[np.ndarray, " rows"], is_linked: bool
) -> LabelColumn:
    """Removes the id -1, which trackers give to unconfirmed detections."""
    ids = column.labels
    codes = [ids.values.get_loc(label) for label in _UNCONFIRMED_IDS if label in ids.values]
    if not codes:
        return column
    mask, keys = ids.codes == codes[0], compute_track_keys(source, ids)
    # The ball in some sports data has the id -1, but one row per time, as other tracks do.
    size, other_size = (pd.Series(keys[part]).value_counts().median() for part in (mask, ~mask))
    if not (is_linked or size < other_size or pd.Index(keys[mask] + 1j * t[mask]).has_duplicates):
        return column
    labels = Labels(np.where(mask, -1, ids.codes), ids.values)
    return column._replace(labels=labels, is_unconfirmed=mask & (not is_linked))


def _prefix_classes(
    column: LabelColumn, source: Labels, t: Float[np.ndarray, " rows"], classes: np.ndarray
) -> LabelColumn:
    """Turns ids that restart in each class into ids such as `car-1` and `person-1`."""
    keys, class_codes = compute_track_keys(source, column.labels), pd.factorize(classes)[0]
    rows = pd.DataFrame({"key": keys, "t": t, CLASS: class_codes})[(keys >= 0) & (class_codes >= 0)]
    by_track = rows.groupby("key")[CLASS]
    mixed = rows[by_track.transform("min") != by_track.transform("max")].drop_duplicates()
    is_shared = mixed.duplicated(["key", "t"])
    if is_shared.sum() <= 1 or is_shared.mean() < _MIN_SHARED_ID_FRACTION:
        return column
    prefixes = (pd.Series(classes, dtype=cells.TEXT) + "-").fillna("")
    labels = Labels.from_series(prefixes + column.labels.to_series().astype(cells.TEXT))
    return column._replace(labels=labels, notes=("ids count within each class",))


def link_rows(
    chosen: Candidate,
    positions: Positions,
    classes: np.ndarray | None,
    is_kept: Bool[np.ndarray, " rows"],
    image_size: tuple[float, float] | None,
    context: ReadContext,
) -> tuple[Labels, RowCounts]:
    """Links the rows without an id, within each source and class, and counts them.

    A detection that continues a track with an id takes that id. Without an `image_size`, the
    data's extent replaces the image, and each distinct time counts as a frame.
    """
    pos, ticks, ids = positions.values, chosen.ticks, chosen.id.labels
    centres = (pos[:, :2] + pos[:, -2:]) / 2 if positions.boxes else pos
    is_usable = is_kept & np.isfinite(ticks + centres.sum(axis=1))
    is_unlinked = ids.codes[is_usable] < 0
    if not is_unlinked.any():
        return ids, {}
    centres, frame = centres[is_usable], ticks[is_usable]
    if image_size is None:
        frame = pd.Series(frame).rank(method="dense").to_numpy()
        size, size_name = np.ptp(centres, axis=0).max(), "the extent"
    elif all(image_size):
        size, size_name = np.array(image_size), "the image"
    else:
        size, size_name = centres.max(axis=0) + positions.box_size, "the extent"
    given_gate, given_gap = context.get_option("link_gate"), context.get_option("link_gap")
    gate, gap = given_gate or linking.GATE, given_gap or linking.MAX_GAP
    limits = f"within {gate:g} of {size_name} and {gap:g} frames"

    group = scene = chosen.source.labels.codes[is_usable]
    if classes is not None:
        class_codes = pd.factorize(classes[is_usable], sort=True)[0]
        group = scene * (class_codes.max() + 2) + class_codes
    chain = linking.link_detections(group, frame, centres / np.maximum(size, 1e-12), gate, gap)
    link_count = len(chain) - chain.max() - 1
    linkable_count = (frame > pd.Series(frame).groupby(group).transform("min")).sum()
    is_poor = link_count + 2 < _MIN_LINKED_FRACTION * linkable_count
    if is_poor and is_unlinked.all() and not (given_gate or given_gap):
        raise WfbError(
            f"only {link_count:,} of its {len(chain):,} detections lie {limits} of an earlier "
            "one. Give a larger --link-gate, or a larger --link-gap if frames are skipped."
        )
    labels = ids.to_series().to_numpy(object, na_value=None)
    labels[is_usable] = _propagate_ids(chain, labels[is_usable], scene, frame)
    counts = {f"linked {limits}": int(is_unlinked.sum())}
    return Labels.from_series(pd.Series(labels, dtype=cells.TEXT)), counts


def _propagate_ids(
    chain: Int[np.ndarray, " n"],
    ids: np.ndarray,
    scene: Int[np.ndarray, " n"],
    frame: Float[np.ndarray, " n"],
) -> np.ndarray:
    """Fills each missing id from its chain of links, unless that id is already in the frame."""
    table = pd.DataFrame({"scene": scene, "frame": frame, "id": pd.Series(ids, dtype=cells.TEXT)})
    is_missing = table["id"].isna()
    if not is_missing.all():
        ordered = table.sort_values("frame", kind="stable")
        chains = chain[ordered.index]
        table["id"] = ordered["id"].groupby(chains).ffill().groupby(chains).bfill()
        is_missing &= table["id"].isna() | table.duplicated(keep=False)
    filled = table["id"].to_numpy(object)
    filled[is_missing] = [f"linked-{index}" for index in chain[is_missing].tolist()]
    return filled
