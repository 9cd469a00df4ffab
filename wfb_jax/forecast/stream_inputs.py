"""Validation and parsing of the arguments of a stream."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from wfb_jax.errors import WfbError, check_choice
from wfb_jax.io.schema import Schema
from wfb_jax.tracks.table import find_lon_lat


def parse_ids(ids: Any) -> np.ndarray:
    if isinstance(ids, np.ndarray) and ids.ndim == 1:
        if ids.dtype != object:
            return ids
    elif not isinstance(ids, list | tuple | range | set | pd.Series | pd.Index):
        ids = np.atleast_1d(np.asarray(ids)).tolist()
    id_array = np.fromiter(ids, object, len(ids))
    try:
        set(id_array)
    except TypeError as error:
        raise WfbError(f"`ids` must hold one hashable value for each row ({error}).") from error
    return id_array


def parse_positions(
    positions: Any, row_count: int, coord_count: int | None
) -> Float[np.ndarray, "rows coords"]:
    """Returns a copy of `positions`. A `coord_count` of None accepts any number."""
    try:
        values = np.array(positions, np.float64)
    except (ValueError, TypeError) as error:
        raise WfbError(f"`positions` must be numbers ({error}).") from error
    if not row_count and not values.size:
        return values.reshape(0, 0)
    if values.ndim < 2 and row_count in (1, values.size):  # one agent, or one coordinate
        values = values.reshape(row_count, -1)
    is_table = values.ndim == 2 and values.size > 0
    if not is_table or values.shape != (row_count, coord_count or values.shape[1]):
        raise WfbError(
            f"`positions` must be [{row_count}, {coord_count or 'coords'}], with a row for each "
            f"id, got {list(values.shape)}."
        )
    return values


def parse_features(features: Any, names: Sequence[str], row_count: int) -> dict[str, np.ndarray]:
    """Returns a value for each row and each of `names`, with None for a missing feature."""
    given = {} if features is None else features
    # A DataFrame may hold other columns too, unless one of them may be a misspelt feature.
    if not (isinstance(given, pd.DataFrame) and set(names) <= set(given)):
        for name in given:
            if not names:
                raise WfbError(f"The model has no features, but `features` holds {name!r}.")
            check_choice("feature", name, list(names))
    extras = {name: np.asarray(given.get(name), object) for name in names}
    for name, values in extras.items():
        if values.shape not in ((), (row_count,)):
            raise WfbError(f"The feature {name!r} needs one value, or one for each id.")
    return {name: np.broadcast_to(values, row_count) for name, values in extras.items()}


def match_columns(names: Sequence[str], schema: Schema) -> list[int]:
    """Returns the index in `names` of each coordinate of a fit."""
    for fitted_names in (schema.columns, schema.coords):
        if sorted(fitted_names) == sorted(names):
            return [names.index(name) for name in fitted_names]
    order, degrees = list(range(len(names))), find_lon_lat(names)
    if len(names) != len(schema.coords) or (degrees is None) != (schema.degrees is None):
        raise WfbError(
            f"`coord_cols` is {tuple(names)}, but the model was fitted on {schema.columns}."
        )
    if degrees and schema.degrees:
        order = [index for index in order if index not in degrees]
        for fitted_index, index in sorted(zip(schema.degrees, degrees, strict=True)):
            order.insert(fitted_index, index)
    return order
