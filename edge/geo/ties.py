"""Points of the ground that two frames both show, found from their content alone.

Corners are matched by their descriptors, which needs no pose. The plane that most of them agree on is taken
for the ground. Patches of one picture are then laid on the other, and followed to a fraction of a pixel.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from edge.geo import lens as lenses
from edge.geo import marks
from edge.geo.view import carried
from edge.place import Lens

SIDE_PX = 640
#: Each pair of frames is held together by this many points.
POINTS = 16
_CORNERS, _BLOBS = 800, 4000
_LEAST_MATCHES, _BEST_MATCHES = 12, 150
#: A point is followed by a window round it, which may move within a patch.
_WINDOW_PX, _PATCH_PX = 15, 24
#: What a point is trusted to at best. Lenses and ground are never quite as modelled.
_LEAST_ERROR_PX = 0.4


@dataclass(frozen=True, eq=False)
class Look:
    """A frame, small, grey and without distortion, with 0 for no data; and its corners."""

    grey: np.ndarray
    to_pixels: np.ndarray  # from rays
    corners_px: np.ndarray
    descriptors: np.ndarray  # uint8 (corners, 32)

    @classmethod
    def of(cls, band: np.ndarray, valid: np.ndarray, lens: Lens) -> "Look":
        factor = math.ceil(max(band.shape) / SIDE_PX)
        grey = _stretched(marks.shrunk(np.ascontiguousarray(band), np.ascontiguousarray(valid), factor))
        own = lenses.shrunk(lens, factor)
        if any(own.distortion):
            maps = lenses.source_maps(own, lenses.matrix(own), (grey.shape[1], len(grey)))
            grey = cv2.remap(grey, *maps, cv2.INTER_LINEAR)
        return cls(grey, lenses.matrix(own), *_corners(grey))

    @cached_property
    def blobs(self) -> tuple[np.ndarray, np.ndarray]:
        """Their places and descriptors."""
        finder = cv2.SIFT.create(_BLOBS, contrastThreshold=0.02)
        found, descriptors = finder.detectAndCompute(self.grey, _inside(self.grey))
        return _places(found), descriptors


@dataclass(frozen=True, eq=False)
class Tie:
    """The rays (2, POINTS, 2) to the same points from two frames, and how far to trust them."""

    rays: np.ndarray
    error_rad: float


def tie(one: Look, other: Look) -> Tie | None:
    if min(len(one.corners_px), len(other.corners_px)) < _LEAST_MATCHES:
        return None
    distances, nearest = marks.nearest_two(one.descriptors.view(np.uint64), other.descriptors.view(np.uint64))
    starts, ends = _clear(one.corners_px, other.corners_px, distances, nearest, 0.85)
    if not (agreed := _plane(starts[:_BEST_MATCHES], ends[:_BEST_MATCHES], 2.5, cv2.USAC_PROSAC)):
        return None
    rough, starts = agreed[0], one.corners_px.round()
    ends = carried(rough, starts)
    is_inside = (ends > _WINDOW_PX / 2) & (ends < np.subtract(other.grey.shape[::-1], _WINDOW_PX / 2 + 1))
    starts = starts[is_inside.all(axis=1)]
    if len(starts) < _LEAST_MATCHES:
        return None
    return _tie(one, other, *_followed(one.grey, other.grey, rough, starts[marks.spread(starts, 4 * POINTS)]))


def tie_by_blobs(one: Look, other: Look) -> Tie | None:
    """Far slower, but finds the little ground there is between trees, whose corners all look alike."""
    (starts, ones), (ends, others) = one.blobs, other.blobs
    if min(len(starts), len(ends)) < _LEAST_MATCHES:
        return None
    distances, nearest = cv2.batchDistance(ones, others, cv2.CV_32F, normType=cv2.NORM_L2, K=2)
    # So few matches lie on the ground that plain RANSAC may settle for a corner of it.
    return _tie(one, other, *_clear(starts, ends, distances, nearest[:, 0], 0.8), method=cv2.USAC_ACCURATE)


def _stretched(small: np.ndarray) -> np.ndarray:
    """Light as shades from 1 to 255, with 0 for no data."""
    with np.errstate(invalid="ignore"):
        roots = np.sqrt(small)
    is_known = np.isfinite(roots)
    sample = np.sort(roots[::3, ::3][is_known[::3, ::3]])
    dark, light = sample[[len(sample) // 100, -1 - len(sample) // 100]] if len(sample) else (0, 1)
    gain = 254 / max(float(light - dark), 0.05 * float(light), 1e-9)
    return cv2.convertScaleAbs(np.fmax(roots, dark), alpha=gain, beta=1 - gain * float(dark)) * is_known


def _corners(grey: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Their places and descriptors. Faint ones are slow to sift, and are sought only if bold ones are few."""
    found: Sequence[cv2.KeyPoint] = ()
    for contrast in (40, 12) if min(grey.shape) > 40 else ():
        finder = cv2.ORB.create(_CORNERS, nlevels=3, edgeThreshold=16, patchSize=21, fastThreshold=contrast)
        found, descriptors = finder.detectAndCompute(grey, _inside(grey))
        if len(found) > 0.9 * _CORNERS:
            break
    return _places(found), descriptors if found else np.empty((0, 32), np.uint8)


def _followed(
    one: np.ndarray, other: np.ndarray, rough: np.ndarray, starts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Those of some whole-pixel places in one picture that are found in the other, and where."""
    # Only the patches round them are needed, so these are cut from both and stacked in one column.
    offsets = np.indices((_PATCH_PX,) * 2, np.float32)[::-1] - _PATCH_PX // 2
    places = cv2.merge(
        [(np.float32(starts[:, i, None, None]) + offsets[i]).reshape(-1, _PATCH_PX) for i in (0, 1)]
    )
    own = cv2.remap(one, places, None, cv2.INTER_NEAREST)  # type: ignore[call-overload]
    laid = cv2.remap(other, cv2.perspectiveTransform(places, rough), None, cv2.INTER_LINEAR)  # type: ignore[call-overload]
    shared = np.minimum(own, laid)
    # The two were stretched to their own ranges, and the tracker expects one.
    (mean, deviation), (own_mean, own_deviation) = (
        np.ravel(cv2.meanStdDev(each, mask=shared)) for each in (laid, own)
    )
    gain = float(own_deviation) / max(float(deviation), 1e-6)
    laid = cv2.addWeighted(laid, gain, laid, 0, float(own_mean - gain * mean))
    middles = np.full(starts.shape, _PATCH_PX // 2, np.float32)
    middles[:, 1] += np.arange(len(starts)) * _PATCH_PX
    ends, is_found, _ = cv2.calcOpticalFlowPyrLK(
        own, laid, middles, None, winSize=(_WINDOW_PX,) * 2, maxLevel=0
    )  # type: ignore[call-overload]
    has_data = shared.reshape(-1, _PATCH_PX, _PATCH_PX)[:, 4:-3, 4:-3].all(axis=(1, 2))
    kept = has_data & (is_found.ravel() > 0) & (np.hypot(*(ends - middles).T) < 4)
    return starts[kept], carried(rough, (starts + (ends - middles))[kept])


def _tie(
    one: Look, other: Look, starts: np.ndarray, ends: np.ndarray, method: int = cv2.RANSAC
) -> Tie | None:
    if not (found := _plane(starts, ends, 1.5, method)):
        return None
    plane, starts, ends = found
    misfit_px = np.sqrt(np.mean((carried(plane, starts) - ends) ** 2))
    starts = np.resize(starts[marks.spread(starts, POINTS)], (POINTS, 2))
    to_rays = np.stack([np.linalg.inv(one.to_pixels), np.linalg.inv(other.to_pixels) @ plane])
    return Tie(carried(to_rays, starts), float((_LEAST_ERROR_PX + 4 * misfit_px) / other.to_pixels[0, 0]))


def _clear(
    starts: np.ndarray, ends: np.ndarray, distances: np.ndarray, nearest: np.ndarray, ratio: float
) -> tuple[np.ndarray, np.ndarray]:
    """The places in each picture of the marks whose match is clearly better than their second, best first."""
    clear = np.flatnonzero(distances[:, 0] < ratio * distances[:, 1])
    clear = clear[np.argsort(distances[clear, 0], kind="stable")]
    # A place is matched once, though it may be marked at several turns or sizes.
    _, firsts = np.unique(ends[nearest[clear]].round() @ [1, 2 * SIDE_PX], return_index=True)
    clear = clear[np.sort(firsts)]
    return starts[clear], ends[nearest[clear]]


def _plane(
    starts: np.ndarray, ends: np.ndarray, within_px: float, method: int = cv2.RANSAC
) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    """The homography that most matches agree on, and those matches."""
    if len(starts) < _LEAST_MATCHES:
        return None
    plane, on_it = cv2.findHomography(starts, ends, method, within_px, maxIters=1000, confidence=0.999)
    if plane is None or on_it.sum() < _LEAST_MATCHES:
        return None
    starts, ends = starts[on_it.ravel() > 0], ends[on_it.ravel() > 0]
    # Two views from above differ by little more than a turn and a change of scale.
    moved = carried(plane, starts.mean(axis=0) + np.array([[0, 0], [1, 0], [0, 1]]))
    most, least = np.linalg.svd(steps := moved[1:] - moved[0], compute_uv=False)
    is_likely = np.linalg.det(steps) > 0 and 0.4 < least <= most < min(2.5, 1.5 * least)
    return (plane, starts, ends) if is_likely else None


def _inside(grey: np.ndarray) -> np.ndarray:
    """The mask of pixels whose whole window has data."""
    return cv2.erode(grey, np.ones((_WINDOW_PX + 2,) * 2, np.uint8), borderValue=(0,)).astype(
        bool
    ) * np.uint8(255)


def _places(found: Sequence[cv2.KeyPoint]) -> np.ndarray:
    return np.array(cv2.KeyPoint.convert(found), float).reshape(-1, 2)
