import pytest

import wfb_jax as wfb
from wfb_jax.series.simulation import simulate_tide


@pytest.fixture(scope="package")
def tide():
    return simulate_tide()


@pytest.fixture(scope="package")
def tide_model(tide):
    """Fitted on the first 800 rows."""
    return wfb.SeriesForecaster().fit(tide[:800], value_cols=("height",))
