"""The fitted model of one value column: its forecasts and its interpolation."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from wfb_jax.core.kalman_filter import KernelParams, Observations, build_model
from wfb_jax.core.kalman_smoother import smooth_series
from wfb_jax.series import robust_filter
from wfb_jax.series.column import Column
from wfb_jax.series.kernel import pad_waves
from wfb_jax.series.transform import apply_transform, invert_transform

LEVELS = np.r_[0.0:100.0, 99.5, 99.9]  # in percent

Indices = Int[np.ndarray, " queries"]
Queries = Float[np.ndarray, " queries"]


class ColumnModel(NamedTuple):
    """`params` and `band_horizons` are in units of `time_scale` and `value_scale`."""

    params: KernelParams
    time_scale: float  # the median interval
    value_scale: float  # the typical difference between consecutive rows
    threshold: float  # of the transform; infinite for none
    periodic_components: np.ndarray  # period, amplitude and decay time in the data's units, [_, 3]
    band_horizons: np.ndarray  # [bands]
    filter_weights: np.ndarray  # the remainder is the weight of the last value, [bands]
    interval_factors: np.ndarray  # half-width over standard deviation, [bands, LEVELS]

    def interpolate_bands(self, values: np.ndarray, horizons: Queries) -> Queries:
        return np.interp(np.log1p(horizons), np.log1p(self.band_horizons), values)

    def normalize_column(self, column: Column) -> Column:
        times = column.compute_elapsed_times() / self.time_scale
        return column._replace(
            times=times, values=apply_transform(column.values, self.threshold) / self.value_scale
        )


def forecast_intervals(
    model: ColumnModel,
    column: Column,
    origin_rows: Indices,
    times: Queries,
    levels: Sequence[float],
) -> pd.DataFrame:
    """Returns `forecast`, `lo_90`, `hi_90` and so on, from the rows up to `origin_rows`."""
    normalized = model.normalize_column(column)
    horizons = (times - column.times[origin_rows]) / model.time_scale
    output = robust_filter.forecast_queries(model.params, normalized, origin_rows, horizons)
    weights = model.interpolate_bands(model.filter_weights, horizons)
    means, deviations = blend_forecasts(output, normalized.values[origin_rows], weights)
    table = _compute_intervals(model, means, deviations, horizons, levels)
    # The last value is returned exactly, without the rounding of the normalisation.
    return table.assign(forecast=table["forecast"].where(weights > 0, column.values[origin_rows]))


def blend_forecasts(
    output: robust_filter.FilterOutput, last_values: Queries, weights: Queries
) -> tuple[Queries, Queries]:
    """Returns the weighted mean of the filter's forecast and the last value, and its deviation."""
    # Where the filter has most of the weight, an outlier is removed from the last value as well.
    last_values = last_values - np.minimum(1, 2 * weights) * output.excess
    changes = output.mean - last_values
    # Such an outlier may be a level shift, so the variance includes its size.
    variance = output.variance * output.squared_scale + output.excess**2
    variance += ((1 - weights) * changes) ** 2
    return last_values + weights * changes, np.sqrt(variance)


def interpolate_intervals(
    model: ColumnModel, column: Column, series: Indices, times: Queries, levels: Sequence[float]
) -> pd.DataFrame:
    """As `forecast_intervals`, but from earlier and later rows. Each of `series` needs a row."""
    output = robust_filter.filter_rows(model.params, model.normalize_column(column))
    # The smoother receives each query as a row whose value is missing.
    row_count, queries = len(column.times), (series, times, times * np.nan)
    merged = Column(*map(np.concatenate, zip(column, queries, strict=True)))
    order = np.lexsort((merged.times, merged.series))
    merged, is_row = model.normalize_column(merged.select_rows(order)), order < row_count
    # A query takes the offset and scale of the previous row of its series, or else of the next.
    previous = np.cumsum(is_row) - 1
    nearest = previous + ((previous < 0) | (column.series[previous] != merged.series))
    output = robust_filter.FilterOutput(*(field[nearest] for field in output))
    rows = robust_filter.build_observations(merged, output)
    rows = rows._replace(
        noise_variance=rows.noise_variance * is_row, level_variance=rows.level_variance * is_row
    )
    padded_count = max(robust_filter.CHUNK_ROWS, 1 << (len(order) - 1).bit_length())
    rows = jax.tree.map(lambda array: robust_filter.pad_rows(array, padded_count), rows)
    with robust_filter.enable_float64_on_cpu():
        mean, variance = jax.device_get(_smooth_rows(pad_waves(model.params), rows, len(order)))
    index = np.argsort(order)[row_count:]
    variance = np.maximum(variance[index], 0) + model.params.noise_amplitude**2
    means = mean[index] + output.offset[index]
    deviations = np.sqrt(variance * output.squared_scale[index])
    return _compute_intervals(model, means, deviations, 0 * times, levels)


def _compute_intervals(
    model: ColumnModel,
    means: Queries,
    deviations: Queries,
    horizons: Queries,
    levels: Sequence[float],
) -> pd.DataFrame:
    values = {"forecast": means}
    for level in levels:
        factors = np.array([np.interp(level, LEVELS, band) for band in model.interval_factors])
        half_widths = model.interpolate_bands(factors, horizons) * deviations
        values |= {f"lo_{level:g}": means - half_widths, f"hi_{level:g}": means + half_widths}
    scale, threshold = model.value_scale, model.threshold
    return pd.DataFrame(
        {name: invert_transform(x * scale, threshold) for name, x in values.items()}
    )


@jax.jit
def _smooth_rows(params: KernelParams, rows: Observations, row_count: jax.Array) -> tuple:
    return smooth_series(build_model(params), rows, row_count)
