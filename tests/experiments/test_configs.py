"""How configs and flags expand into variants. Nothing is trained here."""

import pytest

from experiments.benchmarks.registry import BENCHMARKS
from experiments.flags import parse_arguments
from experiments.paper.models.sizes import count_macs, count_parameters
from experiments.paper.studies import STUDIES
from experiments.paper.variants import describe_ignored_flags, expand_variants
from experiments.workdir import resolve_workdir
from wfb_jax import WfbError
from wfb_jax.cli.studies import CONFIG_DIRECTORY, list_config_names


def parse_config(config, *settings):
    path = CONFIG_DIRECTORY / f"{config}.py" if isinstance(config, str) else config
    return parse_arguments([f"--config={path}", *(f"--config.{s}" for s in settings)])


def load_variants(config, *settings):
    arguments = parse_config(config, *settings)
    return expand_variants(arguments.config, arguments.flag_keys)


def resolve_variants(config, *settings):
    return {v.name: v.resolve_point({}, coords=2) for v in load_variants(config, *settings)}


def measure_model(settings, count=count_parameters):
    return count(settings.build_predictor(2), *settings.get_input_shape(2))


def test_parameter_counts_are_the_papers():
    settings = resolve_variants("position_only")
    assert {name: (s.model["width"], measure_model(s)) for name, s in settings.items()} == {
        "ffn": (256, 142_104),
        "ffn_dt": (256, 144_152),
        "ffn_matched": (437, 400_753),
        "ffn_matched_dt": (436, 402_452),
        "sine_matched": (436, 402_452),
        **dict.fromkeys(("wfb_real", "wfb_shuffled", "wfb_constant"), (256, 401_560)),
    }
    decoder = resolve_variants("decoder").values()
    assert [measure_model(s) for s in decoder] == [150_296, 402_072, 26_520]
    assert [measure_model(s, count_macs) for s in decoder] == [149_504, 405_504, 30_720]


def test_a_flag_reaches_every_variant_that_does_not_set_its_key():
    settings = resolve_variants("ablations", "model.channels=64")
    assert [s.model["channels"] for s in settings.values()] == [64, 64, 8, 32, 256, 64, 64]
    assert describe_ignored_flags(load_variants("ablations", "model.channels=64")) == [
        "Note: --config.model.channels is overridden by the variants "
        "channels_8, channels_32, channels_256."
    ]
    added_count = measure_model(settings["vector_k"]) - measure_model(settings["wfb_real"])
    assert added_count == 64 * 64 - 64


def test_matched_models_follow_the_size_of_the_configured_wfb():
    settings = resolve_variants("position_only", "model.channels=32", "only=ffn_matched,wfb_real")
    matched_count, wfb_count = map(measure_model, settings.values())
    assert wfb_count < 250_000 and matched_count == pytest.approx(wfb_count, rel=0.005)


def test_a_model_keeps_its_own_defaults_unless_a_key_is_set(write_config):
    config = write_config("config.model.name = 'memory'")
    assert resolve_variants(config)["memory"].model["depth"] == 0
    assert resolve_variants(config, "model.depth=3")["memory"].model["depth"] == 3


def test_sweeps_skip_variants_that_fix_or_do_not_use_the_key():
    flags = "sweep.lam=(1e-5,1e-3)", "sweep.learning_rate=(1e-3,1e-2)"
    ffn, wfb = load_variants("decoder", *flags, "model.rule=combined", "only=ffn,wfb_mlp")
    assert (len(ffn.list_sweep_points()), len(wfb.list_sweep_points())) == (2, 4)
    variants = load_variants("update_rules", flags[0], "only=combined_1")
    assert variants[0].list_sweep_points() == [{}]
    assert (
        "sweep.lam is overridden by the variants combined_1" in describe_ignored_flags(variants)[0]
    )


def test_all_holds_each_study_as_its_own_config_defines_it():
    variants = load_variants("all", "num_sweep_seeds=3")
    assert {variant.study for variant in variants} == set(STUDIES) - {"quickstart"}
    assert {v.study for v in variants if v.seed_count == 3} == {"update_rules", "controls"}
    assert resolve_variants("all", "study=decoder") == resolve_variants("decoder")


def test_every_claim_refers_to_variants_of_its_config():
    for name, study in STUDIES.items():
        names = {variant.name for variant in load_variants(name)}
        claims = [claim for claim in study.claims if "Δt" not in claim.variant]
        assert {n for claim in claims for n in (claim.variant, claim.against)} <= names
    settings = resolve_variants("update_rules")
    judged = [settings[claim.variant].model for claim in STUDIES["update_rules"].claims]
    assert [model["reduction"] for model in judged] == ["sum"] * 8


def test_the_memory_study_compares_small_models_without_dropout():
    settings = resolve_variants("memory")
    assert len(settings) == 14
    assert all(s.model["depth"] == 0 or s.model["dropout"] == 0 for s in settings.values())
    for features in ("motion", "position"):
        memory, gru = (measure_model(settings[f"{n}_{features}"]) for n in ("memory", "gru"))
        assert memory < 10_000 and gru == pytest.approx(memory, rel=0.2)


def test_every_config_names_a_study_or_a_benchmark():
    studies = {parse_config(name).config.study for name in list_config_names()}
    assert studies == {*STUDIES, *BENCHMARKS, "all"}


def test_the_default_workdir_ignores_seeds_variants_and_sweeps(tmp_path, monkeypatch):
    def get_workdir(*settings):
        return resolve_workdir(parse_config("decoder", *settings).config, "decoder", None)

    monkeypatch.chdir(tmp_path)
    assert get_workdir() == get_workdir("num_seeds=9", "only=ffn", "sweep.learning_rate=(1,2)")
    assert get_workdir() != get_workdir("model.channels=64")


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--config.seeds=3", "--config.num_seeds"),
        ("--config.num_seeds=many", "num_seeds"),
        ("--config.num_seeds=0", "above 0"),
        ("--config.only=wfb", "wfb_real, wfb_shuffled"),
        ("--config.platform=npu", "auto, cpu, gpu, tpu"),
        ("--config.data.name=jad", "jaad, jaad_linked"),
        ("--config.data.split_by=clip", "track, source"),
        ("--config.data.observed_length=1", "at least 2"),
        ("--config.data.read.fps=5", "applies only to files"),
        ("--config.study=decoder", "Choose from: position_only."),
        ("--config.model.name=lstm", "package.module:Class"),
        ("--config.model.name=missing_module:Model", "No module named 'missing_module'"),
        ("--config.model.name=pathlib:Path", "must subclass"),
        ("--config.model.dropout=1", "[0, 1)"),
        ("--config.model.wave_init=random", "paper, spread"),
        ("--config.model.lam=0.1", "--config.model.rule=combined"),
        ("--config.sweep.lam=(0.1,1)", "--config.model.rule=combined"),
        ("--config.sweep.learning_rate=(0.1,-1)", "above 0"),
        ("--config.sweep.learning_rate=fast", "must be a number"),
        ("--config.sweep.learning_rate=(0.1", "learning_rate"),
        ("--workdir=gs://bucket/run", "must be a local path"),
    ],
)
def test_an_invalid_flag_names_its_cause_and_writes_nothing(
    run_wfb, tmp_path, monkeypatch, flag, message
):
    monkeypatch.chdir(tmp_path)
    status, output = run_wfb("run", "position_only", flag)
    assert status == 2 and message in output and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("config.unlock().optimizer = {'name': 'sgd'}", "config.optimizer.name, which nothing"),
        ("config.unlock().train.momentum = 0.9", "config.train.momentum, which nothing"),
        ("config.optimizer = 'sgd'", "line 4.*optimizer"),
        ("config.unlock().model.heads = 4", "model.heads would have no effect"),
        ("config.variants = {'a': {'train.rate': 1}}", "variant a sets train.rate"),
        ("config.variants = {'a': {'platform': 'cpu'}}", "variant a sets platform"),
        ("config.variants = {'a': {'model.width': 2.5}}", "must be an integer"),
        ("config.variants = {'a': {'model.name': 'ffn', 'model.channels': 2}}", "no effect"),
        ("config.variants = {'kalman': {}}", "differ from the baselines"),
        ("config.variants = ['ffn']", "must map names to overrides"),
    ],
)
def test_a_users_config_cannot_hold_ignored_settings(write_config, statement, message):
    with pytest.raises(WfbError, match=message):
        load_variants(write_config(statement))


def test_a_reader_error_names_the_configs_flag(run_wfb, tmp_path):
    rows = "".join(f"a,{frame},{frame},0\n" for frame in range(40))
    (tmp_path / "frames.csv").write_text(f"agent_id,frame,x,y\n{rows}")
    status, output = run_wfb("run", "quickstart", f"--config.data.name={tmp_path}/frames.csv")
    assert status == 2 and "--config.data.read.fps" in output and "--fps" not in output


def test_the_xla_log_level_is_set_before_a_config_can_import_jax(
    write_config, run_wfb, monkeypatch
):
    monkeypatch.delenv("TF_CPP_MIN_LOG_LEVEL")
    config = write_config("import os", "print('level', os.environ.get('TF_CPP_MIN_LOG_LEVEL'))")
    assert "level 3" in run_wfb("run", config, "--help")[1]
