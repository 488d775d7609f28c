"""How long a run will take, from the pace of its first steps."""

import math
from typing import Any

from earsmith.console import duration, size
from earsmith.models.conformer_recipe import SIZES
from earsmith.settings.run import Settings

HOPELESS_SECONDS, HOPELESS_JOBS = 21 * 86_400, 30
# Evaluations and checkpoints, beside the steps.
OVERHEAD = 1.04


def forecast(
    settings: Settings,
    pace: float,
    epoch_audio_seconds: float,
    step_audio_seconds: float,
    parameters: int,
    fraction_left: float = 1.0,
) -> dict[str, Any]:
    """`pace` is in audio seconds a second."""
    length, limit = settings.length, settings.execution.time_limit
    epoch_seconds = OVERHEAD * epoch_audio_seconds / pace
    epochs: float = length.epochs or 0
    if length.max_steps:
        epochs = length.max_steps * step_audio_seconds / epoch_audio_seconds
    seconds = length.budget or epochs * epoch_seconds
    left = seconds * fraction_left
    allowed = min(HOPELESS_SECONDS, HOPELESS_JOBS * (limit or math.inf))
    slowness = left / max(allowed, 3600)  # Under an hour, nothing is hopeless.
    if length.budget:  # A budget is hopeless if it does not allow one epoch.
        slowness = epoch_seconds / length.budget
    elif limit and epoch_seconds > max(limit, 3600) and epochs * fraction_left > 1:
        slowness = max(slowness, epoch_seconds / limit)
    smaller = [name for name, one in SIZES.items() if one.parameters * slowness <= parameters]
    return {
        "audio_seconds_a_second": pace,
        "hours_an_epoch": epoch_seconds / 3600,
        "epochs": seconds / epoch_seconds,
        "hours": left / 3600,
        "jobs": math.ceil(left / (0.98 * limit)) if limit else 1,
        "hopeless": slowness > 1,
        "preset_that_fits": f"conformer-{smaller[-1]}" if slowness > 1 and smaller else None,
    }


def described(found: dict[str, Any], time_limit: float | None) -> str:
    hours = found["hours_an_epoch"]
    text = (
        f"Forecast: {hours:.3g} hours an epoch ({duration(hours * 3600)}) at "
        f"{found['audio_seconds_a_second']:,.1f} audio s/s; {found['epochs']:,.1f} epochs, "
        f"{duration(found['hours'] * 3600)} to go"
    )
    if time_limit:
        text += f", in {found['jobs']:,} job(s) of {duration(time_limit)}"
    text += (
        f". Peak memory {size(found['peak_memory_bytes'])} a process; "
        f"a checkpoint takes {size(found['checkpoint_bytes'])}."
    )
    if preset := found["preset_that_fits"]:
        text += f"\nThat is hopeless on this hardware. --model {preset} should fit."
    elif found["hopeless"]:
        text += (
            "\nThat is hopeless on this hardware, even for --model conformer-tiny. "
            "Use a GPU or more nodes, or a part of the corpus with --limit."
        )
    return text
