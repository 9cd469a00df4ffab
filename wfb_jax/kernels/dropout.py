"""Dropout from an integer hash. A Threefry draw per element costs a fifth of a training step."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray


def apply_dropout(
    key: PRNGKeyArray, x: Float[Array, "*shape"], rate: float
) -> Float[Array, "*shape"]:
    """Sets each element to zero with probability `rate`, and divides the rest by 1 − `rate`.

    `key` must come from `split` or `fold_in`, since the hash relies on its words being well mixed.
    """
    first_word, second_word = jax.random.key_data(key)[:2]
    bits = jax.lax.iota(jnp.uint32, x.size).reshape(x.shape) + first_word
    # MurmurHash3's finaliser, with the key's second word added halfway.
    bits = (bits ^ (bits >> 16)) * jnp.uint32(0x85EBCA6B) + second_word
    bits = (bits ^ (bits >> 13)) * jnp.uint32(0xC2B2AE35)
    return jnp.where(bits >= jnp.uint32(rate * 2.0**32), x * (1 / (1 - rate)), 0)
