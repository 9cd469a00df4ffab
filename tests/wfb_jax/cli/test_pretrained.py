"""The commands that need no fit."""

import io
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import wfb_jax as wfb
from wfb_jax.cli.main import main

pytestmark = pytest.mark.usefixtures("ships")


def test_a_moment_gives_each_live_ship_its_position_and_counts_the_rest(run):
    printed = run("predict ships.csv --at 00:45 --max-silence 10min --keep-cols origin --out f.csv")
    assert "Left out 1 track: " in printed and re.search("Note on 1 track: .*one row", printed)
    table = pd.read_csv("f.csv").set_index("agent_id")
    assert list(table.index) == [1, 2, 3, 5] and set(table["horizon"]) == {300}
    assert set(table["t"]) == {"2024-03-01 00:45:00"}
    assert set(table["last_seen"]) == {"2024-03-01 00:40:00"}
    np.testing.assert_allclose(table["lon"][[1, 2, 3]], 200.045, atol=1e-3)
    assert list(table["origin_in_file"][[1, 2]]) == ["Apia", "Suva|East"]


def test_the_command_and_python_agree_on_durations(run):
    run("predict --horizons 30s,2min,200 ships.csv --level 80,90 --out f.parquet")
    expected = wfb.Forecaster.pretrained().predict(
        wfb.read_tracks("ships.csv"), [30, 120, 200], level=[80, 90]
    )
    pd.testing.assert_frame_equal(pd.read_parquet("f.parquet"), expected, check_dtype=False)


def test_a_converted_copy_keeps_dates_longitudes_and_chosen_columns(run, ships):
    run("convert ships.csv --keep-cols origin --out copy.csv")
    copy = pd.read_csv("copy.csv", parse_dates=["t"])
    assert list(copy["t"]) == list(ships["time"]) and list(copy["origin"]) == list(ships["origin"])
    for name in ("ships", "copy"):
        run(f"predict {name}.csv --horizons 1min --out {name}_forecast.csv")
    assert Path("ships_forecast.csv").read_text() == Path("copy_forecast.csv").read_text()
    assert (pd.read_csv("copy_forecast.csv")["lon"] > 200).all()


def test_the_lines_of_a_map_run_from_the_last_row_to_the_forecast(run):
    pytest.importorskip("pyogrio", reason="maps need the extra geo")
    run("predict ships.csv --at '2024-03-01 00:45' --max-silence 600 --out f.geojson")
    features = json.loads(Path("f.geojson").read_text())["features"]
    of_ship = {f["properties"]["layer"]: f for f in features if f["properties"]["agent_id"] == "2"}
    assert set(of_ship) == {"points", "lines", "radii"}
    line = of_ship["lines"]["geometry"]["coordinates"]
    np.testing.assert_allclose(line, [[-159.96, 10.2], [-159.955, 10.2]], atol=1e-3)


def test_evaluate_summarises_the_backtest_that_it_writes(run):
    printed = run("evaluate ships.csv --horizon 5min --by origin --out b.csv --plot b.png")
    backtest = pd.read_csv("b.csv")
    assert backtest["horizon"].max() == 300 and not re.search(r"\de[+-]\d", printed)
    lines = [
        re.split(r" *(?<!\\)\| *", line)[1:-1] for line in printed.splitlines() if "| " in line
    ]
    shown = pd.DataFrame(lines[1:], columns=lines[0]).set_index("origin")
    assert list(shown.index) == ["Apia", r"Suva\|East", "all"]
    assert {"constant_velocity", "kalman", "standing_still", "coverage_90"} < set(shown.columns)
    expected = backtest.query("origin_in_file == 'Apia'")["constant_velocity"].mean()
    assert shown["constant_velocity"]["Apia"] == f"{expected:,.0f}"


def test_the_files_own_id_column_groups_by_track(run, ships):
    pd.concat(ships.assign(mmsi=ships["mmsi"] + 10 * i) for i in range(11)).to_csv("fleet.csv")
    printed = run("evaluate fleet.csv --horizon 1min --by mmsi")
    assert "| 103 " in printed and "the 40 largest of 44 groups" in printed


def test_the_bad_fix_is_the_most_surprising(run):
    printed = run("evaluate ships.csv --horizon 5min --surprising 3 --out s.csv --plot s.svg")
    fixes = pd.read_csv("s.csv")
    assert len(fixes) == 3 and list(fixes.loc[0, ["agent_id", "t"]]) == [1, "2024-03-01 00:20:00"]
    assert "2024-03-01 00:20:00" in printed and Path("s.svg").exists()


def test_a_gif_plays_the_file(run):
    run("predict ships.csv --horizons 5min --plot f.gif --tracks 2,3")
    with Image.open("f.gif") as gif:
        assert gif.n_frames == 40


def test_backtest_starts_early_enough_to_reach_the_last_row(run):
    run("predict ships.csv --horizons 1min,5min --backtest --out f.csv")
    starts = pd.read_csv("f.csv").groupby("agent_id")["last_seen"].max().str[-5:]
    assert dict(starts) == {1: "35:00", 2: "35:00", 3: "35:00", 4: "01:00", 5: "40:00"}


def test_the_library_alone_forecasts_without_slow_imports(tmp_path):
    """It runs from a copy, in which the research packages cannot be imported."""
    shutil.copytree(Path(wfb.__file__).parent, tmp_path / "wfb_jax")
    for name in ("experiments", "data_prep"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('The wrong module')")
    line = "-X importtime -m wfb_jax.cli.main predict ships.csv --out f.csv"
    result = subprocess.run([sys.executable, *line.split()], cwd=tmp_path, capture_output=True)
    assert result.returncode == 0 and (tmp_path / "f.csv").exists(), result.stderr[-500:]
    imported = set(re.findall(r"\| +(\w+)$", result.stderr.decode(), re.MULTILINE))
    assert "jax" in imported and not imported & {"matplotlib", "optax", "orbax", "scipy", "pyogrio"}


def test_arrivals_keep_zone_names_as_text_and_copy_kept_columns(run):
    Path("zones.csv").write_text("zone,lon,lat,radius\n=pier,200.045,10.2,200\n007,200.04,10.3,200")
    run("predict ships.csv --zones zones.csv --horizons 10min --keep-cols origin --out a.csv")
    arrivals = pd.read_csv("a.csv", dtype={"zone": str}).set_index(["agent_id", "zone"])
    assert arrivals.loc[(3, "007"), ["probability", "time_to_arrival"]].tolist() == [1, 0]
    # The ship covers 109.6 m a minute, and the zone's edge is 5 * 109.6 - 200 m ahead of it.
    approach = arrivals.loc[(2, "'=pier")]
    assert approach["probability"] > 0.5 and approach["origin_in_file"] == "Suva|East"
    assert approach["time_to_arrival"] == pytest.approx(60 * (5 - 200 / 109.6), rel=0.25)


def test_labels_print_as_text_in_a_legacy_encoding(ships, tmp_path, monkeypatch):
    ships.assign(origin="東京\x1b[2J").to_csv(tmp_path / "ships.csv", index=False)
    output = io.TextIOWrapper(io.BytesIO(), encoding="cp1252")
    monkeypatch.setattr(sys, "stdout", output)
    assert main(["evaluate", str(tmp_path / "ships.csv"), "--horizon=1min", "--by=origin"]) == 0
    assert rb"\u6771\u4eac\x1b[2J" in output.buffer.getvalue()
