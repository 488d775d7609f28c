import pytest
from hypothesis import given
from hypothesis import strategies as st

from earsmith.labelling.filters import MOST_DISAGREEMENT, disagreement, fault_of
from earsmith.labelling.journal import Candidate
from earsmith.labelling.threshold import DEFAULT_CONFIDENCE, ScoredClip, cer_of, choose_threshold
from earsmith.text.normalise import Normaliser

SENTENCE = "The harbour was empty when the last ferry came in."


@pytest.mark.parametrize(
    ("text", "seconds", "fault"),
    [
        (SENTENCE, 3, None),
        (SENTENCE, 1, "too-fast"),
        (SENTENCE, 15, "too-slow"),
        ("Yes.", 1.2, None),
        ("P I T T S B U R G H", 6, None),
        ("No, no, no, no!", 2, None),
        ("zero zero zero zero one", 2, None),
        ("今天早上我们坐船去了对面的小岛", 4.5, None),
        ("今天早上我们坐船去了对面的小岛", 1, "too-fast"),
        ("きょうはふねでしまへいきました", 4.5, None),
        ("우리는오늘아침배를타고섬에갔다", 4.5, None),
        ("เช้านี้เรานั่งเรือไปที่เกาะ", 3, None),
        ("امروز صبح با قایق به جزیره رفتیم", 3, None),
        ("And so on. " + "Thank you very much. " * 3, 6, "repetition"),
        ("谢谢大家" * 4, 4, "repetition"),
        ("[Music]", 3, "no-words"),
        ("♪ ... ♪", 3, "no-words"),
    ],
)
def test_a_label_is_judged_alike_in_any_script(text, seconds, fault):
    assert fault_of(Candidate(0, seconds, seconds, text, 0.9, False), Normaliser()) == fault


def test_a_loop_that_the_decoder_cut_off_is_dropped():
    assert fault_of(Candidate(0, 3, 3, SENTENCE, 0.9, True), Normaliser()) == "repetition"


def test_models_agree_whatever_their_case_digits_and_compounds():
    english = Normaliser("en")
    assert disagreement("21 lamp-posts, Sir!", "twenty one lampposts sir", english) == 0
    assert disagreement("a lamp post", "a damp coast", english) > MOST_DISAGREEMENT


def test_a_good_teacher_keeps_all_but_its_failures():
    good = [ScoredClip(0.8 + step / 100, step % 4, 100) for step in range(20)]
    assert choose_threshold(good) == DEFAULT_CONFIDENCE
    assert 0.75 < choose_threshold([*good, ScoredClip(0.75, 60, 100)]) < 0.8


def test_a_good_teacher_with_low_confidences_is_not_held_to_the_default():
    assert choose_threshold([ScoredClip(0.4 + step / 100, 3, 100) for step in range(20)]) == 0.4


def test_a_bad_teacher_keeps_nothing_however_sure_it_is():
    assert choose_threshold([ScoredClip(0.9 + step / 100, 50, 100) for step in range(10)]) > 1


@given(st.lists(st.tuples(st.integers(0, 20), st.integers(0, 40)), min_size=1))
def test_the_kept_dev_clips_are_good_and_are_half_of_a_fair_teachers(pairs):
    clips = [ScoredClip(twentieths / 20, errors, 100) for twentieths, errors in pairs]
    threshold = choose_threshold(clips)
    kept = [clip for clip in clips if clip.confidence >= threshold]
    assert cer_of(kept) <= 0.25
    if cer_of(clips) < 0.125:
        assert 2 * len(kept) >= len(clips)
