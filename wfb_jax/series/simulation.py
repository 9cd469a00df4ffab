"""A simulated tide gauge, for examples and tests."""

import numpy as np
import pandas as pd

AMPLITUDES_BY_PERIOD = {12.4206: 0.8, 12.0: 0.25, 23.9345: 0.35}  # metres by hours: M2, S2, K1
KEPT_FRACTION = 0.4
_SURGE_STEP, _SURGE_DECAY, _NOISE = 0.015, 0.02, 0.02  # in metres, per hour, and in metres


def simulate_tide(hour_count: int = 2880, seed: int = 0) -> pd.DataFrame:
    """Returns `t` and `height` in metres: three constituents, surges and noise, with gaps."""
    from scipy.signal import lfilter

    random, hours = np.random.default_rng(seed), np.arange(hour_count)
    heights = lfilter([_SURGE_STEP], [1, _SURGE_DECAY - 1], random.normal(size=hour_count))
    heights += random.normal(2.0, _NOISE, hour_count)
    for period, amplitude in AMPLITUDES_BY_PERIOD.items():
        heights += amplitude * np.cos(2 * np.pi * (hours / period - random.random()))
    times = pd.date_range("2024-01-01", periods=hour_count, freq="h")
    table = pd.DataFrame({"t": times, "height": heights.round(3)})
    return table[random.random(hour_count) < KEPT_FRACTION].reset_index(drop=True)
