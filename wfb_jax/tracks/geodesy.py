"""Converts geographic and projected coordinates to coordinates with true distances."""

import functools
from typing import Any

import numpy as np
from jaxtyping import Float

from wfb_jax.errors import WfbError

LonLatIndices = tuple[int, int] | None  # the indices of longitude and latitude, if any
Positions = Float[np.ndarray, "n coords"]
Points = Float[np.ndarray, "n dims"]

MAX_SCALE_ERROR = 0.01  # relative; a projection that exceeds it anywhere distorts distances


def to_cartesian(pos: Positions, degrees: LonLatIndices) -> Points:
    """Returns points with true distances. Degrees become three axes of Earth-centred metres."""
    if degrees is None:
        return pos
    lon, lat = pos[:, degrees[0]], pos[:, degrees[1]]
    if np.any(np.abs(lat) > 90) or np.any(np.abs(lon) > 360):
        raise WfbError(
            "Latitudes must lie within ±90° and longitudes within ±360°. Check that the columns "
            "are not swapped, or rename them if they are not degrees."
        )
    earth = _get_geocentric_transformer().transform(lon, lat, np.zeros(len(pos)))
    return np.column_stack([*earth, np.delete(pos, degrees, axis=1)])


def convert_crs(pos: Positions, crs: Any, to_degrees: bool | None = None) -> tuple[Positions, str]:
    """Returns positions with true distances, and the name of their unit ("" if it is unknown).

    Args:
      crs: anything that pyproj accepts.
      to_degrees: whether to convert projected coordinates to longitude and latitude. By default
        they are converted if the projection distorts distances, as Web Mercator does.
    """
    import pyproj

    try:
        system = pyproj.CRS.from_user_input(crs)
        if system.name.startswith("Undefined"):  # the GeoPackage systems 0 and -1
            return pos, "degree" if system.is_geographic else ""
        if system.is_projected and to_degrees is None:
            projection, area = pyproj.Proj(system), system.area_of_use
            x, y = np.nanmedian(pos, axis=0)
            centre = projection(x, y, inverse=True)
            lon, lat = np.reshape(area.bounds, (2, 2)).T if area else centre
            factors = projection.get_factors(lon, lat)
            scales = np.array([factors.meridional_scale, factors.parallel_scale])
            to_degrees = bool(np.abs(scales - 1).max() > MAX_SCALE_ERROR)
        if system.is_geographic or (system.is_projected and to_degrees):
            transformer = pyproj.Transformer.from_crs(system, "OGC:CRS84", always_xy=True)
            return np.column_stack(transformer.transform(*pos.T)), "degree"
    except pyproj.exceptions.ProjError as error:
        raise WfbError(
            f"its coordinate system ({str(crs)[:60]}) is not known. Use WGS 84."
        ) from error
    return pos, system.axis_info[0].unit_name.split()[-1]


@functools.cache
def _get_geocentric_transformer() -> Any:
    import pyproj  # slow to import

    return pyproj.Transformer.from_pipeline("+proj=cart +ellps=WGS84")
