"""CTC prefix beam search (Hannun et al. 2014) over letters or subwords, with an n-gram model.

It looks for the text with the highest sum of log P(text | audio) and its words' scores. A word in
progress is scored by the likeliest word that it may become, so a wrong spelling leaves the beam
early. Words that the model lacks are allowed, at a cost for each letter.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from earsmith.compiled import compiled, inlined
from earsmith.decoding.lexicon import NO_WORD, SILENT, SPACE, WHOLE_WORD, Lexicon, Spelling
from earsmith.decoding.ngrams import END, ROOT, START, UNKNOWN, Tree, advance

NEVER = -1e30
_OFF_TREE = -1
_MULTIPLIER = 1_099_511_628_211
_MIXER = 0x1E3779B97F4A7C15

PREFIX = np.dtype(
    [
        # Log-probabilities of its paths that end in a blank, in its last output, and of all.
        ("blank", "f8"),
        ("emit", "f8"),
        ("sound", "f8"),
        ("words", "f8"),  # The score of its finished words.
        ("hope", "f8"),  # That, and the estimate for the word in progress.
        ("text", "i8"),  # A hash: two spellings of one text are one prefix.
        ("output", "i4"),
        ("is_spaced", "i4"),
        ("state", "i4"),
        ("node", "i4"),
        ("letters", "i4"),
        ("history", "i4"),  # Its row in the table of outputs; until it has one, minus its parent's.
    ],
    align=True,
)


class Search(NamedTuple):
    """Scores are natural logarithms, unless they are named log10."""

    scale: float
    """On a log10 of the language model."""
    word_bonus: float
    letter_log10: float
    hot_bonus: float
    least_unknown_log10: float
    width: int
    outputs_tried: int
    output_margin: float
    prefix_margin: float
    may_break: bool
    """A sentence may end after any word."""


@compiled
def search(
    scores: NDArray[np.float32], spelling: Spelling, lexicon: Lexicon, tree: Tree, how: Search
) -> NDArray[np.int32]:
    """The outputs of the best text for (frames, outputs) log-probabilities."""
    room = how.width * (how.outputs_tried + 1) + 1
    beam, fresh = np.zeros(how.width, PREFIX), np.zeros(room, PREFIX)
    slots = np.full((1 << int(math.log2(room) + 2), 2), -1, np.int64)
    history = np.empty((len(scores) * how.width + 2, 2), np.int32)
    tried, ranks = np.empty(how.outputs_tried + 1, np.int32), np.empty(room)
    opening = advance(tree, ROOT, START)[1]
    unknown = max(tree.log10[UNKNOWN + 1], how.least_unknown_log10)
    beam[0]["emit"], beam[0]["state"], beam[0]["history"] = NEVER, opening, 1
    kept, written = 1, 2

    for frame in range(len(scores)):
        row, stamp = scores[frame], 2 * frame
        best = NEVER
        for at in range(kept):
            old, new = beam[at], fresh[at]
            fresh[at] = old
            new["blank"] = old["sound"] + row[0]
            new["emit"] = old["emit"] + row[old["output"]]
            best = max(best, max(new["blank"], new["emit"]) + new["hope"])
        count, choices = kept, _likeliest(row, how, tried)
        for at in range(kept if choices else 0):
            _claim(slots, stamp, _identity(fresh[at]), at)
        for output in tried[:choices]:
            for at in range(kept):
                old = beam[at]
                sound = old["sound"] + row[output]
                if output == old["output"]:
                    sound = old["blank"] + row[output]
                if sound + old["hope"] < best - how.prefix_margin - 2:
                    continue
                fresh[count] = old
                new = fresh[count]
                _spell(new, output, spelling, lexicon, tree, how, opening)
                new["hope"] = new["words"] + _estimate(new, lexicon, how, unknown)
                if sound + new["hope"] < best - how.prefix_margin - 2:
                    continue
                place = _claim(slots, stamp, _identity(new), count)
                if place == count:
                    new["blank"], new["emit"], new["history"] = NEVER, sound, -old["history"]
                    count += 1
                else:
                    fresh[place]["emit"] = _add(fresh[place]["emit"], sound)
                best = max(best, sound + new["hope"])

        for at in range(count):
            fresh[at]["sound"] = _add(fresh[at]["blank"], fresh[at]["emit"])
            ranks[at] = best - fresh[at]["sound"] - fresh[at]["hope"]
        kept = _keep(fresh, ranks[:count], beam, slots, stamp + 1, how)
        for at in range(kept):
            if beam[at]["history"] < 0:
                history[written, 0], history[written, 1] = -beam[at]["history"], beam[at]["output"]
                beam[at]["history"] = written
                written += 1
    return _outputs(history, _winner(beam[:kept], lexicon, tree, how, opening))


@inlined
def _likeliest(row: NDArray[np.float32], how: Search, tried: NDArray[np.int32]) -> int:
    """Put the outputs that are worth trying into `tried`, the best first, and count them."""
    top = row[0]
    for score in row:
        top = max(top, score)
    count = 0
    for output in range(1, len(row)):
        if row[output] >= top - how.output_margin:
            at = count
            while at and row[tried[at - 1]] < row[output]:
                tried[at] = tried[at - 1]
                at -= 1
            tried[at] = output
            count = min(count + 1, how.outputs_tried)
    return count


@inlined
def _spell(
    new: Any,
    output: int,
    spelling: Spelling,
    lexicon: Lexicon,
    tree: Tree,
    how: Search,
    opening: int,
) -> None:
    new["output"] = output
    for at in range(spelling.first[output], spelling.first[output + 1]):
        letter, kind = spelling.letters[at], spelling.kinds[at]
        if new["letters"] and kind in (SPACE, WHOLE_WORD):
            _end_word(new, lexicon, tree, how, opening)
        if kind == SPACE:
            new["is_spaced"] = new["text"] != 0
            continue
        new["text"] = (new["text"] + new["is_spaced"] * 0x200000) * _MULTIPLIER + letter
        new["is_spaced"] = 0
        if kind != SILENT:
            new["node"] = _next_node(lexicon, new["node"], letter)
            new["letters"] += 1
        if kind == WHOLE_WORD:
            _end_word(new, lexicon, tree, how, opening)


@inlined
def _next_node(lexicon: Lexicon, node: int, letter: int) -> int:
    if node == _OFF_TREE:
        return _OFF_TREE
    low, end = lexicon.first_edge[node], lexicon.first_edge[node + 1]
    high = end
    while low < high:
        middle = (low + high) >> 1
        if lexicon.edge_letter[middle] < letter:
            low = middle + 1
        else:
            high = middle
    return int(lexicon.edge_node[low] if low < end and lexicon.edge_letter[low] == letter else -1)


@compiled
def _end_word(new: Any, lexicon: Lexicon, tree: Tree, how: Search, opening: int) -> None:
    word = NO_WORD if new["node"] == _OFF_TREE else lexicon.word[new["node"]]
    known = max(word, UNKNOWN)
    log10, state = advance(tree, new["state"], known)
    if how.may_break:
        first, after = advance(tree, opening, known)
        first += advance(tree, new["state"], END)[0]
        if first > log10:
            log10, state = first, after
    if known == UNKNOWN:
        log10 = max(log10, how.least_unknown_log10)
    if word == NO_WORD:
        log10 += how.letter_log10 * new["letters"]
    elif lexicon.is_hot[new["node"]]:
        new["words"] += how.hot_bonus
    new["words"] += how.scale * log10 + how.word_bonus
    new["state"], new["node"], new["letters"] = state, 0, 0


@inlined
def _estimate(new: Any, lexicon: Lexicon, how: Search, unknown: float) -> float:
    if not new["letters"]:
        return 0.0
    log10, bonus = unknown + how.letter_log10 * new["letters"], how.word_bonus
    if new["node"] != _OFF_TREE:
        share = lexicon.hot_share[new["node"]]
        log10 = max(log10, lexicon.best_log10[new["node"]], unknown if share else NEVER)
        bonus += how.hot_bonus * share
    return float(how.scale * log10 + bonus)


@inlined
def _keep(
    fresh: NDArray[Any],
    ranks: NDArray[np.float64],
    beam: NDArray[Any],
    slots: NDArray[np.int64],
    stamp: int,
    how: Search,
) -> int:
    """Copy the best prefixes to `beam`, and count them."""
    kept = 0
    for at in range(len(ranks)):
        if ranks[at] <= how.prefix_margin:
            if kept < how.width:
                beam[kept] = fresh[at]
            kept += 1
    if kept <= how.width:
        return kept
    kept = 0
    for at in np.argsort(ranks):
        new = fresh[at]
        if kept == how.width or ranks[at] > how.prefix_margin:
            break
        # Prefixes that differ only in words long past would fill the beam, and never overtake.
        future = (new["state"] * _MULTIPLIER + new["node"]) * _MULTIPLIER + new["output"]
        better = _claim(slots, stamp, future, kept)
        rival = beam[better]
        if better == kept or new["blank"] + new["hope"] > rival["blank"] + rival["hope"]:
            beam[kept] = new
            kept += 1
    return kept


@inlined
def _identity(prefix: Any) -> int:
    return int(prefix["text"] * _MULTIPLIER + prefix["output"])


@inlined
def _claim(slots: NDArray[np.int64], stamp: int, key: int, place: int) -> int:
    """The place that `key` has had since `stamp` began, or else `place`, which it now gets."""
    slot = (key * _MIXER >> 32) & (len(slots) - 1)
    while slots[slot, 1] >> 32 == stamp:
        if slots[slot, 0] == key:
            return int(slots[slot, 1] & 0xFFFFFFFF)
        slot = (slot + 1) & (len(slots) - 1)
    slots[slot, 0], slots[slot, 1] = key, stamp << 32 | place
    return place


@inlined
def _add(a: float, b: float) -> float:
    """log(exp(a) + exp(b))."""
    gap = abs(a - b)
    return max(a, b) + (math.log(1 + math.exp(-gap)) if gap < 16 else 0.0)


@compiled
def _winner(beam: NDArray[Any], lexicon: Lexicon, tree: Tree, how: Search, opening: int) -> int:
    best, history = -math.inf, 1
    for at in range(len(beam)):
        prefix, sound = beam[at], NEVER
        for other in range(len(beam)):
            if beam[other]["text"] == prefix["text"]:
                sound = _add(sound, beam[other]["sound"])
        if prefix["letters"]:
            _end_word(prefix, lexicon, tree, how, opening)
        ending = advance(tree, prefix["state"], END)[0]
        score = sound + prefix["words"] + how.scale * ending + 1e-9 * prefix["sound"]
        if score > best:
            best, history = score, prefix["history"]
    return history


@compiled
def _outputs(history: NDArray[np.int32], row: int) -> NDArray[np.int32]:
    outputs, count = np.empty(len(history), np.int32), 0
    while row > 1:
        outputs[count], row = history[row, 1], history[row, 0]
        count += 1
    return outputs[:count][::-1].copy()
