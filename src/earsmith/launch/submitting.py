"""`train --on`: turning a request into a scheduler's job."""

import json
import os
import posixpath
import tomllib
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from earsmith.console import note
from earsmith.corpora.downloads import archive_named, fetch_into
from earsmith.errors import JobError, UserError
from earsmith.files import remove
from earsmith.launch.request import TrainRequest, TrainResult
from earsmith.launch.scheduler import Submission, scheduler_named
from earsmith.launch.trackers import tracker_environment, trackers_of
from earsmith.lock import live_holder
from earsmith.runs.folder import Run
from earsmith.settings.cluster import Cluster
from earsmith.settings.loading import flattened
from earsmith.settings.names import AUTO, is_on_hub

TRIAL_SECONDS = 20 * 60
_PATH_KEYS = ("data.exclude", "evaluation.lm", "model.init", "model.name")


def submit(request: TrainRequest, cluster: Cluster, *, dry_run: bool) -> TrainResult:
    if cluster.scheduler == "kubeflow-local":
        return _run_pod_here(request, cluster, dry_run)
    scheduler, run = scheduler_named(cluster.scheduler), request.run
    if cluster.scheduler == "kubeflow":
        submission = _for_pods(request, cluster)
    else:
        submission = _for_nodes(request, cluster, dry_run)
    if dry_run:
        return {"state": "dry-run", "script": scheduler.render(submission)}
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


def check_is_idle(run: Run) -> None:
    record = run.chain.record()
    jobs = scheduler_named(record["scheduler"]).jobs(run.chain) if record else []
    busy = [f"job {job.id}" for job in jobs if job.state in ("pending", "running")]
    if holder := next(iter(busy), None) or live_holder(run.path):
        raise UserError(
            f"{run.path} is in the hands of {holder}. Wait for it, or run: earsmith "
            f"cancel {run.path}"
        )


def _for_nodes(request: TrainRequest, cluster: Cluster, dry_run: bool) -> Submission:
    """For Slurm and PBS, whose nodes see the same files as this machine."""
    run, corpus = request.run, Path(request.data)
    if archive := archive_named(request.data):  # Compute nodes may have no network.
        corpus = run.downloads / archive.name if dry_run else fetch_into(archive, run.downloads)
    if cluster.image:
        if not dry_run and not Path(cluster.image).exists():
            raise UserError(
                f"The image {cluster.image} is not a file or a folder. Build one first: "
                "apptainer build earsmith.sif containers/earsmith.def"
            )
        cluster = cluster.model_copy(update={"image": str(Path(cluster.image).absolute())})
    overrides = flattened(request.overrides)
    named = (Path(str(value)) for key, value in overrides.items() if key in _PATH_KEYS)
    paths = [path.absolute() for path in (corpus, *named) if path.exists()]
    folders = [Path.cwd(), run.path.absolute(), *(p if p.is_dir() else p.parent for p in paths)]
    environment = {name: os.environ[name] for name in ("PYTHONPATH",) if name in os.environ}
    environment |= tracker_environment(request.settings.execution)
    name = request.settings.model.name or ""
    if (is_on_hub(name) or name == AUTO) and find_spec("huggingface_hub"):
        from huggingface_hub.constants import HF_HUB_CACHE

        environment |= {"HF_HUB_CACHE": HF_HUB_CACHE, "HF_HUB_OFFLINE": "1"}
        folders.append(Path(HF_HUB_CACHE))
    if limit := request.settings.execution.time_limit or cluster.time_limit:
        request = request.overriding({"execution": {"time_limit": limit}})
    data = request.data if request.data_url else str(corpus.absolute())
    on_nodes = replace(request, data=data, output=str(run.path.absolute()))
    return Submission(
        cluster=cluster,
        run=run.path.absolute(),
        arguments=_arguments(on_nodes),
        time_limit=min(limit or TRIAL_SECONDS, TRIAL_SECONDS) if request.trial else limit,
        chained=not request.trial,
        folders=folders,
        environment=environment,
    )


def _for_pods(request: TrainRequest, cluster: Cluster) -> Submission:
    """For Kubeflow. Paths are the pod's, and start from the volume unless they are absolute."""
    run = request.run
    is_plain = not run.path.is_absolute() and ".." not in run.path.parts
    output = str(run.path) if is_plain else f"runs/{run.path.resolve().name}"
    in_pod = replace(request, output=posixpath.join(cluster.mount, output))
    if url := request.data_url:
        note(f"The first pod reads {url}, so it needs credentials of its own. None are sent.")
    elif not archive_named(request.data, even_if_here=True):
        in_pod = replace(in_pod, data=posixpath.join(cluster.mount, request.data))
        note(
            f"The pods read the corpus from {in_pod.data}, which must be on the volume or in the "
            "image."
        )
    for key, value in flattened(request.overrides).items():
        if key in _PATH_KEYS and key != "model.name":
            table, name = key.split(".")
            in_pod = in_pod.overriding({table: {name: posixpath.join(cluster.mount, value)}})
    if not request.trial and request.settings.execution.time_limit:
        note("Kubernetes has no wall time, so --time-limit is ignored. --budget bounds a run.")
        in_pod = in_pod.overriding({"execution": {"time_limit": None}})
    note(f"The run is kept in {in_pod.output}, on the volume {cluster.volume}.")
    model = request.settings.model
    return Submission(
        cluster=cluster,
        run=run.path.absolute(),
        arguments=_arguments(in_pod, joined=True),
        time_limit=None,
        chained=not request.trial,
        environment={
            "HF_HOME": posixpath.join(cluster.mount, "huggingface"),
            **({} if request.trial else {"EARSMITH_RUN": in_pod.output}),
            **tracker_environment(request.settings.execution),
        },
        trackers=trackers_of(request.settings.execution),
        needs_s3=bool(url and url.is_s3),
        needs_transformers="/" in (model.name or "") or model.name == AUTO or bool(model.init),
    )


def _run_pod_here(request: TrainRequest, cluster: Cluster, dry_run: bool) -> TrainResult:
    from earsmith.launch.kubeflow_local import run_locally

    submission = Submission(
        cluster=cluster,
        run=request.run.path.absolute(),
        arguments=[*_arguments(request), "--json"],
        time_limit=None,
        chained=False,
    )
    if dry_run:
        return {"state": "dry-run", "script": scheduler_named("kubeflow").render(submission)}
    succeeded, lines = run_locally(submission)
    if results := [line for line in lines if line.startswith('{"state"')]:
        result: TrainResult = json.loads(results[-1])
        return result
    errors = [line.removeprefix("error: ") for line in lines if line.startswith("error: ")]
    if errors and not succeeded:
        raise UserError(errors[-1])
    raise JobError("The job failed. Its log is above.")


def _arguments(request: TrainRequest, *, joined: bool = False) -> list[str]:
    """The command line, after `earsmith`, that makes the same request.

    With `joined` a setting is one word, since a TrainJob takes at most 128.
    """
    words = ["train", request.data, "-o", request.output, *["--trial"] * request.trial]
    for key, value in flattened(request.overrides).items():
        if value is not None:
            setting = f"{key}={_toml(value, bare=True)}"
            words += [f"--set={setting}"] if joined else ["--set", setting]
    return words


def _toml(value: object, bare: bool = False) -> str:
    """One line of TOML. With `bare`, text that `--set` would take as text gets no quotes."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_toml(key)} = {_toml(item)}" for key, item in value.items()) + "}"
    if bare and isinstance(value, str) and value.isprintable():
        try:
            tomllib.loads(f"value = {value}")
        except tomllib.TOMLDecodeError:
            return value
    return json.dumps(value, ensure_ascii=False)
