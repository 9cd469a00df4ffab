"""The baselines and peers of the benchmark `series`. Each forecasts the rows of a backtest."""

import functools
import importlib.util
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

CHRONOS_CONTEXT = 2048  # grid steps; the limit of Chronos-Bolt
CHRONOS_MODELS = {
    "chronos_bolt_small": "amazon/chronos-bolt-small",
    "chronos_2": "amazon/chronos-2",
}
RESIDUAL_STEPS = 24  # over which UTide's recent residual is averaged


class GridProblem(NamedTuple):
    """Origins and targets are indices into `grid`. The training rows end at the first origin."""

    grid: pd.Series  # indexed by regular times; NaN where a row is missing or was removed
    season: int
    latitude: float | None  # of a tide gauge
    origins: np.ndarray
    targets: np.ndarray


def predict_last_value(problem: GridProblem) -> np.ndarray:
    return problem.grid.to_numpy()[problem.origins]


def predict_seasonal_naive(problem: GridProblem) -> np.ndarray:
    """The latest value known at the origin that lies whole seasons before the target."""
    phases = np.arange(len(problem.grid)) % problem.season
    filled = problem.grid.groupby(phases).ffill().to_numpy()
    rows = problem.origins - (problem.origins - problem.targets) % problem.season
    return np.where((rows < 0) | np.isnan(filled[rows]), predict_last_value(problem), filled[rows])


def predict_utide(problem: GridProblem, *, add_residual: bool) -> np.ndarray:
    """Harmonic analysis of the training rows, optionally plus the mean of its recent residuals."""
    import utide

    grid, training = problem.grid, problem.grid.iloc[: problem.origins.min() + 1]
    options = {"lat": problem.latitude, "trend": False, "conf_int": "none", "verbose": False}
    solution = utide.solve(training.index, training.to_numpy(), **options)
    tide = utide.reconstruct(grid.index, solution, min_SNR=0, min_PE=0, verbose=False).h
    residuals = (grid - tide).rolling(RESIDUAL_STEPS, min_periods=1).mean()
    return tide[problem.targets] + add_residual * residuals.to_numpy()[problem.origins]


def predict_chronos(problem: GridProblem, *, model_name: str, interpolate: bool) -> np.ndarray:
    """The median, from a context whose gaps are masked or linearly interpolated."""
    import torch

    origins, origin_indices = np.unique(problem.origins, return_inverse=True)
    # Every origin is an observed row, so interpolation uses no row after it.
    values = (problem.grid.interpolate() if interpolate else problem.grid).to_numpy(np.float32)
    contexts = [torch.tensor(values[: origin + 1][-CHRONOS_CONTEXT:]) for origin in origins]
    steps = problem.targets - problem.origins
    quantiles = load_chronos(model_name).predict_quantiles(
        contexts, prediction_length=int(steps.max()), quantile_levels=[0.5]
    )[0]
    return np.array([x.numpy().ravel() for x in quantiles])[origin_indices, steps - 1]


@functools.cache
def load_chronos(model_name: str) -> Any:
    from chronos import BaseChronosPipeline

    return BaseChronosPipeline.from_pretrained(model_name)


BASELINES = {"last_value": predict_last_value, "seasonal_naive": predict_seasonal_naive}
PEERS: dict[str, Callable[[GridProblem], np.ndarray]] = {
    "utide": functools.partial(predict_utide, add_residual=False),
    "utide_residual": functools.partial(predict_utide, add_residual=True),
    **{
        name + suffix: functools.partial(
            predict_chronos, model_name=model, interpolate=bool(suffix)
        )
        for name, model in CHRONOS_MODELS.items()
        for suffix in ("", "_interpolated")
    },
}


def is_installed(peer: str) -> bool:
    return importlib.util.find_spec(peer.partition("_")[0]) is not None
