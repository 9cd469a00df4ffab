"""The schema of a user's data, which a fitted model stores to read later inputs alike."""

import dataclasses
from typing import Any

from wfb_jax.errors import WfbError
from wfb_jax.io.options import TICKS_PER_SECOND, UNITS, UNKNOWN_UNITS, ReadOptions
from wfb_jax.io.parse import names
from wfb_jax.tracks.table import find_lon_lat


@dataclasses.dataclass(frozen=True, kw_only=True)
class Schema:
    """The reader's options and the units. They apply where a later input states nothing.

    Attributes:
      coords: the names of the tracks' coordinates.
      units: of the coordinates, as a value of `options.UNITS`.
      boxes: whether the coordinates are the four corners of boxes.
      extras: the other columns that were kept; `text_extras` are those that hold text.
      options: the flags, and the columns and number and date formats that the reader resolved.
      unused_columns: the normalized names of the columns that had no role. None in version 1.
      is_id_guessed: whether the id column was guessed, so that later inputs must validate it.
      time_kind: "number", "date" or "duration".
      tick_rate: the time column's ticks per second. None for frames at an unknown rate.
      time_in_ticks: whether the tracks' time counts those ticks and not seconds, as it does for
        numbers in a DataFrame.
      interval: the median time between two rows of a track, in the tracks' time.
    """

    coords: tuple[str, ...]
    units: str = UNKNOWN_UNITS
    boxes: bool = False
    extras: tuple[str, ...] = ()
    text_extras: tuple[str, ...] = ()
    options: ReadOptions = dataclasses.field(default_factory=ReadOptions)
    unused_columns: tuple[str, ...] | None = ()
    is_id_guessed: bool = False
    time_kind: str = "number"
    tick_rate: float | None = 1.0
    time_in_ticks: bool = False
    interval: float | None = None

    @property
    def degrees(self) -> tuple[int, int] | None:
        """The indices of longitude and latitude in `coords`, if any."""
        return find_lon_lat(self.coords)

    @property
    def image(self) -> bool:
        """Whether y points down."""
        return self.units in (UNITS["pixels"], UNITS["fractions"])

    @property
    def error_units(self) -> str:
        """The unit of distances, errors and radii."""
        return "metres" if self.degrees else self.units

    @property
    def columns(self) -> tuple[str, ...]:
        """The names of the coordinates in the input. Those of boxes and pairs are derived."""
        columns = self.options.coord_cols or self.coords
        is_derived = self.options.boxes or len(columns) != len(self.coords)
        return self.coords if is_derived else tuple(columns)

    @property
    def counts_frames_as_time(self) -> bool:
        """Whether the tracks' time is a frame number, at an unknown rate."""
        return self.time_in_ticks and names.parse_time_unit(self.options.time_col or "") == "frames"

    def to_dict(self) -> dict[str, Any]:
        """Returns JSON-serializable values."""
        given = {name: value for name, value in vars(self.options).items() if value is not None}
        return vars(self) | {"options": given}

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "Schema":
        """Inverts `to_dict`, of this or any earlier version."""
        try:
            fields: dict[str, Any] = {
                name: tuple(value) if isinstance(value, list) else value
                for name, value in stored.items()
            }
            fields["options"] = ReadOptions(**stored["options"])
            return cls(**fields)
        except (KeyError, TypeError, AttributeError) as error:
            raise WfbError(f"The stored schema of the data is corrupt ({error}).") from error

    @classmethod
    def from_version_1(
        cls, columns: dict[str, Any], notes: dict[str, Any], boxes: bool
    ) -> tuple["Schema", dict[str, Any]]:
        """Migrates the fields of a version 1 Forecaster. Also returns the user's own notes."""
        given = tuple(map(str, columns["coords"]))
        degrees = find_lon_lat(given) is not None
        coords = names.rename_for_units(names.get_coordinate_names(given), is_degrees=degrees)
        if isinstance(notes.get("read"), dict) and "link_gate" in notes["read"]:
            # `wfb fit` stored its options in the notes, and fitted to a track table in seconds.
            options = ReadOptions(**notes["read"])
            schema = cls(
                coords=coords,
                units=notes.get("units", UNKNOWN_UNITS),
                boxes=boxes,
                options=options,
                unused_columns=None,
                tick_rate=options.fps or TICKS_PER_SECOND[options.time_unit or "s"],
            )
            return schema, {key: notes[key] for key in notes if key not in ("read", "units")}
        time_col, numeric = str(columns["time"]), columns.get("numeric_time", True)
        unit = names.parse_time_unit(time_col)
        schema = cls(
            coords=coords,
            units="degrees" if degrees else UNKNOWN_UNITS,
            boxes=boxes,
            options=ReadOptions(
                id_col=columns["id"],
                time_col=time_col,
                coord_cols=given,
                source_col=columns["source"],
            ),
            unused_columns=None,
            time_kind="number" if numeric else "date",
            tick_rate=TICKS_PER_SECOND.get(unit or "") if numeric else 1.0,
            time_in_ticks=numeric,
        )
        return schema, dict(notes)
