import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from wfb_jax.training.optimizer import Optimizer


@pytest.mark.parametrize(
    "gradients",
    [
        [np.float32(-30)],
        [np.complex64([30, 30j])],
        [np.float32([0.3, 0.4])],
        [np.zeros(3, np.float32)],
        [np.float32(2), np.ones((16, 3), np.float32), np.complex64(1j), np.zeros((2, 0), "f")],
    ],
)
def test_clipping_scales_all_gradients_to_a_norm_of_at_most_one(gradients):
    transform = Optimizer(clip_norm=1.0).build_transformation(learning_rate=1e-3)
    updates, state = jax.jit(lambda g: transform.update(g, transform.init(g), g))(gradients)
    clipped = 10 * optax.tree.get(state, "mu")  # mu is 0.1 × the gradient
    vector = np.concatenate(gradients, axis=None)
    np.testing.assert_allclose(clipped, vector / max(np.linalg.norm(vector), 1), rtol=1e-5)
    assert [update.dtype for update in updates] == [gradient.dtype for gradient in gradients]


def test_the_schedule_warms_up_and_then_falls_along_a_cosine():
    progress = jnp.array([0, 0.025, 0.05, 0.525, 1])
    factors = jax.jit(Optimizer(cosine_schedule=True).compute_rate_factors)(progress)
    np.testing.assert_allclose(factors, [0, 0.5, 1, 0.5, 0], atol=1e-6)
    assert Optimizer().compute_rate_factors(progress).tolist() == [1] * 5


def test_updates_equal_adamw_with_log_decay_excluded_from_weight_decay():
    params = {"wave": {"log_decay": np.float32([-3, 2]), "k": np.float32([1, 2])}}
    gradients = jax.tree.map(lambda x: 0.1 * x, params)
    mask = {"wave": {"log_decay": False, "k": True}}
    actual, expected, unmasked = (
        transformation.update(gradients, transformation.init(params), params)[0]["wave"]
        for transformation in (
            Optimizer(weight_decay=0.5).build_transformation(0.1),
            optax.adamw(0.1, weight_decay=0.5, mask=mask),
            Optimizer(weight_decay=0.5, weight_decay_exclusions=()).build_transformation(0.1),
        )
    )
    for name in params["wave"]:
        np.testing.assert_allclose(actual[name], expected[name], rtol=1e-6)
    np.testing.assert_allclose(actual["log_decay"], [0.1, -0.1], rtol=1e-4)
    np.testing.assert_allclose(unmasked["log_decay"], [0.25, -0.2], rtol=1e-4)
