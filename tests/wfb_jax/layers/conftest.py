import jax
import numpy as np
import pytest


@pytest.fixture(scope="session")
def draw_params():
    """Returns random parameters for a linen module, without compiling its initialiser."""

    def draw_layer_params(layer, *inputs):
        rng = np.random.default_rng(0)
        shapes = jax.eval_shape(layer.init, jax.random.key(0), *inputs)
        return jax.tree.map(lambda a: (0.5 * rng.normal(size=a.shape)).astype(a.dtype), shapes)

    return draw_layer_params
