"""How many ranks a run starts on one machine, if the user does not say."""

import sys
from contextlib import suppress

from earsmith.errors import UserError
from earsmith.launch.request import TrainRequest
from earsmith.machine.cores import usable_cores
from earsmith.runs.config import read_settings
from earsmith.settings.run import LengthSettings

# A default step on CPUs has too few clips for more ranks.
MOST_CPU_PROCS = 4
# A shorter run does not earn back the seconds that starting its ranks takes.
LEAST_SECONDS, LEAST_STEPS, LEAST_EPOCHS = 60, 1_000, 20
_SMALL_MODELS = (None, "conformer", "conformer-tiny", "conformer-mini")


def default_procs(request: TrainRequest) -> int:
    """One per GPU. On CPUs a small model gains little from threads, and much from ranks."""
    settings = request.settings
    if settings.execution.device != "cpu":
        import torch

        if gpus := torch.cuda.device_count():
            return gpus
    # Other processes write to the real standard error, which a notebook does not show.
    if settings.execution.threads or settings.execution.sharded or sys.stderr is not sys.__stderr__:
        return 1
    model, length = settings.model, settings.length
    if request.run.config_file.exists():
        with suppress(UserError):  # The job itself reports a damaged file.
            begun = read_settings(request.run)
            model, length = begun.model, length if _is_given(length) else begun.length
    is_small = model.name in _SMALL_MODELS and not model.init
    return min(usable_cores(), MOST_CPU_PROCS) if is_small and _is_long(length) else 1


def _is_given(length: LengthSettings) -> bool:
    return bool(length.budget or length.max_steps or length.epochs)


def _is_long(length: LengthSettings) -> bool:
    return (
        not _is_given(length)
        or (length.budget or 0) >= LEAST_SECONDS
        or (length.max_steps or 0) >= LEAST_STEPS
        or (length.epochs or 0) >= LEAST_EPOCHS
    )
