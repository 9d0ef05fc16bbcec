"""The pixels that labels are laid on, and the imagery that fills them."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from edge.place import Grid
from edge.scene import Scene

if TYPE_CHECKING:
    from edge.sensors.inputs import Flags, Wanted

#: Rows and columns, each with its start and its stop.
Window = tuple[slice, slice]
#: Reads a window of imagery.
Read = Callable[[slice, slice], Scene]
#: Given a label and a count of steps, yields a function to call as each step ends.
Progress = Callable[[str, int], AbstractContextManager[Callable[[], None]]]

WINDOW_PIXELS = 2**20
_BAND_PX = 512


@dataclass(frozen=True)
class Canvas:
    """An image's name, its rows and columns, and its place on the map."""

    name: str
    shape: tuple[int, int]
    grid: Grid | None = None
    #: Its file is stored in whole rows, so wide windows are the cheapest to read.
    striped: bool = False

    def windows(self, pixels: int = WINDOW_PIXELS, within: Window | None = None) -> list[Window]:
        """Windows of about this many pixels that cover the canvas, or a part of it."""
        rows, columns = within or (slice(0, self.shape[0]), slice(0, self.shape[1]))
        width = max(min(columns.stop - columns.start, pixels if self.striped else math.isqrt(pixels)), 1)
        height = max(pixels // width, 1)
        return [
            (slice(top, min(top + height, rows.stop)), slice(left, min(left + width, columns.stop)))
            for top in range(rows.start, rows.stop, height)
            for left in range(columns.start, columns.stop, width)
        ]

    def around(self, left: float, top: float, right: float, bottom: float) -> Window:
        """The pixels that a box reaches, cut at the canvas's edge."""
        rows, columns = (
            slice(min(max(math.floor(low), 0), size), min(max(math.ceil(high), 0), size))
            for low, high, size in zip((top, left), (bottom, right), self.shape, strict=True)
        )
        return rows, columns

    def reading_order(self, points_px: np.ndarray) -> list[int]:
        """An order in which to visit (n, 2) places, so that each part of the file is unpacked once."""
        x, y = points_px.T
        return (y.argsort() if self.striped else np.lexsort((x, y // _BAND_PX))).tolist()


def shape_of(window: Window) -> tuple[int, int]:
    return window[0].stop - window[0].start, window[1].stop - window[1].start


def within(inner: Window, outer: Window) -> Window:
    """One window, counted from another's corner."""
    rows, columns = (slice(a.start - b.start, a.stop - b.start) for a, b in zip(inner, outer, strict=True))
    return rows, columns


def silent(label: str, total: int) -> AbstractContextManager[Callable[[], None]]:
    return nullcontext(lambda: None)


@contextmanager
def imagery(path: Path, flags: "Flags", wanted: "Wanted") -> Iterator[tuple[Canvas, Read]]:
    """Yield the canvas of a mosaic, a cube, a capture or a photo, and a function that reads its windows."""
    from edge.sensors import inputs

    if inputs.is_tiled(path, flags):
        mosaic = inputs.open_tiled(path, flags, wanted)
        with mosaic.opened() as reader:
            striped = mosaic.block_shape[1] >= mosaic.shape[1]
            yield Canvas(path.stem, mosaic.shape, mosaic.grid, striped), reader.read
        return
    scene = inputs.read_frame(path, flags, wanted)
    wanted(scene.bands, scene.units)
    yield Canvas(path.stem, scene.shape), partial(cropped, scene)


def cropped(scene: Scene, rows: slice, columns: slice) -> Scene:
    return Scene(scene.pixels[:, rows, columns], scene.bands, scene.valid[rows, columns], scene.units)
