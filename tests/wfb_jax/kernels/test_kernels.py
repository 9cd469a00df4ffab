import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from wfb_jax.core.embedding import EmbeddingParams
from wfb_jax.core.memory import MemoryParams, MemoryState
from wfb_jax.core.response import WaveParams
from wfb_jax.kernels import compiled, elementary, linear, memory, prevent_fusion, wave_block
from wfb_jax.kernels.dropout import apply_dropout
from wfb_jax.kernels.recurrence import scan_linear_recurrence
from wfb_jax.kernels.sequential_scan import scan_rows

RNG = np.random.default_rng(0)


@pytest.mark.parametrize("name", ["cos", "sin", "tanh"])
def test_elementary_functions_are_accurate(name):
    x = np.r_[np.linspace(-10, 10, 100_001), np.linspace(-1e4, 1e4, 100_001)].astype(np.float32)
    expected = getattr(np, name)(x.astype(np.float64))
    assert np.abs(getattr(elementary, f"compute_{name}")(jnp.asarray(x)) - expected).max() < 7e-7


def test_huge_phases_stay_bounded_and_nan_stays_nan():
    x = np.geomspace(1e4, 1e38, 10_000).astype(np.float32)
    actual = np.asarray(compiled(elementary.compute_cos)(x))
    assert np.abs(actual).max() <= 1 + 1e-6
    assert (np.abs(actual - np.cos(x.astype(np.float64))) <= 2 * np.spacing(x)).all()
    for function in (elementary.compute_cos, elementary.compute_sin, elementary.compute_tanh):
        assert jnp.isnan(compiled(function)(jnp.full(32, jnp.nan))).all()


@pytest.mark.parametrize("name", ["cos", "sin", "tanh"])
def test_elementary_derivatives(name):
    x = jnp.linspace(-5, 5, 101)
    functions = getattr(elementary, f"compute_{name}"), getattr(jnp, name)
    actual, expected = (jax.jit(jax.vmap(jax.grad(jax.grad(f))))(x) for f in functions)
    np.testing.assert_allclose(actual, expected, atol=2e-6)


def draw_arrays(*shapes):
    return [RNG.normal(size=shape) for shape in shapes]


def assert_kernel_matches_reference(kernel, differentiated, *constants):
    """Compares the results and all cotangents, in float64."""

    def compute_result_and_cotangents(function, differentiated, constants):
        result, pullback = jax.vjp(lambda *args: function(*args, *constants), *differentiated)
        return result, pullback(jax.tree.map(jnp.cos, result))

    with jax.enable_x64():
        actual, expected = (
            jax.jit(compute_result_and_cotangents, static_argnums=0)(f, differentiated, constants)
            for f in (kernel, kernel.reference)
        )
    jax.tree.map(functools.partial(np.testing.assert_allclose, atol=1e-9), actual, expected)


@pytest.mark.usefixtures("quick_compilation")
@pytest.mark.parametrize(("rows", "inputs", "outputs"), [(1, 3, 20), (7, 20, 3), (24, 12, 12)])
def test_linear_kernels_match_their_references(rows, inputs, outputs):
    x, weight, *vectors = draw_arrays((rows, inputs), (outputs, inputs), *[outputs] * 3)
    assert_kernel_matches_reference(linear.apply_linear, (x, weight, vectors[0]))
    assert_kernel_matches_reference(wave_block.embed_inputs, (EmbeddingParams(weight, *vectors), x))


@pytest.mark.usefixtures("quick_compilation")
@pytest.mark.parametrize("k_shape", [(4,), (4, 4)])
def test_the_response_kernel_matches_its_reference(k_shape):
    p = WaveParams(*draw_arrays(4, 4, k_shape, 4, 4, 4))
    assert_kernel_matches_reference(
        wave_block.compute_response, (p, *draw_arrays((3, 8, 4), (3, 8)))
    )


@pytest.mark.usefixtures("quick_compilation")
@pytest.mark.parametrize(
    "shape",
    [
        pytest.param((2, 3), id="one_block"),
        pytest.param((2, 17), id="padded_parts_of_sequences", marks=pytest.mark.slow),
        pytest.param((17, 2), id="padded_groups_of_sequences", marks=pytest.mark.slow),
    ],
)
def test_memory_kernels_match_their_references(monkeypatch, shape):
    monkeypatch.setattr(memory, "_BLOCK_VALUES", 16)
    p = MemoryParams(*draw_arrays((3, 2), *[2] * 6, (3, 2), 2, (3, 2)))
    state = MemoryState(*np.abs(draw_arrays(*[(shape[0], 2)] * 3)))
    z, dt, is_observed = RNG.normal(size=(*shape, 3)), RNG.random(shape), RNG.random(shape) < 0.8
    assert_kernel_matches_reference(memory.process_sequence, (p, state, z, dt), is_observed)
    if shape == (2, 3):
        assert_kernel_matches_reference(memory.compute_last_output, (p, z, dt), is_observed)


def test_the_recurrence_matches_a_python_loop():
    factors, terms = RNG.random((2, 5, 3), np.float32)
    expected = [terms[0]]
    for factor, term in zip(factors[1:], terms[1:], strict=True):
        expected.append(factor * expected[-1] + term)
    np.testing.assert_allclose(scan_linear_recurrence(jnp.multiply, factors, terms), expected, 1e-6)


@pytest.mark.parametrize("row_count", [0, 1, 3])
def test_a_scan_stops_at_a_constant_row_count(row_count):
    @jax.jit
    def accumulate_rows(rows):
        return scan_rows(lambda total, x: (total + x, total + x), 0.0, rows, row_count)[1]

    assert accumulate_rows(jnp.ones(3)).tolist() == [1, 2, 3][:row_count] + [0] * (3 - row_count)


@pytest.mark.parametrize("platform", ["cpu", "cuda", "tpu"])
def test_kernels_are_selected_by_the_platform_of_the_program(platform):
    traced = jax.jit(elementary.compute_cos_sin).trace(np.ones(4, np.float32))
    text = traced.lower(lowering_platforms=(platform,)).as_text()
    assert ("optimization_barrier" in text) == (platform == "cpu")
    assert ("cosine" in text) == (platform != "cpu")


def test_dropout_masks_are_unbiased_and_independent():
    keys = jax.random.split(jax.random.key(0), 4)
    masks = np.array([apply_dropout(key, jnp.ones((512, 256)), 0.1) for key in keys])
    assert np.unique(masks).tolist() == pytest.approx([0, 1 / 0.9], rel=1e-6)
    assert (masks == 0).mean() == pytest.approx(0.1, abs=0.002)
    shifted = np.roll(masks[0], 1, axis=0), np.roll(masks[0], 1, axis=1)
    correlations = np.corrcoef([m.ravel() for m in (*masks, *shifted)])
    assert np.abs(correlations - np.eye(6)).max() < 0.012


def test_compiled_accepts_the_options_of_jit():
    @compiled(static_argnames="times")
    def repeat_array(x, times, *, shift=0.0):
        return jnp.tile(x, times) + shift

    assert repeat_array(jnp.ones(1), times=2, shift=1.0).tolist() == [2, 2]
    assert (
        repeat_array(jnp.ones(1), 3).shape == repeat_array.eval_shape(jnp.ones(1), 3).shape == (3,)
    )
    assert repeat_array.lower(jnp.ones(1), 2).compile()(jnp.ones(1)).tolist() == [1, 1]
    assert repeat_array.__name__ == "repeat_array"


def test_compiled_works_inside_every_transformation():
    square, three = compiled(lambda x: x * x), jnp.float32(3)
    assert square(three) == jax.jit(square)(three) == compiled(square)(three) == 9
    assert jax.jit(lambda: square(three))() == 9  # inside jit, though no argument is traced
    assert jax.grad(square)(three) == jax.jit(jax.jacfwd(square))(three) == 6
    assert jax.lax.scan(lambda x, _: (square(x), None), three, length=2)[0] == 81
    assert jax.vmap(square)(jnp.arange(3.0)).tolist() == [0, 1, 4]


def test_compiled_uses_full_float32_unless_a_precision_is_set():
    square, x = compiled(lambda x: x @ x), np.ones((2, 2), np.float32)
    assert "HIGHEST" in square.lower(x).as_text()
    with jax.default_matmul_precision("bfloat16"):
        assert "HIGHEST" not in square.lower(x).as_text()


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="barriers apply only to the CPU")
def test_prevent_fusion_separates_loops_under_plain_jit():
    def count_loops(between):
        program = jax.jit(lambda x: between(x * x + 1) * x).lower(np.ones(100)).compile()
        return program.as_text().count(" fusion(")

    assert (count_loops(lambda x: x), count_loops(prevent_fusion)) == (1, 2)
