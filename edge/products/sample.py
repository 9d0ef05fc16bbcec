"""Labelled imagery to a training table or tiles, made by the feature code that will serve the model."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ConfigDict

from edge.bands import Band, listed
from edge.errors import InputError
from edge.model import Model, load_model
from edge.model.composed import with_prediction
from edge.products import canvas, labels, tables
from edge.products.canvas import Canvas, Progress, Window
from edge.products.filters import Filter
from edge.results import NO_DATA
from edge.scene import Scene, Units
from edge.sensors.inputs import Flags
from edge.spec.inputs import Inputs

#: The most float32 values held at once, for a window's features and for a batch of rows.
_VALUES = 8_000_000
MAX_TILE_VALUES = 64_000_000

log = logging.getLogger(__name__)


class SpecInputs(Inputs):
    """A whole spec, of which sampling needs only a part. `swath export` checks the rest."""

    model_config = ConfigDict(extra="ignore")


@dataclass(frozen=True)
class Settings:
    """Each is the command line's flag of that name."""

    flags: Flags = field(default_factory=Flags)
    reading: labels.Reading = field(default_factory=labels.Reading)
    keep: Sequence[str] = ()
    per_class: int | None = None
    tiles: int | None = None
    overlap: float = 0.0
    seed: int = 0


@dataclass(frozen=True, eq=False)
class _Piece:
    """Some imagery, whose first pixel lies at (top, left), and the classes of its pixels that are usable."""

    image: int
    top: int
    left: int
    scene: Scene
    classes: np.ndarray
    polygons: Callable[[np.ndarray, np.ndarray], np.ndarray]


def sample(
    images: Sequence[Path],
    labelled: Path,
    spec: Inputs,
    output: Path,
    settings: Settings,
    progress: Progress = canvas.silent,
) -> dict[str, Any]:
    """Write `output`, a .csv or an .npz, and return what went into it."""
    if output.suffix.lower() not in ((".npz",) if settings.tiles else (".csv", ".npz")):
        raise InputError("A table is written to a .csv or an .npz, and tiles to an .npz.")
    if settings.tiles and (settings.per_class or spec.window > 1):
        raise InputError("Tiles are whole pieces of imagery, so --per-class and a window do not apply.")
    if settings.tiles and settings.tiles**2 * len(spec.features) > MAX_TILE_VALUES:
        raise InputError(f"A tile may hold at most {MAX_TILE_VALUES:,} values. Give --tiles a smaller side.")
    if settings.overlap and not settings.tiles:
        raise InputError("--overlap goes with --tiles.")
    sampler = _Sampler(images, labelled, spec, settings, progress)
    names = list(spec.features.names) if settings.tiles else spec.input_names
    if output.suffix.lower() == ".csv":
        tables.write_csv(output, sampler.batches(), names, spec.classes)
    else:
        whole = {"names": names, "classes": spec.classes, "images": [str(image) for image in images]}
        tables.write_npz(output, sampler.batches(), whole)
    if absent := [name for name, count in zip(spec.classes, sampler.pixels, strict=True) if not count]:
        log.warning("There is no pixel of %s, and a model must be trained on every class.", listed(absent))
    return {
        "output": str(output),
        "tiles" if settings.tiles else "rows": sampler.count,
        "inputs": len(names),
        "images": [str(image) for image in images],
        "pixels": dict(zip(spec.classes, sampler.pixels.tolist(), strict=True)),
        "polygons": {name: len(found) for name, found in zip(spec.classes, sampler.polygons, strict=True)},
        "left_out": sampler.left_out,
        "legend": sampler.labels.meanings,
    }


def _with_first(
    first: Model, added: Sequence[str], found: Canvas, read: Callable, rows: slice, columns: slice
) -> Scene:
    """A window of imagery, with the first stage's prediction as further bands."""
    halo, align = first.part.halo_px, first.part.align_px
    top, left = (max(span.start - halo, 0) // align * align for span in (rows, columns))
    scene = read(*found.around(left, top, columns.stop + halo, rows.stop + halo))
    scene = with_prediction(first.part, scene, scene.valid, added)
    return canvas.cropped(
        scene, slice(rows.start - top, rows.stop - top), slice(columns.start - left, columns.stop - left)
    )


class _Sampler:
    def __init__(
        self, images: Sequence[Path], labelled: Path, spec: Inputs, settings: Settings, progress: Progress
    ) -> None:
        self._images, self._spec, self._settings, self._progress = images, spec, settings, progress
        self._filters = [Filter(text, spec) for text in settings.keep]
        self._first = load_model(spec.first_stage) if spec.first_stage else None
        self._units: set[Units] = set()
        self._canvases = []
        for image in images:
            with canvas.imagery(image, settings.flags, self._wanted) as (found, _):
                self._canvases.append(found)
        if Units.PHOTO in self._units and len(self._units) > 1:
            raise InputError("Some of the images are ordinary photos, and some hold reflectance.")
        paths = labels.files_for([found.name for found in self._canvases], labelled, but=images)
        self.labels = labels.Labels(paths, self._canvases, spec.classes, settings.reading)
        self.count, self.pixels = 0, np.zeros(len(spec.classes), int)
        self.polygons: list[set[int]] = [set() for _ in spec.classes]
        self.left_out: dict[str, int] = {}

    def batches(self) -> Iterator[tables.Batch]:
        for batch in self._tiles() if self._settings.tiles else self._rows():
            if self._spec.fill is not None:
                batch["X"][np.isnan(batch["X"])] = self._spec.fill
            self.count += len(batch["X"])
            yield batch
        if not self.count:
            causes = [
                f" {count:,} were {cause.replace('_', ' ')}."
                for cause, count in self.left_out.items()
                if count
            ]
            raise InputError(f"No labelled pixel is left to sample.{''.join(causes)}")

    def _wanted(self, bands: Sequence[Band], units: Units) -> list[str]:
        self._units.add(units)
        lists = [self._spec.features, *(one.features for one in self._filters)]
        names = list(self._first.bands_for(bands, units)) if self._first else []
        bands = (*bands, *map(Band, self._spec.stage_bands))
        names += [name for features in lists for name in features.bands_for(bands, units)]
        return [name for name in dict.fromkeys(names) if name not in self._spec.stage_bands]

    def _rows(self) -> Iterator[tables.Batch]:
        spec, order = self._spec, self._spec.input_order
        limits = self._lot_limits() if self._settings.per_class else None
        step = max(_VALUES // len(order), 1)
        for piece in self._pieces("Sampling", spec.window - 1):
            rows, columns = np.nonzero(piece.classes != NO_DATA)
            if limits is not None:
                drawn = self._lots(piece, rows, columns) <= limits[piece.classes[rows, columns]]
                rows, columns = rows[drawn], columns[drawn]
            for start in range(0, len(rows), step):
                at = rows[start : start + step], columns[start : start + step]
                values = spec.features.windows(piece.scene, spec.window, *at)
                origin = {"polygon": self._tally(piece, *at), "image": np.full(len(values), piece.image)}
                origin |= {"row": at[0] + piece.top, "column": at[1] + piece.left}
                origin = {name: array.astype(np.int32) for name, array in origin.items()}
                yield {"X": values.take(order, axis=1), "y": piece.classes[at], **origin}

    def _tiles(self) -> Iterator[tables.Batch]:
        side = self._settings.tiles or 0
        for piece in self._pieces("Cutting tiles", 0):
            if not len((at := np.nonzero(piece.classes != NO_DATA))[0]):
                continue
            polygons, counts = np.unique(self._tally(piece, *at), return_counts=True)
            short = [(0, 0), *((0, side - size) for size in piece.scene.shape)]
            origin = {"polygon": polygons[counts.argmax()], "image": piece.image}
            origin |= {"row": piece.top, "column": piece.left}
            yield {
                "X": np.pad(self._spec.features.compute(piece.scene), short, constant_values=np.nan)[None],
                "y": np.pad(piece.classes[None], short, constant_values=NO_DATA),
                **{name: np.array([value], np.int32) for name, value in origin.items()},
            }

    def _tally(self, piece: _Piece, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Count these pixels in, and return their polygons."""
        classes, polygons = piece.classes[rows, columns], piece.polygons(rows, columns)
        self.pixels += np.bincount(classes, minlength=len(self.pixels))
        pairs = polygons.astype(np.int64) << 8 | classes
        for pair in np.unique(pairs[np.diff(pairs, prepend=-1) != 0]).tolist():
            self.polygons[pair & 255].add(pair >> 8)
        return polygons

    def _lots(self, piece: _Piece, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Each pixel's own random number, the same in whichever window it is read. No two are equal."""
        lots = ((piece.image << 42) + ((rows + piece.top) << 21) + columns + piece.left).astype(np.uint64)
        lots ^= np.random.default_rng(self._settings.seed).integers(2**64, dtype=np.uint64)
        # SplitMix64's mixing, which is one to one.
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
            lots = (lots ^ (lots >> np.uint64(shift))) * np.uint64(factor)
        return lots

    def _lot_limits(self) -> np.ndarray:
        """For each class, the highest lot among the lowest `per_class`. This pass holds no rows."""
        most = self._settings.per_class or 0
        lowest = [np.empty(0, np.uint64) for _ in self._spec.classes]
        for piece in self._pieces("Counting", 0):
            at = np.nonzero(piece.classes != NO_DATA)
            lots, classes = self._lots(piece, *at), piece.classes[at]
            for i in np.flatnonzero(np.bincount(classes)):
                both = np.append(lowest[i], lots[classes == i])
                lowest[i] = np.partition(both, most)[:most].copy() if len(both) > most else both
        return np.array([lots.max(initial=0) for lots in lowest])

    def _pieces(self, doing: str, halo_px: int) -> Iterator[_Piece]:
        """The imagery that has labels, and no more. `halo_px` is a margin round it."""
        self.left_out, self.labels.disputed_px = {"without_data": 0, "filtered_out": 0}, 0
        windows = [self._windows(found) for found in self._canvases]
        with self._progress(doing, sum(map(len, windows))) as advance:
            for image, found in enumerate(self._canvases):
                with self._opened(image) as (read_scene, read_labels):
                    for window in windows[image]:
                        if marked := read_labels(window):
                            yield from self._piece(image, found, window, marked, read_scene, halo_px)
                        advance()
        self.left_out["in_two_classes"] = self.labels.disputed_px

    @contextmanager
    def _opened(self, image: int) -> Iterator[tuple[Callable[[slice, slice], Scene], labels.Reader]]:
        with (
            self.labels.reading(image) as read_labels,
            canvas.imagery(self._images[image], self._settings.flags, self._wanted) as (found, read_scene),
        ):
            first, added = self._first, self._spec.stage_bands
            yield partial(_with_first, first, added, found, read_scene) if first else read_scene, read_labels

    def _windows(self, found: Canvas) -> list[Window]:
        if not (side := self._settings.tiles):
            depth = max(len(self._spec.features), len(self._spec.features.bands))
            return found.windows(min(canvas.WINDOW_PIXELS, _VALUES // depth))
        step = max(round(side * (1 - self._settings.overlap)), 1)
        # The last tile of a row or column steps back to end at the image's edge.
        down, across = (
            [
                slice(start, min(start + side, size))
                for start in (*range(0, size - side, step), max(size - side, 0))
            ]
            for size in found.shape
        )
        return [(rows, columns) for rows in down for columns in across]

    def _piece(
        self, image: int, found: Canvas, window: Window, marked: tuple, read: Callable, halo_px: int
    ) -> Iterator[_Piece]:
        (given, polygons), top, left = marked, window[0].start, window[1].start
        rows, columns = (np.flatnonzero((given != NO_DATA).any(axis)) for axis in (1, 0))
        if not len(rows):
            return
        inner = slice(rows[0], rows[-1] + 1), slice(columns[0], columns[-1] + 1)
        box = np.array([columns[0], rows[0], columns[-1] + 1, rows[-1] + 1]) + (left, top) * 2
        outer = window if self._settings.tiles else found.around(*box + halo_px * np.array([-1, -1, 1, 1]))
        scene, down, across = read(*outer), top - outer[0].start, left - outer[1].start
        classes = np.full(scene.shape, NO_DATA, np.uint8)
        classes[rows[0] + down : rows[-1] + 1 + down, columns[0] + across : columns[-1] + 1 + across] = given[
            inner
        ]
        causes = [
            ("without_data", ~scene.valid),
            *(("filtered_out", f.fails(scene, classes)) for f in self._filters),
        ]
        for cause, dropped in causes:
            self.left_out[cause] += int(np.count_nonzero(dropped & (classes != NO_DATA)))
            classes[dropped] = NO_DATA
        yield _Piece(
            image, outer[0].start, outer[1].start, scene, classes, lambda r, c: polygons(r - down, c - across)
        )
