"""Favouring names and terms in a transducer's greedy search.

Where a word begins, the search also tries to spell each term. It takes one only if the whole of it
is nearly as likely as the greedy tokens, so a term never leaves a wrong half of a word behind.
"""

import unicodedata
from collections import defaultdict
from collections.abc import Sequence, Set
from typing import NamedTuple

import numpy as np

from earsmith.families.transducer.search import (
    MOST_TOKENS_PER_FRAME,
    Backend,
    Emission,
    Floats,
    Step,
)
from earsmith.text.vocabulary import BLANK, check_spelling
from earsmith.text.words import has_unspaced

# At each token of a term, so many ways to go on are tried, and from one place so many in all.
_BRANCHES, _MOST_STEPS = 3, 200


class _Cursor(NamedTuple):
    frame: int
    stalled: int
    """The tokens written at this frame so far."""
    token: int
    state: Floats


class _Spelling(NamedTuple):
    loss: float
    """How much less likely its tokens are than the best at each point, in nats."""
    text: str
    emitted: list[Emission]
    cursor: _Cursor


def spelt(term: str, tokens: Set[str]) -> str:
    """The term with single spaces, if each of its characters is a token."""
    text = " ".join(unicodedata.normalize("NFC", term).split())
    check_spelling(term, text, tokens)
    return text


class Hotwords:
    def __init__(self, terms: Sequence[str], tokens: Sequence[str], bonus: float) -> None:
        self.terms, self.bonus, self._tokens = tuple(terms), bonus, tokens
        ids = {token: row for row, token in enumerate(tokens) if token}
        texts = [spelt(term, ids.keys()) for term in terms]
        self._forms = {f" {form}" for one in texts for form in (one, one[0].upper() + one[1:])}
        self._forms |= {one for one in texts if has_unspaced(one[0])}
        longest, self._next_tokens = max(map(len, ids)), defaultdict[str, set[int]](set)
        for form in self._forms:
            for at in range(len(form)):
                pieces = {form[at : at + length] for length in range(1, longest + 1)}
                self._next_tokens[form[:at]] |= {ids[one] for one in pieces & ids.keys()}

    def search(self, backend: Backend, frames: Floats) -> list[Emission]:
        """As `greedy_search`, for one clip."""
        cursor = _Cursor(0, 0, BLANK, np.zeros(backend.state_shape, np.float32))
        emitted = list[Emission]()
        while found := _next_token(backend, frames, cursor):
            cursor, step = found
            if term := self._likeliest_term(backend, frames, cursor, step):
                emitted, cursor = emitted + term.emitted, term.cursor
            else:
                emission, cursor = _written(cursor, step, int(step.tokens[0]))
                emitted.append(emission)
        return emitted

    def _likeliest_term(
        self, backend: Backend, frames: Floats, cursor: _Cursor, step: Step
    ) -> _Spelling | None:
        """A search that always extends the spelling of least loss."""
        begun = self._extended(_Spelling(0.0, "", [], cursor), cursor, step)
        for _ in range(_MOST_STEPS):
            if not begun:
                break
            begun.sort(key=lambda one: -one.loss)
            found = _next_token(backend, frames, (spelling := begun.pop()).cursor)
            following = self._tokens[found[1].tokens[0]][:1] if found else ""
            if spelling.text in self._forms and (
                not following.isalnum() or has_unspaced(following)
            ):
                return spelling
            begun += self._extended(spelling, *found) if found else []
        return None

    def _extended(self, spelling: _Spelling, cursor: _Cursor, step: Step) -> list[_Spelling]:
        assert step.scores is not None
        losses, longer = spelling.loss + step.scores[0].max() - step.scores[0], []
        tokens = sorted(self._next_tokens.get(spelling.text, ()), key=losses.__getitem__)
        for token in (one for one in tokens[:_BRANCHES] if losses[one] < self.bonus):
            emission, after = _written(cursor, step, token)
            text = spelling.text + self._tokens[token]
            longer.append(_Spelling(losses[token], text, [*spelling.emitted, emission], after))
        return longer


def _next_token(backend: Backend, frames: Floats, cursor: _Cursor) -> tuple[_Cursor, Step] | None:
    """Past any blanks, the step whose best output is a token. None at the clip's end."""
    while cursor.frame < len(frames):
        step = backend.step(frames[[cursor.frame]], np.array([cursor.token]), cursor.state[None])
        if step.tokens[0] != BLANK:
            return cursor, step
        cursor = cursor._replace(frame=cursor.frame + max(int(step.durations[0]), 1), stalled=0)
    return None


def _written(cursor: _Cursor, step: Step, token: int) -> tuple[Emission, _Cursor]:
    assert step.scores is not None
    duration = max(int(step.durations[0]), int(cursor.stalled + 1 >= MOST_TOKENS_PER_FRAME))
    stalled = 0 if duration else cursor.stalled + 1
    return (
        Emission(token, cursor.frame, duration, float(np.exp(step.scores[0, token]))),
        _Cursor(cursor.frame + duration, stalled, token, step.state[0]),
    )
