"""Rewriting a graph of fixed shapes as a plain convolutional one, (batch, channel, row, column), of any size.

Exporters spell one network in many ways: Keras, for one, turns a 1×1 convolution into a matrix product
between transposes, and upsampling into reshapes. So the rewrite does not match patterns. For each tensor of
the old graph it keeps a `View`: where each of its elements lies in some `Map` of the new graph. An operator
that only moves elements is run on those places, and adds nothing to the new graph. One that computes is added
in whatever form its inputs' places call for.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from onnx import ModelProto, NodeProto
from onnx.reference import ReferenceEvaluator

from edge.model.networks.base import INPUT, OUTPUT
from export.networks import graphs

_MOVING = {
    *("Identity", "Transpose", "Reshape", "Flatten", "Squeeze", "Unsqueeze"),
    *("Slice", "Split", "Gather", "Expand", "Tile"),
}
_ELEMENTWISE = {
    *("Relu", "LeakyRelu", "PRelu", "Elu", "Selu", "Celu", "Gelu", "Mish", "HardSigmoid", "HardSwish"),
    *("Sigmoid", "Tanh", "Softplus", "Softsign", "Clip", "Erf", "Exp", "Log", "Sqrt", "Abs", "Neg", "Cast"),
    *("Add", "Sub", "Mul", "Div", "Pow", "Sum", "Max", "Min", "Reciprocal", "Where", "Not", "And", "Or"),
    *("Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Equal"),
}


class NotConvolutionalError(Exception):
    """The graph has no such form. The message says why, as a clause."""


@dataclass(frozen=True, eq=False)
class Map:
    """A tensor of the new graph. Its pairs are for rows and columns."""

    name: str
    #: Its channels, rows and columns, for an input of the old graph's size.
    shape: tuple[int, ...]
    #: How many input pixels one element spans.
    step: np.ndarray = field(default_factory=lambda: np.ones(2))
    #: How many elements from the start, and from the end, depend on where the input was cut.
    low: np.ndarray = field(default_factory=lambda: np.zeros(2))
    high: np.ndarray = field(default_factory=lambda: np.zeros(2))

    def whole(self) -> "View":
        return View(self, np.arange(np.prod(self.shape), dtype=np.int32).reshape(1, *self.shape))


class View(NamedTuple):
    """A tensor of the old graph: each element of `at` is that element's flat place in `map`."""

    map: Map
    at: np.ndarray

    def split(self) -> tuple[np.ndarray, np.ndarray]:
        """Each element's channel, and its flat place within that channel."""
        return np.divmod(self.at, self.map.shape[1] * self.map.shape[2])


class Rewriter(ABC):
    """Rewrites a graph from one sample of (1, feature, row, column) to (1, class, row, column)."""

    def __init__(self, model: ModelProto) -> None:
        self._model, self._new = model, graphs.Builder(graphs.opset(model))
        self._shapes: dict[str, Any] = {name: graphs.shape_of(v) for name, v in graphs.values(model).items()}
        self._input = Map(INPUT, self._shapes[INPUT][1:])
        self._maps = [self._input]

    def _walk(self) -> View:
        """The view of the old graph's output."""
        if graphs.opset(self._model) < graphs.OPSET:
            raise NotConvolutionalError("its operators are too old to convert")
        known: dict[str, Any] = {"": None, INPUT: self._input.whole(), **graphs.constants(self._model)}
        last_use = {name: node for node in self._model.graph.node for name in node.input if name}
        for node in self._model.graph.node:
            given = [known[name] for name in node.input]
            shape = self._shapes.get(node.output[0], (None,))
            if node.domain or None in shape or not any(isinstance(value, View) for value in given):
                raise NotConvolutionalError(f"it uses {node.op_type}")
            try:
                known |= zip(node.output, self._results(node, given, shape), strict=False)
            except (LookupError, ValueError) as error:  # the graph as it came is still good
                raise NotConvolutionalError(f"it uses {node.op_type} in an unusual way") from error
            for name in {name for name in node.input if name and last_use[name] == node} - {OUTPUT}:
                del known[name]
        return known[OUTPUT]

    def _graph(self, output: Map) -> ModelProto:
        given, shape = (1, self._input.shape[0], "rows", "columns"), (1, output.shape[0], None, None)
        return graphs.tidy(self._new.model({INPUT: given}, output.name, OUTPUT, shape))

    def _results(self, node: NodeProto, given: list[Any], shape: tuple[int, ...]) -> list[View]:
        op, settings, (first, *rest) = node.op_type, graphs.attributes(node), given
        if op in _ELEMENTWISE:
            return [self._elementwise(op, given, settings)]
        if op == "Concat" and all(isinstance(value, View) for value in given):
            return [self._joined(given, settings["axis"])]
        if any(isinstance(value, View) for value in rest):
            raise NotConvolutionalError(f"it uses {op} between computed tensors")
        if op in _MOVING:
            feeds = {name: value for name, value in zip(node.input, [first.at, *rest], strict=True) if name}
            moved: Any = ReferenceEvaluator(node, opsets={"": graphs.opset(self._model)}).run(None, feeds)
            return [View(first.map, at) for at in moved]
        if op in ("Softmax", "LogSoftmax"):
            return [self._over_channels(op, first, settings.get("axis", -1))]
        if op == "BatchNormalization":
            scale, bias, mean, variance = (value.reshape(-1, *[1] * (first.at.ndim - 2)) for value in rest)
            scale = scale / np.sqrt(variance + np.float32(settings.get("epsilon", 1e-5)))
            centred = self._elementwise("Sub", [first, mean])
            return [self._elementwise("Add", [self._elementwise("Mul", [centred, scale]), bias])]
        if op in ("Gemm", "MatMul") and rest[0].ndim == 2 and not settings.get("transA"):
            weights = (rest[0].T if settings.get("transB") else rest[0]) * np.float32(
                settings.get("alpha", 1)
            )
            view = self._linear(first, weights)
            if rest[1:] and rest[1] is not None:
                view = self._elementwise("Add", [view, rest[1] * np.float32(settings.get("beta", 1))])
            return [view]
        return [self._spatial(op, first, rest, settings, shape)]

    @abstractmethod
    def _spatial(self, op: str, view: View, rest: list[Any], settings: dict, shape: tuple[int, ...]) -> View:
        """The result, of this `shape`, of any other operator. `rest` are its constant inputs."""

    @abstractmethod
    def _linear(self, rows: View, weights: np.ndarray) -> View:
        """The product of `rows` and a matrix."""

    @abstractmethod
    def _tight(self, view: View) -> View:
        """The same tensor, in a map that is no larger than it needs."""

    def _unfolded(self, view: View) -> View:
        """The same tensor, with each of its elements in a channel of its own."""
        raise NotConvolutionalError("it treats different places differently")

    def _add(
        self, op: str, given: Sequence[Any], like: Map, settings: dict | None = None, **changes: Any
    ) -> Map:
        names = [value.name if isinstance(value, Map) else "" if value is None else value for value in given]
        self._maps.append(replace(like, name=self._new.add(op, *names, **settings or {}), **changes))
        return self._maps[-1]

    def _cropped(self, source: Map, start: np.ndarray, stop: np.ndarray) -> Map:
        """Rows and columns from `start` to `stop`, which for other sizes means the same margins."""
        start, cut = np.array(start, np.int64), np.array(source.shape[1:], np.int64) - stop
        if not start.any() and not cut.any():
            return source
        return self._add(
            "Slice",
            [source, start, np.where(cut, -cut, np.iinfo(np.int32).max), np.array([2, 3])],
            source,
            shape=(source.shape[0], *map(int, stop - start)),
            low=np.maximum(source.low - start, 0),
            high=np.maximum(source.high - cut, 0),
        )

    def _first_way(
        self, attempt: Callable[[list[Any]], View | None], given: list[Any], shape: Any = None
    ) -> View:
        """Try an operator on its inputs as they lie, then cut to size, then unfolded."""

        def spread(view: View) -> View:
            return View(view.map, np.broadcast_to(view.at, shape or view.at.shape))

        for way in (
            spread,
            lambda view: spread(self._tight(view)),
            lambda view: self._unfolded(spread(view)),
        ):
            if result := attempt([way(value) if isinstance(value, View) else value for value in given]):
                return result
        raise NotConvolutionalError("it treats different places differently")

    def _elementwise(self, op: str, given: list[Any], settings: dict | None = None) -> View:
        def attempt(operands: list[Any]) -> View | None:
            views = [value for value in operands if isinstance(value, View)]
            lead = max(views, key=lambda view: view.map.shape[0])
            if len(views) == 1 and all(value is lead or np.size(value) == 1 for value in operands):
                names = [lead.map if v is lead else v if v is None else v.reshape(()) for v in operands]
                return View(self._add(op, names, lead.map, settings), lead.at)
            (channels, places), names = lead.split(), []
            for value in operands:
                if isinstance(value, View):
                    wanted = places if value.map.shape[0] == 1 else lead.at
                    if value.map.shape[0] not in (1, lead.map.shape[0]) or not np.array_equal(
                        value.at, wanted
                    ):
                        return None
                    names.append(value.map)
                else:
                    by_channel = np.ones(lead.map.shape[0], value.dtype)
                    by_channel[channels] = value
                    if (by_channel[channels] != value).any():
                        return None
                    names.append(by_channel.reshape(1, -1, 1, 1))
            joint = _joint([view.map for view in views], lead.map.shape[0])
            return View(self._add(op, names, joint, settings), lead.at) if joint else None

        shapes = (value.at.shape if isinstance(value, View) else np.shape(value) for value in given)
        return self._first_way(attempt, given, np.broadcast_shapes(*shapes))

    def _joined(self, given: list[View], axis: int) -> View:
        def attempt(views: list[View]) -> View | None:
            maps = [view.map for view in views]
            if not (joint := _joint(maps, sum(each.shape[0] for each in maps))):
                return None
            starts = np.cumsum([0, *(np.prod(each.shape) for each in maps[:-1])]).tolist()
            at = np.concatenate([view.at + start for view, start in zip(views, starts, strict=True)], axis)
            return View(self._add("Concat", maps, joint, {"axis": 1}), at)

        return self._first_way(attempt, [self._tight(view) for view in given])

    def _over_channels(self, op: str, given: View, axis: int) -> View:
        def attempt(views: list[View]) -> View | None:
            (view,) = views
            channels, places = (np.moveaxis(part, axis, -1) for part in view.split())
            every = np.arange(view.map.shape[0])
            if channels.shape[-1] != len(every) or (channels != every).any() or np.ptp(places, axis=-1).any():
                return None
            return View(self._add(op, [view.map], view.map, {"axis": 1}), view.at)

        return self._first_way(attempt, [given])


def _joint(maps: Sequence[Map], channels: int) -> Map | None:
    """The geometry of a result computed from `maps`, or None if they lie on different grids."""
    first = maps[0]
    if any(each.shape[1:] != first.shape[1:] or (each.step != first.step).any() for each in maps):
        return None
    low, high = np.max([each.low for each in maps], 0), np.max([each.high for each in maps], 0)
    return replace(first, shape=(channels, *first.shape[1:]), low=low, high=high)


def padding(settings: dict, spare: np.ndarray) -> np.ndarray:
    """The padding before each axis of a convolution or a pooling. `auto_pad` shares out `spare`."""
    mode, spare = settings.get("auto_pad", "NOTSET"), np.maximum(spare, 0)
    if mode.startswith("SAME"):
        return spare // 2 if mode == "SAME_UPPER" else spare - spare // 2
    return np.array(settings.get("pads", [0] * len(spare))[: len(spare)])
