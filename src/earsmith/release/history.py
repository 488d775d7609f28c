"""A run's own records, read back for the report and the card."""

import json
from array import array
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from earsmith.console import duration, warn
from earsmith.errors import UserError
from earsmith.families.family import Family, recorded_family
from earsmith.inference.recorded_scores import recorded_scores
from earsmith.inference.results import SplitScore
from earsmith.runs.config import read_settings
from earsmith.runs.folder import JobHardware, Run, RunState
from earsmith.runs.metrics import MetricsLine, read_metrics
from earsmith.runs.metrics_faults import check_metrics
from earsmith.runs.model import ModelHeader
from earsmith.runs.model_files import header_of_run
from earsmith.runs.result_cache import DEV_HYPOTHESES, DevClip, ResultCache, read_cache_file
from earsmith.scoring.metric import rates_in
from earsmith.scoring.rates import written_without_spaces
from earsmith.settings.loading import Tables
from earsmith.store.of_run import CorpusRecord
from earsmith.store.run_records import read_corpus_record, read_vocabulary

_COLUMNS = ("step", "loss", "audio_seconds", "seconds", "wait_seconds", "job")
_SPLIT_ORDER = {"test": 0, "dev": 1}


class HardwareUse(JobHardware):
    jobs: int
    seconds: float


@dataclass(frozen=True)
class History:
    steps: dict[str, NDArray[np.float64]]
    """Each figure of each step; NaN where it was not finite."""
    evaluations: list[MetricsLine]
    step_count: int = 0
    """How many steps the run has taken, with those whose lines are lost."""

    @classmethod
    def read(cls, run: Run, *, skip_damaged: bool = False) -> "History":
        """With `skip_damaged`, the caller must tell the user what `check_metrics` finds."""
        if not skip_damaged:
            check_metrics(run)
        saved_step = run.state().get("step", 0)
        columns, evaluations = {name: array("d") for name in _COLUMNS}, []
        for line in read_metrics(run.metrics_file):
            if "loss" in line:
                for name, column in columns.items():
                    column.append(np.nan if line.get(name) is None else line[name])
            elif "averaged_steps" not in line:
                evaluations.append(line)
        step_count = int(max([saved_step, *columns["step"][-1:]]))
        if (lost := step_count - len(columns["step"])) > 0:
            warn(f"{run.metrics_file} lacks {lost:,} step(s), which times and charts leave out.")
        steps = {name: np.array(column) for name, column in columns.items()}
        return cls(steps, evaluations, step_count)

    @property
    def restarts(self) -> list[float]:
        """The last step before each later job."""
        return list(self.steps["step"][np.flatnonzero(np.diff(self.steps["job"]))])

    def hardware(self, state: RunState) -> list[HardwareUse]:
        """The jobs and the training time on each kind of hardware."""
        seconds = defaultdict(list)
        for job, used in state.get("hardware", {}).items():
            if (in_job := self.steps["job"] == int(job)).any():
                seconds[tuple(used.items())].append(float(self.steps["seconds"][in_job].sum()))
        return [
            cast(HardwareUse, {**dict(kind), "jobs": len(times), "seconds": sum(times)})
            for kind, times in seconds.items()
        ]


def corpus_of(run: Run) -> CorpusRecord:
    return read_corpus_record(run)


def family_of_run(run: Run) -> Family:
    return recorded_family(run.state().get("family"), read_vocabulary(run))


def dev_hypotheses(run: Run, header: ModelHeader | None = None) -> tuple[list[int], list[DevClip]]:
    """The steps of a model, by default the present one, and its hypothesis for each dev clip."""
    if not (header := header or header_of_run(run)):
        return [], []
    entries = ResultCache[list[DevClip]](run.path / DEV_HYPOTHESES, header).read()
    return header.steps, _dev_clips(entries)


def latest_dev_hypotheses(run: Run) -> tuple[list[int], list[DevClip]]:
    """As `dev_hypotheses`, for a running job, which writes them a moment after their model."""
    with suppress(UserError):
        saved = read_cache_file(run.path / DEV_HYPOTHESES)
        return saved["steps"], _dev_clips(saved["entries"])
    return dev_hypotheses(run)  # It warns of the damage.


def _dev_clips(entries: dict[str, list[DevClip]]) -> list[DevClip]:
    return [clip for clip in entries.get("clips", []) if clip.keys() >= DevClip.__required_keys__]


def scores_of(run: Run, header: ModelHeader | None = None) -> list[SplitScore]:
    """A model's scores on whole splits. Without one for dev, the result from training."""
    if not (header := header or header_of_run(run)):
        return []
    scores, figures = recorded_scores(run, header), header.dev_figures
    if "dev_clips" in figures and all(one["split"] != "dev" or one["lm"] for one in scores):
        in_training = {key.removeprefix("dev_"): value for key, value in figures.items()}
        scores.append(cast(SplitScore, {**in_training, "split": "dev", "lm": None}))
    # Training records its headline first. Older runs put WER first, whatever the language.
    is_unspaced = written_without_spaces(read_settings(run).data.language or "")
    for score in scores:
        rates = rates_in(score)
        score.setdefault("headline", "cer" if is_unspaced and "cer" in rates else next(iter(rates)))
    return sorted(scores, key=lambda one: (_SPLIT_ORDER[one["split"]], bool(one["lm"])))


def settings_of(run: Run) -> Tables:
    """The settings that would train it again, with only the last part of each path."""
    left_out: Any = {"execution": True, "checkpoint": True, "evaluation": {"lm", "report"}}
    tables = read_settings(run).model_dump(mode="json", exclude_none=True, exclude=left_out)
    for key in ("config", "normalise_audio"):  # They come with the base model.
        tables["model"].pop(key, None)
    if "teacher" not in tables["model"]:
        del tables["model"]["teacher_weight"]
    folders = [("augment", "noise_folder"), ("augment", "rooms_folder")]
    models = [("model", "name"), ("model", "teacher")]  # These may be names on the Hub.
    for table, key in (("data", "exclude"), ("model", "init"), *models, *folders):
        value = tables[table].get(key)
        if value and ((table, key) not in models or PurePath(value).is_absolute()):
            tables[table][key] = PurePath(value).name
    return tables


def sounds_of(run: Run) -> dict[str, str]:
    """What the training clips were played through, in words, by its title. No path is given."""
    augment, records, found = read_settings(run).augment, run.state().get("sounds", {}), {}

    def files(kind: str) -> str:
        one = records[kind]
        return f"{one['used_files']:,} of the {one['files']:,} file(s) in {one['name']}"

    if augment.noise:
        source, (lowest, highest) = "the corpus's own", augment.noise_snr
        if "noise" in records:
            source = f"{duration(records['noise']['seconds'])} from {files('noise')}"
        found["noise"] = f"{augment.noise:.0%} of clips, at {lowest:g} to {highest:g} dB: {source}"
    if augment.rooms:
        shortest, longest = augment.room_rt60
        simulated = f"simulated, with an RT60 of {shortest:g} to {longest:g} s"
        source = files("rooms") if "rooms" in records else simulated
        found["rooms"] = f"{augment.rooms:.0%} of clips: {source}"
    if augment.telephone:
        found["telephone band"] = f"{augment.telephone:.0%} of clips"
    return found


def _read_json(path: Path) -> Any:
    """None if the file is missing or holds no JSON object: a report does without it."""
    with suppress(OSError, ValueError, TypeError):
        return dict(json.loads(path.read_text("utf-8")))
    return None
