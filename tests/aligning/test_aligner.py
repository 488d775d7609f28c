"""The aligner, on a stand-in model that hears what it is told to, with errors at a set rate."""

import random
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pytest

from earsmith.aligning import search
from earsmith.aligning.aligner import RecordingAligner
from earsmith.aligning.loudness import Loudness
from earsmith.aligning.model_pass import ModelPass
from earsmith.aligning.records import Passage
from earsmith.families.recogniser import TimedTokens
from earsmith.text.vocabulary import Vocabulary

LETTERS = "etaoinshrdlucmwfgypbvkxjqz"
VOCABULARY = Vocabulary("characters", ("", " ", *LETTERS))
FRAME_SECONDS = 0.02


def sentences_of(count, seed=0, words=2_000, lengths=(6, 20)):
    chance, weights = random.Random(0), [1 / (rank + 3) for rank in range(len(LETTERS))]
    lexicon = [
        "".join(chance.choices(LETTERS, weights, k=chance.randint(2, 8))) for _ in range(words)
    ]
    chance.seed(seed)
    return [" ".join(chance.choices(lexicon, k=chance.randint(*lengths))) for _ in range(count)]


def written(sentence):
    return f"{sentence.capitalize()}."


class Recording:
    """Sentences with 0.6 s between them. A comma is a shorter pause, and ~ is a second of music."""

    def __init__(self, sentences, error_rate=0.0, seed=0):
        chance, tokens, decibels, self.spans = random.Random(seed), [], [-60] * 30, []
        for sentence in sentences:
            start = len(decibels)
            for letter in sentence:
                if letter in ",~":
                    decibels += [-60] * 15 if letter == "," else [-20] * 50
                    continue
                heard = letter
                if chance.random() < error_rate:
                    heard = chance.choice(["", "", *chance.choices(LETTERS, k=2), letter + "e"])
                tokens += [
                    (id, len(decibels) + at) for at, id in enumerate(VOCABULARY.encode(heard))
                ]
                decibels += [-20] * 3
            self.spans.append((start * FRAME_SECONDS, len(decibels) * FRAME_SECONDS))
            decibels += [-60] * 30
        ids, frames = np.array(tokens, np.intp).reshape(-1, 2).T
        self.tokens = TimedTokens(ids, frames, frames + 1)
        self.loudness = Loudness(np.array(decibels, np.float16), len(decibels) * FRAME_SECONDS)

    def aligned(self, text, language="en", **options):
        info = SimpleNamespace(tokenizer=VOCABULARY, frame_samples=320)
        aligner = RecordingAligner(
            SimpleNamespace(info=info, timed_tokens=list), language, **options
        )
        passages = [Passage(text, "line 1")] if isinstance(text, str) else text
        return aligner.align(ModelPass(self.tokens, self.loudness), passages)

    def right_words(self, alignment, sentences):
        """How many of the placed words are in the sentence that is spoken at their time."""
        ends = [end + 0.3 for _, end in self.spans]
        return sum(
            word.text.lower().strip(".") in sentences[np.searchsorted(ends, word.start)].split()
            for clip in alignment.clips
            for word in clip.words
        )


def words_in(texts):
    return sum(len(text.split()) for text in texts)


def text_of(alignment):
    return " ".join(clip.text for clip in alignment.clips)


@pytest.mark.parametrize(("error_rate", "least_kept"), [(0.0, 1.0), (0.2, 0.98), (0.45, 0.9)])
@pytest.mark.parametrize("seed", range(2))
def test_a_loose_text_is_placed_and_the_rest_is_reported(error_rate, least_kept, seed):
    spoken, chance = sentences_of(80, seed), random.Random(seed)
    kept = [sentence for sentence in spoken if chance.random() > 0.1]
    lines = list(map(written, kept))
    for unread in sentences_of(8, seed + 100):
        lines.insert(chance.randrange(len(lines)), written(unread))
    recording = Recording(spoken, error_rate, seed)
    alignment = recording.aligned(" ".join(lines))

    placed, right = (
        words_in(c.text for c in alignment.clips),
        recording.right_words(alignment, spoken),
    )
    assert right >= least_kept * words_in(kept)
    assert placed - right <= (1 - least_kept) / 4 * placed
    assert placed + words_in(part.text for part in alignment.unplaced_text) == words_in(lines)
    for clip in alignment.clips:
        times = [clip.start, *(time for w in clip.words for time in (w.start, w.end)), clip.end]
        assert times == sorted(times) and clip.end - clip.start <= 20
        assert clip.text in " ".join(lines)
    assert all(a.end <= b.start for a, b in pairwise(alignment.clips))
    if not error_rate:
        unwritten = "".join(sentence for sentence in spoken if sentence not in kept)
        heard = "".join(part.hypothesis for part in alignment.unplaced_speech)
        assert heard == unwritten


def test_clips_are_cut_between_sentences_with_room_at_each_end():
    spoken = sentences_of(30)
    recording = Recording(spoken)
    for clip in recording.aligned(" ".join(map(written, spoken))).clips:
        assert clip.text[0].isupper() and clip.text.endswith(".") and clip.confidence == 1
        assert any(0.1 < start - clip.start < 0.5 for start, _ in recording.spans)
        assert any(0.1 < clip.end - end < 0.5 for _, end in recording.spans)


@pytest.mark.parametrize("most_cells", [search._MOST_CELLS, 200_000])
def test_long_parts_that_only_one_side_has_are_passed_over(most_cells, monkeypatch):
    monkeypatch.setattr(search, "_MOST_CELLS", most_cells)
    monkeypatch.setattr(search, "_CORNER_SYMBOLS", round((most_cells / 4) ** 0.5))
    first, second = sentences_of(15, 1), sentences_of(15, 2)
    # The introduction quotes the second part.
    spoken = [*second[:6], *sentences_of(40, 3), *first, *sentences_of(40, 4), *second]
    lines = [*sentences_of(90, 5), *first, *sentences_of(90, 6), *second, *sentences_of(30, 7)]
    alignment = Recording(spoken, 0.1).aligned(" ".join(map(written, lines)))
    assert text_of(alignment) == " ".join(map(written, first + second))


def test_the_place_is_kept_among_sentences_that_recur():
    spoken = random.Random(0).choices(sentences_of(40, words=30, lengths=(2, 5)), k=1_200)
    recording = Recording(spoken, 0.3)
    alignment = recording.aligned(" ".join(map(written, spoken)))
    assert recording.right_words(alignment, spoken) > 0.97 * words_in(spoken)


@pytest.mark.parametrize("seed", range(2))
def test_a_passage_that_is_read_again_is_placed_each_time(seed):
    spoken, chance = sentences_of(150, lengths=(15, 30)) * 3, random.Random(seed)
    kept = [sentence for sentence in spoken if chance.random() > 0.1]
    recording = Recording(spoken, 0.05)
    alignment = recording.aligned(" ".join(map(written, kept)))
    assert recording.right_words(alignment, spoken) > 0.99 * words_in(kept)


def test_the_text_of_another_recording_gives_no_clip():
    alignment = Recording(sentences_of(60, 1), 0.3).aligned(
        " ".join(map(written, sentences_of(60, 2)))
    )
    assert not alignment.clips


@pytest.mark.parametrize("language", ["en", "und", "tpi"])
def test_numbers_signs_and_strange_letters_keep_their_spelling(language):
    spoken = [
        "in nineteen eighty four mister muller paid twenty five dollars for it",
        "the cafe rose by ten per cent and then said alpha to the naive zoo keeper",
    ]
    text = "In 1984, Mr. Müller paid $25 for it. « The café rose by 10 % – and then said α to the naïve zoo-keeper! »"  # noqa: E501
    assert text_of(Recording(spoken).aligned(text, language)) == text


def test_a_number_that_nobody_read_is_left_out():
    first, second = sentences_of(2)
    alignment = Recording([first, second]).aligned(f"{written(first)}\n17\n{written(second)}")
    assert [clip.text for clip in alignment.clips] == [written(first), written(second)]
    assert [part.text for part in alignment.unplaced_text] == ["17"]


def test_a_rule_between_scenes_is_in_no_clip():
    spoken = sentences_of(2, lengths=(5, 5))
    text = "\n* * *\n".join(map(written, spoken))
    assert text_of(Recording(spoken).aligned(text)) == " ".join(map(written, spoken))


def test_words_that_run_on_into_unwritten_speech_are_cut_back_to_a_pause():
    first, second, third = sentences_of(3)
    alignment = Recording([f"{first}, {second} {third}"]).aligned(f"{first} {second}")
    assert text_of(alignment) == first
    assert [(part.text, part.reason[:8]) for part in alignment.unplaced_text] == [
        (second, "no pause")
    ]


def test_a_word_that_the_model_missed_stays_if_there_is_sound_for_it():
    first, second = sentences_of(2)
    text = f"{written(first)} Strength {second}."
    assert text_of(Recording([first, f"~{second}"]).aligned(text)) == text
    assert text_of(Recording([first, second]).aligned(text)) == f"{written(first)} {second}."


def test_music_and_a_change_of_speaker_end_a_clip():
    a, b, c = sentences_of(3, lengths=(4, 4))
    passages = [Passage(f"{a} {b}", "1", speaker="Anna"), Passage(c, "2", speaker="Ben")]
    clips = Recording([f"{a}~~~~~ {b} {c}"]).aligned(passages).clips
    assert [(clip.text, clip.speaker) for clip in clips] == [(a, "Anna"), (b, "Anna"), (c, "Ben")]
    assert clips[1].start - clips[0].end > 4


def test_speech_without_any_pause_is_cut_to_the_longest_length():
    text = " ".join(sentences_of(12))
    alignment = Recording([text]).aligned(text, max_seconds=5)
    assert text_of(alignment) == text
    assert max(clip.end - clip.start for clip in alignment.clips) <= 5


def test_confidence_is_the_share_of_letters_heard_as_written():
    recording = Recording(["the quick brown fox jumps"])
    (clip,) = recording.aligned("the quack brown fox jumps").clips
    assert clip.confidence == round(20 / 21, 4)
    assert [word.confidence for word in clip.words] == [1, 0.8, 1, 1, 1]
    assert not recording.aligned(clip.text, min_confidence=0.99).clips


@pytest.mark.slow
def test_another_script_is_romanised_for_the_alignment_only():
    russian = "Москва стоит на реке, и там много старых домов."
    alignment = Recording(["moskva stoit na reke, i tam mnoga starih damof"]).aligned(russian, "ru")
    assert text_of(alignment) == russian
    chinese = "我们今天去北京，明天回上海。"
    alignment = Recording(["women jintian chu beijing, mingtian hui shanghai"]).aligned(
        chinese, "zh"
    )
    assert text_of(alignment) == chinese
    assert [word.text for word in alignment.clips[0].words][5:8] == ["北", "京，", "明"]


@pytest.mark.parametrize("spoken", [[], ["a"], ["some words here"]])
@pytest.mark.parametrize("text", ["", "…", "zzz"])
def test_next_to_nothing_on_either_side_gives_no_clip(spoken, text):
    assert not Recording(spoken).aligned(text).clips
