"""RetinaNet-101 on a whole frame, from its JPEG to boxes, beside SAHI and torchvision.

The frame is pieced together from four DJI photos. The weights are random, which costs the same as trained
ones, and are set so that one anchor in 2,000 passes in the first slice. Their boxes lie scattered over the
frame, which is a hard case for Swath's box head. SAHI cuts 1000 px slices at its default overlap, and is
spared its extra pass over the whole frame. Each side runs once, after a warm-up on one slice, where their
boxes must agree. On the frame they cannot: SAHI merges more boxes than plain suppression does, and each
slice's edges change what so deep a network sees.
"""

from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
import torch
from sahi.models.torchvision import TorchVisionDetectionModel
from sahi.predict import get_sliced_prediction
from torchvision.models.detection import RetinaNet
from torchvision.models.detection.backbone_utils import resnet_fpn_backbone
from torchvision.ops.feature_pyramid_network import LastLevelP6P7

from benchmarks.rows import CACHE, Row, timed
from edge import threads
from edge.model import load_model
from edge.results import Detections
from edge.scene import Scene
from edge.sensors import photo
from export.build import export

WEIGHTS, BUNDLE = CACHE / "retinanet101.pt", CACHE / "retinanet101.swath"
FRAME_PX = (5280, 3956)
SLICE_PX, THRESHOLD, PASSING = 1000, 0.5, 1 / 2000


def rows(data: Path) -> Iterator[Row]:
    torch.set_num_threads(threads.COUNT)
    path, tile = _frame(data, *FRAME_PX), photo.read(_frame(data, SLICE_PX, SLICE_PX))
    if not BUNDLE.exists():
        _prepare(tile)
    model = load_model(BUNDLE, "cpu")
    in_tile = model.predict(tile)
    seconds, found = timed(lambda: model.predict(photo.read(path)))

    network = _network()
    network.load_state_dict(torch.load(WEIGHTS))
    peer = TorchVisionDetectionModel(model=network, confidence_threshold=THRESHOLD, device="cpu")
    with torch.inference_mode():  # SAHI leaves gradients on
        agreement = _agreement(in_tile, network([torch.from_numpy(tile.pixels)])[0])
        peer_seconds, sliced = timed(
            lambda: get_sliced_prediction(
                str(path), peer, SLICE_PX, SLICE_PX, perform_standard_pred=False, verbose=0
            )
        )
    yield Row(
        f"RetinaNet-101 on a {FRAME_PX[0]}×{FRAME_PX[1]} JPEG",
        "s",
        seconds,
        {"SAHI and torchvision": peer_seconds},
        target_ratio=2.5,
        note=f"{agreement}; on the frame, {len(found):,} boxes to {len(sliced.object_prediction_list):,}",
    )


def _agreement(found: Detections, own: dict[str, torch.Tensor]) -> str:
    if not len(found) == len(own["boxes"]) > 0:
        raise AssertionError(
            f"In one slice Swath finds {len(found)} boxes; torchvision, {len(own['boxes'])}."
        )
    box_gap_px = np.abs(found.boxes_px[:, None] - own["boxes"].numpy()).max(2).min(0).max()
    score_gap = np.abs(found.scores - own["scores"].numpy()).max()
    gaps = f"within {box_gap_px:.1g} px, and their scores within {score_gap:.0e}"
    if not (box_gap_px <= 0.01 and score_gap <= 1e-5):
        raise AssertionError(f"Swath's boxes are only {gaps}, of torchvision's.")
    return f"one slice's {len(found)} boxes agree {gaps}"


def _frame(data: Path, width: int, height: int) -> Path:
    path = CACHE / f"frame-{width}x{height}.jpg"
    if not path.exists():
        CACHE.mkdir(exist_ok=True)
        a, b, c, d = (cv2.imread(str(file)) for file in sorted((data / "dji-brighton").glob("*.JPG"))[:4])
        cv2.imwrite(str(path), np.vstack([np.hstack([a, b]), np.hstack([c, d])])[:height, :width])
    return path


def _network() -> RetinaNet:
    torch.manual_seed(0)
    backbone = resnet_fpn_backbone(
        backbone_name="resnet101",
        weights=None,
        returned_layers=[2, 3, 4],
        extra_blocks=LastLevelP6P7(256, 256),
    )
    return RetinaNet(backbone, 1, SLICE_PX, SLICE_PX, score_thresh=THRESHOLD).eval()


def _prepare(tile: Scene) -> None:
    """Save weights whose activations stay in a trained network's range, and export them."""
    model = _network()
    for name, layer in model.named_modules():
        if name.endswith("bn3"):
            torch.nn.init.constant_(layer.weight, 0.3)
        elif isinstance(layer, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(layer.weight)
    with torch.no_grad():
        image = model.transform([torch.from_numpy(tile.pixels)])[0].tensors
        raw = model.head(list(model.backbone(image).values()))
        last = model.head.classification_head.cls_logits
        spread = raw["cls_logits"].std()
        last.weight /= spread
        last.bias.fill_(-((raw["cls_logits"] - last.bias[0]) / spread).quantile(1 - PASSING))
        model.head.regression_head.bbox_reg.weight *= 0.2 / raw["bbox_regression"].std()
    torch.save(model.state_dict(), WEIGHTS)
    detector = {"crop_px": SLICE_PX, "min_size_px": SLICE_PX, "score_threshold": THRESHOLD}
    export(WEIGHTS, {"name": "r101", "task": "detect", "classes": ["plant"], "detector": detector}, BUNDLE)
