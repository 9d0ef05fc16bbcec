"""Ground that no frame has shown: in a new frame, and between the frames of a flight."""

import time

import cv2
import numpy as np
import shapely

from edge.survey.map.layout import WINDOW, Layout
from edge.survey.map.store import HAS_RESULTS, Store

_CELL_PX = 16
#: Earlier frames count only this far out, since they have yet to settle.
_TRUSTED = 0.96
#: Shares of a frame's width: a bay up to twice `_BRIDGED` across is a gap, unless under twice `_FRAYED`.
_BRIDGED, _FRAYED = 0.75, 0.08
_LEAST_GAP_M2 = 0.25
#: In flight, seeking gaps takes no more than this share of the time.
_TIME_SHARE = 0.02


def unseen(layout: Layout, number: int) -> np.ndarray:
    """The mask of a frame's pixels that lie on no other frame."""
    own = layout.view(number)
    rows, columns = (-(-side // _CELL_PX) for side in own.shape)
    others = np.setdiff1d(layout.within(layout.boxes_m[number]), number)
    middles_m = own.ground_m((np.dstack(np.meshgrid(np.arange(columns), np.arange(rows))) + 0.5) * _CELL_PX)
    seen = shapely.union_all(_grounds(layout.outlines_m(others, _TRUSTED)))
    shapely.prepare(seen)
    is_new = ~shapely.contains_xy(seen, middles_m).reshape(rows, columns)
    is_new = cv2.dilate(is_new.view(np.uint8), np.ones((3, 3), np.uint8)) > 0
    return is_new.repeat(_CELL_PX, axis=0).repeat(_CELL_PX, axis=1)[: own.shape[0], : own.shape[1]]


class Gaps:
    """Keeps the store's list of gaps up to date."""

    def __init__(self, store: Store, layout: Layout) -> None:
        self._store, self._layout, self._due_s = store, layout, 0.0
        #: The frames that no longer move, and the ground that they cover.
        self._still, self._covered = np.empty(0, int), shapely.Polygon()

    def refresh(self, afresh: bool = False) -> None:
        if (started_s := time.monotonic()) < self._due_s and not afresh:
            return
        layout, filled = self._layout, self._store.all(f"SELECT number FROM frames WHERE {HAS_RESULTS}")
        numbers = np.intersect1d(np.array(filled, int), layout.within())
        if afresh or not np.isin(self._still, numbers).all():
            self._still, self._covered = np.empty(0, int), shapely.Polygon()
        found = []
        if len(numbers):
            still, latest = np.split(numbers, [np.searchsorted(numbers, len(layout) - WINDOW)])
            self._covered, self._still = self._with(np.setdiff1d(still, self._still)), still
            areas_m2 = shapely.area(_grounds(layout.outlines_m(numbers[:: len(numbers) // 100 + 1])))
            found = _gaps(self._with(latest), float(np.sqrt(np.median(areas_m2)))) if len(areas_m2) else []
        if (gaps := [shapely.to_wkb(gap, hex=True) for gap in found]) != self._store.fact("gaps", []):
            area_m2 = round(sum(gap.area for gap in found), 2)
            self._store.note(gaps=gaps, gaps_version=self._store.version, gap_area_m2=area_m2)
        self._due_s = started_s + (time.monotonic() - started_s) / _TIME_SHARE * (not afresh)

    def _with(self, numbers: np.ndarray) -> shapely.Geometry:
        return self._covered | shapely.union_all(_grounds(self._layout.outlines_m(numbers)))


def _gaps(covered: shapely.Geometry, width_m: float) -> list[shapely.Polygon]:
    """Holes in what frames of this width cover, and the bays and strips that are left between their lines."""
    filled = shapely.union_all(shapely.polygons(shapely.get_exterior_ring(shapely.get_parts(covered))))
    closed = _grown(_grown(filled.simplify(0.01 * width_m), _BRIDGED * width_m), -_BRIDGED * width_m)
    closed = shapely.union_all(shapely.polygons(shapely.get_exterior_ring(shapely.get_parts(closed))))
    # A flight's edge is ragged, so a bay counts only if it reaches well in from the outside.
    inner = _grown(closed, -2 * _FRAYED * width_m)
    bays = shapely.get_parts(_grown(closed, -0.02 * width_m) - filled)
    found = [*shapely.get_parts(filled - covered), *(bay for bay in bays if bay.intersects(inner))]
    return sorted((gap for gap in found if gap.area >= _LEAST_GAP_M2), key=lambda gap: -gap.area)


def _grounds(outlines_m: np.ndarray) -> np.ndarray:
    grounds = shapely.buffer(shapely.polygons(outlines_m), 0) if len(outlines_m) else np.empty(0, object)
    return grounds[~shapely.is_empty(grounds)]


def _grown(ground: shapely.Geometry, by_m: float) -> shapely.Geometry:
    return ground.buffer(by_m, quad_segs=4, join_style="mitre", mitre_limit=2)
