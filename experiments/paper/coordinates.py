"""Maps a dataset's coordinates to the plane in which the paper's models predict, and back."""

import dataclasses
from typing import Any

import numpy as np
from jaxtyping import Float

from wfb_jax.errors import WfbError

Positions = Float[np.ndarray, "*rows coords"]

# The tangent plane shortens radial distances by 1 − cos(r / 6,371 km), which is 1% at this radius.
MAX_PLANE_RADIUS_METRES = 900e3
# Coordinates within these limits, such as image fractions or metres in a street, are not rescaled.
_MAX_UNSCALED_COORDINATE = 100
_MIN_RELATIVE_EXTENT = 0.1  # of the largest coordinate, or of 1 if that is larger


@dataclasses.dataclass(frozen=True)
class CoordinateTransform:
    """An optional projection of degrees to metres, followed by an optional shift.

    The paper's models predict absolute coordinates, so their error depends on the unit and the
    origin. Pixels and map coordinates are therefore learned as if the training rows filled the
    unit square.

    Attributes:
      lon_lat_columns: the indices of longitude and latitude, if the data is in degrees.
      tangent_point: the longitude and latitude at which the plane touches the ellipsoid.
      origin: the position that is shifted to zero, if the data is rescaled.
      unit: the length that a model's output counts as 1.
    """

    lon_lat_columns: list[int] | None = None
    tangent_point: list[float] | None = None
    origin: list[float] | None = None
    unit: float = 1.0

    def to_plane(self, pos: Positions) -> Positions:
        """Degrees become metres east and north, in the first two columns."""
        if self.lon_lat_columns is not None:
            east_north = self._create_projection()(*(pos[..., i] for i in self.lon_lat_columns))
            _check_plane_radius(np.hypot(*east_north))
            others = np.delete(pos, self.lon_lat_columns, axis=-1)
            pos = np.concatenate([np.stack(east_north, axis=-1), others], axis=-1)
        return pos if self.origin is None else pos - np.array(self.origin)

    def from_plane(self, pos: Positions) -> Positions:
        """The inverse of `to_plane`, in float64."""
        pos = pos.astype(np.float64) + np.array(self.origin or 0.0)
        if self.lon_lat_columns is None:
            return pos
        lon_lat = self._create_projection()(pos[..., 0], pos[..., 1], inverse=True)
        other_columns = np.delete(np.arange(pos.shape[-1]), self.lon_lat_columns)
        restored = np.empty_like(pos)
        restored[..., self.lon_lat_columns] = np.stack(lon_lat, axis=-1)
        restored[..., other_columns] = pos[..., 2:]
        return restored

    def _create_projection(self) -> Any:
        import pyproj  # deferred: only data in degrees needs it

        assert self.tangent_point is not None
        lon, lat = self.tangent_point
        return pyproj.Proj(proj="ortho", lon_0=lon, lat_0=lat, ellps="WGS84")


def fit_transform(
    training_pos: Float[np.ndarray, "rows coords"],
    lon_lat_columns: tuple[int, int] | None,
    *,
    rescale: bool,
    tangent_row: Float[np.ndarray, " coords"] | None = None,
) -> CoordinateTransform:
    """The transform for `training_pos`, with the plane at `tangent_row` or at their centre."""
    transform = CoordinateTransform()
    if lon_lat_columns is not None:
        columns = list(lon_lat_columns)
        rows = training_pos if tangent_row is None else tangent_row[None]
        transform = CoordinateTransform(columns, _compute_spherical_mean(rows[:, columns]))
    pos = transform.to_plane(training_pos)
    magnitude, extent = np.abs(pos).max(), float(np.ptp(pos, axis=0).max())
    is_large = magnitude > _MAX_UNSCALED_COORDINATE
    is_narrow = extent < _MIN_RELATIVE_EXTENT * max(magnitude, 1)
    if not (rescale and (is_large or is_narrow)):
        return transform
    return dataclasses.replace(transform, origin=pos.min(axis=0).tolist(), unit=extent or 1.0)


def _compute_spherical_mean(lon_lat: Float[np.ndarray, "rows 2"]) -> list[float]:
    """The direction of the mean unit vector, which is also right across the antimeridian."""
    lon, lat = np.radians(lon_lat).T
    horizontal, vertical = np.mean(np.cos(lat) * np.exp(1j * lon)), np.mean(np.sin(lat))
    return np.degrees([np.angle(horizontal), np.arctan2(vertical, abs(horizontal))]).tolist()


def _check_plane_radius(radii: Float[np.ndarray, "*rows"]) -> None:
    """Rejects distant rows. The projection gives infinity on the far hemisphere."""
    distant_count = np.count_nonzero(~(radii <= MAX_PLANE_RADIUS_METRES))
    if distant_count:
        raise WfbError(
            f"The extent of the data is too large for one plane: {distant_count:,} rows lie over "
            f"{MAX_PLANE_RADIUS_METRES / 1000:.0f} km from the centre of the training rows, where "
            "distances would be distorted by more than 1%. The paper's models predict absolute "
            "planar coordinates, so keep one region, or use `wfb fit`, which works on the globe."
        )
