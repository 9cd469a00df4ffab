"""The outputs of one command that runs every study."""

import contextlib
import io
import itertools
import json
import re
import shutil

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats

from experiments.interpret import WaveCheckpoint, find_wave_runs
from experiments.paper.studies import STUDIES, decoder
from experiments.reporting import tables
from experiments.trained_model import TrainedModel
from wfb_jax import WfbError
from wfb_jax.cli.main import main

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("quick_compilation")]

# A variant of every study, from as few architectures as possible.
VARIANTS = "wfb_constant,wfb_shuffled,wfb_real,wfb_mlp,standard,combined_1e-5,memory_motion"


@pytest.fixture(scope="module")
def workdir(tiny_flags, track_file, tmp_path_factory):
    directory = tmp_path_factory.mktemp("all")
    data_file = shutil.copy(track_file, directory / r"$\frac$ x_<b>.csv")
    flags = f"--config.data.name={data_file}", f"--config.only={VARIANTS}"
    with contextlib.redirect_stdout(io.StringIO()):
        assert main(["run", "all", *tiny_flags, *flags, f"--workdir={directory}/run"]) == 0
    return directory / "run"


def read_row(workdir, variant, study="position_only", seed=2):
    """A row of results.csv, and its run directory."""
    results = pd.read_csv(workdir / "results.csv").set_index(["study", "variant", "seed"])
    row = results.loc[study, variant, seed]
    return row, workdir / "models" / row["model"] / f"seed{seed}"


def test_results_hold_every_study_with_its_baselines(workdir):
    results = pd.read_csv(workdir / "results.csv")
    assert set(results["study"]) == set(STUDIES) - {"quickstart"}
    for _, study in results.groupby("study"):
        assert {"constant_velocity", "kalman"} < set(study["variant"])
    expected = ["variant", "seed", "params", "ade", "fde", "mse", "rmse", "best_epoch"]
    assert list(results)[:8] == expected and results[expected].notna().all(axis=None)
    assert set(json.loads((workdir / "data.json").read_text())["windows"]) == {
        "train",
        "val",
        "test",
    }


def test_the_report_has_curves_validation_errors_pdfs_and_latex(workdir):
    report = (workdir / "report.md").read_text()
    figures = [workdir / name for name in re.findall(r"\]\((figures/.*?)\)", report)]
    assert sum("learning_curves" in figure.name for figure in figures) == 8
    for figure in figures:
        assert figure.stat().st_size > 9000
        assert figure.with_suffix(".pdf").read_bytes().startswith(b"%PDF")
    assert "×2 Δt against real Δt" in report and "unit square" not in report

    rows = pd.read_csv(workdir / "results.csv").query("study == 'decoder' and seed > 0")
    cells = [tables.format_mean_sd(rows[name]) for name in ("val_ade", "ade")]
    assert re.search(r" +\| ".join(cells), report)
    latex = (workdir / "tables/decoder.tex").read_text()
    assert (
        r"\toprule" in latex and r"wfb\_mlp" in latex and cells[1].replace("±", r"$\pm$") in latex
    )
    assert all(path.read_text().partition("\n")[2].isascii() for path in workdir.glob("tables/*"))


def test_the_data_files_name_stays_text(workdir):
    assert r"\$\\frac\$ x\_\<b\>.csv" in (workdir / "report.md").read_text()
    assert r"\$\textbackslash{}frac\$ x\_" in (workdir / "tables/decoder.tex").read_text()


def test_a_model_that_studies_share_is_trained_once(workdir):
    names = {"wfb_real": "motion_features", "wfb_mlp": "decoder", "standard": "update_rules"}
    assert len({read_row(workdir, variant, study)[1] for variant, study in names.items()}) == 1


def test_controls_select_the_rate_with_the_lowest_validation_error(workdir):
    errors = {
        log.parts[-3]: pd.read_csv(log)["val_ade"].min()
        for log in workdir.glob("tuning/*/seed*/log.csv")
    }
    assert len(errors) == 3
    assert read_row(workdir, "wfb_real", "controls")[0]["model"] == min(errors, key=errors.get)


def test_the_log_holds_the_wave_parameters_of_each_epoch(workdir):
    row, directory = read_row(workdir, "wfb_real")
    epoch = pd.read_csv(directory / "log.csv").set_index("epoch").loc[row["best_epoch"]]
    wave = TrainedModel.load(directory).params["block"]["wave"]
    assert epoch["amplitude_mean"] == pytest.approx(
        (wave["amp_x"] * wave["amp_t"]).mean(), rel=1e-4
    )
    assert epoch["omega_std"] == pytest.approx(wave["omega"].std(), rel=1e-2)
    assert epoch["val_loss"] >= epoch["val_ade"] ** 2 / 2 and epoch["grad_norm"] > 0
    assert list((workdir / "tensorboard" / row["model"]).rglob("events.out.tfevents.*"))


@pytest.mark.parametrize("variant", ["wfb_real", "wfb_shuffled", "wfb_constant"])
def test_a_reloaded_model_reproduces_its_test_error(workdir, variant):
    row, directory = read_row(workdir, variant)
    dataset = WaveCheckpoint.load(directory).dataset
    tracks, observed = dataset.tracks["test"], dataset.observed["test"]
    forecast = TrainedModel.load(directory).predict(tracks.pos[observed], tracks.t[observed])
    distances = np.linalg.norm(forecast - tracks.pos[observed[:, -1:] + np.arange(1, 13)], axis=-1)
    assert distances.mean() == pytest.approx(row["ade"], rel=1e-6)


def test_predict_takes_dates_and_rejects_invalid_windows(workdir):
    model = TrainedModel.load(read_row(workdir, "wfb_real")[1])
    positions, seconds = np.ones((1, 8, 2)), np.arange(8)[None] ** 2
    dates = np.datetime64("2024-03-01") + seconds.astype("timedelta64[s]")
    np.testing.assert_array_equal(
        model.predict(positions, dates), model.predict(positions, seconds)
    )
    assert model.predict(positions[:0], seconds[:0]).shape == (0, 12, 2)
    for arguments, message in [
        ((positions[0], seconds[0]), r"\[batch, 8, 2\]"),
        ((positions, seconds[:, ::-1]), "increase strictly"),
        ((np.nan * positions, seconds), "finite"),
    ]:
        with pytest.raises(WfbError, match=message):
            model.predict(*arguments)
    with pytest.raises(WfbError, match="holds no run"):
        TrainedModel.load(workdir)


def test_initial_params_are_those_that_training_started_from(workdir):
    model = TrainedModel.load(read_row(workdir, "wfb_real")[1])
    differences = jax.tree.map(lambda a, b: np.abs(a - b).max(), model.params, model.initial_params)
    step_count = 2 * json.loads((workdir / "data.json").read_text())["windows"]["train"] // 128
    assert 0 < max(jax.tree.leaves(differences)) < 2e-3 * step_count  # Adam's steps are about 1e-3


def test_a_saved_checkpoint_can_be_analysed(workdir):
    row, directory = read_row(workdir, "wfb_real")
    checkpoint = WaveCheckpoint.load(directory)
    assert checkpoint.interventions()["real"] == pytest.approx(row["ade"])
    k, weighted = checkpoint.parameters()["k"], checkpoint.compute_weighted_parameters()
    assert len(k) == 4 and weighted["k"].between(k.min(), k.max()).all()
    rho = stats.spearmanr(weighted["θ"], checkpoint.compute_descriptors()["mean speed"]).statistic
    assert checkpoint.correlations().loc["θ", "mean speed"] == pytest.approx(rho)
    with pytest.raises(WfbError, match="no wave model"):
        WaveCheckpoint.load(read_row(workdir, "memory_motion", "memory")[1])


def test_the_notebook_selects_all_seeds_of_the_model_with_real_intervals(workdir, tmp_path):
    results = pd.read_csv(workdir / "results.csv").query("study == 'position_only'")
    results.sort_values(["variant", "seed"]).to_csv(tmp_path / "results.csv", index=False)
    (tmp_path / "models").symlink_to(workdir / "models")
    name, directories = find_wave_runs(tmp_path)
    assert name == "wfb_real" and [path.name for path in directories] == ["seed1", "seed2"]
    assert find_wave_runs(tmp_path, "wfb_constant")[0] == "wfb_constant"


def test_latency_measurements_are_interleaved():
    order = []
    times = decoder.measure_microseconds({x: lambda x=x: order.append(x) for x in "ab"})
    assert [name for name, _ in itertools.groupby(order)] == ["a", "b"] * len(times)
    assert len(times) > 10 and list(times) == ["a", "b"]
