"""A camera's alignment through a flight: solved once, checked on every frame, solved again when it drifts."""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from threading import Lock

import numpy as np

from edge import threads
from edge.sensors.micasense import alignment, matching
from edge.sensors.micasense.alignment import Fit, View
from edge.sensors.micasense.header import Imager
from edge.sensors.micasense.matching import Patches
from edge.sensors.micasense.warp import Warp

#: A frame whose bands lie further apart than this, after solving, is flagged as not aligned.
ALIGNED_PX = 0.5
#: How much a band's residual may grow before it is solved again.
DRIFT_PX = 0.2
_NOISE_PX = 0.05
_WIDER_SHARE = 0.25
_MOST_IMAGERS = 32  # their tables are large, and one camera has 11 at most
_PROBE_SIDE_PX, _PROBES, _MIN_PROBE_MATCHES = 48, (3, 2), 3


@dataclass(frozen=True)
class Placement:
    """How one band of one frame reaches the grid.

    `state` is `reference`; `solved` on this frame; `reused` and confirmed; `unchecked`, for a frame with
    nothing to match; `failed`, for one that should match and does not; or `rig`, never yet solved.
    """

    warp: Warp
    state: str
    residual_px: float | None = None

    @property
    def aligned(self) -> bool:
        return self.state not in ("rig", "failed") and (self.residual_px or 0) <= ALIGNED_PX


@dataclass(frozen=True)
class _Known:
    warp: Warp
    probe_maps: tuple[np.ndarray, np.ndarray]
    fit: Fit | None  # None until it has been solved


class Rig:
    """What is known of each imager's place. Frames may come from several threads."""

    def __init__(self) -> None:
        self._known: dict[tuple[Imager, Imager], _Known] = {}
        self._lock = Lock()

    def expected(self, views: Sequence[View], reference: View) -> dict[View, Warp] | None:
        """The warps that `place` will give unless a band has drifted, once every band has been solved."""
        warps = {}
        for view in views:
            known = self._known.get(_key(view))
            if not (known and (known.fit or view is reference or view.file.header.imager.is_thermal)):
                return None
            warps[view] = known.warp
        return warps

    def place(
        self, views: Sequence[View], reference: View, in_flight: Callable[[], bool]
    ) -> dict[View, Placement]:
        """Place each view. A solution is kept for later frames only if `in_flight()`."""
        with self._lock:
            if len(self._known) > _MOST_IMAGERS:
                self._known.clear()
            probes = Patches.spread(reference.reference.imager.size, _PROBE_SIDE_PX, _PROBES)
            if (own := self._known.get(_key(reference))) is None:
                own = self._known[_key(reference)] = _learn(reference, probes, None)
            others = [view for view in views if view is not reference]
            placed = {reference: Placement(own.warp, "reference")} | self._confirmed(
                others, reference, probes
            )
            if doubtful := [view for view in others if view not in placed]:
                keep = in_flight()

                def settle(view: View) -> None:
                    placed[view] = self._settle(view, reference, probes, keep)

                threads.each(settle, doubtful)
            return {view: placed[view] for view in views}

    def _confirmed(self, views: Sequence[View], reference: View, probes: Patches) -> dict[View, Placement]:
        """The views that a few small patches show to be where they were."""
        seen = {view: self._known[_key(view)] for view in views if _key(view) in self._known}
        solved = {view: known for view, known in seen.items() if known.fit}
        thermal = {view: solved.pop(view) for view in list(solved) if view.file.header.imager.is_thermal}
        placed: dict[View, Placement] = {}
        if not solved:
            return placed
        everyone = {reference: self._known[_key(reference)]} | solved
        stack = np.concatenate([view.cut(probes, known.probe_maps) for view, known in everyone.items()])
        spectra, count = matching.spectra(stack, probes.size), len(probes.origins)
        shifts, sure = matching.offsets(np.tile(spectra[:count], (len(solved), 1, 1)), spectra[count:])
        distances = np.hypot(*shifts.T).reshape(-1, count)
        for (view, known), apart, matched in zip(
            solved.items(), distances, sure.reshape(-1, count), strict=True
        ):
            if known.fit and matched.sum() >= _MIN_PROBE_MATCHES:
                median_px = statistics.median(apart[matched].tolist())
                if _holds(known.fit, median_px, matched.mean()):
                    placed[view] = Placement(known.warp, "reused", median_px)
        # Thermal is too coarse to show a drift in so small a patch. It stays for as long as the rest do.
        if all(view in placed for view in views if view.file.header.imager.is_narrow):
            placed |= {view: Placement(known.warp, "unchecked") for view, known in thermal.items()}
        return placed

    def _settle(self, view: View, reference: View, probes: Patches, keep: bool) -> Placement:
        """Measure a doubtful band over the whole frame, and solve it if it has moved or was never solved."""
        known, measured_px = self._known.get(_key(view)), None
        if known and known.fit:
            measured_px, matched_share = alignment.measure(view, reference, known.fit.to_grid)
            if measured_px is None and not alignment.is_textured(reference):
                return Placement(known.warp, "unchecked")
            if measured_px is not None and _holds(known.fit, measured_px, matched_share):
                return Placement(known.warp, "reused", measured_px)
        fit = alignment.solve(view, reference)
        if fit and (measured_px is None or fit.residual_px < measured_px + _NOISE_PX):
            learnt = _learn(view, probes, fit)
            if keep and fit.residual_px <= ALIGNED_PX * max(1, 1 / view.fineness):
                self._known[_key(view)] = learnt
            return Placement(learnt.warp, "solved", fit.residual_px)
        if known is None:
            known = self._known[_key(view)] = _learn(view, probes, None)
        if known.fit is None:
            return Placement(known.warp, "rig")
        if measured_px is not None:
            return Placement(known.warp, "reused", measured_px)
        return Placement(known.warp, "failed" if alignment.is_textured(view) else "unchecked")


def _key(view: View) -> tuple[Imager, Imager]:
    return view.file.header.imager, view.reference.imager


def _holds(fit: Fit, residual_px: float, matched_share: float) -> bool:
    """Whether a fit is still good. One made on a strip of shore gives way once more of the frame matches."""
    outgrown = matched_share > fit.matched_share + _WIDER_SHARE
    return residual_px <= min(ALIGNED_PX, fit.residual_px + DRIFT_PX) and not outgrown


def _learn(view: View, probes: Patches, fit: Fit | None) -> _Known:
    to_grid = fit.to_grid if fit else alignment.from_rig(view.file.header, view.reference)
    return _Known(Warp(view, to_grid), view.maps(probes, to_grid), fit)
