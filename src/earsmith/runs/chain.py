"""`RUN/job/`: the chain of scheduler jobs that carries a run. Job scripts use these files too."""

import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict, cast

from earsmith.checksums import with_checksum
from earsmith.errors import UserError
from earsmith.files import read_versioned, remove, write_json, write_text
from earsmith.runs.records import decode_line, encode_line, read_record

CHAIN_VERSION = 1
# A chain ends after this many jobs in a row have made no progress.
MAX_TRIES = 3
SCHEDULERS = ("slurm", "pbs", "openpbs", "torque", "kubeflow")


class JobRecord(TypedDict, total=False):
    """`job.json`: where the run was submitted."""

    format: str
    version: int
    scheduler: str
    namespace: str | None
    """Kubeflow only, as is `context`."""
    context: str | None


class ChainEnding(TypedDict):
    """The `ended` file: why no further job starts."""

    state: str
    reason: str
    exit_status: int


@dataclass(frozen=True)
class JobChain:
    path: Path
    command: str = "train"
    """The `earsmith` command that the jobs run."""

    @property
    def record_file(self) -> Path:
        return self.path / "job.json"

    @property
    def script(self) -> Path:
        return self.path / "job.sh"

    @property
    def log(self) -> Path:
        return self.path / "job.log"

    @property
    def ids_file(self) -> Path:
        return self.path / "ids"

    @property
    def successor_file(self) -> Path:
        """On PBS, the id of the latest job to start, and then that of the job that follows it."""
        return self.path / "successor"

    @property
    def tries_file(self) -> Path:
        """One line per job started since the run last made progress."""
        return self.path / "tries"

    @property
    def pause_file(self) -> Path:
        """Asks the job to pause, in place of a signal, which can break a container's mount."""
        return self.path / "pause"

    @property
    def ended_file(self) -> Path:
        """Once this exists, no further job starts."""
        return self.path / "ended"

    def begin(self, record: JobRecord) -> None:
        """Start a new chain, clearing what an earlier one left."""
        self.path.mkdir(parents=True, exist_ok=True)
        job_files = (self.ids_file, self.successor_file, self.tries_file)
        for path in (*job_files, self.pause_file, self.ended_file):
            remove(path)
        head = {"format": "earsmith-job", "version": CHAIN_VERSION}
        write_json(self.record_file, with_checksum({**head, **record}))

    def record(self) -> JobRecord:
        """Empty unless the run's last job was submitted to a scheduler."""
        if not (path := self.record_file).exists():
            return {}
        try:
            if read_record(path, JobRecord).get("scheduler") not in SCHEDULERS:
                raise ValueError("it names no scheduler")
        except ValueError as error:
            raise self._damaged(path, str(error)) from error
        return cast(JobRecord, read_versioned(path, "job", CHAIN_VERSION))

    def forget(self) -> None:
        """Mark the run as no longer belonging to a scheduler."""
        remove(self.record_file)

    def add_id(self, job: str) -> None:
        with self.ids_file.open("a") as file:
            print(job, file=file)

    def ids(self) -> list[str]:
        """As the scheduler printed them. Under Slurm's --clusters, one reads `123;CLUSTER`."""
        data = self.ids_file.read_bytes() if self.ids_file.exists() else b""
        if not re.fullmatch(rb"[\s!-~]*", data):
            raise self._damaged(self.ids_file, "it is not text")
        return data.decode().split()

    def tries(self) -> int:
        with suppress(OSError):
            return self.tries_file.read_bytes().count(b"\n")
        return 0

    def end(self, state: str, reason: str, exit_status: int) -> None:
        with suppress(OSError):
            ending = ChainEnding(state=state, reason=reason, exit_status=exit_status)
            write_text(self.ended_file, encode_line(ending).decode())

    def ending(self) -> ChainEnding | None:
        """None also if the file is damaged, since a job can do without it."""
        with suppress(UserError):
            return self.checked_ending()
        return None

    def checked_ending(self) -> ChainEnding | None:
        try:
            return cast(ChainEnding, decode_line(self.ended_file.read_bytes(), ChainEnding))
        except OSError:
            return None
        except ValueError as error:
            raise self._damaged(self.ended_file, str(error)) from error

    def _damaged(self, path: Path, cause: str) -> UserError:
        return UserError(
            f"{path} is damaged ({cause}). Once the queue holds no job of this run, delete the "
            f"folder {self.path}. The same `earsmith {self.command}` continues the run."
        )
