"""Which of the map's tiles are to be drawn again, and how soon.

At 80% overlap five frames in a row each show a tile better than the last. So a tile is drawn at once only if
a frame fills blank ground on it, or its frames have moved. A better view waits until the camera has passed.
"""

import cv2
import numpy as np

from edge.geo import view
from edge.results import NO_DATA
from edge.survey.map import tiles
from edge.survey.map.blocks import SIDE_PX
from edge.survey.map.layout import Layout
from edge.survey.map.painter import Painter, least_costs
from edge.survey.map.store import INCOMPLETE, MOVED, NEW_GROUND, Store
from edge.survey.map.tiles import SMALL_STEP, Place

#: A frame that has moved by this share of its width is drawn again while the flight goes on.
_MOVED = 0.01
#: The pixels of a tile that its small copy holds, as x and y.
_SAMPLES_PX = (np.indices((SIDE_PX // SMALL_STEP,) * 2)[::-1].reshape(2, -1).T + 0.5) * SMALL_STEP + 0.5
_ALL_BLANK = bytes([NO_DATA]) * len(_SAMPLES_PX)
_MARK = """
    INSERT INTO stale VALUES (?, ?, ?3, ?4)
    ON CONFLICT DO UPDATE SET need = need | ?3, frame = max(frame, ?4)
"""


class Stale:
    """Call what marks tiles within a store's change."""

    def __init__(self, store: Store, layout: Layout, painter: Painter) -> None:
        self._store, self._layout, self._painter = store, layout, painter
        #: Where each frame with results stood when its tiles were last marked.
        self._marked = dict(enumerate(layout.stances.copy()))

    def due(self, most_spare: int) -> list[Place]:
        """The tiles with new ground, and so many of the others that are worth drawing now."""
        query, is_passed = "SELECT row, col FROM stale WHERE", f"frame < {len(self._layout) - 1}"
        is_urgent = f"(need & {NEW_GROUND} OR need & {INCOMPLETE} AND {is_passed})"
        is_spare = f"NOT {is_urgent} AND (need & {MOVED} OR {is_passed})"
        return self._store.all(f"{query} {is_urgent}") + self._store.all(
            f"{query} {is_spare} LIMIT ?", most_spare
        )

    def mark(self, number: int, need: int, classes: np.ndarray | None = None) -> None:
        """Mark the tiles on which a frame may be the best view. Its `classes` show which have new ground."""
        self._marked[number] = self._layout.stances[number].copy()
        if not np.isnan(self._layout.boxes_m[number, 0]):
            self._mark(number, self._marked[number], need, classes)

    def mark_moved(self, numbers: np.ndarray) -> None:
        """Mark where these frames were and are, if they have moved far enough to show."""
        layout, numbers = (
            self._layout,
            np.array([each for each in numbers.tolist() if each in self._marked], int),
        )
        before = np.array([self._marked[number] for number in numbers]).reshape(-1, 8)
        rims_m = layout.rims_m(numbers)
        shifts_m = np.abs(rims_m - layout.rims_m(numbers, before)).max(axis=(1, 2))
        for number in numbers[shifts_m > _MOVED * np.ptp(rims_m[..., 0], axis=1)].tolist():
            self._mark(number, self._marked[number], MOVED)
            self.mark(number, MOVED)

    def mark_all(self, need: int) -> None:
        """Mark every tile that there is, or that a frame now reaches."""
        self._marked = dict(enumerate(self._layout.stances.copy()))
        places = set(self._store.all("SELECT row, col FROM tiles INDEXED BY tiles_by_version"))
        for rim_m in self._layout.rims_m(self._layout.within()):
            places.update(map(tuple, self._reached(rim_m).tolist()))
        self._store.each(_MARK, [(*place, need, 0) for place in places])

    def _mark(self, number: int, stance: np.ndarray, need: int, classes: np.ndarray | None = None) -> None:
        rim_m = self._layout.rims_m(np.array([number]), stance[None])[0]
        places, held = self._reached(rim_m), {}
        left, top, right, bottom = (tiles.box_px(places) // SIDE_PX).tolist()
        query = "SELECT col, worst, substr(small, 1, ?) FROM tiles WHERE row = ? AND col BETWEEN ? AND ?"
        for row in range(top, bottom):
            for column, worst, samples in self._store.all(query, len(_ALL_BLANK), row, left, right):
                held[row, column] = worst, samples or _ALL_BLANK
        worst, samples = zip(
            *(held.get(tuple(each), (np.inf, _ALL_BLANK)) for each in places.tolist()), strict=True
        )
        needs = np.full(len(places), need)
        if classes is not None:
            is_blank = np.frombuffer(b"".join(samples), np.uint8).reshape(len(places), -1) == NO_DATA
            tile, sample = is_blank.nonzero()
            blanks_px = places[tile, ::-1] * SIDE_PX + _SAMPLES_PX[sample]
            needs[tile[self._are_shown(number, classes, blanks_px)]] |= NEW_GROUND
            needs[np.isinf(worst)] |= INCOMPLETE
        below = self._painter.below(stance[None])[0]
        costs = least_costs(below[:2] - places[:, ::-1] * SIDE_PX, below[2])
        # A tile may have been drawn while its frames stood a little way off.
        slack_px = 2 * _MOVED * np.ptp(rim_m[:, 0]) / self._painter.sheet.gsd_m
        rows = np.column_stack([places, needs, np.full(len(places), number)])
        self._store.each(_MARK, rows[np.sqrt(costs) - slack_px < np.sqrt(worst)].tolist())

    def _are_shown(self, number: int, classes: np.ndarray, points_px: np.ndarray) -> np.ndarray:
        """Whether a frame has a class at each of these points of the map."""
        own = self._layout.view(number)
        rays = view.carried(np.linalg.inv(own.to_ground), self._painter.sheet.metres(points_px))
        x, y = view.pixels(own.lens, rays).T
        is_shown = (x >= 0) & (y >= 0) & (x < classes.shape[1]) & (y < len(classes))
        is_shown[is_shown] = classes[y[is_shown].astype(int), x[is_shown].astype(int)] != NO_DATA
        return is_shown

    def _reached(self, rim_m: np.ndarray) -> np.ndarray:
        """The tiles, (n, 2), that a frame with this rim may touch."""
        rim = (self._painter.sheet.pixels(rim_m) / SIDE_PX).astype(np.float32)
        hull = cv2.convexHull(rim)[:, 0, ::-1].astype(float)
        low, high = np.floor(hull.min(axis=0)).astype(int), np.floor(hull.max(axis=0)).astype(int)
        places = np.indices(high + 1 - low).reshape(2, -1).T + low
        # A tile is missed if all of it lies beyond one side of the hull.
        outward = (np.roll(hull, 1, axis=0) - hull)[:, ::-1] * (1, -1)
        nearest = places @ outward.T + np.minimum(outward, 0).sum(axis=1)
        return places[(nearest <= (hull * outward).sum(axis=1)).all(axis=1)]
