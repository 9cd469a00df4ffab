"""Mortality in the PhysioNet 2012 challenge."""

import importlib.util

from wfb_jax.errors import WfbError

if importlib.util.find_spec("sklearn") is None:
    raise WfbError("physionet needs the extra `benchmarks`. Run: pip install 'wfb-jax[benchmarks]'")
