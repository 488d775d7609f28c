"""One chunk of a stream through a streaming Conformer, with what earlier chunks have left.

Its scores are those of one pass over the whole stream with attention masked in such chunks.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from earsmith.features.causal_mel import HELD_FRAMES, levelled
from earsmith.models.chunking import Chunking
from earsmith.models.layers import rotary_angles, rotated


class ConformerStep(nn.Module):
    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network, options, features = network, network.options, network.features
        # Subsampling reaches half a stride past the chunk, and a spectrum half its window further.
        self._spare_frames = -(-features.fft // 2 // features.hop)
        self.margin_samples: int = (options.stride // 2 + self._spare_frames) * features.hop
        left = Chunking.of(0, network.frame_samples).left_frames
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
        loudness: Tensor,
        convolved: Tensor,
        attended: Tensor,
        filled: Tensor,
    ) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
        """The chunk's (frames, outputs) log-probabilities, and the next state.

        `audio` is whole frames, with `margin_samples` on either side. `bounds` is where the stream
        begins and ends, counted from the first of those samples. Beyond them the audio is zero.
        """
        network, options = self.network, self.network.options
        features, loudness = self._features(audio, bounds, loudness)
        x = network.subsampling.unpadded(features)
        filled = functional.pad(filled, (0, x.shape[1]), value=1.0)
        bias = (filled - 1) * 1e30
        # Rotary positions are relative, so each step may count from its oldest key.
        angles = rotary_angles(filled.shape[0], options.width // options.heads, x.device)
        pasts, new_convolved, new_attended = iter(attended.unbind()), [], []
        for block, before in zip(network.blocks, convolved.unbind(), strict=True):
            if block.first:
                x = torch.add(x, block.first(x), alpha=0.5)
            if block.attention:
                mixed, kept = _attend(block, x, next(pasts), angles, bias)
                x = x + mixed
                new_attended.append(kept)
            gated = torch.cat([before[None], block.gate(x)], 1)
            new_convolved.append(gated[0, gated.shape[1] - before.shape[0] :])
            x = x + block.convolution[1:](block.convolution[0].continued(gated))
            x = torch.add(x, block.last(x), alpha=0.5)
        return (
            network.head(network.norm(x))[0].log_softmax(1),
            loudness,
            torch.stack(new_convolved),
            torch.stack(new_attended) if new_attended else attended.clone(),
            filled[-attended.shape[2] :],
        )

    def _features(self, audio: Tensor, bounds: Tensor, loudness: Tensor) -> tuple[Tensor, Tensor]:
        """The last stride of frames comes again in the next chunk, so the state ends before it."""
        log_mel, spare, stride = (
            self.network.features,
            self._spare_frames,
            self.network.options.stride,
        )
        samples = torch.full((1,), audio.shape[0])
        mel = log_mel.energies(audio[None], samples, None)[0][:, spare : -spare - 1]
        centres = (torch.arange(mel.shape[1], device=mel.device) + spare) * log_mel.hop
        valid = ((centres >= bounds[0]) & (centres <= bounds[1]))[:, None]
        loudness = torch.cat([loudness, (mel[0] * valid).mean(1)])
        return levelled(mel, loudness[None]) * valid, loudness[-HELD_FRAMES - stride : -stride]


def _attend(
    block: Any, x: Tensor, past: Tensor, angles: tuple[Tensor, Tensor], bias: Tensor
) -> tuple[Tensor, Tensor]:
    """The module's output, and the keys and values to keep, which are not rotated."""
    attention, left = block.attention, past.shape[1]
    projected = attention.inward(block.attention_norm(x))[0].unflatten(1, (3 * attention.heads, -1))
    queries, new = projected.transpose(0, 1).split([attention.heads, 2 * attention.heads])
    keys, values = (both := torch.cat([past, new], 1)).chunk(2)
    queries = rotated(queries, (angles[0][left:], angles[1][left:])) * queries.shape[2] ** -0.5
    mixed = (queries @ rotated(keys, angles).mT + bias).softmax(2) @ values
    return attention.outward(mixed.transpose(0, 1).flatten(1)[None]), both[:, -left:]
