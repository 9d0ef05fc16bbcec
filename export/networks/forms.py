"""Compiles a network that gives each pixel a class, in the fastest form that is proved equal to it."""

import math
from contextlib import suppress
from typing import Any

import cv2
import numpy as np
from onnx import ModelProto

from edge.errors import InputError
from edge.model.networks.base import INPUT, OUTPUT
from export.compiler import Compiled, Options
from export.networks import dense, graphs, imagery, layout, packing, reach, sources
from export.networks.packing import Form
from export.networks.rewriter import NotConvolutionalError
from export.networks.sources import Source
from export.spec import Spec

#: How far the nearest valid pixel is repeated into no data. Beyond that a network sees the fill value.
_EDGE_PX = 16
#: Past this, margins would cost more than blending tiles does.
_MOST_REACH_PX = 640
_OVERLAP = 0.3
#: What a tile's widest tensor may take. A run needs about three times as much.
_TILE_BYTES = 0.8 * 2**30
_MOST_TILE_PX = 2048


def compile(model: Any, spec: Spec, options: Options) -> Compiled:
    return compile_source(sources.read(model, spec, options), spec, options)


def compile_source(source: Source, spec: Spec, options: Options) -> Compiled:
    form = (_per_pixel if source.feed.per_pixel else _per_tile)(source, spec, options)
    return packing.pack(form, form.outputs, source.format, source.against, spec, options)


def planes_to_try(spec: Spec, options: Options, shape: tuple[int, int]) -> np.ndarray:
    """(feature, row, column) values on which a graph and its source are compared."""
    for scene in imagery.crops(options, spec.features.bands_for, shape, 1):
        return packing.filled(spec.features.compute(scene), spec)
    # Far from its training a network is sure of one class, and anything would match. Fading crosses others.
    fade = np.linspace(1, 0, shape[1], dtype=np.float32)
    return packing.filled(spec.features.compute(imagery.made_up(spec.features, shape)), spec) * fade


def windows_to_try(spec: Spec, options: Options) -> tuple[np.ndarray, np.ndarray]:
    """`planes_to_try`, and each whole window of them as (sample, feature, row, column)."""
    side, count = spec.window, len(spec.features)
    across = int(np.clip(math.isqrt(2**22 // (side * side * count)), 4, 40))
    planes = planes_to_try(spec, options, (across + side - 1,) * 2)
    windows = np.lib.stride_tricks.sliding_window_view(planes, (count, side, side))
    return planes, windows.reshape(-1, count, side, side)


def _per_pixel(source: Source, spec: Spec, options: Options) -> Form:
    planes, windows = windows_to_try(spec, options)
    outputs = source.outputs(windows)
    reading = layout.reading_for(outputs, source.feed, spec, source.graph)
    expected = reading.probabilities(outputs[reading.name])[:, :, 0, 0]
    single = _for_one(source, reading, spec)
    try:
        across = math.isqrt(len(windows))
        geometry = {"margin_px": spec.window // 2, "edge_px": spec.window // 2, "reach_px": 0, "align_px": 1}
        largest = _largest_tile_px(graphs.widest_bytes(single) / spec.window**2, spec, across)
        form = Form(
            {"kind": "convolutional", **geometry, "smallest_px": [1, 1], "largest_tile_px": largest},
            dense.rewrite(single),
            planes[None],
            expected.T.reshape(1, -1, across, across),
            ["It runs as one convolution over the whole image."],
        )
        if _is_true(form, spec):
            return form
        cause = "its rewrite as one convolution gave other outputs"
    except NotConvolutionalError as error:
        cause = str(error)
    for graph in (graphs.with_free_batch(single), _wrapped(source.graph, source, reading, spec, "samples")):
        builder, side = graphs.Builder(), spec.window
        cells = builder.add("Reshape", INPUT, np.array([-1, side, side, len(spec.features)]))
        result = builder.include(graph, builder.add("Transpose", cells, perm=[0, 3, 1, 2]), OUTPUT)
        result = builder.add("Reshape", result, np.array([-1, len(spec.classes)]))
        with suppress(InputError):
            form = Form(
                {"kind": "patches", "widest_bytes": graphs.widest_bytes(single)},
                graphs.tidy(builder.model({INPUT: ("samples", windows[0].size)}, result, OUTPUT, None)),
                windows.transpose(0, 2, 3, 1).reshape(len(windows), -1),
                expected,
                [f"It runs on each pixel's window in turn, not as one convolution, because {cause}."],
            )
            if _is_true(form, spec):
                return form
    raise InputError(
        "The network's output for a window depends on the batch that it is in, or on chance. Save it in "
        "evaluation mode, with a batch axis of any size."
    )


def _per_tile(source: Source, spec: Spec, options: Options) -> Form:
    sides, settings = np.array(source.feed.sides), spec.network
    planes = planes_to_try(spec, options, source.feed.sides)[None]
    outputs = source.outputs(planes)
    reading = layout.reading_for(outputs, source.feed, spec, source.graph)
    single, free, cause = _for_one(source, reading, spec), None, "the spec sets an overlap"
    try:
        free = reach.freed(single)
    except NotConvolutionalError as error:
        cause = str(error)
    margin, expected = 0, reading.probabilities(outputs[reading.name])
    if (lost := sides - reading.shape[1:]).any():
        if _covers(lost, free, spec) == "centre":
            margin = int(lost[0]) // 2
        else:
            single, expected = _enlarged(single, source, reading, outputs[reading.name], spec)
            with suppress(NotConvolutionalError):
                free = free and reach.freed(single)
    common = {"margin_px": margin, "edge_px": _EDGE_PX}
    if free and free.reach_px > _MOST_REACH_PX:
        cause = f"it sees {free.reach_px} px round each pixel"
    elif free and settings.overlap is None:
        least = max(4 * free.reach_px + 2 * free.align_px, *source.feed.sides)
        geometry = {
            "reach_px": free.reach_px,
            "align_px": free.align_px,
            "smallest_px": [side - 2 * margin for side in free.smallest_px],
            "largest_tile_px": _largest_tile_px(graphs.widest_bytes(single) / sides.prod(), spec, least),
        }
        note = f"It runs on images of any size without seams; a tile's edge reaches {free.reach_px} px."
        form = Form({"kind": "convolutional", **common, **geometry}, free.graph, planes, expected, [note])
        if _is_true(form, spec) and _is_seamless(form, free, spec):
            return form
        cause = "its outputs depend on the tile's size"
    kept, overlap = sides - 2 * margin, _OVERLAP if settings.overlap is None else settings.overlap
    grid = {"tile_px": kept.tolist(), "step_px": [max(round(side * (1 - overlap)), 1) for side in kept]}
    size = layout.shown(source.feed.sides)
    note = f"It runs on blended tiles of {size} that overlap by {overlap:.0%}, because {cause}."
    if settings.tile_px is None and source.feed.any_size:
        note += " If it was trained on another size, set tile_px."
    return Form({"kind": "blended", **common, **grid}, single, planes, expected, [note])


def _covers(lost: np.ndarray, free: reach.Freed | None, spec: Spec) -> str:
    """Whether an output that has `lost` rows and columns shows the tile's centre, or all of it coarsely."""
    traced = free and ("centre" if free.step_px == (1, 1) else "whole")
    covers = traced or spec.network.output_covers
    if not covers:
        raise InputError(
            "The network's output is smaller than its input. Say what it shows, with `output_covers: centre` "
            "or `whole` under `network:` in the spec."
        )
    if spec.network.output_covers not in (None, covers):
        raise InputError(f"The network's output covers the {covers}, and the spec's output_covers disagrees.")
    if covers == "centre" and (lost[0] != lost[1] or lost[0] % 2):
        raise InputError(
            f"The network's output lacks {lost[0]} rows and {lost[1]} columns, so it has no centre."
        )
    return covers


def _enlarged(
    single: ModelProto, source: Source, reading: layout.Reading, output: np.ndarray, spec: Spec
) -> tuple[ModelProto, np.ndarray]:
    """The graph with its coarse probabilities interpolated to every pixel, and what it should then give."""
    builder, (rows, columns) = graphs.Builder(), source.feed.sides
    sizes = np.array([1, len(spec.classes), rows, columns])
    fine = builder.add("Resize", builder.include(single, INPUT, OUTPUT), "", "", sizes, mode="linear")
    graph = builder.model({INPUT: (1, len(spec.features), rows, columns)}, fine, OUTPUT, None)
    expected = [cv2.resize(plane, (columns, rows)) for plane in reading.probabilities(output)[0]]
    return graphs.tidy(graph), np.array([expected])


def _for_one(source: Source, reading: layout.Reading, spec: Spec) -> ModelProto:
    """The graph from one sample's planes of features to those of probabilities, with every shape fixed."""
    batch, name = source.feed.batch or 1, graphs.inputs(source.graph)[0].name
    graph = graphs.tidy(source.graph, {name: (batch, *source.feed.dims)})
    graph = graphs.with_free_batch(graph) if batch > 1 else graph
    return graphs.tidy(_wrapped(graph, source, reading, spec, 1))


def _wrapped(
    graph: ModelProto, source: Source, reading: layout.Reading, spec: Spec, batch: int | str
) -> ModelProto:
    builder = graphs.Builder()
    output = builder.include(graphs.runnable(graph), source.feed.add_to(builder, INPUT), reading.name)
    shape = (batch, len(spec.features), *source.feed.sides)
    return builder.model({INPUT: shape}, reading.add_to(builder, output), OUTPUT, None)


def _largest_tile_px(bytes_per_px: float, spec: Spec, least: int) -> int:
    fitting = min(math.isqrt(int(_TILE_BYTES / bytes_per_px)), _MOST_TILE_PX)
    return max(spec.network.largest_tile_px or fitting, least)


def _is_true(form: Form, spec: Spec) -> bool:
    with suppress(InputError):
        got = form.outputs
        return (
            got.shape == form.expected.shape and np.abs(got - form.expected).max() <= spec.network.tolerance
        )
    return False


def _is_seamless(form: Form, free: reach.Freed, spec: Spec) -> bool:
    """Whether, along each axis, a tile of a larger input agrees with it beyond the reach of its edges."""
    for axis in (0, 1):
        shape, step, edge = list(free.smallest_px), free.align_px, free.reach_px
        shape[axis] += (2 * math.ceil(edge / step) + 2) * step
        planes = planes_to_try(spec, Options(), (shape[0], shape[1]))[None]
        try:
            whole, tile = form.run(planes), form.run(_trimmed(planes, axis, step))
        except InputError:
            return False
        if whole.shape[2:] != tuple(side - 2 * form.entry["margin_px"] for side in shape):
            return False
        gaps = np.abs(_trimmed(whole, axis, step + edge) - _trimmed(tile, axis, edge))
        if not gaps.max() <= spec.network.tolerance:
            return False
    return True


def _trimmed(planes: np.ndarray, axis: int, each_end: int) -> np.ndarray:
    return planes.take(range(each_end, planes.shape[axis + 2] - each_end), axis + 2)
