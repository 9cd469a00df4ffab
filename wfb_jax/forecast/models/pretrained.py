"""The pretrained model: one network that forecasts any track in that track's own units."""

import dataclasses
import functools
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from wfb_jax import storage
from wfb_jax.errors import WfbError
from wfb_jax.forecast.models.interface import ForecastQuery, Forecasts, Predictor, Selection
from wfb_jax.forecast.models.planes import BOX_AXES, PlanarForecaster
from wfb_jax.forecast.network import execution, forward
from wfb_jax.forecast.windows.history import RECENT_ROW_COUNT, select_history_rows
from wfb_jax.forecast.windows.offsets import compute_offsets, count_ground_coords
from wfb_jax.forecast.windows.prior_scale import estimate_prior_scales

WEIGHTS_PATH = Path(__file__).parents[1] / "pretrained.safetensors"
NETWORK_VERSION = 2  # of the stored weights; those of release 0.2.0 have no such key
MIN_COMPILED_ORIGINS = 100_000  # for fewer, compiling takes longer than it saves


@dataclasses.dataclass(frozen=True)
class PretrainedModel:
    """Implements `Model`, with the parameters of `network.forward` as NumPy arrays."""

    params: forward.Params

    horizon = kalman = None
    history = RECENT_ROW_COUNT
    mode_count = forward.MODE_COUNT
    feature_names = ()

    @property
    def parameter_count(self) -> int:
        return sum(array.size for array in jax.tree.leaves(self.params))

    def create_predictor(self, query: ForecastQuery) -> Predictor:
        tracks, ground_count = query.tracks, count_ground_coords(query.tracks)
        run_network = functools.partial(execution.run_with_numpy, self.params)
        if len(query.origins.rows) >= (1 if query.is_live else MIN_COMPILED_ORIGINS):
            run_network = functools.partial(execution.run_compiled, self._device_params)
        # This takes a pass over all rows, so it runs once, and only if some origin needs it.
        prior_scales, lock = list[np.ndarray](), threading.Lock()

        def get_prior_scales() -> np.ndarray:
            with lock:
                if not prior_scales:
                    prior_scales.append(estimate_prior_scales(tracks, query.origins))
            return prior_scales[0]

        def predict(
            chunk: Selection, horizons: np.ndarray, levels: Sequence[float], with_modes: bool
        ) -> Forecasts:
            origins = query.origins.select(chunk)
            rows = select_history_rows(tracks, origins, query.window_lags)
            times = tracks.t[rows] - tracks.t[origins.rows, None]
            offsets = compute_offsets(tracks, origins.rows, rows)
            priors = np.ones((len(rows), 2))
            if (has_no_scale := ~offsets[..., :ground_count].any(axis=(1, 2))).any():
                priors[has_no_scale] = get_prior_scales()[chunk][has_no_scale]
            if not query.boxes:
                return PlanarForecaster(run_network, times, priors, levels).forecast_points(
                    offsets, horizons, ground_count=ground_count, with_modes=with_modes
                )
            # A box that never moved has a scale all the same: its size in its observed time.
            sizes = tracks.pos[origins.rows] @ BOX_AXES[:, 2:]
            is_parked = has_no_scale & (times[:, 0] < 0) & sizes.any(axis=1)
            priors[is_parked, 0] = np.hypot(*sizes[is_parked].T) / -times[is_parked, 0]
            return PlanarForecaster(run_network, times, priors, levels).forecast_boxes(
                offsets, horizons, sizes=sizes, with_modes=with_modes
            )

        return predict

    def create_scene_trial(self, scene: str | None) -> None:
        return None

    def check_features(self, extras: Mapping[str, np.ndarray]) -> None:
        """The model reads no features."""

    def to_stored(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Returns JSON settings and arrays, for `storage`."""
        return {"network_version": NETWORK_VERSION}, {"params": self.params}

    @classmethod
    def from_stored(cls, settings: dict[str, Any], arrays: dict[str, Any]) -> "PretrainedModel":
        return cls(arrays["params"])

    @functools.cached_property
    def _device_params(self) -> forward.Params:
        return jax.device_put(self.params)


def load_pretrained_model(path: Path | None = None) -> PretrainedModel:
    """Returns the packaged model, or one that `wfb run pretrain` wrote to `path`."""
    if path is None:
        return _load_packaged_model()
    settings, arrays = storage.read_arrays(path)
    if "architecture" in settings:
        raise WfbError(
            f"{path} holds weights for the network of release 0.2.0, which has been replaced. "
            "Run `wfb run pretrain` again, or omit `weights`."
        )
    if settings.get("network_version") != NETWORK_VERSION:
        raise WfbError(f"{path} holds no pretrained weights. For a model, use Forecaster.load.")
    return PretrainedModel.from_stored(settings, arrays)


@functools.cache
def _load_packaged_model() -> PretrainedModel:
    return load_pretrained_model(WEIGHTS_PATH)
