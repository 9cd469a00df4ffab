"""Both layers under each JAX transformation, against the result on one device.

The device count is fixed when JAX starts, so the last test runs the others in a new process.
"""

import functools
import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import wfb_jax as wfb

DEVICE_COUNT = 4
RNG = np.random.default_rng(0)
# The shards have different numbers of unmasked rows, so a mean per shard would be wrong.
INPUTS = (
    RNG.normal(size=(4, 3, 2)).astype("f4"),
    RNG.exponential(size=(4, 3)).astype("f4"),
    np.arange(3) < np.array([[3], [1], [2], [3]]),
)
LAYERS = {"layer": wfb.WaveLayer(4, vector_k=True), "memory": wfb.WaveMemory(4)}


def build_mesh(axis_type):
    return jax.make_mesh((DEVICE_COUNT,), ("batch",), axis_types=(axis_type,))


def add_gradients(apply):
    """Returns a function of (params, x, dt, mask) that gives the output and three gradients."""

    def compute_output_and_gradients(params, x, dt, mask):
        y, pullback = jax.vjp(lambda *args: apply(*args, mask), params, x, dt)
        return y, *pullback(jnp.cos(y))

    return compute_output_and_gradients


def run_on_mesh(axis_type, apply, params):
    mesh = build_mesh(axis_type)
    with jax.set_mesh(mesh):
        inputs = jax.device_put(INPUTS, NamedSharding(mesh, P("batch")))
        return jax.jit(add_gradients(apply))(jax.device_put(params, P()), *inputs)


def map_shards(function, out_specs, **options):
    specs = P(), P("batch"), P("batch"), P("batch")
    mesh = build_mesh(AxisType.Auto)
    return jax.jit(
        jax.shard_map(function, mesh=mesh, in_specs=specs, out_specs=out_specs, **options)
    )


def run_gradient_inside_shard_map(apply, params):
    return map_shards(add_gradients(apply), (P("batch"), P(), P("batch"), P("batch")))(
        params, *INPUTS
    )


def run_gradient_outside_shard_map(apply, params):
    return jax.jit(add_gradients(map_shards(apply, P("batch"))))(params, *INPUTS)


def run_in_unchecked_shard_map(apply, params):
    def sum_over_shards(*args):
        y, gradients, *input_gradients = add_gradients(apply)(*args)
        return y, jax.lax.psum(gradients, "batch"), *input_gradients

    out_specs = P("batch"), P(), P("batch"), P("batch")
    return map_shards(sum_over_shards, out_specs, check_vma=False)(params, *INPUTS)


def run_exported(apply, params):
    shapes = jax.export.symbolic_args_specs((params, *INPUTS), (None, "b, t, _", "b, t", "b, t"))
    exported = jax.export.export(jax.jit(apply))(*shapes)
    return jax.jit(add_gradients(exported.call))(params, *INPUTS)


def run_rematerialized(apply, params):
    return jax.jit(add_gradients(jax.checkpoint(apply)))(params, *INPUTS)


def run_per_sequence(map_function, apply, params):
    def apply_to_each(params, *inputs):
        return map_function(lambda sequence: apply(params, *sequence), inputs)

    return jax.jit(add_gradients(apply_to_each))(params, *INPUTS)


TRANSFORMATIONS = {
    "explicit_mesh": functools.partial(run_on_mesh, AxisType.Explicit),
    "automatic_mesh": functools.partial(run_on_mesh, AxisType.Auto),
    "inside_shard_map": run_gradient_inside_shard_map,
    "outside_shard_map": run_gradient_outside_shard_map,
    "unchecked_shard_map": run_in_unchecked_shard_map,
    "symbolic_export": run_exported,
    "remat": run_rematerialized,
    "scan": functools.partial(run_per_sequence, jax.lax.map),
    "vmap": functools.partial(run_per_sequence, lambda f, inputs: jax.vmap(f)(inputs)),
}
# With one call per sequence, only the sum equals the correction of one call on the batch.
PER_SEQUENCE = ("scan", "vmap", "unchecked_shard_map")


@functools.cache
def compute_expected(layer, draw_params):
    params = draw_params(layer, *INPUTS)
    return params, jax.jit(add_gradients(layer.apply))(params, *INPUTS)


if jax.device_count() >= DEVICE_COUNT:

    @pytest.mark.usefixtures("quick_compilation")
    @pytest.mark.parametrize("transformation", TRANSFORMATIONS)
    @pytest.mark.parametrize("name", LAYERS)
    def test_values_and_gradients_equal_those_on_one_device(draw_params, name, transformation):
        layer = LAYERS[name].clone(rule="combined", lam=30.0)
        params, expected = compute_expected(layer, draw_params)
        if transformation in PER_SEQUENCE:
            entry_count = INPUTS[2].sum() * len(params["params"]["wave"]["omega"])
            layer = layer.clone(reduction="sum", lam=30.0 / entry_count)
        actual = TRANSFORMATIONS[transformation](layer.apply, params)
        assert_close = functools.partial(np.testing.assert_allclose, rtol=1e-4, atol=1e-5)
        jax.tree.map(assert_close, actual, expected)

else:

    @pytest.mark.slow
    def test_transformations_on_four_simulated_devices():
        environment = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(DEVICE_COUNT)}
        command = sys.executable, "-m", "pytest", "-q", __file__
        process = subprocess.run(
            command, env=os.environ | environment, capture_output=True, text=True
        )
        assert process.returncode == 0, process.stdout
        assert f"{len(LAYERS) * len(TRANSFORMATIONS)} passed" in process.stdout
