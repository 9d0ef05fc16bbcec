"""Keeping each frame's results as blocks, and drawing the map's tiles from them."""

import threading
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import astuple

import cv2
import numpy as np

from edge import threads
from edge.geo import view
from edge.geo.view import HEIGHT
from edge.survey.map import blocks, paint, tiles
from edge.survey.map.blocks import CLASS, SIDE_PX
from edge.survey.map.layout import Layout
from edge.survey.map.pieces import CACHED_BLOCKS, Pieces, block_counts
from edge.survey.map.store import Store
from edge.survey.map.tiles import SMALL_STEP, Place, Sheet

#: The map's pixels change size when those of its frames are mostly this many times larger or smaller.
_REGRID = 1.4
#: Of two passes over the same ground, this makes the much lower one win.
_HEIGHT_SHARE = 0.2


class Painter:
    """Call what changes the map within a store's change."""

    def __init__(self, store: Store, layout: Layout) -> None:
        self._store, self._layout = store, layout
        self.sheet = Sheet(*store.fact("sheet"))
        self._class_count = len(store.fact("model")["classes"])
        self._has: dict[int, np.ndarray] = {}
        self._blocks: OrderedDict[tuple[int, int, int], np.ndarray] = OrderedDict()
        self._lock = threading.Lock()

    def keep(self, number: int, pieces: Pieces) -> None:
        """Store a frame's pixels in place of any that it had."""
        self.forget(number)
        rows = [(number, *place, packed) for place, packed in sorted(pieces.packed.items())]
        self._store.each("INSERT INTO blocks VALUES (?, ?, ?, ?)", rows)
        for place, pixels in pieces.fresh.items():
            self._remember((number, *place), pixels)
        if pieces.has_ndvi:
            self._store.note(has_ndvi=True)

    def forget(self, number: int) -> None:
        self._store.all("DELETE FROM blocks WHERE frame = ?", number)
        self._has.pop(number, None)
        for key in [key for key in self._blocks if key[0] == number]:
            del self._blocks[key]

    def reload(self) -> None:
        """Take every block from the store, as after a restart. Fresh ones have not been through JPEG."""
        self._blocks.clear()

    def refit(self) -> bool:
        """Begin a new sheet if the pixels of this one no longer suit the frames, and say so."""
        usual_m = float(np.median(self._layout.gsds_m))
        if 1 / _REGRID < usual_m / self.sheet.gsd_m < _REGRID:
            return False
        self.sheet = Sheet(self.sheet.west_m, self.sheet.north_m, rounded_m(usual_m))
        self._store.all("DELETE FROM tiles")
        self._store.all("DELETE FROM stale")
        self._store.note(sheet=astuple(self.sheet), pixels=[0] * self._class_count)
        return True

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

    def below(self, stances: np.ndarray) -> np.ndarray:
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
        return np.hstack([sights.reshape(-1, 9), self._layout.optics[numbers], self.below(stances)])

    def _painted(self, place: Place, numbers: np.ndarray, cameras: np.ndarray) -> tuple[np.ndarray, float]:
        """A tile's pixels, and their highest cost."""
        corner_px = np.array(place[::-1]) * SIDE_PX
        cameras[:, 2:9:3] += cameras[:, 0:9:3] * corner_px[0] + cameras[:, 1:9:3] * corner_px[1]
        cameras[:, paint.BELOW_X : paint.LIFT] -= corner_px
        least = least_costs(cameras[:, paint.BELOW_X : paint.LIFT], cameras[:, paint.LIFT])
        tile, costs = blocks.blank(), np.full((SIDE_PX, SIDE_PX), np.inf, np.float32)
        worst, highest = np.full((paint.CELLS,) * 2, np.inf, np.float32), np.inf
        for i in np.argsort(least, kind="stable").tolist():
            if least[i] > highest:
                break
            number, camera = int(numbers[i]), tuple(cameras[i].tolist())
            cells = paint.needed(camera, worst, self._blocks_of(number))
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

    def _blocks_of(self, number: int) -> np.ndarray:
        """Which of a frame's blocks have results."""
        if (has := self._has.get(number)) is None:
            has = np.zeros(block_counts(self._layout.snaps[number].shape), bool)
            for place in self._store.all("SELECT row, col FROM blocks WHERE frame = ?", number):
                has[place] = True
            self._has[number] = has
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
            if len(self._blocks) > CACHED_BLOCKS:
                self._blocks.popitem(last=False)
        return pixels


def rounded_m(gsd_m: float) -> float:
    return float(f"{gsd_m:.2g}")


def least_costs(below_px: np.ndarray, lifts: np.ndarray) -> np.ndarray:
    """The lowest cost on a tile, for cameras above these places (n, 2) counted from its corner."""
    return (np.maximum(np.abs(below_px - SIDE_PX / 2) - SIDE_PX / 2, 0) ** 2).sum(axis=1) + lifts
