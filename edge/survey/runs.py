"""Kernels that turn a class map into outlines, by way of runs.

A run is a stretch of one class along one row. Runs that share a pixel's side are one patch. Each run has a
left and a right edge, and an outline is those edges joined end to end: along the line between two rows, sort
the edges of a patch that meet it, and the first joins the second, the third the fourth, and so on. After one
look at each pixel all work is on runs, so a speckled map is cheap and a large one can be taken in strips.
"""

import numpy as np
from numba import njit

ROW, START, END, CLASS = range(4)
_LEAP_PX = 64


@njit(cache=True, nogil=True)
def _changes(row: np.ndarray) -> int:
    count = np.int32(0)
    for x in range(len(row) - 1):
        count = np.int32(count + (row[x] != row[x + 1]))
    return int(count)


@njit(cache=True, nogil=True, inline="always")
def _run_end(row: np.ndarray, start: int) -> int:
    """Where the run at `start` ends. A long one is followed in leaps, which are vectorised."""
    x, kind = start + 1, row[start]
    while x < len(row) and row[x] == kind:
        x += 1
        while (x - start) % _LEAP_PX == 0 and x + _LEAP_PX <= len(row):
            others = np.uint8(0)
            for i in range(_LEAP_PX):
                others = np.uint8(others | (row[np.uint64(x + i)] ^ kind))
            if others:
                break
            x += _LEAP_PX
    return x


@njit(cache=True, nogil=True)
def scan(
    classes: np.ndarray, confidence: np.ndarray, wanted: np.ndarray, top: int
) -> tuple[np.ndarray, np.ndarray]:
    """The runs of the `wanted` classes in reading order, and the sum of confidence along each."""
    height, width = classes.shape
    most = height
    for y in range(height):
        most += _changes(classes[y])
    runs, sums, count = np.empty((most, 4), np.int32), np.empty(most, np.float64), 0
    for y in range(height):
        row, x = classes[y], 0
        while x < width:
            start, kind = x, row[x]
            x = _run_end(row, x)
            if wanted[kind]:
                total = 0.0
                for value in confidence[y, start:x]:
                    total += value
                runs[count], sums[count] = (top + y, start, x, np.int64(kind)), total
                count += 1
    return runs[:count], sums[:count]


@njit(cache=True, nogil=True, inline="always")
def _root(parent: np.ndarray, run: int) -> int:
    while parent[run] != run:
        parent[run] = parent[parent[run]]
        run = parent[run]
    return run


@njit(cache=True, nogil=True)
def label(runs: np.ndarray, most_runs: int) -> np.ndarray:
    """Each run's patch, numbered in reading order. A patch that reaches `most_runs` grows no further."""
    count = len(runs)
    parent, size = np.arange(count, dtype=np.int32), np.ones(count, np.int32)
    first_above = 0
    for run in range(count):
        row, start = runs[run, ROW] - 1, runs[run, START]
        while runs[first_above, ROW] < row or (
            runs[first_above, ROW] == row and runs[first_above, END] <= start
        ):
            first_above += 1
        above = first_above
        while runs[above, ROW] == row and runs[above, START] < runs[run, END]:
            if runs[above, CLASS] == runs[run, CLASS]:
                one, other = _root(parent, above), _root(parent, run)
                if one != other and size[one] + size[other] <= most_runs:
                    parent[max(one, other)] = min(one, other)
                    size[min(one, other)] += size[max(one, other)]
            above += 1
    labels, patches = np.empty(count, np.int32), 0
    for run in range(count):
        labels[run] = patches if parent[run] == run else labels[parent[run]]
        patches += parent[run] == run
    return labels


@njit(cache=True, nogil=True)
def measure(runs: np.ndarray, sums: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, ...]:
    """Each patch's class, last row, number of runs, area, and sums of confidence, x and y over its pixels."""
    count = labels.max() + 1 if len(labels) else 0
    kinds, last_rows = np.zeros(count, np.uint8), np.zeros(count, np.int32)
    sizes, areas, totals = np.zeros(count, np.int64), np.zeros(count, np.int64), np.zeros((count, 3))
    for run, patch in enumerate(labels):
        length = runs[run, END] - runs[run, START]
        kinds[patch], last_rows[patch] = runs[run, CLASS], runs[run, ROW]
        sizes[patch] += 1
        areas[patch] += length
        totals[patch, 0] += sums[run]
        totals[patch, 1] += length * (runs[run, START] + length / 2)
        totals[patch, 2] += length * (runs[run, ROW] + 0.5)
    return kinds, last_rows, sizes, areas, totals


@njit(cache=True, nogil=True)
def _edges(runs: np.ndarray, labels: np.ndarray, chosen: np.ndarray, sizes: np.ndarray) -> tuple:
    """The x and row of the chosen patches' edges, left then right, and where each patch's edges begin."""
    firsts, free = np.zeros(len(chosen) + 1, np.int64), np.full(len(sizes), -1, np.int64)
    firsts[1:] = np.cumsum(2 * sizes[chosen])
    free[chosen] = firsts[:-1]
    xs, rows = np.empty(firsts[-1], np.int32), np.empty(firsts[-1], np.int32)
    for run, patch in enumerate(labels):
        edge = free[patch]
        if edge >= 0:
            xs[edge], xs[edge + 1] = runs[run, START], runs[run, END]
            rows[edge] = rows[edge + 1] = runs[run, ROW]
            free[patch] += 2
    return xs, rows, firsts


@njit(cache=True, nogil=True)
def _join(xs: np.ndarray, rows: np.ndarray, firsts: np.ndarray) -> np.ndarray:
    """The edge that follows each edge. Left edges, the even ones, point down, and right edges point up."""
    following = np.empty(len(xs), np.int32)
    for patch in range(len(firsts) - 1):
        upper = middle = firsts[patch]
        while upper < firsts[patch + 1]:
            end = lower = middle
            while end < firsts[patch + 1] and rows[end] == rows[middle]:
                end += 2
            arriving = leaving = -1
            while upper < middle or lower < end:
                # Left before right at one x joins pixels that touch at a corner, so no ring touches itself.
                if lower == end or (
                    upper < middle and 2 * xs[upper] + upper % 2 <= 2 * xs[lower] + lower % 2
                ):
                    edge, arrives = upper, upper % 2 == 0
                    upper += 1
                else:
                    edge, arrives = lower, lower % 2 == 1
                    lower += 1
                arriving, leaving = (edge, leaving) if arrives else (arriving, edge)
                if arriving >= 0 and leaving >= 0:
                    following[arriving] = leaving
                    arriving = leaving = -1
            middle = end
    return following


@njit(cache=True, nogil=True)
def outline(
    runs: np.ndarray, labels: np.ndarray, chosen: np.ndarray, sizes: np.ndarray, min_hole_px: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The chosen patches' closed rings: corners, each ring's first corner and each patch's first ring."""
    xs, rows, firsts = _edges(runs, labels, chosen, sizes)
    following = _join(xs, rows, firsts)
    corners, ring_starts = np.empty((len(xs) * 5 // 2, 2), np.int32), np.zeros(len(xs) // 2 + 1, np.int64)
    patch_starts, rings = np.zeros(len(firsts), np.int64), 0
    for patch in range(len(chosen)):
        for first in range(firsts[patch], firsts[patch + 1]):
            edge, count, hole_px = first, ring_starts[rings], 0
            while following[edge] >= 0:
                after, following[edge] = following[edge], -1
                hole_px += -xs[edge] if edge % 2 else xs[edge]
                if xs[after] != xs[edge]:
                    corners[count, 0], corners[count + 1, 0] = xs[edge], xs[after]
                    corners[count, 1] = corners[count + 1, 1] = rows[edge] + 1 - edge % 2
                    count += 2
                edge = after
            if first == firsts[patch] or hole_px >= max(min_hole_px, 1):
                corners[count] = corners[ring_starts[rings]]
                rings += 1
                ring_starts[rings] = count + 1
        patch_starts[patch + 1] = rings
    return corners[: ring_starts[rings]].copy(), ring_starts[: rings + 1].copy(), patch_starts


@njit(cache=True, nogil=True)
def tally(
    classes: np.ndarray, pixel_m2: np.ndarray, cell_px: int, pixels: np.ndarray, areas_m2: np.ndarray
) -> None:
    """Add to each class's pixels and area. `pixel_m2` has a value for every `cell_px` pixels of each row."""
    counts = np.zeros(256, np.int64)
    for y in range(len(classes)):
        for cell in range(pixel_m2.shape[1]):
            part = classes[y, cell * cell_px : (cell + 1) * cell_px]
            if _changes(part):
                for kind in part:
                    counts[kind] += 1
            else:
                counts[part[0]] += len(part)
            for kind in range(len(pixels)):
                pixels[kind] += counts[kind]
                areas_m2[kind] += counts[kind] * pixel_m2[y, cell]
                counts[kind] = 0
