from itertools import pairwise

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from earsmith.families.family import family_named
from earsmith.families.recogniser import ModelInfo
from earsmith.families.transducer.recogniser import TransducerRecogniser
from earsmith.families.transducer.search import MOST_TOKENS_PER_FRAME, Step, greedy_search
from earsmith.store.reader import Store
from earsmith.text.normalise import Normaliser
from earsmith.text.vocabulary import BYTE_PAIRS, Vocabulary

FRAME = 1_280
TOKENS = Vocabulary(BYTE_PAIRS, ("", " he", "llo", " you", "."))


class Scripted:
    """A frame's first three samples are a hundredth of its token, duration and probability."""

    state_shape = (1,)

    def encode(self, clips):
        return [
            100 * clip[: len(clip) // FRAME * FRAME].reshape(-1, FRAME)[:, :3] for clip in clips
        ]

    def step(self, frames, tokens, state):
        best, durations = frames[:, :2].round().astype(np.int64).T
        return Step(best, frames[:, 2], durations, state)


class Stateful:
    """Its choices depend on every token so far."""

    state_shape = (1,)

    def step(self, frames, tokens, state):
        state = (3 * state + tokens[:, None]) % 101
        mixed = (frames + state)[:, 0].astype(np.int64)
        return Step(mixed % 3, np.ones(len(frames)), mixed % 5 % 3, state.astype(np.float32))


def scripted(frames, script):
    audio = np.full((frames, FRAME), 0.001, np.float32)
    for frame, values in script.items():
        audio[frame, :3] = np.array(values) / 100
    return audio.flatten()


def recogniser():
    info = ModelInfo(family_named("transducer"), TOKENS, Normaliser(), FRAME, 15.0)
    return TransducerRecogniser(info, Scripted())


def test_a_word_lasts_for_its_durations_and_is_as_sure_as_its_weakest_token():
    script = {2: (1, 2, 0.9), 4: (2, 3, 0.5), 10: (3, 1, 0.8), 15: (4, 4, 0.9)}
    result = recogniser().transcribe(scripted(20, script))
    assert result["text"] == "hello you."
    assert result["words"] == [
        {"word": "hello", "start": 0.16, "end": 0.56, "confidence": 0.5},
        {"word": "you.", "start": 0.8, "end": 0.88, "confidence": 0.8},
    ]
    assert result["confidence"] == 0.65


def test_a_hot_word_is_taken_whole_or_not_at_all():
    tokens = Vocabulary(BYTE_PAIRS, ("", " Z", " T", "oe", "o", "e", "Z", "y"))

    class Doubtful(Scripted):
        """Its frames are their scores."""

        gives_scores = True

        def encode(self, clips):
            rows = [{2: 0, 1: -1}, {0: 0, 3: -1}, {7: 0, 3: -5}, {2: 0, 1: -1}, {7: 0, 3: -9}]
            return [np.array([[row.get(at, -20) for at in range(8)] for row in rows], "f4")]

        def step(self, frames, tokens, state):
            return Step(frames.argmax(1), np.ones(1), np.ones(1, int), state, frames)

    info = ModelInfo(family_named("transducer"), tokens, Normaliser(), FRAME, 15.0)
    plain, audio = TransducerRecogniser(info, Doubtful()), scripted(5, {})
    assert plain.transcribe(audio)["text"] == "Ty Ty"
    assert plain.favouring(["Zoe"]).transcribe(audio)["text"] == "Zoe Ty"
    assert plain.usable_terms(["Zoe", "Zoë", " "]) == ["Zoe"]


def test_digits_are_scored_as_the_words_of_the_corpus_language(store):
    clips, digits = Store(store).split("dev"), Vocabulary(BYTE_PAIRS, ("", "2"))
    info = ModelInfo(family_named("transducer"), digits, Normaliser(), FRAME, 15.0)
    told = TransducerRecogniser(info, Scripted()).for_clips(clips)
    assert told.score(clips, ["take two"], ["Take 2."]).error == 0


def test_a_model_that_never_moves_on_is_moved_on():
    emitted = greedy_search(Scripted(), [np.array([[1, 0, 1]] * 3, np.float32)])[0]
    assert [one.frame for one in emitted] == sorted([0, 1, 2] * MOST_TOKENS_PER_FRAME)


def test_a_long_recording_has_each_word_once_at_its_time():
    starts = range(3, 2_490, 7)
    words = recogniser().transcribe(scripted(2_500, dict.fromkeys(starts, (3, 2, 1))))["words"]
    assert [word["start"] for word in words] == [round(0.08 * frame, 3) for frame in starts]
    assert all(before["end"] <= after["start"] for before, after in pairwise(words))


def test_a_chunk_begins_in_a_pause_and_not_in_the_speech_before_it(monkeypatch):
    frames = np.full((600, FRAME), 0.3, np.float32)
    frames[:, :3] = 0
    for pause in range(100, 600, 100):
        frames[pause : pause + 6] = 0.001
    transducer, chunks = recogniser(), []
    encode = transducer.backend.encode
    monkeypatch.setattr(transducer.backend, "encode", lambda c: chunks.extend(c) or encode(c))
    transducer.transcribe(frames.flatten())
    assert np.array_equal(np.concatenate(chunks), frames.flatten())
    assert [chunk[:FRAME].max() < 0.01 for chunk in chunks] == [False] + [True] * 5


@given(st.lists(st.lists(st.integers(0, 50), min_size=1, max_size=12), min_size=1, max_size=5))
def test_a_clip_is_decoded_in_a_batch_as_it_is_alone(clips):
    encoded = [np.array(clip, np.float32)[:, None] for clip in clips]
    alone = [greedy_search(Stateful(), [one])[0] for one in encoded]
    assert greedy_search(Stateful(), encoded) == alone
