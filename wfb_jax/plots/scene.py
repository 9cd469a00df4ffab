"""Tracks in the user's coordinates, and their projection onto the plane of a plot."""

import dataclasses
import functools
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int
from matplotlib.axes import Axes

from wfb_jax import text
from wfb_jax.io.read import ReadResult
from wfb_jax.tracks.table import DEFAULT_SOURCE, Tracks
from wfb_jax.tracks.times import TIME_TOLERANCE, TimeFormat

METRES_PER_DEGREE = 111_200.0  # of latitude; accurate enough for ranking and drawing

Times = Float[np.ndarray, " n"]
Positions = Float[np.ndarray, "n coords"]
PlotPoints = Float[np.ndarray, "n 2"]


@dataclasses.dataclass(frozen=True)
class Scene:
    """The tracks in the user's coordinates, with the meaning of those coordinates."""

    tracks: Tracks
    time_format: TimeFormat
    degrees: tuple[int, int] | None  # the column indices of longitude and latitude
    boxes: bool
    image: bool  # whether y points down
    units: str

    @classmethod
    def from_read_result(
        cls, result: ReadResult, units: str | None = None, image: bool | None = None
    ) -> "Scene":
        """`units` and `image` default to those of `result`."""
        schema, columns = result.schema, result.restore_coordinates(result.tracks.pos)
        positions = np.column_stack(list(columns.values()))
        tracks = dataclasses.replace(result.tracks, pos=positions, coords=tuple(columns))
        units, image = units or schema.error_units, schema.image if image is None else image
        return cls(tracks, result.time_format, schema.degrees, schema.boxes, image, units)

    @property
    def is_one_dimensional(self) -> bool:
        """A single coordinate is plotted against time."""
        return len(self.tracks.coords) == 1

    def get_rows(self, rows: Any) -> tuple[Times, Positions]:
        return self.tracks.t[rows], self.tracks.pos[rows]

    def project_global(self, t: Times, positions: Positions) -> PlotPoints:
        """Returns longitude and latitude, box centres, or the first two coordinates."""
        if self.degrees:
            lon, lat = positions[:, self.degrees].T
            centre_lon = self._centre[0]
            return np.column_stack([centre_lon + (lon - centre_lon + 180) % 360 - 180, lat])
        if self.is_one_dimensional:
            return np.column_stack([t - self.tracks.t.min(), positions[:, 0]])
        return (positions[:, :2] + positions[:, 2:]) / 2 if self.boxes else positions[:, :2]

    def project_local(self, row: int, t: Times, positions: Positions) -> PlotPoints:
        """As `project_global`, but degrees become geodesic metres east and north of `row`."""
        if self.is_one_dimensional:
            return np.column_stack([t - self.tracks.t[row], positions[:, 0]])
        if not self.degrees:
            return self.project_global(t, positions)
        import pyproj  # imported late, because only degrees need it

        origin = np.repeat(self.tracks.pos[[row]][:, self.degrees], len(positions), axis=0)
        azimuth, _, metres = pyproj.Geod(ellps="WGS84").inv(
            *origin.T, *positions[:, self.degrees].T
        )
        azimuth = np.radians(azimuth)
        return np.column_stack([metres * np.sin(azimuth), metres * np.cos(azimuth)])

    @property
    def axis_scales(self) -> Float[np.ndarray, "1 2"]:
        """The distance that one unit along each axis of `project_global` stands for."""
        if self.degrees:
            return METRES_PER_DEGREE * np.array([[np.cos(np.radians(self._centre[1])), 1]])
        return np.array([[0.0 if self.is_one_dimensional else 1.0, 1.0]])

    def interpolate_points(self, track: Int[np.ndarray, " n"], t: Times) -> PlotPoints:
        """Returns where each `track` is at `t`, or at its nearer end, in units of distance."""
        tracks = self.tracks
        t = t.clip(tracks.t[tracks.bounds[track]], tracks.t[tracks.bounds[track + 1] - 1])
        period = np.ptp(tracks.t) + 1  # shifts the tracks apart, onto one ascending time axis
        row_times = tracks.t + period * tracks.track
        points = self.project_global(tracks.t, tracks.pos) * self.axis_scales
        return np.column_stack([np.interp(t + period * track, row_times, x) for x in points.T])

    def configure_axes(self, ax: Axes, is_global: bool) -> None:
        """Sets the labels and aspect ratio for `project_global`, or else for `project_local`."""
        names = ("x", "y") if self.boxes else self.tracks.coords
        labels = [f"{name} ({self.units})" for name in names]
        if self.is_one_dimensional:
            labels = ["seconds" if is_global else "seconds after the last row", *labels]
        elif self.degrees and is_global:
            labels = ["longitude", "latitude"]
            ax.set_aspect(METRES_PER_DEGREE / self.axis_scales[0, 0], adjustable="datalim")
        else:
            labels = ["east (metres)", "north (metres)"] if self.degrees else labels
            ax.set_aspect("equal", adjustable="datalim")
        ax.autoscale_view()
        ax.set_xlabel(labels[0], parse_math=False, fontsize="small")
        ax.set_ylabel(labels[1], parse_math=False, fontsize="small")
        ax.yaxis.set_inverted(self.image and not self.is_one_dimensional)
        ax.ticklabel_format(style="plain", useOffset=False)
        ax.locator_params(nbins=5)
        ax.tick_params(labelsize="small")
        ax.spines[["top", "right"]].set_visible(False)

    def mask_coplanar_tracks(self, track: int) -> Bool[np.ndarray, " tracks"]:
        """Marks the tracks that share a coordinate frame with `track`: all of them, in degrees."""
        return (self.tracks.scene == self.tracks.scene[track]) | bool(self.degrees)

    def mask_largest_source(self, track: Int[np.ndarray, " n"]) -> Bool[np.ndarray, " tracks"]:
        """Returns `mask_coplanar_tracks` for the source that occurs most often in `track`."""
        sources = self.tracks.scene[track]
        return self.mask_coplanar_tracks(int(track[np.bincount(sources)[sources].argmax()]))

    def find_rows_around(self, row: int, before: float, after: float) -> tuple[slice, slice]:
        """Returns the track's rows up to `before` earlier than `row`, and up to `after` later."""
        tracks = self.tracks
        first, stop = tracks.bounds[tracks.track[row] : tracks.track[row] + 2]
        limits = tracks.t[row] - before - TIME_TOLERANCE, tracks.t[row] + after + TIME_TOLERANCE
        first, stop = first + np.searchsorted(tracks.t[first:stop], limits)
        return slice(first, row + 1), slice(row, stop)

    def format_track(self, track: int) -> str:
        source, agent_id = self.tracks.source[track], self.tracks.agent_id[track]
        return f"{agent_id} of {source}" if self.tracks.scene.any() else str(agent_id)

    def format_source(self, track: int) -> str:
        """Returns the source of `track`, or "" if it has none or all sources share the globe."""
        source = self.tracks.source[track]
        return "" if self.degrees or source == DEFAULT_SOURCE else str(source)

    def format_duration(self, duration: float) -> str:
        """Formats a duration in the unit of `tracks.t`, which need not be seconds."""
        return text.format_duration(duration / self.time_format.units_per_second)

    def format_time(self, t: float) -> str:
        """Formats a time in the input's type: a date, a duration, a frame or a number."""
        value = self.time_format.from_seconds(np.array([t]))[0]
        if self.time_format.kind == "date":
            return f"{value.round('s'):%Y-%m-%d %H:%M:%S}"
        if self.time_format.kind == "duration":
            return str(pd.Timedelta(value).round("s")).removeprefix("0 days ")
        prefix = "frame" if self.time_format.frame_rate else "time"
        return f"{prefix} {text.format_short_number(value, 5)}"

    @functools.cached_property
    def _centre(self) -> tuple[float, float]:
        """The circular mean of longitude, which is valid across ±180°, and the median latitude."""
        lon, lat = self.tracks.pos[:, self.degrees].T
        mean_lon = np.degrees(np.angle(np.exp(1j * np.radians(lon)).sum()))
        return float(mean_lon % 360 if lon.max() > 180 else mean_lon), float(np.median(lat))


def compute_box_outline(corners: Float[np.ndarray, " 4"]) -> PlotPoints:
    left, top, right, bottom = corners
    return np.array([[left, top], [right, top], [right, bottom], [left, bottom], [left, top]])
