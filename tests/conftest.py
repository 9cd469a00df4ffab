import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings
from jaxtyping import install_import_hook

# One cache for the workers and the commands that they start, and never the user's own.
if "PYTEST_XDIST_WORKER" not in os.environ:
    _cache = tempfile.TemporaryDirectory(prefix="wfb-tests-")
    os.environ["WFB_CACHE_DIR"] = _cache.name
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", f"{_cache.name}/compiled")
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.2"
os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"

import jax

jax.config.update("jax_numpy_rank_promotion", "raise")  # silent broadcasting is an error
install_import_hook(
    ["wfb_jax", "data_prep", "experiments"],
    "beartype.beartype(conf=beartype.BeartypeConf(is_pep484_tower=True))",
)
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=25)
settings.load_profile("seeded")


@pytest.fixture
def real_data() -> Path:
    if not os.environ.get("WFB_DATA_DIR"):
        pytest.skip("WFB_DATA_DIR is unset, so the real files are absent")
    return Path(os.environ["WFB_DATA_DIR"])


@pytest.fixture
def quick_compilation():
    """For tests of tiny arrays, whose time would go to optimising machine code."""
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)
