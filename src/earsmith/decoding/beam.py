"""CTC prefix beam search (Hannun et al. 2014) over letters or subwords, with an n-gram model.

It maximises log P(text | audio) plus the language model's score for the words. An unfinished word
is scored as the likeliest word that it can become, so a misspelling leaves the beam early. Words
that the model lacks are allowed, at a cost per letter.

The first search waits for numba, which compiles each NumPy function that a loop calls, and a helper
anew for each type or constant that it is given. So arrays are made in Python, and integers are
passed as int64.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import int64
from numpy.typing import NDArray

from earsmith.compiled import in_place, inlined, internal
from earsmith.decoding.lexicon import NO_WORD, PUNCTUATION, SPACE, WHOLE_WORD, Lexicon, TokenLetters
from earsmith.decoding.ngrams import END, ROOT, START, UNKNOWN, NgramTrie, transition

IMPOSSIBLE = -1e30
_OFF_LEXICON = -1
_HASH_MULTIPLIER = 1_099_511_628_211
_HASH_MIXER = 0x1E3779B97F4A7C15

PREFIX = np.dtype(
    [
        # These are the log-probabilities of the prefix's paths: those that end in a blank, those
        # that end in its last token, and both together.
        ("blank", "f8"),
        ("non_blank", "f8"),
        ("acoustic", "f8"),
        ("lm_finished", "f8"),  # The language model's score for the finished words.
        ("lm_total", "f8"),  # The same, plus the estimate for the unfinished word.
        ("text_hash", "i8"),  # It is equal for different token sequences that spell one text.
        ("last_token", "i4"),
        ("ends_in_space", "i4"),
        ("lm_state", "i4"),
        ("lexicon_node", "i4"),
        ("word_letters", "i4"),  # The length of the unfinished word.
        # This is the prefix's row in the history table. A new candidate has no row yet, and holds
        # the negative of its parent's.
        ("history", "i4"),
    ],
    align=True,
)


class SearchOptions(NamedTuple):
    """Scores are natural logarithms, unless they are named log10."""

    lm_scale: float
    """Multiplies the language model's log10 probabilities."""
    word_bonus: float
    letter_log10: float
    """The cost of each letter of a word that the language model lacks."""
    hot_bonus: float
    min_unknown_log10: float
    width: int
    max_tokens_tried: int
    token_margin: float
    """A token is tried only if it is within this of the frame's best output."""
    prefix_margin: float
    """A prefix is kept only if it is within this of the best prefix."""
    may_break: bool
    """Whether a sentence may end, and another begin, after any word."""


def search(
    scores: NDArray[np.float32],
    token_letters: TokenLetters,
    lexicon: Lexicon,
    trie: NgramTrie,
    options: SearchOptions,
) -> NDArray[np.int32]:
    """The token ids of the best text for (frames, outputs) log-probabilities."""
    max_candidates = options.width * (options.max_tokens_tried + 1) + 1
    beam, candidates = np.zeros(options.width, PREFIX), np.zeros(max_candidates, PREFIX)
    hash_table = np.full((1 << int(math.log2(max_candidates) + 2), 2), -1, np.int64)
    # Each row is (the parent's row, a token). Row 1 is the empty prefix.
    history = np.empty((len(scores) * options.width + 2, 2), np.int32)
    tokens, deficits = np.empty(options.max_tokens_tried + 1, np.int32), np.empty(max_candidates)
    heap = np.empty(max_candidates, np.int64)
    memory = beam, candidates, hash_table, history, tokens, deficits, heap
    row = _search(scores, token_letters, lexicon, trie, options, memory)
    token_ids = []
    while row > 1:
        row, token = history[row].tolist()
        token_ids.append(token)
    return np.array(token_ids[::-1], np.int32)


@in_place
def _search(
    scores: NDArray[np.float32],
    token_letters: TokenLetters,
    lexicon: Lexicon,
    trie: NgramTrie,
    options: SearchOptions,
    memory: tuple[NDArray[Any], ...],
) -> int:
    """The history row of the best text."""
    beam, candidates, hash_table, history, tokens, deficits, heap = memory
    start_state = transition(trie, int64(ROOT), int64(START))[1]
    unknown_log10 = max(trie.log10[UNKNOWN + 1], options.min_unknown_log10)
    beam[0]["non_blank"], beam[0]["lm_state"], beam[0]["history"] = IMPOSSIBLE, start_state, 1
    beam_size, history_rows = int64(1), 2

    for frame in range(len(scores)):
        frame_scores, generation = scores[frame], 2 * frame
        best = IMPOSSIBLE
        # Each prefix stays as it is, by a blank or by a repeat of its last token.
        for index in range(beam_size):
            parent, candidate = beam[index], candidates[index]
            candidates[index] = parent
            candidate["blank"] = parent["acoustic"] + frame_scores[0]
            candidate["non_blank"] = parent["non_blank"] + frame_scores[parent["last_token"]]
            likelier = max(candidate["blank"], candidate["non_blank"])
            best = max(best, likelier + candidate["lm_total"])
        count, token_count = beam_size, _select_tokens(frame_scores, options, tokens)
        for index in range(beam_size if token_count else 0):
            _find_or_insert(hash_table, generation, _prefix_key(candidates[index]), index)
        # Each prefix is extended by each likely token, and equal candidates are merged.
        for token in tokens[:token_count]:
            for index in range(beam_size):
                parent = beam[index]
                acoustic = parent["acoustic"] + frame_scores[token]
                if token == parent["last_token"]:
                    acoustic = parent["blank"] + frame_scores[token]
                if acoustic + parent["lm_total"] < best - options.prefix_margin - 2:
                    continue
                candidates[count] = parent
                candidate = candidates[count]
                _append_token(candidate, token, token_letters, lexicon, trie, options, start_state)
                candidate["lm_total"] = candidate["lm_finished"] + _partial_word_score(
                    candidate, lexicon, options, unknown_log10
                )
                if acoustic + candidate["lm_total"] < best - options.prefix_margin - 2:
                    continue
                existing = _find_or_insert(hash_table, generation, _prefix_key(candidate), count)
                if existing == count:
                    candidate["blank"], candidate["non_blank"] = IMPOSSIBLE, acoustic
                    candidate["history"] = -parent["history"]
                    count += 1
                else:
                    twin = candidates[existing]
                    twin["non_blank"] = _log_add(twin["non_blank"], acoustic)
                best = max(best, acoustic + candidate["lm_total"])

        for index in range(count):
            candidate = candidates[index]
            candidate["acoustic"] = _log_add(candidate["blank"], candidate["non_blank"])
            deficits[index] = best - candidate["acoustic"] - candidate["lm_total"]
        beam_size = _prune(
            candidates, deficits[:count], heap, beam, hash_table, generation + 1, options
        )
        for index in range(beam_size):
            if beam[index]["history"] < 0:
                history[history_rows, 0] = -beam[index]["history"]
                history[history_rows, 1] = beam[index]["last_token"]
                beam[index]["history"] = history_rows
                history_rows += 1
    return _best_history_row(beam[:beam_size], lexicon, trie, options, start_state)


@inlined
def _select_tokens(
    frame_scores: NDArray[np.float32], options: SearchOptions, tokens: NDArray[np.int32]
) -> int:
    """Fill `tokens` with the tokens worth trying, best first, and return how many there are."""
    top = frame_scores[0]
    for score in frame_scores:
        top = max(top, score)
    count = 0
    for token in range(1, len(frame_scores)):
        if frame_scores[token] >= top - options.token_margin:
            index = count
            while index and frame_scores[tokens[index - 1]] < frame_scores[token]:
                tokens[index] = tokens[index - 1]
                index -= 1
            tokens[index] = token
            count = min(count + 1, options.max_tokens_tried)
    return count


@inlined
def _append_token(
    prefix: Any,
    token: int,
    token_letters: TokenLetters,
    lexicon: Lexicon,
    trie: NgramTrie,
    options: SearchOptions,
    start_state: int,
) -> None:
    """Extend `prefix` in place, and score any word that the token finishes."""
    prefix["last_token"] = token
    for index in range(token_letters.first[token], token_letters.first[token + 1]):
        letter, kind = token_letters.letters[index], token_letters.kinds[index]
        if prefix["word_letters"] and kind in (SPACE, WHOLE_WORD):
            _end_word(prefix, lexicon, trie, options, start_state)
        if kind == SPACE:
            prefix["ends_in_space"] = prefix["text_hash"] != 0
            continue
        prefix["text_hash"] = (
            prefix["text_hash"] + prefix["ends_in_space"] * 0x200000
        ) * _HASH_MULTIPLIER + letter
        prefix["ends_in_space"] = 0
        if kind != PUNCTUATION:
            lower_case = token_letters.lower_case[index]
            prefix["lexicon_node"] = _next_node(lexicon, prefix["lexicon_node"], lower_case)
            prefix["word_letters"] += 1
        if kind == WHOLE_WORD:
            _end_word(prefix, lexicon, trie, options, start_state)


@inlined
def _next_node(lexicon: Lexicon, node: int, letter: int) -> int:
    if node == _OFF_LEXICON:
        return _OFF_LEXICON
    low, end = lexicon.first_edge[node], lexicon.first_edge[node + 1]
    high = end
    while low < high:
        middle = (low + high) >> 1
        if lexicon.edge_letter[middle] < letter:
            low = middle + 1
        else:
            high = middle
    return int(lexicon.edge_node[low] if low < end and lexicon.edge_letter[low] == letter else -1)


@internal
def _end_word(
    prefix: Any, lexicon: Lexicon, trie: NgramTrie, options: SearchOptions, start_state: int
) -> None:
    """Add the score of the prefix's unfinished word, and start a new word."""
    node = prefix["lexicon_node"]
    word = NO_WORD if node == _OFF_LEXICON else lexicon.word[node]
    word_id, state_before = int64(max(word, UNKNOWN)), int64(prefix["lm_state"])
    log10, state = transition(trie, state_before, word_id)
    if options.may_break:
        break_log10, break_state = transition(trie, start_state, word_id)
        break_log10 += transition(trie, state_before, int64(END))[0]
        if break_log10 > log10:
            log10, state = break_log10, break_state
    if word_id == UNKNOWN:
        log10 = max(log10, options.min_unknown_log10)
    if word == NO_WORD:
        log10 += options.letter_log10 * prefix["word_letters"]
    elif lexicon.is_hotword[node]:
        prefix["lm_finished"] += options.hot_bonus
    prefix["lm_finished"] += options.lm_scale * log10 + options.word_bonus
    prefix["lm_state"], prefix["lexicon_node"], prefix["word_letters"] = state, 0, 0


@inlined
def _partial_word_score(
    prefix: Any, lexicon: Lexicon, options: SearchOptions, unknown_log10: float
) -> float:
    """An optimistic score for the prefix's unfinished word."""
    if not prefix["word_letters"]:
        return 0.0
    log10, bonus = unknown_log10 + options.letter_log10 * prefix["word_letters"], options.word_bonus
    node = prefix["lexicon_node"]
    if node != _OFF_LEXICON:
        progress = lexicon.hotword_progress[node]
        log10 = max(log10, lexicon.best_log10[node], unknown_log10 if progress else IMPOSSIBLE)
        bonus += options.hot_bonus * progress
    return float(options.lm_scale * log10 + bonus)


@inlined
def _prune(
    candidates: NDArray[Any],
    deficits: NDArray[np.float64],
    heap: NDArray[np.int64],
    beam: NDArray[Any],
    hash_table: NDArray[np.int64],
    generation: int,
    options: SearchOptions,
) -> int:
    """Copy the best candidates to `beam`, and return how many.

    `deficits` is how far each candidate's score lies below the best.
    """
    kept = 0
    for index in range(len(deficits)):
        if deficits[index] <= options.prefix_margin:
            if kept < options.width:
                beam[kept] = candidates[index]
            heap[kept] = index
            kept += 1
    if kept <= options.width:
        return kept
    size, kept = int64(kept), int64(0)
    for place in range(size // 2, -1, -1):
        _sift_down(heap, size, place, deficits)
    while size and kept < options.width:
        prefix, size = candidates[heap[0]], size - 1
        heap[0] = heap[size]
        _sift_down(heap, size, int64(0), deficits)
        # Prefixes with the same state and last token gain the same scores from here on. Keeping the
        # worse ones would fill the beam with texts that can never overtake.
        future_key = (
            prefix["lm_state"] * _HASH_MULTIPLIER + prefix["lexicon_node"]
        ) * _HASH_MULTIPLIER + prefix["last_token"]
        rival_index = _find_or_insert(hash_table, generation, future_key, kept)
        rival = beam[rival_index]
        if (
            rival_index == kept
            or prefix["blank"] + prefix["lm_total"] > rival["blank"] + rival["lm_total"]
        ):
            beam[kept] = prefix
            kept += 1
    return int(kept)


@inlined
def _sift_down(heap: NDArray[np.int64], size: int, place: int, keys: NDArray[np.float64]) -> None:
    """Restore a heap of indices, which has that of the least key on top, from `place` down."""
    index = heap[place]
    while 2 * place + 1 < size:
        child = 2 * place + 1
        if child + 1 < size and keys[heap[child + 1]] < keys[heap[child]]:
            child += 1
        if keys[index] <= keys[heap[child]]:
            break
        heap[place], place = heap[child], child
    heap[place] = index


@inlined
def _prefix_key(prefix: Any) -> int:
    return int(prefix["text_hash"] * _HASH_MULTIPLIER + prefix["last_token"])


@inlined
def _find_or_insert(hash_table: NDArray[np.int64], generation: int, key: int, value: int) -> int:
    """The value stored for `key` in this generation. If there is none, store and return `value`.

    Entries of earlier generations count as empty, so the table never needs clearing.
    """
    slot = (key * _HASH_MIXER >> 32) & (len(hash_table) - 1)
    while hash_table[slot, 1] >> 32 == generation:
        if hash_table[slot, 0] == key:
            return int(hash_table[slot, 1] & 0xFFFFFFFF)
        slot = (slot + 1) & (len(hash_table) - 1)
    hash_table[slot, 0], hash_table[slot, 1] = key, generation << 32 | value
    return value


@inlined
def _log_add(a: float, b: float) -> float:
    """log(exp(a) + exp(b))."""
    gap = abs(a - b)
    return max(a, b) + (math.log(1 + math.exp(-gap)) if gap < 16 else 0.0)


@internal
def _best_history_row(
    beam: NDArray[Any], lexicon: Lexicon, trie: NgramTrie, options: SearchOptions, start_state: int
) -> int:
    """Finish each prefix's sentence, and return the history row of the best text."""
    best, history = -math.inf, 1
    for index in range(len(beam)):
        prefix, acoustic = beam[index], IMPOSSIBLE
        for other in range(len(beam)):
            if beam[other]["text_hash"] == prefix["text_hash"]:
                acoustic = _log_add(acoustic, beam[other]["acoustic"])
        if prefix["word_letters"]:
            _end_word(prefix, lexicon, trie, options, start_state)
        ending = transition(trie, int64(prefix["lm_state"]), int64(END))[0]
        score = (
            acoustic + prefix["lm_finished"] + options.lm_scale * ending + 1e-9 * prefix["acoustic"]
        )
        if score > best:
            best, history = score, prefix["history"]
    return history
