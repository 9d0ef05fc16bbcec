"""From a detector's boxes in many frames to plants.

Each box is lifted to its own height. Boxes that then stand at the same place, and come from different
frames, are one plant.
"""

from collections.abc import Iterator

import numpy as np
import shapely

from edge.geo import view
from edge.geo.view import HEIGHT, carried, lifted, onto_ground
from edge.results import Detections
from edge.survey.map import parallax, plants
from edge.survey.map.layout import Layout
from edge.survey.map.store import Store

#: A box's corners as rays, and its height above the ground or NaN. A box `is_cut` by its frame's edge.
SIGHTING = np.dtype(
    [("rays", "f8", (4, 2)), ("kind", "u1"), ("score", "f4"), ("is_cut", "?"), ("height_m", "f8")]
)
#: Two boxes are one plant if their middles are nearer than this share of the larger's side.
_SAME_PLANT = 0.55
_CUT_WEIGHT, _FULL_VIEW = 0.02, 0.85
#: In flight a plant is found in only the latest of its frames, so that hovering costs no more and more.
_MOST_FRAMES = 100


def keep(store: Store, layout: Layout, number: int, found: Detections | None) -> None:
    """Store a frame's boxes in place of any that it had, and find the plants on its ground again."""
    seen = np.zeros(len(found or ()), SIGHTING)
    if found:
        snap, boxes = layout.snaps[number], found.boxes_px.astype(float)
        size = np.array(snap.shape[::-1])
        seen["rays"] = view.rays(snap.lens, boxes[:, [0, 1, 0, 3, 2, 3, 2, 1]]).reshape(-1, 4, 2)
        seen["kind"], seen["score"], seen["height_m"] = found.classes, found.scores, np.nan
        seen["is_cut"] = ((boxes[:, :2] < size * 0.005) | (boxes[:, 2:] > size * 0.995)).any(axis=1)
    store.all("REPLACE INTO sightings VALUES (?, ?)", number, seen.tobytes())
    # The last frame's foremost boxes are in no earlier one.
    for each in range(max(number - 1, 0), number + 1):
        _measure(store, layout, each, afresh=False)
    if not np.isnan(box_m := layout.boxes_m[[number]]).any():
        new, old = (
            _merged(store, layout, layout.within(box_m[0])[-_MOST_FRAMES:]),
            plants.near(store, layout.stances, box_m),
        )
        is_replaced, is_kept = (plants.lie_within(np.tile(each["place_m"], 2), box_m) for each in (old, new))
        plants.succeed(store, layout.stances, old, is_replaced, new[is_kept])


def everywhere(store: Store, layout: Layout) -> Iterator[np.ndarray]:
    """All of the map's plants. They come in the last of many short steps."""
    for number in range(len(layout)):
        with store.change():
            _measure(store, layout, number, afresh=True)
        yield plants.joined([])
    yield _merged(store, layout, layout.within())


def _of_frame(store: Store, number: int) -> np.ndarray:
    boxes = store.one("SELECT boxes FROM sightings WHERE frame = ?", number)
    return np.frombuffer(bytearray(boxes or b""), SIGHTING)


def _measure(store: Store, layout: Layout, number: int, afresh: bool) -> None:
    """Find the heights of a frame's boxes, or of those that have none."""
    seen = _of_frame(store, number)
    if (wanted := afresh | np.isnan(seen["height_m"])).any():
        seen["height_m"][wanted] = parallax.heights_m(layout, number, seen["rays"][wanted])
        store.all("REPLACE INTO sightings VALUES (?, ?)", number, seen.tobytes())


def grounded(store: Store, layout: Layout, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """These frames' sightings with every height filled in, each one's frame, and its corners on the map."""
    from scipy.spatial import KDTree

    parts = [_of_frame(store, number) for number in numbers.tolist()]
    seen, frames = (
        np.concatenate([np.zeros(0, SIGHTING), *parts]),
        np.repeat(numbers, [len(part) for part in parts]),
    )
    stances, heights_m = layout.stances[frames], seen["height_m"]
    hidden_m, is_known = carried(onto_ground(stances), seen["rays"]), ~np.isnan(heights_m)
    if is_known.any() and not is_known.all():
        # A box that was not measured takes the height of a measured one on its ray, or else the usual height.
        middles_m, own = hidden_m.mean(axis=1), stances[~is_known]
        known = KDTree(np.c_[lifted(stances, middles_m, heights_m), heights_m][is_known])
        levels_m = np.linspace(0, parallax.HIGHEST, 32)[:, None] * own[:, HEIGHT]
        reaches_m = _SAME_PLANT * _sides_m(hidden_m[~is_known])
        along = np.dstack([lifted(own, middles_m[~is_known], levels_m), levels_m])
        apart_m, nearest = known.query(along, distance_upper_bound=reaches_m.max())
        nearest = np.take_along_axis(nearest, apart_m.argmin(axis=0)[None], 0)[0]
        adopted_m, is_on_ray = heights_m[is_known].take(nearest, mode="clip"), apart_m.min(axis=0) < reaches_m
        heights_m[~is_known] = np.where(is_on_ray, adopted_m, np.median(heights_m[is_known]))
    seen["height_m"] = np.minimum(np.nan_to_num(heights_m), parallax.HIGHEST * stances[:, HEIGHT])
    return seen, frames, lifted(stances[:, None], hidden_m, seen["height_m"][:, None])


def _merged(store: Store, layout: Layout, numbers: np.ndarray) -> np.ndarray:
    """The plants that these frames saw."""
    seen, frames, corners_m = grounded(store, layout, numbers)
    if not len(seen):
        return plants.joined([])
    middles_m, sides_m = corners_m.mean(axis=1), _sides_m(corners_m)
    reaches_m = np.maximum(_SAME_PLANT * sides_m, 0.005 * layout.stances[frames, HEIGHT])
    groups = _grouped(np.c_[middles_m, seen["kind"] * plants.KINDS_APART], reaches_m, frames)
    weights = (
        seen["score"]
        * np.where(seen["is_cut"], _CUT_WEIGHT, 1)
        / (0.2 + (seen["rays"].mean(axis=1) ** 2).sum(axis=1))
        + 1e-9
    )
    order = np.lexsort((-weights, groups))
    best = order[np.unique(groups[order], return_index=True)[1]]

    def mean(values: np.ndarray) -> np.ndarray:
        return np.bincount(groups, weights * values) / np.bincount(groups, weights)

    points_m, side_m = np.c_[mean(middles_m[:, 0]), mean(middles_m[:, 1])], mean(sides_m)
    scores = np.zeros(len(best))
    np.maximum.at(scores, groups, seen["score"])
    found = plants.made(
        layout.stances,
        layout.errors_m,
        frame=frames[best],
        place_m=points_m,
        box_m=np.c_[points_m - side_m[:, None] / 2, points_m + side_m[:, None] / 2],
        kind=seen["kind"][best],
        score=scores,
        area_m2=side_m**2,
        height_m=seen["height_m"][best],
        error_m=np.sqrt(mean(((middles_m - points_m[groups]) ** 2).sum(axis=1))),
        sightings=np.bincount(groups),
    )
    is_scrap = np.bincount(groups, ~seen["is_cut"]) == 0
    is_scrap[is_scrap] = _are_in_full_view(store, layout, found[is_scrap])
    return found[~is_scrap]


def _are_in_full_view(store: Store, layout: Layout, found: np.ndarray) -> list[bool]:
    """Whether some whole frame shows each place well. It then overrules a scrap at another frame's edge."""
    whole = np.array(store.all("SELECT number FROM frames WHERE state = 'whole'"), int)
    answers = []
    for place_m, height_m in zip(found["place_m"], found["height_m"], strict=True):
        near = np.intersect1d(layout.within(np.tile(place_m, 2)), whole)
        views_m = lifted(layout.stances[near, None], layout.outlines_m(near, _FULL_VIEW), height_m)
        answers.append(bool(len(near) and shapely.contains_xy(shapely.polygons(views_m), *place_m).any()))
    return answers


def _sides_m(corners_m: np.ndarray) -> np.ndarray:
    """The side of a square with each box's area."""
    down, across = (np.hypot(*(corners_m[:, i] - corners_m[:, 0]).T) for i in (1, 3))
    return np.maximum(np.sqrt(down * across), 1e-3)


def _grouped(points: np.ndarray, reaches_m: np.ndarray, frames: np.ndarray) -> np.ndarray:
    """Each sighting's plant, from 0. The nearest pairs join first, and a frame sees a plant only once."""
    from scipy.spatial import KDTree

    count = min(24, len(points))
    apart_m, others = (
        each.ravel() for each in KDTree(points).query(points, count, distance_upper_bound=reaches_m.max())
    )
    ones, is_near = np.repeat(np.arange(len(points)), count), np.isfinite(apart_m)
    ones, others = ones[is_near], others[is_near]
    costs = apart_m[is_near] / reaches_m[ones]
    order = np.argsort(costs + np.abs(np.log(reaches_m[ones] / reaches_m[others])) / 2, kind="stable")
    order = order[(costs[order] < 1) & (frames[ones] != frames[others])[order]]
    groups = list(range(len(points)))
    members = [{frame: i} for i, frame in enumerate(frames.tolist())]
    for one, other in zip(ones[order].tolist(), others[order].tolist(), strict=True):
        kept, joining = groups[one], groups[other]
        if kept != joining and members[kept].keys().isdisjoint(members[joining]):
            members[kept] |= members[joining]
            for member in members[joining].values():
                groups[member] = kept
    return np.unique(groups, return_inverse=True)[1]
