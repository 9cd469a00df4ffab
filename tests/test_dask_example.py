"""The example in docs/dask.md gives the same rows as a single process."""

import re
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import wfb_jax as wfb

PAGE = Path(__file__).parents[1] / "docs" / "dask.md"


@pytest.mark.slow
def test_a_local_cluster_gives_the_same_rows_as_one_process(tmp_path):
    pytest.importorskip("distributed", reason="the Dask example needs the extra dask")
    for block in re.findall(r"```python\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL):
        (tmp_path / "example.py").write_text(block, encoding="utf-8")
        subprocess.run([sys.executable, "example.py"], cwd=tmp_path, check=True)

    assert len(list((tmp_path / "forecasts").iterdir())) > 1
    tracks = pd.read_parquet(tmp_path / "partitions")
    expected = wfb.Forecaster.load(tmp_path / "model").predict(tracks, [1, 2, 5], level=90)
    actual, expected = (
        table.astype({"note": str}).sort_values(["source", "agent_id", "t"], ignore_index=True)
        for table in (pd.read_parquet(tmp_path / "forecasts"), expected)
    )
    pd.testing.assert_frame_equal(actual, expected, check_dtype=False, atol=1e-4)
