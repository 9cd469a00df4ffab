"""Forecast errors. Equation numbers are the paper's."""

from typing import Any

import numpy as np
from jaxtyping import Float

Trajectories = Float[np.ndarray, "windows steps coords"]


def compute_distance(forecast: Any, truth: Any) -> Any:
    """Returns Euclidean distances: [..., coords] to [...], in NumPy or JAX."""
    return ((forecast - truth) ** 2).sum(axis=-1) ** 0.5


def compute_errors(forecast: Trajectories, truth: Trajectories) -> dict[str, float]:
    """Returns ADE (33), FDE (34), and MSE and RMSE per coordinate, in float64.

    >>> compute_errors(np.zeros((1, 2, 2)), np.array([[[0.0, 1.0], [3.0, 4.0]]]))["ade"]
    3.0
    """
    errors = compute_distance(forecast.astype(np.float64), truth)
    mse = float(np.mean(errors**2)) / truth.shape[-1]
    return {
        "ade": float(errors.mean()),
        "fde": float(errors[:, -1].mean()),
        "mse": mse,
        "rmse": mse**0.5,
    }


def compute_best_mode_errors(
    modes: Float[np.ndarray, "windows modes steps coords"], truth: Trajectories
) -> dict[str, float]:
    """Returns ADE and FDE of each window's best mode, chosen separately for the two."""
    errors = compute_distance(modes, truth[:, None])
    ade, fde = errors.mean(axis=2).min(axis=1), errors[:, :, -1].min(axis=1)
    return {"ade": float(ade.mean()), "fde": float(fde.mean())}


def compute_norms(vectors: Float[np.ndarray, "*any coords"]) -> Float[np.ndarray, "*any"]:
    """Returns Euclidean norms. Python's `sum` is faster than NumPy's over a short last axis."""
    return np.sqrt(sum(np.square(vectors, dtype=np.float64).T)).T
