"""Bands to class map: Swath beside NumPy features and each peer's predictor, on real captures.

    python benchmarks/forests.py --data DIR [--models moss,lovegrass] [--peers trainer,onedal,onnx,tl2cgen]

Every side has the same cores and the same pixels, and is warmed first. A peer is timed once on each capture,
and Swath's time is the median of five. The peers beyond `trainer` need `pip install scikit-learn-intelex
onnxmltools tl2cgen`, and TL2cgen needs gcc and some minutes to compile a model.
"""

import argparse
import statistics
import time
import warnings
from pathlib import Path

import numpy as np

from benchmarks.workloads import CACHE, CAPTURES, WORKLOADS, capture
from edge import threads
from edge.model import load_model


def trainer(estimator, name):
    if hasattr(estimator, "get_booster"):
        booster = estimator.get_booster()
        booster.set_param({"nthread": threads.COUNT})
        return booster.inplace_predict
    return estimator.set_params(n_jobs=threads.COUNT).predict_proba


def onedal(estimator, name):
    import daal4py

    daal4py.daalinit(threads.COUNT)
    return daal4py.mb.convert_model(estimator).predict_proba


def onnx(estimator, name):
    import onnxmltools
    import onnxruntime
    from onnxmltools.convert.common.data_types import FloatTensorType

    if not (path := CACHE / f"{name}-peer.onnx").exists():
        inputs = [("rows", FloatTensorType([None, estimator.n_features_in_]))]
        path.write_bytes(onnxmltools.convert_xgboost(estimator, initial_types=inputs).SerializeToString())
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads.COUNT
    session = onnxruntime.InferenceSession(path, options)
    return lambda rows: session.run(["probabilities"], {"rows": rows})[0]


def tl2cgen(estimator, name):
    import tl2cgen
    import treelite

    if not (path := CACHE / f"{name}-peer.so").exists():
        model = treelite.frontend.from_xgboost(estimator.get_booster())
        tl2cgen.export_lib(model, "gcc", path, params={"parallel_comp": 32})
    predictor = tl2cgen.Predictor(path, nthread=threads.COUNT)
    return lambda rows: predictor.predict(tl2cgen.DMatrix(rows))[:, 0]


PEERS = {peer.__name__: peer for peer in (trainer, onedal, onnx, tl2cgen)}


def by_peer(predict, workload, pixels):
    probabilities = predict(workload.table(pixels))
    if probabilities.ndim == 1:
        probabilities = np.column_stack([1 - probabilities, probabilities])
    return probabilities, probabilities.argmax(axis=1)


def timed(work, *given):
    start = time.perf_counter()
    result = work(*given)
    return time.perf_counter() - start, result


def compare(workload, peers, data):
    model, estimator = load_model(workload.bundle(data)), workload.estimator(data)
    scenes = [capture(data, name) for name in CAPTURES]
    megapixels = sum(scene.valid.size for scene in scenes) / 1e6
    about = model.describe()["model"]
    print(f"{workload.name}: {about['trees']} trees, {about['leaves'] / about['trees']:.0f} leaves a tree")

    maps = [model.predict(scene) for scene in scenes]
    own_s = sum(statistics.median(timed(model.predict, scene)[0] for _ in range(5)) for scene in scenes)
    print(f"  {'swath':8} {own_s / megapixels:7.3f} s/MP", flush=True)
    for peer in peers:
        predict = PEERS[peer](estimator, workload.name)
        by_peer(predict, workload, scenes[0].pixels[:, :8])
        peer_s, worst, differing, untied = 0.0, 0.0, 0, 0
        for scene, own in zip(scenes, maps, strict=True):
            seconds, (probabilities, classes) = timed(by_peer, predict, workload, scene.pixels)
            chosen = probabilities[np.arange(len(classes)), own.classes.ravel()]
            peer_s += seconds
            worst = max(worst, np.abs(chosen - own.confidence.ravel()).max())
            differing += np.count_nonzero(classes != own.classes.ravel())
            untied += np.count_nonzero(probabilities.max(axis=1) - chosen > 1e-6)
        print(
            f"  {peer:8} {peer_s / megapixels:7.3f} s/MP  {peer_s / own_s:5.1f}×  "
            f"probabilities within {worst:.1e}; {differing} classes differ, {untied} of them not ties",
            flush=True,
        )
        if peer == "trainer" and (untied or worst > 1e-5):
            raise SystemExit("Swath disagrees with the trainer.")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--models", default="moss,lovegrass", help=", ".join(WORKLOADS))
    parser.add_argument("--peers", default="trainer", help=", ".join(PEERS))
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    print(f"{threads.COUNT} threads")
    for name in arguments.models.split(","):
        compare(WORKLOADS[name], [peer for peer in arguments.peers.split(",") if peer], arguments.data)


if __name__ == "__main__":
    main()
