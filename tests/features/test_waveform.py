import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import tone

from earsmith.audio.responses import convolved, direct_path
from earsmith.features.augment import DRAWS_PER_CLIP
from earsmith.features.noise import NOISE_DRAWS, equalise, varied_noise
from earsmith.features.rooms import simulated_room
from earsmith.features.waveform import ACOUSTIC_DRAWS, WaveformAugmenter
from earsmith.runs.sounds import as_sound
from earsmith.settings.recipe import AugmentSettings


def hiss(samples, seed=0):
    return np.random.default_rng(seed).standard_normal(samples, np.float32) / 10


NOISES = [as_sound(hiss(700)), as_sound(tone(2, 900))]


def augmented(clips, seed=0, noises=(), responses=(), steps_done=0, **chosen):
    augmenter = WaveformAugmenter(AugmentSettings(**chosen), noises, responses)
    draws = np.random.default_rng(seed).random((len(clips), ACOUSTIC_DRAWS))
    audio, lengths = np.concatenate(clips), np.array(list(map(len, clips)))
    audio.flags.writeable = False
    return augmenter(audio, np.zeros(DRAWS_PER_CLIP, np.float32), lengths, draws, steps_done)


def level_db(audio):
    return 10 * np.log10(np.mean(np.square(audio, dtype=float)) + 1e-30)


def band_db(audio, lowest, highest):
    spectrum = np.abs(np.fft.rfft(audio * np.blackman(len(audio))))
    hertz = np.fft.rfftfreq(len(audio), 1 / 16_000)
    return level_db(spectrum[(hertz >= lowest) & (hertz <= highest)])


@settings(max_examples=25)
@given(st.integers(1, 9_000), st.integers(1, 5_000), st.floats(0, 0.99))
def test_convolution_in_blocks_is_convolution_without_the_direct_paths_delay(samples, taps, place):
    audio, response, delay = hiss(samples), hiss(taps, 1) / 10, int(place * taps)
    response[delay] = -1
    expected = np.convolve(audio, response)[delay : delay + samples]
    assert np.allclose(convolved(audio, response), expected, atol=1e-5)


def test_the_direct_path_is_not_a_stronger_reflection():
    response = np.zeros(900)
    response[[99, 100, 500]] = 0.55, 0.8, 1
    assert direct_path(response) == 100


@pytest.mark.parametrize("seed", range(4))
def test_each_clip_of_an_example_gets_noise_at_the_true_ratio_to_its_reverberant_self(seed):
    clips = [tone(1), tone(0.5, 700) / 30]
    wet = augmented(clips, seed, rooms=1)
    noise = augmented(clips, seed, NOISES, rooms=1, noise=1, noise_snr=(7, 7)) - wet
    for span in (slice(16_000), slice(16_000, None)):
        assert level_db(wet[span]) - level_db(noise[span]) == pytest.approx(7, abs=0.01)


@pytest.mark.parametrize(("steps_done", "snr_db"), [(0, 35), (50, 20), (100, 5), (900, 5)])
def test_noise_fades_in(steps_done, snr_db):
    fading = {"noise": 1, "noise_snr": (5, 5), "noise_fade_steps": 100}
    noise = augmented([tone()], 0, NOISES, steps_done=steps_done, **fading) - tone()
    assert level_db(tone()) - level_db(noise) == pytest.approx(snr_db, abs=0.01)


@pytest.mark.parametrize("responses", [[], [as_sound(np.array([0] * 40 + [1, 0, 0, 0.4], "f4"))]])
def test_a_room_keeps_the_length_the_level_and_the_time_of_a_click(responses):
    click = np.zeros(16_000, np.float32)
    click[5_000] = 0.5
    heard = augmented([click], responses=responses, rooms=1)
    assert (len(heard), heard.dtype, np.abs(heard).argmax()) == (16_000, np.float32, 5_000)
    assert level_db(heard) == pytest.approx(level_db(click), abs=0.01)
    assert level_db(heard[:5_000]) < -120 and level_db(heard[5_001:]) > -80


@pytest.mark.parametrize("rt60", [0.3, 1.2])
def test_a_simulated_room_decays_in_its_reverberation_time(rt60):
    response = simulated_room((rt60, rt60), [0.5, 0.5, 0.999, 0.3])
    early, late = (int(share * rt60 * 16_000) for share in (0.2, 0.5))
    fall = level_db(response[early:][:700]) - level_db(response[late:][:700])
    assert fall == pytest.approx(0.3 * 60, abs=1.5)


def test_the_telephone_keeps_its_band_in_time_and_cuts_the_noise_too():
    assert np.allclose(augmented([tone()], telephone=1)[300:-300], tone()[300:-300], atol=1e-3)
    heard = augmented([hiss(16_000)], 0, NOISES, noise=1, noise_snr=(0, 0), telephone=1)
    outside = max(band_db(heard, 0, 150), band_db(heard, 3_600, 8_000))
    assert outside < band_db(heard, 400, 3_300) - 70


def test_the_chance_is_the_share_of_clips_that_change():
    clips = [hiss(200)] * 400
    heard = augmented(clips, 0, NOISES, noise=0.3).reshape(400, 200)
    assert (heard != clips[0]).any(1).mean() == pytest.approx(0.3, abs=0.06)


@pytest.mark.parametrize("clip", [np.zeros(900, np.float32), tone()[5:6]])
def test_silence_and_a_single_sample_stay_finite_and_no_louder(clip):
    heard = augmented([clip], 0, NOISES, noise=1, rooms=1, telephone=1)
    assert len(heard) == len(clip) and np.abs(heard).max() <= 2 * np.abs(clip).max()


def test_one_recording_gives_noises_of_many_pitches():
    draws = np.random.default_rng(0).random((20, NOISE_DRAWS))
    noises = [varied_noise(NOISES[1:], 16_000, row) for row in draws]
    pitches = [np.abs(np.fft.rfft(noise)).argmax() for noise in noises]
    assert 450 <= min(pitches) < 600 and 1_400 < max(pitches) <= 1_800


@pytest.mark.parametrize(("hertz", "gain"), [(20, 4), (1_000, 17**0.5 / 2), (7_900, 2)])
def test_the_equaliser_has_its_gains(hertz, gain):
    audio = tone(1, hertz)
    equalise(audio, 1_000, 4, 0.5, 2)
    assert audio[8_000:].std() / tone().std() == pytest.approx(gain, rel=0.01)
