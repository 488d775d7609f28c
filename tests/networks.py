"""A network of a user's own, with faults that the variable FAULT turns on: `kind:step:rank`.

The release imports this module too, so it uses only the public interface.
"""

import os
import signal
import time
from pathlib import Path

import torch
from torch import nn

import earsmith


class Plain(earsmith.Network):
    frame_samples, perturbs_speed = 160, True

    def __init__(self, outputs, width=16):
        super().__init__()
        self.features = earsmith.LogMel(bins=24)
        # A bias before batch norm has no true gradient. Adam would move it by rounding alone, and
        # runs that should agree would drift apart.
        self.inward, self.norm = nn.Linear(24, width, bias=False), nn.BatchNorm1d(width)
        self.head = nn.Linear(width, outputs)
        self.step = 0

    def frames(self, samples):
        return self.features.frames(samples)

    def at_step(self, step):
        self.step = step

    def forward(self, audio, samples, augmentation):
        x = self.inward(self.features(audio, samples, augmentation))
        x = self.disturb(x) if self.training else x
        return self.head(self.norm(x.transpose(1, 2)).transpose(1, 2))

    def disturb(self, x):
        kind, step, rank = os.environ.get("FAULT", "none:0:0").split(":")
        own = torch.distributed.get_rank() if torch.distributed.is_initialized() else 0
        if (pids := os.environ.get("PIDS")) and not Path(pids, str(own)).exists():
            Path(pids, str(own)).write_text(str(os.getpid()))
        if kind == "nans" and self.step >= int(step):
            return x * torch.nan
        if kind == "full" and self.step >= int(step) and len(x) > int(rank):
            x.register_hook(lambda _: torch.empty(1 << 60))  # Half way through the backward pass.
        if (self.step, own) != (int(step), int(rank)):
            return x
        if kind == "once" and not Path(pids, "died").exists():
            Path(pids, "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        if kind == "tight" and len(x) > 1:
            x.register_hook(lambda _: torch.empty(1 << 60))
        if kind == "crash":
            raise ZeroDivisionError("a planted fault")
        if kind == "hang":
            time.sleep(1000)
        if kind == "freeze":
            os.kill(os.getpid(), signal.SIGSTOP)
        return x * torch.nan if kind == "nan" else x


class Unnormed(Plain):
    def __init__(self, outputs, width=16):
        super().__init__(outputs, width)
        self.norm = nn.Identity()


class LayerNormed(Plain):
    def __init__(self, outputs):
        super().__init__(outputs)
        self.norm = _ChannelNorm()


class _ChannelNorm(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = nn.LayerNorm(16)

    def forward(self, x):
        return self.inner(x.mT).mT


class BuiltForInference(Plain):
    def __init__(self, outputs):
        super().__init__(outputs)
        self.eval()


class Unexportable(Unnormed):
    """Its padding changes its answer."""

    def forward(self, audio, samples, augmentation):
        return super().forward(audio, samples, augmentation).cumsum(1).flip(1)


class Slow(Unnormed):
    """Its evaluation takes a second a batch."""

    def forward(self, audio, samples, augmentation):
        if not self.training and (pids := os.environ.get("PIDS")):
            Path(pids, "evaluating").touch()
            time.sleep(1)
        return super().forward(audio, samples, augmentation)


def tiny_pretrained(folder, kind="wav2vec2", norm="group", letters=None):
    """Save a random Transformers model; with `letters`, one with a head whose blank comes last."""
    import json

    import transformers

    tokens = [*(letters or ""), "|", "[UNK]", "[PAD]"]
    config = transformers.AutoConfig.for_model(
        kind,
        hidden_size=64,
        intermediate_size=128,
        num_hidden_layers=3,
        num_attention_heads=2,
        conv_dim=[32, 32, 32],
        conv_kernel=[40, 8, 4],
        conv_stride=[20, 4, 4],
        num_conv_pos_embeddings=16,
        num_conv_pos_embedding_groups=2,
        feat_extract_norm=norm,
        do_stable_layer_norm=norm == "layer",
        vocab_size=len(tokens),
        pad_token_id=len(tokens) - 1,
    )
    torch.manual_seed(0)
    model = (transformers.AutoModelForCTC if letters else transformers.AutoModel).from_config(
        config
    )
    model.save_pretrained(folder)
    if letters:
        (folder / "vocab.json").write_text(
            json.dumps({token: at for at, token in enumerate(tokens)})
        )
    return model.eval()
