"""Bands to class map: Swath beside NumPy features and each peer's predictor, on two real captures.

Every side has the same cores and pixels, and is warmed first. Swath's time is the median of five runs on the
whole captures. A peer takes each pixel alone, so its rate is the same on any part of an image: the trainer
of a model with a target is timed on the whole, and any other on spaced strips, for `PEER_S` a capture.
"""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.rows import CACHE, Row, median_s, timed
from benchmarks.workloads import CAPTURES, WORKLOADS, Workload, capture
from edge import threads
from edge.model import load_model
from edge.results import ClassMap

Predict = Callable[[np.ndarray], np.ndarray]

PEER_S = 2
STRIP_ROWS = 60


def rows(data: Path) -> Iterator[Row]:
    boosters = {"XGBoost": trainer, "oneDAL": onedal, "ONNX Runtime": onnx_runtime, "TL2cgen": tl2cgen}
    # oneDAL cannot import a random forest of more than two classes.
    forests = {"scikit-learn": trainer, "ONNX Runtime": onnx_runtime}
    yield compare("Moss forest", WORKLOADS["moss"], boosters, data, 25)
    yield compare("Lovegrass forest", WORKLOADS["lovegrass"], boosters, data, 12)
    yield compare("Random forest", WORKLOADS["random-forest"], forests, data, 10)


def trainer(estimator: Any, name: str) -> Predict:
    if hasattr(estimator, "get_booster"):
        booster = estimator.get_booster()
        booster.set_param({"nthread": threads.COUNT})
        return booster.inplace_predict
    return estimator.set_params(n_jobs=threads.COUNT).predict_proba


def onedal(estimator: Any, name: str) -> Predict:
    import daal4py

    daal4py.daalinit(threads.COUNT)
    return daal4py.mb.convert_model(estimator).predict_proba


def onnx_runtime(estimator: Any, name: str) -> Predict:
    import onnxmltools
    import onnxruntime
    import skl2onnx
    from onnxmltools.convert.common.data_types import FloatTensorType

    if not (path := CACHE / f"{name}-peer.onnx").exists():
        width = estimator.n_features_in_
        if hasattr(estimator, "get_booster"):
            inputs = [("X", FloatTensorType([None, width]))]
            graph = onnxmltools.convert_xgboost(estimator, initial_types=inputs)
        else:
            graph = skl2onnx.to_onnx(estimator, np.zeros((1, width), np.float32), options={"zipmap": False})
        path.write_bytes(graph.SerializeToString())
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads.COUNT
    session = onnxruntime.InferenceSession(path, options)
    return lambda table: session.run(["probabilities"], {session.get_inputs()[0].name: table})[0]


def tl2cgen(estimator: Any, name: str) -> Predict:
    import tl2cgen
    import treelite

    if not (path := CACHE / f"{name}-peer.so").exists():
        model = treelite.frontend.from_xgboost(estimator.get_booster())
        tl2cgen.export_lib(model, "gcc", path, params={"parallel_comp": 32}, nthread=threads.COUNT)
    predictor = tl2cgen.Predictor(path, nthread=threads.COUNT)
    return lambda table: predictor.predict(tl2cgen.DMatrix(table))[:, 0]


def compare(
    title: str, workload: Workload, peers: dict[str, Callable], data: Path, target: float | None = None
) -> Row:
    model, estimator = load_model(workload.bundle(data)), workload.estimator(data)
    scenes = [capture(data, name) for name in CAPTURES]
    maps = [model.predict(scene) for scene in scenes]
    own = sum(median_s(model.predict, scene) for scene in scenes) / sum(scene.valid.size for scene in scenes)
    rates, worst = {}, {}
    for name, peer in peers.items():
        predict = peer(estimator, workload.name)
        predict(workload.table(scenes[0].pixels[:, :8]))
        runs = [
            run
            for scene, found in zip(scenes, maps, strict=True)
            for run in _runs(predict, workload, scene.pixels, found, whole=peer is trainer and bool(target))
        ]
        seconds, pixels, differences = zip(*runs, strict=True)
        rates[name], worst[name] = 1e6 * sum(seconds) / sum(pixels), max(differences)
    if (from_trainer := next(iter(worst.values()))) > 1e-5:
        raise AssertionError(f"{title}: Swath is {from_trainer:.1e} from the trainer.")
    about = model.describe()["model"]
    work = f"{title}, {about['trees']:,} trees of {about['leaves'] / about['trees']:,.0f} leaves"
    astray = "".join(f"; {name} is off by {far:.1g}" for name, far in worst.items() if far > 1e-5)
    return Row(work, "s/MP", 1e6 * own, rates, target, note=f"within {from_trainer:.0e}{astray}")


def _runs(
    predict: Predict, workload: Workload, pixels: np.ndarray, own: ClassMap, whole: bool
) -> Iterator[tuple[float, int, float]]:
    """For each strip: the peer's seconds, its pixels, and how far its probabilities lie from Swath's."""
    height, spent_s = pixels.shape[1], 0.0
    step = height if whole else STRIP_ROWS
    tops = range(0, height, step)
    for top in (top for phase in (1, 3, 0, 2) for top in tops[phase::4]):
        seconds, probabilities = timed(
            lambda strip: predict(workload.table(strip)), pixels[:, top : top + step]
        )
        if probabilities.ndim == 1:
            probabilities = np.column_stack([1 - probabilities, probabilities])
        # A strip's outer rows lack their neighbours in a window.
        inside = slice(None) if whole else slice(1, -1)
        probabilities = probabilities.reshape(-1, pixels.shape[2], probabilities.shape[1])[inside]
        classes, confidence = (plane[top : top + step][inside] for plane in (own.classes, own.confidence))
        chosen = np.take_along_axis(probabilities, classes[..., None], 2)[..., 0]
        difference = max(np.abs(chosen - confidence).max(), (probabilities.max(axis=2) - chosen).max())
        yield seconds, pixels[0, top : top + step].size, float(difference)
        if (spent_s := spent_s + seconds) > PEER_S:
            return
