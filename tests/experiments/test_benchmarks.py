import numpy as np
import pandas as pd
import pytest

from data_prep.datasets import load_dataset
from experiments.benchmarks import cases, routes, suites
from experiments.paper.dataset import WindowDataset
from wfb_jax import Design, Forecaster
from wfb_jax.io.read import read_dataframe


def measure_baselines(suite):
    return {trial.data: trial.measure(0) for trial in suite() if not trial.is_seeded}


def test_eth_ucy_windows_and_constant_velocity_are_the_published_ones(real_data):
    tracks = load_dataset("eth_ucy").tracks
    tests = [cases.build_leave_one_out_case(tracks, name).test for name in cases.ETH_UCY_SCENES]
    assert [len(test.observed_rows) for test in tests] == [364, 1197, 24_334, 2356, 5910]
    average = pd.DataFrame(measure_baselines(suites.list_eth_ucy_trials)).mean(axis=1)
    assert average[["ade", "fde"]].tolist() == pytest.approx([0.5340, 1.1476], abs=1e-4)
    assert average["ade_2"] == pytest.approx(0.520, abs=1e-3)


def test_jaad_box_windows_and_constant_velocity_are_the_published_ones(real_data):
    assert len(cases.build_jaad_box_case().test.observed_rows) == 13_624
    errors = measure_baselines(suites.list_jaad_box_trials)["jaad"]
    assert np.round(list(errors.values())).tolist() == [221, 841, 2270]


@pytest.fixture(scope="module")
def route_case():
    """Tracks at 2 m/s that stop after 100 m. Every second one turns off after 60 m."""
    t, parts = np.arange(0.0, 90), []
    for index in range(6):
        distance = np.minimum(2 * t, 100)
        x = np.minimum(distance, 100 if index % 2 else 60)
        parts.append(pd.DataFrame({"agent_id": index, "t": t, "x": x, "y": distance - x}))
    tracks = read_dataframe(pd.concat(parts)).tracks
    return routes.RouteCase(tracks, tracks, horizon=30.0)


def test_route_splits_share_no_row(route_case):
    training, test = routes.split_routes(route_case.test, "time")
    assert training.t.max() == 62 and test.t.min() == 63
    training, test = routes.split_routes(route_case.test, "track")
    assert test.agent_id.astype(int).tolist() == [0, 4] and len(training.agent_id) == 4


def test_route_scores_of_a_model_that_stands_still_equal_that_baseline(route_case):
    class StationaryModel(Forecaster):
        def predict(self, tracks, horizons, level, origins):
            rows = origins.merge(tracks)
            return rows.loc[rows.index.repeat(horizons.shape[1])].assign(radius_90=np.inf)

    expected = route_case.score_baselines()["standing_still"] | {"coverage_90": 1.0}
    assert route_case.score_model(StationaryModel()) == pytest.approx(expected)


def test_arrival_scores_match_a_count_by_hand(route_case):
    case = routes.ArrivalCase(route_case, radius=5.0)
    assert sorted(case.zones[["x", "y"]].to_numpy().tolist()) == [[60, 40], [100, 0]]
    # 50 moving origins a track, of which 45 lie 10 m or more from the track's own zone. Those from
    # 36 m on arrive within 30 s. Constant velocity is wrong only for tracks that turn, from 36 m
    # to 60 m (13 origins), and then about both zones.
    assert case.score_baseline()["brier"] == pytest.approx(3 * 13 * 2 / (6 * (45 + 50)))
    assert 0 < case.score_model(Forecaster.pretrained())["brier"] < 0.3


@pytest.mark.slow
def test_the_forecaster_gets_exactly_the_papers_windows(run_wfb, track_file, tmp_path, monkeypatch):
    dataset, design = WindowDataset(load_dataset(str(track_file))), Design(steps=250, place=False)
    case = cases.build_irregular_case(dataset)
    assert not set(case.test.tracks.agent_id) & set(case.origins["agent_id"])
    model = case.fit_model(seed=1, design=design)
    errors = model.evaluate(case.test.context, case.test.build_origins()).loc["all"]
    assert errors["positions"] == 12 * len(dataset.observed["test"])
    expected = dataset.baselines["constant_velocity"]["ade"]
    assert errors["constant_velocity"] == pytest.approx(expected)

    monkeypatch.setattr(suites, "IRREGULAR_DATASETS", (str(track_file),))
    monkeypatch.setattr(suites, "ABLATIONS", {"short": design})
    flags = "--config.only=short", "--config.num_seeds=1", f"--workdir={tmp_path}"
    status, output = run_wfb("run", "forecast_ablation", *flags)
    results = pd.read_csv(tmp_path / "results.csv").set_index("variant")
    assert status == 0 and "kalman" in output
    assert results.loc["short", "ade"] == pytest.approx(errors["forecaster"], rel=1e-3)
    assert results.loc["constant_velocity", "ade_ratio"] == 1
