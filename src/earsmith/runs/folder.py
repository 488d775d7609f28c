"""The run folder: where each part lies, and how the last job ended."""

import shutil
from contextlib import suppress
from pathlib import Path
from typing import Unpack

from earsmith.errors import UserError
from earsmith.files import PARTIAL_SUFFIX, remove
from earsmith.lock import LOCK_FILE
from earsmith.runs.job_folder import JobFolder
from earsmith.runs.metrics import last_checksum
from earsmith.runs.state import Choice as Choice
from earsmith.runs.state import JobHardware as JobHardware
from earsmith.runs.state import RunFacts as RunFacts
from earsmith.runs.state import RunState as RunState
from earsmith.runs.state import State, facts_in, read_state, write_state

# What a folder may hold before any job has recorded a state, and then until the run is set up.
_BEFORE_STATE = {LOCK_FILE, ".DS_Store", "lost+found", "logs", "data", "downloads", "job"}
_DURING_SET_UP = {"state.json", "left-out.tsv", "vocabulary.json", "corpus.json", "clips.npz"}
_DURING_SET_UP |= {"noise.arrow", "rooms.arrow"}


class DamagedStateError(UserError):
    """`state.json` is damaged or missing. `train` makes it again."""


class Run(JobFolder):
    command, worked, saved_work = "train", "trained", "checkpoint"

    @property
    def config_file(self) -> Path:
        """Written last when a run is set up, so a run without it has not begun."""
        return self.path / "config.toml"

    @classmethod
    def of_model(cls, folder: Path) -> "Run | None":
        """The run that a saved model lies in."""
        run = cls(folder.absolute().parent)
        return run if folder.name == "model" and run.is_set_up else None

    @classmethod
    def begun(cls, path: Path) -> "Run":
        """A run that has begun to train, given its folder or that of its model."""
        run = cls.of_model(path) or cls(path)
        if run.state() and run.is_set_up:
            return run
        if run.state() or run.chain.record():
            raise UserError(
                f"The run {path} has not begun to train here. See: earsmith status {path}"
            )
        cause = "is not a run" if path.exists() else "does not exist"
        raise UserError(f"{path} {cause}. Name the folder that `earsmith train -o` wrote.")

    @property
    def vocabulary_file(self) -> Path:
        return self.path / "vocabulary.json"

    @property
    def corpus_file(self) -> Path:
        return self.path / "corpus.json"

    @property
    def clips_file(self) -> Path:
        return self.path / "clips.npz"

    @property
    def report_file(self) -> Path:
        return self.path / "report.html"

    @property
    def data(self) -> Path:
        return self.path / "data"

    def own_store(self, number: int, count: int) -> Path:
        """Where a raw corpus is prepared, given its place among the run's `count` corpora."""
        return self.data / str(number + 1) if count > 1 else self.data

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    @property
    def base_file(self) -> Path:
        """The weights at step 0, if checkpoints hold only a part of them."""
        return self.path / "base.safetensors"

    @property
    def cache(self) -> Path:
        return self.path / "cache"

    @property
    def best(self) -> Path:
        return self.path / "best"

    @property
    def model(self) -> Path:
        return self.path / "model"

    @property
    def downloads(self) -> Path:
        return self.path / "downloads"

    @property
    def is_set_up(self) -> bool:
        """Whether the folder holds a run that has begun, even if it has lost one of its files."""
        fixed = (self.vocabulary_file, self.corpus_file, self.clips_file)
        later = (self.config_file, self.metrics_file, self.checkpoints)
        return sum(map(Path.exists, fixed)) > 1 and any(map(Path.exists, later))

    @property
    def train_again(self) -> str:
        """The fix for a file that `train` makes again, as a part of a message."""
        return f"run `earsmith train DATA -o {self.path}` again"

    @property
    def start_anew(self) -> str:
        """The fix for a run that cannot continue, as a part of a message."""
        return f"start a new run from its best weights, with --init {self.path} and another -o"

    def check_is_ours(self) -> None:
        """Refuse anything but a run, an empty folder, or no folder."""
        if self.state_if_sound() or self.is_set_up:
            return
        if self.path.exists() and not self.path.is_dir():
            raise UserError(f"{self.path} is a file. Give -o a new folder, or a run to continue.")
        names = {
            path.name for path in self.path.glob("*") if not path.name.endswith(PARTIAL_SUFFIX)
        }
        if names - _BEFORE_STATE - (_DURING_SET_UP if self._has_had_a_job else set()):
            state = f" Or its {self.state_file.name} is damaged." * self.state_file.exists()
            raise UserError(
                f"{self.path} holds other files, and no run.{state} Give -o a new or empty folder."
            )

    def state(self) -> RunState:
        """Empty before the first job. Raises `DamagedStateError`."""
        is_set_up = self.is_set_up  # A job records its facts first, so this is looked at first.
        if not is_set_up and not self.state_file.exists():
            return {}
        try:
            return read_state(self.state_file, is_set_up=is_set_up)
        except ValueError as error:
            if not is_set_up and not self._has_had_a_job:
                fix = "Name the folder that `earsmith train -o` wrote, or delete that file."
                message = f"{self.state_file} is damaged, or no part of a run ({error}). {fix}"
            else:
                message = f"{self.state_file} is damaged ({error}). To mend it, {self.train_again}."
            raise DamagedStateError(message) from error

    def state_if_sound(self) -> RunState:
        """Empty if it is damaged."""
        with suppress(DamagedStateError):
            return self.state()
        return {}

    @property
    def has_damaged_state(self) -> bool:
        return (self.is_set_up or self.state_file.exists()) and not self.state_if_sound()

    def record(self, state: State, reason: str, **facts: Unpack[RunFacts]) -> None:
        """Update `state.json`. Facts that are not given stay as they were.

        A damaged file is left for `train` to mend, since writing over it would hide the loss.
        """
        with suppress(DamagedStateError):
            if "step" in facts:
                facts.setdefault("metrics_end", last_checksum(self.metrics_file))
            self.replace_state(state, reason, facts_in(self.state()) | facts)

    def replace_state(self, state: State, reason: str, facts: RunFacts) -> None:
        write_state(self.state_file, state, reason, facts)

    @property
    def _has_had_a_job(self) -> bool:
        return self.log_file.exists()

    def remove_leftovers(self) -> None:
        """Delete the half-written files of a killed job. The caller must hold the lock."""
        for folder in (self.path, self.checkpoints, self.best, self.model):
            for pattern in (f".*{PARTIAL_SUFFIX}", ".tmp*"):
                for path in folder.glob(pattern):
                    shutil.rmtree(path, ignore_errors=True) if path.is_dir() else remove(path)
