"""Whisper's encoder and decoder. The modules and the weights' names are Transformers' own.

The forward pass is ours. It computes the features on the device, and the output layer only where a
loss is taken. In a beam search, a clip's hypotheses share the encoder's keys and values.
"""

import json
import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from pydantic import NonNegativeFloat, NonNegativeInt
from torch import Tensor, nn
from torch.nn import functional

from earsmith.errors import require_extra
from earsmith.features import devices, whisper_mel
from earsmith.features.augment import Augmentation
from earsmith.models.blocks import run_block
from earsmith.models.pretrained.linear import use_fast_linears
from earsmith.settings.recipe import Fraction, Probability
from earsmith.settings.section import Section
from earsmith.text.vocabulary import Tokenizer

SIZE_KEYS = (
    *("d_model", "num_mel_bins", "max_target_positions"),
    *("encoder_layers", "encoder_attention_heads", "encoder_ffn_dim"),
    *("decoder_layers", "decoder_attention_heads", "decoder_ffn_dim"),
)
# The attention weights of this many heads stay in a CPU's cache.
CACHED_HEADS = 2


class WhisperOptions(Section):
    config: str = "{}"
    """The pretrained model's sizes, and the attention heads that time its words. earsmith fills it
    in, so leave it alone."""
    frozen_layers: NonNegativeInt = 0
    """Do not train this many of the encoder's lowest layers. Raise it to save time and memory."""
    decoder_rate: NonNegativeFloat = 0.4
    """Multiplies the decoder's learning rate. Lower it to keep more of what the model knew."""
    embedding_rate: NonNegativeFloat = 0.0
    """Multiplies the token embeddings' learning rate. Above 0, the model unlearns tokens that it
    never sees, so raise it only if the corpus has all that its language needs."""
    timed_share: Fraction = 0.5
    """The share of 30 s windows that are trained with timestamps. Keep it above 0 if other runtimes
    will transcribe long recordings, or the model forgets the timestamps that they need."""
    prompted_share: Fraction = 0.3
    """The share of 30 s windows that are given earlier text as a prompt, as other runtimes do in
    long recordings. Keep it above 0 if the model will run in those."""
    dropout: Probability = 0.0
    """The dropout rate after each attention and feed-forward module. Raise it against
    overfitting."""
    gradient_checkpointing: bool = False
    """Makes `execution.recompute` true by default. Set that instead, since it may change from job
    to job."""


class KeysValues(NamedTuple):
    """Each is (rows, heads, positions, head width)."""

    keys: Tensor
    values: Tensor

    def take(self, rows: Tensor | slice) -> "KeysValues":
        return KeysValues(self.keys[rows], self.values[rows])


@dataclass
class DecoderState:
    """What the decoder keeps between calls. Each list has one entry per layer."""

    audio: list[KeysValues]
    """One row per clip. The tokens may have several rows per clip, side by side."""
    text: list[KeysValues] = field(default_factory=list)
    """Of the tokens so far."""
    attention: list[Tensor] | None = None
    """If it is a list, it is given the alignment heads' scores: (clips, tokens, frames) each."""


class Whisper(nn.Module):
    """Its weights are left uninitialised, since they are always loaded."""

    def __init__(self, options: WhisperOptions, tokenizer: Tokenizer) -> None:
        super().__init__()
        require_extra("transformers", "pretrained", "A pretrained model")
        from transformers import WhisperConfig, WhisperModel

        described, self.options = json.loads(options.config), options
        self.alignment_heads: list[list[int]] = described["alignment_heads"]
        self.recomputes = False
        sizes = {key: described[key] for key in SIZE_KEYS}
        self.config = WhisperConfig(vocab_size=len(tokenizer), pad_token_id=None, **sizes)
        with torch.device("meta"):
            self.model: Any = WhisperModel(self.config)
        self.model.to_empty(device=torch.get_default_device())
        use_fast_linears(self.model)
        filters = torch.from_numpy(whisper_mel.mel_filters(self.config.num_mel_bins))
        self.filters: Tensor
        self.register_buffer("filters", filters, persistent=False)
        encoder = self.model.encoder
        encoder.embed_positions.requires_grad_(False)
        self.model.decoder.embed_tokens.requires_grad_(options.embedding_rate > 0)
        if options.frozen_layers:
            for module in (encoder.conv1, encoder.conv2, *encoder.layers[: options.frozen_layers]):
                module.requires_grad_(False)

    @property
    def tuned_layers(self) -> list[nn.Module]:
        frozen = self.options.frozen_layers
        return [*self.model.encoder.layers[frozen:], *self.model.decoder.layers]

    @property
    def output_layers(self) -> list[nn.Module]:
        """None: its outputs are its embeddings, which `embedding_rate` governs."""
        return []

    def compile_layers(self) -> None:
        """The encoder's layers, which do most of the work, and always on the same shape."""
        self._encoder_layer = torch.compile(self._encoder_layer)  # type: ignore[method-assign]

    def features(self, audio: Tensor) -> Tensor:
        """(clips, samples) to (clips, bins, 3000), as `whisper_mel.whisper_features` gives."""
        with torch.autocast(audio.device.type, enabled=False):
            padded = functional.pad(audio, (0, whisper_mel.WINDOW_SAMPLES - audio.shape[1]))
            hann = torch.hann_window(whisper_mel.FFT, device=audio.device)
            spectra = torch.stft(
                padded, whisper_mel.FFT, whisper_mel.HOP, window=hann, return_complex=True
            )[..., :-1]
            energies = self.filters @ (spectra.real.square() + spectra.imag.square())
            decades = energies.clamp(min=whisper_mel.LEAST_ENERGY).log10()
            floor = decades.amax((1, 2), keepdim=True) - whisper_mel.DECADES
            return torch.maximum(decades, floor) / 4 + 1

    def masked(self, features: Tensor, samples: Tensor, augmentation: Augmentation) -> Tensor:
        """SpecAugment, which leaves the silence after each example as it is."""
        frames = devices.send(samples // whisper_mel.HOP, features.device)
        is_audio = torch.arange(features.shape[2], device=features.device) < frames[:, None, None]
        return torch.where(is_audio, augmentation.mask(features.mT, frames).mT, features)

    def encode(self, features: Tensor) -> Tensor:
        """(clips, bins, 3000) to (clips, 1500, width)."""
        return self.from_frozen(self.frozen_outputs(features))

    def frozen_outputs(self, features: Tensor) -> Tensor:
        """The first part of `encode`. With `frozen_layers`, training does not change it."""
        hidden = self._embed(features)
        for layer in self.model.encoder.layers[: self.options.frozen_layers]:
            hidden = run_block(self._encoder_layer, layer, hidden)
        return hidden

    def from_frozen(self, x: Tensor) -> Tensor:
        for layer in self.model.encoder.layers[self.options.frozen_layers :]:
            x = self._checkpointed(self._encoder_layer, layer, x)
        result: Tensor = self.model.encoder.layer_norm(x)
        return result

    def teacher_activations(self, audio: Tensor, samples: Tensor, depth: float) -> Tensor:
        """As `Network.teacher_activations`. The silence that would fill the window is left out."""
        encoder, frames = self.model.encoder, math.ceil(audio.shape[1] / whisper_mel.FRAME_SAMPLES)
        x = self._embed(self.features(audio)[..., : 2 * frames])
        for layer in encoder.layers[: math.ceil(depth * len(encoder.layers))]:
            x = self._encoder_layer(layer, x)
        return x[0]

    def audio_keys(self, encoded: Tensor) -> list[KeysValues]:
        """What each layer of the decoder attends to."""
        return [run_block(_audio_keys, layer, encoded) for layer in self.model.decoder.layers]

    def decode(self, tokens: Tensor, state: DecoderState) -> Tensor:
        """(rows, tokens) to (rows, tokens, width). After the first call, give one token a row."""
        decoder, earlier = self.model.decoder, state.text
        first = earlier[0].keys.shape[2] if earlier else 0
        # On a CPU, a dense gradient for a few rows would cost a tenth of whisper-tiny's step.
        x = functional.embedding(tokens, decoder.embed_tokens.weight, sparse=tokens.is_cpu)
        x = x + decoder.embed_positions.weight[first:][: tokens.shape[1]]
        state.text = []
        for index, layer in enumerate(decoder.layers):
            given = layer, x, state.audio[index], earlier[index] if earlier else None
            x, text, queries = self._checkpointed(self._decoder_layer, *given)
            state.text.append(text)
            if state.attention is not None:
                state.attention += [
                    queries[:, head] @ state.audio[index].keys[:, head].mT / queries.shape[3] ** 0.5
                    for head_layer, head in self.alignment_heads
                    if head_layer == index
                ]
        result: Tensor = decoder.layer_norm(x)
        return result

    def logits(self, decoded: Tensor) -> Tensor:
        return functional.linear(decoded, self.model.decoder.embed_tokens.weight)

    def _embed(self, features: Tensor) -> Tensor:
        encoder = self.model.encoder
        x = functional.gelu(encoder.conv2(functional.gelu(encoder.conv1(features))))
        embedded: Tensor = x.mT.contiguous() + encoder.embed_positions.weight[: x.shape[2]]
        return embedded

    def _checkpointed(self, function: Any, *arguments: Any) -> Any:
        return run_block(function, *arguments, recompute=self.recomputes and self.training)

    def _encoder_layer(self, layer: Any, x: Tensor) -> Tensor:
        attention, normed = layer.self_attn, layer.self_attn_layer_norm(x)
        queries = _split_heads(attention, attention.q_proj(normed))
        x = x + self._dropout(_attend(attention, queries, _keys_values(attention, normed)))
        return self._feed_forward(layer, x)

    def _decoder_layer(
        self, layer: Any, x: Tensor, audio: KeysValues, earlier: KeysValues | None
    ) -> tuple[Tensor, KeysValues, Tensor]:
        """The output, the keys and values of all tokens so far, and the queries to the audio."""
        attention, normed = layer.self_attn, layer.self_attn_layer_norm(x)
        text = _keys_values(attention, normed)
        if earlier:
            text = KeysValues(*(torch.cat(pair, 2) for pair in zip(earlier, text, strict=True)))
        queries = _split_heads(attention, attention.q_proj(normed))
        x = x + self._dropout(_attend(attention, queries, text, is_causal=not earlier))
        attention, normed = layer.encoder_attn, layer.encoder_attn_layer_norm(x)
        by_clip = attention.q_proj(normed).reshape(len(audio.keys), -1, x.shape[2])
        queries = _split_heads(attention, by_clip)
        x = x + self._dropout(_attend(attention, queries, audio)).reshape(x.shape)
        return self._feed_forward(layer, x), text, queries

    def _feed_forward(self, layer: Any, x: Tensor) -> Tensor:
        hidden = functional.gelu(layer.fc1(layer.final_layer_norm(x)))
        return x + self._dropout(layer.fc2(hidden))

    def _dropout(self, x: Tensor) -> Tensor:
        return functional.dropout(x, self.options.dropout, self.training)


def _split_heads(attention: Any, x: Tensor) -> Tensor:
    return torch.unflatten(x, 2, (attention.num_heads, -1)).transpose(1, 2)


def _keys_values(attention: Any, x: Tensor) -> KeysValues:
    return KeysValues(
        _split_heads(attention, attention.k_proj(x)), _split_heads(attention, attention.v_proj(x))
    )


def _audio_keys(layer: Any, encoded: Tensor) -> KeysValues:
    return _keys_values(layer.encoder_attn, encoded)


def _attend(attention: Any, queries: Tensor, source: KeysValues, is_causal: bool = False) -> Tensor:
    if queries.is_cpu and queries.dtype == torch.bfloat16:
        mixed = attend_by_products(queries, source, is_causal)
    else:
        mixed = functional.scaled_dot_product_attention(queries, *source, is_causal=is_causal)
    result: Tensor = attention.out_proj(mixed.transpose(1, 2).flatten(2))
    return result


def attend_by_products(queries: Tensor, source: KeysValues, is_causal: bool) -> Tensor:
    """On a CPU the fused kernel's backward pass gains little from bf16, and plain products do."""
    parts = queries * queries.shape[3] ** -0.5, *source
    groups = zip(*(part.flatten(0, 1).split(CACHED_HEADS) for part in parts), strict=True)
    mixed = []
    for scaled, keys, values in groups:
        scores = scaled @ keys.mT
        if is_causal:
            scores = scores + torch.full_like(scores[0], -torch.inf).triu(1)
        mixed.append(scores.softmax(2) @ values)
    return torch.cat(mixed).view(queries.shape)
