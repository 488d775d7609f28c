"""The default classifier: a small residual network over time, without batch norm."""

from torch import Tensor, nn
from torch.nn import functional

from earsmith.features.augment import Augmentation
from earsmith.features.masks import mean_over_time, valid_mask
from earsmith.features.mel import LogMel
from earsmith.models.architecture import Architecture, Workload
from earsmith.models.layers import DepthwiseConv, Dropout, StackedFrames, residual_stream
from earsmith.models.network import PooledNetwork
from earsmith.settings.loading import Tables
from earsmith.settings.recipe import Count, Probability, Width
from earsmith.settings.section import Section
from earsmith.text.vocabulary import Tokenizer

BINS, STRIDE, KERNEL = 40, 2, 9


class KeywordOptions(Section):
    width: Width = 64
    """How many channels each block has. Raise it for many labels, or lower it for a smaller
    model."""
    layers: Count = 5
    """How many residual blocks the network has. Each widens the stretch of audio that a frame sees,
    so raise it for longer phrases."""
    dropout: Probability = 0.1
    """The dropout rate before the last layer. Raise it against overfitting."""


class KeywordNet(PooledNetwork):
    def __init__(self, options: KeywordOptions, tokenizer: Tokenizer) -> None:
        super().__init__()
        width = options.width
        self.features = LogMel(BINS, window=512, hop=320, by_bin=False)
        self.stem = StackedFrames(BINS, width, STRIDE)
        self.blocks = nn.ModuleList(
            nn.Sequential(
                DepthwiseConv(width, KERNEL),
                nn.LayerNorm(width),
                nn.Linear(width, 2 * width),
                nn.SiLU(),
                nn.Linear(2 * width, width),
            )
            for _ in range(options.layers)
        )
        self.last = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 2 * width))
        self.dropout = Dropout(options.dropout)
        self.head = nn.Linear(2 * width, len(tokenizer))

    def forward(self, audio: Tensor, samples: Tensor, augmentation: Augmentation | None) -> Tensor:
        frames = self.features.frames(samples)
        x = residual_stream(self.stem(self.features(audio, samples, augmentation), frames))
        valid = valid_mask((frames - 1) // STRIDE + 1, x.shape[1], x.device)
        for block in self.blocks:
            x = x + block(x * valid[..., None])
        logits: Tensor = self.head(
            self.dropout(mean_over_time(functional.relu(self.last(x)), valid))
        )
        return logits


def keyword_defaults(workload: Workload) -> Tables:
    """What both classifiers train with."""
    return {
        "batch": {"seconds": workload.batch_seconds(256 if workload.gpus else 64, clips=64)},
        "optimizer": {"learning_rate": 8e-3, "weight_decay": 0.1},
        "schedule": {"warmup_steps": 150, "decay": 0.6},
        "augment": {
            "frequency_sway": 0.03,
            "colour_db": 4.0,
            "frequency_mask": 0.12,
            "time_masks": 1,
            "time_mask": 0.12,
            "shift_seconds": 0.1,
            "noise": 0.5 if workload.has_noise else 0.0,
        },
    }


ARCHITECTURE = Architecture(KeywordOptions, keyword_defaults, KeywordNet, family="classifier")
