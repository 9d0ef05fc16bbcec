"""The whole catalogue of indices on real captures: Swath beside the same formulas in NumPy.

    python benchmarks/indices.py --data DIR

NumPy works out each named index once and reuses it, and is not asked to mark infinities as missing.
"""

import argparse
import statistics
import time
from pathlib import Path

import numpy as np

from benchmarks.workloads import BANDS, CAPTURES, capture
from edge.features import CATALOGUE, Features


def by_numpy(scene):
    names = {"sqrt": np.sqrt, "where": np.where, "nan": np.nan, **dict(zip(BANDS, scene.pixels, strict=True))}
    with np.errstate(all="ignore"):
        for name, formula in CATALOGUE.items():
            names[name] = eval(formula, names)
    return [names[name] for name in CATALOGUE]


def median_s(work, scene):
    times = []
    for _ in range(9):
        start = time.perf_counter()
        work(scene)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    data, features = parser.parse_args().data, Features.parse(CATALOGUE)
    for name in CAPTURES:
        scene = capture(data, name)
        expected = np.stack(by_numpy(scene))
        np.testing.assert_array_equal(features.compute(scene), np.where(np.isinf(expected), np.nan, expected))
        own, peer = (1e9 * median_s(work, scene) / scene.valid.size for work in (features.compute, by_numpy))
        print(f"{name}: {len(features)} indices, Swath {own:.1f} ms/MP, NumPy {peer:.1f}: {peer / own:.1f}×")


if __name__ == "__main__":
    main()
