"""Mozilla's DeepSpeech 0.9: three dense layers, a forward LSTM, and two more dense layers."""

from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from earsmith.features import devices
from earsmith.features.augment import Augmentation
from earsmith.features.masks import stacked
from earsmith.features.mfcc import Mfcc
from earsmith.models.architecture import Architecture, Workload
from earsmith.models.layers import Dropout, ctc_head
from earsmith.models.network import Network
from earsmith.settings.loading import Tables
from earsmith.settings.recipe import Probability, Width
from earsmith.settings.section import Section
from earsmith.text.vocabulary import Tokenizer

COEFFICIENTS, CONTEXT_FRAMES, CLIP = 26, 9, 20.0


class DeepSpeechOptions(Section):
    width: Width = 2048
    """How many units each hidden layer has. Lower it for a small corpus or a CPU."""
    dropout: Probability = 0.05
    """The dropout rate after each dense hidden layer. Raise it against overfitting."""


class DeepSpeech(Network):
    frame_samples, perturbs_speed, takes_filler = 320, True, True

    def __init__(self, options: DeepSpeechOptions, tokenizer: Tokenizer) -> None:
        super().__init__()
        width = options.width

        def dense(inputs: int) -> nn.Sequential:
            linear = nn.Linear(inputs, width)
            nn.init.xavier_uniform_(linear.weight)
            return nn.Sequential(linear, nn.Hardtanh(0, CLIP), Dropout(options.dropout))

        self.features = Mfcc(COEFFICIENTS, bins=40, window=512, hop=self.frame_samples)
        inputs = COEFFICIENTS * (2 * CONTEXT_FRAMES + 1)
        self.before = nn.Sequential(dense(inputs), dense(width), dense(width))
        # The fused LSTM has two biases or none. A constant input gives it the original's one.
        self.lstm = nn.LSTM(width + 1, width, bias=False, batch_first=True)
        self.after = dense(width)
        self.head = ctc_head(width, len(tokenizer))

    def frames(self, samples: Tensor) -> Tensor:
        return self.features.frames(samples)

    def forward(self, audio: Tensor, samples: Tensor, augmentation: Augmentation | None) -> Tensor:
        features = self.features(audio, samples, augmentation)
        padded = functional.pad(features, (0, 0, CONTEXT_FRAMES, CONTEXT_FRAMES))
        x = self.before(stacked(padded, 2 * CONTEXT_FRAMES + 1, 1))
        logits: Tensor = self.head(self.after(self._recur(functional.pad(x, (0, 1), value=1.0))))
        return logits

    def _recur(self, x: Tensor) -> Tensor:
        """The LSTM runs forwards only, so padding comes after all of a clip's own frames."""
        if not devices.is_gpu(x.device):
            return cast(Tensor, self.lstm(x)[0])
        # Autocast runs cuDNN's LSTM in fp16 even under bf16, where no loss scale keeps its
        # gradients from underflowing.
        with torch.autocast(x.device.type, enabled=False):
            return cast(Tensor, self.lstm(x.float())[0])


def _defaults(workload: Workload) -> Tables:
    is_tiny = workload.name.endswith("tiny")
    return {
        "model": {"width": 192} if is_tiny else {},
        "batch": {"seconds": workload.batch_seconds(60 if is_tiny else 600, clips=8)},
        "optimizer": {"learning_rate": 3e-3 if is_tiny else 2e-4, "betas": (0.9, 0.999)},
        "schedule": {"warmup_steps": 100 if is_tiny else 1_000},
        "augment": {"frequency_masks": 0},
    }


ARCHITECTURE = Architecture(DeepSpeechOptions, _defaults, DeepSpeech, family="ctc")
