"""Kernels for finding the same marks in two pictures."""

from typing import Any

import numpy as np
from numba import njit, types
from numba.extending import intrinsic

_IMAGE, _MASK = (types.Array(kind, 2, "C", readonly=True) for kind in (types.float32, types.boolean))
_WORDS = types.Array(types.uint64, 2, "C", readonly=True)


@njit((_IMAGE, _MASK, types.intp), cache=True, nogil=True)
def shrunk(band: np.ndarray, valid: np.ndarray, factor: int) -> np.ndarray:
    """The mean of each square of `factor` pixels, or NaN where one of them is not valid."""
    small = np.zeros((max(len(band) // factor, 1), max(band.shape[1] // factor, 1)), np.float32)
    sums = np.zeros(band.shape[1] + factor, np.float32)
    for row in range(len(small)):
        sums[:] = 0
        for y in range(row * factor, min((row + 1) * factor, len(band))):
            for x in range(band.shape[1]):
                value = band[y, x]
                sums[x] += value if valid[y, x] else np.float32(np.nan)
        for offset in range(factor):
            for column in range(small.shape[1]):
                small[row, column] += sums[column * factor + offset] * np.float32(1 / factor**2)
    return small


@intrinsic
def _count(_: Any, word: Any) -> Any:
    return types.int64(word), lambda context, builder, signature, values: builder.ctpop(values[0])


@njit((_WORDS, _WORDS), cache=True, nogil=True)
def nearest_two(ones: np.ndarray, others: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each descriptor of 256 bits: how many differ from its two nearest others, and which is nearest."""
    distances, nearest = np.empty((len(ones), 2), np.int64), np.empty(len(ones), np.int64)
    words, keys = others.T.copy(), np.empty(len(others), np.int32)
    for one in range(len(ones)):
        a, b, c, d = ones[one, 0], ones[one, 1], ones[one, 2], ones[one, 3]
        # With the distance in its high bits, the least key names the nearest. These loops run on vectors.
        best = second = np.int32(2**30)
        for i in range(len(keys)):
            bits = (
                _count(a ^ words[0, i])
                + _count(b ^ words[1, i])
                + _count(c ^ words[2, i])
                + _count(d ^ words[3, i])
            )
            keys[i] = bits << 16 | i
        for i in range(len(keys)):
            best = min(best, keys[i])
        keys[best & 0xFFFF] = second
        for i in range(len(keys)):
            second = min(second, keys[i])
        distances[one, 0], distances[one, 1], nearest[one] = best >> 16, second >> 16, best & 0xFFFF
    return distances, nearest


@njit((types.float64[:, ::1], types.intp), cache=True, nogil=True)
def spread(points: np.ndarray, count: int) -> np.ndarray:
    """Which points to take, up to `count`: each is the furthest from those before it, or from the middle."""
    chosen, apart = np.zeros(min(count, len(points)), np.int64), np.zeros(len(points))
    x = y = 0.0
    for i in range(len(points)):
        x, y = x + points[i, 0] / len(points), y + points[i, 1] / len(points)
    for taken in range(len(chosen)):
        for i in range(len(points)):
            squared = (points[i, 0] - x) ** 2 + (points[i, 1] - y) ** 2
            apart[i] = min(apart[i], squared) if taken > 1 else squared
            if apart[i] > apart[chosen[taken]]:
                chosen[taken] = i
        x, y = points[chosen[taken], 0], points[chosen[taken], 1]
    return chosen
