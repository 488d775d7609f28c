"""A teacher's targets, and whether a student meets them at the right frames."""

import numpy as np
import pytest
import torch
from support import build_network

from earsmith.features.augment import DRAWS_PER_CLIP, Augmentation
from earsmith.models import conformer
from earsmith.models.distillation import TARGET_WIDTH, compressed, imitation_loss
from earsmith.models.network import Network
from earsmith.settings.recipe import AugmentSettings
from earsmith.text.vocabulary import Vocabulary

LETTERS = Vocabulary("characters", ("", *"abc"))
UNMASKED = AugmentSettings(time_masks=0, frequency_masks=0, time_warp=0.2)


def augmentation(speeds, seed=0):
    draws = torch.rand(len(speeds), DRAWS_PER_CLIP, generator=torch.Generator().manual_seed(seed))
    return Augmentation(UNMASKED, torch.tensor(speeds), draws, seed)


def cosines(x):
    unit = torch.nn.functional.normalize(x.float(), dim=1)
    return unit @ unit.T


def test_targets_keep_which_frames_are_alike_and_lose_what_the_whole_clip_shares():
    torch.manual_seed(0)
    sounds = torch.randint(8, (100,))
    activations = torch.randn(8, 768)[sounds].repeat_interleave(2, 0) + 0.3 * torch.randn(200, 768)
    targets = compressed(activations, 100)
    assert targets.shape == (100, TARGET_WIDTH) and targets.dtype == torch.int8
    is_same = sounds[:, None] == sounds
    assert cosines(targets)[is_same].min() > 0.8 and cosines(targets)[~is_same].max() < 0.5
    other_voice = compressed(3 * activations + 10 * torch.randn(768), 100)
    assert (other_voice.int() - targets).abs().max() <= 1


def test_the_loss_is_zero_on_the_targets_and_two_opposite_and_ignores_padding():
    targets = torch.randint(-127, 127, (2, 10, TARGET_WIDTH), dtype=torch.int8)
    centres, valid = (torch.arange(10) + 0.5).repeat(2, 1) * 640, torch.ones(2, 10, dtype=bool)
    valid[1, 6:] = False
    student = torch.cat([targets / 7, torch.randn(2, 10, 5)], 2).masked_fill(~valid[..., None], 9)
    assert imitation_loss(student, targets, centres, valid) == pytest.approx(0, abs=1e-5)
    assert imitation_loss(-student, targets, centres, valid) == pytest.approx(2 * 16)


@pytest.mark.parametrize("stride", [2, 4, 8])
@pytest.mark.parametrize("speed", [0.85, 1.15])
def test_a_frame_gets_the_target_of_the_sound_that_it_hears(stride, speed, monkeypatch):
    network = build_network("conformer", {"width": 32, "layers": 2, "stride": stride}, LETTERS)
    audio, click = torch.zeros(1, 96_000), 70_000
    audio[0, click], samples = 1, torch.tensor([int(96_000 / speed)])
    monkeypatch.setattr(conformer, "imitation_loss", lambda _x, _targets, at, _valid: at[0])
    for seed in range(3):
        augmented = augmentation([speed], seed)
        heard = int(network.features(audio, samples, augmented)[0].sum(1).argmax()) // stride
        _, samples_at = network.taught_logits(audio, samples, augmented, torch.zeros(1))
        assert abs(samples_at[heard] - click) <= 160 * (stride / 2 + 1) * 1.4


def test_the_fused_kernels_and_plain_layers_give_the_same_loss_and_gradient():
    torch.manual_seed(0)
    options = {"width": 96, "layers": 3, "dropout": 0.0}
    network, samples = build_network("conformer", options, LETTERS), torch.tensor([16_000, 9_000])
    audio, targets = torch.randn(2, 16_000), torch.randint(-127, 127, (2, 25, TARGET_WIDTH))
    found = []
    for network.recomputes in (False, True):
        _, loss = network.taught_logits(audio, samples, augmentation([1.0, 1.0]), targets)
        network.zero_grad()
        loss.backward()
        found.append(np.append(network.subsampling.projection.weight.grad, loss.item()))
    assert np.abs(found[0][:-1]).max() > 0.01
    np.testing.assert_allclose(*found, atol=1e-3)


def test_a_users_network_keeps_a_module_that_it_calls_activations():
    network = Network()
    network.activations = own = torch.nn.ModuleList([torch.nn.ReLU()])
    assert network.activations is own
