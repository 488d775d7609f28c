"""A `SpeechModel` around a `Network`."""

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from earsmith.errors import UserError
from earsmith.families.logits.recogniser import LogitsRecogniser, Scores
from earsmith.families.logits.steps import State, Step
from earsmith.families.model import (
    Batch,
    DevResult,
    Exporter,
    Loss,
    SpeechModel,
    pad_clips,
    unpadded,
)
from earsmith.families.recogniser import Audio, Recogniser
from earsmith.features import devices
from earsmith.models.network import Network
from earsmith.models.pretrained.encoder import PretrainedEncoder
from earsmith.text.vocabulary import Tokenizer


class TorchStep:
    def __init__(self, module: Any) -> None:
        self.margin_samples, self.state_shapes = module.margin_samples, module.state_shapes
        self._module, self._device = module, next(module.parameters()).device

    def run(
        self, audio: Audio, bounds: NDArray[np.int64], advance: int, state: State
    ) -> tuple[Scores, State]:
        inputs = (
            torch.from_numpy(one).to(self._device)
            for one in (audio, bounds, np.array(advance), *state.values())
        )
        with torch.inference_mode():
            scores, *after = (one.cpu().numpy() for one in self._module(*inputs))
        return scores, dict(zip(state, after, strict=True))


@dataclass(frozen=True)
class TorchBackend:
    network: Network

    def scores(self, clips: Sequence[Audio]) -> list[Scores]:
        """In fp32: with fewer bits, rounding would let the batch change a transcript."""
        samples = torch.tensor([max(len(clip), self.network.least_samples) for clip in clips])
        audio = pad_clips(clips, next(self.network.parameters()).device, int(samples.max()))
        self.network.eval()
        with torch.no_grad():
            scores = self.network(audio, samples, None).float().log_softmax(2)
        return unpadded(scores, self.network.frames(samples))

    def open_step(self) -> Step | None:
        module = self.network.stream_step()
        return TorchStep(module.eval()) if module else None

    @property
    def packs_batches(self) -> bool:
        return isinstance(self.network, PretrainedEncoder)


class LogitsModel(SpeechModel):
    def __init__(self, network: nn.Module, tokenizer: Tokenizer) -> None:
        super().__init__(tokenizer)
        assert isinstance(network, Network)
        self.network = network
        self.frame_samples = network.frame_samples
        self.least_samples = network.least_samples
        self.perturbs_speed = network.perturbs_speed
        self.takes_filler = network.takes_filler

    @abstractmethod
    def example_losses(self, logits: Tensor, frames: Tensor, targets: list[list[int]]) -> Tensor:
        """(examples,): each target's negative log-likelihood. An infinite one stays infinite."""

    def figures(self, logits: Tensor, frames: Tensor) -> Mapping[str, Tensor]:
        """The `figures` of a batch's `Loss`."""
        return {}

    def loss(self, batch: Batch) -> Loss:
        encoder, taught = self.layered_encoder, []
        if encoder and batch.frozen is not None:
            outputs = [(1.0, encoder.from_frozen(batch.frozen, batch.samples, batch.augmentation))]
        elif batch.augmentation and batch.teacher:
            outputs, imitation = self.network.taught_logits(
                batch.audio, batch.samples, batch.augmentation, batch.teacher.targets
            )
            taught = [batch.teacher.weight * imitation]
        elif batch.augmentation:
            outputs = self.network.weighted_logits(batch.audio, batch.samples, batch.augmentation)
        else:
            outputs = [(1.0, self.network(batch.audio, batch.samples, None))]
        examples = len(batch.targets)
        frames = self.network.frames(batch.samples[:examples])
        if examples < len(batch.samples):
            outputs = [(share, logits[:examples]) for share, logits in outputs]
        with torch.autocast(batch.audio.device.type, enabled=False):
            losses = self._losses_of_each([logits for _, logits in outputs], frames, batch.targets)
            weighted = [share * one.sum() for (share, _), one in zip(outputs, losses, strict=True)]
            return Loss(
                per_example=losses[0],
                weight=sum(map(len, batch.targets)),
                objective=torch.stack(weighted + taught).sum(),
                figures=self.figures(outputs[0][1].detach(), frames),
            )

    def _losses_of_each(
        self, outputs: list[Tensor], frames: Tensor, targets: list[list[int]]
    ) -> Sequence[Tensor]:
        """Each call of CUDA's CTC loss waits for the device, so a GPU takes all outputs in one."""
        if len(outputs) == 1 or not devices.is_gpu(outputs[0].device):
            return [self.example_losses(logits, frames, targets) for logits in outputs]
        count = len(outputs)
        together = self.example_losses(torch.cat(outputs), frames.repeat(count), targets * count)
        return together.chunk(count)

    def validate(
        self, recogniser: Recogniser, clips: Sequence[Audio], targets: Sequence[str]
    ) -> list[DevResult]:
        assert isinstance(recogniser, LogitsRecogniser)
        return self._results(recogniser, recogniser.scores(clips), targets)

    def validate_frozen(
        self, recogniser: Recogniser, frozen: Tensor, samples: Tensor, targets: Sequence[str]
    ) -> list[DevResult]:
        assert isinstance(recogniser, LogitsRecogniser) and self.layered_encoder
        scores = self.layered_encoder.from_frozen(frozen, samples, None).log_softmax(2)
        return self._results(recogniser, unpadded(scores, self.network.frames(samples)), targets)

    def _results(
        self, recogniser: LogitsRecogniser, by_clip: list[Scores], targets: Sequence[str]
    ) -> list[DevResult]:
        results = []
        for scores, target in zip(by_clip, targets, strict=True):
            result = DevResult(recogniser.text(scores))
            if (ids := self.encode(target)) is not None:
                logits, frames = torch.from_numpy(scores)[None], torch.tensor([len(scores)])
                if not math.isinf(loss := float(self.example_losses(logits, frames, [ids]))):
                    result = DevResult(result.text, loss, len(ids))
            results.append(result)
        return results

    def exporter(self, format: str) -> Exporter:
        if format != "onnx":
            raise UserError(
                "This model is not fine-tuned from a Transformers model. Use --format onnx."
            )
        from earsmith.families.logits import onnx_export

        write = partial(onnx_export.write_onnx, self.network)
        return Exporter(write, onnx_export.quantise, runs_in_earsmith=True)

    def at_step(self, step: int) -> None:
        self.network.at_step(step)

    def blocks(self) -> list[nn.Module]:
        return self.network.shard_blocks()

    def compile_layers(self) -> None:
        self.network.compile_layers()

    @property
    def saved_module(self) -> nn.Module:
        return self.network
