"""The int8 pass, against the graph that it began from."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from earsmith.families.logits import int8
from earsmith.families.logits.onnx_backend import open_session

WIDTH = 64


def write_graph(path, rng, *, external):
    """Products of each form, and three that must stay: scaled, small, and without weights."""
    shapes = {"a": (WIDTH, 96), "b": (WIDTH, 96), "bias": (WIDTH,), "c": (WIDTH, 8)}
    weights = {name: rng.normal(size=shape).astype("f4") for name, shape in shapes.items()}
    weights["a"] *= np.geomspace(1e-3, 10, 96, dtype="f4")  # One scale for all would lose some.
    weights["a"][:, 5] = 0
    weights["bias"] *= 100
    nodes = [
        helper.make_node("MatMul", ["x", "a"], ["plain"]),
        helper.make_node("Gemm", ["x", "b"], ["hidden"]),
        helper.make_node("Gemm", ["hidden", "b", "bias"], ["tied"], transB=1),
        helper.make_node("Gemm", ["x", "b"], ["scaled"], alpha=0.5),
        helper.make_node("MatMul", ["x", "c"], ["small"]),
        helper.make_node("Gemm", ["x", "x"], ["square"], transB=1),
    ]
    inputs, outputs = (
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, (None, None)) for name in names]
        for names in (["x"], ["plain", "tied", "scaled", "small", "square"])
    )
    tensors = [numpy_helper.from_array(values, name) for name, values in weights.items()]
    graph = helper.make_graph(nodes, "products", inputs, outputs, tensors)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10)
    onnx.save(model, path, save_as_external_data=external, location=f"{path.name}.data")


@pytest.mark.parametrize(("external", "stays_large"), [(False, False), (True, False), (True, True)])
def test_products_with_weights_stay_close_and_the_others_stay(
    tmp_path, monkeypatch, external, stays_large
):
    rng, path = np.random.default_rng(0), tmp_path / "model.onnx"
    write_graph(path, rng, external=external)
    inputs = {"x": rng.normal(size=(200, WIDTH)).astype("f4")}
    before = open_session(path).run(None, inputs)
    if stays_large:
        monkeypatch.setattr(int8, "PROTOBUF_BYTES", 0)
    int8.quantise_products(path)
    after = open_session(path).run(None, inputs)

    for old, new in zip(before[:2], after[:2], strict=True):
        assert (np.abs(new - old).mean(0) <= 0.04 * old.std(0)).all()
        assert not np.array_equal(old, new)
    for old, new in zip(before[2:], after[2:], strict=True):
        np.testing.assert_array_equal(old, new)
    model = onnx.load(path)
    onnx.checker.check_model(model)
    assert [node.op_type for node in model.graph.node].count("MatMulInteger") == 3
    assert "a" not in [tensor.name for tensor in model.graph.initializer]
    assert len(list(tmp_path.iterdir())) == 1 + stays_large
