"""What a study makes of a user's data: splits, units, degrees and divergence."""

import numpy as np
import pandas as pd
import pyproj
import pytest

from data_prep.datasets import load_dataset
from experiments.paper.dataset import WindowDataset
from experiments.paper.settings import DEFAULT_VALUES, get_data_settings
from experiments.trained_model import TrainedModel
from wfb_jax import WfbError
from wfb_jax.tracks.splits import split_tracks

pytestmark = pytest.mark.usefixtures("quick_compilation")

GEODESIC = pyproj.Geod(ellps="WGS84")


def load_windows(path):
    return WindowDataset.from_config(get_data_settings(DEFAULT_VALUES | {"data.name": str(path)}))


def convert_to_degrees(tracks, lon, lat):
    """The walkers' metres, times 100, as geodesic offsets from (`lon`, `lat`)."""
    x, y = 100 * tracks["x"].to_numpy(), 100 * tracks["y"].to_numpy()
    start = np.full(len(x), lon), np.full(len(x), lat)
    lon, lat, _ = GEODESIC.fwd(*start, np.degrees(np.arctan2(x, y)), np.hypot(x, y))
    return tracks.drop(columns=["x", "y"]).assign(lon=lon, lat=lat)


@pytest.fixture
def train_on_tracks(run_study, tmp_path):
    """Trains one seed on a table. Returns its row of results.csv and its model."""

    def train_on_tracks(tracks, name):
        tracks.to_csv(file := tmp_path / f"{name}.csv", index=False)
        settings = f"data.name={file}", "only=ffn", "num_seeds=1"
        row = run_study("position_only", *settings, workdir=tmp_path / name).results.iloc[0]
        return row, TrainedModel.load(tmp_path / name / "models" / row["model"] / "seed1")

    return train_on_tracks


@pytest.mark.parametrize("copy_kind", ["one_row_less", "other_ids"])
def test_overlapping_exports_put_no_row_in_two_splits(track_file, tmp_path, copy_kind):
    tracks = pd.read_csv(track_file).drop(columns="source", errors="ignore")
    copy = tracks.iloc[1:]
    if copy_kind == "other_ids":
        copy = tracks.assign(agent_id="copy_" + tracks["agent_id"].astype(str))
    tracks.to_csv(tmp_path / "a.csv", index=False)
    copy.to_csv(tmp_path / "b.csv", index=False)
    rows = {
        split: set(map(tuple, part.pos)) for split, part in load_windows(tmp_path).tracks.items()
    }
    assert rows["test"] and not rows["train"] & (rows["val"] | rows["test"])


@pytest.mark.parametrize("lon", [103.8, 180.0])
def test_errors_in_degrees_are_true_metres(track_file, tmp_path, lon):
    tracks = pd.read_csv(track_file)
    convert_to_degrees(tracks, lon, 60.0).to_csv(tmp_path / "degrees.csv", index=False)
    expected = 100 * load_windows(track_file).baselines["constant_velocity"]["ade"]
    errors = load_windows(tmp_path / "degrees.csv").baselines["constant_velocity"]
    assert errors["ade"] == pytest.approx(expected, rel=1e-3)


def test_an_extent_too_large_for_one_plane_is_refused(track_file, tmp_path):
    tracks = pd.read_csv(track_file)
    is_first = tracks["agent_id"] == tracks["agent_id"].iloc[0]
    piraeus = convert_to_degrees(tracks[is_first], 23.6, 37.9)
    singapore = convert_to_degrees(tracks[~is_first], 103.8, 1.2)
    pd.concat([piraeus, singapore]).to_csv(tmp_path / "ships.csv", index=False)
    with pytest.raises(WfbError, match="too large for one plane"):
        load_windows(tmp_path / "ships.csv")


def test_a_model_trained_on_degrees_predicts_degrees(train_on_tracks, track_file, tmp_path):
    row, model = train_on_tracks(convert_to_degrees(pd.read_csv(track_file), 10.0, 60.0), "degrees")
    test_tracks = split_tracks(load_dataset(str(tmp_path / "degrees.csv")).tracks)["test"]
    observed = load_windows(tmp_path / "degrees.csv").observed["test"]
    forecast = model.predict(test_tracks.pos[observed], test_tracks.t[observed])
    targets = test_tracks.pos[observed[:, -1:] + np.arange(1, 13)]
    distances = GEODESIC.inv(*np.moveaxis(forecast, -1, 0), *np.moveaxis(targets, -1, 0))[2]
    assert distances.mean() == pytest.approx(row["ade"], rel=1e-3)


def test_the_unit_and_origin_of_a_file_do_not_change_the_errors(
    train_on_tracks, track_file, tmp_path
):
    def compute_scaled_errors(name, scale, shift):
        tracks = pd.read_csv(track_file)
        tracks[["x", "y"]] = scale * tracks[["x", "y"]] + shift
        row, _ = train_on_tracks(tracks, name)
        assert "unit square" in (tmp_path / name / "report.md").read_text()
        return row["ade"] / scale, row["val_ade"] / scale

    expected = compute_scaled_errors("utm", 1, [500_000, 5_900_000])
    assert compute_scaled_errors("kilometres", 0.001, 0) == pytest.approx(expected, rel=1e-3)


def test_test_data_cannot_change_a_checkpoint(train_on_tracks, track_file):
    all_tracks = load_dataset(str(track_file)).tracks
    tracks, changed = all_tracks.to_frame(), all_tracks.to_frame().copy()
    is_test = tracks["x"].isin(split_tracks(all_tracks)["test"].pos[:, 0])
    changed.loc[is_test, ["x", "y"]] *= 100  # enough to move any statistic, or trigger rescaling
    row, model = train_on_tracks(tracks, "a")
    changed_row, changed_model = train_on_tracks(changed, "b")
    assert changed_row["ade"] > 10 * row["ade"] and changed_row["val_ade"] == row["val_ade"]
    np.testing.assert_equal(changed_model.params, model.params)


def test_diverged_runs_fail_and_runs_that_learn_nothing_count(run_study, write_config):
    rates = {"finite": 300.0, "infinite": 1e30, "frozen": 1e-12}
    variants = {name: {"train.learning_rate": rate} for name, rate in rates.items()}
    _, output, results = run_study(write_config(f"config.variants = {variants}"), "num_seeds=1")
    assert results["status"].tolist() == ["failed", "failed", "done"]
    assert results["ade"].isna().tolist() == [True, True, False]
    assert results["best_epoch"].iloc[0] > 0  # its validation error was finite
    assert "Failed (diverged) and left out: finite seed 1, infinite seed 1." in output


@pytest.mark.slow
def test_a_study_in_which_every_run_fails_still_gets_its_figures(run_wfb, tiny_flags, tmp_path):
    flags = "--config.only=standard", "--config.train.learning_rate=1e30", f"--workdir={tmp_path}"
    status, output = run_wfb("run", "update_rules", *tiny_flags, *flags)
    assert status == 0 and "left out: standard seed 1, standard seed 2." in output
    assert len(list(tmp_path.glob("figures/*.pdf"))) == 2


def test_variants_may_differ_in_their_windows(run_study, write_config, tmp_path):
    lengths = {"data.observed_length": 2, "data.predicted_length": 3}
    config = write_config(f"config.variants = {{'long': {{}}, 'short': {lengths}}}")
    row = run_study(config, "num_seeds=1").results.iloc[-1]
    model = TrainedModel.load(tmp_path / "run/models" / row["model"] / "seed1")
    assert model.predict(np.ones((1, 2, 2)), [[0, 1]]).shape == (1, 3, 2)
    ade = pd.read_csv(tmp_path / "run/results.csv").set_index("variant")["ade"]
    assert ade["constant_velocity (short)"] < 0.5 * ade["constant_velocity"]


def test_zero_windows_names_the_filter(run_study, track_file, tmp_path):
    pd.read_csv(track_file).groupby("agent_id").head(33).to_csv(tmp_path / "a.csv", index=False)
    output = run_study("quickstart", f"data.name={tmp_path}/a.csv").output
    assert "needs 34 rows" in output and "--config.data.observed_length" in output


@pytest.mark.filterwarnings("ignore:.*differ")
def test_the_report_says_when_a_named_datasets_files_differ(
    run_study, track_file, tmp_path, monkeypatch
):
    tracks = pd.read_csv(track_file)
    ids = tracks["agent_id"].factorize()[0]
    rows = np.column_stack([10 * tracks.groupby(ids).cumcount(), ids, tracks[["x", "y"]]])
    (tmp_path / "data/eth_ucy").mkdir(parents=True)
    np.savetxt(tmp_path / "data/eth_ucy/biwi_eth.txt", rows)
    monkeypatch.setenv("WFB_DATA_DIR", str(tmp_path / "data"))
    assert run_study("position_only", "data.name=eth_ucy", "only=ffn", "num_seeds=1").status == 0
    assert "differ" in (tmp_path / "run/report.md").read_text().splitlines()[0]
