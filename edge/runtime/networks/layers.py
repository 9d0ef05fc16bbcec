"""Finding the convolutions of a graph that Swath's kernels can run."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from edge.runtime.networks import convolution
from edge.runtime.networks.messages import ModelProto, NodeProto, TensorProto

Weights = Mapping[str, TensorProto]

_DEFAULTS: dict[str, Any] = {
    "strides": [1, 1],
    "dilations": [1, 1],
    "pads": [0] * 4,
    "group": 1,
    "auto_pad": b"",
}


class Settings(NamedTuple):
    #: The names of the kernel and of any bias.
    tensors: tuple[str, ...]
    pads: tuple[int, ...]
    dilation: int
    slope: float

    def built(self, weights: Weights) -> convolution.Convolution:
        kernel, *given = (_values(weights[name]) for name in self.tensors)
        bias = given[0].reshape(len(kernel)) if given else np.zeros(len(kernel), np.float32)
        return convolution.Convolution(kernel, bias, self.pads, self.dilation, self.slope)


class Layer(NamedTuple):
    """A convolution, with the sum and the ReLU that may follow it."""

    #: Its image, and then any residual.
    reads: list[str]
    #: The output of each node that it stands for. The last is its own.
    makes: list[str]
    settings: Settings


def find(model: ModelProto, weights: Weights) -> list[Layer]:
    readers: dict[str, list[NodeProto]] = defaultdict(list)
    for node in [*model.graph.node, NodeProto(input=[value.name for value in model.graph.output])]:
        for name in node.input:
            readers[name].append(node)
    layers: list[Layer] = []
    taken: set[str] = set()

    def follower(name: str, *kinds: str) -> NodeProto | None:
        """The one reader of a tensor, if it is of such a kind and can join the layer."""
        if len(readers[name]) != 1 or (node := readers[name][0]).op_type not in kinds:
            return None
        return node if node.output[0] not in taken and weights.keys().isdisjoint(node.input) else None

    for node in model.graph.node:
        if not (settings := _settings(node, weights)):
            continue
        reads, makes = node.input[:1], node.output[:1]
        if added := follower(makes[-1], "Add"):
            reads += [name for name in added.input if name != makes[-1]]
            makes += added.output
        if relu := follower(makes[-1], "Relu", "LeakyRelu"):
            leak = next((each.f for each in relu.attribute), 0.01)
            settings = settings._replace(slope=0.0 if relu.op_type == "Relu" else leak)
            makes += relu.output
        taken.update(makes)
        layers.append(Layer(reads, makes, settings))
    return layers


def _settings(node: NodeProto, weights: Weights) -> Settings | None:
    if node.op_type != "Conv" or not all(name in weights for name in node.input[1:]):
        return None
    kernel = weights[node.input[1]]
    given: dict[str, Any] = _DEFAULTS | {
        each.name: list(each.ints) or each.i or each.s for each in node.attribute
    }
    dilation, pads = given["dilations"][0], given["pads"]
    plain = (
        given["strides"] == [1, 1] and given["group"] == 1 and given["dilations"] == [max(dilation, 1)] * 2
    )
    if not plain or kernel.data_type != TensorProto.FLOAT or not convolution.suits(kernel.dims):
        return None
    if given["auto_pad"] in (b"SAME_UPPER", b"SAME_LOWER"):
        spare = (np.array(kernel.dims[2:]) - 1) * dilation
        before = (spare + (given["auto_pad"] == b"SAME_LOWER")) // 2
        pads = [*before, *spare - before]
    if kernel.dims[2] == 1 and any(pads):
        return None
    return Settings(tuple(node.input[1:]), tuple(pads), dilation, slope=1.0)


def _values(tensor: TensorProto) -> np.ndarray:
    raw = tensor.raw_data
    return (np.frombuffer(raw, "<f4") if raw else np.array(tensor.float_data, "f4")).reshape(tensor.dims)
