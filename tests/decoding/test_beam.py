import math
from collections import defaultdict
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import torch
from support import shared

import earsmith
from earsmith.decoding.alignment import align, log_likelihood
from earsmith.decoding.decoder import BeamDecoder
from earsmith.decoding.greedy import greedy, token_starts
from earsmith.decoding.lexicon import LETTER, PUNCTUATION, hotwords_of, token_letters_of
from earsmith.decoding.weights import LmWeights
from earsmith.text.normalise import Normaliser
from earsmith.text.vocabulary import Vocabulary

LETTERS = Vocabulary("characters", ("", " ", *"abcdefghijklmnopqrstuvwxyz"))


def decoder_of(folder, text, vocabulary, **more):
    (folder / "text.txt").write_text(text)
    earsmith.lm(folder / "text.txt", folder / "lm.arpa", order=3, language="en")
    return BeamDecoder.open(folder / "lm.arpa", vocabulary, Normaliser(), **more)


def scores_of(text, vocabulary=LETTERS, doubts=()):
    """Confident scores for `text`. Each (position, letter) of `doubts` makes that letter win."""
    ids = vocabulary.encode(text)
    logits = np.zeros((2 * len(ids), len(vocabulary)), np.float32)
    logits[1::2, 0] = logits[np.arange(0, len(logits), 2), ids] = 14
    for place, letter in doubts:
        logits[2 * place, vocabulary.tokens.index(letter)] = 14.5
    return torch.from_numpy(logits).log_softmax(1).numpy()


@pytest.mark.parametrize(
    "vocabulary",
    [
        Vocabulary("characters", ("", " ", "a", "b")),
        Vocabulary("subwords", ("", " a", "b", " ab", "a")),
    ],
)
def test_beam_search_equals_exhaustive_search(tmp_path, vocabulary):
    decoder = decoder_of(tmp_path, "a ab\nab b a\nba a a\nab", vocabulary)
    for seed in range(25):
        generator = np.random.default_rng(seed)
        logits = 1.5 * generator.standard_normal(
            (generator.integers(1, 6), len(vocabulary)), np.float32
        )
        scores = torch.from_numpy(logits).log_softmax(1).numpy()
        weights = LmWeights(generator.uniform(0, 1.5), generator.uniform(-1, 3), -0.5)
        probabilities = defaultdict(float)
        for path in map(np.array, product(range(len(vocabulary)), repeat=len(scores))):
            text = vocabulary.decode(path[token_starts(path)])
            probabilities[text] += math.exp(scores[np.arange(len(path)), path].sum())
        totals = {}
        for text, probability in probabilities.items():
            words = text.split()
            letters = sum(len(word) for word in words if word not in decoder.model.words)
            log10 = sum(decoder.model.log10(words)) + weights.unknown_letter * letters
            language = weights.lm_weight * math.log(10) * log10 + weights.word_bonus * len(words)
            totals[text] = math.log(probability) + language
        found = replace(decoder, weights=weights, width=2_000, margin=100.0).text(scores)
        assert totals[found] == pytest.approx(max(totals.values()), abs=1e-4)


def test_clear_scores_without_weight_give_the_greedy_transcript(tmp_path):
    decoder = replace(decoder_of(tmp_path, "other words", LETTERS), weights=LmWeights(0.0, 0.0))
    scores = scores_of("all good bees", doubts=[(4, "w")])
    assert decoder.text(scores) == greedy(scores, LETTERS) == "all wood bees"
    assert decoder.text(scores[:0]) == ""


def test_an_upper_case_language_model_corrects_a_lower_case_recogniser(tmp_path):
    (path := tmp_path / "upper.lm").write_text(shared("arpa/turtle.lm").read_text())
    lines = [
        x if x.startswith(("\\", "ngram")) else x.upper() for x in path.read_text().splitlines()
    ]
    path.write_text("\n".join(lines).replace("<S>", "<s>").replace("</S>", "</s>"))
    scores = scores_of("go forward ten meters", doubts=[(3, "v"), (12, "a")])
    assert greedy(scores, LETTERS) == "go vorward tan meters"
    assert BeamDecoder.open(path, LETTERS, Normaliser()).text(scores) == "go forward ten meters"


def test_a_model_of_another_script_is_refused(tmp_path):
    with pytest.raises(earsmith.UserError, match="cannot be spelt"):
        decoder_of(tmp_path, "привет мир", LETTERS)


def test_a_hot_word_wins_a_close_call_with_or_without_a_language_model(tmp_path):
    scores = scores_of("call zoe", doubts=[(5, "t")])
    assert decoder_of(tmp_path, "call toe", LETTERS).text(scores) == "call toe"
    assert decoder_of(tmp_path, "call toe", LETTERS, hotwords=["Zoe"]).text(scores) == "call zoe"
    assert BeamDecoder.open(None, LETTERS, Normaliser(), ["Zoe"]).text(scores) == "call zoe"


def test_hot_words_can_be_added_to_a_decoder_and_match_in_any_case(tmp_path):
    scores = scores_of("call zoe", doubts=[(0, "b"), (5, "t")])
    decoder = decoder_of(tmp_path, "ball toe", LETTERS, hotwords=["call"])
    assert decoder.favouring(["Zoe"], Normaliser()).text(scores) == "call zoe"
    assert decoder.text(scores) == "call toe"
    cased = Vocabulary("characters", (*LETTERS.tokens, "T", "Z"))
    scores = scores_of("call Zoe", cased, doubts=[(5, "T")])
    assert BeamDecoder.open(None, cased, Normaliser(), ["zoe"]).text(scores) == "call Zoe"


def test_a_script_without_spaces_is_modelled_by_character(tmp_path):
    vocabulary = Vocabulary("characters", ("", " ", *"今天气汽好"))
    scores = scores_of("今天天气好", vocabulary, [(3, "汽")])
    assert decoder_of(tmp_path, "天气好\n今天天气", vocabulary).text(scores) == "今天天气好"


def test_a_sentence_may_begin_inside_a_long_recording_only_if_allowed(tmp_path):
    # "cat" only ever begins a sentence, while "hat" follows many different words.
    text = "cat\n" * 30 + "".join(f"{word} hat\n" for word in "abdefg")
    decoder = decoder_of(tmp_path, text, LETTERS)
    scores = scores_of("cat cat", doubts=[(4, "h")])
    assert decoder.text(scores) == "cat hat"
    assert LETTERS.decode(decoder.outputs(scores, may_break=True)) == "cat cat"


def test_outputs_without_text_count_as_the_blank():
    decoder = BeamDecoder.open(None, Vocabulary("characters", ("", "a", "")), Normaliser())
    scores = np.log(np.array([[0.01, 0.98, 0.01], [0.01, 0.01, 0.98]], np.float32))
    assert decoder.path(scores).tolist() == [1, 0]


def test_an_alignment_puts_a_blank_between_equal_tokens():
    scores = np.log(np.array([[0.1, 0.9]] * 3, np.float32))
    assert align(scores, np.array([1, 1], np.int32)).tolist() == [1, 0, 1]


def test_the_likelihood_of_a_text_is_pytorchs():
    scores = torch.randn(30, 5, generator=torch.Generator().manual_seed(0)).log_softmax(1)
    ids = torch.tensor([[1, 1, 3, 2, 4, 4]])
    loss = torch.nn.functional.ctc_loss(scores[:, None], ids, [30], [6], reduction="sum")
    assert log_likelihood(scores.numpy(), ids[0].int().numpy()) == pytest.approx(-float(loss), 1e-5)


def test_a_hotword_takes_the_spelling_that_the_model_can_write():
    comma, cedilla = (Vocabulary("characters", ("", " ", "i", s)) for s in "\u0219\u015f")
    assert hotwords_of(["\u015ei"], comma, Normaliser("ro")) == {"\u0219i"}
    assert hotwords_of(["\u015ei"], cedilla, Normaliser("ro")) == {"\u015fi"}


def test_punctuation_inside_a_word_is_a_letter_to_the_search():
    def kind_of_colon(*tokens):
        return token_letters_of(Vocabulary("characters", ("", ":", *tokens))).kinds[0]

    assert (kind_of_colon("s"), kind_of_colon("s", ".")) == (LETTER, PUNCTUATION)
