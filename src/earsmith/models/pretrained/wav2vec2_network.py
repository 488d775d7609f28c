"""The wav2vec2 family under a CTC head: wav2vec2, XLSR-53, XLS-R, MMS, HuBERT and WavLM."""

import json
from typing import Any

import torch
from torch import Tensor, nn

from earsmith.errors import require_extra
from earsmith.features import devices
from earsmith.features.augment import Augmentation
from earsmith.features.masks import standardise, valid_mask
from earsmith.models.layers import Dropout, ctc_head, residual_stream
from earsmith.models.packing import Packing
from earsmith.models.pretrained import wav2vec2_forward
from earsmith.models.pretrained.checkpoint import build_config
from earsmith.models.pretrained.encoder import EncoderOptions, PretrainedEncoder
from earsmith.models.pretrained.linear import use_fast_linears
from earsmith.text.vocabulary import Tokenizer


class Wav2Vec2Options(EncoderOptions):
    normalise_audio: bool = True
    """Whether each clip's samples are standardised, as in the model's pretraining. earsmith fills
    it in, so leave it alone."""
    freeze_features: bool = True
    """Do not train the convolutions that turn the waveform into frames. Leave it on, unless the
    audio is very unlike what the model was pretrained on."""
    adapter: str | None = None
    """For MMS, the language adapter to start from, such as `fas`. The default is the corpus's
    language. If MMS lacks that, name a related one."""


class Wav2Vec2(PretrainedEncoder):
    options: Wav2Vec2Options
    adapter_source: str | None = None
    """The name of MMS as published, from which any language's adapter can be loaded."""

    def __init__(self, options: Wav2Vec2Options, tokenizer: Tokenizer) -> None:
        super().__init__(options)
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
        config.num_hidden_layers = options.kept_layers(config.num_hidden_layers)
        self.model = AutoModelForCTC.from_config(
            config, dtype=torch.float32, trust_remote_code=False
        )
        self.model.lm_head = ctc_head(config.hidden_size, len(tokenizer))
        for module in list(self.model.modules()):
            for name, child in module.named_children():
                if isinstance(child, nn.Dropout):
                    setattr(module, name, Dropout(child.p))
        use_fast_linears(self.model)
        self.frame_samples, self.least_samples = 1, 1
        for kernel, stride in zip(config.conv_kernel, config.conv_stride, strict=True):
            self.least_samples += (kernel - 1) * self.frame_samples
            self.frame_samples *= stride
        self._norm_first: bool = config.do_stable_layer_norm
        self.train()

    @property
    def layers(self) -> list[Any]:
        return list(self.model.base_model.encoder.layers)

    @property
    def output_layers(self) -> list[nn.Module]:
        return [self.model.lm_head]

    @property
    def tuned_layers(self) -> list[nn.Module]:
        layers, last_norm = super().tuned_layers, self.model.base_model.encoder.layer_norm
        return [*layers, last_norm] if layers and self._norm_first else layers

    def frames(self, samples: Tensor) -> Tensor:
        return (samples - self.least_samples) // self.frame_samples + 1

    def shard_blocks(self) -> list[nn.Module]:
        """WavLM's first layer also holds the bias that `positions` reads."""
        return [layer for layer in self.layers if not hasattr(layer.attention, "rel_attn_embed")]

    def at_step(self, step: int) -> None:
        super().at_step(step)
        if self.options.freeze_features:
            self.model.base_model.feature_extractor.requires_grad_(False)

    def embed(
        self, audio: Tensor, samples: Tensor, augmentation: Augmentation | None
    ) -> tuple[Tensor, Packing]:
        base, frames = self.model.base_model, self.frames(samples)
        if self.options.normalise_audio:
            valid = valid_mask(samples, audio.shape[1], audio.device)
            audio = standardise(audio[..., None], valid, 1e-7)[..., 0]
        features = wav2vec2_forward.encode_audio(base.feature_extractor.conv_layers, audio, samples)
        projected = base.feature_projection(features)
        x = projected[0] if isinstance(projected, tuple) else projected
        count = x.shape[1]
        if augmentation:
            hidden = augmentation.time_mask(devices.send(frames, x.device), count)
            x = torch.where(hidden[..., None], base.masked_spec_embed.to(x.dtype), x)
        packing, encoder = Packing(frames, count, x.device), base.encoder
        x = packing.pack(wav2vec2_forward.add_positions(encoder, x * packing.valid[..., None]))
        x = residual_stream(x)
        return encoder.dropout(x if self._norm_first else encoder.layer_norm(x)), packing

    def positions(self, count: int, device: torch.device) -> Tensor | None:
        """WavLM's bias."""
        first = self.layers[0].attention
        return first.compute_bias(count, count) if hasattr(first, "compute_bias") else None

    def transform(self, layer: Any, x: Tensor, packing: Packing, positions: Any) -> Tensor:
        return wav2vec2_forward.transform(layer, x, packing, positions, self._norm_first)

    def output(self, x: Tensor) -> Tensor:
        last_norm = self.model.base_model.encoder.layer_norm
        result: Tensor = self.model.lm_head(last_norm(x) if self._norm_first else x)
        return result
