"""Swath's forest on a GPU, beside XGBoost's GPU predictor and Swath's own CPU engine.

    pip install '.[cuda]' xgboost scikit-learn cupy-cuda13x     # xgboost, not xgboost-cpu
    python benchmarks/forest_gpu.py --data DIR

Every time runs from the host's memory to a class map in the host's memory. Swath starts from the bands.
XGBoost is handed its table of features ready made, which flatters it: the time to make that is shown apart.
The aim is twice XGBoost's speed. Without XGBoost for CUDA, the CPU engine is the only peer.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import xgboost

from benchmarks.workloads import CAPTURES, WORKLOADS, capture
from edge.errors import MachineError
from edge.model import load_model, trees_gpu

HAS_CUDA = xgboost.build_info()["USE_CUDA"]


def timed(work: Callable[[], Any], repeats: int) -> tuple[float, Any]:
    """The median time after a first call, and that call's result."""
    result, seconds = work(), []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds), result


def on_xgboosts_gpu(estimator: Any, table: np.ndarray) -> Callable[[], np.ndarray]:
    """Its fastest way in: a table in the host's memory would be copied into a DMatrix first."""
    import cupy

    booster = estimator.get_booster()
    booster.set_param({"device": "cuda"})
    return lambda: booster.inplace_predict(cupy.asarray(table)).argmax(axis=1).astype(np.uint8).get()


def compare(name: str, place: str, args: argparse.Namespace) -> None:
    workload, whole, crop = WORKLOADS[name], capture(args.data, place), slice(args.crop)
    scene = replace(whole, pixels=whole.pixels[:, crop, crop].copy(), valid=whole.valid[crop, crop].copy())
    on_gpu, on_cpu = (load_model(workload.bundle(args.data), device) for device in ("cuda", "cpu"))
    rivals = {
        "Swath, GPU": lambda: on_gpu.predict(scene).classes.ravel(),
        "Swath, CPU": lambda: on_cpu.predict(scene).classes.ravel(),
    }
    table_s, table = timed(lambda: np.ascontiguousarray(workload.table(scene.pixels)), 1)
    estimator = workload.estimator(args.data)
    if isinstance(estimator, xgboost.XGBClassifier) and estimator.n_classes_ > 2 and HAS_CUDA:
        rivals["XGBoost, GPU"] = on_xgboosts_gpu(estimator, table)

    about, megapixels = on_gpu.describe()["model"], scene.valid.size / 1e6
    print(f"\n{name} on {place}: {megapixels:.2f} MP, {about['leaves'] / about['trees']:.0f} leaves a tree")
    results = {rival: timed(work, args.repeats) for rival, work in rivals.items()}
    own_s, own = results["Swath, GPU"]
    for rival, (seconds, classes) in results.items():
        print(
            f"  {rival:14}{seconds / megapixels * 1e3:10.1f} ms/MP {seconds / own_s:7.2f}× Swath's GPU time; "
            f"{np.count_nonzero(classes != own)} pixels differ"
        )
    print(f"  {'NumPy table':14}{table_s / megapixels * 1e3:10.1f} ms/MP")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=["moss", "lovegrass"])
    parser.add_argument("--repeats", type=int, default=9)
    parser.add_argument(
        "--crop", type=int, metavar="PX", help="use only a corner, as Numba's simulator needs"
    )
    args = parser.parse_args()
    try:
        print(trees_gpu.find())
    except MachineError as error:
        parser.exit(1, f"{error}\n")
    print(f"XGBoost {xgboost.__version__}, built {'with' if HAS_CUDA else 'WITHOUT'} CUDA")
    for name in args.workloads:
        for place in CAPTURES:
            compare(name, place, args)


if __name__ == "__main__":
    main()
