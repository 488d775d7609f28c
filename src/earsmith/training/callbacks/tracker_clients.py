"""The calls to MLflow and to Weights & Biases. Only `tracker_sender`'s process makes them."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from earsmith.runs.config import read_settings
from earsmith.runs.folder import Run
from earsmith.runs.state import State
from earsmith.scoring.metric import rates_in
from earsmith.settings.loading import Tables, flattened
from earsmith.settings.run import RECIPE_TABLES

_NO_CURVES = ("step", "job", "ranks", "dev_clips")
_NOT_IN_NAMES = re.compile(r"[^\w.-]")


class Point(NamedTuple):
    """The figures of one step or one evaluation."""

    step: int
    is_evaluation: bool
    seconds: float
    """Of training so far."""
    curves: dict[str, float]

    @property
    def position(self) -> tuple[int, bool]:
        return self.step, self.is_evaluation


class Client(Protocol):
    run_id: str
    next_step: int | None
    """The first step that the tracker lacks, if it can tell."""

    def log(self, points: Sequence[Point]) -> None: ...

    def finish(self, state: State, model: Point) -> None:
        """`model` holds a finished run's dev figures. A killed job's `state` is still running."""


def curves_of(figures: Mapping[str, Any], group: str) -> dict[str, float]:
    """The numbers among the figures, under names such as `train/loss` and `dev/wer`.

    A corpus's own are such as `dev/wer_an4`, with only the characters that every tracker takes.
    """
    by_corpus = {
        f"{group}/{name}_{_NOT_IN_NAMES.sub('_', corpus)}": rate
        for corpus, own in figures.get("dev_by_corpus", {}).items()
        for name, rate in rates_in(own).items()
    }
    return by_corpus | {
        f"{group}/{name.removeprefix('dev_')}": value
        for name, value in figures.items()
        if isinstance(value, int | float) and name not in _NO_CURVES
    }


class MlflowClient:
    def __init__(self, run: Run, run_id: str | None) -> None:
        # By default, MLflow reports its use to its makers, and retries a call for minutes.
        _set_defaults(MLFLOW_DISABLE_TELEMETRY="true", MLFLOW_HTTP_REQUEST_MAX_RETRIES="2")
        import mlflow

        self._client, self.next_step = mlflow.MlflowClient(), None
        if run_id and self._has_run(run_id):
            info = mlflow.start_run(run_id).info
        else:
            info, self.next_step = mlflow.start_run(run_name=run.path.resolve().name).info, 0
        self.run_id: str = info.run_id
        self._started_ms: int = info.start_time
        # A parameter can never change, so the settings that a later job may change are tags.
        settings = flattened(_settings_of(run))
        recipe = {key for key in settings if key.partition(".")[0] in RECIPE_TABLES}
        if self.next_step == 0:
            mlflow.log_params({key: settings[key] for key in recipe}, synchronous=True)
        mlflow.set_tags({key: settings[key] for key in settings.keys() - recipe}, synchronous=True)

    def log(self, points: Sequence[Point]) -> None:
        from mlflow.entities import Metric

        # The times follow from the file, and MLflow drops an exact repeat. So a batch whose answer
        # was lost can be sent again.
        metrics = [
            Metric(name, value, self._started_ms + round(1000 * point.seconds), point.step)
            for point in points
            for name, value in point.curves.items()
        ]
        self._client.log_batch(self.run_id, metrics, synchronous=True)

    def finish(self, state: State, model: Point) -> None:
        self.log([model])
        status = {"finished": "FINISHED", "failed": "FAILED"}.get(state, "KILLED")
        self._client.set_terminated(self.run_id, status)

    def _has_run(self, run_id: str) -> bool:
        from mlflow.exceptions import MlflowException

        try:
            return bool(self._client.get_run(run_id).info.lifecycle_stage == "active")
        except MlflowException as error:
            if error.error_code == "RESOURCE_DOES_NOT_EXIST":
                return False
            raise


class WandbClient:
    def __init__(self, run: Run, run_id: str | None) -> None:
        _set_defaults(
            WANDB_ERROR_REPORTING="false",
            WANDB_PROJECT="earsmith",
            WANDB_NAME=run.path.resolve().name,
            WANDB_DIR=str(run.logs),
        )
        import wandb

        # What the client would gather by itself describes this process, and not the trainer.
        settings = wandb.Settings(
            console="off",
            symlink=False,
            disable_git=True,
            x_disable_meta=True,
            x_disable_stats=True,
            x_disable_machine_info=True,
            x_save_requirements=False,
        )
        self._run = wandb.init(
            id=run_id, resume="allow", config=_settings_of(run), settings=settings
        )
        self.run_id: str = self._run.id
        self.next_step: int | None = None if self._run.offline else self._run.step

    def log(self, points: Sequence[Point]) -> None:
        for point in points:
            # A step cannot be reopened, so an evaluation that a pause put off joins the next one.
            self._run.log(point.curves, step=max(point.step, self.next_step or 0))

    def finish(self, state: State, model: Point) -> None:
        self._run.summary.update(model.curves)
        self._run.finish(exit_code=0 if state in ("finished", "paused") else 1)


CLIENTS: dict[str, Callable[[Run, str | None], Client]] = {
    "mlflow": MlflowClient,
    "wandb": WandbClient,
}


def _settings_of(run: Run) -> Tables:
    return read_settings(run).model_dump(mode="json", exclude_none=True)


def _set_defaults(**variables: str) -> None:
    os.environ.update(variables | dict(os.environ))
