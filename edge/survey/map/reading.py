"""Reading a map, live or finished, from any thread or process. Nothing here waits on the map's builder."""

import sqlite3
import statistics
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import shapely

from edge.errors import InputError
from edge.geo.view import Zone, carried, onto_ground
from edge.place import Grid
from edge.survey.map import blocks, plants, tiles
from edge.survey.map.snap import SNAP
from edge.survey.map.store import HAS_RESULTS, NEW_GROUND, Store
from edge.survey.map.tiles import Sheet
from edge.survey.outputs import MAP, SUMMARY

#: A flight's maps after the first lie in folders of this name and a number, from 2.
FURTHER = "map-"
MAX_READ_PIXELS = 8192**2
_MOST_FAILURES = 200

#: Longitudes and latitudes.
Ring = list[tuple[float, float]]


@dataclass(frozen=True)
class Plant:
    """A detected plant, or a patch of a target class. `outline` is the box round it."""

    id: int
    name: str
    score: float
    longitude_deg: float
    latitude_deg: float
    area_m2: float
    position_error_m: float
    sightings: int  # how many frames a detector found it in; 0 for a patch
    outline: Ring
    gone: bool = False


@dataclass(frozen=True)
class Viewed:
    """A frame on the map: where its camera was, and the ground that it shows."""

    frame_id: str
    longitude_deg: float
    latitude_deg: float
    position_error_m: float
    outline: Ring
    is_whole: bool  # or else only its new ground has been analysed so far


def maps_in(folder: Path) -> list["SurveyMap"]:
    """The maps in a run's folder, a flight's folder, or a daemon's data folder."""
    flights = sorted(folder.glob("[0-9]*_*")) if (folder / "record.sqlite").exists() else [folder]
    found = [SurveyMap(home) for flight in flights for home in homes(flight) if (home / MAP).exists()]
    return [each for each in found if each.is_begun]


def homes(folder: Path) -> list[Path]:
    found = [folder]
    while ((further := folder / f"{FURTHER}{len(found) + 1}") / MAP).exists():
        found.append(further)
    return found


class SurveyMap:
    """Each call reads the map as it then is. `frozen` gives one version for several calls."""

    def __init__(self, folder: Path, store: Store | None = None) -> None:
        self.folder, self._store = folder, store

    @contextmanager
    def opened(self) -> Iterator[Store]:
        if self._store:
            yield self._store
            return
        try:
            with closing(Store(self.folder / MAP, writes=False)) as store, store.frozen():
                yield store
        except sqlite3.DatabaseError as error:
            raise InputError(f"{self.folder / MAP} cannot be read: {error}.") from error

    @contextmanager
    def frozen(self) -> Iterator["SurveyMap"]:
        with self.opened() as store:
            yield SurveyMap(self.folder, store)

    def fact(self, name: str, default: Any = None) -> Any:
        with self.opened() as store:
            return store.fact(name, default)

    @property
    def is_begun(self) -> bool:
        with self.opened() as store:
            return bool(store.one("PRAGMA user_version") and store.fact("sheet"))

    @property
    def is_finished(self) -> bool:
        """Whether the output folder holds this very map."""
        with self.opened() as store:
            return store.fact("written") == store.version and (self.folder / SUMMARY).exists()

    @property
    def is_current(self) -> bool:
        """Whether all the new ground of the frames in `track` has been drawn."""
        with self.opened() as store:
            return not store.one("SELECT 1 FROM stale WHERE need & ? LIMIT 1", NEW_GROUND)

    @property
    def flight(self) -> str:
        return self.fact("flight")

    @property
    def version(self) -> int:
        """Rises with each change, through restarts too."""
        return self.fact("version", 0)

    @property
    def zone(self) -> Zone:
        return Zone(self.fact("epsg"))

    @property
    def grid(self) -> Grid:
        """North up, in UTM. Its origin is fixed, so rows and columns may be negative."""
        return Grid(self.zone.crs_wkt, Sheet(*self.fact("sheet")).transform)

    @property
    def bounds_px(self) -> tuple[int, int, int, int]:
        """Left, top, right and bottom of what is mapped."""
        with self.opened() as store:
            return tiles.bounds_px(store)

    def read(self, layer: str, rows: slice, columns: slice, step: int = 1) -> np.ndarray:
        """Every `step`th pixel of a window of `classes`, `confidence`, `ndvi`, or `colour` as RGBA."""
        if layer not in blocks.LAYERS or step < 1:
            raise InputError(f"The layers are {', '.join(blocks.LAYERS)}, and a step is 1 or more.")
        height, width = (len(range(each.start, each.stop, step)) for each in (rows, columns))
        if not 0 < height * width <= MAX_READ_PIXELS:
            raise InputError(f"A window has 1 to {MAX_READ_PIXELS:,} pixels. Take a larger step.")
        with self.opened() as store:
            window = (slice(each.start, each.stop, step) for each in (rows, columns))
            pixels = tiles.read(store, layer, *window) if layer != "ndvi" or store.fact("has_ndvi") else None
        pixels = blocks.blank(height, width, len(blocks.LAYERS[layer])) if pixels is None else pixels
        planes = blocks.layer(pixels, layer)
        return cv2.merge(list(planes)) if layer == "colour" else planes[0]

    def changed(self, since_version: int = 0) -> np.ndarray:
        """The left, top, right and bottom of each tile that has changed."""
        with self.opened() as store:
            found = store.all("SELECT col, row, col + 1, row + 1 FROM tiles WHERE version > ?", since_version)
        return np.array(found, int).reshape(-1, 4) * blocks.SIDE_PX

    def plants(self, since_version: int = 0) -> list[Plant]:
        """Every plant, or those that have come, changed or gone since a version."""
        with self.frozen() as own, own.opened() as store:
            found = plants.changed(store, since_version)
            zone, names = own.zone, store.fact("model")["classes"]
        found = found if since_version else found[~found["is_gone"]]
        found = found[np.argsort(found["id"])]
        columns = (
            found["id"].tolist(),
            [names[kind] for kind in found["kind"].tolist()],
            found["score"].tolist(),
            *zone.degrees(found["place_m"]).T.tolist(),
            *(found[name].tolist() for name in ("area_m2", "error_m", "sightings")),
            _rings(zone, found["box_m"][:, [[0, 1], [2, 1], [2, 3], [0, 3]]]),
            found["is_gone"].tolist(),
        )
        return list(map(Plant, *columns))

    def track(self, since_version: int = 0) -> list[Viewed]:
        """The frames in the order they came, or those that have come or moved since a version."""
        query = "SELECT about, stance, error_m, state = 'whole' FROM frames INDEXED BY frames_by_version"
        with self.frozen() as own, own.opened() as store:
            zone = own.zone
            rows = store.all(f"{query} WHERE version > ? AND {HAS_RESULTS} ORDER BY number", since_version)
        snaps = [SNAP.validate_json(row[0]) for row in rows]
        stances = np.frombuffer(b"".join(row[1] for row in rows)).reshape(-1, 8)
        hulls_m = carried(onto_ground(stances), np.reshape([snap.hull for snap in snaps], (-1, 8, 2)))
        places = zone.degrees(stances[:, :2]).tolist()
        return [
            Viewed(snap.id, place[0], place[1], row[2], ring, bool(row[3]))
            for snap, row, place, ring in zip(snaps, rows, places, _rings(zone, hulls_m), strict=True)
            if snap.fix.yaw_rad is not None
        ]

    def gaps(self) -> list[shapely.Polygon]:
        """Ground within the flight that no frame shows, largest first, in longitude and latitude."""
        zone = self.zone
        return [shapely.transform(shapely.from_wkb(gap), zone.degrees) for gap in self.fact("gaps", [])]

    def summary(self) -> dict[str, Any]:
        """The figures of `summary.json` so far."""
        with self.opened() as store:
            model, gsd_m = store.fact("model"), store.fact("sheet")[2] / store.fact("stretch")
            names, is_detector = model["classes"], model["task"] == "detect"
            pixels, counts = (
                np.array(store.fact("pixels", [0] * len(names))),
                zip(names, store.fact("counts"), strict=True),
            )
            summary = {
                "task": model["task"],
                "classes": names,
                "targets": model["targets"],
                "model": {"name": model["name"], "sha256": model["sha256"]},
                "flight": store.fact("flight"),
                "gsd_m": round(gsd_m, 6),
                "counts": {name: count for name, count in counts if is_detector or name in model["targets"]},
                "surveyed_m2": round(int(pixels.sum()) * gsd_m**2, 2),
                "gaps": {"count": len(store.fact("gaps", [])), "area_m2": store.fact("gap_area_m2", 0)},
                **_of_frames(store),
                "calibration": store.fact("calibration", {}),
                "finished": SurveyMap(self.folder, store).is_finished,
            }
        if not is_detector:
            shares = {
                "pixels": pixels,
                "cover": pixels / (pixels.sum() or 1),
                "area_m2": (pixels * gsd_m**2).round(6),
            }
            summary |= {key: dict(zip(names, values.tolist(), strict=True)) for key, values in shares.items()}
        return summary


def _rings(zone: Zone, corners_m: np.ndarray) -> list[Ring]:
    """Closed rings through corners (n, k, 2)."""
    corners_deg = zone.degrees(corners_m.reshape(-1, 2)).reshape(corners_m.shape)
    return [list(map(tuple, (*ring, ring[0]))) for ring in corners_deg.tolist()]


def _of_frames(store: Store) -> dict[str, Any]:
    """What a summary says of the frames."""
    rows = store.all(f"SELECT error_m, height_m, ties > 0, state = 'whole' FROM frames WHERE {HAS_RESULTS}")
    errors_m, heights_m, are_tied, are_whole = zip(*rows, strict=True) if rows else [()] * 4
    sources: dict[str, dict[str, int]] = {f"{kind}_sources": {} for kind in ("pose", "heading", "height")}
    for key, count in store.fact("sources", {}).items():
        kind, _, source = key.partition(":")
        sources[f"{kind}_sources"][source] = count
    return {
        "frames": dict(store.all("SELECT status, count(*) FROM outcomes GROUP BY status")),
        "mapped": {
            "whole": sum(are_whole),
            "in_part": len(rows) - sum(are_whole),
            "registered": sum(are_tied),
        },
        "failures": _listed(store, "status = 'failed'"),
        "unplaced": _listed(store, "status = 'done' AND NOT is_mapped"),
        "position_error_m": round(statistics.median(errors_m), 2) if rows else None,
        "height_m": round(statistics.median(heights_m), 1) if rows else None,
        **sources,
    }


def _listed(store: Store, condition: str) -> list[dict[str, str]]:
    found = store.all(
        f"SELECT id, message FROM outcomes WHERE {condition} ORDER BY rowid LIMIT ?", _MOST_FAILURES
    )
    return [{"frame": frame_id, "message": message} for frame_id, message in found]
