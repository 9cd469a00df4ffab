"""Formats numbers, durations and lists for messages."""

import math
from collections.abc import Sequence

# Name, length in seconds, and shortest duration of each unit: "90 s" is clearer than "1.5 min".
_TIME_UNITS = (("days", 86_400, 172_800), ("h", 3600, 7200), ("min", 60, 120))


def format_number(value: float, digits: int = 4) -> str:
    """Formats `value` with at least `digits` significant digits and no exponent.

    >>> tuple(map(format_number, (11712.3, 0.00001234, 2.5, math.nan)))
    ('11,712', '0.00001234', '2.500', '-')
    """
    if not math.isfinite(value):
        return "-" if math.isnan(value) else str(value)
    if value == 0:
        return "0"
    exponent = int(f"{value:.{digits - 1}e}".partition("e")[2])  # after rounding
    return f"{value:,.{max(digits - 1 - exponent, 0)}f}"


def format_short_number(value: float, digits: int = 3) -> str:
    """Applies `format_number` and removes trailing decimal zeros."""
    text = format_number(value, digits)
    return text.rstrip("0").rstrip(".") if "." in text else text


def format_duration(seconds: float, digits: int = 3) -> str:
    """Formats a duration in a unit that suits its magnitude.

    >>> format_duration(0.4), format_duration(90), format_duration(600), format_duration(9000)
    ('0.4 s', '90 s', '10 min', '2.5 h')
    """
    for unit, length, minimum in _TIME_UNITS:
        if abs(seconds) >= minimum:
            return f"{format_short_number(seconds / length, digits)} {unit}"
    return f"{format_short_number(seconds, digits)} s"


def format_count(count: int, noun: str) -> str:
    """Formats a count with a regular English noun: `1 row`, `2 rows`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_list(names: Sequence[str], max_count: int = 3) -> str:
    """Joins the first `max_count` names, and appends an ellipsis if there are more."""
    return ", ".join(names[:max_count]) + (", …" if len(names) > max_count else "")
