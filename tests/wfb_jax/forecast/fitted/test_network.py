"""A fitted network, from a window to its coefficients."""

import jax
import numpy as np
import pytest

import wfb_jax as wfb
from wfb_jax.forecast.fitted import readout
from wfb_jax.forecast.fitted.design import NetworkConfig
from wfb_jax.forecast.fitted.network import compute_coefficients
from wfb_jax.forecast.fitted.spatial_encoding import SpatialWaves
from wfb_jax.forecast.fitted.window import Window
from wfb_jax.forecast.fitting.task import ForecastTask
from wfb_jax.tracks.simulation import simulate_pedestrians


@pytest.fixture(scope="module")
def windows():
    rng = np.random.default_rng(0)
    offsets = rng.normal(0.1, 0.1, (3, 8, 2)).cumsum(axis=1)
    intervals = rng.uniform(0.05, 0.2, (3, 8)) * (np.arange(8) > 0)
    values = Window(
        offsets=offsets - offsets[:, -1:],
        intervals=intervals,
        phase_intervals=np.log1p(10 * intervals),
        mirror_sign=np.ones(3),
        context_velocities=rng.normal(size=(3, 4, 2)),
        context_ages=rng.uniform(1, 5, (3, 4)),
        neighbours=rng.normal(size=(3, 2, 2, 2)),
        position=rng.normal(size=(3, 2)),
        map_position=rng.normal(size=(3, 3)),
        course=np.eye(3, 2),
    )
    return jax.tree.map(np.float32, values)._replace(
        neighbour_mask=np.ones((3, 2), bool), scene=np.zeros(3, np.int32)
    )


@pytest.mark.slow
@pytest.mark.parametrize(("encoder", "uses_position"), [("gru", False), ("relu", True)])
def test_only_the_motion_network_is_rotation_equivariant(
    windows, encoder, uses_position, quick_compilation
):
    design = wfb.Design(encoder, channels=2, width=8, spatial_encoding="relu")
    config = NetworkConfig(design, 2, follows_lanes=False)
    hyperparams = dict.fromkeys(["uses_position", "uses_encoding"], np.float32(uses_position))
    hyperparams["velocity_span"] = np.float32(1)
    shapes = jax.eval_shape(
        ForecastTask(config).init_params, jax.random.key(0), hyperparams, windows
    )
    rng, rotation = np.random.default_rng(0), np.float32([[0.6, 0.8], [-0.8, 0.6]])
    params = jax.tree.map(lambda x: np.float32(rng.normal(0, 0.2, x.shape)), shapes)
    names = ("offsets", "context_velocities", "neighbours", "course")
    rotated = windows._replace(**{name: getattr(windows, name) @ rotation for name in names})
    plain, actual = (
        compute_coefficients(config, params, hyperparams, 1.0, x) for x in (windows, rotated)
    )
    expected = np.einsum("watm,ab->wbtm", plain.modes, rotation)
    assert np.allclose(actual.modes, expected, atol=1e-4) != uses_position


def test_the_readout_basis_matches_its_formula():
    tau = np.array([0, 0.3, 7])
    s = 2 * tau / (1 + tau)
    waves = [np.ones(3), np.cos(2 * s), -np.sin(2 * s), np.cos(4 * s), -np.sin(4 * s)]
    expected = [*(tau * wave for wave in waves), np.sqrt(tau) / 2]
    np.testing.assert_allclose(readout.compute_basis(tau, np.cos), expected, atol=1e-12)


def test_spatial_waves_are_plane_waves_with_log_spaced_wavenumbers():
    z, layer = 0.3 * jax.random.normal(jax.random.key(1), (5, 7)), SpatialWaves(3)
    variables = layer.init(jax.random.key(0), z)
    k = np.array(variables["params"]["k"])
    k[:3] *= [[1, 10, 100]]
    np.testing.assert_allclose(np.linalg.norm(k[:3], axis=0), [1, 10, 100], rtol=1e-5)
    expected = np.hstack([np.cos(z @ k), np.sin(z @ k)])
    np.testing.assert_allclose(layer.apply(variables, z), expected, atol=1e-4)


@pytest.mark.parametrize(
    "field", [{"dropout": 2}, {"width": 0}, {"spatial_encoding": "grid"}, {"steps": 0}]
)
def test_an_invalid_design_names_its_field(field):
    with pytest.raises(wfb.WfbError, match=next(iter(field))):
        wfb.Design(**field)


@pytest.mark.slow
def test_neighbours_change_a_forecast_unless_the_design_has_none(create_forecaster):
    tracks = simulate_pedestrians(60).to_frame()
    known = tracks.query("t < 25")

    def compute_change(model):
        together, alone = (
            model.predict(x, [3]).query("agent_id == '0'")[["x", "y"]].to_numpy()
            for x in (known, known.query("agent_id == '0'"))
        )
        return np.abs(together - alone).max()

    bare = create_forecaster(neighbours=0, place=False).fit(tracks)
    assert compute_change(bare) < 1e-5 and compute_change(create_forecaster().fit(tracks)) > 1e-4


@pytest.mark.slow
def test_the_controls_shuffle_intervals_in_the_phase_or_everywhere(create_forecaster):
    known, unseen = (
        simulate_pedestrians(60, seed=seed).to_frame().sample(frac=0.5, random_state=0)
        for seed in (0, 1)
    )
    real, in_phase, everywhere = (
        create_forecaster(intervals=intervals, place=False)
        .fit(known)
        .evaluate(unseen)
        .loc["all", "forecaster"]
        for intervals in ("real", "shuffled_phase", "shuffled")
    )
    assert real != in_phase and max(real, in_phase) < everywhere
