"""Counts a predictor's parameters and operations, and finds the width that matches a count."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from experiments.paper.models.paper import Predictor
from experiments.paper.windows import OBSERVED_LENGTH

_SAMPLE_WIDTHS = (64, 128, 256)


def count_parameters(model: Predictor, features: int, steps: int = OBSERVED_LENGTH) -> int:
    """The number of trained values, for windows of `steps` rows with `features` inputs each."""
    return sum(leaf.size for leaf in jax.tree.leaves(_infer_shapes(model, features, steps)))


def count_macs(model: Predictor, features: int, steps: int = OBSERVED_LENGTH) -> int:
    """Multiply-accumulates of the affine layers for one window, as the paper counts them."""
    macs = {
        name: sum(weight.size for weight in jax.tree.leaves(layer) if weight.ndim == 2)
        for name, layer in _infer_shapes(model, features, steps).items()
    }
    # Flax numbers layers in creation order, so the head's are last. All others run at each step.
    linear_count = sum(name.startswith("Linear_") for name in macs)
    head = {f"Linear_{i}" for i in range(linear_count - model.depth - 1, linear_count)}
    return sum(count if name in head else steps * count for name, count in macs.items())


def find_matching_width(model: Predictor, features: int, steps: int, target: int) -> int:
    """The width at which the parameter count of `model` is nearest to `target`."""

    def measure_mismatch(width: int) -> int:
        return abs(count_parameters(model.clone(width=width), features, steps) - target)

    # Each count traces the model. The count is quadratic in the width for dense and recurrent
    # layers, so three counts locate the solution, and a local search corrects any other model.
    counts = [count_parameters(model.clone(width=w), features, steps) for w in _SAMPLE_WIDTHS]
    if len(set(counts)) == 1:
        return model.width
    polynomial = np.polynomial.Polynomial.fit(_SAMPLE_WIDTHS, counts, deg=2).trim(tol=1e-6)
    width = max(round((polynomial - target).roots().real.max()), 1)
    for step in (1, -1):
        while width + step > 0 and measure_mismatch(width + step) < measure_mismatch(width):
            width += step
    return width


@functools.cache
def _infer_shapes(model: Predictor, features: int, steps: int) -> dict:
    def init_params() -> dict:
        x, dt = jnp.zeros((1, steps, features)), jnp.zeros((1, steps))
        return model.init(jax.random.key(0), x, dt)["params"]

    return jax.eval_shape(init_params)
