from dataclasses import dataclass

import numpy as np
import pytest

from earsmith.families.classifier import Labels
from earsmith.families.classifier.recogniser import ClassifierRecogniser
from earsmith.families.ctc.recogniser import CtcRecogniser
from earsmith.families.family import Family
from earsmith.families.hypothesis import Hypothesis
from earsmith.families.recogniser import ModelInfo, Recogniser
from earsmith.text.normalise import Normaliser
from earsmith.text.vocabulary import Vocabulary

LETTERS = Vocabulary("characters", ("", " ", "a", "b", "c"))


def info_with(tokenizer):
    return ModelInfo(Family(), tokenizer, Normaliser(), frame_samples=320, usual_seconds=9.0)


@dataclass
class Levels:
    """A backend that takes each frame's level, in tenths, for its output."""

    longest: int = 0

    def scores(self, clips):
        self.longest = max(self.longest, *map(len, clips))
        return [
            np.eye(5, dtype="f4")[np.rint(10 * clip[::320]).astype(int)] * 9 - 9 for clip in clips
        ]


def test_ctc_decodes_in_chunks_and_no_word_is_lost_or_moved():
    chance, words, frames, starts = np.random.default_rng(0), [], [], []
    for _ in range(900):
        words.append("".join(chance.choice(list("abc"), chance.integers(1, 6))))
        starts.append(len(frames) / 50)
        frames += [x for letter in words[-1] for x in [ord(letter) - 95] * 3 + [0]]
        frames += [1] + [0] * chance.integers(0, 30)
    audio, backend = np.repeat(np.array(frames, "f4") / 10, 320), Levels()
    recogniser = CtcRecogniser(info_with(LETTERS), backend)
    hypothesis = recogniser.recognise_blocks(np.array_split(audio, 500))
    assert hypothesis.text == " ".join(words)
    assert [word["start"] for word in hypothesis.words] == pytest.approx(starts)
    assert backend.longest < 40 * 16_000 < len(audio) / 8
    recogniser.recognise_blocks([audio[: 40 * 16_000]])
    assert backend.longest == 40 * 16_000


@pytest.mark.parametrize(("letter", "space"), [("ก", " "), ("a", "")])
def test_scoring_a_long_clip_neither_adds_nor_drops_a_space(letter, space):
    vocabulary = Vocabulary("characters", ("", " ", letter, "b", "c"))
    word = [0.2] * 5 + [0.1 if space else 0.01] + [0.01] * 44
    audio = np.repeat(np.array(word * 120, "f4"), 320)
    (text,) = CtcRecogniser(info_with(vocabulary), Levels()).texts([[audio]])
    assert text == space.join([letter] * 120)


def test_a_classifier_gives_the_label_of_most_of_the_recording():
    recogniser = ClassifierRecogniser(info_with(Labels(tuple("vwxyz"))), backend := Levels())
    audio = np.repeat(np.array([0.1, 0.3, 0.3, 0.3, 0.2], "f4"), 20 * 16_000)
    assert recogniser.recognise([audio, audio[:16_000]])[0].text == "y"
    assert backend.longest < 10 * 16_000


class Beeps(Recogniser):
    """Writes one word for each beep, with its times within the clip."""

    def recognise_short(self, clips):
        return list(map(self.beeps_in, clips))

    def beeps_in(self, clip):
        edges = np.flatnonzero(np.diff(clip > 0.5, prepend=False, append=False)) / 16_000
        words = [
            {"word": "beep", "start": start, "end": end, "confidence": 1.0}
            for start, end in edges.reshape(-1, 2).tolist()
        ]
        return Hypothesis(" ".join(word["word"] for word in words), 1.0, words)


@pytest.mark.parametrize("floor", [0.01, 0], ids=["noise", "digital silence"])
def test_any_other_family_is_given_each_moment_once_and_its_times_are_the_recordings(floor):
    starts = np.cumsum(np.random.default_rng(0).uniform(1.0, 3.0, 60)).round(2)
    audio = np.full(int(starts[-1] + 2) * 16_000, floor, np.float32)
    for start in starts:
        audio[round(start * 16_000) :][:4_000] = 0.9
    result = Beeps(info_with(LETTERS)).transcribe(audio)
    assert result["text"] == " ".join(["beep"] * 60)
    assert [word["start"] for word in result["words"]] == pytest.approx(starts, abs=0.002)


class Talkative:
    """A backend that hears its third output in anything."""

    def scores(self, clips):
        return [np.eye(5, dtype="f4")[[2] * len(clip[::320])] * 9 - 9 for clip in clips]


@pytest.mark.parametrize("seconds", [0.01, 0.4, 30, 45.03])
@pytest.mark.parametrize(
    ("family", "tokenizer", "words"),
    [(CtcRecogniser, LETTERS, []), (ClassifierRecogniser, Labels(tuple("vwxyz")), None)],
    ids=["ctc", "classifier"],
)
def test_digital_silence_gives_no_words(family, tokenizer, words, seconds):
    recogniser, zeros = (
        family(info_with(tokenizer), Talkative()),
        np.zeros(int(seconds * 16e3), "f4"),
    )
    result = recogniser.transcribe(zeros)
    assert (result["text"], result["confidence"], result.get("words")) == ("", 0, words)
    silent, quiet = recogniser.recognise([zeros, zeros + 1e-4])
    assert silent.text == "" != quiet.text
