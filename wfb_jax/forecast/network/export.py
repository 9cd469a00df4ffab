"""The pretrained model as a pure JAX function of one track, for `jit`, `vmap` and `export`."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from wfb_jax.forecast.network.arrays import Tensor
from wfb_jax.forecast.network.curves import compute_level_weights
from wfb_jax.forecast.network.forward import Params, forecast_windows
from wfb_jax.forecast.network.window import Windows
from wfb_jax.forecast.windows.history import WINDOW_LAGS


def forecast_track(
    params: Params,
    times: Float[Tensor, " rows"],
    positions: Float[Tensor, "rows 2"],
    horizons: Float[Tensor, " horizons"],
    levels: Sequence[float] = (90.0,),
    prior_speed: Any = 1.0,
    prior_interval: Any = 1.0,
) -> dict[str, Tensor]:
    """Forecasts one planar track, whose rows may be padded at the start with copies of the first.

    Args:
      params: those of a `PretrainedModel`.
      horizons: times after the last row.
      levels: the coverage of the radii, in percent.
      prior_speed, prior_interval: the scale of a track that never moved, or that has one row.

    Returns:
      In the units of the track: `positions` [horizons, 2], `radii` [horizons, levels],
      `mode_positions` [modes, horizons, 2], `mode_probabilities` [modes], and
      `inlier_probabilities` for the rows at `WINDOW_LAGS`.
    """
    rows = np.maximum(len(times) - 1 - WINDOW_LAGS, 0)
    offsets = (positions[rows] - positions[-1:]).T
    inputs = times[rows] - times[-1], offsets, prior_speed, prior_interval
    windows = Windows(*(jnp.asarray(values, jnp.float32)[..., None] for values in inputs))
    weights = compute_level_weights(*levels)
    with jax.default_matmul_precision("highest"):
        batch = forecast_windows(params, windows, horizons[:, None], weights, with_modes=True)
    # `Exported.serialize` takes a dict, but no type that its reader would have to register.
    forecast = {name: values[..., 0].T for name, values in batch._asdict().items()}
    forecast["positions"] += positions[-1:]
    forecast["mode_positions"] += positions[None, -1:]
    return forecast
