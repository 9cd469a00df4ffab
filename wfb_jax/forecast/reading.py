"""Reads the tables that users pass to a Forecaster, with the extra columns that the call needs."""

import dataclasses
from collections.abc import Sequence
from typing import Any, TypeAlias

import pandas as pd

from wfb_jax.errors import WfbError
from wfb_jax.io.options import ReadOptions
from wfb_jax.io.read import ReadResult, read_dataframe
from wfb_jax.io.schema import Schema

# The command passes the result of its own reading, so that no table is normalised twice.
TrackInput: TypeAlias = pd.DataFrame | ReadResult


def read_track_input(
    tracks: TrackInput,
    options: ReadOptions,
    schema: Schema | None = None,
    *,
    required_columns: Sequence[str] = (),
) -> ReadResult:
    reading = tracks if isinstance(tracks, ReadResult) else read_dataframe(tracks, options, schema)
    for name in required_columns:
        if name not in reading.tracks.extras:
            raise WfbError(
                f"The tracks have no column {name!r} beside their id, time and position."
            )
    return reading


def read_fit_inputs(
    tracks: TrackInput, validation: pd.DataFrame | None, options: ReadOptions, extras: Sequence[str]
) -> tuple[ReadResult, ReadResult | None, Schema]:
    """Returns both tables, and the schema to store, which keeps no extra column but `extras`."""
    extras = tuple(dict.fromkeys(extras))
    options = override_options(options, keep_cols=extras or None)
    reading = read_track_input(tracks, options, required_columns=extras)
    text_extras = tuple(name for name in reading.schema.text_extras if name in extras)
    schema = dataclasses.replace(reading.schema, extras=extras, text_extras=text_extras)
    if validation is None:
        return reading, None, schema
    return reading, read_dataframe(validation, options, schema), schema


def override_options(options: ReadOptions, **values: Any) -> ReadOptions:
    """Returns `options` with those of `values` that are not None."""
    given = {name: value for name, value in values.items() if value is not None}
    return dataclasses.replace(options, **given) if given else options
