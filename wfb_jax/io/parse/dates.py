"""Parses dates from text. Arrow and pandas do the parsing; this resolves what they would guess."""

import datetime
import re
import zoneinfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from wfb_jax.io.parse import cells
from wfb_jax.io.raw_table import ReadContext

_YEAR_LAST = r"^(\d{1,2})[./-](\d{1,2})[./-](\d{4}|\d{2})(\D|$)"
_ORDINAL = r"\d{4}-\d{3}(T| |$)"
_ISO_ZONE = re.compile(r"[ T][\d:.]+(Z|[+-]\d\d(?::?\d\d)?)$")
# The zone follows the time of day. In the output of Unix's `date`, the year follows the zone.
_PARTS = (
    r"^(?P<local>.*?(?:\d:\d\d(?::\d\d)?|T\d{6})(?:[.,]\d+)?(?: ?[AaPp][Mm])?)"
    r"(?P<zone> ?(?:[A-Z]{1,5}\b|z$|[+\-−]\d).*?)?(?P<year> \d{4})?$"
)
_REPLACEMENTS = (
    (r"([ T]\d\d?:[\d:.,]+(?: ?[AaPp][Mm])?) ?[(\[](.*)[)\]]$", r"\1 \2"),  # 12:00 (UTC+2)
    # After a zone, JavaScript adds its long name, Java its region, and Go a monotonic time.
    (r" ?(\(.*\)|\[.*\]| m=[+-][\d.]+)$", ""),
    (r"(:\d\d)[.,](\d{1,6})\d*", r"\1.\2"),  # float64 seconds hold no more than microseconds
    (r"^(\d{8})(\d\d)$", r"\1T\2"),  # 2024083006
)
_OFFSET = re.compile(r"(?:UTC?|GMT)? ?([+\-−])(\d\d?):?([0-5]\d)?(?: [A-Z]{2,5}| [+-]\d+)?")


def parse_dates(column: pd.Series, context: ReadContext) -> tuple[pd.Series, str | None]:
    """Returns the dates, and the order of day and month if it had to be resolved.

    Dates keep their UTC offset if all have the same one, and are in UTC otherwise.
    """
    if column.dtype.kind == "M":
        return column, None
    column = (column.convert_dtypes() if column.dtype.kind == "f" else column).astype(cells.TEXT)
    zone = _ISO_ZONE.search(str(column.dropna().iloc[0]))
    if (dates := _parse_iso(column, has_zone=bool(zone))) is not None:
        if zone and column.dropna().str.endswith(zone[1]).all():
            offset = _parse_offset(zone[1], None) or datetime.timedelta()
            dates = dates.dt.tz_convert(datetime.timezone(offset))
        return dates, None

    # Zones are parsed here because dateutil reads GMT+2 as two hours west, as POSIX does.
    local, zones = _split_zones(cells.strip_cells(column))
    local, date_order = _reorder_year_first(local, context)
    dates = _parse_local_dates(local, column)
    if zones.isna().all():
        return dates, date_order
    if (is_invalid := zones.isna() != dates.isna()).any():
        example = column[zones.notna()].iloc[0]
        problem = f"and {example!r} must both have a time zone, or both have none."
        cells.raise_cell_error(column, is_invalid, problem)
    codes, zone_names = zones.factorize()
    offsets = [_parse_offset(name, context.get_option("time_zone")) for name in zone_names]
    if None in offsets:
        problem = "has an unknown zone. Give --time-zone with its region, such as Europe/Berlin."
        cells.raise_cell_error(column, codes == offsets.index(None), problem)
    utc = (dates - np.array(offsets, "timedelta64[us]")[codes]).dt.tz_localize("UTC")
    if len(set(offsets)) == 1 and offsets[0] is not None:
        return utc.dt.tz_convert(datetime.timezone(offsets[0])), date_order
    return utc, date_order


def get_zone(name: str) -> datetime.tzinfo:
    """Returns the time zone with a name such as Europe/Berlin."""
    return datetime.UTC if name == "UTC" else zoneinfo.ZoneInfo(name)


def _parse_iso(text: pd.Series, *, has_zone: bool) -> pd.Series | None:
    """Arrow parses strict ISO 8601 many times faster than pandas. Returns None for other text."""
    try:
        dates = pa.array(text).cast(pa.timestamp("us", "UTC" if has_zone else None))
    except pa.ArrowInvalid:
        return None
    return dates.to_pandas().set_axis(text.index).rename(text.name)


def _split_zones(text: pd.Series) -> tuple[pd.Series, pd.Series]:
    """Returns the dates without their zones, and the zones."""
    array = pa.array(text).cast(pa.string())
    for pattern, replacement in _REPLACEMENTS:
        array = pc.replace_substring_regex(array, pattern, replacement)
    parts = pc.extract_regex(array, _PARTS)
    local, zone, year = (pc.struct_field(parts, name) for name in ("local", "zone", "year"))
    local = pc.coalesce(pc.binary_join_element_wise(local, year, ""), array)
    dates, zones = (cells.to_text(part).set_axis(text.index) for part in (local, zone))
    zones = zones.str.strip()
    return dates.rename(text.name), zones.mask(zones == "")


def _parse_local_dates(local: pd.Series, column: pd.Series) -> pd.Series:
    if (is_ordinal := local.str.match(_ORDINAL, na=False)).any():
        days = pd.to_datetime(local.str[:8], format="%Y-%j", errors="coerce")
        local = local.mask(is_ordinal, days.astype(cells.TEXT).fillna("?") + local.str[8:])
    if (dates := _parse_iso(local, has_zone=False)) is not None:
        return dates
    # pandas would complete a partial date with today's.
    has_year = local.str.contains(r"\d{4}", na=False)
    valid = local.where(has_year & ~local.str.contains(r"^[\d.]{0,7}$|GMT|UTC|\+", na=False))
    dates = pd.to_datetime(valid.astype(object), format="mixed", utc=True, errors="coerce")
    if (is_invalid := dates.isna() & local.notna()).any():
        problem = "is neither a number nor a date. Fix that cell, or choose another --time-col."
        cells.raise_cell_error(column, is_invalid, problem)
    return dates.dt.tz_localize(None)


def _parse_offset(zone: str, region: str | None) -> datetime.timedelta | None:
    """Returns the UTC offset. An abbreviation such as CST is defined only within a `region`."""
    if zone in ("Z", "z", "UT", "UTC", "GMT"):
        return datetime.timedelta(0)
    if (match := _OFFSET.fullmatch(zone)) and int(match[2]) < 24:
        offset = datetime.timedelta(hours=int(match[2]), minutes=int(match[3] or 0))
        return offset if match[1] == "+" else -offset
    tzinfo = get_zone(region or "UTC")
    dates = (datetime.datetime(2020, month, 1, tzinfo=tzinfo) for month in (1, 7))
    return next((date.utcoffset() for date in dates if date.tzname() == zone), None)


def _reorder_year_first(text: pd.Series, context: ReadContext) -> tuple[pd.Series, str | None]:
    """Rewrites dates such as 31/01/2024, using the one order that is valid for all of them."""
    dates = text[text.str.match(_YEAR_LAST, na=False)]
    if dates.empty:
        return text, None
    first, second, year = (
        cells.parse_numbers(dates.str.replace(f"(?s){_YEAR_LAST}.*", rf"\{group}", regex=True))
        for group in (1, 2, 3)
    )
    months = {"day-first": second, "month-first": first}
    valid_orders = [order for order, month in months.items() if (month <= 12).all()]
    order = context.get_option("date_order", valid_orders[0] if len(valid_orders) == 1 else None)
    # A two-digit year could also come first, so only the user can resolve such dates.
    if valid_orders and not (order and (year.min() >= 100 or context.get_option("date_order"))):
        remedy = "Give --date-order day-first or --date-order month-first."
        cells.raise_cell_error(dates, dates.notna(), f"may have the day or month first. {remedy}")
    if (order := order or "day-first") not in valid_orders:
        problem = f"is not a {order} date. Check --date-order."
        cells.raise_cell_error(dates, months[order] > 12, problem)
    replacement = r"\3-\2-\1\4" if order == "day-first" else r"\3-\1-\2\4"
    text = text.str.replace(_YEAR_LAST, replacement, regex=True)
    for years, century in (("69|[7-9][0-9]", 19), ("[0-9][0-9]", 20)):  # the pivot of POSIX
        text = text.str.replace(rf"^((?:{years})-\d\d?-\d\d?(?:\D|$))", rf"{century}\1", regex=True)
    return text, order
