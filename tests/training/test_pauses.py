"""`augment.pauses`."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import SMALL, PauseAt, digest_of, steps_of, tone

import earsmith
from earsmith.models.distillation import target_frames
from earsmith.planning.pauses import Pauses
from earsmith.training.step import Stepper


@given(st.integers(0, 99), st.floats(0, 1))
def test_a_clips_pauses_depend_on_no_other_and_keep_it_within_the_longest(seed, chance):
    samples, rows = np.random.default_rng(seed).integers(1, 90_000, 400), np.arange(400)
    pauses = Pauses.of(chance, samples.max(), seed, epoch=0)
    lengths = pauses.lengths(rows, samples)
    assert lengths.min() >= 0 and (samples + lengths.sum(1)).max() == samples.max()
    assert lengths.any(1).mean() == pytest.approx(chance, abs=0.12)
    assert np.array_equal(pauses.lengths(rows[7::3], samples[7::3]), lengths[7::3])


def test_a_pause_is_silence_or_noise_well_below_the_clip():
    clip, pauses = tone(), Pauses.of(1, 99_999, 0, 0)
    longer = [pauses.around(clip, row, 640, 1_280) for row in range(60)]
    assert all(np.array_equal(one[640:-1_280], clip) for one in longer)
    levels = np.array([one[-1_280:].std() / clip.std() for one in longer])
    assert 5 < (levels == 0).sum() < 30 and 0.05 < levels.max() < 0.25


def test_audio_and_a_teachers_targets_are_as_long_as_planned(store, trained, tmp_path, monkeypatch):
    steps, accumulate = [], Stepper.accumulate

    def recorded(stepper, loaded, *more, **options):
        steps.append(loaded)
        return accumulate(stepper, loaded, *more, **options)

    monkeypatch.setattr(Stepper, "accumulate", recorded)
    settings = SMALL | {"augment.pauses": 1.0, "augment.speed": 0.0, "augment.rooms": 0.5}
    earsmith.train(store, tmp_path / "run", teacher=trained, max_steps=4, settings=settings)
    for step in steps[-4:]:
        assert list(map(len, step.audio)) == step.share.samples.tolist()
        frames = target_frames(step.share.samples)
        assert list(map(len, step.teacher_targets)) == pytest.approx(frames, abs=1)
        for targets, pauses in zip(step.teacher_targets, step.pauses, strict=True):
            assert targets.any(1).nonzero()[0] == pauses[0, 0] // 640
    assert any(pauses.any() for pauses in steps[-1].pauses)


def test_a_streaming_run_continues_as_if_it_had_not_stopped(store, tmp_path):
    options = {"max_steps": 24, "settings": SMALL | {"model.streaming": True}}
    earsmith.train(store, tmp_path / "whole", **options)
    earsmith.train(store, tmp_path / "paused", callbacks=PauseAt(9), **options)
    earsmith.train(store, tmp_path / "paused", **options)
    assert len(steps_of(tmp_path / "paused")) == 24
    assert digest_of(tmp_path / "paused") == digest_of(tmp_path / "whole")
