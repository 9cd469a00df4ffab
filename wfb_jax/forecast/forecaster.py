"""`Forecaster`, the public class. It holds a model, reads the user's tables, and delegates."""

import functools
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from wfb_jax import storage
from wfb_jax.errors import WfbError
from wfb_jax.forecast.arguments import (
    Levels,
    parse_integer,
    parse_levels,
    parse_names,
    parse_positive_duration,
)
from wfb_jax.forecast.evaluation.backtest import LABEL_COLUMNS, create_backtest
from wfb_jax.forecast.fitted.design import Design
from wfb_jax.forecast.fitted.model import FittedModel
from wfb_jax.forecast.models.interface import Model
from wfb_jax.forecast.models.pretrained import PretrainedModel, load_pretrained_model
from wfb_jax.forecast.network.export import forecast_track
from wfb_jax.forecast.reading import TrackInput, override_options, read_fit_inputs, read_track_input
from wfb_jax.forecast.serialization import stored
from wfb_jax.forecast.stream import Stream
from wfb_jax.forecast.tables import predict_table
from wfb_jax.forecast.windows.horizons import compute_default_horizons, resolve_horizon
from wfb_jax.forecast.windows.selection import select_origins
from wfb_jax.io.options import NO_OPTIONS, ReadOptions
from wfb_jax.io.read import ReadResult
from wfb_jax.io.schema import Schema

MAX_HISTORY, MAX_MODES = 256, 256
MAX_EVALUATED_ORIGINS = 2**20  # `evaluate` takes an even sample of more


class Forecaster:
    """Forecasts irregularly sampled tracks. `Forecaster.pretrained()` needs no fit.

    Horizons are seconds or durations such as "10min". Beside a numeric time column, plain numbers
    are in that column's unit.

    Args:
      horizon: the longest horizon to fit for.
      history: how many recent rows of a track a fit reads. Both default to what suits the data.
      modes: how many futures `predict_modes` gives.
      seed: for the choice of validation tracks and for training.
      design: the sizes and components of the fitted network.

    Attributes:
      description: the schema of the data that the model was fitted on.
      validation: after `fit`, the table of `evaluate` on the validation data.
      untidy: after `fit`, how many rows were left out, merged or sorted, by reason.
      notes: any JSON values of your own. They are saved with the model.
    """

    def __init__(
        self,
        horizon: Any = None,
        history: int | None = None,
        modes: int = 1,
        seed: int = 0,
        design: Design | None = None,
    ):
        self.horizon = parse_positive_duration("horizon", horizon)
        if history is not None:
            history = parse_integer("history", history, minimum=2, maximum=MAX_HISTORY)
        self.history = history
        self.modes = parse_integer("modes", modes, minimum=1, maximum=MAX_MODES)
        self.seed = parse_integer("seed", seed, minimum=0, maximum=2**31 - 1)
        self.design = design or Design()
        self.description: Schema | None = None
        self.validation = pd.DataFrame()
        self.untidy: dict[str, int] = {}
        self.notes: dict[str, Any] = {}
        # As given, so that a second fit derives its own defaults.
        self._requested_horizon, self._requested_history = horizon, history
        self._requested_modes = self.modes
        self._read_options = NO_OPTIONS  # the columns that `pretrained` was given
        self._model: Model | None = None

    @classmethod
    def pretrained(
        cls,
        id_col: str | None = None,
        time_col: str | None = None,
        coord_cols: Sequence[str] | None = None,
        *,
        source_col: str | None = None,
        weights: str | os.PathLike | None = None,
    ) -> "Forecaster":
        """Returns the model that ships with the package. It takes any unit, rate and horizon.

        It was trained on simulated tracks alone. Columns are found by their usual names, unless
        they are named here. `weights` is a file of your own from `wfb run pretrain`.
        """
        model = load_pretrained_model(None if weights is None else Path(weights).expanduser())
        self = cls()
        self._set_model(model)
        self._read_options = ReadOptions(
            id_col=id_col, time_col=time_col, coord_cols=coord_cols, source_col=source_col
        )
        return self

    def fit(
        self,
        tracks: TrackInput,
        id_col: str | None = None,
        time_col: str | None = None,
        coord_cols: Sequence[str] | None = None,
        *,
        source_col: str | None = None,
        feature_cols: Sequence[str] = (),
        course_col: str | None = None,
        validation: pd.DataFrame | None = None,
        origins: pd.DataFrame | None = None,
        until: Any = None,
        progress: bool = False,
    ) -> "Forecaster":
        """Learns from `tracks`, and leaves the pretrained model where held-out data shows a gain.

        Columns default to `agent_id`, `t`, and `x` and `y` or else longitude and latitude.

        Args:
          feature_cols: other columns of numbers or categories. Only the latest known row counts.
          course_col: a column of compass degrees.
          validation: tracks to choose and calibrate on. By default a fifth is held out.
          origins: learn and validate only from these moments, and not from every row.
          until: a moment, as for `at`. Later rows are not learned from.
          progress: show a progress bar in a terminal or a notebook.
        """
        from wfb_jax.forecast.fitting import fit  # a forecast need not wait for Optax's import

        features = parse_names(feature_cols)
        options = override_options(self._read_options, id_col=id_col, time_col=time_col)
        options = override_options(options, coord_cols=coord_cols, source_col=source_col)
        reading, held_out, schema = read_fit_inputs(
            tracks, validation, options, features + parse_names(course_col)
        )
        model = self._model or load_pretrained_model()
        pretrained: Any = model.components.pretrained if isinstance(model, FittedModel) else model
        fit_options = fit.FitOptions(
            design=self.design,
            horizon=parse_positive_duration(
                "horizon", self._requested_horizon, reading.time_format
            ),
            history=self._requested_history,
            modes=self._requested_modes,
            features=features,
            course=course_col,
            seed=self.seed,
        )
        result = fit.fit_model(
            pretrained,
            reading,
            fit_options,
            validation=held_out,
            origins=origins,
            until=until,
            progress=progress,
        )
        self._set_model(result.model)
        self.description, self.validation = schema, result.validation
        self.untidy = reading.row_counts | result.row_counts
        return self

    def predict(
        self,
        tracks: TrackInput,
        horizons: Any = None,
        level: Levels = None,
        origins: pd.DataFrame | None = None,
        *,
        at: Any = None,
        max_silence: Any = None,
        scene: str | None = None,
    ) -> pd.DataFrame:
        """Returns a row for each track and horizon: source, agent_id, t, horizon, the coordinates.

        `t` is the time of the forecast, and `last_seen` that of the last known row. `note` says if
        a forecast skipped a fix, had one row, or fell back to the pretrained model.
        `attrs["left_out"]` counts the tracks that got no forecast, by reason.

        Args:
          horizons: after the origin; or a row of them for each origin. By default, round ones.
          level: percentages, each of which adds a column such as `radius_90`.
          origins: a table of (source, agent_id, t) to forecast from, with only the rows known
            by then. By default, each track's last row.
          at: one moment to forecast every live track for, with only the rows known by then.
          max_silence: how long a live track may be silent; by default, 30 of its own intervals.
          scene: "new" or "same" as in training, or the name of a trained source.
        """
        model, reading, levels = self._get_model(), self._read_tracks(tracks), parse_levels(level)
        selection = select_origins(reading, model, origins, at, max_silence)
        if horizons is None and at is None:
            horizons = self.default_horizons(reading)
        return predict_table(model, reading, selection, horizons, scene, levels=levels)

    def predict_modes(
        self,
        tracks: TrackInput,
        horizons: Any = None,
        origins: pd.DataFrame | None = None,
        *,
        at: Any = None,
        max_silence: Any = None,
        scene: str | None = None,
    ) -> pd.DataFrame:
        """As `predict`, with a row for each `mode`, most probable first, and its `probability`."""
        model, reading = self._get_model(), self._read_tracks(tracks)
        selection = select_origins(reading, model, origins, at, max_silence)
        if horizons is None and at is None:
            horizons = self.default_horizons(reading)
        return predict_table(model, reading, selection, horizons, scene, with_modes=True)

    def predict_arrivals(
        self,
        tracks: TrackInput,
        zones: Any,
        horizon: Any = None,
        origins: pd.DataFrame | None = None,
        *,
        at: Any = None,
        max_silence: Any = None,
        scene: str | None = None,
    ) -> pd.DataFrame:
        """Returns a row for each origin and each zone that it may enter within `horizon`.

        The columns are source, agent_id, origin, zone, probability, time_to_arrival and
        arrival_time. The probabilities come from the modes, so fit with several, such as 16.

        Args:
          zones: a table, or the path of one, with `zone`, the tracks' coordinates and `radius`.
          horizon: defaults to the fitted horizon, or to the pretrained model's last default one.
        """
        from wfb_jax.forecast import arrivals  # other forecasts need not import SciPy
        from wfb_jax.forecast.zones import load_zones

        model, reading = self._get_model(), self._read_tracks(tracks)
        zones = load_zones(zones, reading)
        horizon = resolve_horizon(horizon, reading.tracks, reading.time_format, model.horizon)
        selection = select_origins(reading, model, origins, at, max_silence)
        return arrivals.predict_arrivals(model, reading, selection, zones, horizon, scene)

    def backtest(
        self,
        tracks: TrackInput,
        origins: pd.DataFrame | None = None,
        level: Levels = 90,
        *,
        horizon: Any = None,
        scene: str | None = None,
        keep: Sequence[str] = (),
        miss_distance: float | None = None,
        min_rows: int = 1,
    ) -> pd.DataFrame:
        """Returns a row for each origin and later row: the forecast, truth, error and radius.

        It forecasts from every row, or from `origins`. Where more than twelve rows follow within
        the horizon, it takes the next one and eleven that are spread over the rest.

        Args:
          keep: columns of `tracks` to copy from each origin's row.
          miss_distance: the final error of the best mode above which it counts as a miss.
          min_rows: the number of rows that a track must have by an origin.
        """
        keep = parse_names(keep)
        return create_backtest(
            self._get_model(),
            self._read_tracks(tracks, keep),
            origins,
            horizon=horizon,
            scene=scene,
            min_rows=min_rows,
            levels=parse_levels(level),
            keep=keep,
            miss_distance=miss_distance,
        ).build_table()

    def evaluate(
        self,
        tracks: TrackInput,
        origins: pd.DataFrame | None = None,
        level: Levels = (80, 90),
        *,
        horizon: Any = None,
        scene: str | None = None,
        by: str | None = None,
        miss_distance: float | None = None,
        min_rows: int | None = None,
    ) -> pd.DataFrame:
        """Returns the means of `backtest` by band of horizons or `by` any column. "all" is the ADE.

        Args:
          min_rows: by default 2, since constant velocity is undefined for one row; with
            `origins`, 1.
        """
        is_user_column = by in getattr(tracks, "columns", ()) and by not in LABEL_COLUMNS
        reading = self._read_tracks(tracks, [by] if by and is_user_column else [], must_exist=False)
        if not len(reading.tracks.t):
            raise WfbError("Nothing to evaluate: the table has no rows.")
        if min_rows is None:
            min_rows = 2 if origins is None else 1
        return create_backtest(
            self._get_model(),
            reading,
            origins,
            horizon=horizon,
            scene=scene,
            min_rows=min_rows,
            max_origins=MAX_EVALUATED_ORIGINS,
            levels=parse_levels(level),
            keep=[by] if by and by in reading.tracks.extras else [],  # a coordinate is no extra
            miss_distance=miss_distance,
        ).summarize(by)

    def stream(
        self,
        *,
        coord_cols: Sequence[str] | None = None,
        boxes: bool = False,
        max_silence: Any = None,
        scene: str | None = None,
    ) -> Stream:
        """Returns a live feed of one source, which gives what `predict(at=…)` gives on its rows.

        Args:
          coord_cols: the names of the columns of the positions, such as ("lon", "lat") for
            degrees. By default, those of the fit.
          boxes: for the pretrained model, whether positions are the four corners of boxes.
        """
        default_names = None if self.description else self._read_options.coord_cols
        names = parse_names(coord_cols or default_names)
        max_silence = parse_positive_duration("max_silence", max_silence)
        return Stream(self._get_model(), self.description, names, boxes, max_silence, scene)

    def default_horizons(self, tracks: TrackInput) -> np.ndarray:
        """Returns the horizons that `predict` uses without `horizons`."""
        reading = self._read_tracks(tracks)
        return compute_default_horizons(reading.tracks, reading.time_format, self.horizon)

    def get_track_function(self) -> Callable:
        """Returns the pretrained model as a pure JAX function of one planar track.

        It is `network.export.forecast_track` with this model's parameters, and works under
        `jax.jit`, `jax.vmap` and `jax.export`.
        """
        if not isinstance(model := self._get_model(), PretrainedModel):
            raise WfbError("Only a pretrained model is a function of one track; a fit is not.")
        return functools.partial(forecast_track, model.params)

    @property
    def parameters(self) -> int:
        """The number of parameters that the fit trained, or that the pretrained network has."""
        return self._get_model().parameter_count

    @staticmethod
    def check_path(path: str | os.PathLike) -> None:
        """Refuses, before a long fit, a path that `save` would refuse after it."""
        storage.check_output_directory(Path(path).expanduser(), stored.FORMAT)

    def save(self, path: str | os.PathLike) -> None:
        """Writes the model to a directory. An earlier model there is replaced atomically."""
        model: Any = self._get_model()
        state = stored.StoredForecaster(
            model, self.description, self._read_options, self.seed, self.validation, self.notes
        )
        stored.save_forecaster(Path(path).expanduser(), state)

    @classmethod
    def load(cls, path: str | os.PathLike) -> "Forecaster":
        """Returns the model that `save` wrote, in this release or an earlier one."""
        state = stored.load_forecaster(Path(path).expanduser())
        model, self = state.model, cls(seed=state.seed)
        if isinstance(model, FittedModel):
            history = model.history if model.components.limits_history else None
            design = model.components.input_spec.design
            self = cls(model.horizon, history, model.mode_count, state.seed, design)
        self._set_model(model)
        self.description, self._read_options = state.schema, state.read_options
        self.validation, self.notes = state.validation, state.notes
        return self

    def _set_model(self, model: Model) -> None:
        self._model, self.horizon, self.history = model, model.horizon, model.history
        self.modes = model.mode_count

    def _get_model(self) -> Model:
        if self._model is None:
            raise WfbError(
                "This Forecaster is not fitted. Call `fit`, or use `Forecaster.load` or "
                "`Forecaster.pretrained`."
            )
        return self._model

    def _read_tracks(
        self, tracks: TrackInput, keep: Sequence[str] = (), *, must_exist: bool = True
    ) -> ReadResult:
        """Reads `tracks` as the fit's table was read, with the extra columns `keep`."""
        required = (*self._get_model().feature_names, *(keep if must_exist else ()))
        options = self._read_options if self.description is None else NO_OPTIONS
        options = override_options(options, keep_cols=keep or None)
        return read_track_input(tracks, options, self.description, required_columns=required)
