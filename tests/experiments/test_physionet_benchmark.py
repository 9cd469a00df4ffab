import jax
import numpy as np
import pandas as pd
import pytest

pytest.importorskip("sklearn", reason="the `benchmarks` extra is not installed")
from data_prep.physionet import ClinicalRecords
from experiments.benchmarks.physionet import data, models, run
from experiments.configs.physionet import get_config


@pytest.fixture(scope="module")
def records():
    """Simulated stays, in which the label shifts the heart rate."""
    rng = np.random.default_rng(0)
    labels = pd.Series(rng.random(240) < 0.4, index=100 + np.arange(240)).astype(int)
    table = pd.DataFrame({"id": np.repeat(labels.index, 8), "time": rng.uniform(0, 48, 1920)})
    table["variable"] = pd.Categorical(rng.choice(["HR", "pH"], 1920))
    table["value"] = rng.normal(size=1920) + 3 * labels[table["id"]].to_numpy()
    return ClinicalRecords(table.sort_values(["id", "time"]), labels)


def test_folds_are_stratified_and_test_each_stay_once(records):
    labels = records.labels.to_numpy()
    folds = data.split_folds(labels, 10)
    assert sorted(np.concatenate([fold.test for fold in folds])) == list(range(240))
    assert all(sorted(np.concatenate(fold)) == list(range(240)) for fold in folds)
    assert np.ptp([labels[fold.test].sum() for fold in folds]) <= 1


def test_held_out_values_change_no_other_input(records):
    readings, training = data.index_readings(records), np.arange(200)
    is_changed = readings.series >= 2 * 220
    changed = readings._replace(values=readings.values + 5 * is_changed)
    before, after = (data.normalize_values(r, training).values for r in (readings, changed))
    np.testing.assert_array_equal(before[~is_changed], after[~is_changed])
    assert (before != after)[is_changed].any()


def test_layouts_equal_a_calculation_by_hand():
    # One stay with two variables: ten readings for five slots, and one reading.
    hours, values = np.r_[4.0 * np.arange(10), 30.5], np.r_[np.arange(10.0), -1]
    readings = data.Readings(np.r_[[0] * 10, 1], hours, values, np.array([[10, 1]]))
    (group,) = data.pack_series(readings, [np.array([], int)] * 2 + [np.array([0, 1])])
    nan = np.nan
    expected_values = [[0.5, 2.5, 4.5, 6.5, 8.5, nan], [-1, nan, nan, nan, nan, nan]]
    np.testing.assert_array_equal(group["values"][0].T, expected_values)
    assert group["dt"][0].T.tolist() == [[2, 8, 8, 8, 8, 14], [30.5, 17.5, 0, 0, 0, 0]]
    np.testing.assert_array_equal(
        data.bin_hourly(readings)[0, 28:31], [[7, nan], [nan, nan], [nan, -1]]
    )
    expected_summary = [10, 4.5, np.std(range(10)), 0, 9, 0, 9, 9, 2.5, 7.5, 36]
    np.testing.assert_allclose(data.summarize_series(readings)[0, :11], expected_summary)


def test_the_paired_interval_equals_a_calculation_by_hand():
    # The standard error is 1/√3, and Student's t with 2 degrees of freedom is 4.303.
    assert run.format_paired_interval(pd.Series([1.0, 2.0, 3.0])) == "+2.0 (-0.5 to +4.5)"


@pytest.mark.slow
@pytest.mark.usefixtures("quick_compilation")
@pytest.mark.parametrize("variant", ["memory_no_omega", "relu_pooling"])
def test_the_controls_see_the_readings_and_have_no_frequency(records, variant):
    readings = data.index_readings(records)
    inputs = data.pack_series(readings, data.group_variables(readings, np.arange(240)))
    inputs, network = jax.tree.map(lambda x: x[:2], inputs), models.Classifier(variant)
    rng, shapes = np.random.default_rng(0), jax.eval_shape(network.init, jax.random.key(0), inputs)
    params = jax.tree.map(lambda a: rng.normal(size=a.shape).astype("f4"), shapes)
    gradients = jax.jit(jax.grad(lambda p, x: network.apply(p, x).sum()))(params, inputs)
    for path, gradient in jax.tree.leaves_with_path(gradients["params"]["PoolingEncoder_0"]):
        assert gradient.any() == (path[-1].key != "omega"), path


@pytest.mark.slow
@pytest.mark.usefixtures("quick_compilation")
def test_the_benchmark_learns_reports_and_resumes(records, monkeypatch, tmp_path):
    # With only two variables, GRU-D's recurrent weights alone outnumber the memory's parameters.
    table, labels = records
    variables = pd.Categorical(np.random.default_rng(0).choice(list("abcdefgh"), len(table)))
    records = ClinicalRecords(table.assign(variable=variables), labels)
    monkeypatch.setattr(run, "load_physionet", lambda: records)
    config = get_config()
    config.update(fold_count=3, epochs=15, max_trees=20, only="memory,gru_d,trees")
    config.update(num_seeds=1, learning_rates=(1e-2,), tree_learning_rates=(0.1,))
    run.run_benchmark(config, tmp_path)
    results = pd.read_csv(tmp_path / "results.csv")
    assert len(results) == 9 and results.groupby("variant")["auroc"].mean().min() > 85
    parameter_counts = results.groupby("variant")["params"].first()
    assert parameter_counts["gru_d"] == pytest.approx(parameter_counts["memory"], rel=0.1)
    assert "memory's lead in AUPRC" in (tmp_path / "report.md").read_text()

    monkeypatch.setattr(run, "_evaluate_fold", None)  # a second run fits nothing
    run.run_benchmark(config, tmp_path)
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "results.csv"), results)
