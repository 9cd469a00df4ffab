"""Flax linen modules. Their NNX counterparts are in `wfb_jax.nnx`."""

from wfb_jax.layers.dense import GRULayer, Linear
from wfb_jax.layers.initializers import paper_init, spread_init
from wfb_jax.layers.linen import WaveLayer, WaveMemory

__all__ = ["GRULayer", "Linear", "WaveLayer", "WaveMemory", "paper_init", "spread_init"]
