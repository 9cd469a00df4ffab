"""The interface between the forecasting path and a model: a query in, forecasts out."""

import dataclasses
import enum
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

from wfb_jax.baselines import KalmanFilter
from wfb_jax.forecast.windows.history import WINDOW_LAGS
from wfb_jax.forecast.windows.origins import Origins
from wfb_jax.tracks.table import Tracks


class Note(enum.IntFlag):
    """The conditions that the `note` column reports."""

    SKIPPED_FIX = 1
    ONE_ROW = 2
    BEYOND_HORIZON = 4
    FELL_BACK = 8


_NOTE_PHRASES = {
    Note.SKIPPED_FIX: "skipped a fix",
    Note.ONE_ROW: "one row",
    Note.BEYOND_HORIZON: "beyond the fitted horizon",
    Note.FELL_BACK: "fell back to the pretrained model",
}
# Indexed by the bitwise OR of a forecast's flags.
NOTE_TEXTS = [
    "; ".join(_NOTE_PHRASES[note] for note in Note(flags)) for flags in range(2 ** len(Note))
]


@dataclasses.dataclass(frozen=True)
class ForecastQuery:
    """The origins to forecast from, and the tracks that they refer to.

    Attributes:
      boxes: whether the coordinates are the corners of boxes.
      scene: the user's `scene` argument.
      window_lags: the lags in `tracks` of the rows of the pretrained model's window. Only a stream
        sets them, because its tracks omit the rows between those of the window.
      is_live: whether a stream asks. Its queries repeat, so compilation pays even for small ones.
    """

    tracks: Tracks
    origins: Origins
    boxes: bool = False
    scene: str | None = None
    window_lags: np.ndarray = dataclasses.field(default_factory=WINDOW_LAGS.copy)
    is_live: bool = False


class Forecasts(NamedTuple):
    """Float64 offsets from each origin's latest row, in the tracks' unit (metres for degrees)."""

    offsets: np.ndarray  # [origins, horizons, coords]
    radii: np.ndarray  # [origins, horizons, levels]
    notes: np.ndarray  # [origins, horizons] uint8 flags of `Note`
    mode_offsets: Any = None  # [origins, modes, horizons, coords], most probable first
    mode_probabilities: Any = None  # [origins, modes]
    inlier_probabilities: Any = None  # [origins, window rows], for the rows at `WINDOW_LAGS`

    def get_modes(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns the modes and their probabilities; without any, `offsets` as the only mode."""
        if self.mode_offsets is None:
            return self.offsets[:, None], np.ones((len(self.offsets), 1))
        return self.mode_offsets, self.mode_probabilities


Selection = slice | np.ndarray  # of a query's origins
# Takes a selection of the origins, their [origins, horizons] times after the latest row, the
# levels in percent, and whether to compute modes. It may be called from several threads.
Predictor = Callable[[Selection, np.ndarray, Sequence[float], bool], Forecasts]


@runtime_checkable
class SceneTrial(Protocol):
    """Decides from the rows of a stream whether they lie in the scene of a fit."""

    def add_rows(
        self, ids: list, times: np.ndarray, positions: np.ndarray, extras: dict[str, np.ndarray]
    ) -> None: ...

    def select_scene(self, time: float) -> str | None:
        """Returns the value of `ForecastQuery.scene` for origins at `time`."""


@runtime_checkable
class Model(Protocol):
    """What the Forecaster, a backtest and a stream need from a model."""

    @property
    def horizon(self) -> float | None:
        """The longest horizon, or None without a limit."""

    @property
    def history(self) -> int:
        """The number of consecutive latest rows that the model reads."""

    @property
    def mode_count(self) -> int: ...

    @property
    def parameter_count(self) -> int: ...

    @property
    def feature_names(self) -> Sequence[str]:
        """The extra columns that the model reads."""

    @property
    def kalman(self) -> KalmanFilter | None:
        """The baseline tuned on the training data, or None without a fit."""

    def create_predictor(self, query: ForecastQuery) -> Predictor:
        """Does the work that involves all tracks, and returns the function for the rest."""

    def create_scene_trial(self, scene: str | None) -> SceneTrial | None:
        """Returns a trial for a new stream, or None if `scene` needs none."""

    def check_features(self, extras: Mapping[str, np.ndarray]) -> None:
        """Raises `WfbError` for feature values that a forecast could not encode."""
