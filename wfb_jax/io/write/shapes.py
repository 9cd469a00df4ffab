"""Builds lines and circles on the globe, cut at the antimeridian."""

import numpy as np
import pyproj
import shapely
import shapely.affinity
from jaxtyping import Float, Int, Shaped

CIRCLE_VERTEX_COUNT = 64  # so a side is at most 0.12% of the radius inside the true circle
# In metres. A larger circle covers almost the whole Earth, so it carries no information.
MAX_RADIUS = 19_900_000.0
_GRID = 1e-8  # degrees; cut edges snap to it, so that rounding leaves no sliver between them
_EARTH = pyproj.Geod(ellps="WGS84")
_WORLD = shapely.box(-180, -90, 180, 90)

Positions = Float[np.ndarray, "n 2"]  # longitude and latitude, in degrees
Shapes = Shaped[np.ndarray, " shapes"]


def build_points(positions: Positions) -> Shapes:
    return shapely.points(_wrap_longitude(positions[:, 0]), positions[:, 1])


def build_lines(positions: Positions, line: Int[np.ndarray, " n"]) -> Shapes:
    """Builds a line for each index in `line`, which must have at least two positions."""
    longitude = _wrap_longitude(positions[:, 0])
    turns = np.round((np.unwrap(longitude, period=360) - longitude) / 360)
    turns -= turns[np.searchsorted(line, line)]  # each line starts within ±180°
    shapes = shapely.linestrings(longitude + 360 * turns, positions[:, 1], indices=line)
    for i in np.unique(line[turns != 0]):
        pieces = shapely.clip_by_rect(_shift_by_turns(shapes[i]), -180, -91, 180, 91)
        shapes[i] = shapely.multilinestrings(shapely.get_parts(pieces))
    return shapes


def build_circles(centres: Positions, radii: Float[np.ndarray, " n"]) -> Shapes:
    """Builds polygons whose vertices lie `radii` metres from their centres, along the ellipsoid."""
    centre_lon, centre_lat = _wrap_longitude(centres[:, 0]), centres[:, 1]
    bearings = np.linspace(360, 0, CIRCLE_VERTEX_COUNT + 1) % 360  # anticlockwise, as in RFC 7946
    rays = np.broadcast_arrays(centre_lon[:, None], centre_lat[:, None], bearings, radii[:, None])
    lon, lat, _ = _EARTH.fwd(lons=rays[0], lats=rays[1], az=rays[2], dist=rays[3])
    rings = np.stack([np.unwrap(lon, period=360, axis=1), lat], axis=-1)
    has_north, has_south = (
        _EARTH.inv(centre_lon, centre_lat, centre_lon, np.full(len(radii), pole))[2] < radii
        for pole in (90.0, -90.0)
    )
    shapes = shapely.polygons(rings)
    for i in np.flatnonzero(has_north | has_south | (np.abs(rings[..., 0]).max(axis=1) > 180)):
        shapes[i] = _clip_circle(rings[i], bool(has_north[i]), bool(has_south[i]))
    return shapes


def _clip_circle(
    ring: Float[np.ndarray, "vertices 2"], has_north: bool, has_south: bool
) -> shapely.Geometry:
    """Returns the parts of a circle that crosses the antimeridian or contains a pole."""
    if has_north != has_south:  # the ring spans all longitudes, so close it along the pole
        pole = 90 if has_north else -90
        ring = np.vstack([ring, [ring[-1, 0], pole], [ring[0, 0], pole]])
    polygon = shapely.Polygon(ring).buffer(0)  # repairs self-intersections
    inside = shapely.union_all(_shift_by_turns(polygon), grid_size=_GRID).intersection(_WORLD)
    if has_north and has_south:  # the ring then encloses the complement of the circle
        inside = _WORLD.difference(inside)
    areas = [part for part in shapely.get_parts(inside) if part.area > 0]
    return shapely.MultiPolygon(areas).normalize().reverse()  # anticlockwise again


def _shift_by_turns(shape: shapely.Geometry) -> list[shapely.Geometry]:
    """Returns a copy shifted by each multiple of 360° that puts part of it within ±180°."""
    west, _, east, _ = shape.bounds
    turns = range(round(west / 360), round(east / 360) + 1)
    return [shapely.affinity.translate(shape, xoff=-360 * turn) for turn in turns]


def _wrap_longitude(longitude: Float[np.ndarray, " n"]) -> Float[np.ndarray, " n"]:
    return longitude - 360 * np.round(longitude / 360)
