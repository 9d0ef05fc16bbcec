"""A flight's maps: one, unless its frames go to several models or lie at several sites."""

import logging
import shutil
import sqlite3
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from edge.errors import InputError, MachineError
from edge.geo.fix import Fix
from edge.place import Lens
from edge.results import Result
from edge.scene import Scene
from edge.survey import outputs
from edge.survey.frames import ModelInfo, Outcome, Status
from edge.survey.map import reading
from edge.survey.map.pieces import Pieces
from edge.survey.map.store import Store
from edge.survey.outputs import MAP
from edge.survey.patches import MIN_AREA_PX
from edge.survey.placement import Located, Placement

if TYPE_CHECKING:
    from edge.survey.map.survey import Survey

T = TypeVar("T")
_log = logging.getLogger(__name__)

#: A frame this far from all of a map's belongs to another site.
SITE_APART_M = 1000.0
MAX_MAPS = 16
#: The box round a map's cameras. At 2 cm a pixel, this is 2.6 km a side and 160 ha.
MAX_SIDE_PX, MAX_PIXELS = 2**17, 4e9
#: A frame whose pixels are this many times as wide as a map's belongs to another map.
_SCALE_APART = 6.0


class UnsavedError(MachineError):
    """The disk did not take a change to the map. The frame is sound, and must be given again."""


def warm_up_maps() -> None:
    """Load the kernels that maps are built with. They are not loaded sooner, as a lone frame needs none."""
    import_module("edge.survey.map.survey")


class Atlas:
    """For one thread. `endure` is told when the disk refuses a change, and says whether to try again."""

    def __init__(
        self,
        folder: Path,
        flight: str,
        min_patch_px: int = MIN_AREA_PX,
        endure: Callable[[MachineError], bool] = lambda _: False,
    ) -> None:
        self.folder, self._flight, self._min_patch_px, self._endure = folder, flight, min_patch_px, endure
        #: The placement of a frame that its map could not take.
        self.damaged = Placement(f"The map in {folder} is damaged. See the log.")
        self._stores: list[Store] = []
        self._surveys: list[Survey] = []

    def close(self) -> None:
        for store in self._stores:
            store.close()
        self._stores, self._surveys = [], []

    @property
    def surveys(self) -> list["Survey"]:
        return self._safely(lambda: self._surveys, [])

    @property
    def start(self) -> Fix | None:
        """The fix of the flight's first frame."""
        return next((survey.layout.snaps[0].fix for survey in self.surveys if len(survey.layout)), None)

    def place(self, frame_id: str, model: ModelInfo, located: Located) -> Placement:
        fix, lens = located.fix, located.scene.lens
        if not (fix and lens):
            return Placement(located.problem)

        def place() -> Placement:
            # The daemon may have come back with another model since it sketched this frame.
            if (earlier := self._holding(frame_id)) and earlier.model.sha256 != model.sha256:
                earlier.withdraw(frame_id)
            suitable = (each for each in self._surveys if _suits(each, model, fix, lens))
            if survey := self._holding(frame_id) or next(suitable, None) or self._begun(model, fix, lens):
                return survey.place(frame_id, fix, lens, located.scene)
            return Placement(f"It fits none of this flight's {MAX_MAPS} maps. Start another flight.")

        return self._safely(place, self.damaged)

    def unseen(self, frame_id: str) -> np.ndarray | None:
        """The pixels of a frame that show new ground, or None if it is on no map."""
        return self._safely(
            lambda: survey.unseen(frame_id) if (survey := self._holding(frame_id)) else None, None
        )

    def fill(
        self,
        frame_id: str,
        scene: Scene,
        result: Result,
        where: np.ndarray | None = None,
        pieces: Pieces | None = None,
    ) -> bool:
        """Give a placed frame its result, or say that its map has failed. `pieces` may be cut ahead."""

        def fill() -> bool:
            if survey := self._holding(frame_id):
                survey.fill(frame_id, scene, result, pieces or Pieces(scene, result, where), where is None)
            return True

        if not (is_filled := self._safely(fill, False)):
            self._safely(partial(self._withdraw, frame_id), None)
        return is_filled

    def note(self, outcome: Outcome) -> None:
        """Count a frame's outcome in the summary."""

        def note() -> None:
            survey = self._holding(outcome.frame_id)
            if outcome.status is not Status.DONE:
                self._withdraw(outcome.frame_id)
            store = survey.store if survey else self._stores[0]
            message = outcome.message or (outcome.placement.problem if outcome.placement else "")
            row = outcome.frame_id, outcome.status.value, message, bool(survey), outcome.is_lesson
            with store.change():
                store.all("REPLACE INTO outcomes VALUES (?, ?, ?, ?, ?)", *row)

        self._safely(note, None)

    def noted(self) -> dict[str, bool]:
        """The frames that are on a map with their outcomes noted, and whether each is a lesson."""
        query = "SELECT id, is_lesson FROM outcomes WHERE is_mapped AND status = 'done'"
        return {frame_id: bool(flag) for survey in self.surveys for frame_id, flag in survey.store.all(query)}

    def draw(self, spare_tiles: int) -> bool:
        """Bring the maps up to date with new ground, and say whether other drawing is left."""
        if not self._stores:
            return False
        return self._safely(lambda: sum(survey.draw(spare_tiles) for survey in self._surveys) > 0, False)

    def settle(self) -> Iterator[None]:
        """Settle every map, a short step at a time."""
        for survey in self.surveys:
            if len(survey.layout) and not survey.is_settled:
                try:
                    yield from survey.settle()
                except sqlite3.DatabaseError as error:
                    self.close()
                    raise UnsavedError(f"The map in {self.folder} cannot be kept: {error}.") from error

    def write(self, check: Callable[[], None]) -> None:
        """Leave each settled map's output folder beside it. `check` is called often, and may raise."""
        from edge.survey.map import export

        for survey in self.surveys:
            store, home = survey.store, survey.store.path.parent
            source = reading.SurveyMap(home, store)
            if survey.is_settled and any(source.bounds_px) and not source.is_finished:
                try:
                    for unfinished in home.glob(".*.part"):
                        shutil.rmtree(unfinished)
                    with outputs.staged(home, overwrite=True, spare=MAP) as stage:
                        export.write(source, stage, {}, check=check)
                    with store.change():
                        store.note(written=store.version)
                except (OSError, sqlite3.DatabaseError) as error:
                    raise UnsavedError(f"The map in {home} cannot be written out: {error}.") from error

    def _withdraw(self, frame_id: str) -> None:
        if survey := self._holding(frame_id):
            survey.withdraw(frame_id)

    def _holding(self, frame_id: str) -> "Survey | None":
        return next((survey for survey in self._surveys if frame_id in survey.layout.numbers), None)

    def _begun(self, model: ModelInfo, fix: Fix, lens: Lens) -> "Survey | None":
        """A further map, if there is room for one."""
        from edge.survey.map.survey import Survey

        if len(self._surveys) >= MAX_MAPS:
            return None
        if len(self._stores) == len(self._surveys):
            (home := self.folder / f"{reading.FURTHER}{len(self._stores) + 1}").mkdir(exist_ok=True)
            self._stores.append(Store(home / MAP, writes=True))
        self._surveys.append(
            Survey.begin(self._stores[-1], self._flight, model, fix, lens, self._min_patch_px)
        )
        return self._surveys[-1]

    def _open(self) -> None:
        for home in reading.homes(self.folder):
            self._stores.append(store := Store(home / MAP, writes=True))
            if store.fact("sheet"):
                from edge.survey.map.survey import Survey

                self._surveys.append(Survey(store))

    def _safely(self, change: Callable[[], T], otherwise: T) -> T:
        """Make a change. Whatever is wrong with a map, its frames must still get their own results."""
        while True:
            try:
                if not self._stores:
                    self._open()
                return change()
            except (OSError, sqlite3.OperationalError) as error:
                # The file has gone back to its last sound state, and what is in memory must follow it.
                self.close()
                fault = UnsavedError(f"The map in {self.folder} cannot be kept: {error}.")
                if not self._endure(fault):
                    raise fault from error
            except Exception as error:
                self.close()
                is_bug = not isinstance(error, InputError)
                _log.error("The map in %s failed: %s", self.folder, error, exc_info=is_bug)
                return otherwise


def _suits(survey: "Survey", model: ModelInfo, fix: Fix, lens: Lens) -> bool:
    if survey.model.sha256 != model.sha256 or not len(survey.layout):
        return survey.model.sha256 == model.sha256
    gsd_m, (apart_m, span_m) = survey.painter.sheet.gsd_m, survey.layout.reach_m(fix)
    # A map's first few frames may be of the climb, and it takes its scale from the later ones.
    is_alike = fix.height_m / lens.focal_px[0] / gsd_m < _SCALE_APART * (3 if len(survey.layout) < 20 else 1)
    fits = span_m.max() / gsd_m < MAX_SIDE_PX and span_m.prod() / gsd_m**2 < MAX_PIXELS
    return bool(is_alike and fits and apart_m < max(SITE_APART_M, 5 * fix.height_m))
