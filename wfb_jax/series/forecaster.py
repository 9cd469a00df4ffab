"""`SeriesForecaster`: wide tables of series in, tables of forecasts out."""

import dataclasses
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from wfb_jax import storage
from wfb_jax.core.kalman_filter import KernelParams
from wfb_jax.errors import WfbError, check_choice
from wfb_jax.forecast import arguments
from wfb_jax.forecast.windows.horizons import DEFAULT_HORIZON_COUNT, list_multiples, round_step_up
from wfb_jax.io.options import ReadOptions
from wfb_jax.series import column_model, evaluation
from wfb_jax.series.column_model import ColumnModel
from wfb_jax.series.table import SeriesTable, TableSource, read_series_table, select_origins

FORMAT = "wfb-series-forecaster"
MIN_INTERVAL_COUNT = 2  # between consecutive values of one id, in each column
MAX_INTERPOLATED_ROWS = 10_000_000
_RESERVED_NAMES = ("agent_id", "t", "horizon", "is_observed")


class SeriesForecaster:
    """Forecasts irregularly sampled series with the wave Kalman filter, and finds their periods.

    A table is a DataFrame or a file with a time, value columns, and optionally an id. All ids share
    a column's parameters. Each id has its own state, mean and scale, so a new id needs no new fit.

    Durations are strings such as "48h", or numbers: seconds, or the unit of a DataFrame's numeric
    time column.

    >>> t = np.arange(200.0)
    >>> table = pd.DataFrame({"t": t, "y": np.sin(2 * np.pi * t / 8)})
    >>> model = SeriesForecaster().fit(table, value_cols="y")
    >>> model.predict(table, horizons=[3, 7])["y"].round(2).tolist()
    [1.0, -1.0]
    """

    def __init__(self) -> None:
        self._models: dict[str, ColumnModel] = {}
        self._options = ReadOptions()
        self._units_per_second: float | None = None  # None for numbers in an unstated unit

    def fit(
        self,
        table: TableSource,
        value_cols: str | Sequence[str],
        time_col: str | None = None,
        id_col: str | None = None,
        **options: Any,
    ) -> "SeriesForecaster":
        """Fits each of `value_cols`, and calibrates its intervals on the table's own rows.

        Args:
          time_col, id_col: by default, they are found by their usual names.
          options: the reader's other options, such as `time_unit="h"` or `decimal="comma"`.
        """
        from wfb_jax.series.fitting import fit_column  # a forecast does not need scipy.optimize

        names = tuple(dict.fromkeys(map(str, arguments.parse_names(value_cols))))
        if not names or set(names) & set(_RESERVED_NAMES):
            raise WfbError(
                f"`value_cols` must name at least one column, and none of the output's own "
                f"({', '.join(_RESERVED_NAMES)}); got {list(names)}. Rename such a column."
            )
        data = read_series_table(
            table, names, _parse_options(time_col=time_col, id_col=id_col, **options)
        )
        for name, column in data.columns.items():
            if np.sum(~column.mark_first_rows()) < MIN_INTERVAL_COUNT:
                raise WfbError(
                    f"Column {name!r} has {len(column.times)} values in "
                    f"{column.mark_first_rows().sum()} series, but a fit needs "
                    f"{MIN_INTERVAL_COUNT + 1} values of one id. Add rows, or omit the column."
                )
        with ThreadPoolExecutor(min(len(names), os.cpu_count() or 1)) as executor:
            models = list(executor.map(fit_column, data.columns.values()))
        self._models, self._options = dict(zip(names, models, strict=True)), data.options
        self._units_per_second = data.units_per_second
        return self

    def predict(
        self,
        table: TableSource,
        horizons: Any = None,
        level: arguments.Levels = 90,
        origins: pd.DataFrame | None = None,
        *,
        at: Any = None,
    ) -> pd.DataFrame:
        """Returns a row for each origin and horizon: agent_id, t, horizon, values and intervals.

        A forecast uses only the rows up to its origin. An origin before its id's first value is
        omitted, and counted in `attrs["left_out"]`.

        Args:
          horizons: after the origin; or a row of them for each origin. By default, twelve steps.
          level: percentages, each of which adds columns such as `height_lo_90` and `height_hi_90`.
          origins: a table of `agent_id` and `t`. By default, each id's last row with a value.
          at: one origin for all ids. Without `horizons`, the forecast is for that time.
        """
        data, levels = self.read_table(table), arguments.parse_levels(level)
        series, times = select_origins(data, origins, at)
        is_nowcast = horizons is None and at is not None
        if horizons is None:
            horizons = 0.0 if is_nowcast else self.default_horizons(data)
        steps = arguments.parse_horizons(horizons, data.time_format, origin_count=len(times))
        last_times = data.find_latest_times(series, times)
        is_known = np.isfinite(last_times)
        if len(data.ids) and len(times) and not is_known.any():
            raise WfbError(
                "No origin has an earlier value of its id. Check the ids and times of `origins` "
                "or `at`, and that the value columns are not empty."
            )
        index, steps = np.flatnonzero(is_known).repeat(steps.shape[1]), steps[is_known].ravel()
        series, times = series[index], times[index]
        result = _build_keys(data, series, times + steps)
        # As for tracks, the horizon of a forecast for `at` is the time since the last row.
        result["horizon"] = times - last_times[index] if is_nowcast else steps
        for name, model in self._get_models(data).items():
            rows = data.find_latest_rows(name, series, times)
            (index,) = np.nonzero(rows >= 0)
            values = column_model.forecast_intervals(
                model, data.columns[name], rows[index], (times + steps)[index], levels
            )
            result = _join_values(result, name, values.set_axis(index))
        left_out_count = int(np.sum(~is_known))
        result.attrs["left_out"] = {"no earlier value": left_out_count} if left_out_count else {}
        return result

    def interpolate_values(
        self, table: TableSource, sampling_interval: Any = None, level: arguments.Levels = 90
    ) -> pd.DataFrame:
        """Returns each id's values on a regular grid from its first row to its last.

        Observed cells keep their values, and the others are estimated from earlier and later rows.
        `is_observed` is True where every value column was observed.
        """
        data, levels = self.read_table(table), arguments.parse_levels(level)
        step = arguments.parse_positive_duration(
            "sampling_interval", sampling_interval, data.time_format
        )
        step = step or float(self.default_horizons(data)[0])
        starts, ends = data.compute_time_ranges()
        tolerance = step * (arguments.TIME_TOLERANCE_FACTOR - 1)
        counts = np.floor((ends - starts + tolerance).clip(-step) / step) + 1
        if counts.sum() > MAX_INTERPOLATED_ROWS:
            raise WfbError(
                f"`sampling_interval` {sampling_interval!r} gives {counts.sum():,.0f} rows, above "
                f"the limit of {MAX_INTERPOLATED_ROWS:,}. Use a longer one."
            )
        series = np.repeat(np.arange(len(counts)), counts.astype(int))
        times = starts[series] + step * (np.arange(len(series)) - np.searchsorted(series, series))
        result, is_observed = _build_keys(data, series, times), np.ones(len(times), bool)
        for name, model in self._get_models(data).items():
            column = data.columns[name]
            (index,) = np.nonzero(np.isin(series, column.series))
            values = column_model.interpolate_intervals(
                model, column, series[index], times[index], levels
            ).set_axis(index)
            rows = data.find_latest_rows(name, series, times + tolerance)
            is_match = np.append(column.times, -np.inf)[rows] >= times - tolerance
            values.loc[is_match[index]] = column.values[rows[is_match], None]
            result = _join_values(result, name, values)
            is_observed &= is_match
        return result.assign(is_observed=is_observed)

    def backtest(
        self,
        table: TableSource,
        horizon: Any = None,
        origins: pd.DataFrame | None = None,
        level: arguments.Levels = 90,
        *,
        start: Any = None,
    ) -> pd.DataFrame:
        """Returns a row for each column, origin and later value within `horizon`.

        It has the forecast, its intervals, the true value and the last value.

        Args:
          origins: as in `predict`. By default, the table's rows.
          start: the earliest origin. Give the fit's last time, to test on unseen rows only.
        """
        data = self.read_table(table)
        duration = arguments.parse_positive_duration("horizon", horizon, data.time_format)
        return evaluation.backtest_columns(
            self._get_models(data),
            data,
            None if origins is None else select_origins(data, origins),
            -np.inf if start is None else data.resolve_timestamp(start),
            duration or float(self.default_horizons(data)[-1]),
            arguments.parse_levels(level),
        )

    def evaluate(
        self,
        table: TableSource,
        horizon: Any = None,
        origins: pd.DataFrame | None = None,
        level: arguments.Levels = (80, 90),
        *,
        start: Any = None,
    ) -> pd.DataFrame:
        """Returns, for each column, the mean absolute error of `backtest` and its coverage."""
        return evaluation.summarize_backtest(
            self.backtest(table, horizon, origins, level, start=start)
        )

    @property
    def periodic_components(self) -> pd.DataFrame:
        """The validated waves of each column, largest first: period, amplitude and decay_time.

        A wave is amplitude·cos(2π·t/period − θ), and `decay_time` is how long its phase persists.
        """
        tables = []
        for name, model in self._get_models().items():
            table = pd.DataFrame(
                model.periodic_components, columns=["period", "amplitude", "decay_time"]
            )
            table.insert(0, "column", name)
            tables.append(table.sort_values("amplitude", ascending=False))
        return pd.concat(tables, ignore_index=True)

    @property
    def value_cols(self) -> tuple[str, ...]:
        return tuple(self._get_models())

    def read_table(self, table: TableSource, **options: Any) -> SeriesTable:
        """Reads `table` as in the fit, except for `options`. Every method accepts the result."""
        return read_series_table(table, self.value_cols, _parse_options(**options), self._options)

    def default_horizons(self, table: TableSource) -> np.ndarray:
        """Returns twelve round steps of about the median interval of the fit."""
        data = self.read_table(table)
        interval = min(float(model.time_scale) for model in self._get_models(data).values())
        return list_multiples(round_step_up(interval, data.time_format), DEFAULT_HORIZON_COUNT)

    def save(self, path: str | os.PathLike) -> None:
        """Writes the model to a directory. An earlier model there stays whole until this one is."""
        description = {
            "value_cols": self.value_cols,
            "options": {name: value for name, value in vars(self._options).items() if value},
            "units_per_second": self._units_per_second,
        }
        models = [x._asdict() | {"params": x.params._asdict()} for x in self._models.values()]
        storage.save_artifact(Path(path).expanduser(), FORMAT, description, {"models": models})

    @classmethod
    def load(cls, path: str | os.PathLike) -> "SeriesForecaster":
        """Returns the model that `save` wrote. It gives identical forecasts."""
        description, arrays = storage.load_artifact(Path(path).expanduser(), FORMAT)
        self = cls()
        self._options = ReadOptions(**description["options"])
        self._units_per_second = description["units_per_second"]
        for name, fields in zip(description["value_cols"], arrays["models"], strict=True):
            params = KernelParams(**fields.pop("params"))
            fields = {key: array if array.ndim else array.item() for key, array in fields.items()}
            self._models[name] = ColumnModel(params, **fields)
        return self

    def _get_models(self, data: SeriesTable | None = None) -> dict[str, ColumnModel]:
        """Returns each column's model, converted to the time unit of `data`."""
        if not self._models:
            raise WfbError(
                "This SeriesForecaster is not fitted. Call `fit` or `SeriesForecaster.load`."
            )
        if data is None or not len(data.ids):
            return self._models
        fitted = self._units_per_second
        if fitted is None and data.time_format.kind != "number":
            raise WfbError(
                "The model was fitted on times without a unit, but this table has dates or "
                "durations. Fit again with `time_unit`, or give times like those of the fit."
            )
        ratio = data.time_format.units_per_second / fitted if fitted else 1.0
        return {
            name: x._replace(time_scale=x.time_scale * ratio) for name, x in self._models.items()
        }


def _parse_options(**options: Any) -> ReadOptions:
    for name in options:
        check_choice("option", name, [field.name for field in dataclasses.fields(ReadOptions)])
    return ReadOptions(**options)


def _build_keys(data: SeriesTable, series: np.ndarray, times: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame({"agent_id": data.ids[series], "t": data.time_format.from_seconds(times)})


def _join_values(table: pd.DataFrame, name: str, values: pd.DataFrame) -> pd.DataFrame:
    """Adds `forecast` as `name`, `lo_90` as `name_lo_90` and so on, with NaN in other rows."""
    return table.join(values.rename(columns=lambda x: name if x == "forecast" else f"{name}_{x}"))
