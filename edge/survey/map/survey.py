"""One model's map of one site, as it grows. One thread builds it, and any number read it meanwhile."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict

import numpy as np

from edge.geo.fix import Fix
from edge.geo.view import Zone
from edge.place import Lens
from edge.results import Detections, Result
from edge.scene import Scene
from edge.survey.frames import ModelInfo
from edge.survey.map import coverage, plants, sightings, tracing
from edge.survey.map.layout import Layout
from edge.survey.map.painter import Painter, rounded_m
from edge.survey.map.pieces import Pieces
from edge.survey.map.snap import Snap
from edge.survey.map.stale import Stale
from edge.survey.map.store import BETTER_VIEW, MOVED, NEW_GROUND, Store
from edge.survey.placement import Placement

_TILES_A_STEP = 24
#: The side of a cell of plants, in the first frame's pixels.
_CELL_PX = 512


class Survey:
    """`place` a frame, `fill` it with a result, and `draw`. After the last frame, `settle`."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.model = ModelInfo(**store.fact("model"))
        self.layout = Layout(store, Zone(store.fact("epsg")))
        self.painter = Painter(store, self.layout)
        self._stale = Stale(store, self.layout, self.painter)
        self._gaps = coverage.Gaps(store, self.layout)
        self._has_patches = self.model.task != "detect" and bool(self.model.targets)

    @classmethod
    def begin(
        cls, store: Store, flight: str, model: ModelInfo, fix: Fix, lens: Lens, min_patch_px: int
    ) -> "Survey":
        zone, gsd_m = Zone.at(fix.longitude_deg, fix.latitude_deg), rounded_m(fix.height_m / lens.focal_px[0])
        with store.change():
            store.note(
                flight=flight,
                model=asdict(model),
                epsg=zone.epsg,
                stretch=zone.stretch(fix.longitude_deg, fix.latitude_deg)[0],
                sheet=(*fix.stance(zone)[:2].round().tolist(), gsd_m),
                cell_m=max(_CELL_PX * gsd_m, 4.0),
                min_patch_px=min_patch_px,
                counts=[0] * len(model.classes),
            )
        return cls(store)

    @property
    def is_settled(self) -> bool:
        return self.store.fact("is_settled", False)

    def place(self, frame_id: str, fix: Fix, lens: Lens, scene: Scene) -> Placement:
        """Register a frame among its neighbours. One that is here already stays where it is."""
        layout = self.layout
        if frame_id not in layout.numbers:
            with self.store.change():
                moved, headed = layout.add(Snap.of(frame_id, fix, lens, scene.valid), scene)
                for number in headed.tolist():
                    self._stale.mark(number, NEW_GROUND)
                if self.painter.refit():
                    self._stale.mark_all(NEW_GROUND)
                self._stale.mark_moved(moved)
                own = f"pose:{fix.source}", f"heading:{fix.heading_source}", f"height:{fix.height_source}"
                self.store.note(
                    is_settled=False, sources=Counter(self.store.fact("sources", {})) + Counter(own)
                )
        number = layout.numbers[frame_id]
        ties = self.store.one("SELECT ties FROM frames WHERE number = ?", number)
        return Placement.of(
            layout.snaps[number].fix, layout.zone, layout.view(number), layout.errors_m[number], ties
        )

    def unseen(self, frame_id: str) -> np.ndarray:
        return coverage.unseen(self.layout, self.layout.numbers[frame_id])

    def fill(self, frame_id: str, scene: Scene, result: Result, pieces: Pieces, is_whole: bool) -> None:
        """Give a frame its result, or a sketch of part of it, in place of any that it had."""
        number = self.layout.numbers[frame_id]
        with self.store.change(durably=is_whole):
            self._set_state(number, "whole" if is_whole else "sketched")
            if isinstance(result, Detections):
                sightings.keep(self.store, self.layout, number, result)
            self.painter.keep(number, pieces)
            self._stale.mark(number, BETTER_VIEW, pieces.classes)
            self.store.note(calibration=dict(scene.calibration))

    def withdraw(self, frame_id: str) -> None:
        """Take a failed frame's results off the map. Its id is free for a corrected frame."""
        if (number := self.layout.numbers.get(frame_id)) is not None:
            with self.store.change(durably=True):
                self._set_state(number, "withdrawn")
                self.painter.forget(number)
                self._stale.mark(number, NEW_GROUND)
                self.layout.retire(number)
                if self.model.task == "detect":
                    sightings.keep(self.store, self.layout, number, None)

    def draw(self, spare_tiles: int) -> bool:
        """Draw all new ground, and some tiles that can be bettered. Say whether more of those are left."""
        if places := self._stale.due(spare_tiles):
            with self.store.change():
                if (changed := self.painter.draw(places)) and self._has_patches:
                    tracing.refresh(self.store, self.layout, changed)
                self._gaps.refresh()
        return bool(self._stale.due(1))

    def settle(self) -> Iterator[None]:
        """Adjust all frames together, and make the map again from them. Leave off whenever a frame comes."""
        yield from self.layout.settle()
        with self.store.change():
            self.painter.reload()
            self._stale.mark_all(MOVED)
            self._gaps.refresh(afresh=True)
        # Neighbouring tiles share frames' blocks, so they are drawn together.
        places = self.store.all("SELECT row, col FROM stale ORDER BY col >> 3, row, col")
        for start in range(0, len(places), _TILES_A_STEP):
            yield
            with self.store.change():
                self.painter.draw(places[start : start + _TILES_A_STEP])
        found = []
        if self._has_patches or self.model.task == "detect":
            for part in (tracing if self._has_patches else sightings).everywhere(self.store, self.layout):
                found.append(part)
                yield
        with self.store.change(durably=True):
            old = plants.changed(self.store)
            plants.succeed(
                self.store, self.layout.stances, old, np.ones(len(old), bool), plants.joined(found)
            )
            self.store.note(is_settled=True)

    def _set_state(self, number: int, state: str) -> None:
        self.store.all(
            "UPDATE frames SET state = ?, version = ? WHERE number = ?", state, self.store.version, number
        )
        self.store.note(is_settled=False)
