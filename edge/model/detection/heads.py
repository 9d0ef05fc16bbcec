"""Running RetinaNet as two graphs, so that the box head is paid for only where a score passes.

The trunk gives each pyramid level's class logits and features. The box head is a few 3×3 convolutions on
those features: a fifth of the whole network's work. Run on a rectangle that reaches far enough round the
cells of interest, it gives exactly what it would give there on the whole level.
"""

from collections.abc import Iterator, Sequence

import cv2
import numpy as np

from edge.model import parts
from edge.model.bundle import Bundle
from edge.runtime.networks import Proof, Runner, Sizes, open_runner

#: Each graph's input. The trunk's outputs are every level's logits, then every level's features.
INPUT = "x"
MIN_SIDE_PX = 32


class Heads:
    """Both graphs, on a device that has reproduced the source model's raw outputs."""

    def __init__(self, entry: parts.Entry, bundle: Bundle, device: str) -> None:
        reference, tolerance = bundle.arrays(entry["reference"]), entry["tolerance"]
        self._anchor_count = len(entry["anchors_px"][0])
        self._reach_cells: int | None = entry["box_reach_cells"]
        #: What this device gave for the reference picture.
        self.reproduced: dict[str, np.ndarray] = {}
        features: list[np.ndarray] = []

        def match(name: str, levels: list[np.ndarray], runner: Runner) -> None:
            self.reproduced[name] = _flat(levels, self._anchor_count)
            parts.require_match(self.reproduced[name], reference[name], runner.label, tolerance)

        def prove_trunk(runner: Runner) -> None:
            logits, features[:] = _halves(runner, reference["image"])
            match("logits", logits, runner)

        def prove_box_head(runner: Runner) -> None:
            match("deltas", [_only(runner, level) for level in features], runner)

        def opened(name: str, channels: int, sides: tuple[int, int], prove: Proof) -> Runner:
            sizes = {INPUT: Sizes(*((1, channels, side, side) for side in sides))}
            return open_runner(bundle.files[entry[name]], device, sizes, prove)

        self.trunk = opened("trunk", len(reference["image"]), (MIN_SIDE_PX, entry["tile_px"]), prove_trunk)
        most_cells = entry["tile_px"] // entry["strides_px"][0]
        self._box_head = opened("box_head", len(features[0]), (1, most_cells), prove_box_head)

    def levels(self, image: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each level, its (anchor, class, row, column) logits and its features."""
        for logits, features in zip(*_halves(self.trunk, image), strict=True):
            yield logits.reshape(self._anchor_count, -1, *logits.shape[1:]), features

    def deltas(self, features: np.ndarray, places: np.ndarray) -> np.ndarray:
        """The (n, 4) raw box outputs of one level's anchors at `places`: (n, 3) row, column, anchor."""
        rows, columns, anchors = places.T
        out = np.empty((len(places), 4), np.float32)
        for (left, top, width, height), inside in self._rectangles(features.shape[1:], rows, columns):
            deltas = _only(self._box_head, features[:, top : top + height, left : left + width])
            deltas = deltas.reshape(-1, 4, height, width)
            out[inside] = deltas[anchors[inside], :, rows[inside] - top, columns[inside] - left]
        return out

    def _rectangles(
        self, shape: tuple[int, ...], rows: np.ndarray, columns: np.ndarray
    ) -> Sequence[tuple[tuple[int, ...], np.ndarray]]:
        """Where to run the box head, and which of the cells each run serves."""
        whole = [((0, 0, shape[1], shape[0]), np.arange(len(rows)))]
        # Group normalisation reaches over the whole level, and a GPU prefers one large call to many small.
        if self._reach_cells is None or self._box_head.device != "cpu":
            return whole
        needed = np.zeros(shape, np.uint8)
        needed[rows, columns] = 1
        square = np.ones((2 * self._reach_cells + 1,) * 2, np.uint8)
        count, groups, extents, _ = cv2.connectedComponentsWithStats(cv2.dilate(needed, square))
        if (extents[1:, 2] * extents[1:, 3]).sum() >= needed.size:
            return whole
        group_of = groups[rows, columns]
        return [(tuple(extents[i, :4]), np.flatnonzero(group_of == i)) for i in range(1, count)]


def _flat(levels: list[np.ndarray], anchor_count: int) -> np.ndarray:
    """A head's (channel, row, column) outputs as both frameworks list them: a row for each anchor."""
    return np.concatenate(
        [level.transpose(1, 2, 0).reshape(-1, len(level) // anchor_count) for level in levels]
    )


def _halves(trunk: Runner, image: np.ndarray) -> tuple[list[np.ndarray], list[np.ndarray]]:
    outputs = [output[0] for output in trunk.run({INPUT: image[None]}).values()]
    return outputs[: len(outputs) // 2], outputs[len(outputs) // 2 :]


def _only(runner: Runner, planes: np.ndarray) -> np.ndarray:
    (output,) = runner.run({INPUT: planes[None]}).values()
    return output[0]
