import pytest
from support import SMALL

import earsmith
from earsmith.training.step import Stepper
from earsmith.training.stop_policy import StopPolicy


def test_a_trial_of_slow_steps_ends_early_and_leaves_out_the_warm_up(store, tmp_path, monkeypatch):
    passes, accumulate = [], Stepper.accumulate

    def recorded(stepper, loaded, progress, *, is_probe=False):
        passes.append((is_probe, loaded.examples.seconds))
        accumulate(stepper, loaded, progress, is_probe=is_probe)

    monkeypatch.setattr("earsmith.training.memory.LARGE_WEIGHT_BYTES", 0)
    monkeypatch.setattr(Stepper, "accumulate", recorded)
    seconds = iter([9.0, 3.0, 1.5, 0.9, 2.1])
    monkeypatch.setattr(StopPolicy, "count_votes", lambda *_: next(seconds))
    found = earsmith.train(store, tmp_path / "run", trial=True, settings=SMALL)
    assert [is_probe for is_probe, _ in passes] == [True] + [False] * 5
    audio_seconds = sum(seconds for _, seconds in passes[-3:])
    assert found["audio_seconds_a_second"] == pytest.approx(audio_seconds / 4.5)
