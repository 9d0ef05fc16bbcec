"""Respelling an INT8 graph so that ONNX Runtime's CPU kernels take it. The arithmetic stays the same.

A bundle spells INT8 as TensorRT needs: signed, with each ReLU before the rounding. ONNX Runtime would run
that in float32. Its integer convolution wants unsigned values rounded straight after the layer, so the ReLU
moves behind the rounding, where it is a maximum with the zero point.
"""

from edge.runtime.networks.messages import ModelProto, NodeProto, TensorProto, replace_nodes

_ZERO = "swath/unsigned_zero"


def for_cpu(graph: bytes) -> bytes:
    model = ModelProto.FromString(graph)
    zeros = {tensor.name for tensor in model.graph.initializer if _is_signed_zero(tensor)}
    makers = {name: node for node in model.graph.node for name in node.output}
    unsigned, nodes = set(), []
    for node in model.graph.node:
        nodes.append(node)
        if node.op_type == "QuantizeLinear" and node.input[-1] in zeros:
            node.input[-1] = _ZERO
            unsigned.add(rounded := node.output[0])
            if (before := makers.get(node.input[0])) is not None and before.op_type == "Relu":
                node.input[0], node.output[0] = before.input[0], f"{rounded}/before_relu"
                nodes.append(NodeProto(op_type="Clip", input=[node.output[0], _ZERO], output=[rounded]))
        elif node.op_type == "DequantizeLinear" and node.input[0] in unsigned:
            node.input[2:] = [_ZERO]
    read = {name for node in nodes for name in node.input} | {output.name for output in model.graph.output}
    replace_nodes(model, [node for node in nodes if node.op_type != "Relu" or node.output[0] in read])
    del model.graph.value_info[:]
    model.graph.initializer.add(name=_ZERO, data_type=TensorProto.UINT8, int32_data=[128])
    return model.SerializeToString()


def _is_signed_zero(tensor: TensorProto) -> bool:
    is_scalar = tensor.data_type == TensorProto.INT8 and not tensor.dims
    return is_scalar and not any(tensor.raw_data or tensor.int32_data)
