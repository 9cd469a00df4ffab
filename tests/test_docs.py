"""The examples of the README and the manual run as written, with less data and shorter fits.

experiments.md and dask.md have tests of their own.
"""

import functools
import re
import shlex
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from data_prep.datasets import Dataset
from experiments.flags import is_study, parse_arguments
from experiments.paper.variants import expand_variants
from wfb_jax.cli.main import main
from wfb_jax.cli.studies import CONFIG_DIRECTORY
from wfb_jax.forecast.fitting import training
from wfb_jax.tracks import simulation

ROOT = Path(__file__).parents[1]
PAGES = sorted(
    str(path.relative_to(ROOT)) for path in [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]
)
PAGES_WITH_OWN_TESTS = ("docs/experiments.md", "docs/dask.md")
DATA_COMMAND = re.compile(r"^wfb ((?:simulate|convert|fit|predict|evaluate) .*)", re.MULTILINE)
RUN_COMMAND = re.compile(r"(?:wfb run |--config=experiments/configs/)([a-z_]+)(?:\.py)?([^`\n]*)")


def read_page(page):
    return (ROOT / page).read_text(encoding="utf-8").replace("\\\n", "")


def find_examples(page):
    """Returns ("python", code) and ("wfb", arguments) pairs, in the order of the page."""
    examples = []
    for language, code in re.findall(r"```(\w*)\n(.*?)```", read_page(page), re.DOTALL):
        if language == "python":
            examples.append(("python", code))
        else:
            examples += [("wfb", line) for line in DATA_COMMAND.findall(code)]
    return examples


def write_user_files():
    """Writes `ships.csv` and `gt.txt`, which the reference pages use as a user's own files."""
    agent, step = np.repeat(np.arange(1, 13), 16), np.tile(np.arange(1, 17), 12)
    ships = {
        "mmsi": agent,
        "time": pd.Timestamp("2024-03-01 00:45") + pd.to_timedelta(step, "min"),
        "lon": 4 + 2e-3 * step * np.cos(agent),
        "lat": 52 + 0.01 * agent + 1e-3 * step * np.sin(agent),
        "name": [f"Ship {number}" for number in agent],
        "type": np.where(agent % 2, "tug", "ferry"),
    }
    pd.DataFrame(ships).to_csv("ships.csv", index=False)
    boxes = np.broadcast_arrays(step, agent, 40 * agent + 2 * step, 90, 20, 60, 1, -1, -1, -1)
    np.savetxt("gt.txt", np.column_stack(boxes), fmt="%d", delimiter=",")


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in PAGES if page not in PAGES_WITH_OWN_TESTS and find_examples(page)]
)
def test_examples_run(page, tmp_path, monkeypatch):
    examples = find_examples(page)
    if any(re.search(r"\.geojson|\.gpkg", code) for _, code in examples):
        pytest.importorskip("pyogrio", reason="this page writes a map, which needs the extra geo")
    monkeypatch.chdir(tmp_path)
    simulate_few = functools.partial(simulation.simulate_pedestrians, 100)
    monkeypatch.setattr(simulation, "simulate_pedestrians", simulate_few)
    monkeypatch.setattr(training, "STEP_COUNT_RANGE", (1, 1))  # one epoch
    if page in ("docs/command.md", "docs/data-formats.md"):
        write_user_files()
    namespace = {}  # a later example may build on an earlier one
    for language, code in examples:
        if language == "python":
            exec(code, namespace)
            continue
        assert main(shlex.split(code, comments=True)) == 0, code
        for output in re.findall(r"--(?:out|plot) (\S+)", code):
            assert Path(output).exists(), code


@pytest.mark.parametrize("page", [page for page in PAGES if page not in PAGES_WITH_OWN_TESTS])
def test_experiment_commands_name_valid_configs_and_flags(page, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    for name, flags in RUN_COMMAND.findall(read_page(page)):
        config_flag = f"--config={CONFIG_DIRECTORY / name}.py"
        arguments = parse_arguments([config_flag, *shlex.split(flags, comments=True)])
        if is_study(arguments.config):
            assert expand_variants(arguments.config, arguments.flag_keys)


@pytest.mark.slow
def test_the_readmes_study_runs_to_its_report(tmp_path, monkeypatch, quick_compilation):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    dataset = Dataset("simulated", simulation.simulate_pedestrians(30), "metres", simulated=True)
    monkeypatch.setattr("experiments.paper.dataset.load_dataset", lambda name, options: dataset)
    flags = next(
        flags
        for name, flags in RUN_COMMAND.findall(read_page("README.md"))
        if name == "position_only"
    )
    flags += " --config.num_seeds=1 --config.train.max_epochs=1 --workdir=run"
    assert main(["run", "position_only", *shlex.split(flags)]) == 0
    assert pd.read_csv("run/results.csv").query("seed == 1")["ade"].count() == 8


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_to_existing_files_and_headings(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", read_page(page)):
        path = (ROOT / page).parent / target if target else ROOT / page
        assert path.exists(), f"{page} links to {target}"
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
            anchors = [
                re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in headings
            ]
            assert anchor in anchors, f"{page} links to {target}#{anchor}"
