"""Captures, cards and photos, through Python and through the command line.

RedEdge and Dual captures and the photos are real. The other cameras and the cards are simulated: at full
size, but for the card that is only searched. A command's time runs from a new process's start to its exit.
"""

import json
import tempfile
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from benchmarks.rows import CACHE, Row, median_s, swath, timed
from benchmarks.workloads import CAPTURES
from edge.sensors import photo
from edge.sensors.micasense import Calibrator, calibrated, read_capture
from edge.sim.cameras import preset
from edge.sim.flight import Flight, folder_on


def card(camera, lines, shots_a_line, scale=1.0):
    """A simulated flight's card, and the first file of its last capture."""
    folder = CACHE / "cards" / f"{camera}-{lines}x{shots_a_line}-{scale}"
    flight = Flight(preset(camera, scale), lines=lines, shots_a_line=shots_a_line)
    last = folder_on(folder, len(flight)) / f"IMG_{len(flight):04d}_1.tif"
    if not last.exists():
        flight.write(folder, panel=False)
    return folder, last


def large_photo(data):
    """Nine real frames' worth, side by side."""
    path = CACHE / "cards" / "large.jpg"
    if not path.exists():
        frames = [cv2.imread(str(file)) for file in sorted((data / "dji-brighton").glob("*.JPG"))]
        frames += [frame[::-1] for frame in frames]
        cv2.imwrite(str(path), np.vstack([np.hstack(frames[i : i + 3]) for i in (0, 3, 6)]))
    return path


def command(work, name, /, *arguments, output=None, **expected):
    with tempfile.TemporaryDirectory() as folder:
        written = ("-o", Path(folder, output)) if output else ()
        seconds, printed = timed(swath, name, *arguments, *written, "--json")
    record = json.loads(printed)
    assert {key: record[key] for key in expected} == expected, record
    return Row(f"`swath {name}`, {work}", "s", seconds)


def in_flight(camera, path):
    calibrator = Calibrator()
    seconds = median_s(lambda: calibrator.scene(read_capture(path)), repeats=9)
    assert calibrator.scene(read_capture(path)).calibration["aligned"]
    return Row(f"`Calibrator.scene`, {camera}, every band, alignment known", "ms", 1000 * seconds)


def rows(data: Path) -> Iterator[Row]:
    rededge, dual = (data / name for name in CAPTURES.values())
    altum, altum_pt = (card(camera, 1, 1)[1] for camera in ("altum", "altum-pt"))
    (flown, _), (crowded, last) = card("rededge-mx", 3, 10), card("rededge-mx", 20, 50, scale=0.1)
    frame, large = min((data / "dji-brighton").glob("*.JPG")), large_photo(data)

    yield from map(in_flight, ("Dual", "Altum", "Altum-PT"), (dual, altum, altum_pt))
    for camera, path in (("RedEdge", rededge), ("Altum-PT", altum_pt)):
        yield Row(
            f"`calibrated`, {camera}, alignment solved", "ms", 1000 * median_s(calibrated, path, repeats=1)
        )
    for size, path in (("9 MP", frame), ("81 MP", large)):
        yield Row(f"`photo.read`, {size}", "ms", 1000 * median_s(photo.read, path, repeats=1))

    yield command("a Dual capture", "inspect", dual, camera="MicaSense RedEdge-M")
    yield command("a photo", "inspect", frame, width=4000)
    yield command("a card of 1,000 captures", "inspect", crowded, frames=1000)
    yield command("one capture among 1,000", "inspect", last, name="IMG_1000")
    yield command("a RedEdge capture", "calibrate", rededge, output="stack.tif", columns=1280)
    yield command("a Dual capture", "calibrate", dual, output="stack.tif", columns=1280)
    yield command("two of a RedEdge capture", "indices", rededge, "NDVI,NDRE", output="out.tif", width=1280)
    model = "-m", "vegetation"
    yield command("a 9 MP photo, `vegetation`", "run", frame, *model, output="map", width=4000)
    yield command("an 81 MP photo, `vegetation`", "run", large, *model, output="map", width=12000)
    yield command(
        "a card of 30 captures, `vegetation`",
        "run",
        flown,
        *model,
        "--height",
        40,
        output="map",
        frames={"done": 30},
    )
