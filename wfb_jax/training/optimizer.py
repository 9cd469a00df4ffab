"""The optimizer: gradient clipping, then AdamW, with a constant or a scheduled learning rate."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

ADAM_EPSILON = 1e-8  # the paper's value, and PyTorch's default
# The schedule's unit is 1% of training, so that one compilation serves any number of epochs.
_WARMUP_COSINE_SCHEDULE = optax.warmup_cosine_decay_schedule(
    init_value=0.0, peak_value=1.0, warmup_steps=5, decay_steps=100
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Optimizer:
    """AdamW after clipping, with the paper's defaults.

    For any other Optax optimizer, override `build_transformation` in a subclass.

    Attributes:
      clip_norm: the maximum global norm of the gradient.
      cosine_schedule: raise the learning rate from zero over the first 5% of `max_epochs`, then
        lower it to zero along a cosine. Otherwise the learning rate is constant.
      weight_decay_exclusions: the names of the parameters or modules without weight decay. Decay
        would pull a memory's `log_decay` to zero, which gives every channel the same time span.
    """

    weight_decay: float = 1e-4
    clip_norm: float = 1.0
    cosine_schedule: bool = False
    weight_decay_exclusions: tuple[str, ...] = ("log_decay",)

    def compute_rate_factors(self, progress: Float[Array, " steps"]) -> Float[Array, " steps"]:
        """Returns the multiplier of the learning rate at each training `progress` in [0, 1]."""
        if self.cosine_schedule:
            return jnp.asarray(_WARMUP_COSINE_SCHEDULE(100 * progress))
        return jnp.ones_like(progress)

    def build_transformation(self, learning_rate: Any) -> optax.GradientTransformation:
        """Returns the Optax transformation for one step. `learning_rate` is a traced scalar."""
        adam = optax.chain(
            optax.clip_by_global_norm(self.clip_norm), optax.scale_by_adam(eps=ADAM_EPSILON)
        )
        return optax.chain(
            optax.flatten(adam),  # a few kernels to compile and launch, instead of a few per array
            optax.stateless_with_tree_map(_restore_real_dtype),
            optax.add_decayed_weights(self.weight_decay, self.build_weight_decay_mask),
            optax.scale_by_learning_rate(learning_rate),
        )

    def build_weight_decay_mask(self, params: Any) -> Any:
        """Returns a pytree of booleans that is true for the parameters with weight decay."""

        def has_weight_decay(path: tuple, _: Any) -> bool:
            names = {jax.tree_util.keystr((key,), simple=True) for key in path}
            return names.isdisjoint(self.weight_decay_exclusions)

        return jax.tree.map_with_path(has_weight_decay, params)


def _restore_real_dtype(update: Any, param: Any) -> Any:
    """Flattening makes every update complex if any parameter is."""
    return update if jnp.iscomplexobj(param) else update.real
