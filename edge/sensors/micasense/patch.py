"""Finding the panel's grey square in each band, and telling it from the ground around it."""

from dataclasses import dataclass

import cv2
import numpy as np

from edge.geo import lens as optics
from edge.sensors.micasense import alignment
from edge.sensors.micasense.alignment import View
from edge.sensors.micasense.capture import BandFile
from edge.sensors.micasense.header import Header
from edge.sensors.micasense.qr import Code
from edge.sensors.micasense.radiance import Response

#: A clean panel's radiance varies by 1 to 3% of its mean; grass, or the edge of a shadow, by far more.
MAX_UNEVENNESS = 0.06
_MIN_PIXELS = 100
#: MicaSense counts a panel as saturated above this, a little short of the sensor's last count.
_BRIGHTEST_COUNT = 65000


@dataclass(frozen=True)
class Patch:
    """One band's view of what may be the panel."""

    file: BandFile
    square: np.ndarray  # corners, in raw pixels
    radiance: float
    unevenness: float
    clipped_share: float

    @property
    def is_even(self) -> bool:
        return self.unevenness <= MAX_UNEVENNESS


def tagged_square(header: Header) -> np.ndarray | None:
    corners = header.tags.numbers("ReflectArea")
    return np.reshape(corners, (4, 2)) if len(corners) == 8 else None


def tagged(file: BandFile) -> Patch | None:
    """The square that the camera found."""
    square = tagged_square(file.header)
    return None if square is None else _patch(file, square)


def beside(file: BandFile, code: Code) -> Patch | None:
    """The most even square beside the code, of those too bright to be the panel's case or the soil."""
    if (label := _pixels(file, code.corners)) is None:
        return None
    # Panels reflect half of the light or more, and the label's white paper about four fifths.
    least = 0.4 * np.percentile(label[0], 85)
    patches = [_patch(file, square) for square in code.squares()]
    bright = [patch for patch in patches if patch and patch.radiance >= least]
    return min(bright, key=lambda patch: patch.unevenness, default=None)


def carried_over(file: BandFile, known: Patch) -> Patch | None:
    """The square that another band found, where it lies in this one."""
    view, reference = View(file, known.file.header), View(known.file, known.file.header)
    if (fit := alignment.solve(view, reference)) is None:
        return None
    on_grid = optics.on_grid(reference.lens, optics.matrix(reference.lens), known.square)
    return _patch(file, optics.on_sensor(view.lens, fit.to_grid, on_grid))


def _patch(file: BandFile, square: np.ndarray) -> Patch | None:
    if (pixels := _pixels(file, square)) is None or not _has_edges(file, square, float(pixels[1].mean())):
        return None
    light, counts = pixels
    if (mean := float(light.mean(dtype=np.float64))) <= 0:
        return None
    return Patch(file, square, mean, float(light.std()) / mean, float((counts > _BRIGHTEST_COUNT).mean()))


def _has_edges(file: BandFile, square: np.ndarray, mean_count: float) -> bool:
    """Whether the light changes a little way out from each side. Snow and concrete are even, but go on."""
    centre, level = square.mean(axis=0), mean_count - (file.header.black_level or 0)
    outward, along = np.linspace(1, 4, 40)[:, None, None], np.linspace(-0.4, 0.4, 9)[:, None]
    for start, end in zip(square, np.roll(square, 1, axis=0), strict=True):
        places = np.round(centre + outward * ((start + end) / 2 - centre) + along * (end - start)).astype(int)
        if ((places >= 0) & (places < file.header.imager.size)).all():
            profile = file.counts[places[..., 1], places[..., 0]].mean(axis=1)
            if np.abs(profile - mean_count).max() < 0.25 * level:
                return False
    return True


def _pixels(file: BandFile, square: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """The radiance and counts inside a quadrilateral, unless it is tiny or leaves the image."""
    if not ((square >= 0) & (square <= np.subtract(file.header.imager.size, 1))).all():
        return None
    corners = np.round(square).astype(np.int32)
    left, top, width, height = cv2.boundingRect(corners)
    inside = np.zeros((height, width), np.uint8)
    cv2.fillConvexPoly(inside, cv2.convexHull(corners - np.array([left, top], np.int32)), (1,))
    if inside.sum() < _MIN_PIXELS:
        return None
    window = np.s_[top : top + height, left : left + width]
    return Response.of(file.header).light(file.counts, window)[inside > 0], file.counts[window][inside > 0]
