"""A network as an ONNX graph: waveforms in, log-probabilities out."""

import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from io import StringIO
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import parametrize

from earsmith.audio.decode import SAMPLE_RATE
from earsmith.console import note
from earsmith.errors import UserError
from earsmith.families.logits.int8 import PROTOBUF_BYTES, quantise_products
from earsmith.families.logits.model import TorchBackend
from earsmith.families.logits.onnx_backend import MARGIN_KEY, OnnxBackend, OnnxStep
from earsmith.families.logits.parity import check_parity
from earsmith.families.logits.recogniser import Scores
from earsmith.families.logits.steps import ChunkedBackend, chunk_of
from earsmith.families.recogniser import Audio
from earsmith.features.masks import valid_mask
from earsmith.models.network import Network
from earsmith.models.pretrained.linear import Pointwise
from earsmith.runs.model import GRAPH, STREAM_GRAPH

OPSET = 20
# The step's graph is checked at these, of which the first is one frame.
CHECKED_LATENCIES = (0.01, 0.64)


class _Exported(nn.Module):
    """The network with what `TorchBackend` does around it, so that the graph needs no more."""

    def __init__(self, network: Network, gives_logits: bool) -> None:
        super().__init__()
        self.network, self._gives_logits = network, gives_logits

    def forward(self, audio: Tensor, samples: Tensor) -> tuple[Tensor, Tensor]:
        network, least = self.network, self.network.least_samples
        audio = audio * valid_mask(samples, audio.shape[1], audio.device)
        if least > 1:
            audio = functional.pad(audio, (0, torch.sym_max(least - audio.shape[1], 0)))
            samples = samples.clamp(min=least)
        found = network(audio, samples, None)
        return found.log_softmax(2) if self._gives_logits else found, network.frames(samples)


@dataclass(frozen=True)
class _MaskedBackend:
    step: Any
    chunk: tuple[int, int]

    def scores(self, clips: Sequence[Audio]) -> list[Scores]:
        return [
            self.step.masked_pass(torch.from_numpy(clip), *self.chunk).numpy() for clip in clips
        ]


def write_onnx(network: Network, folder: Path) -> float:
    """Returns the largest difference in a probability between the graph and the network."""
    write_network_graph(network, folder)
    differences = [check_parity(TorchBackend(network), OnnxBackend(folder).run_padded)]
    if module := network.stream_step():
        _write_step_graph(module, network.frame_samples, folder / STREAM_GRAPH)
        step = OnnxStep(folder / STREAM_GRAPH)
        for latency in CHECKED_LATENCIES:
            masked = _MaskedBackend(module, chunk_of(latency, network.frame_samples))
            exported = ChunkedBackend(step, network.frame_samples, latency)
            differences.append(check_parity(masked, exported.scores))
    return max(differences)


def _write_step_graph(module: Any, frame_samples: int, path: Path) -> None:
    state = {name: torch.zeros(shape) for name, shape in module.state_shapes.items()}
    audio = torch.zeros(5 * frame_samples + 2 * module.margin_samples)
    program = trace_graph(
        module,
        {
            "audio": audio,
            "bounds": torch.tensor([0, len(audio)]),
            "advance": torch.tensor(3),
            **state,
        },
        ["scores", *(f"next_{name}" for name in state)],
        ({0: torch.export.Dim.DYNAMIC}, *[None] * (2 + len(state))),
    )
    program.model.metadata_props[MARGIN_KEY] = str(module.margin_samples)
    program.save(path, external_data=False)


def write_network_graph(network: Network, folder: Path, *, gives_logits: bool = True) -> None:
    """Logits become log-probabilities. Any other output is left as it is."""
    note("Exporting the graph, and checking it against PyTorch")
    # A weight norm is computed once here, and not again in each call of the graph.
    for module in list(network.modules()):
        for name in list(getattr(module, "parametrizations", ())):
            parametrize.remove_parametrizations(module, name)
        if isinstance(module, Pointwise):  # int8 takes only a weight that is a matrix already.
            module.weight = nn.Parameter(module.weight.flatten(1))
    samples, free = torch.tensor([SAMPLE_RATE, SAMPLE_RATE // 2]), torch.export.Dim.DYNAMIC
    program = trace_graph(
        _Exported(network, gives_logits),
        {"audio": torch.zeros(2, SAMPLE_RATE), "samples": samples},
        ["scores" if gives_logits else "encoded", "frames"],
        ({0: free, 1: free}, {0: free}),
    )
    axes = map(str, program.model.graph.inputs[0].shape or ())
    program.rename_axes(dict(zip(axes, ("clips", "longest"), strict=True)))
    is_large = sum(tensor.nbytes for tensor in network.state_dict().values()) > PROTOBUF_BYTES
    program.save(folder / GRAPH, external_data=is_large)


def trace_graph(
    module: nn.Module, inputs: dict[str, Tensor], outputs: list[str], free_axes: tuple[Any, ...]
) -> torch.onnx.ONNXProgram:
    try:
        with _quiet(), torch.no_grad():
            program = torch.onnx.export(
                module.eval(),
                tuple(inputs.values()),
                input_names=list(inputs),
                output_names=outputs,
                dynamic_shapes=free_axes,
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
    return program


def quantise(folder: Path) -> None:
    for path in (folder / GRAPH, folder / STREAM_GRAPH):
        if path.exists():
            quantise_products(path)


@contextmanager
def _quiet() -> Iterator[None]:
    """Silence the exporter, whose messages are for its own developers."""
    before = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(), redirect_stdout(StringIO()), redirect_stderr(StringIO()):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(before)
