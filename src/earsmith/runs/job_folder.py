"""A folder that jobs work in, as `--on`, `status`, `logs`, `wait` and `cancel` know it."""

from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Unpack

from earsmith.runs.chain import JobChain
from earsmith.runs.state import RunFacts, RunState, State, read_state, write_state


@dataclass(frozen=True)
class JobFolder(ABC):
    path: Path

    command: ClassVar[str]
    """The `earsmith` command that works in it."""
    worked: ClassVar[str]
    """For messages: the past tense of `command`."""
    saved_work: ClassVar[str]
    """For messages: what a job saves, and the next continues from."""

    @property
    def records(self) -> Path:
        """Where the jobs' own files lie."""
        return self.path

    @property
    def state_file(self) -> Path:
        return self.records / "state.json"

    @property
    def metrics_file(self) -> Path:
        return self.records / "metrics.jsonl"

    @property
    def logs(self) -> Path:
        return self.records / "logs"

    @property
    def log_file(self) -> Path:
        return self.logs / f"{self.command}.log"

    @property
    def chain(self) -> JobChain:
        return JobChain(self.records / "job", self.command)

    @property
    def stop_files(self) -> tuple[Path, ...]:
        return self.path / "STOP", self.path / "stop"

    @abstractmethod
    def state(self) -> RunState:
        """Empty before the first job."""

    @abstractmethod
    def state_if_sound(self) -> RunState:
        """Empty also if it is damaged."""

    @abstractmethod
    def record(self, state: State, reason: str, **facts: Unpack[RunFacts]) -> None:
        """Update `state.json`."""


class LabelFolder(JobFolder):
    """The folder of `label`. Its records are hidden, so that `prepare` sees only a corpus."""

    command, worked, saved_work = "label", "labelled", "batch"

    @property
    def records(self) -> Path:
        return self.path / ".labelling"

    @property
    def stop_files(self) -> tuple[Path, ...]:
        """The folder may hold a user's own files, and one of them may be called `stop`."""
        return (self.records / "STOP",)

    def state(self) -> RunState:
        """A damaged file counts as none, since no transcript depends on it."""
        with suppress(ValueError):
            return read_state(self.state_file, is_set_up=False)
        return {}

    def state_if_sound(self) -> RunState:
        return self.state()

    def record(self, state: State, reason: str, **facts: Unpack[RunFacts]) -> None:
        write_state(self.state_file, state, reason, facts)
