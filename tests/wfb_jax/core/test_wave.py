"""The closed forms against autodiff and finite differences of plain formulas, in float64."""

import functools
import subprocess
import sys

import jax
import jax.flatten_util
import jax.numpy as jnp
import numpy as np
import pytest

import wfb_jax as wfb

pytestmark = pytest.mark.usefixtures("quick_compilation")
TEMPORAL = ("amp_t", "omega", "theta_t")
RULES = ("standard", "laplacian", "combined")
assert_close = functools.partial(np.testing.assert_allclose, rtol=1e-10, atol=1e-12)
# For finite differences.
assert_roughly_equal = functools.partial(assert_close, rtol=1e-6, atol=1e-7)


@pytest.fixture(autouse=True)
def enable_float64():
    with jax.enable_x64():
        yield


@pytest.fixture(params=["elementwise", "vector"])
def case(request):
    rng, vector = np.random.default_rng(0), request.param == "vector"
    draw = lambda *shape: jnp.asarray(rng.normal(size=shape))  # noqa: E731
    p = wfb.WaveParams(*(draw(4) for _ in range(6)))._replace(k=draw(3, 4) if vector else draw(4))
    return p, draw(2, 5, 3 if vector else 4), draw(2, 5), draw(2, 5, 4)


def compute_response(p, z, dt, xp=np):
    kz = xp.einsum("btn,n->btn" if p.k.ndim == 1 else "btd,dn->btn", z, p.k)
    phi = kz - xp.einsum("bt,n->btn", dt, p.omega) - (p.theta_x + p.theta_t)[None, None]
    return (p.amp_x * p.amp_t)[None, None] * xp.cos(phi)


def compute_penalty(p, z, dt, lam, xp=np):
    k4 = (xp.atleast_2d(p.k) ** 2).sum(axis=0) ** 2
    return lam / 2 * (k4[None, None] * compute_response(p, z, dt, xp) ** 2).mean()


def differentiate_numerically(function):
    def compute_gradient(tree):
        flat, unflatten = jax.flatten_util.ravel_pytree(tree)
        flat, unflatten = np.asarray(flat), jax.jit(unflatten)
        at = lambda x: function(jax.tree.map(np.asarray, unflatten(x)))  # noqa: E731
        steps = 1e-6 * np.eye(len(flat))
        return unflatten(np.array([at(flat + h) - at(flat - h) for h in steps]) / 2e-6)

    return compute_gradient


def compute_expected_gradients(rule, lam, p, z, dt, upstream, grad, xp):
    task, to_z, to_dt = grad(lambda x: (upstream * compute_response(*x, xp)).sum())((p, z, dt))
    extra = grad(lambda q: compute_penalty(q, z, dt, lam, xp))(p)
    mix = {"standard": (1, 0), "laplacian": (0, 1), "combined": (1, 1)}[rule]
    changed = {q: mix[0] * getattr(task, q) + mix[1] * getattr(extra, q) for q in TEMPORAL}
    return task._replace(**changed), to_z, to_dt


@functools.partial(jax.jit, static_argnames=("rule", "reduction"))
def compute_rule_gradients(rule, lam, p, z, dt, upstream, mask=None, reduction="mean"):
    def compute_loss(p, z, dt):
        return jnp.sum(upstream * wfb.wave(p, z, dt, rule, lam, mask, reduction))

    return jax.grad(compute_loss, (0, 1, 2))(p, z, dt)


@functools.partial(jax.jit, static_argnums=0)
def compute_autodiff_gradients(rule, lam, *case):
    return compute_expected_gradients(rule, lam, *case, jax.grad, jnp)


def test_values_match_the_formulas(case):
    p, z, dt, _ = case
    assert_close(wfb.wave_response(p, z, dt), compute_response(p, z, dt))
    assert_close(wfb.wave(p, z, dt, "combined", 1.0), compute_response(p, z, dt))
    assert_close(wfb.curvature_penalty(p, z, dt, 0.3), compute_penalty(p, z, dt, 0.3))


def test_laplacian_is_the_trace_of_the_hessian(case):
    p, z, dt, _ = case
    hessian = jax.jit(jax.hessian(lambda z: wfb.wave_response(p, z, dt[0, 0])))(z[0, 0])
    assert_close(wfb.laplacian(p, z, dt)[0, 0], jnp.trace(hessian, axis1=1, axis2=2))


def test_closed_forms_match_autodiff(case):
    p, z, dt, _ = case
    task = compute_autodiff_gradients("standard", 0.0, *case)[0]
    jax.tree.map(assert_close, jax.jit(wfb.wave_gradients)(*case), task)
    full_gradient = jax.jit(jax.grad(compute_penalty), static_argnums=4)(p, z, dt, 0.3, jnp)
    correction = jax.jit(wfb.curvature_gradients)(p, z, dt, 0.3)
    for q in p._fields:
        assert_close(getattr(correction, q), getattr(full_gradient, q) * (q in TEMPORAL))


@pytest.mark.parametrize("rule", RULES)
def test_rules_under_jit_and_vmap_over_lambda(case, rule):
    lams = jnp.array([1e-5, 0.7])
    swept = jax.jit(jax.vmap(lambda lam: compute_rule_gradients(rule, lam, *case)))(lams)
    for i, lam in enumerate(lams.tolist()):
        actual = jax.tree.map(lambda x, i=i: x[i], swept)
        jax.tree.map(assert_close, actual, compute_autodiff_gradients(rule, lam, *case))
    numeric = compute_expected_gradients(rule, 0.7, *case, differentiate_numerically, np)
    jax.tree.map(assert_roughly_equal, actual, numeric)


@pytest.mark.parametrize(
    ("case", "rule"), [("vector", "laplacian"), ("elementwise", "combined")], indirect=["case"]
)
def test_the_correction_reaches_only_the_temporal_parameters(case, rule):
    p, z, dt, upstream = case
    to_p, to_z, to_dt = compute_rule_gradients(rule, 5.0, p, z, dt, 0 * upstream)
    assert not to_z.any() and not to_dt.any()
    assert {q for q in p._fields if getattr(to_p, q).any()} == set(TEMPORAL)


@pytest.mark.parametrize(
    ("case", "rule"),
    [("vector", "standard"), ("elementwise", "laplacian"), ("vector", "combined")],
    indirect=["case"],
)
def test_masked_padding_changes_nothing(case, rule):
    p, z, dt, upstream = case
    mask = jnp.ones(dt.shape, bool).at[:, 3:].set(False)
    padded = z.at[:, 3:].set(jnp.nan), dt.at[:, 3:].set(jnp.nan)
    to_p, to_z, _ = compute_rule_gradients(rule, 0.7, p, *padded, upstream, mask)
    short = compute_expected_gradients(
        rule, 0.7, p, z[:, :3], dt[:, :3], upstream[:, :3], differentiate_numerically, np
    )
    jax.tree.map(assert_roughly_equal, (to_p, to_z[:, :3]), short[:2])
    assert not to_z[:, 3:].any()
    assert_close(
        wfb.curvature_penalty(p, *padded, 0.7, mask), compute_penalty(p, z[:, :3], dt[:, :3], 0.7)
    )
    assert wfb.curvature_penalty(p, *padded, 0.7, mask & False) == 0


def test_one_observation_may_have_a_plain_number_as_its_interval(case):
    p, z, _, upstream = case
    compute_loss = lambda p: upstream[0, 0] @ wfb.wave(p, z[0, 0], 0.4, "combined", 1.0)  # noqa: E731
    batch = p, z[:1, :1], np.full((1, 1), 0.4), upstream[:1, :1]
    expected = compute_expected_gradients("combined", 1.0, *batch, differentiate_numerically, np)[0]
    jax.tree.map(assert_roughly_equal, jax.jit(jax.grad(compute_loss))(p), expected)
    assert_close(wfb.wave_response(p, z[0, 0], 0.4), wfb.wave(p, z[0, 0], 0.4))


def test_the_sum_is_the_mean_times_the_number_of_entries(case):
    p, z, dt, upstream = case
    expected = compute_autodiff_gradients("combined", 0.7 * upstream.size, *case)
    jax.tree.map(
        assert_close, compute_rule_gradients("combined", 0.7, *case, reduction="sum"), expected
    )
    assert_close(
        wfb.curvature_penalty(p, z, dt, 0.7, reduction="sum"), compute_penalty(p, z, dt, 0.7 * 40)
    )
    summed = jax.jit(functools.partial(wfb.curvature_gradients, reduction="sum"))
    # Unlike the mean, the sum adds up over parts of a batch.
    parts = [summed(p, z, dt, 0.7, mask) for mask in (dt < 0, dt >= 0)]
    assert_close(
        parts[0].omega + parts[1].omega,
        compute_autodiff_gradients("laplacian", 0.7 * 40, *case)[0].omega,
    )


@pytest.mark.parametrize("reduction", ["mean", "sum"])
def test_the_correction_is_right_in_float16_over_many_rows(reduction):
    rng = np.random.default_rng(0)
    draw = lambda *shape: jnp.asarray(rng.uniform(0.5, 1.5, shape), jnp.float16)  # noqa: E731
    half = wfb.WaveParams(*(draw(4) for _ in range(6))), draw(7, 10_000, 4), draw(7, 10_000)
    lam = 0.5 if reduction == "mean" else 0.5 / 280_000
    p, z, dt = jax.tree.map(lambda x: np.asarray(x, np.float64), half)
    expected = differentiate_numerically(lambda p: compute_penalty(p, z, dt, 0.5))(p)

    @jax.jit
    def compute_in_float16(p, z, dt):
        by_rule = compute_rule_gradients("laplacian", lam, p, z, dt, 0 * z, reduction=reduction)[0]
        return by_rule, wfb.curvature_gradients(p, z, dt, lam, reduction=reduction)

    for actual in compute_in_float16(*half):
        for q in TEMPORAL:
            assert getattr(actual, q).dtype == jnp.float16
            assert_close(getattr(actual, q), getattr(expected, q), rtol=0.01, atol=1e-4)
    actual = jax.jit(functools.partial(wfb.curvature_penalty, reduction=reduction))(*half, lam)
    assert_close(actual, compute_penalty(p, z, dt, 0.5), rtol=1e-5)


def test_an_empty_batch_gives_an_empty_output_and_zero_gradients():
    layer = wfb.WaveLayer(16, rule="combined", lam=1.0)
    x, dt = jnp.zeros((0, 5, 2)), jnp.zeros((0, 5))
    y, shapes = jax.eval_shape(layer.init_with_output, jax.random.key(0), x, dt)
    assert y.shape == (0, 5, 16)

    def compute_loss(params):
        p = wfb.WaveParams(**params["params"]["wave"])
        f = layer.apply(params, x, dt)
        return f.sum() + wfb.curvature_penalty(p, f, dt, 1.0)

    results = jax.jit(jax.value_and_grad(compute_loss))(
        jax.tree.map(lambda a: np.ones(a.shape), shapes)
    )
    assert not any(map(np.any, jax.tree.leaves(results)))


def test_invalid_arguments_raise(case):
    p, z, dt, _ = case
    with pytest.raises(wfb.WfbError, match="standard, laplacian, combined"):
        wfb.wave(p, z, dt, rule="both")
    with pytest.raises(wfb.WfbError, match="mean, sum"):
        wfb.wave(p, z, dt, reduction="total")
    with pytest.raises(wfb.WfbError, match="dt"):
        wfb.wave_response(p, z, dt[0])


@pytest.mark.slow
@pytest.mark.parametrize(("inputs", "vector_k"), [(2, False), (12, True), (40, False)])
def test_the_layer_is_linear_norm_tanh_wave_in_both_modes(inputs, vector_k):
    rng = np.random.default_rng(1)
    x, dt = jnp.asarray(rng.normal(size=(3, 5, inputs))), jnp.asarray(rng.random((3, 5)))
    layer = wfb.WaveLayer(32, vector_k=vector_k)
    shapes = jax.eval_shape(layer.init, jax.random.key(0), x, dt)["params"]
    assert shapes["wave"]["k"].shape == ((32, 32) if vector_k else (32,))
    random_like = functools.partial(jax.tree.map, lambda a: rng.normal(size=a.shape))
    point = random_like(shapes), x, dt
    direction = random_like(point)

    def apply_formula(w, x, dt):
        u = x @ w["weight"].T + w["bias"][None, None]
        u = (u - u.mean(-1, keepdims=True)) / jnp.sqrt(u.var(-1, keepdims=True) + 1e-5)
        z = jnp.tanh(u * w["scale"][None, None] + w["shift"][None, None])
        return compute_response(wfb.WaveParams(**w["wave"]), z, dt, jnp)

    def compute_derivatives(function):
        gradient = jax.grad(lambda *at: jnp.sin(function(*at)).sum(), (0, 1, 2))

        def compute_both_modes(*at):
            # Once, forward mode goes over the gradient, which gives second derivatives.
            return gradient(*at), jax.jvp(gradient if inputs == 40 else function, at, direction)

        return jax.jit(compute_both_modes)(*point)

    actual = compute_derivatives(lambda w, x, dt: layer.apply({"params": w}, x, dt))
    jax.tree.map(
        functools.partial(assert_close, rtol=1e-8, atol=1e-9),
        actual,
        compute_derivatives(apply_formula),
    )


@pytest.mark.parametrize("k_shape", [(9,), (4, 9)])
def test_the_paper_starts_every_channel_alike(k_shape):
    p = jax.device_get(wfb.paper_init(jax.random.key(0), k_shape))
    assert_roughly_equal(np.linalg.norm(np.atleast_2d(p.k), axis=0), 1.2)
    assert_roughly_equal(
        [p.amp_x, p.amp_t, p.omega, p.theta_x, p.theta_t],
        np.outer([-0.1, -0.1, -1.2, 0, 0], np.ones(9)),
    )
    assert (p.k < 0).all()


def test_functions_accept_the_parameters_of_a_layer(case):
    p, z, dt, upstream = case
    stored = p._asdict()
    assert_close(wfb.wave_response(stored, z, dt), compute_response(p, z, dt))
    assert_close(wfb.wave(stored, z, dt), compute_response(p, z, dt))
    assert_close(wfb.curvature_penalty(stored, z, dt, 0.3), compute_penalty(p, z, dt, 0.3))
    assert wfb.wave_gradients(stored, z, dt, upstream).k.shape == p.k.shape
    with pytest.raises(wfb.WfbError, match='entry "wave"'):
        wfb.wave_response({"wave": stored}, z, dt)


@pytest.mark.parametrize("rule", RULES[1:])
@pytest.mark.parametrize("case", ["vector"], indirect=True)
def test_a_rule_applies_once_under_a_nested_gradient(case, rule):
    p, z, dt, upstream = case

    def compute_loss(compute_field, p):
        value, slope = jax.value_and_grad(lambda z: jnp.sum(upstream * compute_field(p, z)))(z)
        return value**2 + jnp.sum(slope**2)

    differentiate = jax.jit(jax.grad(compute_loss, argnums=1), static_argnums=0)
    actual = differentiate(lambda p, z: wfb.wave(p, z, dt, rule, 100.0), p)
    task = differentiate(lambda p, z: compute_response(p, z, dt, jnp), p)
    correction = differentiate_numerically(lambda p: compute_penalty(p, z, dt, 100.0))(p)
    for name in p._fields:
        expected = getattr(task, name)
        if name in TEMPORAL:
            expected = getattr(correction, name) + expected * (rule == "combined")
        assert_roughly_equal(getattr(actual, name), expected, atol=1e-5)


@pytest.mark.parametrize("case", ["elementwise"], indirect=True)
def test_a_corrected_rule_has_forward_mode_only_for_the_inputs(case):
    p, z, dt, _ = case

    def compute_loss(p, z=z):
        return wfb.wave(p, z, dt, "combined", 1.0).sum()

    slope = jax.jit(jax.jacfwd(compute_loss, argnums=1))(p, z)
    assert_close(slope, compute_autodiff_gradients("standard", 0.0, p, z, dt, z**0)[1])

    def compute_jvp(p):
        return jax.jvp(compute_loss, (p,), (p,))

    for function in compute_jvp, jax.jit(compute_jvp), jax.jit(jax.hessian(compute_loss)):
        with pytest.raises(wfb.WfbError, match="no forward-mode derivative"):
            function(p)


def test_the_faulty_jaxlib_is_refused():
    code = "import importlib.metadata as m; m.version = lambda _: '0.10.2'; import wfb_jax"
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert process.returncode and "jaxlib 0.10.2 computes wrong numbers" in process.stderr
