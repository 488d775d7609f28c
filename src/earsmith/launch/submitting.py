"""`train --on`: check what can be checked before the queue, then hand the run to a scheduler."""

import json
import os
import posixpath
import tomllib
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from earsmith.console import note
from earsmith.corpora.downloads import archive_named, fetch_into
from earsmith.errors import JobError, UserError
from earsmith.files import remove
from earsmith.launch.scheduler import Submission, scheduler_named
from earsmith.lock import live_holder
from earsmith.runs.folder import Run
from earsmith.settings.cluster import Cluster
from earsmith.settings.loading import Tables, flattened, merged, validated
from earsmith.settings.names import is_class, is_on_hub
from earsmith.settings.run import Settings

TRIAL_SECONDS = 20 * 60
_PATH_KEYS = ("data.exclude", "evaluation.lm", "model.init", "model.name")


def submit(
    data: str, run: Run, asked: Tables, cluster: Cluster, *, trial: bool, dry_run: bool
) -> dict[str, Any]:
    if cluster.scheduler == "kubeflow-local":
        return _try_pod_here(data, run, asked, cluster, trial, dry_run)
    scheduler, is_remote = scheduler_named(cluster.scheduler), cluster.scheduler == "kubeflow"
    if not dry_run:
        _check_is_idle(run)
    if is_remote:
        submission = _for_pods(data, run, asked, cluster, trial)
    else:
        submission = _for_nodes(data, run, asked, cluster, trial, dry_run)
    if dry_run:
        return {"state": "dry-run", "script": scheduler.render(submission)}
    if not is_remote and not trial and _is_finished(run, asked, Path(data)):
        note(f"{run.path} is finished already. To go on, ask for more epochs, steps or budget.")
        return {"state": "finished", "run": str(run.path), "model": str(run.model)}
    for path in run.stop_files:
        remove(path)
    try:
        job = scheduler.submit(submission, run.chain)
    except UserError:
        if not run.chain.ids():
            run.chain.forget()
        raise
    run.chain.add_id(job)
    return {"state": "submitted", "job": job, "run": str(run.path)}


def _check_is_idle(run: Run) -> None:
    record = run.chain.record()
    jobs = scheduler_named(record["scheduler"]).jobs(run.chain) if record else []
    busy = [f"job {job.id}" for job in jobs if job.state in ("pending", "running")]
    if holder := next(iter(busy), None) or live_holder(run.path):
        raise UserError(
            f"{run.path} is in the hands of {holder}. Wait for it, or run: earsmith "
            f"cancel {run.path}"
        )


def _for_nodes(
    data: str, run: Run, asked: Tables, cluster: Cluster, trial: bool, dry_run: bool
) -> Submission:
    settings = validated(Settings, asked)
    if archive := archive_named(data):  # Compute nodes may have no network.
        data = str(run.downloads / archive.name if dry_run else fetch_into(archive, run.downloads))
    if cluster.image:
        if not dry_run and not Path(cluster.image).exists():
            raise UserError(
                f"The image {cluster.image} is not a file or a folder. Build one first: "
                "apptainer build earsmith.sif containers/earsmith.def"
            )
        cluster = cluster.model_copy(update={"image": str(Path(cluster.image).absolute())})
    named = (str(value) for key, value in flattened(asked).items() if key in _PATH_KEYS)
    paths = [Path(name).absolute() for name in (data, *named) if Path(name).exists()]
    folders = [Path.cwd(), run.path.absolute(), *(p if p.is_dir() else p.parent for p in paths)]
    environment = {name: os.environ[name] for name in ("PYTHONPATH",) if name in os.environ}
    name = settings.model.name or ""
    if is_on_hub(name) and find_spec("huggingface_hub"):
        from huggingface_hub.constants import HF_HUB_CACHE

        environment |= {"HF_HUB_CACHE": HF_HUB_CACHE, "HF_HUB_OFFLINE": "1"}
        folders.append(Path(HF_HUB_CACHE))
    if name and not dry_run and not is_class(name) and not run.config_file.exists():
        _check_model(name, settings)
    limit = settings.execution.time_limit or cluster.time_limit
    if limit:
        asked = merged(asked, {"execution": {"time_limit": limit}})
    arguments = _arguments(str(Path(data).absolute()), str(run.path.absolute()), asked, trial)
    job_limit = min(limit or TRIAL_SECONDS, TRIAL_SECONDS) if trial else limit
    return Submission(
        cluster, run.path.absolute(), arguments, job_limit, not trial, folders, environment
    )


def _for_pods(data: str, run: Run, asked: Tables, cluster: Cluster, trial: bool) -> Submission:
    """Paths are the pod's, and start from the volume unless they are absolute."""
    is_plain = not run.path.is_absolute() and ".." not in run.path.parts
    output = posixpath.join(
        cluster.mount, str(run.path) if is_plain else f"runs/{run.path.resolve().name}"
    )
    if not archive_named(data, even_if_here=True):
        data = posixpath.join(cluster.mount, data)
        note(f"The pods read the corpus from {data}, which must be on the volume or in the image.")
    for key, value in flattened(asked).items():
        if key in _PATH_KEYS and key != "model.name":
            table, name = key.split(".")
            asked = merged(asked, {table: {name: posixpath.join(cluster.mount, value)}})
    if not trial and asked.get("execution", {}).get("time_limit"):
        note("Kubernetes has no wall time, so --time-limit is ignored. --budget bounds a run.")
        asked = {
            **asked,
            "execution": {k: v for k, v in asked["execution"].items() if k != "time_limit"},
        }
    note(f"The run is kept in {output}, on the volume {cluster.volume}.")
    model = asked.get("model", {})
    return Submission(
        cluster,
        run.path.absolute(),
        _arguments(data, output, asked, trial),
        None,
        not trial,
        environment={"HF_HOME": posixpath.join(cluster.mount, "huggingface")},
        needs_transformers="/" in model.get("name", "") or "init" in model,
    )


def _try_pod_here(
    data: str, run: Run, asked: Tables, cluster: Cluster, trial: bool, dry_run: bool
) -> dict[str, Any]:
    from earsmith.launch.kubeflow_local import run_locally

    arguments = [*_arguments(data, str(run.path), asked, trial), "--json"]
    submission = Submission(cluster, run.path.absolute(), arguments, None, False)
    if dry_run:
        return {"state": "dry-run", "script": scheduler_named("kubeflow").render(submission)}
    succeeded, lines = run_locally(submission)
    if results := [line for line in lines if line.startswith('{"state"')]:
        return dict(json.loads(results[-1]))
    errors = [line.removeprefix("error: ") for line in lines if line.startswith("error: ")]
    if errors and not succeeded:
        raise UserError(errors[-1])
    raise JobError("The job failed. Its log is above.")


def _arguments(data: str, output: str, asked: Tables, trial: bool) -> list[str]:
    words = ["train", data, "-o", output, *["--trial"] * trial]
    for key, value in flattened(asked).items():
        if value is not None:
            words += ["--set", f"{key}={_toml(value, bare=True)}"]
    return words


def _toml(value: object, bare: bool = False) -> str:
    """One line. With `bare`, text goes without quotes where `--set` would still take it as text."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_toml(key)} = {_toml(item)}" for key, item in value.items()) + "}"
    if bare and isinstance(value, str) and value.isprintable():
        try:
            tomllib.loads(f"value = {value}")
        except tomllib.TOMLDecodeError:
            return value
    return json.dumps(value, ensure_ascii=False)


def _check_model(name: str, settings: Settings) -> None:
    """A wrong name should not wait in a queue, and weights are fetched where there is a network."""
    if find_spec("torch") is None:
        if is_on_hub(name):
            note(f"Without PyTorch here, {name} is not fetched. Run: hf download {name}")
        return
    from earsmith.models.pretrained.checkpoint import read_checkpoint
    from earsmith.models.pretrained.wav2vec2 import options_of
    from earsmith.models.registry import architecture_of, full_name

    validated(architecture_of(full_name(name)).options, settings.model.options, "model")
    if is_on_hub(name):
        note(f"Fetching {name}, since the nodes may have no network.")
        options_of(name)
        read_checkpoint(name)


def _is_finished(run: Run, asked: Tables, data: Path) -> bool:
    """This also refuses a changed recipe now, and not after the queue."""
    if run.config_file.exists():
        with suppress(ModuleNotFoundError):
            from earsmith.training.changes import continued_settings, is_finished

            return is_finished(run, continued_settings(run, asked, data))
    return False
