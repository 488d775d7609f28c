"""What the model heard in a recording, as letters with times and the pauses between them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from earsmith.aligning.letters import LONG_BREAK, SHORT_BREAK, SPACE, UNKNOWN_LETTER, Letters
from earsmith.aligning.loudness import Loudness, Seconds
from earsmith.decoding.gapped_alignment import Integers, Symbols
from earsmith.families.recogniser import TimedTokens

SHORT_PAUSE_SECONDS, LONG_PAUSE_SECONDS = 0.15, 0.4
# In nats, what it costs to begin or end a gap at a space, a short pause and a long pause.
_GAP_COSTS = {SPACE: 4.0, SHORT_BREAK: 2.0, LONG_BREAK: 0.0}
_WITHIN_WORD = 6.0


@dataclass(frozen=True)
class HypothesisLetters:
    """The arrays that follow `symbols` have one entry per letter."""

    symbols: Symbols
    position: Integers
    """Among the symbols."""
    token: Integers
    """The number of its token in the recording."""
    start: Seconds
    end: Seconds
    pause_before: Seconds
    """It has one more entry, for the end of the recording."""

    @classmethod
    def of(
        cls,
        heard: TimedTokens,
        tokens: Sequence[str],
        frame_seconds: float,
        letters: Letters,
        loudness: Loudness,
    ) -> "HypothesisLetters":
        spelt = {at: letters.symbols(tokens[at]) for at in np.unique(heard.ids).tolist()}
        each = [spelt[at] for at in heard.ids.tolist()]
        ids = np.fromiter((symbol for symbols in each for symbol in symbols), np.int32)
        token = np.repeat(np.arange(len(each), dtype=np.int32), list(map(len, each)))
        is_letter = ids >= UNKNOWN_LETTER
        is_spaced = np.append(np.diff(np.flatnonzero(is_letter), prepend=-1) > 1, True)
        ids, token = ids[is_letter], token[is_letter]
        start, end = (
            np.minimum(frames[token] * frame_seconds, loudness.seconds)
            for frames in (heard.first_frames, heard.end_frames)
        )
        pauses = loudness.pauses(np.append(0, end), np.append(start, loudness.seconds))
        pauses[[0, -1]] = np.inf
        kinds = np.digitize(pauses, (SHORT_PAUSE_SECONDS, LONG_PAUSE_SECONDS))
        has_break = is_spaced | (kinds != SPACE)
        position = (np.arange(len(ids) + 1) + np.cumsum(has_break)).astype(np.int32)
        symbols, breaks = np.empty(position[-1], np.int32), position[has_break] - 1
        symbols[position[:-1]], symbols[breaks] = ids, kinds[has_break]
        costs = np.full(len(symbols) + 1, _WITHIN_WORD, np.float32)
        costs[breaks] = costs[breaks + 1] = np.array(list(_GAP_COSTS.values()))[kinds[has_break]]
        return cls(Symbols(symbols, costs), position[:-1], token, start, end, pauses)

    def __len__(self) -> int:
        return len(self.position)
