"""Resampling one band onto the output grid: lens and alignment in a single bilinear pass."""

from dataclasses import dataclass

import cv2
import numpy as np

from edge.geo import lens as optics
from edge.sensors.micasense.alignment import View, binned
from edge.sensors.micasense.counts import CLIPPED
from edge.sensors.micasense.radiance import Response

_STRIP_ROWS = 160
_SPARSE_SHARE = 0.02  # below this, saturated pixels are quicker to follow one by one


@dataclass(frozen=True)
class Strip:
    """Some rows of the grid, and the raw rows that they see: few enough to stay in the cache."""

    rows: slice
    raw_rows: slice
    maps: tuple[np.ndarray, np.ndarray]

    def resample(self, counts: np.ndarray, response: Response, out: np.ndarray) -> None:
        light = response.of(counts, self.raw_rows)
        cv2.remap(light, *self.maps, cv2.INTER_LINEAR, out[self.rows], cv2.BORDER_REPLICATE)


class Warp:
    """The tables for one imager and one alignment. They serve every capture until that changes."""

    def __init__(self, view: View, to_grid: np.ndarray) -> None:
        self.to_grid = to_grid
        self.binning = view.binning()
        x, y = optics.source_maps(optics.shrunk(view.lens, self.binning), to_grid, view.reference.imager.size)
        columns, rows = (length // self.binning for length in view.file.header.imager.size)
        #: The pixels of the grid that this band sees.
        self.reach = (x >= 0) & (x <= columns - 1) & (y >= 0) & (y <= rows - 1)
        self.strips = []
        for top in range(0, len(y), _STRIP_ROWS):
            part = slice(top, top + _STRIP_ROWS)
            first, last = (
                np.clip(np.nan_to_num([y[part].min(), y[part].max()]), 0, rows - 1).astype(int).tolist()
            )
            y[part] -= first
            self.strips.append(Strip(part, slice(first, last + 2), (x[part], y[part])))

    def clipped(self, view: View) -> tuple[float, np.ndarray]:
        """The share of counts that are saturated, and an index into the flat grid of where they fall."""
        counts = view.file.counts
        rows = np.flatnonzero(counts.max(axis=1) >= CLIPPED)
        saturated = counts[rows] >= CLIPPED
        share = float(np.count_nonzero(saturated) / counts.size)
        if not share:
            return 0.0, np.empty(0, int)
        if share > _SPARSE_SHARE:
            return share, self._warped(counts >= CLIPPED)
        row, raw_x = np.divmod(np.flatnonzero(saturated), counts.shape[1])
        return share, self._followed(view, np.column_stack([raw_x, rows[row]]))

    def _warped(self, saturated: np.ndarray) -> np.ndarray:
        source = binned(saturated.view(np.uint8) * 255, self.binning)
        parts = [cv2.remap(source[strip.raw_rows], *strip.maps, cv2.INTER_LINEAR) for strip in self.strips]
        return np.concatenate(parts).ravel() > 0

    def _followed(self, view: View, raw_xy: np.ndarray) -> np.ndarray:
        x, y = np.floor(optics.on_grid(view.lens, self.to_grid, raw_xy)).astype(np.int32).T
        rows, columns = self.reach.shape
        seen = (x >= -1) & (x < columns) & (y >= -1) & (y < rows)
        across = np.clip(np.add.outer([0, 1], x[seen]), 0, columns - 1)
        down = np.clip(np.add.outer([0, 1], y[seen]), 0, rows - 1)
        return (down[:, None] * columns + across).ravel()
