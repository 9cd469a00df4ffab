"""Sentinel values that receivers write for "no position". Files and streams share these rules."""

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int, Shaped

from wfb_jax.tracks.geodesy import LonLatIndices

_FILL_VALUES = (-999.0, -9999.0, -99999.0, 999.0, 9999.0)
_AIS_MISSING_LONGITUDE, _AIS_MISSING_LATITUDE = 181.0, 91.0
# An agent within this distance of a sentinel position may really pass through it.
_MAX_DEGREES_FROM_ZERO = 2.0
_MAX_PLANAR_DISTANCE_FROM_ZERO = 1e4  # projected coordinates, such as UTM, are larger
_MIN_ANTIMERIDIAN_LONGITUDE = 170.0


def mask_valid_rows(
    ids: Shaped[np.ndarray, " rows"],
    t: Float[np.ndarray, " rows"],
    pos: Float[np.ndarray, "rows coords"],
    degrees: LonLatIndices,
    reference: Float[np.ndarray, "rows coords"] | None = None,
) -> Bool[np.ndarray, " rows"]:
    """Marks the rows that have an id, a finite time, and a finite position that is no sentinel.

    `reference` is as in `mask_sentinels`.

    >>> pos = np.array([[4.1, 52.1], [0.0, 0.0], [-999.0, -999.0], [4.2, 52.2]])
    >>> mask_valid_rows(np.array([1, 2, 3, np.nan]), np.zeros(4), pos, (0, 1)).tolist()
    [True, False, False, False]
    """
    is_finite = np.isfinite(t + pos @ np.ones(pos.shape[1]))
    return is_finite & ~pd.isna(ids) & ~mask_sentinels(pos, degrees, reference)


def mask_sentinels(
    pos: Float[np.ndarray, "rows coords"],
    degrees: LonLatIndices,
    reference: Float[np.ndarray, "rows coords"] | None = None,
) -> Bool[np.ndarray, " rows"]:
    """Marks fill values such as -999, the latitude 91, the longitude 181 and the point (0, 0).

    Args:
      reference: for each row, another position of the same agent, or NaN. The longitude 181 and
        (0, 0) are real positions if it is nearby. Without it, (0, 0) is a sentinel only in degrees.
    """
    is_fill, is_zero, is_181 = _classify_positions(pos, degrees)
    if not (is_zero | is_181).any():
        return is_fill
    reference = np.full(pos.shape, np.nan) if reference is None else reference
    x, y = (reference[:, axis] for axis in degrees or (0, 1))
    if not degrees:
        return is_fill | (is_zero & (np.hypot(x, y) > _MAX_PLANAR_DISTANCE_FROM_ZERO))
    is_near_zero = np.maximum(np.abs((x + 180) % 360 - 180), np.abs(y)) <= _MAX_DEGREES_FROM_ZERO
    return is_fill | (is_zero & ~is_near_zero) | (is_181 & ~(x >= _MIN_ANTIMERIDIAN_LONGITUDE))


def mask_track_sentinels(
    track: Int[np.ndarray, " rows"], pos: Float[np.ndarray, "rows coords"], degrees: LonLatIndices
) -> Bool[np.ndarray, " rows"]:
    """Applies `mask_sentinels` to whole tracks, whose rows may be in any order."""
    is_fill, is_zero, is_181 = _classify_positions(pos, degrees)
    is_suspect = is_zero | is_181
    may_be_far = is_suspect.any() and (degrees or (abs(pos) > _MAX_PLANAR_DISTANCE_FROM_ZERO).any())
    if not may_be_far:
        return is_fill
    codes, is_ordinary = pd.factorize(track)[0], ~(is_fill | is_suspect)
    lower, upper = np.full((2, codes.max() + 1, pos.shape[1]), np.nan)
    is_ordinary &= np.isin(codes, codes[is_suspect], kind="table")
    np.fmin.at(lower, codes[is_ordinary], pos[is_ordinary])
    np.fmax.at(upper, codes[is_ordinary], pos[is_ordinary])
    lower, upper = lower[codes], upper[codes]
    # The reference is the nearest point of the track's bounding box, enlarged by its own size.
    margin = (upper - lower) * is_zero[:, None]
    return mask_sentinels(pos, degrees, np.clip(pos, lower - margin, upper + margin))


def _classify_positions(
    pos: Float[np.ndarray, "rows coords"], degrees: LonLatIndices
) -> tuple[Bool[np.ndarray, " rows"], Bool[np.ndarray, " rows"], Bool[np.ndarray, " rows"]]:
    """Masks of the rows with a fill value, at (0, 0), and with the longitude 181."""
    no_rows = np.zeros(len(pos), bool)
    if pos.shape[1] < 2:
        return no_rows, no_rows, no_rows
    x, y = (pos[:, axis] for axis in degrees or (0, 1))
    is_fill = (np.abs(x) > 360) | (np.abs(y) > 90) if degrees else (x == y) & (x < 0)
    if is_fill.any():
        is_fill &= np.isin(x, _FILL_VALUES) | np.isin(y, (*_FILL_VALUES, _AIS_MISSING_LATITUDE))
    return is_fill, (x == 0) & (y == 0), x == _AIS_MISSING_LONGITUDE if degrees else no_rows
