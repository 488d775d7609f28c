import numpy as np
import pytest
import torch
from support import tone

from earsmith.features.augment import DRAWS_PER_CLIP, WAVEFORM_DRAWS, Augmentation
from earsmith.features.mel import LogMel
from earsmith.features.spectra import power_spectra
from earsmith.features.waveform import ACOUSTIC_DRAWS, WaveformAugmenter
from earsmith.settings.recipe import AugmentSettings

STILL = {"frequency_warp": 0, "time_warp": 0}


def test_speed_moves_frames_and_pitch_as_resampling_would():
    def two_tones(speed):
        return torch.from_numpy(
            np.concatenate([tone(1 / speed, hertz * speed) for hertz in (500, 3000)])
        )

    faster, features = two_tones(1.1), LogMel()
    samples = torch.tensor([len(faster)])
    augmentation = Augmentation(
        AugmentSettings(**STILL), torch.tensor([1.1]), torch.rand(1, DRAWS_PER_CLIP), 0
    )
    ours = features.log_energies(two_tones(1)[None], samples, augmentation)[0].argmax(2)
    truth = features.log_energies(faster[None], samples, None)[0].argmax(2)
    assert (ours == truth).float().mean() > 0.97


def disturbed(clip, draws, settings, noises):
    augmenter = WaveformAugmenter(settings, corpus_noises=noises)
    return augmenter(clip, draws, np.array([len(clip)]), np.zeros((1, ACOUSTIC_DRAWS)))


def test_noise_is_mixed_at_the_drawn_ratio_and_a_shift_keeps_the_length():
    clip, draws = tone(), np.zeros(DRAWS_PER_CLIP, np.float32)
    noise = np.random.default_rng(0).standard_normal(5_000, np.float32)
    draws[WAVEFORM_DRAWS] = 0, 0.5, 0, 0, 0.25  # The shift, mix, file, start and ratio.
    assert np.array_equal(disturbed(clip, draws, AugmentSettings(noise=0.4), [noise]), clip)
    mixed = disturbed(clip, draws, AugmentSettings(noise=0.6, noise_snr=(10, 50)), [noise])
    assert (mixed - clip).std() / clip.std() == pytest.approx(0.1, rel=0.01)
    shifted = disturbed(clip, draws, AugmentSettings(shift_seconds=0.1), [])
    assert np.array_equal(shifted, np.concatenate([clip[1_600:], np.zeros(1_600)]))
    assert np.array_equal(clip, tone())


def test_the_compiled_spectra_equal_those_of_pytorch():
    audio, window = torch.randn(3, 20_000), torch.hann_window(512)
    centres = torch.randint(-300, 21_000, (3, 199))
    plain = power_spectra(audio.clone().requires_grad_(), centres, window)
    torch.testing.assert_close(power_spectra(audio, centres, window), plain, rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("samples", [1, 159, 160, 50_000])
def test_features_for_inference_equal_those_for_training(samples):
    audio, lengths = torch.randn(2, samples + 700), torch.tensor([samples, 1])
    expected = LogMel().log_energies(audio, lengths, None)
    torch.testing.assert_close(LogMel().eval().log_energies(audio, lengths, None), expected)
