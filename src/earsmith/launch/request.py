"""One call of `train`, as plain values that another process can be given, and its result."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Literal, Required, TypedDict

from earsmith.corpora.downloads import archive_named
from earsmith.remote.places import Place, is_url, place_named
from earsmith.remote.url import Url
from earsmith.runs.folder import Run
from earsmith.settings.loading import Tables, merged, validated
from earsmith.settings.run import Settings


@dataclass(frozen=True)
class NamedCorpus:
    """One of the DATA that `train` was given."""

    name: str
    own_store: Path
    """Where the run prepares it, if it is raw."""
    downloads: Path
    """Where the run fetches it to, if it is a link."""

    @property
    def url(self) -> Url | None:
        """`name`, if it is read through fsspec."""
        is_remote = is_url(self.name) and not archive_named(self.name)
        return url if is_remote and isinstance(url := place_named(self.name), Url) else None

    @property
    def place(self) -> Place:
        if archive := archive_named(self.name):
            return self.downloads / archive.name
        return self.url or Path(self.name)

    @property
    def shown(self) -> str:
        """`name` for a message. A link's query may be its token."""
        return self.name.partition("?")[0] if is_url(self.name) else self.name


@dataclass(frozen=True, kw_only=True)
class TrainRequest:
    data: list[str]
    """For each corpus: the path or URL of a store or a raw corpus, or a link to an archive."""
    output: str
    overrides: Tables
    """The settings that the user gave, by table. They beat every default."""
    trial: bool
    started: float
    """When the job began, by the wall clock. Its time limit counts from here."""
    is_submitted: bool = False
    """Whether this is a job that `train --on` gave to a scheduler."""
    recorded: Sequence[str] = ()
    """The keys of `overrides` that only repeat an earlier run's own `config.toml`."""

    @property
    def run(self) -> Run:
        return Run(Path(self.output))

    @property
    def corpora(self) -> list[NamedCorpus]:
        run, count = self.run, len(self.data)
        # Two links may end in the same name, so each has its own folder.
        return [
            NamedCorpus(
                name,
                own_store=run.own_store(number, count),
                downloads=run.downloads / str(number + 1) if count > 1 else run.downloads,
            )
            for number, name in enumerate(self.data)
        ]

    @cached_property
    def settings(self) -> Settings:
        """The overrides, with the fallbacks for the rest. A model's defaults are not in it."""
        return validated(Settings, self.overrides)

    def overriding(self, tables: Tables) -> "TrainRequest":
        return replace(self, overrides=merged(self.overrides, tables))


class Forecast(TypedDict, total=False):
    audio_seconds_a_second: float
    hours_an_epoch: float
    epochs: float
    hours: float
    """Still to go."""
    teacher_hours: float
    """With a teacher: the part of those that its pass takes."""
    jobs: int
    hopeless: bool
    preset_that_fits: str | None
    checkpoint_bytes: int
    peak_memory_bytes: int


class TrainResult(Forecast, total=False):
    """What `train` returns. Which keys it has depends on its `state`."""

    state: Required[Literal["finished", "paused", "trial", "submitted", "dry-run"]]
    run: str

    # finished and paused
    reason: str
    model: str | None
    step: int
    epochs_done: float
    elapsed_seconds: float
    audio_seconds: float
    dev_clips: int
    dev_loss: float | None
    dev_wer: float
    dev_cer: float
    dev_accuracy: float
    dev_by_corpus: dict[str, dict[str, float]]
    """With several corpora: `clips` and the rates of each that has dev clips, by its name."""
    dev_wer_with_lm: float
    dev_cer_with_lm: float
    dev_wer_before: float
    """When fine-tuning, each rate is also given for the weights at step 0."""
    dev_cer_before: float
    dev_accuracy_before: float

    # trial, which also has the keys of `Forecast`
    summary: str

    # submitted and dry-run
    job: str
    script: str
