"""Beam search for one recogniser and one language model."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from earsmith.decoding.alignment import align
from earsmith.decoding.beam import Search, search
from earsmith.decoding.lexicon import (
    Lexicon,
    Spelling,
    build_lexicon,
    hot_words,
    spelling_of,
    spellings,
)
from earsmith.decoding.lm_cache import open_lm
from earsmith.decoding.ngrams import NgramModel, uniform_model
from earsmith.decoding.weights import BEAM_WIDTH, HOT_BONUS, LmWeights
from earsmith.text.normalise import Normaliser
from earsmith.text.vocabulary import BLANK, Vocabulary

# Other tools give <unk> no probability at all, which would forbid every word that they lack.
LEAST_UNKNOWN_LOG10 = -8.0
# Wider margins, and a beam of 256, gave no fewer errors on dev and took 30 times as long.
MARGIN, PREFIX_SLACK, OUTPUTS_TRIED = 5.5, 3.0, 16


@dataclass(frozen=True)
class BeamDecoder:
    """Safe in threads, which then use a core each."""

    vocabulary: Vocabulary
    model: NgramModel
    lexicon: Lexicon
    weights: LmWeights
    width: int = BEAM_WIDTH
    hot_bonus: float = 0.0
    margin: float = MARGIN
    """How far behind the best an output may be, before the weights widen it."""

    @classmethod
    def open(
        cls,
        lm: Path | None,
        vocabulary: Vocabulary,
        normaliser: Normaliser,
        hotwords: Sequence[str] = (),
    ) -> "BeamDecoder":
        model = open_lm(lm) if lm else uniform_model()
        ids = spellings(model, vocabulary, normaliser, str(lm))
        lexicon = build_lexicon(ids, hot_words(hotwords, vocabulary, normaliser), model)
        weights = LmWeights() if lm else LmWeights(0.0, 0.0)
        return cls(vocabulary, model, lexicon, weights, hot_bonus=HOT_BONUS * bool(hotwords))

    def outputs(self, scores: NDArray[np.float32], *, may_break: bool = False) -> NDArray[np.int32]:
        weights = self.weights
        margin = self.margin + 2 * weights.lm_weight
        how = Search(
            scale=weights.lm_weight * math.log(10),
            word_bonus=float(weights.word_bonus),
            letter_log10=float(weights.unknown_letter),
            hot_bonus=float(self.hot_bonus),
            least_unknown_log10=LEAST_UNKNOWN_LOG10,
            width=self.width,
            outputs_tried=OUTPUTS_TRIED,
            output_margin=margin + abs(self.hot_bonus) / 2,
            prefix_margin=margin + PREFIX_SLACK + abs(self.hot_bonus),
            may_break=may_break,
        )
        return search(self._prepared(scores), self._spelling, self.lexicon, self.model.tree, how)

    def text(self, scores: NDArray[np.float32]) -> str:
        return self.vocabulary.decode(self.outputs(scores).tolist())

    def path(self, scores: NDArray[np.float32], *, may_break: bool = False) -> NDArray[np.int32]:
        """One output a frame."""
        return align(self._prepared(scores), self.outputs(scores, may_break=may_break))

    @cached_property
    def _spelling(self) -> Spelling:
        return spelling_of(self.vocabulary)

    @cached_property
    def _mute(self) -> list[int]:
        return [at for at, token in enumerate(self.vocabulary.tokens) if not token]

    def _prepared(self, scores: NDArray[np.float32]) -> NDArray[np.float32]:
        """Outputs without text, such as another tool's <s> and <unk>, count as the blank."""
        scores = np.fmax(scores, -1e4, dtype=np.float32, order="C")
        if len(self._mute) > 1:
            blank = np.logaddexp.reduce(scores[:, self._mute], axis=1)
            scores[:, self._mute] = -1e4
            scores[:, BLANK] = blank
        return scores
