"""Stored bundles of format 1, which every later version must run with the same answers."""

import json
import re
from pathlib import Path

import numpy as np

from edge.bands import RGB
from edge.model import load_model
from edge.scene import Scene, Units
from tests.networks import kit

STORED = Path(__file__).parent / "bundles-1"


def test_a_bundle_of_every_kind_of_segmenter():
    model, answers = load_model(STORED / "segmenter.swath", "cpu"), np.load(STORED / "answers.npz")
    assert (model.name, model.classes, model.targets) == ("every-kind", ("weed", "crop", "soil"), ("weed",))
    kinds = set(re.findall(r'"kind": "(\w+)"', json.dumps(model.describe())))
    assert " ".join(sorted(kinds)) == "average blended choice convolutional forest patches platt rules stages"
    scene = Scene.from_arrays(dict(zip(["blue", "green", "red", "nir"], answers["pixels"], strict=True)))
    kit.assert_gives(model.predict(scene), answers["probabilities"])


def test_a_detectors_bundle():
    pixels = np.zeros((3, 120, 160), np.float32)
    pixels[0, 20:44, 30:54] = pixels[0, 70:94, 100:124] = 1  # it finds red squares
    scene = Scene(pixels, RGB, np.ones((120, 160), bool), Units.PHOTO)
    boxes = load_model(STORED / "detector.swath", "cpu").predict(scene).boxes_px
    np.testing.assert_allclose(
        sorted(((boxes[:, :2] + boxes[:, 2:]) / 2).tolist()), [[42, 32], [112, 82]], atol=0.6
    )
