from types import SimpleNamespace

import numpy as np
import pytest

from earsmith.settings.run import Settings
from earsmith.training.callbacks.reporting import Warnings
from earsmith.training.progress import Progress
from earsmith.training.schedule import Schedule

# The default model's mean loss on AN4 at some steps, with learning rates of 0.002 and 0.1.
LEARNING = {1: 20, 45: 4.31, 110: 4.11, 170: 3.93, 230: 3.7, 300: 3.28, 500: 2.43}
STUCK = {1: 20, 15: 4.42, 140: 4.45, 170: 4.27, 265: 4.25, 360: 4.24, 500: 4.15}


@pytest.mark.parametrize(
    ("curve", "steps", "blank_until", "expected"),
    [
        (LEARNING, 500, 230, []),
        (LEARNING, 500, 400, []),
        (LEARNING, 200, 200, ["ended before"]),
        (STUCK, 500, 500, ["stays blank"]),
        (STUCK, 100_000, 1_100, ["stays blank"]),
    ],
)
def test_blank_output_is_a_fault_only_once_the_loss_stops_falling(
    curve, steps, blank_until, expected, capsys
):
    progress, random = Progress(), np.random.default_rng(0)
    warnings = Warnings(Schedule(Settings(), progress))
    for step in range(1, min(steps, 1_200) + 1):
        progress.step, progress.blank_in_a_row = step, step if step <= blank_until else 0
        loss = np.interp(step, list(curve), list(curve.values())) + random.normal(0, 0.1)
        event = {"step": step, "loss": loss, "fraction": step / steps}
        warnings.on_step(SimpleNamespace(**event, skipped=None, skipped_clips=[]))
    warnings.after_last_step()
    lines = capsys.readouterr().err.splitlines()
    assert all(phrase in line for phrase, line in zip(expected, lines, strict=True))
