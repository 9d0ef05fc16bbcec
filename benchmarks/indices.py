"""The whole catalogue of indices on two real captures: Swath beside the same formulas in NumPy.

NumPy works out each named index once and reuses it, and is not asked to mark infinities as missing. Each
time is the median of nine.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.rows import Row, median_s
from benchmarks.workloads import BANDS, CAPTURES, capture
from edge.features import CATALOGUE, Features
from edge.scene import Scene


def rows(data: Path) -> Iterator[Row]:
    features, scenes = Features.parse(CATALOGUE), [capture(data, name) for name in CAPTURES]
    for scene in scenes:
        expected = np.stack(by_numpy(scene))
        np.testing.assert_array_equal(features.compute(scene), np.where(np.isinf(expected), np.nan, expected))
    megapixels = sum(scene.valid.size for scene in scenes) / 1e6
    own, peer = (
        1e3 * sum(median_s(work, scene, repeats=9) for scene in scenes) / megapixels
        for work in (features.compute, by_numpy)
    )
    yield Row(f"All {len(features)} indices", "ms/MP", own, {"NumPy": peer}, 5, note="bit for bit")


def by_numpy(scene: Scene) -> list[np.ndarray]:
    names = {"sqrt": np.sqrt, "where": np.where, "nan": np.nan, **dict(zip(BANDS, scene.pixels, strict=True))}
    with np.errstate(all="ignore"):
        for name, formula in CATALOGUE.items():
            names[name] = eval(formula, names)
    return [names[name] for name in CATALOGUE]
