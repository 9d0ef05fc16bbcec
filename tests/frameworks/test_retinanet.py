"""Swath's boxes against torchvision's own, from each kind of file that holds a RetinaNet."""

import json
import re
from functools import partial

import cv2
import numpy as np
import pytest

from edge.bands import RGB
from edge.errors import InputError, MismatchError
from edge.scene import Scene, Units
from export.build import export

torch = pytest.importorskip("torch")
torchvision = pytest.importorskip("torchvision")

from torchvision.models import resnet  # noqa: E402
from torchvision.models.detection import anchor_utils, backbone_utils, retinanet  # noqa: E402
from torchvision.ops.feature_pyramid_network import LastLevelP6P7  # noqa: E402

UNCAPPED = {"detections_per_img": 10**6, "topk_candidates": 10**6}


@pytest.fixture(scope="module", autouse=True)
def one_thread():
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


def meadow(seed, rows, columns, count):
    """Green discs that do not touch, on mottled soil, and their boxes."""
    rng, boxes = np.random.default_rng(seed), np.empty((0, 4), np.float32)
    pixels = cv2.resize(rng.uniform(0.3, 0.5, (rows // 8, columns // 8, 3)).astype("f4"), (columns, rows))
    for x, y, radius in rng.integers([14, 14, 8], [columns - 14, rows - 14, 15], (count, 3)).tolist():
        if (np.abs((boxes[:, :2] + boxes[:, 2:]) / 2 - [x, y]).max(1) > 30).all():
            cv2.circle(pixels, (x, y), radius, (0.1, rng.uniform(0.6, 0.9), 0.2), -1)
            boxes = np.vstack([boxes, np.float32([x - radius, y - radius, x + radius + 1, y + radius + 1])])
    return Scene(pixels.transpose(2, 0, 1).copy(), RGB, np.ones((rows, columns), bool), Units.PHOTO), boxes


def spec(classes=("plant",), **detector):
    return {"name": "plants", "task": "detect", "classes": classes, "detector": detector}


def assert_same_boxes(model, network, scene, first_label=0):
    with torch.no_grad():
        (own,) = network.eval()([torch.from_numpy(scene.pixels)])
    real = (own["labels"] >= first_label) & (own["boxes"][:, 2:] > own["boxes"][:, :2]).all(1)
    expected = np.column_stack([own["boxes"], own["labels"] - first_label, own["scores"] * 1000])[real]
    found = model.predict(scene)
    assert len(found) == len(expected) > 3
    rows = np.column_stack([found.boxes_px, found.classes, found.scores * 1000])
    assert np.abs(rows[:, None] - expected).max(2).min(0).max() < 0.02


@pytest.fixture(scope="module")
def trained():
    """A small RetinaNet, on a backbone that is no ResNet, trained to find the discs."""
    torch.manual_seed(0)
    convs = [torchvision.ops.Conv2dNormActivation(i, 16, stride=2) for i in (3, 16, 16)]
    backbone = torch.nn.Sequential(*convs)
    backbone.out_channels = 16
    anchors = anchor_utils.AnchorGenerator(((18, 27),), ((1.0,),))
    network = retinanet.RetinaNet(
        backbone, 1, 96, 4096, anchor_generator=anchors, score_thresh=0.4, nms_thresh=0.2, **UNCAPPED
    )
    for head in network.head.children():
        for layer in head.conv:
            torch.nn.init.kaiming_normal_(layer[0].weight)
    optimiser = torch.optim.Adam(network.parameters(), 3e-3)
    for step in range(150):
        batch = [meadow((step, i), 96, 96, 2 * i) for i in range(4)]
        targets = [
            {"boxes": torch.tensor(boxes), "labels": torch.zeros(len(boxes)).long()} for _, boxes in batch
        ]
        optimiser.zero_grad()
        sum(network([torch.from_numpy(scene.pixels) for scene, _ in batch], targets).values()).backward()
        optimiser.step()
    return network.eval()


def test_a_trained_model_matches_on_a_tile_and_on_a_frame_of_many(trained, tmp_path):
    model = export(trained, spec(crop_px=96, tile_px=256, overlap_px=128), tmp_path / "m.swath")
    assert_same_boxes(model, trained, meadow(1, 96, 250, 20)[0])
    scene, truth = meadow(2, 600, 810, 700)
    assert len(model.predict(scene)) == pytest.approx(len(truth), rel=0.03)
    trained.transform.min_size = (600,)
    assert_same_boxes(model, trained, scene)
    trained.transform.min_size = (96,)
    assert len(model.predict(meadow(3, 400, 400, 0)[0])) == 0


def untrained(blocks=resnet.BasicBlock, v2=False, classes=1, side_px=160, width=64, **shape):
    """torchvision's usual pyramid and anchors, narrow, with random weights such that some scores pass."""
    torch.manual_seed(0)
    body = resnet.ResNet(blocks, [1, 2, 1, 1], **shape)
    channels = [size * blocks.expansion for size in (128, 256, 512)]
    stages = {f"layer{i + 2}": str(i) for i in range(3)}
    backbone = backbone_utils.BackboneWithFPN(
        body, stages, channels, width, LastLevelP6P7(channels[-1] if v2 else width, width)
    )
    head = retinanet.RetinaNetHead(width, 9, classes, partial(torch.nn.GroupNorm, 32) if v2 else None)
    network = retinanet.RetinaNet(backbone, classes, side_px, head=head, score_thresh=0.15, **UNCAPPED).eval()
    for layer in head.modules():
        if isinstance(layer, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(layer.weight)
    with torch.no_grad():
        image = network.transform([torch.from_numpy(SCENE.pixels)])[0].tensors
        raw = head(list(backbone(image).values()))
        head.classification_head.cls_logits.weight *= 1.6 / raw["cls_logits"].std()
        head.regression_head.bbox_reg.weight *= 0.3 / raw["bbox_regression"].std()
    return network


SCENE = meadow(4, 160, 200, 30)[0]


@pytest.mark.parametrize(
    ("shape", "side_px"),
    [
        ({}, 128),
        ({"blocks": resnet.Bottleneck, "groups": 8, "width_per_group": 2, "v2": True}, 320),
    ],
    ids=["v1, shrunk", "v2 on ResNeXt, enlarged"],
)
def test_a_state_dict_tells_its_architecture(shape, side_px, tmp_path):
    network = untrained(classes=3, side_px=side_px, **shape)
    torch.save(network.state_dict(), tmp_path / "m.pt")
    given = spec(("a", "b"), crop_px=160, min_size_px=side_px, score_threshold=0.15, tile_px=512)
    with pytest.raises(InputError, match="background: true"):
        export(tmp_path / "m.pt", given, tmp_path / "m.swath")
    given["detector"]["background"] = True
    model = export(tmp_path / "m.pt", given, tmp_path / "m.swath")
    assert_same_boxes(model, network, SCENE, first_label=1)
    assert model.describe()["check"]["tensorrt_faults"] == []


@pytest.mark.parametrize("form", ["release", "lightning", "hub"])
def test_deepforests_files(form, tmp_path):
    network, labels = untrained(classes=2), {"Dead": 1, "Alive": 0}
    weights = {f"model.{name}": value for name, value in network.state_dict().items()}
    config, given = {"score_thresh": 0.15, "nms_thresh": 0.05}, {"crop_px": 160, "min_size_px": 160}
    network.nms_thresh = 0.05
    if form == "release":  # torchvision 0.12's names, in PyTorch's first file format
        old = {
            re.sub(r"(_blocks\.\d)\.0", r"\1", name): value for name, value in network.state_dict().items()
        }
        old = {
            re.sub(r"conv\.(\d)\.0", lambda m: f"conv.{2 * int(m[1])}", name): value
            for name, value in old.items()
        }
        torch.save(old, path := tmp_path / "NEON.pt", _use_new_zipfile_serialization=False)
        given |= {"score_threshold": 0.15, "nms_iou": 0.05}
    elif form == "lightning":
        checkpoint = {"state_dict": weights, "hyper_parameters": {"config": config}, "label_dict": labels}
        torch.save(checkpoint, path := tmp_path / "checkpoint.pl")
    else:
        pytest.importorskip("safetensors.torch").save_file(weights, path := tmp_path / "model.safetensors")
        (tmp_path / "config.json").write_text(json.dumps(config | {"label_dict": labels}))
    assert_same_boxes(export(path, spec(("alive", "dead"), **given), tmp_path / "m.swath"), network, SCENE)
    if form == "hub":
        with pytest.raises(InputError, match="classes are Alive, Dead"):
            export(path, spec(("dead", "alive"), **given), tmp_path / "m.swath")


def test_a_pickled_model_needs_trust(trained, swath, tmp_path):
    torch.save(trained, tmp_path / "m.pt")
    (tmp_path / "spec.yaml").write_text(json.dumps(spec(crop_px=96)))
    command = "export", tmp_path / "m.pt", "--spec", tmp_path / "spec.yaml", "-o", tmp_path / "m.swath"
    assert "--trust-pickle" in swath.refusal(*command)
    assert swath.json(*command, "--trust-pickle")["model"]["score_threshold"] == 0.4
    torch.save(trained.backbone.state_dict(), tmp_path / "m.pt")
    assert "not the weights of a torchvision RetinaNet" in swath.refusal(*command)


@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_a_lower_precision_reports_the_boxes_that_it_changes(trained, precision, tmp_path):
    scene, path = meadow(5, 768, 768, 600)[0], tmp_path / "m.swath"
    lower = partial(export, trained, spec(crop_px=96), path, precision=precision)
    with pytest.raises(InputError, match="--imagery"):
        lower()
    with pytest.raises(InputError, match="finds nothing"):
        lower(imagery=[meadow(5, 768, 768, 0)[0]])
    model = lower(imagery=[scene], max_change_percent=5)
    assert (
        model.describe()["check"]["compared_boxes"] > 50
        and model.describe()["model"]["precision"] == precision
    )
    other = meadow(6, 400, 400, 200)[0]
    exact = export(trained, spec(crop_px=96), path).predict(other)
    assert len(model.predict(other)) == pytest.approx(len(exact), rel=0.05)


def test_too_many_changed_boxes_write_no_bundle(tmp_path):
    given = spec(crop_px=160, score_threshold=0.1)
    with pytest.raises(MismatchError, match=r"INT8 changes .* boxes"):
        export(untrained(), given, tmp_path / "m.swath", precision="int8", imagery=[SCENE, SCENE])
    assert not (tmp_path / "m.swath").exists()
