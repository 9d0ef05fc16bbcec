"""The order of a daemon's work on its maps.

1. New ground. While the model is slow over one frame, later frames are sketched: only what no other frame
   shows is analysed, and goes on the map at once.
2. Outcomes, oldest first. Each is of the whole frame, sketched or not, and replaces its sketch.
3. With no frame waiting: ground that has moved is drawn again, and a quiet flight is settled and written out.

One thread does all but the model's work on whole frames, so a map needs no lock.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from edge.errors import MachineError, SwathError
from edge.geo.fix import Locator
from edge.model import Model
from edge.results import Result
from edge.service.monitoring import Problems, event
from edge.service.wire import InterruptedCallError
from edge.survey.analyst import Analyst
from edge.survey.atlas import Atlas, UnsavedError
from edge.survey.frames import Outcome, Status
from edge.survey.map.reading import maps_in
from edge.survey.record import Entry, Record

#: A model that is done with a frame sooner than this gains nothing by sketches.
SLOW_S = 0.25
#: A flight is written out when it has had no frame for this long.
QUIET_S = 10.0
#: While frames wait for a quick model, the map is drawn this often.
_DRAW_EVERY_S = 0.5
_SPARE_TILES = 16
_MOST_FLIGHTS = 4
_RETRY_S = 0.5


class _GivingWayError(Exception):
    """Work in spare time stops for a frame."""


@dataclass
class _Flight:
    """Sketches run ahead of outcomes, so each has an analyst of its own, with the lessons that it has had."""

    atlas: Atlas
    analyst: Analyst | None = None
    sketcher: Analyst | None = None
    sketched_to: int = 0


@dataclass
class _Unfinished:
    flight: str
    due_s: float
    askers: list[Future[None]] = field(default_factory=list)


class Mapper:
    """For the station's working thread, except `finish`. `arrived` is set whenever that has news."""

    def __init__(
        self,
        record: Record,
        models: Sequence[Model],
        locator: Locator,
        problems: Problems,
        arrived: threading.Event,
        stopping: threading.Event,
    ) -> None:
        self._record, self._models, self._locator, self._problems = record, models, locator, problems
        self._arrived, self._stopping = arrived, stopping
        self._flights: dict[Path, _Flight] = {}
        self._unfinished: dict[Path, _Unfinished] = {}
        self._lock = threading.Lock()
        self._model_thread = ThreadPoolExecutor(1, "model")
        self._announce: Callable[[], object] = lambda: None
        self._drawn_s = 0.0

    @contextmanager
    def working(self, announce: Callable[[], object]) -> Iterator[None]:
        self._announce = announce
        for flight, name, _ in self._record.flights():
            with suppress(SwathError):
                if not all(each.is_finished for each in maps_in(self._record.folder / name)):
                    self._touch(self._record.folder / name, flight, QUIET_S)
        try:
            yield
        finally:
            self._model_thread.shutdown()
            for own in self._flights.values():
                own.atlas.close()
            with self._lock:
                for asker in (asker for each in self._unfinished.values() for asker in each.askers):
                    asker.set_exception(InterruptedCallError("The daemon is stopping."))

    def analyse(self, entry: Entry) -> Outcome:
        own = self._flight(entry.folder, entry.header.flight)
        if not own.analyst:
            own.analyst = self._taught(Analyst(self._models, self._locator, own.atlas), entry, 0)
        try:
            return own.analyst.analyse(
                self._record.frame(entry), partial(self._sketching, entry), entry.wait_until_stored
            )
        except UnsavedError:
            own.analyst = None  # It has seen a frame that it will be given again.
            raise

    def note(self, entry: Entry, outcome: Outcome) -> bool:
        """Count an outcome on its map, and say whether to go on and store it."""
        try:
            self._flight(entry.folder, entry.header.flight).atlas.note(outcome)
        except UnsavedError:
            return not entry.folder.is_dir()
        self._touch(entry.folder, entry.header.flight, QUIET_S)
        return True

    def sketch_next(self, after: Entry | None = None) -> bool:
        """Sketch the next frame that waits behind `after`, or behind a sketched one. Say if there was one."""
        try:
            if not (entry := self._record.take_to_sketch(after)):
                return False
        except MachineError:
            return False
        try:
            own = self._flight(entry.folder, entry.header.flight, keep=after)
            own.sketcher = self._taught(
                own.sketcher or Analyst(self._models, self._locator, own.atlas), entry, own.sketched_to
            )
            own.sketched_to = entry.number
            if own.sketcher.sketch(self._record.frame(entry)):
                self._record.mark_lesson(entry)
            own.atlas.draw(spare_tiles=0)
        except Exception as error:  # The frame's outcome is still to come, and will meet the same fault.
            event(
                "unsketched",
                logging.WARNING,
                flight=entry.header.flight,
                frame=entry.header.id,
                message=str(error),
            )
        self._announce()
        return True

    def keep_current(self) -> None:
        """Draw new ground, even though frames may wait."""
        if time.monotonic() - self._drawn_s > _DRAW_EVERY_S:
            for own in self._flights.values():
                with suppress(UnsavedError):
                    own.atlas.draw(spare_tiles=0)
            self._drawn_s = time.monotonic()
            self._announce()

    def finish(self, folder: Path, flight: str) -> Future[None]:
        asker: Future[None] = Future()
        with self._lock:
            if self._stopping.is_set():
                raise InterruptedCallError("The daemon is stopping.")
            self._unfinished.setdefault(folder, _Unfinished(flight, 0)).askers.append(asker)
        self._arrived.set()
        return asker

    def rest(self) -> float | None:
        """Do spare work until a frame comes. Returns how long until more is due, or None for never."""
        with self._lock:
            folders = list(self._unfinished.items())
        for folder, unfinished in folders:
            try:
                if self._spare_work(folder, unfinished):
                    self._done(folder, None)
            except _GivingWayError:
                return 0
            except Exception as error:
                if not isinstance(error, SwathError):
                    event("fault", logging.ERROR, trace=True, flight=unfinished.flight)
                self._done(
                    folder, MachineError(f"The map of {unfinished.flight} was not written out. {error}")
                )
        with self._lock:
            return min(
                (max(each.due_s - time.monotonic(), 0) for each in self._unfinished.values()), default=None
            )

    def _spare_work(self, folder: Path, unfinished: _Unfinished) -> bool:
        """Whether the flight is finished now."""
        if not folder.is_dir():
            return True
        atlas = self._flight(folder, unfinished.flight).atlas
        is_due = bool(unfinished.askers) or unfinished.due_s <= time.monotonic()
        while atlas.draw(_SPARE_TILES) and not is_due:
            self._give_way()
        self._drawn_s = time.monotonic()
        self._announce()
        if is_due:
            for _ in atlas.settle():
                self._give_way()
            self._announce()
            atlas.write(self._give_way)
        return is_due

    def _give_way(self) -> None:
        self._announce()
        if self._arrived.is_set() or self._stopping.is_set():
            raise _GivingWayError

    def _done(self, folder: Path, fault: MachineError | None) -> None:
        with self._lock:
            askers = self._unfinished.pop(folder).askers
        # An open file would keep its room on the disk after the crew has deleted the flight.
        if own := self._flights.get(folder):
            own.atlas.close()
        if fault:
            self._problems.begin(str(folder), str(fault))
        else:
            self._problems.end(str(folder))
        for asker in askers:
            asker.set_exception(fault) if fault else asker.set_result(None)
        self._announce()

    def _touch(self, folder: Path, flight: str, quiet_s: float) -> None:
        with self._lock:
            self._unfinished.setdefault(folder, _Unfinished(flight, 0)).due_s = time.monotonic() + quiet_s

    def _sketching(self, entry: Entry, job: Callable[[], Result]) -> Result:
        """The model's result for a whole frame. While it is slow in coming, later frames are sketched."""
        result = self._model_thread.submit(job)
        result.add_done_callback(lambda _: self._arrived.set())
        is_slow = not wait([result], SLOW_S).done
        while is_slow and not self._stopping.is_set():
            self._arrived.clear()
            if result.done():
                break
            if not self.sketch_next(entry) and not self._stopping.is_set():
                self._arrived.wait()
        return result.result()

    def _taught(self, analyst: Analyst, entry: Entry, since_number: int) -> Analyst:
        """An analyst that has had the lessons of the flight's frames from after one number up to `entry`."""
        for lesson in self._record.lessons(entry.header.flight):
            try:
                if since_number < lesson.number < entry.number:
                    analyst.recall(self._record.frame(lesson))
            except SwathError as error:
                # An alignment can be solved again, but going on without the panel would change the results.
                if lesson.status == Status.PANEL:
                    raise MachineError(
                        f"This flight's panel is lost, so start another flight. {error}"
                    ) from error
        return analyst

    def _flight(self, folder: Path, flight: str, keep: Entry | None = None) -> _Flight:
        """A flight as it stood. The folder tells a deleted flight from its namesake."""
        own = self._flights.pop(folder, None) or _Flight(
            Atlas(folder, flight, endure=partial(self._endure, folder))
        )
        self._flights[folder] = own
        if len(self._flights) > _MOST_FLIGHTS:
            self._flights.pop(
                next(each for each in self._flights if not keep or each != keep.folder)
            ).atlas.close()
        return own

    def _endure(self, folder: Path, fault: MachineError) -> bool:
        if not folder.is_dir():
            return False
        self._problems.begin("results", str(fault))
        return not self._stopping.wait(_RETRY_S)
