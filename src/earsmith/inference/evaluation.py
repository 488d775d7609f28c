"""Hearing every clip of a split, and summing up."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from earsmith.audio.decode import SAMPLE_RATE
from earsmith.inference.listener import Listener
from earsmith.inference.references import cleaner, normaliser_for, references
from earsmith.inference.scoring import BATCH_SECONDS, scored
from earsmith.machine.cores import usable_cores
from earsmith.scoring import explain
from earsmith.scoring.classes import score_classes
from earsmith.scoring.rates import ErrorCounts, count_errors, headline_metric
from earsmith.store.reader import Clips
from earsmith.threads import ordered_map

GROUPS = ("speaker", "accent", "gender", "age")


@dataclass(frozen=True)
class Evaluation:
    listener: Listener
    clips: Clips
    said: list[str]
    heard: list[str]

    @classmethod
    def of(
        cls, listener: Listener, clips: Clips, batch_seconds: float = BATCH_SECONDS
    ) -> "Evaluation":
        backend = listener.backend
        scores, clean = scored(backend, clips, batch_seconds, "Scoring"), cleaner(backend, clips)
        texts = dict(ordered_map(lambda s: (s[0], listener.text(s[1])), scores, usable_cores()))
        heard = [clean(texts[row]) for row in range(len(clips))]
        return cls(listener, clips, references(backend, clips), heard)

    @property
    def classifies(self) -> bool:
        return self.listener.backend.vocabulary.kind == "labels"

    @cached_property
    def counts(self) -> list[ErrorCounts]:
        return list(map(count_errors, self.said, self.heard))

    def summary(self) -> dict[str, Any]:
        groups = {name: self.clips.column(name).to_pylist() for name in GROUPS}
        speakers, rates = groups["speaker"], ("accuracy",) if self.classifies else ("wer", "cer")
        return {
            **(self._classes(speakers) if self.classifies else self._rates(speakers)),
            "resampled": explain.resampled_unit(speakers),
            **{f"by_{name}": explain.by_group(self.counts, groups[name], rates) for name in GROUPS},
        }

    def rows(self) -> Iterator[dict[str, Any]]:
        """Each clip's result."""
        for row, (said, heard) in enumerate(zip(self.said, self.heard, strict=True)):
            counts, kinds = self.counts[row], explain.kinds_of(_word_edits(said, heard))
            rates = {"words": counts.words, **kinds, "wer": counts.wer, "cer": counts.cer}
            yield {
                "path": self.clips.name(row),
                "speaker": self.clips.cell("speaker", row),
                "seconds": int(self.clips.samples[row]) / SAMPLE_RATE,
                **({"correct": int(said == heard)} if self.classifies else rates),
                "said": said,
                "heard": heard,
            }

    def _classes(self, speakers: list[str]) -> dict[str, Any]:
        pairs = list(zip(self.said, self.heard, strict=True))
        right = [said == heard for said, heard in pairs]
        return {
            **score_classes(Counter(pairs), self.listener.backend.vocabulary.tokens),
            "accuracy_interval": explain.interval(right, [1] * len(right), speakers),
        }

    def _rates(self, speakers: list[str]) -> dict[str, Any]:
        total = sum(self.counts, ErrorCounts())
        language = normaliser_for(self.listener.backend, self.clips).language
        headline = headline_metric(total, language)
        # The kinds of error add up to the errors of the headline figure.
        split = _word_edits if headline == "wer" else explain.edits
        errors = [
            error for pair in zip(self.said, self.heard, strict=True) for error in split(*pair)
        ]

        def interval(part: str, whole: str) -> list[float]:
            columns = ([getattr(one, name) for one in self.counts] for name in (part, whole))
            return explain.interval(next(columns), next(columns), speakers)

        sizes = ("words", "word_errors", "characters", "character_errors")
        return {
            "clips": total.clips,
            "wer": total.wer,
            "cer": total.cer,
            "headline": headline,
            **{name: getattr(total, name) for name in sizes},
            **explain.kinds_of(errors),
            "wer_interval": interval("word_errors", "words"),
            "cer_interval": interval("character_errors", "characters"),
            "confusions": explain.commonest(errors),
        }


def _word_edits(said: str, heard: str) -> list[tuple[str, str, str]]:
    return explain.edits(said.split(), heard.split())
