"""A transducer as two ONNX graphs: the encoder, and one step of the decoder."""

from collections.abc import Sequence
from pathlib import Path

import torch

from earsmith.families.logits.onnx_export import trace_graph, write_network_graph
from earsmith.families.logits.parity import check_parity
from earsmith.families.recogniser import Audio
from earsmith.families.transducer.onnx_backend import OnnxBackend
from earsmith.families.transducer.parity import PromptedScores
from earsmith.families.transducer.search import Floats
from earsmith.families.transducer.torch_backend import DecoderStep, TorchBackend
from earsmith.models.pretrained.parakeet_network import ParakeetTdt
from earsmith.runs.model import DECODER_GRAPH


def write_onnx(network: ParakeetTdt, folder: Path) -> float:
    """Returns the largest difference in a probability between the graphs and the network."""
    write_network_graph(network, folder, gives_logits=False)
    original, rows = TorchBackend(network), {0: torch.export.Dim.DYNAMIC}
    state = torch.zeros(2, *original.state_shape)
    program = trace_graph(
        DecoderStep(network),
        {"frames": state[:, 0, 0].clone(), "tokens": torch.zeros(2).long(), "state": state},
        ["best", "probabilities", "durations", "next_state", "scores"],
        (rows, rows, rows),
    )
    program.save(folder / DECODER_GRAPH, external_data=False)
    exported = OnnxBackend(folder)

    def score(clips: Sequence[Audio]) -> list[Floats]:
        return list(map(PromptedScores(exported).of_encoded, exported.encoder.run_padded(clips)))

    return check_parity(PromptedScores(original), score)
