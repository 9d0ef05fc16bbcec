"""`swath run` on large mosaics and a cube: its time beside the model's own, and its peak memory.

    python benchmarks/mosaic.py --data DIR --scratch DIR [--cases tiled,striped,tenfold,cube] [--megapixels N]

Each mosaic is made of the two real captures, with every square turned, zoomed and lit in its own way, and is
stored as Metashape stores it: 16 bits, deflated. The cube's spectra are drawn through those five bands, with
noise. Inputs stay in the scratch folder for the next run; `tenfold` needs about 25 GB there.

The model's own time is that of `predict` on the same tiles, already in memory, after a warm-up. The command's
time is that of a new process, from start to exit.
"""

import argparse
import json
import math
import shutil
import subprocess
import sys
import time
from pathlib import Path

import cv2
import numpy as np
import rasterio

from benchmarks.workloads import BANDS, CAPTURES, WORKLOADS, capture, labels
from edge.batch import tiles
from edge.model import load_model
from edge.sensors.mosaic import open_mosaic
from export.build import export

SQUARE_PX = 1024
SCALE = 32768
CENTRES_NM, CUBE_NM = (475, 560, 668, 717, 842), np.linspace(400, 1000, 448).round(2)

# A child's peak memory starts from its parent's, so a small process stands between.
MEASURE = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(time.perf_counter() - start, used.ru_utime + used.ru_stime, used.ru_maxrss * 1024)
"""


def square(data, row, column):
    """Reflectance of one square of the endless mosaic."""
    rng = np.random.default_rng([row, column])
    pixels = capture(data, rng.choice(list(CAPTURES))).pixels
    turn = cv2.getRotationMatrix2D((SQUARE_PX / 2,) * 2, rng.uniform(0, 360), rng.uniform(0.9, 1.3))
    turn[:, 2] += rng.uniform(-200, 200, 2)
    warp = {"dsize": (SQUARE_PX,) * 2, "flags": cv2.INTER_CUBIC, "borderMode": cv2.BORDER_REFLECT}
    gains = rng.uniform(0.9, 1.1) * rng.uniform(0.97, 1.03, 5)
    return np.array(
        [cv2.warpAffine(band, turn, **warp) * float(gain) for band, gain in zip(pixels, gains, strict=True)]
    )


def strips(data, height, width):
    for row, top in enumerate(range(0, height, SQUARE_PX)):
        squares = (square(data, row, column) for column in range(math.ceil(width / SQUARE_PX)))
        counts = np.dstack([(one * SCALE).clip(1, 65535).astype(np.uint16) for one in squares])
        yield top, counts[:, : height - top, :width]


def write_mosaic(path, data, megapixels, tiled):
    width = round(math.sqrt(megapixels * 1.5e6))
    height = math.ceil(megapixels * 1e6 / width)
    profile = {"count": 5, "dtype": "uint16", "nodata": 0, "width": width, "height": height, "bigtiff": "yes"}
    profile |= {"crs": "EPSG:32755", "transform": rasterio.Affine(0.022, 0, 600_000, 0, -0.022, 6_000_000)}
    with rasterio.open(
        path, "w", "GTiff", **profile, tiled=tiled, compress="deflate", zlevel=1, predictor=2
    ) as file:
        file.descriptions = BANDS
        for top, counts in strips(data, height, width):
            file.write(counts, window=((top, top + counts.shape[1]), (0, width)))


def write_cube(path, data, megapixels):
    width, rng = 2048, np.random.default_rng(0)
    height = math.ceil(megapixels * 1e6 / width)
    weights = np.float32([np.interp(CUBE_NM, CENTRES_NM, one) for one in np.eye(5)]).T
    with path.open("wb") as file:
        for _, counts in strips(data, height, width):
            for line in counts.transpose(1, 0, 2):
                noise = rng.integers(0, 128, (448, width), np.uint16)
                ((weights @ line).clip(0, 65000).astype(np.uint16) + noise).tofile(file)
    path.with_suffix(".hdr").write_text(
        f"ENVI\nsamples = {width}\nlines = {height}\nbands = 448\ndata type = 12\ninterleave = bil\n"
        f"map info = {{UTM, 1, 1, 600000, 6000000, 0.035, 0.035, 55, South, WGS-84}}\n"
        f"wavelength = {{{', '.join(map(str, CUBE_NM))}}}\n"
    )


def export_cube_model(path, cube):
    """The lovegrass study's hyperspectral model: XGBoost on 3×3 windows of 448 min-max scaled bands."""
    from xgboost import XGBClassifier

    pixels = open_mosaic(cube, scale=SCALE).read(slice(0, 100)).pixels
    low, high = pixels.min(axis=(1, 2)), pixels.max(axis=(1, 2))
    truth = labels(pixels[np.searchsorted(CUBE_NM, CENTRES_NM)], 3).reshape(pixels.shape[1:])[1:-1, 1:-1]
    rows, columns = (np.random.default_rng(size).integers(size, size=3000) for size in truth.shape)
    windows = np.lib.stride_tricks.sliding_window_view(pixels, (3, 3), (1, 2))[:, rows, columns]
    table = ((windows.transpose(1, 2, 3, 0) - low) / (high - low)).reshape(len(rows), -1)
    trainer = XGBClassifier(max_bin=32).fit(table, truth[rows, columns])
    spec = {
        "name": "cube",
        "classes": ["a", "b", "c"],
        "targets": ["c"],
        "features": CUBE_NM.tolist(),
        "window": 3,
    }
    export(trainer, spec | {"normalise": {"min": low.tolist(), "max": high.tolist()}}, path)


def made(path, write, *arguments):
    """The file, which is written unless an earlier run finished it."""
    if not (mark := path.with_name(f"{path.name}.done")).exists():
        write(path, *arguments)
        mark.touch()
    return path


def own_seconds(path, bundle):
    model, seconds = load_model(bundle), 0.0
    model.predict(model.sample_scene())
    mosaic = open_mosaic(path, scale=SCALE).only(model.bands_for)
    with mosaic.opened() as reader:
        for tile in tiles.plan(mosaic, *model.margins(mosaic.gsd_m), outputs=2):
            scene = reader.read(tile.rows, tile.columns)
            start = time.perf_counter()
            model.predict(scene)
            seconds += time.perf_counter() - start
    return seconds


def command(path, bundle, output):
    """The summary, seconds, processor seconds and peak bytes of `swath run`."""
    swath = Path(sys.executable).with_name("swath")
    arguments = [swath, "run", path, "-m", bundle, "-o", output, "--scale", SCALE, "--json"]
    shutil.rmtree(output, ignore_errors=True)
    said = subprocess.check_output([sys.executable, "-c", MEASURE, *map(str, arguments)], text=True)
    shutil.rmtree(output)
    summary, figures = said.splitlines()
    return json.loads(summary), *map(float, figures.split())


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--scratch", type=Path, required=True)
    parser.add_argument("--cases", default="tiled,striped,tenfold,cube")
    parser.add_argument("--megapixels", type=float, default=122, help="the cube shrinks in proportion")
    parser.add_argument("--model", default="moss", choices=[*WORKLOADS, "vegetation"])
    parser.add_argument("--no-own", action="store_true", help="do not time the model alone")
    parser.add_argument("--prepare", action="store_true", help="only make the inputs and bundles")
    args = parser.parse_args()
    args.scratch.mkdir(parents=True, exist_ok=True)
    print(
        "| Case | MP | Model s | Command s | Ratio | Processor s | Peak MB | Patches |\n" + "|---" * 8 + "|"
    )
    for case in args.cases.split(","):
        megapixels = args.megapixels * {"tiled": 1, "striped": 1, "tenfold": 10, "cube": 5.8 / 122}[case]
        stem, bundle = args.scratch / f"{case}-{args.megapixels:g}", args.model
        if case == "cube":
            path = made(Path(f"{stem}.raw"), write_cube, args.data, megapixels)
            bundle = made(args.scratch / "cube.swath", export_cube_model, path)
        else:
            path = made(Path(f"{stem}.tif"), write_mosaic, args.data, megapixels, case != "striped")
            if bundle in WORKLOADS:
                bundle = WORKLOADS[bundle].bundle(args.data)
        if args.prepare:
            continue
        own_s = math.nan if args.no_own or case == "tenfold" else own_seconds(path, bundle)
        summary, seconds, processor_s, peak = command(path, bundle, args.scratch / "output")
        print(
            f"| {case} | {megapixels:.1f} | {own_s:.1f} | {seconds:.1f} | {seconds / own_s:.2f} | "
            f"{processor_s:.1f} | {peak / 1e6:.0f} | {sum(summary['counts'].values()):,} |".replace(
                "nan", ""
            ),
            flush=True,
        )


if __name__ == "__main__":
    main()
