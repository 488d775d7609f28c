from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import shared, tone

from earsmith.audio.decode import read_audio
from earsmith.labelling import sections
from earsmith.labelling.sections import MAX_CLIP_SECONDS, passages_of, sections_of
from earsmith.labelling.transcribing import owners_of


@pytest.fixture(scope="module")
def speech():
    clips = sorted(shared("LibriSpeech/test-other").rglob("*.flac"))[:12]
    return np.concatenate(list(map(read_audio, clips)))[: 60 * 16_000]


def clips_of(audio):
    (section,) = sections_of([audio], lambda _: True)
    return [clip for passage in passages_of(section) for clip in passage.clips]


def test_sections_tile_a_recording_whoever_cuts_them(speech, monkeypatch):
    monkeypatch.setattr(sections, "SECTION_SAMPLES", 15 * 16_000)
    monkeypatch.setattr(sections, "_SEARCH_SAMPLES", 2 * 16_000)
    whole = list(sections_of([speech], lambda _: True))
    odd = sections_of(np.array_split(speech, 41), lambda number: number % 2)
    assert [one.is_last for one in whole] == [False, False, False, True]
    assert np.array_equal(np.concatenate([one.audio for one in whole]), speech)
    assert [(one.start, len(one.audio)) for one in odd] == [
        (one.start, len(one.audio)) for one in whole[1::2]
    ]


def test_clips_are_trainable_and_hold_the_speech_without_a_long_pause(speech):
    audio = np.insert(speech, 40 * 16_000, np.zeros(10 * 16_000))
    clips = clips_of(audio)
    assert max(clip.seconds for clip in clips) <= MAX_CLIP_SECONDS
    assert all(one.start + len(one.audio) <= other.start for one, other in pairwise(clips))
    assert sum(float(clip.audio @ clip.audio) for clip in clips) > 0.995 * float(audio @ audio)
    assert sum(clip.seconds for clip in clips) < 61


def test_silence_noise_and_music_give_no_clips():
    noise = np.random.default_rng(0).normal(0, 0.1, 5 * 16_000).astype("f4")
    chords = [tone(0.4, hertz) + tone(0.4, 1.5 * hertz) for hertz in (220, 294, 330, 262) * 3]
    dishes = read_audio(next(shared("speech-commands-10").rglob("doing_the_dishes.*")))
    for sound in (0 * noise, noise, np.concatenate(chords), dishes[: 10 * 16_000]):
        assert not clips_of(sound)


@given(st.lists(st.integers(0, 10**9), min_size=1), st.integers(1, 8))
def test_whole_recordings_are_balanced_and_long_ones_are_shared(sizes, workers):
    owners, loads = owners_of(sizes, workers), [0] * workers
    for size, owner in zip(sizes, owners, strict=True):
        if owner is not None:
            loads[owner] += size
    assert max(loads) - min(loads) <= sum(sizes) / workers / 4
    assert owners_of([1] * 99 + [100], workers).count(None) == 1
