"""Between a frame's pixels and the ground, on a UTM map.

A stance is eight numbers: the camera's east and north on the map, its height above the ground below it, its
yaw from the map's north, pitch and roll, and the rise of the ground per metre east and north. A ray is
(x right, y down) at one unit along the lens's axis. Pixel positions count from the image's outer corner.
"""

import math
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import cv2
import numpy as np

from edge.geo.lens import matrix
from edge.place import Lens

EAST, NORTH, HEIGHT, YAW, PITCH, ROLL, RISE_EAST, RISE_NORTH = range(8)
_ROUNDS = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 30, 1e-4)


@dataclass(frozen=True)
class Zone:
    """A UTM zone, by its EPSG code. Points are (n, 2), with east or longitude first."""

    epsg: int

    @classmethod
    def at(cls, longitude_deg: float, latitude_deg: float) -> "Zone":
        return cls((32601 if latitude_deg >= 0 else 32701) + int((longitude_deg + 180) // 6) % 60)

    @property
    def crs_wkt(self) -> str:
        return _projection(self.epsg).crs.from_epsg(self.epsg).to_wkt()

    def metres(self, points_deg: np.ndarray) -> np.ndarray:
        return np.stack(_projection(self.epsg)(*np.transpose(points_deg)), axis=-1)

    def degrees(self, points_m: np.ndarray) -> np.ndarray:
        longitude, latitude = _projection(self.epsg)(*np.transpose(points_m), inverse=True)
        # An outline that crosses 180° must not go the long way round the world.
        middle = self.epsg % 100 * 6 - 183
        return np.stack([longitude - 360 * np.round((longitude - middle) / 360), latitude], axis=-1)

    def stretch(self, longitude_deg: float, latitude_deg: float) -> tuple[float, float]:
        """How many map metres make a true one here, and the bearing of true north on the map."""
        factors = _projection(self.epsg).get_factors(longitude_deg, latitude_deg)
        return factors.meridional_scale, -math.radians(factors.meridian_convergence)


@cache
def _projection(epsg: int) -> Any:
    from pyproj import Proj

    return Proj(f"EPSG:{epsg}")


def onto_ground(stances: np.ndarray) -> np.ndarray:
    """For stances (..., 8), the homographies (..., 3, 3) from rays to the map."""
    east, north, height, yaw, pitch, roll, rise_east, rise_north = stances.T
    (sy, sp, sr), (cy, cp, cr) = np.sin([yaw, pitch, roll]), np.cos([yaw, pitch, roll])
    # The top of the image is the aircraft's nose, so x is its right wing and y its tail.
    to_north = np.array([cy * sp * sr - sy * cr, -cy * cp, cy * sp * cr + sy * sr])
    to_east = np.array([sy * sp * sr + cy * cr, -sy * cp, sy * sp * cr - cy * sr])
    closing = np.array([cp * sr, sp, cp * cr]) + rise_east * to_east + rise_north * to_north
    rows = np.array([height * to_east + east * closing, height * to_north + north * closing, closing])
    return np.ascontiguousarray(rows.swapaxes(0, 1).T)


def carried(homographies: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Points (..., n, 2) through homographies (..., 3, 3)."""
    moved = points @ np.swapaxes(homographies[..., :2], -1, -2) + homographies[..., None, :, 2]
    return moved[..., :2] / moved[..., 2:]


def rays(lens: Lens, points_px: np.ndarray) -> np.ndarray:
    centred = np.asarray(points_px, float).reshape(-1, 2) - 0.5
    if not any(lens.distortion) or not len(centred):
        return (centred - lens.centre_px) / lens.focal_px
    undistort = getattr(cv2, "undistortPointsIter", cv2.undistortPoints)  # OpenCV 5 joined the two.
    found = undistort(
        centred[:, None], matrix(lens), np.array(lens.distortion), R=None, P=None, criteria=_ROUNDS
    )
    return found.reshape(-1, 2)


def pixels(lens: Lens, seen: np.ndarray) -> np.ndarray:
    """Where rays (..., 2) fall. A distorted lens folds rays from far outside its view back into it."""
    k1, k2, p1, p2, k3 = lens.distortion
    x, y = seen[..., 0], seen[..., 1]
    r2 = x * x + y * y
    radial = 1 + r2 * (k1 + r2 * (k2 + r2 * k3))
    bent = (
        x * radial + 2 * p1 * x * y + p2 * (r2 + 2 * x * x),
        y * radial + 2 * p2 * x * y + p1 * (r2 + 2 * y * y),
    )
    return np.stack(bent, axis=-1) * lens.focal_px + lens.centre_px + 0.5


def rim_px(shape: tuple[int, int]) -> np.ndarray:
    """An image's corners and the middles of its edges, anticlockwise on the screen."""
    shares = np.array([[0, 0], [0, 0.5], [0, 1], [0.5, 1], [1, 1], [1, 0.5], [1, 0], [0.5, 0]])
    return shares * shape[::-1]


def spread(lens: Lens, shape: tuple[int, int]) -> float:
    """How far from its image's middle a usual pixel looks, in heights."""
    return math.hypot(*shape) / lens.focal_px[0] / math.sqrt(12)


def lifted(stances: np.ndarray, points_m: np.ndarray, heights_m: np.ndarray | float) -> np.ndarray:
    """Where things this tall really are, if they hide these points of the ground from these stances."""
    below = stances[..., :2]
    return below + (points_m - below) * (1 - heights_m / stances[..., HEIGHT])[..., None]


@dataclass(frozen=True, eq=False)
class View:
    """One frame of (rows, columns), placed on a zone's map."""

    lens: Lens
    shape: tuple[int, int]
    stance: np.ndarray

    @cached_property
    def to_ground(self) -> np.ndarray:
        return onto_ground(self.stance)

    def ground_m(self, points_px: np.ndarray) -> np.ndarray:
        return carried(self.to_ground, rays(self.lens, points_px))

    def outline_m(self) -> np.ndarray:
        return self.ground_m(rim_px(self.shape))
