"""Validation and parsing of the arguments that users pass to a forecaster."""

import math
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from wfb_jax.errors import WfbError
from wfb_jax.text import format_duration
from wfb_jax.tracks.times import TimeFormat, parse_duration

# Durations are compared after multiplication by this factor, so that rounding cannot separate
# two that are equal.
TIME_TOLERANCE_FACTOR = 1 + 1e-4

Levels = float | Sequence[float] | np.ndarray | None


def parse_integer(name: str, value: Any, *, minimum: int, maximum: int) -> int:
    if not isinstance(value, numbers.Integral) or not minimum <= int(value) <= maximum:
        raise WfbError(f"`{name}` must be an integer in [{minimum}, {maximum}], got {value!r}.")
    return int(value)


def parse_positive_duration(
    name: str, value: Any, time_format: TimeFormat | None = None
) -> float | None:
    """Converts a number or a duration such as "10min" to the tracks' time unit. None stays None."""
    if value is None:
        return None
    if not 0 < (duration := parse_duration(value, time_format)) < math.inf:
        raise WfbError(f"`{name}` must be a duration above 0, got {value!r}.")
    return duration


def parse_names(names: str | Sequence[str] | None) -> tuple[str, ...]:
    if names is None:
        return ()
    return (names,) if isinstance(names, str) else tuple(names)


def parse_levels(level: Any) -> list[float]:
    """Returns the distinct coverage levels in `level`, in percent."""
    levels = [] if level is None else np.atleast_1d(level).tolist()
    if not all(isinstance(percent, int | float) and 1 <= percent <= 99.9 for percent in levels):
        raise WfbError(f"`level` takes percentages in [1, 99.9], such as [80, 90], got {level!r}.")
    return list(dict.fromkeys(levels))


def parse_horizons(
    horizons: Any, time_format: TimeFormat, *, origin_count: int, max_horizon: float | None = None
) -> Float[np.ndarray, "origins horizons"]:
    """Converts a list of horizons, or one list for each origin, to the tracks' time unit."""
    # NumPy would give a plain number the unit of a timedelta in the same list.
    if isinstance(horizons, list | tuple) and any(map(_has_time_unit, horizons)):
        horizons = [parse_duration(value, time_format) for value in horizons]
    try:
        values = np.atleast_2d(horizons)
    except ValueError as error:
        raise WfbError("Every row of `horizons` must have the same length.") from error
    if values.dtype.kind not in "iuf":
        durations = [parse_duration(value, time_format) for value in values.flat]
        values = np.reshape(durations, values.shape)
    if not values.shape[-1] or not (np.isfinite(values) & (values >= 0)).all():
        raise WfbError("`horizons` must be numbers or durations such as '10min', none below 0.")
    if values.ndim > 2 or len(values) not in (1, origin_count):
        raise WfbError(
            f"`horizons` must be a list, or have a row for each of the {origin_count} origins."
        )
    check_max_horizon(float(values.max(initial=0)), max_horizon, time_format)
    return np.broadcast_to(values.astype(np.float64), (origin_count, values.shape[1]))


def check_max_horizon(horizon: float, max_horizon: float | None, time_format: TimeFormat) -> None:
    if max_horizon is not None and horizon > max_horizon * TIME_TOLERANCE_FACTOR:
        raise WfbError(
            f"A horizon of {describe_duration(horizon, time_format)} is beyond the "
            f"{describe_duration(max_horizon, time_format)} that this model was fitted for. Use a "
            "shorter horizon, fit again with a longer one, or use the pretrained model."
        )


def describe_duration(duration: float, time_format: TimeFormat) -> str:
    """Formats a duration in the tracks' time unit for a message, such as `6 h`."""
    return format_duration(duration / time_format.units_per_second)


def _has_time_unit(value: Any) -> bool:
    is_number = isinstance(value, numbers.Real) and not isinstance(value, np.timedelta64)
    return not is_number and np.ndim(value) == 0
