import os
import subprocess
import sys

CHECK = """
import sys
from wfb_jax.cli.main import main
assert main(["run", "quickstart", "--help"]) == 0
assert main(["run", "quickstart", "--config.nope=1"]) == 2
import data_prep.catalog, experiments.flags
"""


def test_run_finds_its_own_directories_beside_a_users_modules_of_the_same_names(tmp_path):
    (tmp_path / "experiments").mkdir()
    for name in ("experiments/__init__.py", "data_prep.py"):
        (tmp_path / name).write_text("raise SystemExit('The wrong module')")
    path = os.pathsep.join([str(tmp_path), *sys.path])
    done = subprocess.run(
        [sys.executable, "-c", CHECK],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": path},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0 and "--config.num_seeds" in done.stdout, done.stderr
