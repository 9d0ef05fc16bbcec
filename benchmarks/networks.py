"""The studies' networks and SVC on a real capture, from bands to class map: Swath beside each framework.

    python benchmarks/networks.py --data DIR [cnn svc unet]

Needs torch and scikit-learn. The first run trains each model on the labels of workloads.py and keeps it in
benchmarks/.cache; `--prepare` does only that. Every side may use every core, though scikit-learn's SVC uses
one. A peer's time includes its features in NumPy, and its batching is the best of those tried.
"""

import argparse
import io
import resource
import time
from dataclasses import replace
from pathlib import Path

import joblib
import numpy as np
import onnxruntime
import torch
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from benchmarks import workloads
from benchmarks.architectures import UNet, patch_cnn, trained
from benchmarks.workloads import CACHE
from edge import threads
from edge.model import load_model
from export.build import export

LOVEGRASS, MOSS = workloads.WORKLOADS["lovegrass"], workloads.WORKLOADS["moss"]
#: The U-Net's 14 inputs, among the moss study's 17.
UNET_COLUMNS = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 14]
PATCH_PX, OVERLAP = 128, 0.3


def spec(count, features, **more):
    return {"name": "bench", "classes": [f"class{i}" for i in range(count)], "features": features, **more}


def lovegrass_rows(pixels):
    return np.nan_to_num(workloads.lovegrass_table(pixels), copy=False)


def as_patches(rows):
    return np.ascontiguousarray(rows.reshape(-1, 3, 3, 10).transpose(0, 3, 1, 2))


def unet_planes(pixels):
    return np.nan_to_num(workloads.moss_table(pixels)[:, UNET_COLUMNS].T.reshape(-1, *pixels.shape[1:]))


def prepare(name, scene):
    """Train and export one workload, unless that has been done."""
    if (CACHE / f"{name}.swath").exists():
        return
    CACHE.mkdir(exist_ok=True)
    torch.manual_seed(0)
    random, bundle = np.random.default_rng(0), CACHE / f"{name}.swath"
    if name == "unet":
        planes, labels = unet_planes(scene.pixels), workloads.labels(scene.pixels, 5).reshape(scene.shape)

        def batch():
            corners = random.integers(0, np.subtract(scene.shape, 48), (4, 2))
            return [np.array([a[..., y : y + 48, x : x + 48] for y, x in corners]) for a in (planes, labels)]

        if not (CACHE / "unet.pt").exists():
            torch.save(trained(UNet(), (batch() for _ in range(200)), 5e-4).state_dict(), CACHE / "unet.pt")
        given = weighted(UNet(), name), spec(5, [MOSS.features[i] for i in UNET_COLUMNS])
        export(*given, CACHE / "unet-int8.swath", precision="int8", imagery=[scene], max_change_percent=100)
        export(*given, bundle)
        return
    rows, labels = lovegrass_rows(scene.pixels), workloads.labels(scene.pixels, 3)
    if name == "cnn":
        chosen = random.integers(0, len(rows), (1500, 256))
        model = trained(patch_cnn(), ((as_patches(rows[each]), labels[each]) for each in chosen))
        torch.save(model.state_dict(), CACHE / "cnn.pt")
    else:
        chosen = random.choice(len(rows), 10_000, replace=False)
        joblib.dump(
            model := make_pipeline(StandardScaler(), SVC()).fit(rows[chosen], labels[chosen]),
            CACHE / "svc.joblib",
        )
    export(model, spec(3, LOVEGRASS.features, window=3), bundle)


def weighted(module, name):
    module.load_state_dict(torch.load(CACHE / f"{name}.pt"))
    return module.eval()


def in_batches(run, inputs, size):
    return np.concatenate([run(inputs[i : i + size]).argmax(axis=1) for i in range(0, len(inputs), size)])


def cnn_sides(scene):
    module, file = weighted(patch_cnn(), "cnn").append(torch.nn.Softmax(1)), io.BytesIO()
    example = (torch.zeros(1, 10, 3, 3),)
    torch.onnx.export(module, example, file, dynamo=False, input_names=["x"], dynamic_axes={"x": [0]})
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads.COUNT
    session = onnxruntime.InferenceSession(file.getvalue(), options)
    runs = {
        "ONNX Runtime on patches": lambda x: session.run(None, {"x": x})[0],
        "PyTorch on patches": lambda x: module(torch.from_numpy(x)).numpy(),
    }
    some = as_patches(lovegrass_rows(scene.pixels[:, :64]))
    for title, run in runs.items():
        size = min((256, 1024, 4096, 16384), key=lambda size, run=run: timed(in_batches, run, some, size)[0])
        yield (
            title,
            lambda run=run, size=size: in_batches(run, as_patches(lovegrass_rows(scene.pixels)), size),
        )


def svc_sides(scene):
    model = joblib.load(CACHE / "svc.joblib")
    print(f"  {len(model[-1].support_):,} support vectors")
    yield "scikit-learn's predict", lambda: model.predict(lovegrass_rows(scene.pixels).astype(np.float64))


def unet_sides(scene):
    step = round(PATCH_PX * (1 - OVERLAP))

    def overlapped(module, size, pixels):
        planes, total = torch.from_numpy(unet_planes(pixels)), torch.zeros(5, *pixels.shape[1:])
        tops, lefts = ([*range(0, side - PATCH_PX, step), side - PATCH_PX] for side in pixels.shape[1:])
        boxes = [np.s_[:, y : y + PATCH_PX, x : x + PATCH_PX] for y in tops for x in lefts]
        for i in range(0, len(boxes), size):
            batch = torch.stack([planes[box] for box in boxes[i : i + size]])
            for box, part in zip(boxes[i : i + size], module(batch).softmax(1), strict=True):
                total[box] += part
        return total.argmax(0).numpy()

    formats, some = (torch.contiguous_format, torch.channels_last), scene.pixels[:, :200, :200]
    modules = [weighted(UNet(), "unet").to(memory_format=each) for each in formats]
    ways = [(module, size) for module in modules for size in (1, 4)]
    best = min(ways, key=lambda way: min(timed(overlapped, *way, some)[0] for _ in range(2)))
    yield "PyTorch at 30% overlap", lambda: overlapped(*best, scene.pixels)


def timed(work, *given):
    start = time.perf_counter()
    result = work(*given)
    return time.perf_counter() - start, result


#: Each workload's peers, the rows of the capture that it is timed on, and how many times.
SIDES = {"cnn": (cnn_sides, None, 3), "svc": (svc_sides, 32, 2), "unet": (unet_sides, None, 1)}


def compare(name, scene, arguments):
    peers, rows, repeats = SIDES[name]
    scene = replace(scene, pixels=np.ascontiguousarray(scene.pixels[:, :rows]), valid=scene.valid[:rows])
    print(f"{name}: {scene.shape[1]}×{scene.shape[0]} px")
    ours = {}
    for path in sorted(CACHE.glob(f"{name}*.swath"), reverse=True):
        model = load_model(path, arguments.device)
        model.predict(model.sample_scene())
        seconds, result = min((timed(model.predict, scene) for _ in range(repeats)), key=lambda pair: pair[0])
        title = f"Swath {model.describe()['model']['precision']}"
        ours[title] = seconds, result.classes.ravel()
        change = model.describe()["check"].get("changed_percent")
        print(
            f"  {title:<26}{seconds / scene.valid.size * 1e6:8.2f} s/MP",
            f"  changes {change:.2f}% of pixels" if change else "",
        )
        del model
    print(f"  peak memory so far: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.1f} GiB")
    for title, work in peers(scene):
        seconds, classes = min((timed(work) for _ in range(repeats)), key=lambda pair: pair[0])
        ratios = (
            f"{side} {seconds / own:.2f}×, {(mine == classes.ravel()).mean():.4%} alike"
            for side, (own, mine) in ours.items()
        )
        print(f"  {title:<26}{seconds / scene.valid.size * 1e6:8.2f} s/MP  ", "; ".join(ratios))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", help=", ".join(SIDES))
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--device", default="cpu", help="where Swath runs; the peers stay on the CPU")
    parser.add_argument("--prepare", action="store_true", help="train and export, but time nothing")
    arguments = parser.parse_args()
    torch.set_num_threads(threads.COUNT)
    for name in arguments.names or SIDES:
        prepare(name, workloads.capture(arguments.data, "orchard"))
        if not arguments.prepare:
            with torch.no_grad():
                compare(name, workloads.capture(arguments.data, "fields"), arguments)


if __name__ == "__main__":
    main()
