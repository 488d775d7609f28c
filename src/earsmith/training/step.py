"""One step: accumulate over micro-batches, agree once, update."""

import math
from dataclasses import dataclass
from itertools import chain

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from earsmith.audio.decode import SAMPLE_RATE
from earsmith.console import warn
from earsmith.errors import UserError
from earsmith.features.augment import Augmentation
from earsmith.features.masks import bounded, valid_mask
from earsmith.models.cpu_kernels.ctc import ctc_losses
from earsmith.models.interface import Network
from earsmith.models.saved import padded
from earsmith.parallel.gradients import GradientBuffer
from earsmith.parallel.process_group import ProcessGroup
from earsmith.planning.randomness import Stream, seed_of
from earsmith.planning.shares import micro_batches
from earsmith.text.vocabulary import BLANK
from earsmith.training.loader import Batch
from earsmith.training.optimizers import build_optimizer
from earsmith.training.progress import Progress
from earsmith.training.setup import Setup

_LOSS, _TOKENS, _EMITTED, _VOTES = 0, 1, 2, 3
_SCALE_GROWTH_STEPS = 1_000


@dataclass(frozen=True)
class Outcome:
    """The same on every rank."""

    loss: float
    """A token, or for a classifier a clip."""
    gradient_norm: float
    is_blank: bool
    overflowed: bool
    """Skipped only because the fp16 loss scale was too high."""
    culprits: list[str]
    """The clips of a step that was skipped as non-finite."""
    votes: list[float]


class Stepper:
    def __init__(
        self,
        network: Network,
        setup: Setup,
        group: ProcessGroup,
        precision: torch.dtype,
        votes: int,
    ) -> None:
        self.network, self.precision = network, precision
        self.optimizer = build_optimizer(network, setup.settings.optimizer)
        self.micro_seconds = math.inf
        self._setup, self._group, self._numbers = setup, group, _VOTES + votes
        self._parameters = list(network.parameters())
        self._tally: GradientBuffer | None = None
        self._losses: list[Tensor] = []

    def accumulate(self, batch: Batch, progress: Progress) -> None:
        """This rank's gradients. Running out of memory splits the micro-batch and begins again."""
        step = progress.step + 1
        if not self.network.training:
            self.network.train()
        self.network.at_step(step)
        if self._tally is None or not self._tally.covers(self._parameters):
            self._tally = GradientBuffer(self.network, self._numbers, self._group.device)
        scale = self._scale(progress) / batch.whole.seconds
        while failed := self._try(batch, step, scale, self._tally):
            self._shrink(batch, failed)
        self._tally.note_statistics(batch.share.seconds / batch.whole.seconds)

    def discard(self) -> None:
        if self._tally:
            self._tally.clear()
        self._tally = None

    def update(self, batch: Batch, progress: Progress, rate: float, votes: list[float]) -> Outcome:
        """Sum the gradients and the `votes` over the ranks, and step unless they are not finite."""
        tally = self._tally
        assert tally is not None
        tally.numbers[_VOTES:].copy_(torch.tensor(votes), non_blocking=True)
        self._group.sum_gradients_(tally.flat)
        unscale = batch.whole.seconds / self._scale(progress) / tally.numbers[_TOKENS]
        norm = torch.dot(tally.gradients, tally.gradients).sqrt() * unscale
        # The step's one wait for the device.
        *numbers, length, factor = torch.cat([tally.numbers, norm[None], unscale[None]]).tolist()
        loss = numbers[_LOSS] / numbers[_TOKENS]
        is_sound = math.isfinite(loss) and math.isfinite(length)
        overflowed = not is_sound and math.isfinite(loss) and self._scale(progress) > 1
        if is_sound:
            most = self._setup.settings.optimizer.clip_norm
            tally.gradients.mul_(factor * (most / length if 0 < most < length else 1))
            for parameters in self.optimizer.param_groups:
                parameters["lr"] = rate
            self.optimizer.step()
            tally.keep_statistics()
        self._adapt_scale(progress, overflowed)
        culprits = [] if is_sound or overflowed else self._culprits(batch)
        is_blank = numbers[_EMITTED] < 0.02 * numbers[_TOKENS]
        return Outcome(loss, length, is_blank, overflowed, culprits, numbers[_VOTES:])

    def _try(self, batch: Batch, step: int, scale: float, tally: GradientBuffer) -> slice | None:
        """Returns the micro-batch that ran out of memory, if one did."""
        tally.clear()
        self._losses = []
        for number, part in enumerate(micro_batches(batch.share.samples, self.micro_seconds)):
            self._seed(
                seed_of(Stream.DROPOUT, self._setup.settings.seed, step, self._group.rank, number)
            )
            try:
                self._backward(batch, part, step, scale, tally)
            except (RuntimeError, MemoryError) as error:
                if not _is_out_of_memory(error):
                    raise
                return part
            self._group.watchdog.feed()
        return None

    def _backward(
        self, batch: Batch, part: slice, step: int, scale: float, tally: GradientBuffer
    ) -> None:
        device, settings, network = self._group.device, self._setup.settings, self.network
        clips, share = batch.clips[part], batch.share[part]
        samples = torch.from_numpy(np.maximum(share.samples, network.least_samples))
        augmentation = Augmentation(
            settings.augment,
            torch.from_numpy(share.speeds).float().to(device, non_blocking=True),
            torch.from_numpy(batch.draws[part]).to(device, non_blocking=True),
            seed_of(Stream.LAYERDROP, settings.seed, step),
        )
        width = bounded(max(network.least_samples, *(len(clip.audio) for clip in clips)), device)
        if batch.staged is not None and width <= batch.staged.shape[1]:
            audio = batch.staged[part, :width]
        else:
            audio = padded([clip.audio for clip in clips], device, width)
        with torch.autocast(device.type, self.precision, self.precision != torch.float32):
            outputs = network.weighted_logits(audio, samples, augmentation)
        frames, tokens = network.frames(samples), [clip.tokens for clip in clips]
        is_ctc = self._setup.vocabulary.kind != "labels"
        losses = [clip_losses(logits, frames, tokens, is_ctc) for _, logits in outputs]
        total = torch.stack([w * loss.sum() for (w, _), loss in zip(outputs, losses, strict=True)])
        if total.requires_grad:  # Layerdrop can skip all that is not frozen.
            (total.sum() * scale).backward()
        with torch.no_grad():
            logits = outputs[0][1]
            emitted = (logits.amax(2) > logits[..., BLANK]) | (not is_ctc)
            tally.numbers[_EMITTED] += (emitted & valid_mask(frames, logits.shape[1], device)).sum()
            tally.numbers[_LOSS] += losses[0].sum()
            tally.numbers[_TOKENS] += sum(map(len, tokens))
        self._losses.append(losses[0].detach())

    def _shrink(self, batch: Batch, failed: slice) -> None:
        samples = batch.share.samples[failed]
        seconds = int(samples[0]) / SAMPLE_RATE
        if len(samples) == 1:
            name = self._setup.train.name(int(batch.share.rows[failed][0]))
            raise UserError(
                f"The device runs out of memory on one clip alone, {name} ({seconds:.0f} s). Use "
                "a device with more memory; or start a run with a smaller model, a lower "
                "batch.max_clip_seconds, or model.gradient_checkpointing=true."
            )
        self.micro_seconds = seconds * max(len(samples) // 2, 1) * 1.001
        if self._group.device.type == "cuda":
            torch.cuda.empty_cache()
        warn(
            f"Rank {self._group.rank} ran out of memory, and now takes {self.micro_seconds:.0f} s "
            "of audio at a time. The global batch is unchanged."
        )

    def _culprits(self, batch: Batch) -> list[str]:
        """The clips whose loss is not finite; all of the step's if only its gradient is not."""
        marks = torch.zeros(len(batch.whole), device=self._group.device)
        if self._losses:
            own = batch.share.rows[~torch.cat(self._losses).isfinite().cpu().numpy()]
            marks += torch.from_numpy(np.isin(batch.whole.rows, own)).to(marks)
        self._group.sum_(marks)
        named = batch.whole[np.flatnonzero(marks.cpu().numpy())] if marks.any() else batch.whole
        return [self._setup.train.name(row) for row in named.all_rows.tolist()]

    def _scale(self, progress: Progress) -> float:
        return progress.loss_scale if self.precision == torch.float16 else 1.0

    def _adapt_scale(self, progress: Progress, overflowed: bool) -> None:
        if self.precision == torch.float16:
            progress.sound_steps = 0 if overflowed else progress.sound_steps + 1
            if overflowed:
                progress.loss_scale /= 2
            elif progress.sound_steps % _SCALE_GROWTH_STEPS == 0:
                progress.loss_scale *= 2

    def _seed(self, seed: int) -> None:
        torch.default_generator.manual_seed(seed)
        if self._group.device.type == "cuda":
            torch.cuda.manual_seed(seed)


def clip_losses(logits: Tensor, frames: Tensor, tokens: list[list[int]], is_ctc: bool) -> Tensor:
    """(clips,): the negative log-likelihood of each. An infinite one stays infinite."""
    if is_ctc and logits.device.type == "cpu":
        return ctc_losses(
            logits if logits.dtype == torch.bfloat16 else logits.float(), frames, tokens
        )
    scores = logits.float().log_softmax(2)
    targets = torch.tensor(list(chain(*tokens)), dtype=torch.long).to(
        scores.device, non_blocking=True
    )
    if not is_ctc:
        return functional.nll_loss(scores[:, 0], targets, reduction="none")
    lengths = torch.tensor(list(map(len, tokens)))
    return functional.ctc_loss(scores.transpose(0, 1), targets, frames, lengths, BLANK, "none")


def _is_out_of_memory(error: Exception) -> bool:
    signs = ("out of memory", "can't allocate memory", "bad_alloc", "ALLOC_FAILED")
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or any(
        s in str(error) for s in signs
    )
