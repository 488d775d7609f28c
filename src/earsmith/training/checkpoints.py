"""Checkpoints: one file each, which takes its name only when whole."""

import re
from dataclasses import asdict
from pathlib import Path

from torch import Tensor, nn
from torch.optim import Optimizer

from earsmith.console import warn
from earsmith.errors import UserError
from earsmith.files import remove
from earsmith.models.tensors import DamagedError, read_facts, read_tensors, write_tensors
from earsmith.runs.folder import Run
from earsmith.training.optimizers import load_state, state_of
from earsmith.training.progress import Progress

CHECKPOINT_VERSION = 1
_NAME = re.compile(r"step-(\d+)\.safetensors")


def file_of(folder: Path, step: int) -> Path:
    return folder / f"step-{step:09d}.safetensors"


def steps_in(folder: Path) -> list[int]:
    """Oldest first."""
    return sorted(
        int(found[1]) for path in folder.glob("*") if (found := _NAME.fullmatch(path.name))
    )


def save_checkpoint(
    run: Run, network: nn.Module, optimizer: Optimizer, progress: Progress, keep: int
) -> None:
    tensors = {f"model/{name}": value for name, value in network.state_dict().items()}
    tensors |= {f"optimizer/{name}": value for name, value in state_of(optimizer, network).items()}
    run.checkpoints.mkdir(exist_ok=True)
    facts = {"version": CHECKPOINT_VERSION, "progress": asdict(progress)}
    write_tensors(file_of(run.checkpoints, progress.step), tensors, facts)
    for step in steps_in(run.checkpoints)[:-keep]:
        remove(file_of(run.checkpoints, step))


def restore_newest(run: Run, network: nn.Module, optimizer: Optimizer) -> Progress | None:
    """Restore the newest sound checkpoint, and drop damaged newer ones. None for a new run."""
    damaged: dict[Path, DamagedError] = {}
    for step in reversed(steps_in(run.checkpoints)):
        try:
            progress = restore(run, step, network, optimizer)
        except DamagedError as error:
            damaged[file_of(run.checkpoints, step)] = error
            continue
        for path, cause in damaged.items():
            warn(f"{path} is damaged ({cause}), so the run goes back to step {step:,}.")
            remove(path)
        return progress
    if damaged or run.state().get("step"):
        raise UserError(
            f"{run.checkpoints} holds no sound checkpoint. Restore one from a copy, or start a new "
            f"run from this one's best weights, with --init {run.path} and another -o."
        )
    return None


def restore(run: Run, step: int, network: nn.Module, optimizer: Optimizer) -> Progress:
    path = file_of(run.checkpoints, step)
    tensors, facts = read_tensors(path)
    if facts is None:
        raise DamagedError("it has no checksum")
    if facts["version"] > CHECKPOINT_VERSION:
        raise UserError(f"{path} was written by a newer earsmith. Upgrade earsmith.")

    def part(prefix: str) -> dict[str, Tensor]:
        return {n.removeprefix(prefix): t for n, t in tensors.items() if n.startswith(prefix)}

    try:
        network.load_state_dict(part("model/"))
    except RuntimeError as error:
        raise UserError(
            f"{path} does not fit the model in {run.config_file}. Undo the change to that file."
        ) from error
    load_state(optimizer, network, part("optimizer/"))
    return Progress(**facts["progress"])


def best_steps_named(run: Run) -> set[int]:
    """The best weights that a continuation from any kept checkpoint would need."""
    facts = (read_facts(file_of(run.checkpoints, step)) for step in steps_in(run.checkpoints))
    return {best["step"] for one in facts if one for best in one["progress"]["best"]}
