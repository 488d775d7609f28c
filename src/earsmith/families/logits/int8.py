"""An ONNX graph's matrix products in 8 bits: weights once, and inputs as they come.

ONNX Runtime's quantiser writes the same operators, but holds several copies of all the weights,
which is over 20 GB for Parakeet. Here one matrix is read at a time.
"""

from pathlib import Path

import numpy as np
from onnxscript import ir

# A smaller matrix gains no time from 8 bits. This also spares the features, and a head that
# writes characters.
LEAST_QUANTISED_SIDE = 48
# With all 8 bits, sums overflow on CPUs that lack VNNI, such as older NUCs.
LARGEST_WEIGHT = 64
PROTOBUF_BYTES = 1_900_000_000


def quantise_products(path: Path) -> None:
    """In place."""
    model = ir.load(path)
    graph = model.graph
    for node in list(graph):
        if _is_product_with_weights(node):
            _replace_product(graph, node)
    for name, value in list(graph.initializers.items()):
        if not value.uses():
            del graph.initializers[name]
    ir.external_data.load_to_model(model)
    for old in path.parent.glob(f"{path.name}*"):  # A large graph has its weights beside it.
        old.unlink()
    size = sum(one.const_value.nbytes for one in graph.initializers.values() if one.const_value)
    ir.save(model, path, external_data=f"{path.name}.data" if size > PROTOBUF_BYTES else None)


def _is_product_with_weights(node: ir.Node) -> bool:
    if node.op_type not in ("MatMul", "Gemm") or node.attributes.get_int("transA"):
        return False
    if any(node.attributes.get_float(factor, 1.0) != 1 for factor in ("alpha", "beta")):
        return False
    weight = node.inputs[1] and node.inputs[1].const_value
    if weight is None or weight.dtype != ir.DataType.FLOAT:
        return False
    shape = weight.shape.numpy() if weight.shape else ()
    return len(shape) == 2 and min(shape) >= LEAST_QUANTISED_SIDE


def _replace_product(graph: ir.Graph, node: ir.Node) -> None:
    """By the pattern that runtimes fuse into one kernel."""
    x, weight, *bias = node.inputs
    assert weight is not None and weight.const_value is not None
    matrix = weight.const_value.numpy()
    matrix = matrix.T if node.attributes.get_int("transB") else matrix
    scales = np.maximum(np.abs(matrix).max(0) / LARGEST_WEIGHT, np.finfo(np.float32).tiny)
    tape, name = ir.tape.Tape(), node.outputs[0].name
    rounded, weight_scales = (
        tape.initializer(ir.tensor(np.ascontiguousarray(values), name=f"{name}.{part}"))
        for part, values in (("int8", np.rint(matrix / scales).astype(np.int8)), ("scales", scales))
    )
    levels, scale, zero = tape.op_multi_out("DynamicQuantizeLinear", [x], num_outputs=3)
    sums = tape.op("MatMulInteger", [levels, rounded, zero])
    floats = tape.op("Cast", [sums], {"to": ir.DataType.FLOAT})
    result = tape.op("Mul", [floats, tape.op("Mul", [scale, weight_scales])])
    if bias and bias[0] is not None:
        result = tape.op("Add", [result, bias[0]])
    for value in tape.initializers:
        graph.register_initializer(value)
    for number, value in enumerate(one for new in tape.nodes for one in new.outputs):
        value.name = f"{name}.{number}"
    ir.convenience.replace_nodes_and_values(graph, node, [node], tape.nodes, node.outputs, [result])
