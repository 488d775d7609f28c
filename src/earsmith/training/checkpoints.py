"""Saving a run's state while it goes on training, and restoring it."""

import threading
from concurrent.futures import Future, wait
from contextlib import ExitStack, suppress
from copy import deepcopy
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from earsmith.console import warn
from earsmith.errors import UserError
from earsmith.files import remove
from earsmith.machine.cores import usable_memory
from earsmith.models.weight_memory import disk_memory
from earsmith.parallel.process_group import ProcessGroup
from earsmith.parallel.shards import is_sharded, local, with_rows
from earsmith.runs.folder import Run
from earsmith.runs.metrics import length_to_keep
from earsmith.runs.state import facts_in
from earsmith.training import checkpoint_files as files
from earsmith.training.callbacks.base import CallbackList, CheckpointEvent
from earsmith.training.memory import peak_bytes
from earsmith.training.optimizers import empty_optimizer_state, optimizer_state
from earsmith.training.progress import Progress
from earsmith.training.stop_policy import StopPolicy

# A copy for the background may take this share of the memory that the node's ranks leave.
COPY_MEMORY_SHARE = 0.5
# A write is given this long to end, so that a small model's is announced before the next step.
BRIEF_WRITE_SECONDS = 0.5


class _Write(NamedTuple):
    path: Future[Path]
    progress: Progress


@dataclass(kw_only=True)
class Checkpointer:
    """Every rank has one. In a replicated run, only rank 0's writes."""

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
        self._facts = facts_in(self.run.state()) if self.group.is_first else {}
        self._write: _Write | None = None
        self._scratch = ExitStack()
        self._is_sharded = any(map(is_sharded, self.network.parameters()))
        self._writers = self.group.background_group() if self._is_sharded else None

    def save(self, *, in_background: bool) -> None:
        """Write a checkpoint, unless the newest is up to date. Every rank must call this."""
        with self.stop_policy.outside_steps(saving=True), self.group.patiently():
            self._finish_write()
            if self._saved == self._step_and_evaluation():
                return
            self.callbacks.before_checkpoint()
            self._saved = self._step_and_evaluation()
            if self.group.is_first or self._is_sharded:
                tensors, progress = self._tensors(), deepcopy(self.progress)
                copies = self._copies(tensors) if in_background else None
                self._write = _Write(Future(), progress)
                given = self._write, copies or tensors
                threading.Thread(target=self._write_apart, args=given, daemon=True).start()
                wait([self._write.path], BRIEF_WRITE_SECONDS if copies else None)
                self.poll()

    def poll(self) -> None:
        """Announce a checkpoint that has become whole, or raise the error that it met."""
        if self._write and self._write.path.done():
            self._finish_write()

    def close(self) -> None:
        """After a crash, finish a checkpoint that is under way, unless it needs the other ranks."""
        if self._write and not self._is_sharded:
            wait([self._write.path])

    def _finish_write(self) -> None:
        if not self._write:
            return
        (written, progress), self._write = self._write, None
        with self.group.blaming_peers():
            path = written.result()
        if self.group.is_first:
            if self.run.has_damaged_state:
                warn(f"{self.run.state_file} was damaged, and is written again.")
                self.run.replace_state("running", "training", self._facts)
            self.run.record("running", "training", **progress.run_facts())
            self.callbacks.on_checkpoint(CheckpointEvent(step=progress.step, path=str(path)))

    def _step_and_evaluation(self) -> tuple[int, int, bool]:
        return self.progress.step, self.progress.evaluated_step, self.progress.before is None

    def _tensors(self) -> dict[str, Tensor]:
        state = optimizer_state(self.optimizer, self.network)
        return _prefixed("model", self.network.state_dict()) | _prefixed("optimizer", state)

    def _copies(self, tensors: dict[str, Tensor]) -> dict[str, Tensor] | None:
        """Copies that later steps leave alone. None if the host has no room for them."""
        if self._is_sharded and self.group.device.type == "cpu":
            # Here the host's memory is what sharding is meant to save.
            self.run.checkpoints.mkdir(exist_ok=True)
            disk = self._scratch.enter_context(disk_memory(self.run.checkpoints))
            return {name: with_rows(one, disk.copy(local(one))) for name, one in tensors.items()}
        ranks = self.group.info.local_size
        free = usable_memory() - ranks * peak_bytes(torch.device("cpu"))
        needed = sum(local(tensor).nbytes for tensor in tensors.values())
        if needed * (ranks if self._is_sharded else 1) > COPY_MEMORY_SHARE * free:
            return None
        return {name: tensor.to("cpu", copy=True) for name, tensor in tensors.items()}

    def _write_apart(self, write: _Write, tensors: dict[str, Tensor]) -> None:
        """In a daemon thread: an executor's would keep a rank alive whose peer hangs."""
        try:
            write.path.set_result(self._write_files(tensors, write.progress))
        except Exception as error:
            write.path.set_exception(error)

    def _write_files(self, tensors: dict[str, Tensor], progress: Progress) -> Path:
        # A checkpoint may be published, so it holds no local path. Each job is given the store.
        facts = facts_in(self._facts, "store_places", "metrics_end", *progress.run_facts())
        records = {"progress": asdict(progress), "run": facts}
        given = self.run.checkpoints, progress.step, tensors, records
        with self._scratch, self.stop_policy.timing_write():
            if self._is_sharded:
                path = files.write_sharded(*given, self._writers)
            else:
                path = files.write_whole(*given)
        if self.group.is_first:
            files.prune(self.run.checkpoints, progress.step, self.keep)
            if progress.step > self._first_step:
                remove(self.run.chain.tries_file)
        return path


def restore_newest(
    run: Run, network: nn.Module, optimizer: Optimizer, group: ProcessGroup
) -> Progress | None:
    """Every rank restores the newest intact checkpoint. None for a new run."""
    if (name := group.on_first(lambda: _name_to_restore(run))) is None:
        return None
    path, weights = run.checkpoints / name, network.state_dict()
    if not (metadata := files.metadata_of(path)):
        raise UserError(
            f"Rank {group.rank} cannot read the checkpoint that rank 0 can ({path}). "
            f"Put {run.path} on a file system that all nodes share."
        )
    layout, tensors = files.layout_of(path), _prefixed("model", weights)
    shapes = {name: shape for name, (shape, _) in layout.items() if name.startswith("model/")}
    if shapes != {name: tensor.shape for name, tensor in tensors.items()}:
        raise UserError(
            f"{path} does not fit the model in {run.config_file}. Undo the change to that file."
        )
    moments = {name.partition("/")[2]: one for name, one in layout.items() if name not in shapes}
    tensors |= _prefixed("optimizer", empty_optimizer_state(optimizer, network, moments))
    files.read_into(path, tensors)
    network.load_state_dict(weights)  # A user's network may have given copies.
    progress = Progress(**metadata["progress"])
    progress.metrics_bytes = group.on_first(lambda: _rewind_records(run, progress))
    return progress


def best_steps_needed(run: Run) -> set[int]:
    """The best weights that a continuation from any kept checkpoint would need."""
    steps = set()
    for metadata in map(files.metadata_of, files.saved_steps(run.checkpoints)):
        with suppress(KeyError, TypeError):  # No run continues from a damaged one.
            steps |= {best["step"] for best in metadata["progress"]["best"]}
    return steps


def _name_to_restore(run: Run) -> str | None:
    path = files.newest_sound(run, is_needed=bool(run.state().get("step")))
    return path.name if path else None


def _rewind_records(run: Run, progress: Progress) -> int:
    """Put `state.json` at the checkpoint, and return how many bytes of the metrics precede it."""
    run.record("running", "setting up", **progress.run_facts() | {"metrics_end": None})
    return length_to_keep(run.metrics_file, progress.metrics_bytes, progress.includes)


def _prefixed(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {f"{prefix}/{name}": tensor for name, tensor in tensors.items()}
