"""Decoding a classifier's one frame of scores into its label."""

from collections.abc import Iterable, Sequence

import numpy as np

from earsmith.audio.chunks import chunks_of
from earsmith.families.hypothesis import Hypothesis
from earsmith.families.logits.recogniser import LogitsRecogniser, Scores
from earsmith.families.recogniser import CUT_SAMPLES, Audio
from earsmith.scoring.metric import Metric
from earsmith.store.reader import Clips

UNKNOWN_LABEL_DISAGREEMENT = 1_000.0


class ClassifierRecogniser(LogitsRecogniser):
    def decode(self, scores: Scores, samples: int) -> Hypothesis:
        label = int(scores[0].argmax())
        return Hypothesis(self.info.tokenizer.decode([label]), float(np.exp(scores[0, label])))

    def recognise_long(self, blocks: Iterable[Audio]) -> Hypothesis:
        return self.decode(self.long_scores(blocks), 0)

    def long_scores(self, blocks: Iterable[Audio]) -> Scores:
        """The mean over the recording's chunks. Digital silence favours no label."""
        labels = len(self.info.tokenizer)
        uniform = np.full(labels, -np.log(labels), np.float32)
        chunk_scores = [
            uniform if audio is None else self.backend.scores([audio])[0][0]
            for audio, _ in chunks_of(blocks, CUT_SAMPLES, self.info.usual_seconds)
        ]
        mean: Scores = np.mean(chunk_scores, axis=0, keepdims=True)
        return mean

    def disagreement(self, scores: Scores, reference: str) -> float:
        try:
            (label,) = self.info.tokenizer.encode(reference)
        except KeyError:
            return UNKNOWN_LABEL_DISAGREEMENT
        return max(-float(scores[0, label]), 0.0)

    def references(self, clips: Clips) -> list[str]:
        """Labels are compared as the corpus spells them."""
        return list(clips.column("text").to_pylist())

    def score(self, clips: Clips, references: Sequence[str], hypotheses: Sequence[str]) -> Metric:
        return self.info.family.metric(references, hypotheses, self.info.normaliser.language)
