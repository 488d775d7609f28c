"""The beam search decoder for one vocabulary and one language model."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from earsmith.decoding.alignment import align
from earsmith.decoding.beam import SearchOptions, search
from earsmith.decoding.lexicon import (
    Lexicon,
    TokenLetters,
    build_lexicon,
    hotwords_of,
    spellable_words,
    token_letters_of,
)
from earsmith.decoding.lm_cache import open_lm
from earsmith.decoding.ngrams import NgramModel, uniform_model
from earsmith.decoding.weights import BEAM_WIDTH, HOT_BONUS, LmWeights
from earsmith.text.normalise import Normaliser
from earsmith.text.vocabulary import BLANK, Vocabulary

# Other tools give <unk> no probability, which would forbid every word that their model lacks.
MIN_UNKNOWN_LOG10 = -8.0
# Wider margins, and a beam of 256, gave no fewer errors on dev and took 30 times as long.
MARGIN, EXTRA_PREFIX_MARGIN, MAX_TOKENS_TRIED = 5.5, 3.0, 16


@dataclass(frozen=True)
class BeamDecoder:
    """Thread-safe. The search releases the GIL, so each thread can use a core."""

    vocabulary: Vocabulary
    model: NgramModel
    lexicon: Lexicon
    weights: LmWeights
    width: int = BEAM_WIDTH
    hot_bonus: float = 0.0
    margin: float = MARGIN
    """How far below a frame's best output a token is still tried. Larger weights widen it."""
    word_ids: Mapping[str, int] = field(default_factory=dict, repr=False)
    hotwords: frozenset[str] = frozenset()
    """With `word_ids`, they are what `lexicon` was built from."""

    @classmethod
    def open(
        cls,
        lm: Path | None,
        vocabulary: Vocabulary,
        normaliser: Normaliser,
        hotwords: Sequence[str] = (),
    ) -> "BeamDecoder":
        model = open_lm(lm) if lm else uniform_model()
        ids = spellable_words(model, vocabulary, normaliser, str(lm))
        hot = hotwords_of(hotwords, vocabulary, normaliser)
        return cls(
            vocabulary,
            model,
            build_lexicon(ids, hot, model),
            LmWeights() if lm else LmWeights(0.0, 0.0),
            hot_bonus=HOT_BONUS * bool(hot),
            word_ids=ids,
            hotwords=frozenset(hot),
        )

    def favouring(self, terms: Sequence[str], normaliser: Normaliser) -> "BeamDecoder":
        """With these hot words besides its own."""
        hot = hotwords_of(terms, self.vocabulary, normaliser) | self.hotwords
        return replace(
            self,
            lexicon=build_lexicon(self.word_ids, hot, self.model),
            hot_bonus=self.hot_bonus if self.hotwords else HOT_BONUS,
            hotwords=frozenset(hot),
        )

    def outputs(self, scores: NDArray[np.float32], *, may_break: bool = False) -> NDArray[np.int32]:
        """The token ids of the best text for (frames, outputs) log-probabilities."""
        weights = self.weights
        margin = self.margin + 2 * weights.lm_weight
        options = SearchOptions(
            lm_scale=weights.lm_weight * math.log(10),
            word_bonus=float(weights.word_bonus),
            letter_log10=float(weights.unknown_letter),
            hot_bonus=float(self.hot_bonus),
            min_unknown_log10=MIN_UNKNOWN_LOG10,
            width=self.width,
            max_tokens_tried=MAX_TOKENS_TRIED,
            token_margin=margin + abs(self.hot_bonus) / 2,
            prefix_margin=margin + EXTRA_PREFIX_MARGIN + abs(self.hot_bonus),
            may_break=may_break,
        )
        return search(
            self._clean_scores(scores), self._token_letters, self.lexicon, self.model.trie, options
        )

    def text(self, scores: NDArray[np.float32]) -> str:
        return self.vocabulary.decode(self.outputs(scores).tolist())

    def path(self, scores: NDArray[np.float32], *, may_break: bool = False) -> NDArray[np.int32]:
        """The best text's alignment, as one output per frame."""
        return align(self._clean_scores(scores), self.outputs(scores, may_break=may_break))

    @cached_property
    def _token_letters(self) -> TokenLetters:
        return token_letters_of(self.vocabulary)

    @cached_property
    def _textless_outputs(self) -> list[int]:
        return [index for index, token in enumerate(self.vocabulary.tokens) if not token]

    def _clean_scores(self, scores: NDArray[np.float32]) -> NDArray[np.float32]:
        """Floor the scores, and count outputs without text, such as <s> and <unk>, as the blank."""
        scores = np.fmax(scores, -1e4, dtype=np.float32, order="C")
        if len(self._textless_outputs) > 1:
            blank = np.logaddexp.reduce(scores[:, self._textless_outputs], axis=1)
            scores[:, self._textless_outputs] = -1e4
            scores[:, BLANK] = blank
        return scores
