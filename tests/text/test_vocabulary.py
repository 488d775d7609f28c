import numpy as np
import pyarrow as pa
import torch
from hypothesis import given
from hypothesis import strategies as st

from earsmith.decoding.frames import frames_needed
from earsmith.decoding.greedy import greedy
from earsmith.models.cpu_kernels.ctc import ctc_losses
from earsmith.text.vocabulary import characters_of, subwords_of

SENTENCES = st.lists(st.text("abñ好", min_size=1, max_size=5), min_size=1, max_size=4).map(" ".join)


@given(st.lists(SENTENCES, min_size=1, max_size=5), st.booleans())
def test_text_survives_encoding_and_needs_exactly_the_frames_that_ctc_does(texts, in_subwords):
    column = pa.chunked_array([texts])
    vocabulary = subwords_of(column, 12) if in_subwords else characters_of(column)
    for text, frames in zip(texts, frames_needed(vocabulary, column).tolist(), strict=True):
        tokens = vocabulary.encode(text)
        assert vocabulary.decode(tokens) == text
        logits = torch.zeros(2, frames, len(vocabulary))
        losses = ctc_losses(logits, torch.tensor([frames, frames - 1]), [tokens] * 2)
        assert losses.isfinite().tolist() == [True, False]


def test_a_vocabulary_does_not_depend_on_the_order_of_the_texts():
    texts = ["the cat sat", "the hat", "a cat that sat"]
    one, other = pa.chunked_array([texts]), pa.chunked_array([texts[::-1]])
    assert characters_of(one).tokens == ("", " ", "a", "c", "e", "h", "s", "t")
    assert subwords_of(one, 16) == subwords_of(other, 16)


def test_double_letters_stay_in_a_reference_and_need_a_blank_in_the_frames():
    vocabulary = characters_of(pa.chunked_array([["carry l"]]))
    assert vocabulary.decode(vocabulary.encode("carry")) == "carry"
    path = [vocabulary.tokens.index(token) for token in ("l", "l", "", "l")]
    assert greedy(np.eye(len(vocabulary))[path], vocabulary) == "ll"
