"""The operator's confirmations and rejections, kept in `verdicts.json` beside the result.

A verdict holds the outline that was judged. So it follows its plant when the map is refined or made again,
and lapses if that ground turns out to hold something else.
"""

import json
from dataclasses import dataclass, replace
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from filelock import FileLock
from shapely.errors import ShapelyError

from edge.errors import InputError
from edge.files import written_aside
from edge.survey.review.finds import UNCHECKED, VERDICTS
from edge.survey.review.plane import Box, flipped, grown
from edge.survey.review.survey import Survey

FILE = "verdicts.json"
_LOCK = f".{FILE}.lock"
_FORMAT = 1
#: Two outlines are one find if they share this much of their joint area.
_LEAST_IOU = 0.5
#: A plant that keeps its id and roughly its size may move this far, as frames are fitted together.
_DRIFT_M = 2.0
#: A find whose number is the same, and whose bounds are within this, is the very one that was judged.
_UNMOVED = 1e-3


@dataclass(frozen=True)
class _Verdict:
    record: dict[str, Any]
    verdict: int
    outline: shapely.Geometry
    box: Box


def applied(survey: Survey) -> Survey:
    """The survey with its folder's verdicts on its finds."""
    verdicts, lapsed = np.zeros(len(survey.finds), np.uint8), 0
    for one in _read(survey):
        if (match := _match(survey, one)) is None:
            lapsed += 1
        else:
            verdicts[match] = one.verdict
    return replace(survey, finds=replace(survey.finds, verdicts=verdicts), lapsed=lapsed)


def give(survey: Survey, position: int, verdict: int) -> None:
    """Keep a verdict on one find, in place of any earlier one. It is on the disk when this returns."""
    with FileLock(survey.folder / _LOCK):
        kept = _read(survey)
        reach = shapely.box(*grown(survey.finds.boxes[position], _DRIFT_M))
        near = shapely.intersects(shapely.envelope([one.outline for one in kept]), reach)
        records = [
            one.record
            for one, is_near in zip(kept, near, strict=True)
            if not (is_near and _match(survey, one) == position)
        ]
        if verdict != UNCHECKED:
            records.append(_record(survey, position, verdict))
        _write(survey.folder, records)


def carry(source: Path, folder: Path) -> None:
    """Add one folder's verdicts to another's, as a survey moves there. The later of two on a find holds."""
    if (source / FILE).exists():
        with FileLock(folder / _LOCK):
            paths = filter(Path.exists, (folder / FILE, source / FILE))
            _write(folder, [one for path in paths for one in json.loads(path.read_bytes())["verdicts"]])


def _write(folder: Path, records: list[dict[str, Any]]) -> None:
    lines = ",\n".join(map(json.dumps, records))
    with written_aside(folder / FILE) as aside:
        aside.write_text(f'{{"format": {_FORMAT}, "verdicts": [\n{lines}\n]}}\n', encoding="utf-8")


def stamp_of(path: Path) -> tuple[int, int] | None:
    """Changes whenever a file is replaced."""
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    return status.st_mtime_ns, status.st_ino


def stamp(folder: Path) -> tuple[int, int] | None:
    return stamp_of(folder / FILE)


def _record(survey: Survey, position: int, verdict: int) -> dict[str, Any]:
    finds, plane = survey.finds, survey.plane
    outline = shapely.transform(finds.outline(position), plane.degrees if plane else flipped)
    return {
        "verdict": VERDICTS[verdict],
        "id": int(finds.ids[position]),
        "class": survey.classes[finds.classes[position]],
        "area": round(float(finds.areas[position]), 6),
        "time": datetime.now(timezone.utc).isoformat(timespec="seconds"),
        "outline" if plane else "outline_px": shapely.to_wkt(outline, rounding_precision=9),
    }


def _read(survey: Survey) -> list[_Verdict]:
    path, plane = survey.folder / FILE, survey.plane
    try:
        stored = json.loads(path.read_bytes())
        if stored["format"] != _FORMAT:
            raise InputError(f"{path} has format {stored['format']}, and this Swath reads format {_FORMAT}.")
        records = [
            one | {"id": int(one["id"]), "class": str(one["class"]), "area": float(one["area"])}
            for one in stored["verdicts"]
        ]
        texts = [one.get("outline" if plane else "outline_px", "POLYGON EMPTY") for one in records]
        outlines = shapely.from_wkt(np.array(texts, object))
        outlines = shapely.transform(outlines, plane.metres if plane else flipped)
        return [
            _Verdict(one, VERDICTS.index(one["verdict"]), outline, box)
            for one, outline, box in zip(records, outlines, shapely.bounds(outlines).tolist(), strict=True)
        ]
    except FileNotFoundError:
        return []
    except (ValueError, LookupError, TypeError, RecursionError, ShapelyError) as error:
        # Going on without it would put rejected plants back into a spray map.
        raise InputError(f"{path} is damaged ({error!r}). Mend it, or delete it to start afresh.") from None


def _match(survey: Survey, one: _Verdict) -> int | None:
    """The position of the find that a verdict is on."""
    finds, name, area = survey.finds, one.record["class"], one.record["area"]
    if name not in survey.classes or not area > 0:
        return None
    near = finds.touching(grown(one.box, _DRIFT_M if survey.has_ids else 0))
    ratios = finds.areas[near] / area
    alike = (ratios >= _LEAST_IOU) & (ratios <= 1 / _LEAST_IOU)
    near = near[alike & (finds.classes[near] == survey.classes.index(name))]
    is_same = finds.ids[near] == one.record["id"]
    if not survey.has_ids:
        is_same &= np.abs(finds.boxes[near] - one.box).max(axis=1) < _UNMOVED
    if is_same.any():
        return int(near[is_same.argmax()])
    outline, others = shapely.make_valid(one.outline), shapely.make_valid(finds.outlines[near].shapes())
    shared = shapely.area(shapely.intersection(others, outline))
    iou = shared / np.maximum(shapely.area(others) + outline.area - shared, 1e-12)
    return int(near[iou.argmax()]) if len(near) and iou.max() >= _LEAST_IOU else None
