"""A network as an ONNX graph: waveforms in, log-probabilities out."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from io import StringIO
from pathlib import Path

import numpy as np
import onnx
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import parametrize

from earsmith.audio.decode import SAMPLE_RATE
from earsmith.errors import UserError
from earsmith.features.masks import valid_mask
from earsmith.models.interface import Network

OPSET = 20
# A smaller matrix gains no time from 8 bits. This also spares features and a letter head.
LEAST_QUANTISED_SIDE = 48
_PROTOBUF_BYTES = 1_900_000_000


class _Whole(nn.Module):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, audio: Tensor, samples: Tensor) -> tuple[Tensor, Tensor]:
        network, least = self.network, self.network.least_samples
        audio = audio * valid_mask(samples, audio.shape[1], audio.device)
        if least > 1:
            audio = functional.pad(audio, (0, torch.sym_max(least - audio.shape[1], 0)))
            samples = samples.clamp(min=least)
        return network(audio, samples, None).log_softmax(2), network.frames(samples)


def write_graph(network: Network, path: Path) -> None:
    for module in list(network.modules()):  # Or each call would compute a weight norm again.
        for name in list(getattr(module, "parametrizations", ())):
            parametrize.remove_parametrizations(module, name)
    example = torch.zeros(2, SAMPLE_RATE), torch.tensor([SAMPLE_RATE, SAMPLE_RATE // 2])
    free = torch.export.Dim.DYNAMIC
    try:
        with _quiet(), torch.no_grad():
            program = torch.onnx.export(
                _Whole(network).eval(),
                example,
                input_names=["audio", "samples"],
                output_names=["scores", "frames"],
                dynamic_shapes=({0: free, 1: free}, {0: free}),
                opset_version=OPSET,
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0][:300]
        raise UserError(
            f"PyTorch cannot export this network: {cause}. No shape or branch in its forward pass "
            "may depend on the values of a tensor; see docs/own-network.md."
        ) from error
    assert program is not None
    # The exporter notes the source line of each node, with this machine's paths.
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()
    program.model.graph.metadata_props.clear()
    axes = map(str, program.model.graph.inputs[0].shape or ())
    program.rename_axes(dict(zip(axes, ("clips", "longest"), strict=True)))
    is_large = sum(tensor.nbytes for tensor in network.state_dict().values()) > _PROTOBUF_BYTES
    program.save(path, external_data=is_large)


def write_int8(path: Path) -> None:
    """Matrix products get 8-bit weights, and their inputs are quantised as they come."""
    from onnxruntime.quantization import QuantType, quantize_dynamic

    model = onnx.load(path)
    for old in path.parent.glob(f"{path.name}*"):  # A large graph has its weights beside it.
        old.unlink()
    del model.graph.value_info[:]  # The quantiser transposes weights, and leaves their old shapes.
    shapes = {tensor.name: tensor.dims for tensor in model.graph.initializer}
    small = [
        node.name
        for node in model.graph.node
        if node.op_type in ("MatMul", "Gemm")
        and min(shapes.get(node.input[1]) or [0]) < LEAST_QUANTISED_SIDE
    ]
    with _quiet():
        quantize_dynamic(
            model,
            path,
            op_types_to_quantize=["MatMul", "LSTM"],
            per_channel=True,
            # With all 8 bits, sums overflow on CPUs that lack VNNI, such as older NUCs.
            reduce_range=True,
            weight_type=QuantType.QInt8,
            nodes_to_exclude=[*small, *(f"{name}_MatMul" for name in small)],
            use_external_data_format=sum(map(np.prod, shapes.values())) > _PROTOBUF_BYTES / 2,
            extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT},
        )


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter and the quantiser talk of their own workings."""
    before = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(), redirect_stdout(StringIO()), redirect_stderr(StringIO()):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(before)
