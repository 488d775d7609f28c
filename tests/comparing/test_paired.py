import numpy as np
import pytest

from earsmith.scoring import paired
from earsmith.scoring.paired import paired_difference


def simulated(random, speakers, advantage=1.0):
    """Each system suits some voices, so that drawing clips would find false differences."""
    speaker = np.repeat(np.arange(speakers), random.integers(10, 30, speakers))
    words = random.integers(2, 20, len(speaker))
    a, b = (
        random.binomial(words, (factor * random.uniform(0.1, 0.3, speakers))[speaker])
        for factor in (1, advantage)
    )
    return b - a, words, speaker


@pytest.mark.parametrize("speakers", [4, 10, 40])
def test_equal_systems_differ_really_about_once_in_twenty(speakers, monkeypatch):
    monkeypatch.setattr(paired, "DRAWS", 999)
    random = np.random.default_rng(speakers)
    found = [paired_difference(*simulated(random, speakers)) for _ in range(600)]
    assert 0.025 < np.mean([one.p_value <= 0.05 for one in found]) < 0.075
    for difference, (low, high), p_value, *_ in found:
        assert low <= difference <= high
        assert (p_value <= 0.05) == (low > 0 or high < 0)


@pytest.mark.parametrize("speakers", [1, 2, 5, 10])
def test_a_large_difference_is_real_and_swapping_the_systems_mirrors_it(speakers):
    changes, words, speaker = simulated(np.random.default_rng(0), speakers, advantage=0.1)
    found, swapped = (paired_difference(one, words, speaker) for one in (changes, -changes))
    assert found.difference == changes.sum() / words.sum() == -swapped.difference
    assert found.interval[1] < 0 and found.p_value < 0.05
    assert found.is_by_group == (speakers > 2)
    assert swapped.interval == pytest.approx([-found.interval[1], -found.interval[0]], abs=0.005)


def test_a_gain_on_one_speaker_alone_is_not_real():
    speaker = np.repeat(np.arange(12), 50)
    assert paired_difference(-3 * (speaker == 0), np.full(600, 10), speaker).p_value > 0.5
