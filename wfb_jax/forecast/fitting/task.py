"""The training objective of a fitted network, in the form that the trainer takes."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from wfb_jax.forecast.fitted import readout
from wfb_jax.forecast.fitted.design import NetworkConfig
from wfb_jax.forecast.fitted.features import Frame, Hyperparams, Scalar, compute_norm
from wfb_jax.forecast.fitted.network import Network, Params
from wfb_jax.forecast.fitted.window import Window, mirror_window
from wfb_jax.kernels.elementary import compute_cos

SPREAD_QUANTILE = 0.9
SPREAD_LOSS_WEIGHT = 0.1  # small beside the error, so that it shapes the shared layers little
PROBABILITY_LOSS_WEIGHT = 0.01
ENDPOINT_LOSS_WEIGHT = 0.5  # of the mode that ends nearest, beside the mode nearest throughout
SECONDARY_LOSS_WEIGHT = 0.2  # of the point forecast, in a fit with several modes
MIN_ERROR = 1e-3  # in the window's frame; keeps the log of an exact forecast finite
MAX_WINDOW_WEIGHT = 10.0  # typical speeds; bounds the gradient of a window that spans a jump

MAX_NOISE = 0.15  # the standard deviation of augmentation noise, over a typical displacement
MAX_LOG_STRETCH = 0.35
FEATURE_DROPOUT = 0.25  # the share of windows that train without the user's feature columns
_SCALAR_DRAW_COUNT = 4

Batch = Int[Array, " batch"]


class Losses(NamedTuple):
    error: Array  # the mean distance of the point forecast and of the best modes
    uncertainty: Array  # the losses of the spread and of the modes' probabilities


@dataclasses.dataclass(frozen=True)
class ForecastTask:
    """Its hyperparameters also hold `interval`: the median Δt, in a window's unit of time."""

    config: NetworkConfig

    def init_params(self, key: PRNGKeyArray, hyperparams: Hyperparams, data: Window) -> Params:
        first = jax.tree.map(lambda values: values[:1], data)
        return Network(self.config).init(key, first, hyperparams)["params"]

    def compute_loss(
        self,
        params: Params,
        hyperparams: Hyperparams,
        data: Window,
        batch: Batch,
        key: PRNGKeyArray,
    ) -> Scalar:
        windows = jax.tree.map(lambda values: values[batch], data)
        if self.config.design.augment:
            shape = len(batch), _SCALAR_DRAW_COUNT + windows.offsets[0].size
            draws = jax.random.uniform(jax.random.fold_in(key, 1), shape, jnp.float32, -1, 1)
            augment = functools.partial(augment_window, config=self.config, hyperparams=hyperparams)
            windows = jax.vmap(augment)(windows, draws)
        losses = self._compute_losses(params, hyperparams, windows, key)
        return jnp.mean(losses.error + losses.uncertainty)

    def compute_metrics(
        self, params: Params, hyperparams: Hyperparams, data: Window, batch: Batch
    ) -> dict[str, Float[Array, " batch"]]:
        windows = jax.tree.map(lambda values: values[batch], data)
        return {"val_error": self._compute_losses(params, hyperparams, windows, None).error}

    def _compute_losses(
        self, params: Params, hyperparams: Hyperparams, windows: Window, key: PRNGKeyArray | None
    ) -> Losses:
        outputs: Any = Network(self.config).apply({"params": params}, windows, hyperparams, key)
        coefficients, frames = outputs
        return jax.vmap(compute_losses)(coefficients, frames, windows.horizons, windows.targets)


def compute_losses(
    coefficients: readout.Coefficients,
    frame: Frame,
    horizons: Float[Array, " targets"],
    targets: Float[Array, "targets axes"],
) -> Losses:
    """Returns the losses of one window. Modes are trained winner-takes-all."""
    targets, basis = frame.to_local(targets.T), readout.compute_basis(horizons, compute_cos)
    target_weights = (horizons > 0) / jnp.float32(len(horizons))
    weights = target_weights * jnp.minimum(frame.scale, MAX_WINDOW_WEIGHT)

    def compute_errors(paths: Float[Array, "axes terms paths"]) -> Float[Array, "paths targets"]:
        terms = zip(jnp.unstack(paths, axis=1), basis, strict=True)
        offsets = sum(amplitude[..., None] * term[None, None] for amplitude, term in terms)
        return compute_norm(offsets - targets[:, None])

    errors = compute_errors(coefficients.point[..., None])[0]
    log_spread = readout.compute_log_spread(coefficients.spread, horizons, jnp.log)
    excess = jnp.log(jax.lax.stop_gradient(errors) + MIN_ERROR) - log_spread
    pinball = jnp.maximum(SPREAD_QUANTILE * excess, (SPREAD_QUANTILE - 1) * excess)
    losses = Losses(
        jnp.sum(weights * errors), SPREAD_LOSS_WEIGHT * jnp.sum(target_weights * pinball)
    )
    if not coefficients.logits.size:
        return losses

    # One winner is the mode that is nearest throughout, and another the one that ends nearest.
    is_last = horizons == horizons.max()
    end_weights = ENDPOINT_LOSS_WEIGHT * is_last * weights * jnp.count_nonzero(horizons)
    criteria = jnp.stack([weights, end_weights])
    mode_errors = jax.lax.stop_gradient(compute_errors(coefficients.modes))
    costs = jnp.sum(mode_errors[None] * criteria[:, None], axis=2)
    winners = jax.nn.one_hot(costs.argmin(axis=1), costs.shape[1], dtype=costs.dtype)
    winning_paths = jnp.sum(coefficients.modes[:, :, None] * winners[None, None], axis=3)
    cross_entropy = -jnp.sum(winners[0] * jax.nn.log_softmax(coefficients.logits))
    return Losses(
        error=SECONDARY_LOSS_WEIGHT * losses.error
        + jnp.sum(criteria * compute_errors(winning_paths)),
        uncertainty=losses.uncertainty + PROBABILITY_LOSS_WEIGHT * cross_entropy,
    )


def augment_window(
    window: Window,
    draws: Float[Array, " draws"],
    *,
    config: NetworkConfig,
    hyperparams: Hyperparams,
) -> Window:
    """Randomly mirrors a window and hides its features; without position, also perturbs it.

    Args:
      draws: uniform in ±1: four scalars, then one for each value of `offsets`.
    """
    mirror_draw, stretch_draw, noise_draw, dropout_draw = draws[:_SCALAR_DRAW_COUNT]
    is_flipped = config.is_mirrored(hyperparams["uses_position"]) & (mirror_draw < 0)
    window = mirror_window(window, jnp.where(is_flipped, jnp.float32(-1), 1))
    window = _scale_fields(window, ("features", "course"), dropout_draw > 2 * FEATURE_DROPOUT - 1)
    strength = 1 - hyperparams["uses_position"]
    lengths = ("offsets", "context_velocities", "neighbours", "targets")
    window = _scale_fields(window, lengths, jnp.exp(strength * MAX_LOG_STRETCH * stretch_draw))
    # In a window's units, the median Δt is also a typical displacement.
    deviation = strength * MAX_NOISE * hyperparams["interval"] * jnp.maximum(noise_draw, 0) ** 2
    noise = deviation * 3**0.5 * draws[_SCALAR_DRAW_COUNT:].reshape(window.offsets.shape)
    noise = jnp.where(window.intervals[:, None] > 0, noise, noise[:1])  # padding repeats a row
    return window._replace(
        offsets=window.offsets + noise - noise[-1:], targets=window.targets - noise[-1:]
    )


def _scale_fields(window: Window, names: tuple[str, ...], factor: Array) -> Window:
    fields = {name: getattr(window, name) for name in names}
    return window._replace(**jax.tree.map(lambda values: values * factor, fields))
