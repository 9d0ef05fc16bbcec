"""Keeping each frame's results as blocks, and drawing the map's tiles from them.

At 80% overlap five frames in a row each show a tile better than the last. So a tile is drawn at once only
where it has blank ground or where its frames have moved. A better view waits until the camera has passed.
"""

import threading
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import astuple
from functools import lru_cache

import cv2
import numpy as np

from edge import threads
from edge.bands import position
from edge.geo import view
from edge.geo.view import HEIGHT
from edge.results import NO_DATA, ClassMap, Result
from edge.scene import Scene, Units
from edge.survey.map import blocks, paint, tiles
from edge.survey.map.blocks import CLASS, CONFIDENCE, SIDE_PX
from edge.survey.map.layout import Layout
from edge.survey.map.store import BETTER_VIEW, MOVED, NEW_GROUND, Store
from edge.survey.map.tiles import SMALL_STEP, Place, Sheet

#: A frame that has moved by this share of its width is drawn again while the flight goes on.
_MOVED = 0.01
#: The map's pixels change size when those of its frames are mostly this many times larger or smaller.
_REGRID = 1.4
#: Of two passes over the same ground, this makes the much lower one win.
_HEIGHT_SHARE = 0.2
#: 100 MB, which is five Altum captures.
_CACHED_BLOCKS = 256
_USUAL_REFLECTANCE = 0.1
_MARK = """
    INSERT INTO stale VALUES (?, ?, ?3, ?4)
    ON CONFLICT DO UPDATE SET need = max(need, ?3), frame = max(frame, ?4)
"""


class Painter:
    """Call what changes the map within a store's change."""

    def __init__(self, store: Store, layout: Layout) -> None:
        self._store, self._layout = store, layout
        self.sheet = Sheet(*store.fact("sheet"))
        self._class_count = len(store.fact("model")["classes"])
        self._has = lru_cache(1024)(self._read_has)
        self._blocks: OrderedDict[tuple[int, int, int], np.ndarray] = OrderedDict()
        self._lock = threading.Lock()
        #: Where each frame stood when its tiles were last marked for drawing.
        self._marked = dict(enumerate(layout.stances.copy()))

    def keep(self, number: int, scene: Scene, result: Result, where: np.ndarray | None) -> None:
        """Store a frame's result in place of any that it had. `where` marks the part that was analysed."""
        is_first = not self._has(number).any()
        self._forget(number)
        bands, shown, gain = np.ascontiguousarray(scene.pixels), *_shown(scene)
        found = []

        def cut(place: tuple[int, ...]) -> None:
            top, left = place[0] * SIDE_PX, place[1] * SIDE_PX
            part = np.s_[top : top + SIDE_PX, left : left + SIDE_PX]
            if isinstance(result, ClassMap):
                classes = result.classes[part]
            else:
                is_seen = scene.valid[part] if where is None else scene.valid[part] & where[part]
                classes = is_seen.view(np.uint8) - np.uint8(1)
            if classes.min() < NO_DATA:
                own = (pixels := blocks.blank())[:, : len(classes), : classes.shape[1]]
                own[CLASS] = classes
                if isinstance(result, ClassMap):
                    own[CONFIDENCE] = cv2.convertScaleAbs(result.confidence[part], alpha=255)
                paint.shade(bands, shown, gain, top, left, pixels)
                found.append((number, *place, blocks.packed(pixels)))
                self._remember((number, place[0], place[1]), pixels)

        threads.each(cut, np.ndindex(*_block_counts(scene.shape)))
        self._store.each("INSERT INTO blocks VALUES (?, ?, ?, ?)", sorted(found))
        if shown[-1] != -1:
            self._store.note(has_ndvi=True)
        self._mark(number, BETTER_VIEW, NEW_GROUND if is_first else BETTER_VIEW)

    def erase(self, number: int) -> None:
        self._forget(number)
        self._mark(number, NEW_GROUND, NEW_GROUND)

    def follow(self, moved: np.ndarray, headed: np.ndarray) -> None:
        """Mark the tiles of frames that have just been given a heading, or have moved from their marks."""
        layout, numbers = self._layout, moved.tolist()
        before = np.array(
            [self._marked.setdefault(number, layout.stances[number].copy()) for number in numbers]
        )
        rims_m = layout.rims_m(moved)
        shifts_m = np.abs(rims_m - layout.rims_m(moved, before)).max(axis=(1, 2))
        for number in moved[shifts_m > _MOVED * np.ptp(rims_m[..., 0], axis=1)].tolist():
            if self._has(number).any() and number not in headed:
                self._mark(number, MOVED, MOVED, self._marked[number])
                self._mark(number, MOVED, MOVED)
        for number in headed.tolist():
            self._mark(number, NEW_GROUND, NEW_GROUND)
        usual_m = float(np.median(layout.gsds_m))
        if not 1 / _REGRID < usual_m / self.sheet.gsd_m < _REGRID:
            self.sheet = Sheet(self.sheet.west_m, self.sheet.north_m, rounded_m(usual_m))
            self._store.all("DELETE FROM tiles")
            self._store.all("DELETE FROM stale")
            self._store.note(sheet=astuple(self.sheet), pixels=[0] * self._class_count)
            self.mark_all(NEW_GROUND)

    def mark_all(self, need: int) -> None:
        """Mark every tile that there is, or that a frame now reaches."""
        self._blocks.clear()  # They have not been through JPEG, so a restart would change the colours.
        self._marked = dict(enumerate(self._layout.stances.copy()))
        places = set(self._store.all("SELECT row, col FROM tiles INDEXED BY tiles_by_version"))
        for rim_m in self._layout.rims_m(self._layout.within()):
            places.update(map(tuple, self._reached(rim_m).tolist()))
        self._store.each(_MARK, [(*place, need, 0) for place in places])

    def due(self, most_spare: int) -> list[Place]:
        """The tiles with new ground, and so many of the others that are worth drawing now."""
        query = (
            f"SELECT row, col FROM stale WHERE need = {MOVED} OR need = {BETTER_VIEW} AND frame < ? LIMIT ?"
        )
        spare = self._store.all(query, len(self._layout) - 1, most_spare)
        return self._store.all(f"SELECT row, col FROM stale WHERE need = {NEW_GROUND}") + spare

    def draw(self, places: Sequence[Place]) -> list[Place]:
        """Draw these tiles again, and return those that changed."""
        numbers = self._layout.within(self.sheet.box_m(tiles.box_px(np.array(places))))
        cameras, boxes_px = (
            self._cameras(numbers),
            self.sheet.pixels(self._layout.boxes_m[numbers].reshape(-1, 2, 2)),
        )
        lows, highs = boxes_px.min(axis=1) // SIDE_PX, boxes_px.max(axis=1) // SIDE_PX
        drawn: dict[Place, tuple] = {}

        def draw(place: Place) -> None:
            reaches = ((lows <= place[::-1]) & (place[::-1] <= highs)).all(axis=1)
            drawn[place] = self._described(place, *self._painted(place, numbers[reaches], cameras[reaches]))

        threads.each(draw, places)
        self._store.each("DELETE FROM stale WHERE row = ? AND col = ?", places)
        none = bytes(8 * self._class_count)
        totals, changed = np.array(self._store.fact("pixels", [0] * self._class_count)), []
        for place in places:
            held = self._store.all("SELECT counts, pixels FROM tiles WHERE row = ? AND col = ?", *place)
            (old_counts, old_pixels), (*_, counts, _, pixels) = held[0] if held else (none, b""), drawn[place]
            if pixels != old_pixels:
                totals += np.frombuffer(counts, np.int64) - np.frombuffer(old_counts, np.int64)
                changed.append(place)
        version = self._store.version
        rows = [(*place, version, *drawn[place]) for place in changed]
        self._store.each("REPLACE INTO tiles VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", rows)
        self._store.note(pixels=totals.tolist())
        return changed

    def _mark(self, number: int, need: int, need_if_blank: int, stance: np.ndarray | None = None) -> None:
        """Mark the tiles on which a frame is, or may be, the best view."""
        stance = self._layout.stances[number].copy() if stance is None else stance
        self._marked[number] = stance
        if np.isnan(self._layout.boxes_m[number, 0]):
            return
        rim_m = self._layout.rims_m(np.array([number]), stance[None])[0]
        places = self._reached(rim_m)
        left, top, right, bottom = (tiles.box_px(places) // SIDE_PX).tolist()
        worst: dict[Place, float] = {}
        for row in range(top, bottom):
            query = "SELECT col, worst FROM tiles WHERE row = ? AND col BETWEEN ? AND ?"
            worst |= {(row, column): cost for column, cost in self._store.all(query, row, left, right)}
        # A tile may have been drawn while the frame stood a little way off.
        slack_px = 2 * _MOVED * np.ptp(rim_m[:, 0]) / self.sheet.gsd_m
        below = self._below(stance[None])[0]
        costs = _least_costs(below[:2] - places[:, ::-1] * SIDE_PX, below[2])
        rows = []
        for (row, column), cost in zip(places.tolist(), (np.sqrt(costs) - slack_px).tolist(), strict=True):
            if cost < (highest := worst.get((row, column), np.inf)) ** 0.5:
                rows.append((row, column, need if highest < np.inf else need_if_blank, number))
        self._store.each(_MARK, rows)

    def _reached(self, rim_m: np.ndarray) -> np.ndarray:
        """The tiles, (n, 2), that a frame with this rim may touch."""
        hull = cv2.convexHull((self.sheet.pixels(rim_m) / SIDE_PX).astype(np.float32))[:, 0, ::-1].astype(
            float
        )
        low, high = np.floor(hull.min(axis=0)).astype(int), np.floor(hull.max(axis=0)).astype(int)
        places = np.indices(high + 1 - low).reshape(2, -1).T + low
        # A tile is missed if all of it lies beyond one side of the hull.
        outward = (np.roll(hull, 1, axis=0) - hull)[:, ::-1] * (1, -1)
        nearest = places @ outward.T + np.minimum(outward, 0).sum(axis=1)
        return places[(nearest <= (hull * outward).sum(axis=1)).all(axis=1)]

    def _below(self, stances: np.ndarray) -> np.ndarray:
        """The map's pixel below each camera, and its cost."""
        lifts = (_HEIGHT_SHARE * stances[:, HEIGHT : HEIGHT + 1] / self.sheet.gsd_m) ** 2
        return np.hstack([self.sheet.pixels(stances[:, :2]), lifts])

    def _cameras(self, numbers: np.ndarray) -> np.ndarray:
        """These frames as the kernels take them, seen from tile (0, 0)."""
        stances, to_ground = (
            self._layout.stances[numbers],
            np.reshape([*self.sheet.transform, 0, 0, 1], (3, 3)),
        )
        sights = np.linalg.inv(view.onto_ground(stances)) @ to_ground
        return np.hstack([sights.reshape(-1, 9), self._layout.optics[numbers], self._below(stances)])

    def _painted(self, place: Place, numbers: np.ndarray, cameras: np.ndarray) -> tuple[np.ndarray, float]:
        """A tile's pixels, and their highest cost."""
        corner_px = np.array(place[::-1]) * SIDE_PX
        cameras[:, 2:9:3] += cameras[:, 0:9:3] * corner_px[0] + cameras[:, 1:9:3] * corner_px[1]
        cameras[:, paint.BELOW_X : paint.LIFT] -= corner_px
        least = _least_costs(cameras[:, paint.BELOW_X : paint.LIFT], cameras[:, paint.LIFT])
        tile, costs = blocks.blank(), np.full((SIDE_PX, SIDE_PX), np.inf, np.float32)
        worst, highest = np.full((paint.CELLS,) * 2, np.inf, np.float32), np.inf
        for i in np.argsort(least, kind="stable").tolist():
            if least[i] > highest:
                break
            number, camera = int(numbers[i]), tuple(cameras[i].tolist())
            cells = paint.needed(camera, worst, self._has(number))
            for row, column in zip(*(each.tolist() for each in cells.any(axis=2).nonzero()), strict=True):
                paint.lay(
                    camera,
                    self._block(number, row, column),
                    row,
                    column,
                    cells[row, column],
                    tile,
                    costs,
                    worst,
                )
                highest = float(worst.max())
        return tile, highest

    def _described(self, place: Place, tile: np.ndarray, worst: float) -> tuple:
        """A tile's columns in the store, from `worst` on."""
        x, y, width, height = cv2.boundingRect(~tile[CLASS]) if worst == np.inf else (0, 0, SIDE_PX, SIDE_PX)
        counts = cv2.calcHist([tile[CLASS]], [0], None, [256], [0, 256]).ravel()[: self._class_count]
        if not width:
            return worst, None, None, None, None, bytes(8 * self._class_count), b"", b""
        left, top = place[1] * SIDE_PX + x, place[0] * SIDE_PX + y
        small = tile[:, SMALL_STEP // 2 :: SMALL_STEP, SMALL_STEP // 2 :: SMALL_STEP].tobytes()
        return (
            worst,
            left,
            top,
            left + width,
            top + height,
            counts.astype(np.int64).tobytes(),
            small,
            blocks.packed(tile),
        )

    def _forget(self, number: int) -> None:
        self._store.all("DELETE FROM blocks WHERE frame = ?", number)
        self._has.cache_clear()
        for key in [key for key in self._blocks if key[0] == number]:
            del self._blocks[key]

    def _read_has(self, number: int) -> np.ndarray:
        """Which of a frame's blocks have results."""
        has = np.zeros(_block_counts(self._layout.snaps[number].shape), bool)
        for place in self._store.all("SELECT row, col FROM blocks WHERE frame = ?", number):
            has[place] = True
        return has

    def _block(self, number: int, row: int, column: int) -> np.ndarray:
        if (pixels := self._blocks.get(key := (number, row, column))) is None:
            query = "SELECT pixels FROM blocks WHERE frame = ? AND row = ? AND col = ?"
            pixels = blocks.unpacked(self._store.one(query, *key))
        return self._remember(key, pixels)

    def _remember(self, key: tuple[int, int, int], pixels: np.ndarray) -> np.ndarray:
        with self._lock:
            self._blocks[key] = pixels
            self._blocks.move_to_end(key)
            if len(self._blocks) > _CACHED_BLOCKS:
                self._blocks.popitem(last=False)
        return pixels


def rounded_m(gsd_m: float) -> float:
    return float(f"{gsd_m:.2g}")


def _block_counts(shape: tuple[int, int]) -> list[int]:
    return [-(-side // SIDE_PX) for side in shape]


def _least_costs(below_px: np.ndarray, lifts: np.ndarray) -> np.ndarray:
    """The lowest cost on a tile, for cameras above these places (n, 2) counted from its corner."""
    return (np.maximum(np.abs(below_px - SIDE_PX / 2) - SIDE_PX / 2, 0) ** 2).sum(axis=1) + lifts


def _shown(scene: Scene) -> tuple[tuple[int | None, ...], float]:
    """The bands that `paint.shade` is to read, and their gain. Without all three colours, it is grey."""
    blue, green, red, nir = (position(scene.bands, name) for name in blocks.SHOWN_BANDS)
    colours = (green or 0,) * 3 if None in (blue, green, red) else (blue, green, red)
    gain = 0.0 if scene.units is Units.PHOTO else 1.0
    if scene.units is Units.UNSCALED:
        sample = np.abs(scene.pixels[colours[1], ::16, ::16][scene.valid[::16, ::16]])
        gain = _USUAL_REFLECTANCE / float(sample.mean()) if sample.any() else 1.0
    return (*colours, *((-1, -1) if None in (red, nir) else (red, nir))), gain
