"""A user's own file, and the model that `wfb fit` makes of it."""

import contextlib
import io
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import wfb_jax as wfb
from wfb_jax.cli.main import main
from wfb_jax.forecast.fitting import training
from wfb_jax.tracks.simulation import simulate_pedestrians

pytestmark = pytest.mark.slow

VERSION_1 = Path(__file__).parents[2] / "fixtures" / "v1"
READING = "--id-col=who --fps=25 --coord-cols=u,v --units=pixels"


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    """Simulated walkers under other names, with frame numbers and decimal commas."""
    directory, tracks = tmp_path_factory.mktemp("[own]"), simulate_pedestrians(30).to_frame()
    number = tracks["agent_id"].astype(int)
    frame = pd.DataFrame(
        {
            "who": number.map("{:03}".format).replace("001", "=1+1"),
            "frame": (25 * tracks["t"]).round().astype(int),
            "u": tracks["x"],
            "v": tracks["y"],
            "kind": np.where(number % 2, "adult", "child"),
            "facing": 10.0 * number,
        }
    )
    frame.to_csv(directory / "own.csv", sep=";", decimal=",", index=False)
    shutil.copytree(VERSION_1 / "model", directory / "model")  # which the fit replaces
    line = f"fit own.csv --out model {READING} --horizon=4800ms --modes=2"
    log = io.StringIO()
    with (
        pytest.MonkeyPatch.context() as patch,
        contextlib.redirect_stdout(log),
        contextlib.redirect_stderr(log),
    ):
        patch.setattr(training, "STEP_COUNT_RANGE", (1, 1))  # one epoch
        patch.chdir(directory)
        assert main([*line.split(), "--features=kind", "--course-col=facing"]) == 0
    return directory, frame, log.getvalue()


@pytest.fixture
def input_table(fitted, tmp_path):
    shutil.copytree(fitted[0], tmp_path, dirs_exist_ok=True)
    return fitted[1]


def test_fit_logs_its_errors_without_a_progress_bar_and_leaves_the_notes_to_the_user(fitted):
    directory, _, log = fitted
    assert "up to 4.8 s" in log and "constant_velocity" in log and "pixels" in log
    assert "\r" not in log and "\x1b" not in log
    model = wfb.Forecaster.load(directory / "model")
    assert model.notes == {} and model.description.extras == ("kind", "facing")
    assert [path.suffix for path in (directory / "model").iterdir()] == [".safetensors"]


def test_predict_needs_no_flags_and_keeps_ids_and_frames(run, input_table):
    assert "30 tracks" in run("predict model --horizons=1,2 own.csv --out f.csv --plot f.png")
    table = pd.read_csv("f.csv", dtype={"agent_id": str})
    assert list(table)[:7] == ["source", "agent_id", "t", "horizon", "u", "v", "radius_90"]
    last = input_table.query("who == '007'")["frame"].max()
    assert table.query("agent_id == '007'")["t"].tolist() == [last + 25, last + 50]
    assert "'=1+1" in set(table["agent_id"]) and Path("f.png").exists()


def test_a_converted_copy_gives_the_same_distinct_modes(run, input_table):
    run(f"convert own.csv {READING} --keep-cols kind,facing --out copy.parquet")
    run("predict model own.csv --backtest --modes --out a.parquet")
    run("predict model copy.parquet --backtest --modes --out b.parquet")
    a, b = pd.read_parquet("a.parquet"), pd.read_parquet("b.parquet")
    np.testing.assert_allclose(a[["t", "u", "v"]], b[["t", "u", "v"]] * [25, 1, 1])
    ends = a.query("horizon == 4.8").pivot(index="agent_id", columns="mode")
    np.testing.assert_allclose(ends["probability"].sum(axis=1), 1, rtol=1e-6)
    assert (ends["probability"][0] >= ends["probability"][1]).all() and "=1+1" in ends.index
    assert (ends["u"][0] != ends["u"][1]).all()


def test_evaluate_adds_the_errors_of_modes(run, input_table):
    printed = run("evaluate model own.csv --by kind")
    assert all(word in printed for word in ("min_ade", "miss_rate", "| adult", "| child", "| all"))


def test_other_units_than_the_models_are_refused(run, input_table):
    assert "pixels" in run("predict model own.csv --units metres --out f.csv", status=2)


def test_a_scene_can_be_chosen_and_the_sources_keep_their_names(run):
    shutil.copytree(VERSION_1 / "model", "model")
    tracks = pd.read_csv(shutil.copyfile(VERSION_1 / "simulated.csv", "walk.csv"))
    model, forecasts = wfb.Forecaster.load("model"), {}
    for flag, scene in {"--scene=new": "new", "--scene=same": "same"}.items():
        run(f"predict model walk.csv --horizons 4 {flag} --out f.csv")
        table = forecasts[scene] = pd.read_csv("f.csv").sort_values(["source", "agent_id"])
        np.testing.assert_allclose(
            table["x"], model.predict(tracks, [4], scene=scene)["x"], 0, 1e-4
        )
        assert set(table["source"]) == set(tracks["source"])
    assert not np.allclose(forecasts["new"]["x"], forecasts["same"]["x"])


def test_a_fit_for_one_moment_learns_nothing_from_later_rows(run, monkeypatch):
    monkeypatch.setattr(training, "STEP_COUNT_RANGE", (1, 1))
    tracks = simulate_pedestrians(30).to_frame().drop(columns="source")
    moment = tracks["t"].quantile(0.8)
    shifted = tracks.assign(x=tracks["x"].where(tracks["t"] <= moment, tracks["x"] * 1.5))
    for name, table in {"a": tracks, "b": shifted}.items():
        table.to_csv(f"{name}.csv", index=False)
        printed = run(f"predict {name}.csv --fit --at {moment} --horizons 2 --out {name}.tsv")
        assert "Validation error" in printed and "pretrained one" not in printed
    assert len(pd.read_table("a.tsv")) > 0
    assert Path("a.tsv").read_text() == Path("b.tsv").read_text()
