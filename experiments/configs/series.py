"""SeriesForecaster on real series, thinned and whole. About 5 CPU minutes with the peers.

wfb run series
"""

from ml_collections import ConfigDict

from experiments.configs import default


def get_config() -> ConfigDict:
    config = default.get_benchmark_config("series")
    with config.unlocked():
        config.datasets = ""  # comma-separated; empty for all
        config.kept_fraction = 0.3  # of the rows of a thinned series; each seed draws other rows
        config.origin_count = 300
        config.peer_origin_count = 40  # of those origins; the peers run on the first seed only
    return config.lock()
