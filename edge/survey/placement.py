"""What a frame's result says of its place on earth."""

from dataclasses import dataclass, replace

import numpy as np

from edge.geo import view
from edge.geo.area import Ground
from edge.geo.fix import Fix, Locator, UnplacedError
from edge.geo.view import HEIGHT, View, Zone
from edge.place import Grid, Lens
from edge.scene import Scene

_HEADLESS = "Its heading is unknown. It joins the map once a second frame shows which way the camera moved."


@dataclass(frozen=True)
class Placement:
    """Where a frame lay when it was analysed, or the `problem` that keeps it off the map.

    `to_map` is a homography, row by row, from the lens's undistorted rays to metres in the UTM zone `epsg`.
    """

    problem: str = ""
    pose_source: str = ""
    heading_source: str = ""
    height_source: str = ""
    height_m: float = 0.0
    position_error_m: float = 0.0
    registered_to: int = 0
    epsg: int = 0
    to_map: tuple[float, ...] = ()
    #: Longitude and latitude of each corner: top left, bottom left, bottom right, top right.
    corners_deg: tuple[float, ...] = ()

    @classmethod
    def of(cls, fix: Fix, zone: Zone, seen: View, error_m: float, ties: int) -> "Placement":
        if fix.yaw_rad is None:
            return cls(_HEADLESS, fix.source, fix.heading_source, fix.height_source)
        return cls(
            "",
            fix.source,
            fix.heading_source,
            fix.height_source,
            round(float(seen.stance[HEIGHT]), 2),
            round(float(error_m), 2),
            ties,
            zone.epsg,
            tuple(seen.to_ground.ravel().tolist()),
            tuple(zone.degrees(seen.outline_m()[::2]).ravel().tolist()),
        )

    @classmethod
    def alone(cls, located: "Located") -> "Placement":
        """By its pose, with no other frame to register to."""
        (fix, lens), shape = (located.fix, located.scene.lens), located.scene.shape
        if not (fix and lens):
            return cls(located.problem)
        zone = Zone.at(fix.longitude_deg, fix.latitude_deg)
        return cls.of(
            fix, zone, View(lens, shape, fix.stance(zone)), fix.error_m(view.spread(lens, shape)), 0
        )

    def degrees(self, lens: Lens, points_px: np.ndarray) -> np.ndarray:
        """The longitude and latitude of the ground at (n, 2) positions in the frame."""
        return Zone(self.epsg).degrees(
            view.carried(np.reshape(self.to_map, (3, 3)), view.rays(lens, points_px))
        )

    def ground(self, lens: Lens | None, shape: tuple[int, int]) -> Ground | None:
        return _FrameGround(self, lens, shape) if lens and not self.problem else None


class _FrameGround(Ground):
    """A frame's pixels are on earth, though on no map's grid."""

    def __init__(self, placement: Placement, lens: Lens, shape: tuple[int, int]) -> None:
        super().__init__(Grid(Zone(placement.epsg).crs_wkt, (1, 0, 500_000, 0, 1, 0)), shape)
        self.grid = Grid(None, (1, 0, 0, 0, 1, 0))
        self._placement, self._lens = placement, lens

    def degrees(self, points_px: np.ndarray) -> np.ndarray:
        return self._placement.degrees(self._lens, points_px)


@dataclass(frozen=True, eq=False)
class Located:
    """A scene with the best pose there is, and its fix or the problem with it."""

    scene: Scene
    fix: Fix | None
    problem: str = ""

    @classmethod
    def by(
        cls, locator: Locator, scene: Scene, start: Fix | None = None, gsd_m: float | None = None
    ) -> "Located":
        """`start` is the flight's first frame, and `gsd_m` what the user says of this one."""
        scene = replace(scene, taken_at=locator.time(scene))
        scene = replace(scene, pose=locator.pose(scene), gsd_m=gsd_m or scene.gsd_m)
        try:
            fix, lens = locator.fix(scene, start)
        except UnplacedError as error:
            return cls(scene, None, str(error))
        # A photo's own figure counts from take-off, which a height from elsewhere improves on.
        own_m = scene.gsd_m if fix.height_source in ("take-off", "rangefinder") else None
        return cls(replace(scene, lens=lens, gsd_m=gsd_m or own_m or fix.height_m / lens.focal_px[0]), fix)
