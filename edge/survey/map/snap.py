"""What is known of a frame before any other is looked at."""

import math
from dataclasses import dataclass, replace

import numpy as np
from pydantic import TypeAdapter

from edge.geo import view
from edge.geo.fix import Fix
from edge.place import Lens


@dataclass(frozen=True)
class Snap:
    """`hull` is eight rays round the frame's valid pixels."""

    id: str
    fix: Fix
    lens: Lens
    shape: tuple[int, int]
    hull: tuple[tuple[float, float], ...]

    @classmethod
    def of(cls, frame_id: str, fix: Fix, lens: Lens, valid: np.ndarray) -> "Snap":
        size, shape = np.array(valid.shape[::-1]), (len(valid), valid.shape[1])
        inward = size / 2 + np.linspace(1, 0, 200)[:, None, None] * (view.rim_px(shape) - size / 2)
        x, y = np.moveaxis(np.minimum(inward, size - 1).astype(int), -1, 0)
        hull = view.rays(lens, inward[valid[y, x].argmax(axis=0), np.arange(8)])
        return cls(frame_id, fix, lens, shape, tuple(map(tuple, hull.tolist())))

    def facing(self, yaw_rad: float | None) -> "Snap":
        return replace(self, fix=replace(self.fix, yaw_rad=yaw_rad))

    def error_m(self, tied_frames: int, stray_m: float) -> float:
        """The error on the ground, once ties have moved the camera so far from its fix."""
        error_m = self.fix.error_m(view.spread(self.lens, self.shape), tied_frames)
        return math.hypot(error_m, max(0, stray_m - 2 * self.fix.position_error_m))


SNAP = TypeAdapter(Snap)
