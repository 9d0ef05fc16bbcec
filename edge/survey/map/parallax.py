"""The heights of a detector's boxes.

A crown 10 m up, seen from 40 m, slides a third of the camera's travel across the ground between frames. So a
frame is compared with its neighbours as if the ground lay at each of many levels, and the level at which a
box's pixels agree best is its own.
"""

import cv2
import numpy as np

from edge import threads
from edge.geo.lens import shrinking
from edge.geo.view import HEIGHT, carried, onto_ground
from edge.survey.map.layout import Layout

#: The levels that are tried, as shares of the camera's height.
_LOWEST, HIGHEST, _MOST_LEVELS = -0.05, 0.6, 96
_LEAST_AGREEMENT, _LEAST_HALF_PX = 0.4, 4
#: A nearer frame than this, in heights, shows no parallax.
_LEAST_BASE = 0.04


def heights_m(layout: Layout, number: int, rays: np.ndarray) -> np.ndarray:
    """For boxes of one frame, as the rays (n, 4, 2) to their corners. NaN where no level agrees."""
    if not (others := _either_side(layout, number)):
        return np.full(len(rays), np.nan)
    stance, (own, to_pixels) = layout.stances[number], _detail(layout, number)
    # Levels are a pixel of parallax apart.
    nearest, furthest = 1 / (1 - _LOWEST), 1 / (1 - HIGHEST)
    base = np.hypot(*(layout.stances[others[-1], :2] - stance[:2])) / stance[HEIGHT]
    count = int(np.clip((furthest - nearest) * to_pixels[0, 0] * base, 8, _MOST_LEVELS))
    levels_m = stance[HEIGHT] * (1 - 1 / np.linspace(nearest, furthest, count))
    lowered = levels_m[:, None] * np.eye(8)[HEIGHT]

    corners_px = carried(to_pixels, rays)
    middles, halves = (
        corners_px.mean(axis=1) + 0.5,
        np.maximum(0.35 * np.ptp(corners_px, axis=1), _LEAST_HALF_PX),
    )
    (left, top), (right, bottom) = (
        (middles + sign * halves).round().clip(0, own.shape[::-1]).astype(int).T for sign in (-1, 1)
    )
    corners = np.array([bottom, top, bottom, top]) * (own.shape[1] + 1) + [right, right, left, left]

    def summed(image: np.ndarray) -> np.ndarray:
        """Over each box."""
        a, b, c, d = cv2.integral(image, sdepth=cv2.CV_64F).take(corners)
        return a - b - c + d

    squares, neighbours = own * own, []
    least_shared, to_ground = 0.7 * summed(squares), onto_ground(stance - lowered) @ np.linalg.inv(to_pixels)
    for other in others:
        theirs, their_pixels = _detail(layout, other)
        neighbours.append(
            (theirs, their_pixels @ np.linalg.inv(onto_ground(layout.stances[other] - lowered)) @ to_ground)
        )
    agreements = np.zeros((count, len(rays)))

    def compare(level: int) -> None:
        views = np.zeros(len(rays))
        for theirs, planes in neighbours:
            laid = cv2.warpPerspective(
                theirs, planes[level], own.shape[::-1], flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
            )
            shared = summed(squares * (laid != 0))
            correlation = summed(own * laid) / np.sqrt(np.maximum(shared * summed(laid * laid), 1e-6))
            agreements[level] += correlation * (shared > least_shared)
            views += shared > least_shared
        agreements[level] /= np.maximum(views, 1)

    threads.each(compare, range(count))
    return np.where(agreements.max(axis=0) > _LEAST_AGREEMENT, levels_m[agreements.argmax(axis=0)], np.nan)


def _either_side(layout: Layout, number: int) -> list[int]:
    """The nearest frame, and the nearest on the other side. One of the two sees each part of this one."""
    others = layout.within(layout.boxes_m[number])
    offsets_m = layout.stances[others, :2] - layout.stances[number, :2]
    apart_m = np.hypot(*offsets_m.T)
    order = np.argsort(apart_m, kind="stable")
    order = order[apart_m[order] > _LEAST_BASE * layout.stances[number, HEIGHT]]
    opposite = order[offsets_m[order] @ offsets_m[order[0]] < 0] if len(order) else order
    return others[[*order[:1], *opposite[:1]]].tolist()


def _detail(layout: Layout, number: int) -> tuple[np.ndarray, np.ndarray]:
    """A frame's fine detail at half the size of its look, and the homography from rays to that."""
    look = layout.look(number)
    factor = 2 if max(look.grey.shape) > 400 else 1
    rows, columns = (max(side // factor, 1) for side in look.grey.shape)
    whole = look.grey[: rows * factor, : columns * factor].astype(np.float32)
    grey = cv2.resize(whole, (columns, rows), interpolation=cv2.INTER_AREA)
    is_inside = cv2.erode(grey, np.ones((7, 7), np.uint8)) > 0
    detail = cv2.GaussianBlur(grey, (0, 0), 0.7) - cv2.GaussianBlur(grey, (0, 0), 3)
    return detail * is_inside, shrinking(factor) @ look.to_pixels
