"""Running a graph on the CPU with its wide convolutions in Swath's kernels, and the rest in ONNX Runtime.

ONNX Runtime's convolutions run near the processor's peak, but make every multiplication. So the graph is cut
at each one that Winograd's method suits, and what lies between becomes a session of its own. The 1×1
convolutions of such a graph go to the kernels too, which spares turning their tensors to and fro.
"""

import logging
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError

from edge.errors import InputError, SwathError
from edge.runtime.networks import layers, ort
from edge.runtime.networks.convolution import Convolution, gains
from edge.runtime.networks.layers import Layer, Weights
from edge.runtime.networks.messages import ModelProto, NodeProto, TensorProto
from edge.runtime.networks.runner import Arrays, Proof, Runner

log = logging.getLogger(__name__)

#: Ends the name of a tensor's twin that has its channels last, as the kernels need.
_LAST = "/channels_last"
_TO_LAST, _TO_FIRST = (0, 2, 3, 1), (0, 3, 1, 2)


class _Step(NamedTuple):
    reads: list[str]
    run: Callable[[Arrays], Arrays]


def proved(graph: bytes, prove: Proof, threads: int) -> Runner | None:
    """A runner of the graph, or None if it is better left to ONNX Runtime whole."""
    try:
        model = ModelProto.FromString(graph)
        weights = {tensor.name: tensor for tensor in model.graph.initializer}
        found = layers.find(model, weights)
        if any(gains(weights[layer.settings.tensors[0]].dims) for layer in found):
            prove(runner := Mixed(model, weights, found, threads))
            return runner
    # A loop or a sequence cannot cross a cut, and a delicate network may not bear Winograd's rounding.
    except (DecodeError, LookupError, SwathError, ValueError) as error:
        log.info("Swath's convolutions cannot serve this network: %s", error)
    return None


class Mixed(Runner):
    device = "cpu"
    label = f"Numba and {ort.NAME} on the CPU"

    def __init__(self, model: ModelProto, weights: Weights, found: list[Layer], threads: int) -> None:
        self._outputs = [value.name for value in model.graph.output]
        self._steps: list[_Step] = []
        types: dict[str, Any] = {value.name: value.type for value in model.graph.input}
        built = cache(lambda settings: settings.built(weights))  # a pyramid's levels share their heads
        stages = list(_stages(model, found))
        for i, stage in enumerate(stages):
            if isinstance(stage, Layer):
                self._steps.append(_kernel_step(stage, built(stage.settings), threads))
                channels = weights[stage.settings.tensors[0]].dims[0]
                types[stage.makes[-1] + _LAST] = _type("float", [None, None, None, channels])
                continue
            wanted = {*self._outputs, *(name for later in stages[i + 1 :] for name in _reads(later))}
            piece = _piece(model, stage, weights, types, wanted)
            session = ort.Session(piece.SerializeToString(), "cpu", threads)
            self._steps.append(_Step([value.name for value in piece.graph.input], session.run))
            types |= {
                each.name: _type(each.type[len("tensor(") : -1], each.shape) for each in session.outputs
            }
        self._last_read = {name: i for i, step in enumerate(self._steps) for name in step.reads}

    def _compute(self, inputs: Arrays) -> dict[str, np.ndarray]:
        known = dict(inputs)
        for i, step in enumerate(self._steps):
            try:
                known |= step.run({name: known[name] for name in step.reads})
            except ValueError as error:
                raise InputError(f"{self.label} cannot run the network: {error}") from error
            for name in step.reads:
                if self._last_read[name] == i and name.removesuffix(_LAST) not in self._outputs:
                    known.pop(name, None)
        return {
            name: known[name] if name in known else known[name + _LAST].transpose(_TO_FIRST)
            for name in self._outputs
        }


def _stages(model: ModelProto, found: list[Layer]) -> Iterator[Layer | list[NodeProto]]:
    """The layers in order, and between them the other nodes, which wait until a layer needs one of them."""
    ending_at = {layer.makes[-1]: layer for layer in found}
    covered = {name for layer in found for name in layer.makes}
    twinned = {name for layer in found for name in layer.reads}

    def twins(names: Sequence[str]) -> list[NodeProto]:
        return [_turn(name, name + _LAST, _TO_LAST) for name in names if name in twinned]

    waiting = twins([value.name for value in model.graph.input])
    for node in model.graph.node:
        if layer := ending_at.get(node.output[0]):
            if any(other.output[0] in _reads(layer) for other in waiting):
                yield waiting
                waiting = []
            yield layer
        elif node.output[0] not in covered:
            made = {name for other in waiting for name in other.output}
            fetched = dict.fromkeys(name for name in node.input if name in ending_at and name not in made)
            waiting += [
                *(_turn(name + _LAST, name, _TO_FIRST) for name in fetched),
                node,
                *twins(node.output),
            ]
    if waiting:
        yield waiting


def _reads(stage: Layer | list[NodeProto]) -> list[str]:
    """The tensors that a stage takes from outside itself."""
    if isinstance(stage, Layer):
        return [name + _LAST for name in stage.reads]
    made = {"", *(name for node in stage for name in node.output)}
    return list(dict.fromkeys(name for node in stage for name in node.input if name not in made))


def _kernel_step(layer: Layer, convolution: Convolution, threads: int) -> _Step:
    reads, made = _reads(layer), layer.makes[-1] + _LAST
    return _Step(reads, lambda given: {made: convolution(*map(given.__getitem__, reads), threads=threads)})


def _piece(
    model: ModelProto, nodes: list[NodeProto], weights: Weights, types: dict[str, Any], wanted: set[str]
) -> ModelProto:
    """A model of these nodes alone, which gives those of their outputs that are `wanted`."""
    piece = ModelProto(ir_version=model.ir_version, opset_import=model.opset_import)
    piece.graph.node.extend(nodes)
    for name in _reads(nodes):
        if name in weights:
            piece.graph.initializer.append(weights[name])
        else:
            piece.graph.input.add(name=name, type=types[name])
    for name in (name for node in nodes for name in node.output if name in wanted):
        piece.graph.output.add(name=name)
    return piece


def _turn(source: str, result: str, order: Sequence[int]) -> NodeProto:
    node = NodeProto(op_type="Transpose", input=[source], output=[result])
    node.attribute.add(name="perm", type="INTS", ints=order)
    return node


def _type(element: str, shape: Sequence[int | str | None]) -> dict[str, Any]:
    """A tensor's type, from ONNX Runtime's account of it. There, an empty shape may be an unknown one."""
    dims = {"dim": [{"dim_value": size} if isinstance(size, int) else {} for size in shape]}
    kind = TensorProto.DataType.Value(element.upper())
    return {"tensor_type": {"elem_type": kind, "shape": dims if shape else None}}
