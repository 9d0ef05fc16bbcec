"""Kernels that shade a frame's pixels, and lay them on a tile of the map.

Each pixel of the map takes the frame that was most nearly overhead, of those that have a result there. So the
map does not depend on the order of frames, tall plants lean least, and nothing is blurred or outvoted. A
pixel's cost is its squared distance from the point below its camera, plus a little for the camera's height.

A `camera` is one frame as seen from one tile: the homography from the tile's pixels to the frame's rays, row
by row, and then the numbers that are named below.
"""

from typing import Any

import numpy as np
from numba import boolean, float32, intp, njit, types, uint8

from edge.results import NO_DATA
from edge.survey.map.blocks import BLUE, CLASS, NDVI, SIDE_PX

#: WIDEST is the squared length of the outermost ray, and LIFT the cost of the pixel below the camera.
FOCAL_X, FOCAL_Y, CENTRE_X, CENTRE_Y, K1, K2, P1, P2, K3, WIDEST, ROWS, COLUMNS = range(9, 21)
BELOW_X, BELOW_Y, LIFT = range(21, 24)
_CELL_PX = 16
CELLS = SIDE_PX // _CELL_PX

_ZERO, _HALF, _ONE, _TWO, _FULL = (np.float32(each) for each in (0, 0.5, 1, 2, 255))
_BANDS, _PIXELS = types.Array(float32, 3, "C", readonly=True), uint8[:, :, ::1]
_CAMERA, _COSTS = types.UniTuple(float32, LIFT + 1), float32[:, ::1]


@njit(inline="always")
def _byte(share: Any) -> np.uint8:
    """From 0 to 1 as 0 to 255. NaN is 0."""
    share = share if share > _ZERO else _ZERO
    return np.uint8(np.int32((share if share < _ONE else _ONE) * _FULL + _HALF))


@njit(inline="always", error_model="numpy")
def _tone(reflectance: float) -> float:
    """One fixed curve holds soil and snow, and leaves no seams."""
    level = np.float32(1.2) * reflectance / (np.abs(reflectance) + np.float32(0.2))
    return np.float32(0.7) * level + np.float32(0.3) * np.sqrt(np.abs(level))


@njit(
    (_BANDS, types.UniTuple(intp, 5), float32, intp, intp, _PIXELS),
    cache=True,
    nogil=True,
    error_model="numpy",
)
def shade(bands: np.ndarray, shown: tuple, gain: float, top: int, left: int, block: np.ndarray) -> None:
    """Fill a block's colour and NDVI from the `shown` bands: three colours, then red and near infrared or -1.

    A `gain` turns them into reflectance. With a gain of 0 they are a photo's, and are taken as they are.
    """
    # An index that cannot be negative lets the loops run on vectors.
    first, width = np.uint64(left), np.uint64(min(SIDE_PX, bands.shape[2] - left))
    red, nir = shown[3:]
    for y in range(min(SIDE_PX, bands.shape[1] - top)):
        for colour, band in enumerate(shown[:3]):
            for x in range(width):
                value = bands[band, top + y, first + x]
                block[BLUE + colour, y, x] = _byte(_tone(value * gain) if gain else value)
        if nir < 0:
            continue
        for x in range(width):
            value = bands[nir, top + y, first + x]
            block[NDVI, y, x] = _byte(value / (value + bands[red, top + y, first + x]))


@njit(inline="always", error_model="numpy")
def _in_frame(camera: tuple, x: float, y: float) -> tuple[Any, Any]:
    nearness = _ONE / max(camera[6] * x + camera[7] * y + camera[8], np.float32(1e-6))
    u = (camera[0] * x + camera[1] * y + camera[2]) * nearness
    v = (camera[3] * x + camera[4] * y + camera[5]) * nearness
    # Past the outermost ray, the terms of distortion would fold the ground back into the picture.
    is_bent = u * u + v * v < camera[WIDEST]
    r2, uv = (u * u + v * v, u * v) if is_bent else (camera[WIDEST], _ZERO)
    radial = _ONE + r2 * (camera[K1] + r2 * (camera[K2] + r2 * camera[K3]))
    across = u * radial + _TWO * camera[P1] * uv + camera[P2] * (r2 + _TWO * min(u * u, r2))
    down = v * radial + _TWO * camera[P2] * uv + camera[P1] * (r2 + _TWO * min(v * v, r2))
    return across * camera[FOCAL_X] + camera[CENTRE_X] + _HALF, down * camera[FOCAL_Y] + camera[
        CENTRE_Y
    ] + _HALF


@njit(inline="always")
def _cost(camera: tuple, x: float, y: float) -> float:
    across, down = x - camera[BELOW_X], y - camera[BELOW_Y]
    return across * across + down * down + camera[LIFT]


@njit((_CAMERA, _COSTS, boolean[:, ::1]), cache=True, nogil=True, error_model="numpy")
def needed(camera: tuple, worst: np.ndarray, has: np.ndarray) -> np.ndarray:
    """For each block that a frame `has`, the cells of the tile that it may better.

    `worst` is the highest cost in each cell. The answer has a bit for each cell, and a word for each row.
    """
    cells, side = np.zeros((has.shape[0], has.shape[1], CELLS), np.uint16), np.float32(_CELL_PX)
    for down in range(CELLS):
        for across in range(CELLS):
            left, top = np.float32(across) * side, np.float32(down) * side
            x, y = min(max(camera[BELOW_X], left), left + side), min(max(camera[BELOW_Y], top), top + side)
            if _cost(camera, x, y) >= worst[down, across]:
                continue
            u0 = v0 = np.float32(1e9)
            u1 = v1 = np.float32(-1e9)
            for corner in range(4):
                u, v = _in_frame(
                    camera, left + np.float32(corner % 2) * side, top + np.float32(corner // 2) * side
                )
                u0, v0, u1, v1 = min(u0, u), min(v0, v), max(u1, u), max(v1, v)
            # A cell's sides may bow by a pixel.
            u0, v0 = max(u0 - _ONE, _ZERO), max(v0 - _ONE, _ZERO)
            u1, v1 = min(u1 + _ONE, camera[COLUMNS] - _ONE), min(v1 + _ONE, camera[ROWS] - _ONE)
            if u0 <= u1 and v0 <= v1:
                for row in range(int(v0) // SIDE_PX, int(v1) // SIDE_PX + 1):
                    for column in range(int(u0) // SIDE_PX, int(u1) // SIDE_PX + 1):
                        cells[row, column, down] |= has[row, column] << across
    return cells


@njit(
    (_CAMERA, _PIXELS, intp, intp, types.uint16[::1], _PIXELS, _COSTS, _COSTS),
    cache=True,
    nogil=True,
    error_model="numpy",
)
def lay(
    camera: tuple,
    block: np.ndarray,
    row: int,
    column: int,
    cells: np.ndarray,
    tile: np.ndarray,
    costs: np.ndarray,
    worst: np.ndarray,
) -> None:
    """Lay one block of a frame on these cells of the tile, wherever it is the best yet."""
    area, count = SIDE_PX * SIDE_PX, _CELL_PX * _CELL_PX
    sources, offers = np.empty(count, np.int32), np.empty(count, np.float32)
    given, taken, held = block.reshape(-1), tile.reshape(-1), costs.reshape(-1)
    for cell in range(CELLS * CELLS):
        down, across = divmod(cell, CELLS)
        if not cells[down] >> across & 1:
            continue
        # The arithmetic is kept apart from the copying, so that it runs on vectors.
        for i in range(count):
            x = np.float32(np.int32(across * _CELL_PX + i % _CELL_PX)) + _HALF
            y = np.float32(np.int32(down * _CELL_PX + i // _CELL_PX)) + _HALF
            u, v = _in_frame(camera, x, y)
            u, v = u - np.float32(column * SIDE_PX), v - np.float32(row * SIDE_PX)
            is_on_block = (u >= 0) & (u < SIDE_PX) & (v >= 0) & (v < SIDE_PX)
            sources[i] = np.int32(v) * np.int32(SIDE_PX) + np.int32(u) if is_on_block else np.int32(-1)
            offers[i] = _cost(camera, x, y)
        highest = _ZERO
        for i in range(count):
            source = np.uint64(sources[i])
            target = np.uint64((down * _CELL_PX + i // _CELL_PX) * SIDE_PX + across * _CELL_PX + i % _CELL_PX)
            if (
                sources[i] >= 0
                and offers[i] < held[target]
                and given[source + np.uint64(CLASS * area)] != NO_DATA
            ):
                held[target] = offers[i]
                for plane in range(NDVI + 1):
                    taken[target + np.uint64(plane * area)] = given[source + np.uint64(plane * area)]
            highest = max(highest, held[target])
        worst[down, across] = highest
