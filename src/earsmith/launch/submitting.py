"""`train --on`: turning a request into a scheduler's job."""

import json
import posixpath
import tomllib
from dataclasses import replace
from pathlib import Path
from typing import cast

from earsmith.console import note
from earsmith.corpora.downloads import archive_named, fetch_into
from earsmith.launch.queueing import enqueue, on_shared_files, place_on_volume
from earsmith.launch.request import NamedCorpus, TrainRequest, TrainResult
from earsmith.launch.scheduler import Submission
from earsmith.launch.trackers import tracker_environment, trackers_of
from earsmith.settings.cluster import Cluster
from earsmith.settings.loading import flattened
from earsmith.settings.names import AUTO, is_on_hub

TRIAL_SECONDS = 20 * 60
_PATH_KEYS = (
    "data.exclude",
    "evaluation.lm",
    "model.init",
    "model.name",
    "model.teacher",
    "augment.noise_folder",
    "augment.rooms_folder",
)


def submit(request: TrainRequest, cluster: Cluster, *, dry_run: bool) -> TrainResult:
    if cluster.scheduler == "kubeflow-local":
        arguments = [*_arguments(request), "--json"]
        submission = Submission(cluster, request.run, arguments, time_limit=None, chained=False)
    elif cluster.scheduler == "kubeflow":
        submission = _for_pods(request, cluster)
    else:
        submission = _for_nodes(request, cluster, dry_run)
    return cast(TrainResult, enqueue(submission, dry_run=dry_run))


def _for_nodes(request: TrainRequest, cluster: Cluster, dry_run: bool) -> Submission:
    """For Slurm and PBS, whose nodes see the same files as this machine."""
    run, places = request.run, [corpus.place for corpus in request.corpora]
    for corpus in () if dry_run else request.corpora:
        if archive := archive_named(corpus.name):  # Compute nodes may have no network.
            fetch_into(archive, corpus.downloads)
    corpora = [place for place in places if isinstance(place, Path)]
    overrides = flattened(request.overrides)
    named = (Path(str(value)) for key, value in overrides.items() if key in _PATH_KEYS)
    name, teacher = request.settings.model.name or "", request.settings.model.teacher or ""
    if limit := request.settings.execution.time_limit or cluster.time_limit:
        request = request.overriding({"execution": {"time_limit": limit}})
    data = [str(place.absolute() if isinstance(place, Path) else place) for place in places]
    on_nodes = replace(request, data=data, output=str(run.path.absolute()))
    submission = Submission(
        cluster=cluster,
        run=run,
        arguments=_arguments(on_nodes),
        time_limit=min(limit or TRIAL_SECONDS, TRIAL_SECONDS) if request.trial else limit,
        chained=not request.trial,
        environment=tracker_environment(request.settings.execution),
    )
    uses_hub = is_on_hub(name) or name == AUTO or is_on_hub(teacher)
    return on_shared_files(submission, [*corpora, *named], uses_hub=uses_hub, dry_run=dry_run)


def _for_pods(request: TrainRequest, cluster: Cluster) -> Submission:
    """For Kubeflow. Paths are the pod's, and start from the volume unless they are absolute."""
    run = request.run
    in_pod = replace(request, output=place_on_volume(run.path, cluster.mount, "runs"))
    in_pod = replace(in_pod, data=[_name_in_pod(one, cluster.mount) for one in request.corpora])
    for key, value in flattened(request.overrides).items():
        is_name = key == "model.name" or (key == "model.teacher" and is_on_hub(value))
        if key in _PATH_KEYS and not is_name:
            table, name = key.split(".")
            in_pod = in_pod.overriding({table: {name: posixpath.join(cluster.mount, value)}})
    if not request.trial and request.settings.execution.time_limit:
        note("Kubernetes has no wall time, so --time-limit is ignored. --budget bounds a run.")
        in_pod = in_pod.overriding({"execution": {"time_limit": None}})
    note(f"The run is kept in {in_pod.output}, on the volume {cluster.volume}.")
    model = request.settings.model
    is_pretrained = (
        "/" in (model.name or "") or model.name == AUTO or bool(model.init or model.teacher)
    )
    extras = ["pretrained"] * is_pretrained + ["s3"] * any(
        one.url and one.url.is_s3 for one in request.corpora
    )
    return Submission(
        cluster=cluster,
        run=run,
        arguments=_arguments(in_pod, joined=True),
        time_limit=None,
        chained=not request.trial,
        environment={
            "HF_HOME": posixpath.join(cluster.mount, "huggingface"),
            **({} if request.trial else {"EARSMITH_RUN": in_pod.output}),
            **tracker_environment(request.settings.execution),
        },
        extras=extras + trackers_of(request.settings.execution),
    )


def _name_in_pod(corpus: NamedCorpus, mount: str) -> str:
    if url := corpus.url:
        note(f"The first pod reads {url}, so it needs credentials of its own. None are sent.")
    if url or archive_named(corpus.name, even_if_here=True):
        return corpus.name
    path = posixpath.join(mount, corpus.name)
    note(f"The pods read the corpus from {path}, which must be on the volume or in the image.")
    return path


def _arguments(request: TrainRequest, *, joined: bool = False) -> list[str]:
    """The command line, after `earsmith`, that makes the same request.

    With `joined` a setting is one word, since a TrainJob takes at most 128.
    """
    words = ["train", *request.data, "-o", request.output, *["--trial"] * request.trial]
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
