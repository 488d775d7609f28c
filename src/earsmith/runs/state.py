"""`state.json`: how a run's last job ended, and the facts that outlive a job."""

from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal, NotRequired, TypedDict, cast

from earsmith.checksums import with_checksum
from earsmith.errors import NewerFormatError
from earsmith.files import write_json
from earsmith.runs.records import has_type, read_record

# Only a run on several stores has version 2, so that a release which knows one store refuses it,
# and still opens every other run.
RUN_VERSION, VERSION_OF_ONE_STORE = 2, 1
State = Literal["running", "paused", "finished", "failed"]


class JobHardware(TypedDict):
    device: str
    ranks: int
    threads: int
    precision: str
    shards: NotRequired[int]
    """How many ranks held one copy of the model between them."""


class Choice(TypedDict):
    """What `--model auto` chose."""

    model: str
    reason: str
    seconds: float
    """Spent on trying candidates. They count towards the budget."""


class ModelLabelled(TypedDict):
    """The clips that one model labelled."""

    model: str
    clips: int
    hours: float


class SoundsRecord(TypedDict):
    """What a run took from a folder of noise or of rooms."""

    name: str
    """The last part of the folder's path."""
    files: int
    used_files: int
    seconds: float
    fingerprint: str
    """Of the folder, by which it is known when it has moved."""
    checksum: str
    """Of the run's copy."""


class StoreFacts(TypedDict, total=False):
    """How a run knows a store that it trains on."""

    store: str
    """Its fingerprint."""
    store_sound: list[str]
    """Its `sound_checksums`. The fingerprint knows only the sizes of the corpus's files."""
    store_places: list[str]
    owns_store: bool
    """Whether `train` prepared the store itself, in `data/`."""


class CorpusFacts(StoreFacts):
    """One of several stores."""

    name: str
    language: str


class RunFacts(StoreFacts, total=False):
    """What `state.json` holds beside the state. A run that has not come far lacks most of it."""

    job: int
    """How many jobs have worked on the run."""
    exit_status: int
    family: str
    parameters: int
    """Of the model. A job decides by it whether to shard."""
    corpora: list[CorpusFacts]
    """Only with several stores. The run's own `StoreFacts` are then those of them all as one."""
    language: str
    """Only with several stores: the language whose rules apply to them all."""
    blocklist: str | None
    """A digest of the clips that `data.exclude` named."""
    sounds: dict[str, SoundsRecord]
    """By kind: `noise` or `rooms`."""
    clips: str
    """The checksum of the rows in `clips.npz`."""
    dev_seconds: float
    """How much of dev is evaluated on."""
    metrics_end: int | None
    """The checksum of a line that `metrics.jsonl` must reach; None if nothing is expected of it."""
    asked_patience: bool
    """Whether `length.patience` is the user's choice, and so outlives a change of length."""
    hardware: dict[str, JobHardware]
    """By job."""
    step: int
    epochs_done: float
    elapsed_seconds: float
    audio_seconds: float
    decay_step: int | None
    choice: Choice
    before: dict[str, Any]
    """The dev figures of the weights that fine-tuning began from."""
    inherited_model_labels: list[ModelLabelled]
    """The model-labelled clips that those weights were trained on."""


class RunState(RunFacts, total=False):
    state: State
    reason: str


_FORMAT = "earsmith-run"
_FILE_KEYS = {"format", "version", "state", "reason", "updated"}
_PROGRESS_KEYS = {"step", "epochs_done", "elapsed_seconds"}


def read_state(path: Path, *, is_set_up: bool) -> RunState:
    """Raises `ValueError` if the file is damaged. An earlier release's is checked by its types."""
    saved = read_record(path)
    if saved.get("format") != _FORMAT or not has_type(saved.get("version"), int):
        raise ValueError("it names no format")
    if saved["version"] > RUN_VERSION:
        raise NewerFormatError(
            f"{path} has run format {saved['version']}, and this earsmith reads up to "
            f"{RUN_VERSION}. Upgrade earsmith."
        )
    needed = {"state", "reason"} | ({"job", "store", "owns_store"} if is_set_up else set())
    needed |= _PROGRESS_KEYS if is_set_up and saved.get("state") == "finished" else set()
    if lacking := needed - saved.keys():
        raise ValueError(f"it lacks '{min(lacking)}'")
    if not has_type(saved, RunState) or not all(map(str.isdecimal, saved.get("hardware", ()))):
        raise ValueError("a value is of the wrong type")
    return cast(RunState, saved)


def write_state(path: Path, state: State, reason: str, facts: RunFacts) -> None:
    version = RUN_VERSION if "corpora" in facts else VERSION_OF_ONE_STORE
    head = {"format": _FORMAT, "version": version, "state": state, "reason": reason}
    now = datetime.now(UTC).isoformat(timespec="seconds")
    write_json(path, with_checksum({**head, **facts_in(facts), "updated": now}))


def facts_in(state: RunFacts, *left_out: str) -> RunFacts:
    dropped = _FILE_KEYS.union(left_out)
    return cast(RunFacts, {key: value for key, value in state.items() if key not in dropped})


def stores_recorded_in(facts: RunFacts) -> Sequence[StoreFacts]:
    """Those of each DATA that the run began with."""
    return facts.get("corpora") or [facts]
