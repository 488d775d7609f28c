"""A transducer in PyTorch. It decodes in fp32, so that a batch does not change a transcript."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from earsmith.families.model import pad_clips, unpadded
from earsmith.families.recogniser import Audio
from earsmith.families.transducer.search import Floats, Integers, Step
from earsmith.models.pretrained.parakeet_network import ParakeetTdt


class DecoderStep(nn.Module):
    """`Backend.step` on tensors. An export has it as a graph."""

    def __init__(self, network: ParakeetTdt) -> None:
        super().__init__()
        self.network = network
        self.durations: Tensor
        self.register_buffer("durations", torch.tensor(network.durations), persistent=False)

    def forward(self, frames: Tensor, tokens: Tensor, state: Tensor) -> tuple[Tensor, ...]:
        predicted, state = self.network.predict_next(tokens, state)
        logits, outputs = (
            self.network.joint(frames, predicted),
            self.network.model.config.vocab_size,
        )
        probabilities, best = logits[:, :outputs].softmax(1).max(1)
        durations = self.durations.to(logits.device)[logits[:, outputs:].argmax(1)]
        return best, probabilities, durations, state, logits[:, :outputs].log_softmax(1)


class TorchBackend:
    packs_batches = gives_scores = True

    def __init__(self, network: ParakeetTdt) -> None:
        self._network, self._step = network, DecoderStep(network)
        lstm = network.model.decoder.lstm
        self.state_shape: tuple[int, ...] = lstm.num_layers, 2, lstm.hidden_size

    @torch.no_grad()
    def encode(self, clips: Sequence[Audio]) -> list[Floats]:
        network = self._network.eval()
        samples = torch.tensor([max(len(clip), network.least_samples) for clip in clips])
        encoded = network(pad_clips(clips, self._device, int(samples.max())), samples, None)
        return unpadded(encoded, network.frames(samples))

    @torch.no_grad()
    def step(self, frames: Floats, tokens: Integers, state: Floats) -> Step:
        given = (torch.from_numpy(one).to(self._device) for one in (frames, tokens, state))
        return Step(*(one.cpu().numpy() for one in self._step(*given)))

    @property
    def _device(self) -> torch.device:
        return next(self._network.parameters()).device
