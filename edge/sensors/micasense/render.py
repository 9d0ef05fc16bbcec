"""One frame's pixels and mask, in small jobs that keep every core busy."""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from edge import threads
from edge.sensors.micasense.alignment import View
from edge.sensors.micasense.radiance import Response
from edge.sensors.micasense.warp import Warp

#: The pixels, the mask, and the share of each optical band that is saturated.
Rendering = tuple[np.ndarray, np.ndarray, dict[str, float]]


def render(warps: Mapping[View, Warp], scales: Mapping[View, float]) -> Rendering:
    """Radiance times `scales` for the views that have one, with the mask of them all."""
    shape = next(iter(warps.values())).reach.shape
    pixels, valid = np.empty((len(scales), *shape), np.float32), np.ones(shape, bool)
    clipped: dict[View, tuple[float, np.ndarray]] = {}

    def find_clipped(view: View) -> None:
        clipped[view] = warps[view].clipped(view)

    def mask_unseen() -> None:
        for view, warp in warps.items():
            if masks(view):
                np.logical_and(valid, warp.reach, out=valid)

    optical = [view for view in warps if not view.file.header.imager.is_thermal]
    jobs: list[Callable[[], None]] = [mask_unseen]
    for out, (view, scale) in zip(pixels, scales.items(), strict=True):
        warp = warps[view]
        counts, response = view.counts(warp.binning), Response(view.file.header, scale, warp.binning)
        jobs += [partial(strip.resample, counts, response, out) for strip in warp.strips]
    jobs += [partial(find_clipped, view) for view in optical]
    threads.each(lambda job: job(), jobs)

    for view in filter(masks, optical):
        valid.ravel()[clipped[view][1]] = False
    for out, view in zip(pixels, scales, strict=True):
        if not masks(view):
            out[~warps[view].reach] = out.ravel()[clipped[view][1]] = np.nan
    return pixels, valid, {view.file.band.name: clipped[view][0] for view in optical}


def masks(view: View) -> bool:
    """Whether a band's gaps are gaps in the scene. The panchromatic lens would cost a tenth of each frame."""
    return view.file.band.name != "pan"
