"""The wave memory against the sums that define it, written out with NumPy in float64."""

import functools

import jax
import jax.flatten_util
import jax.numpy as jnp
import numpy as np
import pytest

import wfb_jax as wfb

TEMPORAL = ("amp_t", "omega", "theta_t")
pytestmark = pytest.mark.usefixtures("quick_compilation")
LAYER = wfb.WaveMemory(features=6)
assert_close = functools.partial(np.testing.assert_allclose, rtol=1e-10, atol=1e-12)
# For finite differences.
assert_roughly_equal = functools.partial(assert_close, rtol=1e-6, atol=1e-7)


@pytest.fixture
def case():
    """Parameters, and three sequences padded with NaN in the middle, at the start or at the end."""
    with jax.enable_x64():
        rng = np.random.default_rng(0)
        x, dt = rng.normal(size=(3, 7, 2)), rng.exponential(size=(3, 7))
        dt[0, 2] = 0
        mask = np.ones((3, 7), bool)
        mask[0, 3:5] = mask[1, :2] = mask[2, 4:] = False
        x[~mask], dt[~mask] = np.nan, np.nan
        x, dt, mask = map(jnp.asarray, (x, dt, mask))
        shapes = jax.eval_shape(LAYER.init, jax.random.key(0), x, dt)
        params = jax.tree.map(lambda a: jnp.asarray(0.7 * rng.normal(size=a.shape)), shapes)
        yield params, x, dt, mask


def evaluate_definition(params, x, dt, mask, elapsed=0.0):
    p = {name: np.asarray(value) for name, value in params["params"]["wave"].items()}
    x, dt, mask = map(np.asarray, (x, dt, mask))
    result = np.zeros((*dt.shape, len(p["omega"])), complex)
    for track, row in zip(*np.nonzero(mask), strict=True):
        seen = np.flatnonzero(mask[track, : row + 1])
        z, t = x[track, seen], np.cumsum(dt[track, seen])
        age = (t[-1] + elapsed - t)[:, None]
        amplitude = p["amp_t"] * (p["amp_x"] + z @ p["amp_slope"])
        trust = np.exp(3 * np.tanh((p["trust"] + z @ p["trust_slope"]) / 3))
        u = trust * np.exp(-np.exp(p["log_decay"]) * age)
        waves = np.exp(1j * (z @ p["k"] - p["omega"] * age - p["theta_x"] - p["theta_t"]))
        result[track, row] = (u * amplitude * waves).sum(axis=0) / (0.1 + u.sum(axis=0))
    return np.concatenate([result.real, result.imag], axis=-1)


def select_last_rows(y):
    return y[np.arange(3), [6, 6, 3]]


@functools.partial(jax.jit, static_argnums=0)
def run_steps(layer, params, x, dt, mask):
    def advance_row(state, row):
        return layer.apply(params, state, *row, method="step")

    state = layer.apply(params, dt.shape[:1], method="initial_state")
    state, y = jax.lax.scan(advance_row, state, (x.swapaxes(0, 1), dt.T, mask.T))
    return state, y.swapaxes(0, 1)


def test_every_form_equals_the_definition(case):
    expected = evaluate_definition(*case)
    assert_close(jax.jit(LAYER.apply)(*case), expected)
    assert_close(
        jax.jit(functools.partial(LAYER.apply, method="last"))(*case), select_last_rows(expected)
    )
    state, y = run_steps(LAYER, *case)
    assert_close(y, expected)
    later = jax.jit(functools.partial(LAYER.apply, method="read"))(case[0], state, 1.5)
    assert_close(later, select_last_rows(evaluate_definition(*case, elapsed=1.5)))


def test_time_scale_changes_the_unit_and_any_width_works(case):
    params, x, dt, mask = case
    in_minutes, expected = (
        wfb.WaveMemory(features=5, time_scale=60.0),
        evaluate_definition(*case)[..., :5],
    )
    assert_close(jax.jit(in_minutes.apply)(params, x[0], 60 * dt[0], mask[0]), expected[0])
    state, y = run_steps(in_minutes, params, x, 60 * dt, mask)
    assert_close(y, expected)
    later = jax.jit(functools.partial(in_minutes.apply, method="read"))(params, state, 90.0)
    assert_close(later, select_last_rows(evaluate_definition(*case, elapsed=1.5))[:, :5])


def test_no_later_row_changes_an_earlier_output(case):
    params, x, dt, mask = case
    apply = jax.jit(LAYER.apply)
    before, after = apply(*case), apply(params, x.at[:, 5:].add(9), dt.at[:, 5:].add(9), mask)
    np.testing.assert_array_equal(before[:, :5], after[:, :5])
    assert (before[:2, 5:] != after[:2, 5:]).all()


def test_a_sequence_continues_from_a_state_and_a_state_answers_many_queries(case):
    params, *inputs = case

    @jax.jit
    def run_in_two_parts(params, inputs, times):
        state, outputs = LAYER.apply(params, (3,), method="initial_state"), []
        for rows in slice(0, 3), slice(3, 6):
            part = [x[:, rows] for x in inputs]
            state, y = LAYER.apply(params, state, *part, method="process_sequence")
            outputs.append(y)
        return jnp.hstack(outputs), LAYER.apply(params, state, times, method="query_state")

    times = np.array([[0.0, 0.5, 4.0]] * 3)
    y, answers = run_in_two_parts(params, inputs, times)
    assert_close(y, evaluate_definition(*case)[:, :6])
    for index, elapsed in enumerate(times[0]):
        expected = evaluate_definition(*case, elapsed=elapsed)[np.arange(3), [5, 5, 3]]
        assert_close(answers[:, index], expected)


def test_a_query_counts_the_correction_over_its_own_outputs(case):
    params, layer = case[0], LAYER.clone(rule="laplacian", lam=0.7)
    state, times = run_steps(LAYER, *case)[0], np.array([0.5, 4.0])

    def query(params):
        return layer.apply(params, state, times, method="query_state")

    k4 = (np.asarray(params["params"]["wave"]["k"]) ** 2).sum(axis=0) ** 2
    jitted = jax.jit(query)
    expected = differentiate_numerically(
        lambda params: 0.35 * np.mean(k4 * np.asarray(jitted(params))[..., :3] ** 2), params
    )
    actual = jax.jit(jax.grad(lambda params: query(params).sum()))(params)
    assert_roughly_equal(actual["params"]["wave"]["omega"], expected["params"]["wave"]["omega"])


def evaluate_with_missing_values(params, x, dt):
    """Reads, at each row, the memory of the rows without NaN so far."""
    times, result = np.cumsum(dt), np.zeros((len(x), 6))
    for row in range(len(x)):
        if len(rows := np.flatnonzero(~np.isnan(x[: row + 1]).any(axis=1))):
            inputs = x[rows], np.diff(times[rows], prepend=0), np.ones(len(rows), bool)
            elapsed = times[row] - times[rows[-1]]
            result[row] = evaluate_definition(params, *(a[None] for a in inputs), elapsed)[0, -1]
    return result


def test_nan_is_a_missing_value_over_which_time_passes(case):
    params, rng = case[0], np.random.default_rng(1)
    x, dt = rng.normal(size=(7, 2)), rng.exponential(size=7)
    x[0], x[3, 1], x[6] = np.nan, np.nan, np.nan
    expected = evaluate_with_missing_values(params, x, dt)
    dt[0] = np.nan  # as `diff()` leaves it
    assert_close(LAYER.apply(params, x, dt), expected)

    def compute_last(*inputs):
        return LAYER.apply(*inputs, method="last")

    y, pullback = jax.vjp(jax.jit(compute_last), params, x, dt)
    assert_close(y, expected[-1])
    assert all(np.isfinite(gradient).all() for gradient in jax.tree.leaves(pullback(y)))


def test_each_input_has_its_own_mask_and_memory(case):
    layer, rng = LAYER.clone(per_channel=True), np.random.default_rng(1)
    x, dt, mask = rng.normal(size=(2, 5, 3)), rng.exponential(size=(2, 5)), rng.random((2, 5, 3))
    mask = mask < 0.5
    shapes = jax.eval_shape(layer.init, jax.random.key(0), x, dt)
    params = jax.tree.map(lambda a: 0.7 * rng.normal(size=a.shape), shapes)
    with_nan, expected = np.where(mask, x, np.nan), np.zeros((2, 5, 3, 6))
    for sequence, index in np.ndindex(2, 3):
        own_params = jax.tree.map(lambda a, index=index: a[index], params)
        column = with_nan[sequence, :, index, None]
        expected[sequence, :, index] = evaluate_with_missing_values(
            own_params, column, dt[sequence]
        )

    @jax.jit
    def call_methods(params):
        state, y = layer.apply(
            params, None, x[:, :4], dt[:, :4], mask[:, :4], method="process_sequence"
        )
        step_output = layer.apply(params, state, with_nan[:, 4], dt[:, 4], method="step")[1]
        answers = layer.apply(params, state, dt[:, 4:], method="query_state")
        own_intervals = np.repeat(dt[..., None], 3, axis=-1)
        return y, step_output, answers, layer.apply(params, with_nan, own_intervals, method="last")

    y, step_output, answers, last_output = call_methods(params)
    assert_close(y, expected[:, :4])
    assert_close(step_output, expected[:, 4])
    assert_close(last_output, expected[:, 4])
    assert answers.shape == (2, 1, 3, 6)
    assert_close(answers[:, 0][~mask[:, 4]], expected[:, 4][~mask[:, 4]])
    assert layer.apply(params, (2,), method="initial_state").real.shape == (2, 3, 3)


def differentiate_numerically(function, tree):
    flat, unflatten = jax.flatten_util.ravel_pytree(tree)
    flat, unflatten = np.asarray(flat), jax.jit(unflatten)
    steps = 1e-6 * np.eye(len(flat))
    slopes = [function(unflatten(flat + h)) - function(unflatten(flat - h)) for h in steps]
    return unflatten(np.array(slopes) / 2e-6)


@pytest.mark.parametrize(
    ("method", "rule", "reduction"),
    [
        ("__call__", "standard", "mean"),
        pytest.param("__call__", "combined", "mean", marks=pytest.mark.slow),
        pytest.param("last", "laplacian", "mean", marks=pytest.mark.slow),
        ("last", "combined", "sum"),
    ],
)
def test_gradients_match_finite_differences(case, method, rule, reduction):
    *inputs, mask = case
    select_rows = select_last_rows if method == "last" else lambda y: y

    def compute_penalty(params):
        """Once for the call, over the real parts of the outputs that are not padding."""
        real = evaluate_definition(params, *case[1:])[..., :3]
        real = select_last_rows(real) if method == "last" else real[np.asarray(mask)]
        k4 = (np.asarray(params["params"]["wave"]["k"]) ** 2).sum(axis=0) ** 2
        return 0.7 / 2 * getattr(np, reduction)(k4 * real**2)

    expected = differentiate_numerically(
        lambda x: np.sin(select_rows(evaluate_definition(*x, mask))).sum(), inputs
    )
    correction = differentiate_numerically(compute_penalty, inputs[0])["params"]["wave"]
    task = expected[0]["params"]["wave"]
    for name in TEMPORAL if rule != "standard" else ():
        task[name] = correction[name] + (task[name] if rule == "combined" else 0)

    layer = LAYER.clone(rule=rule, lam=0.7, reduction=reduction)
    compute_loss = lambda x: jnp.sin(layer.apply(*x, mask, method=method)).sum()  # noqa: E731
    jax.tree.map(assert_roughly_equal, jax.jit(jax.grad(compute_loss))(inputs), expected)
    if rule == "standard":
        forward = jax.jit(lambda x, along: jax.jvp(compute_loss, (x,), (along,))[1])(
            inputs, expected
        )
        assert_roughly_equal(
            forward, sum(np.square(part).sum() for part in jax.tree.leaves(expected))
        )


@pytest.mark.slow
def test_the_gradient_of_step_raises_under_a_corrected_rule(case):
    def compute_gradient(layer):
        return jax.jit(jax.grad(lambda p: run_steps(layer, p, *case[1:])[1].sum()))(case[0])

    corrected = LAYER.clone(rule="combined", lam=1.0)
    assert_close(run_steps(corrected, *case)[1], evaluate_definition(*case))
    with pytest.raises(wfb.WfbError, match="whole sequences"):
        compute_gradient(corrected)
    expected = differentiate_numerically(lambda p: evaluate_definition(p, *case[1:]).sum(), case[0])
    jax.tree.map(assert_roughly_equal, compute_gradient(LAYER), expected)


@pytest.mark.slow
def test_long_sequences_long_gaps_and_no_gaps_stay_finite_in_float32():
    rng, layer = np.random.default_rng(0), wfb.WaveMemory(features=4)
    x = jnp.asarray(rng.normal(size=(3, 100_000, 2)), jnp.float32)
    dt = np.stack([rng.exponential(size=100_000), np.zeros(100_000), np.full(100_000, 1e6)])
    dt = jnp.asarray(dt, jnp.float32).at[0, ::1000].set(1e6)
    params = jax.jit(layer.init)(jax.random.key(0), x[:, :1], dt[:, :1])

    def compute_derivatives(function, *inputs):
        y, backward = jax.vjp(function, *inputs)
        return y, backward(y)

    # The recurrence processes this length in blocks. `last` uses no recurrence.
    by_scan, by_sum = (
        jax.jit(compute_derivatives, static_argnums=0)(function, params, x, dt)
        for function in (
            lambda *a: layer.apply(*a)[:, -1],
            lambda *a: layer.apply(*a, method="last"),
        )
    )
    assert all(np.isfinite(a).all() for a in jax.tree.leaves((by_scan, by_sum)))
    jax.tree.map(functools.partial(assert_close, rtol=1e-3, atol=1e-4), by_scan, by_sum)
    # After a million intervals, only the last row remains.
    alone = evaluate_definition(params, x[2:, -1:], dt[2:, -1:], np.ones((1, 1), bool))
    np.testing.assert_allclose(by_sum[0][2], alone[0, 0], atol=1e-5)


def test_an_empty_memory_reads_zero(case):
    params, x, dt, mask = case

    def sum_outputs(params):
        outputs = [
            LAYER.clone(rule="combined", lam=1.0).apply(params, x, dt, mask & False, method="last"),
            LAYER.apply(params, x[:0], dt[:0]),
            LAYER.apply(params, x[:, :0], dt[:, :0], method="last"),
        ]
        return sum(jnp.abs(y).sum() for y in outputs)

    assert not any(map(np.any, jax.tree.leaves(jax.jit(jax.value_and_grad(sum_outputs))(params))))


@pytest.mark.parametrize(
    "setting",
    [{"features": 0}, {"time_scale": 0.0}, {"decay_range": (0, 1)}, {"reduction": "total"}],
)
def test_invalid_attributes_raise(setting):
    with pytest.raises(wfb.WfbError, match=next(iter(setting))):
        wfb.WaveMemory(**setting)
