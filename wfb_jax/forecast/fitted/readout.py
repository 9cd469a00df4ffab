"""From a network's coefficients to a path and its spread, as functions of the horizon τ.

    offset(τ)     = Σₘ cₘ · eₘ(τ) · cos(ωₘ·s − θₘ),        s = 2τ / (1 + τ)
    log spread(τ) = a₀ + (1 + a₁)·log τ + a₂·τ / (1 + τ)

The bounded s keeps long horizons from oscillating. The envelope eₘ is τ, or √τ/2 for the term that
corrects the noise of the latest position. The functions take NumPy or JAX arrays.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

TERM_COUNT, SPREAD_TERM_COUNT = 6, 3
MIN_HORIZON = 1e-6  # keeps log τ finite


class Coefficients(NamedTuple):
    """A network's outputs for one window. A batch adds a leading axis."""

    spread: Any  # [3] the aᵢ
    point: Any  # [axes, terms] the cₘ of the point forecast
    modes: Any  # [axes, terms, modes]
    logits: Any  # [modes]


def compute_basis(horizons: Any, cos: Callable) -> list[Any]:
    """Returns eₘ(τ)·cos(ωₘ·s − θₘ) for each term. The first term is τ: constant velocity."""
    s = 2 * horizons / (1 + horizons)
    waves = [cos(omega * s + shift) for omega in (2, 4) for shift in (0, math.pi / 2)]
    return [horizons, *(horizons * wave for wave in waves), horizons**0.5 / 2]


def compute_log_spread(coefficients: Any, horizons: Any, log: Callable) -> Any:
    """Returns the log of the estimated 90% radius. `coefficients` is [3, ...]."""
    offset, exponent, curvature = coefficients
    power_law = (1 + exponent) * log(horizons + MIN_HORIZON)
    return offset + power_law + curvature * horizons / (1 + horizons)
