"""The classifier of Kubeflow Trainer's speech example, with a logarithm, positions and masks."""

from pydantic import model_validator
from torch import Tensor, nn

from earsmith.features.augment import Augmentation
from earsmith.features.masks import mean_over_time, valid_mask
from earsmith.features.mel import LogMel
from earsmith.models.architecture import Architecture, Workload
from earsmith.models.keywords import keyword_defaults
from earsmith.models.layers import (
    Dropout,
    SelfAttention,
    feed_forward,
    residual_stream,
    rotary_angles,
)
from earsmith.models.network import PooledNetwork
from earsmith.settings.loading import Tables
from earsmith.settings.recipe import Count, Probability, Width
from earsmith.settings.section import Section
from earsmith.text.vocabulary import Tokenizer

BINS, HOP, HEADS = 128, 200, 4


class AudioTransformerOptions(Section):
    width: Width = 128
    """How many channels each layer has, shared among four attention heads. It must be a multiple of
    8. Raise it for a larger corpus."""
    layers: Count = 2
    """How many Transformer layers the network has. Raise it for a larger corpus."""
    dropout: Probability = 0.0
    """The dropout rate after each attention and feed-forward module. Raise it against
    overfitting."""

    @model_validator(mode="after")
    def _fits(self) -> "AudioTransformerOptions":
        if self.width % (2 * HEADS):
            raise ValueError(f"width must be a multiple of {2 * HEADS}")
        return self


class _Layer(nn.Module):
    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.norm, self.attention = nn.LayerNorm(width), SelfAttention(width, HEADS)
        self.feed_forward, self.dropout = feed_forward(width, 2 * width), Dropout(dropout)

    def forward(self, x: Tensor, valid: Tensor, angles: tuple[Tensor, Tensor]) -> Tensor:
        x = x + self.dropout(self.attention(self.norm(x), valid[:, None], angles))
        result: Tensor = x + self.dropout(self.feed_forward(x))
        return result


class AudioTransformer(PooledNetwork):
    def __init__(self, options: AudioTransformerOptions, tokenizer: Tokenizer) -> None:
        super().__init__()
        width = options.width
        self.features = LogMel(BINS, hop=HOP, by_bin=False)
        self.projection = nn.Linear(BINS, width)
        self.layers = nn.ModuleList(_Layer(width, options.dropout) for _ in range(options.layers))
        self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, len(tokenizer))

    def forward(self, audio: Tensor, samples: Tensor, augmentation: Augmentation | None) -> Tensor:
        x = residual_stream(self.projection(self.features(audio, samples, augmentation)))
        valid = valid_mask(self.features.frames(samples), x.shape[1], x.device)
        angles = rotary_angles(x.shape[1], x.shape[2] // HEADS, x.device)
        for layer in self.layers:
            x = layer(x, valid, angles)
        logits: Tensor = self.head(mean_over_time(self.norm(x), valid))
        return logits


def _defaults(workload: Workload) -> Tables:
    defaults = keyword_defaults(workload)
    defaults["optimizer"]["learning_rate"] = 3e-3
    defaults["batch"]["seconds"] = workload.batch_seconds(256 if workload.gpus else 32, clips=32)
    defaults["augment"] |= {"frequency_masks": 0, "time_masks": 0}
    return defaults


ARCHITECTURE = Architecture(
    AudioTransformerOptions, _defaults, AudioTransformer, family="classifier"
)
