"""One chunk of a stream through a streaming Conformer, with what earlier chunks have left.

A chunk's last frames would hear nothing of what follows them, and make the most errors. So a step
also computes some frames ahead. They leave nothing in the state, and come again in the next step.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from earsmith.features.causal_mel import HELD_FRAMES, levelled
from earsmith.models.chunking import left_frames
from earsmith.models.layers import rotary_angles, rotated
from earsmith.models.masked_pass import masked_pass


class ConformerStep(nn.Module):
    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network, options, features = network, network.options, network.features
        # Subsampling reaches half a stride past the chunk, and a spectrum half its window further.
        self._spare_frames = -(-features.fft // 2 // features.hop)
        self.margin_samples: int = (options.stride // 2 + self._spare_frames) * features.hop
        left = left_frames(network.frame_samples)
        attending = sum(block.attention is not None for block in network.blocks)
        self.state_shapes: dict[str, tuple[int, ...]] = {
            "loudness": (HELD_FRAMES,),
            "convolved": (options.layers, options.kernel // 2, options.width),
            "attended": (attending, 2 * options.heads, left, options.width // options.heads),
            "filled": (left,),
        }
        """The state starts as zeros of these shapes. `filled` marks the rows of `attended`."""

    def forward(
        self,
        audio: Tensor,
        bounds: Tensor,
        advance: Tensor,
        loudness: Tensor,
        convolved: Tensor,
        attended: Tensor,
        filled: Tensor,
    ) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
        """(frames, outputs) log-probabilities, and the state after the first `advance` frames.

        `audio` is whole frames, with `margin_samples` on either side. `bounds` is where the stream
        begins and ends, counted from the first of those samples. Beyond them the audio is zero.
        """
        network, options = self.network, self.network.options
        features, loudness = self._features(audio, bounds, loudness)
        x = network.subsampling.unpadded(features)
        # Each part of the state is as long as it was, and has moved on by `advance` frames.
        held, reached, seen = (
            torch.arange(count, device=x.device) + step * advance
            for count, step in (
                (HELD_FRAMES, options.stride),
                (convolved.shape[1], 1),
                (attended.shape[2], 1),
            )
        )
        filled = functional.pad(filled, (0, x.shape[1]), value=1.0)
        bias = (filled - 1) * 1e30
        # Rotary positions are relative, so each step may count from its oldest key.
        angles = rotary_angles(filled.shape[0], options.width // options.heads, x.device)
        pasts, new_convolved, new_attended = iter(attended.unbind()), [], []
        for block, before in zip(network.blocks, convolved.unbind(), strict=True):
            if block.first:
                x = torch.add(x, block.first(x), alpha=0.5)
            if block.attention:
                mixed, both = _attend(block, x, next(pasts), angles, bias)
                x = x + mixed
                new_attended.append(both.index_select(1, seen))
            gated = torch.cat([before[None], block.gate(x)], 1)
            new_convolved.append(gated[0].index_select(0, reached))
            x = x + block.convolution[1:](block.convolution[0].continued(gated))
            x = torch.add(x, block.last(x), alpha=0.5)
        return (
            network.head(network.norm(x))[0].log_softmax(1),
            loudness.index_select(0, held),
            torch.stack(new_convolved),
            torch.stack(new_attended) if new_attended else attended.clone(),
            filled.index_select(0, seen),
        )

    def masked_pass(self, audio: Tensor, frames: int, ahead: int) -> Tensor:
        """What the steps over a whole recording must add up to."""
        return masked_pass(self.network, audio, frames, ahead)

    def _features(self, audio: Tensor, bounds: Tensor, loudness: Tensor) -> tuple[Tensor, Tensor]:
        """The features, and `loudness` followed by that of their frames."""
        log_mel, spare = self.network.features, self._spare_frames
        samples = torch.full((1,), audio.shape[0])
        mel = log_mel.energies(audio[None], samples, None)[0][:, spare : -spare - 1]
        centres = (torch.arange(mel.shape[1], device=mel.device) + spare) * log_mel.hop
        valid = ((centres >= bounds[0]) & (centres <= bounds[1]))[:, None]
        loudness = torch.cat([loudness, (mel[0] * valid).mean(1)])
        return levelled(mel, loudness[None]) * valid, loudness


def _attend(
    block: Any, x: Tensor, past: Tensor, angles: tuple[Tensor, Tensor], bias: Tensor
) -> tuple[Tensor, Tensor]:
    """The module's output, and all keys and values, which are not rotated."""
    attention, left = block.attention, past.shape[1]
    projected = attention.inward(block.attention_norm(x))[0].unflatten(1, (3 * attention.heads, -1))
    queries, new = projected.transpose(0, 1).split([attention.heads, 2 * attention.heads])
    keys, values = (both := torch.cat([past, new], 1)).chunk(2)
    queries = rotated(queries, (angles[0][left:], angles[1][left:])) * queries.shape[2] ** -0.5
    mixed = (queries @ rotated(keys, angles).mT + bias).softmax(2) @ values
    return attention.outward(mixed.transpose(0, 1).flatten(1)[None]), both
