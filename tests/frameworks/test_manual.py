"""The manual's examples that need PyTorch. tests/docs runs the rest."""

import json

import pytest

from tests.docs import inputs, manual

torch = pytest.importorskip("torch")

from torchvision.models import resnet  # noqa: E402
from torchvision.models.detection import RetinaNet, backbone_utils  # noqa: E402
from torchvision.ops.feature_pyramid_network import LastLevelP6P7  # noqa: E402


def test_the_examples_that_need_pytorch_run(swath, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    inputs.stock(tmp_path)
    torch.manual_seed(0)
    body, stages = resnet.ResNet(resnet.BasicBlock, [1] * 4), {f"layer{i + 2}": str(i) for i in range(3)}
    backbone = backbone_utils.BackboneWithFPN(body, stages, [128, 256, 512], 32, LastLevelP6P7(32, 32))
    torch.save(RetinaNet(backbone, num_classes=1).state_dict(), "miconia.pt")
    with manual.Reader(swath) as reader:
        for page in manual.PAGES:
            reader.follow(manual.blocks(page, manual.PYTORCH))
    assert json.loads((tmp_path / "plants/summary.json").read_bytes())["model"]["name"] == "miconia"
