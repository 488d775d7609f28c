"""A whole family in one file: a model that writes each character of a sentence in its own slot.

It has no frames and no blank, its targets keep their case and punctuation, and it joins clips in
threes. Nothing in earsmith knows of it: a test names it as `--model third_family:Speller`.
"""

import numpy as np
import pyarrow.compute as pc
import torch
from torch import nn
from torch.nn import functional

from earsmith import LogMel
from earsmith.families.family import Family
from earsmith.families.hypothesis import Hypothesis
from earsmith.families.model import Learnable, Loss, SpeechModel, pad_clips
from earsmith.families.recogniser import Recogniser
from earsmith.features.masks import valid_mask
from earsmith.planning.epoch import Grouping
from earsmith.text.vocabulary import characters_of

END = 0


class SpellerFamily(Family):
    name = "speller"

    def targets(self, clips, settings):
        return clips.column("raw_text")

    def build_tokenizer(self, targets, settings, inherited):
        return characters_of(targets)


class Speller(SpeechModel):
    family = SpellerFamily()
    figure_names = ("correct",)
    least_samples = 400

    def __init__(self, tokenizer, slots=48):
        super().__init__(tokenizer)
        self.slots, self.features = slots, LogMel(bins=24)
        self.encoder = nn.Sequential(nn.Linear(24, 128), nn.ReLU())
        self.norm, self.head = nn.LayerNorm(128), nn.Linear(128, slots * len(tokenizer))

    def forward(self, audio, samples):
        """(clips, slots, characters) logits."""
        encoded = self.encoder(self.features(audio, samples, None))
        valid = valid_mask(self.features.frames(samples), encoded.shape[1], audio.device)
        pooled = (encoded * valid[..., None]).amax(1)
        return self.head(self.norm(pooled)).unflatten(1, (self.slots, -1))

    def loss(self, batch):
        wanted = torch.tensor([ids + [END] * (self.slots - len(ids)) for ids in batch.targets])
        logits = self(batch.audio, batch.samples)
        return Loss(
            per_example=functional.cross_entropy(logits.mT, wanted, reduction="none").sum(1),
            weight=wanted.numel(),
            figures={"correct": (logits.argmax(2) == wanted).sum()},
        )

    def can_learn(self, samples, targets):
        lengths = pc.utf8_length(targets).to_numpy()
        return Learnable(
            fits=lengths <= self.slots,
            joinable=3 * lengths <= self.slots,
            reason="too-wordy",
            explain=lambda clip: f"{lengths[clip]} characters for {self.slots} slots",
        )

    def join_clips(self, samples, seed, chance):
        joined = np.random.default_rng(seed).permutation(np.flatnonzero(chance))
        groups = [joined[start : start + 3] for start in range(0, len(joined), 3)]
        groups += list(np.flatnonzero(chance == 0)[:, None])
        return Grouping(np.concatenate(groups), np.array(list(map(len, groups))))

    def recogniser(self, info):
        return SpellerRecogniser(info, self)


class SpellerRecogniser(Recogniser):
    def __init__(self, info, model):
        super().__init__(info)
        self.model = model

    @torch.no_grad()
    def recognise_short(self, clips):
        least = self.model.least_samples
        samples = torch.tensor([max(len(clip), least) for clip in clips])
        logits = self.model(pad_clips(clips, self.model.device, least), samples)
        confidences, ids = logits.softmax(2).max(2)
        return [
            Hypothesis(self.info.tokenizer.decode(clip.tolist()), float(confidence.min()))
            for clip, confidence in zip(ids, confidences, strict=True)
        ]
