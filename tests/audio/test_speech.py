from itertools import pairwise

import numpy as np
import pytest
from support import shared

from earsmith.audio import speech
from earsmith.audio.decode import read_audio
from earsmith.audio.speech import FRAME_SAMPLES, Stretch, stretches_of


@pytest.fixture(scope="module")
def clips():
    return list(map(read_audio, sorted(shared("LibriSpeech/test-other").rglob("*.flac"))[:12]))


def test_stretches_hold_all_speech_once_whatever_the_blocks(clips):
    first, silence = np.concatenate(clips[:-1]), np.zeros(50 * 16_000, np.float32)
    audio = np.concatenate([first, silence, clips[-1]])
    whole, parts = (list(stretches_of(np.array_split(audio, n), 480_000)) for n in (1, 97))
    spans = [(one.start, one.start + len(one.audio)) for one in whole]
    assert spans == [(one.start, one.start + len(one.audio)) for one in parts]
    assert all(end <= start for (_, end), (start, _) in pairwise(spans))
    assert max(end - start for start, end in spans) <= 480_000
    assert sum(float(one.audio @ one.audio) for one in whole) > 0.999 * float(audio @ audio)
    assert sum(len(one.audio) for one in whole) < len(audio) - 48 * 16_000
    assert all(one.speech[-1] < 0.5 for one in whole[:-1])


def test_quiet_speech_is_still_speech(clips):
    assert all(Stretch.of(clip / 200).is_surely_speech for clip in clips)


def test_a_brief_sound_counts_as_a_clip_and_is_in_doubt_within_a_recording(clips):
    sound = np.pad(clips[0][16_000:18_000], 7_000)
    alone = Stretch.of(sound)
    (within,) = stretches_of([np.pad(sound, 20 * 16_000)], 480_000)
    assert (within.speech >= 0.5).sum() > within.seconds
    assert (alone.is_surely_speech, within.is_surely_speech) == (True, False)


@pytest.mark.parametrize(("frames", "stretches"), [(2, 0), (3, 1)])
def test_a_sound_shorter_than_any_word_is_skipped(monkeypatch, frames, stretches):
    monkeypatch.setattr(speech, "_speech_probabilities", lambda audio: audio[::FRAME_SAMPLES])
    audio = np.pad(np.ones(frames, np.float32), 200).repeat(FRAME_SAMPLES)
    assert len(list(stretches_of([audio], 480_000))) == stretches


def test_a_click_does_not_hide_quiet_speech(clips):
    quiet = [np.concatenate([np.ones(1, np.float32), clip / 200]) for clip in clips]
    assert all(Stretch.of(clip).is_surely_speech for clip in quiet)


def test_a_click_does_not_hide_faint_speech():
    clip = read_audio(shared("common-voice/fa") / "clips/common_voice_fa_37266092.mp3")
    assert Stretch.of(clip).may_be_speech
