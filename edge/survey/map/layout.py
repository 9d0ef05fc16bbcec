"""Where a map's frames lie: each is tied to those that it overlaps, and all are adjusted together."""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import islice

import numpy as np
import shapely

from edge import threads
from edge.bands import position
from edge.geo import ties, view
from edge.geo.adjustment import Network
from edge.geo.fix import Fix, bearing_rad
from edge.geo.view import HEIGHT, YAW, View, Zone, carried, onto_ground
from edge.scene import Scene
from edge.survey.map.snap import SNAP, Snap
from edge.survey.map.store import Store

#: While frames arrive, this many of the latest may move.
WINDOW = 24
#: Once a window, so may the frames of this many earlier lines, up to so many.
_LINES_FREED, _MOST_FREED = 2, 600
#: Their ties to still earlier frames are then trusted this many times less, so that old errors die away.
_HELD_DOUBT = 30.0
_TIES_A_FRAME, _LEAST_OVERLAP = 4, 0.08
#: The most steps that an adjustment takes, and the step in radians that is small enough to end it.
_LIVE, _FINAL = (3, 3e-3), (20, 1e-5)
#: Errors of turn and height are shared between neighbours, so they average out no further than this.
_MOST_AVERAGED = 9
_FALSE_TIE = 10.0
_EVERYWHERE = np.array([-np.inf, -np.inf, np.inf, np.inf])

_FRAME = np.dtype(
    [
        ("fix", "f8", 8),  # as a stance, with its errors
        ("errors", "f8", 8),
        ("is_borrowed", "?"),
        ("is_headed", "?"),
        ("gsd_m", "f8"),
        ("optics", "f8", 12),  # the lens and the shape, in the order of `paint`
        ("rim", "f8", (8, 2)),  # rays just outside the picture
        ("hull", "f8", (8, 2)),
        ("stance", "f8", 8),
        ("error_m", "f8"),
        ("box_m", "f8", 4),  # west, south, east and north; NaN while its heading is unknown
    ],
    align=True,
)


class Layout:
    """Frames by number, from 0. Arrays have a row for each. Call what changes it within a store's change."""

    def __init__(self, store: Store, zone: Zone) -> None:
        self._store, self.zone = store, zone
        self.look = lru_cache(8)(self._read_look)
        self.snaps: list[Snap] = []
        self.numbers: dict[str, int] = {}
        self._room = np.zeros(64, _FRAME)
        self._show(0)
        for about, stance, error_m in store.all("SELECT about, stance, error_m FROM frames ORDER BY number"):
            self._append(SNAP.validate_json(about))
            self.stances[-1], self.errors_m[-1] = np.frombuffer(stance), error_m
        self._bound(np.arange(len(self)))

    def __len__(self) -> int:
        return len(self.snaps)

    def view(self, number: int) -> View:
        return View(self.snaps[number].lens, self.snaps[number].shape, self.stances[number].copy())

    def outlines_m(self, numbers: np.ndarray, shrink: float = 1.0) -> np.ndarray:
        """Rings (n, 8, 2) round the ground that these frames show."""
        return carried(onto_ground(self.stances[numbers]), self._frames["hull"][numbers] * shrink)

    def rims_m(self, numbers: np.ndarray, stances: np.ndarray | None = None) -> np.ndarray:
        """Rings (n, 8, 2) just outside these frames, where they are or at other stances."""
        stances = self.stances[numbers] if stances is None else stances
        return carried(onto_ground(stances), self._frames["rim"][numbers])

    def within(self, box_m: np.ndarray = _EVERYWHERE) -> np.ndarray:
        """The frames that may reach into a west, south, east and north."""
        west, south, east, north = self.boxes_m.T
        return np.flatnonzero((west < box_m[2]) & (south < box_m[3]) & (east > box_m[0]) & (north > box_m[1]))

    def reach_m(self, fix: Fix) -> tuple[float, np.ndarray]:
        """From a fix to the nearest frame's, and the width and height of the box round them all."""
        place_m = self.zone.metres(np.array([fix.longitude_deg, fix.latitude_deg]))
        east, north = (np.append(self._frames["fix"][:, i] - place_m[i], 0) for i in (0, 1))
        return float((east**2 + north**2)[:-1].min() ** 0.5), np.array([np.ptp(east), np.ptp(north)])

    def add(self, snap: Snap, scene: Scene) -> tuple[np.ndarray, np.ndarray]:
        """Take a new frame. Returns the frames that have moved, and those that it has given a heading."""
        number, headed = len(self), np.empty(0, int)
        if snap.fix.yaw_rad is None and number:
            yaw_rad = bearing_rad(last := self.snaps[-1].fix, snap.fix)
            snap = snap.facing(last.yaw_rad if yaw_rad is None else yaw_rad)
        if snap.fix.yaw_rad is not None:
            # These were taken before the camera first moved.
            for earlier in (headed := np.flatnonzero(~self._frames["is_headed"])).tolist():
                self._change(earlier, self.snaps[earlier].facing(snap.fix.yaw_rad))
                self.stances[earlier] = self._frames["fix"][earlier]
        self._append(snap)
        self._store.all(
            "INSERT INTO frames (number, id, about) VALUES (?, ?, ?)", number, snap.id, SNAP.dump_json(snap)
        )
        self._tie(number, scene)
        moved = np.arange(min([self._first_free(), *headed]), len(self))
        list(self._adjust(moved, self.stances, *_LIVE))
        return moved, headed

    def retire(self, number: int) -> None:
        """Free a frame's id, and cover no ground with it. Its ties still hold its neighbours together."""
        del self.numbers[self.snaps[number].id]
        self._change(number, replace(self.snaps[number], id=f"\0{number}", hull=((0.0, 0.0),) * 8))

    def settle(self) -> Iterator[None]:
        """Adjust every frame afresh, so that the result depends on the frames alone. It may be left off."""
        return self._adjust(np.arange(len(self)), self._frames["fix"], *_FINAL)

    def _append(self, snap: Snap) -> None:
        if (number := len(self)) == len(self._room):
            self._room = np.concatenate([self._room, self._room])
        self.snaps.append(snap)
        self.numbers[snap.id] = number
        self._show(number + 1)
        self._describe(number)
        self.stances[number] = self._frames["fix"][number]

    def _show(self, count: int) -> None:
        self._frames = frames = self._room[:count]
        self.stances, self.errors_m, self.boxes_m = frames["stance"], frames["error_m"], frames["box_m"]
        self.gsds_m, self.optics = frames["gsd_m"], frames["optics"]

    def _change(self, number: int, snap: Snap) -> None:
        self.snaps[number] = snap
        self._describe(number)
        self._store.all(
            "UPDATE frames SET id = ?, about = ? WHERE number = ?", snap.id, SNAP.dump_json(snap), number
        )

    def _describe(self, number: int) -> None:
        snap, own = self.snaps[number], self._frames[number]
        fix, lens, rim = snap.fix, snap.lens, 1.02 * view.rays(snap.lens, view.rim_px(snap.shape))
        own["fix"], own["errors"], own["gsd_m"] = (
            fix.stance(self.zone),
            fix.errors(),
            fix.height_m / lens.focal_px[0],
        )
        own["is_borrowed"], own["is_headed"] = fix.is_borrowed, fix.yaw_rad is not None
        own["optics"] = (
            *lens.focal_px,
            *lens.centre_px,
            *lens.distortion,
            (rim**2).sum(axis=1).max(),
            *snap.shape,
        )
        own["rim"], own["hull"] = rim, snap.hull

    def _tie(self, number: int, scene: Scene) -> None:
        # Green is never resampled to match another band, and shows plants against soil.
        green = scene.pixels[position(scene.bands, "green") or 0]
        look = ties.Look.of(green, scene.valid, self.snaps[number].lens)
        arrays = [array.tobytes() for array in (look.grey, look.to_pixels, look.corners_px, look.descriptors)]
        self._store.all("INSERT INTO looks VALUES (?, ?, ?, ?, ?, ?)", number, len(look.grey), *arrays)
        others, look = {other: self.look(other) for other in self._neighbours(number)}, self.look(number)
        found: dict[int, ties.Tie | None] = {}
        threads.each(lambda other: found.update({other: ties.tie(look, others[other])}), others)
        if not any(found.values()):
            found = {other: ties.tie_by_blobs(look, others[other]) for other in list(others)[:2]}
        rows = sorted(
            (number, other, tie.rays.tobytes(), tie.error_rad) for other, tie in found.items() if tie
        )
        self._store.each("INSERT INTO ties VALUES (?, ?, ?, ?)", rows)
        self._store.each(
            "UPDATE frames SET ties = ties + 1 WHERE number IN (?, ?)", [row[:2] for row in rows]
        )

    def _neighbours(self, number: int) -> list[int]:
        """The frames to try tying one to: the last, and then those of other passes that overlap it most."""
        fixes = self._frames["fix"]
        apart = (fixes[:number, 0] - fixes[number, 0]) ** 2 + (fixes[:number, 1] - fixes[number, 1]) ** 2
        near = np.append(np.argsort(apart)[:24], number)
        outlines_m = carried(onto_ground(fixes[near]), self._frames["hull"][near])
        grounds = shapely.convex_hull(shapely.linestrings(outlines_m))
        shared_m2 = shapely.area(shapely.intersection(grounds[:-1], grounds[-1]))
        least_m2 = _LEAST_OVERLAP * grounds[-1].area
        ranked = [int(near[i]) for i in np.argsort(-shared_m2, kind="stable") if shared_m2[i] > least_m2]
        # The last frame is tried whatever its fix says, since a wrong height hides an overlap.
        chosen = [number - 1] if number else []
        for least_apart in (3, 1):
            for other in ranked:
                if all(abs(other - taken) >= least_apart for taken in chosen):
                    chosen.append(other)
        return chosen[:_TIES_A_FRAME]

    def _first_free(self) -> int:
        """The earliest frame that may move now.

        A line that is fitted only to the last one, as if that were exact, magnifies its errors, and a long
        flight runs away. So from time to time the lines before it are adjusted with it.
        """
        first = max(len(self) - WINDOW, 0)
        for _ in range(0 if len(self) % WINDOW else _LINES_FREED):
            earliest = self._store.one("SELECT min(other) FROM ties WHERE one >= ?", first)
            first = max(min(first, first if earliest is None else earliest), len(self) - _MOST_FREED)
        return first

    def _adjust(
        self, free: np.ndarray, start: np.ndarray, most_steps: int, least_rad: float
    ) -> Iterator[None]:
        """Move the latest frames, from their `start`. Yields between steps, and writes after the last."""
        rows = self._store.all(
            "SELECT one, other, rays, error FROM ties WHERE one >= ? ORDER BY one, other", free[0]
        )
        if not rows:
            self._move(free, start[free], np.ones(len(free), int))
            return
        pairs = np.array([row[:2] for row in rows])
        involved = np.union1d(free, pairs)
        doubt = _HELD_DOUBT if len(free) > WINDOW else 1
        frames, is_free, stances = self._frames[involved], involved >= free[0], start[involved]
        network = Network(
            frames["fix"],
            frames["errors"],
            frames["is_borrowed"],
            np.searchsorted(involved, pairs),
            np.frombuffer(b"".join(row[2] for row in rows)).reshape(len(rows), 2, -1, 2),
            np.array([row[3] for row in rows]) * np.where(pairs[:, 1] < free[0], doubt, 1),
        )
        if frames["is_borrowed"].any():
            headed = network.headed(stances, is_free)
            is_turned = np.cos(headed[:, YAW] - stances[:, YAW]) < 0.97
            stances[is_turned] = headed[is_turned]
        for stride_rad in islice(network.improved(stances, is_free), most_steps):
            if stride_rad < least_rad:
                break
            yield
        groups = network.groups(network.misfits(stances) < _FALSE_TIE)
        self._move(free, stances[is_free], np.bincount(groups)[groups][is_free])

    def _move(self, numbers: np.ndarray, stances: np.ndarray, group_sizes: np.ndarray) -> None:
        fixes = self._frames["fix"][numbers]
        # A stance must still look at the ground, and at about as much of it as its fix does.
        size_m, fixed_m = (
            np.ptp(self.rims_m(numbers, each), axis=1).max(axis=1) for each in (stances, fixes)
        )
        is_sound = (stances[:, HEIGHT] > 0) & (size_m < 4 * fixed_m) & (fixed_m < 4 * size_m)
        self.stances[numbers] = stances = np.where(is_sound[:, None], stances, fixes)
        averaged = np.where(is_sound, np.minimum(group_sizes, _MOST_AVERAGED), 1).tolist()
        strays_m = np.hypot(*(stances[:, :2] - fixes[:, :2]).T).tolist()
        rows = []
        for number, stance, count, stray_m in zip(numbers.tolist(), stances, averaged, strays_m, strict=True):
            self.errors_m[number] = error_m = self.snaps[number].error_m(count, stray_m)
            rows.append((stance.tobytes(), stance[HEIGHT], error_m, number))
        self._bound(numbers)
        with self._store.change():
            columns = f"stance = ?, height_m = ?, error_m = ?, version = {self._store.version}"
            self._store.each(f"UPDATE frames SET {columns} WHERE number = ?", rows)

    def _bound(self, numbers: np.ndarray) -> None:
        rims_m = self.rims_m(numbers)
        boxes_m = np.hstack([rims_m.min(axis=1), rims_m.max(axis=1)])
        self.boxes_m[numbers] = np.where(self._frames["is_headed"][numbers, None], boxes_m, np.nan)

    def _read_look(self, number: int) -> ties.Look:
        ((_, rows, grey, lens, corners, marks),) = self._store.all(
            "SELECT * FROM looks WHERE frame = ?", number
        )
        return ties.Look(
            np.frombuffer(grey, np.uint8).reshape(rows, -1),
            np.frombuffer(lens).reshape(3, 3),
            np.frombuffer(corners).reshape(-1, 2),
            np.frombuffer(marks, np.uint8).reshape(-1, 32),
        )
