"""A fitted network: from windows to the coefficients of the readout."""

import dataclasses
import functools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from wfb_jax.forecast.fitted.design import NetworkConfig
from wfb_jax.forecast.fitted.features import Features, Frame, Hyperparams, compute_features
from wfb_jax.forecast.fitted.readout import SPREAD_TERM_COUNT, TERM_COUNT, Coefficients
from wfb_jax.forecast.fitted.spatial_encoding import SpatialWaves
from wfb_jax.forecast.fitted.window import Window, mirror_window
from wfb_jax.kernels import compiled
from wfb_jax.kernels.dropout import apply_dropout
from wfb_jax.layers import GRULayer, Linear, WaveLayer, spread_init
from wfb_jax.training.batches import map_in_batches

NEIGHBOUR_WIDTH = 32
OUTPUT_INIT_BOUND = 0.01  # so that training starts at constant velocity
AMPLITUDE_GAIN = 0.3  # a typical coefficient, so that the output layer's values are near 1
MAX_ATTENTION_LOGIT = 8.0  # keeps the exponential finite
BATCH_SIZES = (16, 128, 512)  # the only compiled shapes, whatever the number of tracks

Params = Any


class Network(nn.Module):
    """A history encoder, attention to neighbours, a spatial encoding and three hidden layers."""

    config: NetworkConfig

    @nn.compact
    def __call__(
        self, windows: Window, hyperparams: Hyperparams, dropout_key: PRNGKeyArray | None = None
    ) -> tuple[Coefficients, Frame]:
        """Returns the coefficients of a batch, and the frame that each window's are in."""
        design = self.config.design
        compute = functools.partial(
            compute_features, hyperparams=hyperparams, follows_lanes=self.config.follows_lanes
        )
        features = jax.vmap(compute)(windows)
        parts = [] if self.config.follows_lanes else [self._encode_history(features)]
        parts += [features.steps, features.summary]
        if features.neighbours is not None:
            parts.append(self._encode_neighbours(features.neighbours, features.neighbour_mask))
        if self.config.spatial_encoding != "raw":
            parts.append(hyperparams["uses_encoding"] * self._encode_position(features.map_state))
        inputs = jnp.concatenate([part.reshape(len(part), -1) for part in parts], axis=1)

        hidden = nn.relu(Linear(design.width, name="hidden_1")(inputs))
        if dropout_key is not None and design.dropout:
            hidden = apply_dropout(dropout_key, hidden, design.dropout)
        hidden = hidden + nn.relu(Linear(design.width, name="hidden_2")(hidden))
        hidden = hidden + nn.relu(Linear(design.width, name="hidden_3")(hidden))

        mode_count = self.config.mode_count if self.config.mode_count > 1 else 0
        path_size = TERM_COUNT * features.velocity.shape[-1]
        size = SPREAD_TERM_COUNT + path_size * (1 + mode_count) + mode_count
        outputs = Linear(size, bound=OUTPUT_INIT_BOUND, name="output")(hidden)
        split_outputs = functools.partial(_split_outputs, mode_count=mode_count)
        return jax.vmap(split_outputs)(outputs, features.velocity), features.frame

    def _encode_history(self, features: Features) -> Float[Array, "batch *encoded"]:
        encoder, channels = self.config.design.encoder, self.config.encoder_channels
        steps, intervals = features.steps, features.phase_intervals
        if encoder == "wave":
            return WaveLayer(channels, wave_init=spread_init, name="encoder")(steps, intervals)
        timed_steps = jnp.dstack([steps, intervals])
        if encoder == "gru":
            return GRULayer(channels, name="encoder")(timed_steps.swapaxes(0, 1))[-1]
        return nn.relu(Linear(channels, name="encoder")(timed_steps))

    def _encode_position(self, z: Float[Array, "batch dims"]) -> Float[Array, "batch features"]:
        design = self.config.design
        if self.config.spatial_encoding == "wave":
            return SpatialWaves(design.spatial_channels, name="spatial")(z)
        return nn.relu(Linear(2 * design.spatial_channels, bound=1.0, name="spatial")(z))

    def _encode_neighbours(
        self,
        neighbours: Float[Array, "batch neighbours features"],
        mask: Bool[Array, "batch neighbours"],
    ) -> Float[Array, "batch encoded"]:
        """Returns a softmax-weighted mean over the neighbours and one zero vector."""
        hidden = nn.relu(Linear(NEIGHBOUR_WIDTH, name="neighbour_1")(neighbours))
        hidden = nn.relu(Linear(NEIGHBOUR_WIDTH, name="neighbour_2")(hidden))
        logits = 2 * Linear(1, name="attention")(hidden)[..., 0]
        scores = jnp.exp(MAX_ATTENTION_LOGIT * jnp.tanh(logits / MAX_ATTENTION_LOGIT)) * mask
        weights = scores / (1 + scores.sum(axis=1, keepdims=True))
        return jnp.sum(weights[..., None] * hidden, axis=1)


@functools.partial(compiled, static=1)
def compute_coefficients(
    config: NetworkConfig, params: Params, hyperparams: Hyperparams, sign: Any, windows: Window
) -> Coefficients:
    """Returns coefficients in the world's axes; with a `sign` of −1, those of the mirror images."""
    outputs = Network(config).apply({"params": params}, mirror_window(windows, sign), hyperparams)
    return jax.vmap(_convert_to_world)(*outputs)


@dataclasses.dataclass(frozen=True)
class TrainedNetwork:
    """A network with its weights."""

    config: NetworkConfig
    params: Params
    hyperparams: Hyperparams

    @property
    def parameter_count(self) -> int:
        return sum(leaf.size for leaf in jax.tree.leaves(self.params))

    def predict_coefficients(self, windows: Window) -> Coefficients:
        """Returns NumPy coefficients for any number of windows."""
        count = len(windows.offsets)
        batch_size = next((size for size in BATCH_SIZES if count <= 2 * size), BATCH_SIZES[-1])
        hyperparams = {name: np.float32(value) for name, value in self.hyperparams.items()}
        is_mirrored = self.config.is_mirrored(self.hyperparams["uses_position"])
        arguments = self.config, self._device_params, hyperparams

        def compute_batch(batch: Window) -> list[Coefficients]:
            signs = [1, -1] if is_mirrored else [1]
            return [compute_coefficients(*arguments, np.float32(sign), batch) for sign in signs]

        results = map_in_batches(compute_batch, windows, batch_size=batch_size)
        if not is_mirrored:
            return results[0]
        plain, mirrored = results
        mirrored.point[:, 0] *= -1
        return plain._replace(
            spread=(plain.spread + mirrored.spread) / 2, point=(plain.point + mirrored.point) / 2
        )

    @functools.cached_property
    def _device_params(self) -> Params:
        return jax.device_put(self.params)


def _split_outputs(
    outputs: Float[Array, " outputs"], velocity: Float[Array, " axes"], *, mode_count: int
) -> Coefficients:
    """Names the outputs for one window, and adds its velocity to the first term of each path."""
    path_size = TERM_COUNT * len(velocity)
    ends = np.cumsum([SPREAD_TERM_COUNT, path_size, path_size * mode_count])
    spread, point, modes, logits = jnp.split(outputs, ends)
    drift = jnp.pad(velocity[:, None], ((0, 0), (0, TERM_COUNT - 1)))
    point = point.reshape(TERM_COUNT, len(velocity)).T
    modes = modes.reshape(TERM_COUNT, len(velocity), mode_count).swapaxes(0, 1)
    return Coefficients(
        spread, drift + AMPLITUDE_GAIN * point, drift[..., None] + AMPLITUDE_GAIN * modes, logits
    )


def _convert_to_world(coefficients: Coefficients, frame: Frame) -> Coefficients:
    return coefficients._replace(
        spread=coefficients.spread.at[0].add(jnp.log(frame.scale)),
        point=frame.to_world(coefficients.point),
        modes=frame.to_world(coefficients.modes),
    )
