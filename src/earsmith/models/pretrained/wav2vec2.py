"""The wav2vec2 family of Transformers: wav2vec2, XLSR-53, XLS-R, HuBERT and WavLM.

The modules and the weights' names are Transformers' own. The forward pass is ours
(`wav2vec2_forward.py`), and its masks and layerdrop follow the seed.
"""

import json
import unicodedata
from typing import Any

import torch
from pydantic import NonNegativeInt
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from earsmith.console import note
from earsmith.errors import UserError, require_extra
from earsmith.features.augment import Augmentation
from earsmith.features.masks import standardise, valid_mask
from earsmith.models.architecture import Architecture, Workload
from earsmith.models.layers import Dropout, ctc_head
from earsmith.models.network import Network
from earsmith.models.packing import Packing
from earsmith.models.pretrained import wav2vec2_forward
from earsmith.models.pretrained.checkpoint import (
    build_config,
    normalises_audio,
    read_checkpoint,
    read_config,
)
from earsmith.models.registry import PRETRAINED
from earsmith.models.transfer import transfer
from earsmith.settings.loading import Tables
from earsmith.settings.recipe import Probability
from earsmith.settings.section import Section
from earsmith.text.vocabulary import Tokenizer, Vocabulary

HEAD = ("model.lm_head.weight", "model.lm_head.bias")
# A new letter starts as the letter that it is written on, but this much less likely.
_NEW_LETTER_PENALTY = 2.0


class Wav2Vec2Options(Section):
    config: str = "{}"
    """The model's config.json, filled in from the model that is named."""
    normalise_audio: bool = True
    """Standardise each clip's samples. It is filled in from the model that is named."""
    freeze_features: bool = True
    """Keep the convolutional feature encoder as it is."""
    frozen_layers: NonNegativeInt = 0
    """Keep this many of the lowest Transformer layers as they are, and all below them."""
    head_only_steps: NonNegativeInt = 0
    """Train only the head for this many steps."""
    dropout: Probability = 0.05
    """Dropout on the output of each attention and feed-forward module."""
    layerdrop: Probability = 0.05
    """The chance that a step skips a layer."""
    gradient_checkpointing: bool = False
    """Recompute each layer in the backward pass, to save memory."""


class Wav2Vec2(Network):
    def __init__(self, options: Wav2Vec2Options, tokenizer: Tokenizer) -> None:
        super().__init__()
        require_extra("transformers", "pretrained", "A pretrained model")
        from transformers import AutoModelForCTC

        unused = ("attention_dropout", "activation_dropout", "feat_proj_dropout", "final_dropout")
        config = build_config(
            json.loads(options.config),
            len(tokenizer),
            hidden_dropout=options.dropout,
            pad_token_id=0,
            **dict.fromkeys(unused, 0.0),
        )
        self.options = options
        self.model: Any = AutoModelForCTC.from_config(
            config, dtype=torch.float32, trust_remote_code=False
        )
        self.model.lm_head = ctc_head(config.hidden_size, len(tokenizer))
        for module in list(self.model.modules()):
            for name, child in module.named_children():
                if isinstance(child, nn.Dropout):
                    setattr(module, name, Dropout(child.p))
        self.frame_samples, self.least_samples = 1, 1
        for kernel, stride in zip(config.conv_kernel, config.conv_stride, strict=True):
            self.least_samples += (kernel - 1) * self.frame_samples
            self.frame_samples *= stride
        self._transform = wav2vec2_forward.transform
        self.train()

    def compile_layers(self) -> None:
        self._transform = torch.compile(wav2vec2_forward.transform, dynamic=True)

    def frames(self, samples: Tensor) -> Tensor:
        return (samples - self.least_samples) // self.frame_samples + 1

    def at_step(self, step: int) -> None:
        options, base = self.options, self.model.base_model
        if options.frozen_layers or step <= options.head_only_steps:
            trained = [*base.encoder.layers[options.frozen_layers :]] * (
                step > options.head_only_steps
            )
            if (
                trained and self.model.config.do_stable_layer_norm
            ):  # In those models, it comes last.
                trained.append(base.encoder.layer_norm)
            base.requires_grad_(False)
            for module in trained:
                module.requires_grad_(True)
        else:
            base.requires_grad_(True)
            base.feature_extractor.requires_grad_(not options.freeze_features)

    def forward(self, audio: Tensor, samples: Tensor, augmentation: Augmentation | None) -> Tensor:
        base, options, frames = self.model.base_model, self.options, self.frames(samples)
        encoder, norm_first = base.encoder, self.model.config.do_stable_layer_norm
        if options.normalise_audio:
            valid = valid_mask(samples, audio.shape[1], audio.device)
            audio = standardise(audio[..., None], valid, 1e-7)[..., 0]
        features = wav2vec2_forward.encode_audio(base.feature_extractor.conv_layers, audio, samples)
        projected = base.feature_projection(features)
        x = projected[0] if isinstance(projected, tuple) else projected
        count = x.shape[1]
        if augmentation:
            hidden = augmentation.time_mask(frames.to(x.device, non_blocking=True), count)
            x = torch.where(hidden[..., None], base.masked_spec_embed.to(x.dtype), x)
        packing, first = Packing(frames, count, x.device), encoder.layers[0].attention
        x = packing.pack(wav2vec2_forward.add_positions(encoder, x * packing.valid[..., None]))
        x = encoder.dropout(x if norm_first else encoder.layer_norm(x))
        bias = first.compute_bias(count, count) if hasattr(first, "compute_bias") else None
        for index, layer in enumerate(encoder.layers):
            if augmentation and augmentation.drops_layer(index, options.layerdrop):
                continue
            given = (layer, x, packing, bias, norm_first)
            if options.gradient_checkpointing and self.training:
                x = checkpoint(self._transform, *given, use_reentrant=False)
            else:
                x = self._transform(*given)
        return packing.unpack(self.model.lm_head(encoder.layer_norm(x) if norm_first else x))


def options_of(name: str) -> Tables:
    return {"config": json.dumps(read_config(name)), "normalise_audio": normalises_audio(name)}


def load_as_published(name: str) -> tuple[Network, Vocabulary]:
    """A fine-tuned model with its own head, the blank's row moved to the front."""
    published = read_checkpoint(name)
    if published.tokens is None:
        raise UserError(
            f"{name} has no trained head and vocabulary, so it cannot transcribe. "
            f"Fine-tune it first: earsmith train DATA -o RUN --model {name}"
        )
    rows = sorted(range(len(published.tokens)), key=lambda row: row != published.blank)
    vocabulary = Vocabulary("characters", ("", *(published.tokens[row] for row in rows[1:])))
    with torch.device("meta"):
        network = Wav2Vec2(Wav2Vec2Options(**options_of(name)), vocabulary)
    weights = {f"model.{key}": tensor for key, tensor in published.weights.items()}
    network.load_state_dict(weights | {key: weights[key][rows] for key in HEAD}, assign=True)
    return network, vocabulary


def _initialise(network: nn.Module, name: str, tokenizer: Tokenizer) -> None:
    note(f"Loading {name}")
    published = read_checkpoint(name)
    weights = {f"model.{key}": tensor for key, tensor in published.weights.items()}
    known = {token: row for row, token in enumerate(published.tokens or ()) if token}
    rows: dict[str, int] = {"": published.blank} if known else {}
    for token in tokenizer.tokens[1:]:
        base_letter = "s" if token == "ß" else unicodedata.normalize("NFD", token)[0].lower()
        if token in known or (len(token) == 1 and base_letter in known):
            rows[token] = known.get(token, known.get(base_letter, 0))
    for key in HEAD:
        weights[key] = weights[key][list(rows.values())]
    is_new = torch.tensor([bool(token) and token not in known for token in rows])
    weights[HEAD[1]] -= _NEW_LETTER_PENALTY * is_new
    transfer(network, weights, HEAD, list(rows), tokenizer.tokens, name)
    if known:
        note(f"Its head knows {len(rows) - int(is_new.sum())} of the {len(tokenizer)} outputs.")


def _fetch(name: str) -> None:
    normalises_audio(name)
    read_checkpoint(name)


def _defaults(workload: Workload) -> Tables:
    options = {} if workload.name == PRETRAINED else options_of(workload.name)
    is_large = json.loads(options.get("config", "{}")).get("hidden_size", 0) >= 1024
    batch = workload.batch_seconds(
        200 if workload.gpus else 60, clips=3, parameters=3e8 if is_large else 1e8
    )
    return {
        "model": {**options, "gradient_checkpointing": is_large and workload.gpus > 0},
        "batch": {"seconds": batch},
        "optimizer": {
            "learning_rate": 3e-4 if is_large and batch >= 100 else 1e-4,
            "weight_decay": 0.0,
        },
        "schedule": {"warmup_steps": 500, "decay": 0.5},
        "augment": {
            "time_masks": 4,
            "time_mask": 0.06,
            "frequency_masks": 0,
            "frequency_warp": 0.0,
            "time_warp": 0.0,
        },
        "evaluation": {"average": 3},
    }


ARCHITECTURE = Architecture(
    Wav2Vec2Options,
    _defaults,
    Wav2Vec2,
    family="ctc",
    head=HEAD,
    initialise=_initialise,
    load_as_published=load_as_published,
    fetch=_fetch,
)
