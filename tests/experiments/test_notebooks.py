import runpy
from pathlib import Path

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("quick_compilation")]

NOTEBOOKS = Path(__file__).parents[2] / "experiments" / "notebooks"


@pytest.mark.parametrize(
    ("name", "expected_text"),
    [("own_model", "NNX: error"), ("memory", "NNX: error"), ("clinical", "Test AUROC")],
)
def test_a_layer_notebook_learns_as_a_script(name, expected_text, capsys):
    runpy.run_path(str(NOTEBOOKS / f"{name}.py"))  # each notebook asserts its own accuracy
    assert expected_text in capsys.readouterr().out


def test_the_parameter_notebook_shows_figures_in_jupyter(tmp_path):
    reason = "the `notebooks` extra is not installed"
    jupytext = pytest.importorskip("jupytext", reason=reason)
    nbclient = pytest.importorskip("nbclient", reason=reason)
    notebook = jupytext.read(NOTEBOOKS / "parameters.py")
    nbclient.execute(notebook, cwd=tmp_path, kernel_name="python3", timeout=240)
    assert "image/png" in str([cell.get("outputs") for cell in notebook.cells])
