"""Bad input gets a short error, and no output ever replaces or joins an input."""

import errno
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

VERSION_1 = Path(__file__).parents[2] / "fixtures" / "v1"


@pytest.fixture
def directory(tmp_path, monkeypatch, ships):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("model", "unfinished"):
        shutil.copytree(VERSION_1 / name, tmp_path / name)
    shutil.rmtree(next(shutil.copytree(VERSION_1 / "model", tmp_path / "damaged").glob("arrays-*")))
    (tmp_path / "data").mkdir()
    for name in ("walk.csv", "data/a.csv", "kept.csv"):
        shutil.copyfile(VERSION_1 / "simulated.csv", tmp_path / name)
    for name, rows in {
        "empty": "",
        "tiny": "1,0,0,0\n1,1,1,1\n",
        "text": "1,0,0,0\n1,1,a,1",
    }.items():
        (tmp_path / f"{name}.csv").write_text(rows and "id,t,x,y\n" + rows)
    links = {
        "link.csv": "walk.csv",
        "link.png": "walk.csv",
        "alias": "data",
        "data/b.csv": "kept.csv",
    }
    for link, target in links.items():
        (tmp_path / link).symlink_to(tmp_path / target)
    return tmp_path


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit missing.csv --out new", "missing.csv"),
        ("fit empty.csv --out new", "empty.csv: it is empty"),
        ("fit text.csv --out new", "row 3"),
        ("fit tiny.csv --out new", "tiny.csv: Too little data"),
        ("fit tiny.csv --out new --id-col nope", "nope"),
        ("fit walk.csv --out new --features nope", "nope"),
        ("fit walk.csv --out new --horizon soon", "'soon' is no duration"),
        ("fit walk.csv --out tiny.csv", "new or empty directory"),
        ("fit walk.csv --out unfinished", "holds a wfb-run"),
        ("predict damaged walk.csv --out f.csv", "damaged is damaged"),
        ("predict nothing walk.csv --out f.csv", "nothing holds no"),
        ("predict model --out f.csv", "model is a model"),
        ("predict walk.csv model --out f.csv", "model is a model"),
        ("predict walk.csv", "--out forecast.csv"),
        ("predict model walk.csv --out f.csv --horizons 99", "beyond the 4.8 s"),
        ("predict model walk.csv --out f.csv --coord-cols x", "Check --coord-cols"),
        ("predict model ships.csv --out f.csv", "are in degrees"),
        ("predict ships.csv --out f.csv --at teatime", "neither a number nor a date"),
        ("predict ships.csv --out f.csv --plot f.bmp", ".png, .svg, .pdf, .gif"),
        ("predict ships.csv --out f.csv --plot f.png --tracks 9", "'9': it has no forecast"),
        ("predict ships.csv --out f.csv --tracks 1", "Add --plot"),
        ("predict model walk.csv --fit --out f.csv", "Omit either"),
        ("predict walk.csv --fit --backtest --out f.csv", "would learn from the rows"),
        ("predict walk.csv --fit --zones tiny.csv --out f.csv", "tiny.csv"),
        ("predict walk.csv --zones tiny.csv --out tiny.csv", "overwrite the input"),
        ("predict ships.csv --zones tiny.csv --out f.gpkg", "Arrivals have no coordinates"),
        ("fit walk.csv --out new --plot f.gif", ".png, .svg, .pdf."),
        ("evaluate ships.csv --by nope", "nope"),
        ("convert tiny.csv --out f.xlsx", ".csv, .tsv, .parquet"),
        ("convert tiny.csv --out f.gpkg", "Cannot write f.gpkg"),
        ("predict walk.csv --out walk.csv", "overwrite the input"),
        ("predict walk.csv --out=~/walk.csv", "overwrite the input"),
        ("predict walk.csv --out new/../walk.csv", "overwrite the input"),
        ("convert walk.csv --out link.csv", "overwrite the input"),
        ("evaluate walk.csv --plot link.png", "overwrite the input"),
        ("predict model data --out data/a.csv", "part of the input directory data"),
        ("predict model data --out data/new/forecast.csv", "part of the input directory data"),
        ("convert data --out alias/all.csv", "part of the input directory data"),
        ("convert data --out kept.csv", "part of the input directory data"),
        ("predict data --plot data/f.png", "part of the input directory data"),
        ("fit data --out data/model", "part of the input directory data"),
        ("evaluate model walk.csv --out model/b.csv", "part of the input directory model"),
    ],
)
def test_it_is_refused_and_no_file_changes(run, directory, line, message):
    def read_contents():
        return {path: path.is_file() and path.read_bytes() for path in directory.rglob("*")}

    before, last = read_contents(), run(line, status=2).splitlines()[-1]
    assert last.startswith("error: ") and message in last
    assert read_contents() == before


def test_a_forecast_beside_the_tracks_is_not_read_as_tracks(run, directory):
    run("predict model data --out forecast.csv")
    first = shutil.move("forecast.csv", "data")
    assert "skipped (forecast.csv)" in run("predict model data --out forecast.csv")
    assert Path("forecast.csv").read_text() == Path(first).read_text()


def test_a_read_only_directory_is_refused_before_the_file_is_read(run, ships, monkeypatch):
    def raise_read_only(dir):  # permissions alone would not stop root
        raise OSError(errno.EROFS, "Read-only file system")

    monkeypatch.setattr(tempfile, "TemporaryFile", raise_read_only)
    (line,) = run("fit ships.csv --out model", status=1).splitlines()
    assert "Read-only" in line


@pytest.mark.parametrize("command", ["simulate", "convert", "fit", "predict", "evaluate", "run"])
def test_help_has_an_example_and_imports_nothing_heavy(command):
    line = [sys.executable, "-X", "importtime", "-m", "wfb_jax.cli.main", command, "--help"]
    result = subprocess.run(line, capture_output=True, text=True, check=True)
    assert f"example: wfb {command}" in result.stdout and "numpy" not in result.stderr
