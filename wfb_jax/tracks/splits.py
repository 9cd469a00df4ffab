"""Training, validation and test tracks, chosen before any window or statistic exists."""

import numpy as np

from wfb_jax.errors import WfbError, check_choice
from wfb_jax.tracks.table import Tracks

FRACTIONS = {"train": 0.70, "val": 0.15, "test": 0.15}
UNITS = ("track", "source")


def split_tracks(tracks: Tracks, by: str = "track", seed: int = 42) -> dict[str, Tracks]:
    """Splits whole tracks, or whole sources, 70/15/15. No row is in two parts."""
    check_choice("split", by, UNITS)
    unit = np.arange(len(tracks.agent_id)) if by == "track" else tracks.scene
    count = int(unit.max()) + 1
    if count < len(FRACTIONS):
        remedy = "Add tracks" if by == "track" else "Split by track"
        raise WfbError(f"A split by {by} needs 3 {by}s or more; there are {count}. {remedy}.")
    val, test = (max(1, round(FRACTIONS[name] * count)) for name in ("val", "test"))
    parts = np.repeat(np.arange(3), [count - val - test, val, test])
    part = np.random.default_rng(seed).permutation(parts)[unit][tracks.track]
    return {name: tracks.select(part == i) for i, name in enumerate(FRACTIONS)}
