"""All chunks of a recording through a streaming Conformer at once, with masks in place of state.

It shares no cache with `ConformerStep`, whose scores must equal these. A chunk's look-ahead frames
are copies that only their own chunk can see, as in Emformer.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from earsmith.models.chunking import left_frames
from earsmith.models.layers import rotary_angles


@torch.no_grad()
def masked_pass(network: Any, audio: Tensor, frames: int, ahead: int) -> Tensor:
    """(samples,) to (frames, outputs) log-probabilities, in chunks of `frames` and `ahead` more."""
    options, reach = network.options, network.options.kernel // 2
    features = network.features(
        functional.pad(audio, (0, 1))[None], torch.tensor([len(audio)]), None
    )
    x = network.subsampling(features, None)[0]
    count, chunks = len(x), -(-len(x) // frames)
    # Each is (chunks, frames + ahead).
    starts = (torch.arange(chunks)[:, None] * frames).expand(-1, frames + ahead)
    places = starts + torch.arange(frames + ahead)
    is_real, is_own = places < count, places < starts + frames
    x = x[places.clamp(max=count - 1)]

    queries, keys = starts.reshape(-1, 1), places.flatten()
    is_earlier = (keys < queries) & (keys >= queries - left_frames(network.frame_samples))
    visible = is_real.flatten() & ((starts.flatten() == queries) | (is_earlier & is_own.flatten()))
    cosines, sines = rotary_angles(int(keys.max()) + 1, options.width // options.heads, x.device)
    for block in network.blocks:
        if block.first:
            x = x + 0.5 * block.first(x)
        if block.attention:
            normed = block.attention_norm(x).flatten(0, 1)[None]
            x = x + block.attention(normed, visible[None], (cosines[keys], sines[keys])).view_as(x)
        gated = block.gate(x) * is_real[..., None]
        before = functional.pad(gated[is_own], (0, 0, reach, 0))[
            starts[:, :1] + torch.arange(reach)
        ]
        x = x + block.convolution[1:](block.convolution[0].continued(torch.cat([before, gated], 1)))
        x = x + 0.5 * block.last(x)
    scores: Tensor = network.head(network.norm(x[is_own][:count])).log_softmax(1)
    return scores
