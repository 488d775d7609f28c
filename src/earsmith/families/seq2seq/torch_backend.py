"""Running Whisper in PyTorch."""

import hashlib
from collections.abc import Sequence
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from earsmith.families.model import pad_clips
from earsmith.families.recogniser import Audio
from earsmith.families.seq2seq.backend import Alignment, Generated
from earsmith.families.seq2seq.search import beam_search
from earsmith.models.pretrained.whisper_network import DecoderState, KeysValues, Whisper
from earsmith.text.whisper_tokenizer import START, WhisperTokenizer

Encoded = list[KeysValues]

# The encoder's keys and values take 18 MB per clip for whisper-tiny, and 490 MB for large.
BATCH_BYTES, MOST_WINDOWS = 1_500_000_000, 32
KEPT_BYTES, MEDIAN_FRAMES = 500_000_000, 7


class TorchBackend:
    def __init__(self, network: Whisper, tokenizer: WhisperTokenizer) -> None:
        self._network, self._tokenizer = network, tokenizer
        self._kept: dict[bytes, Tensor] = {}

    @property
    def batch_windows(self) -> int:
        config = self._network.config
        clip_bytes = 2 * 4 * config.decoder_layers * config.max_source_positions * config.d_model
        return int(min(max(BATCH_BYTES // clip_bytes, 1), MOST_WINDOWS))

    def for_many_clients(self) -> tuple[Self, int]:
        return self, 1

    @torch.no_grad()
    def encode(self, clips: Sequence[Audio], *, is_dev: bool = False) -> Encoded:
        """Dev clips come again at each evaluation, so on a CPU their frozen outputs are kept."""
        network = self._network
        if network.filters.is_cpu:  # One window's activations already fill its caches.
            keeps = is_dev and network.options.frozen_layers > 0
            parts = [network.from_frozen(self._frozen_outputs(clip, keeps)) for clip in clips]
        else:
            parts = [network.encode(network.features(pad_clips(clips, network.filters.device)))]
        by_layer = network.audio_keys(torch.cat(parts))
        return [KeysValues(keys.contiguous(), values.contiguous()) for keys, values in by_layer]

    def _frozen_outputs(self, clip: Audio, keeps: bool) -> Tensor:
        network, key = self._network, hashlib.sha256(clip.tobytes()).digest() if keeps else b""
        if (outputs := self._kept.get(key)) is None:
            outputs = network.frozen_outputs(
                network.features(pad_clips([clip], network.filters.device))
            )
            if keeps and (len(self._kept) + 1) * outputs.nbytes <= KEPT_BYTES:
                self._kept[key] = outputs
        return outputs

    @torch.no_grad()
    def language_probabilities(self, encoded: Encoded) -> list[dict[str, float]]:
        languages, keys = self._tokenizer.languages, encoded[0].keys
        start = torch.full((len(keys), 1), self._tokenizer.ids[START], device=keys.device)
        logits = self._network.logits(self._network.decode(start, DecoderState(encoded))[:, 0])
        rows = logits[:, list(languages.values())].softmax(1).tolist()
        return [dict(zip(languages, row, strict=True)) for row in rows]

    @torch.no_grad()
    def generate(
        self, encoded: Encoded, prompts: list[list[int]], seconds: Sequence[float], beam_width: int
    ) -> list[Generated]:
        return beam_search(self._network, self._tokenizer, encoded, prompts, seconds, beam_width)

    @torch.no_grad()
    def align(
        self, encoded: Encoded, clip: int, prompt: list[int], ids: list[int], frames: int
    ) -> Alignment:
        state = DecoderState(only(encoded, clip), attention=[])
        tokens = torch.tensor([prompt + ids], device=encoded[0].keys.device)
        decoded = self._network.decode(tokens, state)[0, len(prompt) - 1 : -1]
        probabilities = self._network.logits(decoded)[:, : self._tokenizer.end].softmax(1)
        written = probabilities.gather(1, tokens[0, len(prompt) :, None])[:, 0]
        assert state.attention
        weights = _smoothed(torch.cat(state.attention)[..., :frames])[len(prompt) - 1 :]
        starts = monotonic_path(weights.double().cpu().numpy())
        return Alignment(starts, written.double().cpu().numpy())


def only(encoded: Encoded, clip: int) -> Encoded:
    return [layer.take(slice(clip, clip + 1)) for layer in encoded]


def _smoothed(scores: Tensor) -> Tensor:
    """(heads, tokens, frames) to (tokens, frames): how much each frame favours each token."""
    weights = scores.softmax(2)
    deviation, mean = torch.std_mean(weights, 1, correction=0, keepdim=True)
    margin = MEDIAN_FRAMES // 2
    padded = functional.pad((weights - mean) / (deviation + 1e-12), (margin, margin), "replicate")
    return padded.unfold(2, MEDIAN_FRAMES, 1).median(3).values.mean(0)


def monotonic_path(weights: NDArray[np.float64]) -> NDArray[np.int64]:
    """Dynamic time warping: the frame at which the heaviest path enters each token's row.

    The path runs from corner to corner of (tokens, frames), by steps right, down or both.
    """
    frames = np.arange(weights.shape[1])
    best = np.cumsum(weights[0])
    entries, diagonals = [], []
    for row in weights[1:]:
        shifted = np.concatenate([[-np.inf], best[:-1]])
        totals = np.cumsum(row)
        # Entering the row at a frame gives the best path above, less the row's weight before it.
        offers = np.maximum(best, shifted) - (totals - row)
        highest = np.maximum.accumulate(offers)
        entries.append(np.maximum.accumulate(np.where(offers == highest, frames, 0)))
        diagonals.append(shifted > best)
        best = highest + totals
    starts, frame = [], frames[-1]
    for entry, is_diagonal in zip(entries[::-1], diagonals[::-1], strict=True):
        starts.append(entry[frame])
        frame = entry[frame] - is_diagonal[entry[frame]]
    return np.array([0, *starts[::-1]], np.int64)
