"""Checkpoints: one file each, which takes its name only when whole."""

import re
from dataclasses import asdict, dataclass
from pathlib import Path

from torch import Tensor, nn
from torch.optim import Optimizer

from earsmith.console import warn
from earsmith.errors import UserError
from earsmith.files import remove
from earsmith.models.tensors import DamagedError, read_metadata, read_tensors, write_tensors
from earsmith.parallel.process_group import ProcessGroup
from earsmith.runs.folder import Run
from earsmith.training.callbacks.base import CallbackList, CheckpointEvent
from earsmith.training.optimizers import load_optimizer_state, optimizer_state
from earsmith.training.progress import Progress
from earsmith.training.stop_policy import StopPolicy

CHECKPOINT_VERSION = 1
_NAME = re.compile(r"step-(\d+)\.safetensors")


def step_file(folder: Path, step: int) -> Path:
    return folder / f"step-{step:09d}.safetensors"


def steps_in(folder: Path) -> list[int]:
    """Oldest first."""
    return sorted(
        int(found[1]) for path in folder.glob("*") if (found := _NAME.fullmatch(path.name))
    )


@dataclass(kw_only=True)
class Checkpointer:
    run: Run
    network: nn.Module
    optimizer: Optimizer
    progress: Progress
    keep: int
    group: ProcessGroup
    stop_policy: StopPolicy
    callbacks: CallbackList
    is_resumed: bool

    def __post_init__(self) -> None:
        self._first_step = self.progress.step
        self._saved = self._step_and_evaluation() if self.is_resumed else None

    def save(self) -> None:
        """Write a checkpoint, unless the newest is up to date. Only rank 0 writes."""
        if not self.group.is_first or self._saved == self._step_and_evaluation():
            return
        with self.stop_policy.outside_steps(saving=True):
            self.callbacks.before_checkpoint()
            path = self._write()
            self.run.record("running", "training", **self.progress.run_facts())
            if self.progress.step > self._first_step:
                remove(self.run.chain.tries_file)
            self.callbacks.on_checkpoint(CheckpointEvent(step=self.progress.step, path=str(path)))
        self._saved = self._step_and_evaluation()

    def _step_and_evaluation(self) -> tuple[int, int, bool]:
        return self.progress.step, self.progress.evaluated_step, self.progress.before is None

    def _write(self) -> Path:
        folder, state = self.run.checkpoints, optimizer_state(self.optimizer, self.network)
        tensors = {f"model/{name}": value for name, value in self.network.state_dict().items()}
        tensors |= {f"optimizer/{name}": value for name, value in state.items()}
        folder.mkdir(exist_ok=True)
        metadata = {"version": CHECKPOINT_VERSION, "progress": asdict(self.progress)}
        write_tensors(path := step_file(folder, self.progress.step), tensors, metadata)
        for step in steps_in(folder)[: -self.keep]:
            remove(step_file(folder, step))
        return path


def restore_newest(run: Run, network: nn.Module, optimizer: Optimizer) -> Progress | None:
    """Restore the newest intact checkpoint, and drop damaged newer ones. None for a new run."""
    damaged: dict[Path, DamagedError] = {}
    for step in reversed(steps_in(run.checkpoints)):
        try:
            progress = restore(run, step, network, optimizer)
        except DamagedError as error:
            damaged[step_file(run.checkpoints, step)] = error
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
    path = step_file(run.checkpoints, step)
    tensors, metadata = read_tensors(path)
    if metadata is None:
        raise DamagedError("it has no checksum")
    if metadata["version"] > CHECKPOINT_VERSION:
        raise UserError(f"{path} was written by a newer earsmith. Upgrade earsmith.")

    def part(prefix: str) -> dict[str, Tensor]:
        return {n.removeprefix(prefix): t for n, t in tensors.items() if n.startswith(prefix)}

    try:
        network.load_state_dict(part("model/"))
    except RuntimeError as error:
        raise UserError(
            f"{path} does not fit the model in {run.config_file}. Undo the change to that file."
        ) from error
    load_optimizer_state(optimizer, network, part("optimizer/"))
    return Progress(**metadata["progress"])


def best_steps_needed(run: Run) -> set[int]:
    """The best weights that a continuation from any kept checkpoint would need."""
    metadata = (
        read_metadata(step_file(run.checkpoints, step)) for step in steps_in(run.checkpoints)
    )
    return {best["step"] for one in metadata if one for best in one["progress"]["best"]}
