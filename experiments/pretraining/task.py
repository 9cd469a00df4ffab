"""The pretraining objective, in the form that the trainer takes."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, PRNGKeyArray

from experiments.pretraining.sensing import Example
from wfb_jax.forecast.network import forward
from wfb_jax.forecast.network.arrays import contract_batches
from wfb_jax.forecast.network.curves import (
    LEVEL_KNOTS,
    compute_segment_fractions,
    interpolate_curves,
)
from wfb_jax.kernels import prevent_fusion
from wfb_jax.training.optimizer import Optimizer
from wfb_jax.training.task import Batch, Hyperparams, Params

LOSS_WEIGHTS = {"position": 1.0, "radius": 0.25, "mode": 0.1, "mode_choice": 0.02, "inlier": 1.0}
# An error counts linearly up to this many 80% radii and logarithmically beyond, so that the rare
# track that goes a thousand times too far does not dominate a batch.
ERROR_SATURATION = 5.0
MIN_ERROR = 1e-3  # in steps of the paths; an exact forecast has no logarithm
# The weight of each row in the inlier loss. The latest rows matter most to a forecast.
_ROW_WEIGHTS = np.array([0.2] * 16 + [1] * 12 + [2, 2, 3, 6], np.float32)


@dataclasses.dataclass(frozen=True)
class PretrainingTask:
    """Its data is an `Example` whose arrays have the examples on their first axis."""

    width: int
    depth: int

    def init_params(self, key: PRNGKeyArray, hyperparams: Hyperparams, data: Any) -> Params:
        layers = forward.describe_layers(width=self.width, depth=self.depth)
        specs, structure = jax.tree.flatten(layers, is_leaf=lambda node: isinstance(node, tuple))
        sizes = [outputs * inputs for outputs, inputs, _ in specs]
        draws = jnp.split(jax.random.normal(key, (sum(sizes),), jnp.float32), np.cumsum(sizes)[:-1])
        layer_params = [
            {
                "weight": draw.reshape(outputs, inputs) * (gain / inputs**0.5),
                "bias": jnp.zeros(outputs, jnp.float32),
            }
            for draw, (outputs, inputs, gain) in zip(draws, specs, strict=True)
        ]
        return jax.tree.unflatten(structure, layer_params)

    def compute_loss(
        self, params: Params, hyperparams: Hyperparams, data: Any, batch: Batch, key: PRNGKeyArray
    ) -> Float[Array, ""]:
        terms = compute_loss_terms(params, _gather_examples(data, batch))
        loss = sum(weight * terms[name].mean() for name, weight in LOSS_WEIGHTS.items())
        return jnp.where(jnp.isfinite(loss), loss, 0)  # divergence still shows in validation

    def compute_metrics(
        self, params: Params, hyperparams: Hyperparams, data: Any, batch: Batch
    ) -> dict[str, Array]:
        """The position loss is relative to the radii, so the log error selects the epoch."""
        terms = compute_loss_terms(params, _gather_examples(data, batch))
        return {f"val_{name}": terms[name] for name in ("error", "coverage", "mode", "inlier")}


@dataclasses.dataclass(frozen=True, kw_only=True)
class MuonOptimizer(Optimizer):
    """Muon for matrices and Adam for biases, after clipping. A batch that overflows is skipped."""

    def build_transformation(self, learning_rate: Any) -> optax.GradientTransformation:
        muon = optax.contrib.muon(learning_rate, weight_decay=self.weight_decay, consistent_rms=0.2)
        return optax.chain(optax.clip_by_global_norm(self.clip_norm), optax.zero_nans(), muon)


def compute_loss_terms(params: Params, examples: Example) -> dict[str, Float[Array, " batch"]]:
    """Returns the terms of `LOSS_WEIGHTS`, the mean log `error` and the 90% `coverage`.

    `examples` have the batch on their last axis.
    """
    curves = forward.compute_curves(params, examples.window, with_modes=True)
    fractions = prevent_fusion(compute_segment_fractions(curves, examples.horizons))
    target_weights = examples.is_target / jnp.maximum(examples.is_target.sum(0, keepdims=True), 1)

    def compute_errors(positions: Float[Array, "2 paths knots batch"]) -> Array:
        x, y = interpolate_curves(positions, fractions) - examples.truth[:, None]
        return jnp.sqrt(x**2 + y**2 + MIN_ERROR**2)

    def average_targets(values: Float[Array, "count targets batch"]) -> Array:
        return jnp.sum(values * target_weights[None], axis=1)

    errors = compute_errors(curves.positions[:, None])
    radii = contract_batches(jnp.exp(curves.log_radius_increments), fractions) + MIN_ERROR / 2
    excess = jnp.log(jax.lax.stop_gradient(errors) / radii)
    levels = np.array(LEVEL_KNOTS, np.float32)[:, None, None] / 100
    pinball = jnp.maximum(levels * excess, (levels - 1) * excess) / np.sqrt(levels * (1 - levels))
    median_radii, radii_80 = jax.lax.stop_gradient(radii[:2, None])
    saturated = ERROR_SATURATION * jnp.log1p(errors / (ERROR_SATURATION * radii_80))

    # Winner takes all: only the mode with the nearest path learns from an example.
    mode_positions = jax.lax.stop_gradient(curves.mode_positions)
    costs = average_targets(jnp.log1p(compute_errors(mode_positions) / median_radii))
    is_winner = prevent_fusion(jax.nn.one_hot(costs.argmin(axis=0), len(costs), axis=0))
    winners = jnp.sum(curves.mode_positions * is_winner[None, :, None], axis=1, keepdims=True)

    inlier_losses = optax.sigmoid_binary_cross_entropy(curves.inlier_logits, examples.is_inlier)
    return {
        "position": average_targets(saturated)[0],
        "radius": average_targets(pinball).mean(axis=0),
        "mode": average_targets(jnp.log1p(compute_errors(winners) / median_radii))[0],
        "mode_choice": optax.softmax_cross_entropy(curves.mode_logits, is_winner, axis=0),
        "inlier": _ROW_WEIGHTS @ (inlier_losses * examples.window.mask) / _ROW_WEIGHTS.sum(),
        "error": average_targets(jnp.log(errors))[0],
        "coverage": 1 - average_targets((excess > 0).astype(jnp.float32))[LEVEL_KNOTS.index(90)],
    }


def _gather_examples(examples: Example, batch: Batch) -> Example:
    return prevent_fusion(jax.tree.map(lambda values: jnp.moveaxis(values[batch], 0, -1), examples))
