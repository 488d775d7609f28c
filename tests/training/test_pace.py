"""The time left on the progress line."""

from types import SimpleNamespace

import pytest

from earsmith.settings.run import Settings
from earsmith.training.pace import PaceMeter

STEPS_AN_EPOCH, FROZEN_SECONDS = 10, 9


def paces(length, step_seconds, fractions, filling_epochs=1):
    """After each step of a run that spends all but one second of a step on frozen layers."""
    progress = SimpleNamespace(epochs_done=0)
    cache = SimpleNamespace(seconds_saved=0, filling_epochs=filling_epochs)
    meter = PaceMeter(SimpleNamespace(settings=Settings(length=length), progress=progress), cache)
    for step, fraction in enumerate(fractions, 1):
        progress.epochs_done = step / STEPS_AN_EPOCH
        cache.seconds_saved += step_seconds[step - 1] - 1
        elapsed = sum(step_seconds[:step])
        meter.add(SimpleNamespace(elapsed_seconds=elapsed, fraction=fraction, audio_seconds=30))
        yield meter.pace()


@pytest.mark.parametrize("steps", [6, 10, 40])
@pytest.mark.parametrize("frozen_seconds", [0, FROZEN_SECONDS])
@pytest.mark.parametrize("filling_epochs", [1, 3])
def test_the_time_left_is_what_the_remaining_steps_take(steps, frozen_seconds, filling_epochs):
    seconds = [
        1 + frozen_seconds * (step < filling_epochs * STEPS_AN_EPOCH) for step in range(steps)
    ]
    fractions = [(n + 1) / steps for n in range(steps)]
    first, *later = paces({"max_steps": steps}, seconds, fractions, filling_epochs)
    assert first is None
    assert later[0].audio_seconds_a_second == 30 / (1 + frozen_seconds)
    remaining = [sum(seconds[done:]) for done in range(2, steps + 1)]
    assert [pace.seconds_left for pace in later] == pytest.approx(remaining)


def test_a_cache_does_not_shorten_a_budget():
    *_, last = paces({"budget": "200s"}, [1 + FROZEN_SECONDS] * 3, [0.05, 0.1, 0.15])
    assert last.seconds_left == pytest.approx(170)
