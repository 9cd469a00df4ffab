"""The area that the training data covered, and which sources are known to show that area."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float, Int

from wfb_jax.errors import WfbError
from wfb_jax.forecast.fitted.features import MAX_SCENES
from wfb_jax.forecast.fitted.scales import DataScales
from wfb_jax.forecast.fitted.spatial_encoding import POSITION_DIMS
from wfb_jax.forecast.models.planes import BOX_AXES
from wfb_jax.tracks.table import DEFAULT_SOURCE, Tracks

# In place of a scene's index: position is not used, or a scene trial must decide.
NEW_SCENE, UNVERIFIED_SCENE = -1, -2
BOUNDS_MARGIN = 0.1  # of the training extent; beyond it, position is not used
MAX_MAP_UNIT = 8.0  # typical lengths; in a wider scene, the shortest waves still resolve a turn
# Coordinates whose origin lies this many extents away belong to a map projection. Unlike pixels or
# site metres, they do not fall within another scene's bounds by convention.
PROJECTED_ORIGIN_DISTANCE = 10.0


@dataclasses.dataclass(frozen=True)
class SceneMap:
    """Statistics of the training positions.

    Attributes:
      centre, spread, low, high: the mean, standard deviation and bounds along each axis.
      map_unit: the unit of length of the spatial waves.
      scene_indices: an index for each source, if there are few enough to learn each one's layout.
        None if all sources share one frame, as degrees always do.
      trusted_sources: those whose name shows that they are in a trained scene. None for all.
      allows_trial: whether another source can show by its own past that it is in the scene.
      is_geographic: whether the coordinates are degrees or a map projection. An untrusted source
        then counts as in the scene until its past shows otherwise.
    """

    centre: list[float]
    spread: list[float]
    low: list[float]
    high: list[float]
    map_unit: float
    scene_indices: dict[str, int] | None
    trusted_sources: list[str] | None
    allows_trial: bool
    is_geographic: bool

    @classmethod
    def from_rows(
        cls,
        tracks: Tracks,
        rows: Int[np.ndarray, " rows"],
        scales: DataScales,
        all_sources: Sequence[str],
    ) -> "SceneMap":
        """Measures `rows` of the training tracks. `all_sources` includes the held-out ones."""
        points = _get_points(tracks, rows, scales)
        centre, spread = points.mean(axis=0), np.maximum(points.std(axis=0), 1e-3 * scales.length)
        ground_spread = float(np.linalg.norm(spread[: 3 if tracks.degrees else 2]))
        if tracks.degrees:  # Earth-centred axes mean nothing individually
            spread[:] = ground_spread
        low, high = points.min(axis=0), points.max(axis=0)
        margin = BOUNDS_MARGIN * (high - low) + scales.length
        shares_frame = tracks.degrees or len(all_sources) > MAX_SCENES
        trained = {source: index for index, source in enumerate(list_sources(tracks))}
        named = [x for x in (all_sources if shares_frame else trained) if x != DEFAULT_SOURCE]
        extent = np.linalg.norm(high - low + 2 * margin)
        return cls(
            centre=centre.tolist(),
            spread=spread.tolist(),
            low=(low - margin).tolist(),
            high=(high + margin).tolist(),
            map_unit=min(ground_spread / 2**0.5, MAX_MAP_UNIT * scales.length),
            scene_indices=None if shares_frame else trained,
            trusted_sources=None if tracks.degrees else named,
            allows_trial=True,
            is_geographic=bool(
                tracks.degrees or np.linalg.norm(centre) > PROJECTED_ORIGIN_DISTANCE * extent
            ),
        )

    def standardize_positions(
        self, tracks: Tracks, rows: Int[np.ndarray, " rows"], scales: DataScales
    ) -> tuple[
        Float[np.ndarray, "rows dims"], Float[np.ndarray, "rows 3"], Bool[np.ndarray, " rows"]
    ]:
        """Returns the `position` and `map_position` of `rows`, and which lie within the bounds."""
        points = _get_points(tracks, rows, scales)
        is_inside = np.asarray(((points >= self.low) & (points <= self.high)).all(axis=1))
        centred = (points - self.centre) * is_inside[:, None]
        ground = centred[:, : 2 if scales.boxes else POSITION_DIMS] / self.map_unit
        map_positions = ground @ np.eye(ground.shape[1], POSITION_DIMS)
        return (
            (centred / self.spread).astype(np.float32),
            map_positions.astype(np.float32),
            is_inside,
        )

    def resolve_scenes(self, sources: list[str], scene: str | None) -> Int[np.ndarray, " sources"]:
        """Returns the index of each source's trained scene, `NEW_SCENE` or `UNVERIFIED_SCENE`.

        Args:
          scene: "new", "same", or the name of a trained source. None decides by each source's name.
        """
        indices = self.scene_indices or {}
        trusted = set(sources if self.trusted_sources is None else self.trusted_sources)
        has_one_scene = not any(indices.values())

        def resolve_by_name(source: str) -> int:
            if source in trusted:
                return indices.get(source, 0)
            may_be_trained = self.scene_indices is None or (
                has_one_scene and (source == DEFAULT_SOURCE or self.is_geographic)
            )
            return UNVERIFIED_SCENE if self.allows_trial and may_be_trained else NEW_SCENE

        if scene is None:
            return np.array([resolve_by_name(source) for source in sources], int)
        if scene == "new":
            return np.full(len(sources), NEW_SCENE)
        if scene == "same" and has_one_scene:
            return np.zeros(len(sources), int)
        if scene == "same" and (not sources or indices.keys() & set(sources)):
            return np.array([indices.get(source, NEW_SCENE) for source in sources], int)
        if scene in indices or (has_one_scene and scene in trusted):
            return np.full(len(sources), indices.get(scene, 0))
        choices = "new, same" if has_one_scene else ", ".join(["new", *indices])
        raise WfbError(
            f"`scene` {scene!r} does not name one scene of this model. Choose from: {choices}."
        )


def list_sources(tracks: Tracks) -> list[str]:
    """Returns the name of each source, in the order of the indices in `tracks.scene`."""
    return [str(source) for source in tracks.source.unique()]


def _get_points(
    tracks: Tracks, rows: Int[np.ndarray, " rows"], scales: DataScales
) -> Float[np.ndarray, "rows dims"]:
    dims = scales.coord_count + (tracks.degrees is not None)  # two degrees become three axes
    points = tracks.points[rows, :dims]
    return points @ BOX_AXES if scales.boxes else points
