"""Decodes negative compass courses, for which feeds have two conventions."""

import numpy as np
from jaxtyping import Float

from wfb_jax.tracks.table import Tracks

# Signed angles need 360. MarineCadastre stores AIS's 12-bit tenths of a degree as a signed
# integer, so its negative courses need 409.6.
_COURSE_OFFSETS = (360.0, 409.6)


def infer_course_offset(tracks: Tracks, course: Float[np.ndarray, " rows"]) -> float:
    """Returns the offset for negative values of `course` that best agrees with the motion.

    A course counts degrees clockwise from north, or from the second planar coordinate.
    """
    if tracks.pos.shape[1] < 2:
        return _COURSE_OFFSETS[0]
    east, north = (np.diff(tracks.pos[:, axis]) for axis in tracks.degrees or (0, 1))
    if tracks.degrees:
        latitude = np.radians(tracks.pos[1:, tracks.degrees[1]])
        east = ((east + 180) % 360 - 180) * np.cos(latitude)
    is_used = (np.diff(tracks.track) == 0) & (course[1:] < 0)
    bearings = np.arctan2(east, north)[is_used]
    # Stationary jitter has no direction, so steps are weighted by speed, capped against outliers.
    speeds = np.hypot(east, north)[is_used] / np.diff(tracks.t)[is_used]
    weights = np.minimum(speeds, np.quantile(speeds, 0.95)) if len(speeds) else speeds
    return max(
        _COURSE_OFFSETS,
        key=lambda offset: weights @ np.cos(np.radians(course[1:][is_used] + offset) - bearings),
    )
