"""`--on`: giving a command that works in a folder to a scheduler."""

import json
import os
import posixpath
from collections.abc import Iterable
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Literal, Required, TypedDict

from earsmith.errors import JobError, UserError
from earsmith.files import remove
from earsmith.launch.scheduler import Submission, scheduler_named
from earsmith.lock import live_holder
from earsmith.runs.job_folder import JobFolder


class Submitted(TypedDict, total=False):
    """With `kubeflow-local`, the command's own result stands in its place."""

    state: Required[Literal["submitted", "dry-run"]]
    job: str
    run: str
    script: str


def enqueue(submission: Submission, *, dry_run: bool) -> Submitted:
    run, name = submission.run, submission.cluster.scheduler
    scheduler = scheduler_named(name.removesuffix("-local"))
    absolute = replace(submission, run=replace(run, path=run.path.absolute()))
    if dry_run:
        return {"state": "dry-run", "script": scheduler.render(absolute)}
    if name == "kubeflow-local":
        return _run_pod_here(absolute)
    for path in run.stop_files:
        remove(path)
    try:
        job = scheduler.submit(absolute, run.chain)
    except UserError:
        if not run.chain.ids():
            run.chain.forget()
        raise
    run.chain.add_id(job)
    return {"state": "submitted", "job": job, "run": str(run.path)}


def check_is_idle(run: JobFolder) -> None:
    record = run.chain.record()
    jobs = scheduler_named(record["scheduler"]).jobs(run.chain) if record else []
    busy = [f"job {job.id}" for job in jobs if job.state in ("pending", "running")]
    if holder := next(iter(busy), None) or live_holder(run.path):
        raise UserError(
            f"{run.path} is in the hands of {holder}. Wait for it, or run: earsmith "
            f"cancel {run.path}"
        )


def on_shared_files(
    submission: Submission, paths: Iterable[Path], *, uses_hub: bool, dry_run: bool
) -> Submission:
    """For Slurm and PBS: let the nodes see these paths, and the Hub's models that are here."""
    cluster = submission.cluster
    if cluster.image:
        if not dry_run and not Path(cluster.image).exists():
            raise UserError(
                f"The image {cluster.image} is not a file or a folder. Build one first: "
                "apptainer build earsmith.sif containers/earsmith.def"
            )
        cluster = cluster.model_copy(update={"image": str(Path(cluster.image).absolute())})
    parents = (p.absolute() if p.is_dir() else p.absolute().parent for p in paths if p.exists())
    folders = [Path.cwd(), submission.run.path.absolute(), *parents]
    environment = {name: os.environ[name] for name in ("PYTHONPATH",) if name in os.environ}
    environment |= submission.environment
    if uses_hub and find_spec("huggingface_hub"):
        from huggingface_hub.constants import HF_HUB_CACHE

        environment |= {"HF_HUB_CACHE": HF_HUB_CACHE, "HF_HUB_OFFLINE": "1"}
        folders.append(Path(HF_HUB_CACHE))
    return replace(submission, cluster=cluster, folders=folders, environment=environment)


def place_on_volume(folder: Path, mount: str, parent: str) -> str:
    """Where pods keep an output folder: at its relative path, or else by its name in `parent`."""
    is_plain = not folder.is_absolute() and ".." not in folder.parts
    return posixpath.join(mount, str(folder) if is_plain else f"{parent}/{folder.resolve().name}")


def _run_pod_here(submission: Submission) -> Submitted:
    from earsmith.launch.kubeflow_local import run_locally

    succeeded, lines = run_locally(submission)
    if results := [line for line in lines if line.startswith('{"state"')]:
        result: Submitted = json.loads(results[-1])
        return result
    errors = [line.removeprefix("error: ") for line in lines if line.startswith("error: ")]
    if errors and not succeeded:
        raise UserError(errors[-1])
    raise JobError("The job failed. Its log is above.")
