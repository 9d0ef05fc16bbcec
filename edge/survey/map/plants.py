"""The map's plants. They are found afresh wherever it changes, and each takes the id of its predecessor.

A plant is anchored to a ray of the frame that saw it best, so it is recognised after that frame has moved.
The store keeps them as one array for each square cell of ground, since a map may have a million.
"""

from itertools import product

import numpy as np

from edge import threads
from edge.geo.view import HEIGHT, carried, lifted, onto_ground
from edge.survey.map.store import Store

#: A height that is not known is 0. A box is west, south, east and north.
PLANT = np.dtype(
    [
        ("id", "<i8"),
        ("version", "<i8"),
        ("place_m", "<f8", 2),
        ("box_m", "<f8", 4),
        ("ray", "<f8", 2),
        ("score", "<f8"),
        ("area_m2", "<f8"),
        ("height_m", "<f8"),
        ("error_m", "<f8"),
        ("frame", "<i4"),
        ("sightings", "<i4"),
        ("kind", "u1"),
        ("is_gone", "?"),
    ],
    align=True,
)
#: How far a plant's stored place may be from where its frame now puts it.
_DRIFT_M = 3.0
_SLACK_PX, _LARGE_PX = 4, 2_000
_CANDIDATES = 4
#: A plant's class counts as a third axis, with classes so far apart that they never meet.
KINDS_APART = 1e6


def changed(store: Store, since_version: int = 0) -> np.ndarray:
    """The plants that have come, changed or gone since a version."""
    found = _unpacked(store.all("SELECT records FROM plants WHERE version > ?", since_version))
    return found[found["version"] > since_version]


def near(store: Store, stances: np.ndarray, boxes_m: np.ndarray) -> np.ndarray:
    """The plants, gone ones too, that reach into some boxes or whose frames have since moved them there."""
    wider_m, cells = boxes_m + _DRIFT_M * np.array([-1, -1, 1, 1]), set[tuple[int, int]]()
    for west, south, east, north in (wider_m // store.fact("cell_m")).astype(int).tolist():
        cells.update(product(range(west, east + 1), range(south, north + 1)))
    found = _in_cells(store, sorted(cells))
    return found[meet(found["box_m"], boxes_m) | lie_within(np.tile(_moved_m(stances, found), 2), boxes_m)]


def lie_within(boxes_m: np.ndarray, outer_m: np.ndarray) -> np.ndarray:
    """Whether each box lies within any of the outer ones."""
    (west, south, east, north), is_within = np.ascontiguousarray(boxes_m.T), np.zeros(len(boxes_m), bool)
    for outer in outer_m.reshape(-1, 4):
        is_within |= (west > outer[0]) & (south > outer[1]) & (east < outer[2]) & (north < outer[3])
    return is_within


def meet(boxes_m: np.ndarray, others_m: np.ndarray) -> np.ndarray:
    """Whether each box meets any of the others."""
    return lie_within(boxes_m[:, [2, 3, 0, 1]], others_m)


def made(stances: np.ndarray, errors_m: np.ndarray, **columns: np.ndarray) -> np.ndarray:
    """Plants with no ids yet, anchored to their frames. `stances` and `errors_m` are those of all frames."""
    plants = np.zeros(len(columns["frame"]), PLANT)
    for name, values in columns.items():
        plants[name] = values
    plants["error_m"] = np.hypot(plants["error_m"], errors_m[plants["frame"]]).round(1)
    frames, own = np.unique(plants["frame"], return_inverse=True)
    below_m, height_m = stances[plants["frame"], :2], stances[plants["frame"], HEIGHT]
    hidden_m = below_m + (plants["place_m"] - below_m) / (1 - plants["height_m"] / height_m)[:, None]
    plants["ray"] = carried(np.linalg.inv(onto_ground(stances[frames]))[own], hidden_m[:, None])[:, 0]
    return plants


def succeed(
    store: Store, stances: np.ndarray, old: np.ndarray, is_replaced: np.ndarray, new: np.ndarray
) -> None:
    """Store `new` under the ids of the `old` plants that they are. Replaced ones with no heir are gone."""
    forebears = _forebears(stances, store.fact("sheet")[2], old, new)
    is_heir, last_id = forebears >= 0, store.fact("last_id", 0)
    before, heirs, born = old[forebears[is_heir]], new[is_heir], new[~is_heir]
    heirs["id"], born["id"] = before["id"], last_id + 1 + np.arange(len(born))
    is_changed = before["is_gone"] | (np.abs(before["place_m"] - heirs["place_m"]) > 1e-6).any(axis=1)
    for name in ("area_m2", "score", "error_m", "sightings"):
        is_changed |= np.abs(before[name] - heirs[name]) > 1e-6
    is_lost = is_replaced & ~old["is_gone"]
    is_lost[forebears[is_heir]] = False
    lost, counts = old[is_lost], np.array(store.fact("counts"))
    lost["is_gone"] = True
    for kinds, change in ((new["kind"], 1), (before["kind"][~before["is_gone"]], -1), (lost["kind"], -1)):
        counts += change * np.bincount(kinds, minlength=len(counts))
    _write(store, joined([heirs[is_changed], born, lost]), before["place_m"][is_changed])
    store.note(counts=counts.tolist(), last_id=last_id + len(born))


def joined(parts: list[np.ndarray]) -> np.ndarray:
    # NumPy would copy them a field at a time.
    return np.frombuffer(bytearray().join(part.view(np.uint8).data for part in parts), PLANT)


def _write(store: Store, plants: np.ndarray, left_m: np.ndarray) -> None:
    """Store plants in place of those with their ids, some of which have left these places."""
    if not len(plants):
        return
    plants["version"] = version = store.version
    cell_m = store.fact("cell_m")
    keys = np.unique(_keys(np.concatenate([plants["place_m"], left_m]), cell_m))
    cells = [(int(key.real), int(key.imag)) for key in keys.tolist()]
    held = _in_cells(store, cells)
    plants = joined([held[~np.isin(held["id"], plants["id"])], plants])
    own = np.searchsorted(keys, _keys(plants["place_m"], cell_m))
    parts = np.split(
        plants[np.argsort(own, kind="stable")], np.bincount(own, minlength=len(keys)).cumsum()[:-1]
    )
    rows = ((*cell, version, part.view(np.uint8).data) for cell, part in zip(cells, parts, strict=True))
    store.each("REPLACE INTO plants VALUES (?, ?, ?, ?)", rows)


def _keys(places_m: np.ndarray, cell_m: float) -> np.ndarray:
    return np.floor(places_m / cell_m).view(complex).ravel()


def _in_cells(store: Store, cells: list[tuple[int, int]]) -> np.ndarray:
    query = "SELECT records FROM plants WHERE east = ? AND north = ?"
    return _unpacked([row for cell in cells for row in store.all(query, *cell)])


def _unpacked(rows: list[tuple[bytes]]) -> np.ndarray:
    return np.frombuffer(b"".join(records for (records,) in rows), PLANT)


def _moved_m(stances: np.ndarray, plants: np.ndarray) -> np.ndarray:
    """Where their frames now put some plants."""
    frames, own = np.unique(plants["frame"], return_inverse=True)
    hidden_m = carried(onto_ground(stances[frames])[own], plants["ray"][:, None])[:, 0]
    return lifted(stances[plants["frame"]], hidden_m, plants["height_m"])


def _forebears(stances: np.ndarray, gsd_m: float, old: np.ndarray, new: np.ndarray) -> np.ndarray:
    """For each new plant, the position in `old` of the one that it is, or -1."""
    from scipy.spatial import KDTree

    was = np.column_stack([_moved_m(stances, old), old["kind"] * KINDS_APART])
    now = np.column_stack([new["place_m"], new["kind"] * KINDS_APART])
    forebears, is_taken = np.full(len(new), -1), np.zeros(len(old), bool)
    # Large patches go first, since the middle of one lies among specks, and moves far as it grows.
    for least_m2 in (_LARGE_PX * gsd_m**2, 0):
        olds = np.flatnonzero(~is_taken & (old["area_m2"] >= least_m2))
        news = np.flatnonzero((forebears < 0) & (new["area_m2"] >= least_m2))
        if not (len(olds) and len(news)):
            continue
        count, tree = min(_CANDIDATES, len(olds)), KDTree(was[olds], balanced_tree=False)
        apart_m, nearest = (each.ravel() for each in tree.query(now[news], count, workers=threads.COUNT))
        olds, news = olds[nearest], np.repeat(news, count)
        areas = old["area_m2"][olds], new["area_m2"][news]
        distances = apart_m / (0.6 * np.sqrt(np.maximum(*areas)) + _SLACK_PX * gsd_m)
        costs = distances + 1 - np.minimum(*areas) / np.maximum(*areas) + 0.5 * old["is_gone"][olds]
        order = np.flatnonzero(distances < 1)
        order = order[np.argsort(costs[order], kind="stable")]
        for one, other in zip(news[order].tolist(), olds[order].tolist(), strict=True):
            if forebears[one] < 0 and not is_taken[other]:
                forebears[one], is_taken[other] = other, True
    return forebears
