"""`label --on`: turning a request into a scheduler's job."""

import posixpath
from dataclasses import asdict, replace
from importlib.util import find_spec
from pathlib import Path
from typing import cast

from earsmith.audio.speech import require_detector
from earsmith.console import note
from earsmith.errors import UserError
from earsmith.inference.loading import ModelSource
from earsmith.labelling.outputs import check_outputs
from earsmith.labelling.request import LabelRequest, LabelResult
from earsmith.labelling.teacher import Teacher
from earsmith.launch.queueing import check_is_idle, enqueue, on_shared_files, place_on_volume
from earsmith.launch.scheduler import Submission
from earsmith.remote.places import is_url, place_named
from earsmith.remote.url import Url
from earsmith.runs.job_folder import LabelFolder
from earsmith.runs.model import is_export
from earsmith.settings.cluster import Cluster
from earsmith.settings.names import HUB_SCHEME, is_on_hub
from earsmith.settings.run import ExecutionSettings

# The command line has other names for these fields.
_FLAGS = {"network": "model"}


def label_on_cluster(
    request: LabelRequest, execution: ExecutionSettings, cluster: Cluster, *, dry_run: bool
) -> LabelResult:
    """Submit the work, once all that can be checked before the queue has been."""
    folder = LabelFolder(request.folder)
    request.check_options()
    if not dry_run:
        check_is_idle(folder)
    if cluster.scheduler == "kubeflow":  # A pod's paths mean nothing here.
        submission = _for_pods(request, execution, cluster)
    else:
        _check_before_queue(request, cluster, dry_run)
        submission = _for_nodes(request, execution, cluster, dry_run)
    result = {
        key: value for key, value in enqueue(submission, dry_run=dry_run).items() if key != "run"
    }
    return cast(LabelResult, result | {"output": request.output})


def _check_before_queue(request: LabelRequest, cluster: Cluster, dry_run: bool) -> None:
    request.check_audio()
    request.recordings()
    check_outputs(request)
    if not (cluster.image or cluster.python or cluster.modules):  # The job uses this Python.
        require_detector()
    if request.dev and not is_url(request.dev) and not Path(request.dev).exists():
        raise UserError(f"{request.dev} does not exist. Give --dev a store or a corpus.")
    for name in _models(request):
        if dry_run and (_is_from_hub(name) or is_url(name)):  # A dry run needs no network.
            continue
        source = ModelSource.find(name, request.network)
        if dry_run or request.network:  # A user's class may import only on the nodes.
            continue
        if find_spec("torch") or (source.folder and is_export(source.folder)):
            if _is_from_hub(name):
                note(f"Fetching {name}, since the nodes may have no network.")
            Teacher.load(name, request, "cpu")
        elif _is_from_hub(name):
            note(f"Without PyTorch here, {name} is not fetched. Run: hf download {source.name}")


def _for_nodes(
    request: LabelRequest, execution: ExecutionSettings, cluster: Cluster, dry_run: bool
) -> Submission:
    """For Slurm and PBS, whose jobs start in this working folder, and for `kubeflow-local`."""
    folder = LabelFolder(request.folder)
    if cluster.scheduler == "kubeflow-local":
        arguments = _arguments(request, execution, "--json")
        return Submission(cluster, folder, arguments, None, chained=False, extras=["pretrained"])
    for url in _urls(request):
        note(f"The job reads {url} itself, so its nodes need network and credentials.")
    limit = execution.time_limit or cluster.time_limit
    arguments = _arguments(request, execution.model_copy(update={"time_limit": limit}))
    named = filter(None, [*_models(request), *request.audio, request.dev])
    return on_shared_files(
        Submission(cluster, folder, arguments, time_limit=limit, chained=True),
        map(Path, named),
        uses_hub=any(map(_is_from_hub, _models(request))),
        dry_run=dry_run,
    )


def _for_pods(request: LabelRequest, execution: ExecutionSettings, cluster: Cluster) -> Submission:
    """For Kubeflow. Paths are the pod's, and start from the volume unless they are absolute."""

    def in_pod(name: str) -> str:
        return name if is_url(name) else posixpath.join(cluster.mount, name)

    def model_in_pod(name: str) -> str:
        return name if _is_from_hub(name) else in_pod(name)

    on_volume = replace(
        request,
        model=model_in_pod(request.model),
        second_model=request.second_model and model_in_pod(request.second_model),
        audio=tuple(map(in_pod, request.audio)),
        dev=request.dev and in_pod(request.dev),
        output=place_on_volume(request.folder, cluster.mount, "corpora"),
    )
    for url in (urls := _urls(request)):
        note(f"The pods read {url}, so they need credentials of their own. None are sent.")
    for name in _models(on_volume):
        if not is_url(name):
            note(f"The pods load {name}{' from the Hub' * _is_from_hub(name)}.")
    note(f"The pods read the audio from {on_volume.audio[0]}, which must be on the volume.")
    if execution.time_limit:
        note("Kubernetes has no wall time, so --time-limit is ignored.")
    note(f"The corpus is kept in {on_volume.output}, on the volume {cluster.volume}.")
    return Submission(
        cluster=cluster,
        run=LabelFolder(request.folder),
        arguments=_arguments(on_volume, execution.model_copy(update={"time_limit": None})),
        time_limit=None,
        chained=True,
        environment={
            "HF_HOME": posixpath.join(cluster.mount, "huggingface"),
            "EARSMITH_RUN": str(on_volume.work_folder),
        },
        extras=["pretrained", *["s3"] * any(url.is_s3 for url in urls)],
    )


def _arguments(request: LabelRequest, execution: ExecutionSettings, *more: str) -> list[str]:
    """The command line, after `earsmith`, that makes the same request."""
    options = asdict(request) | execution.model_dump(include={"procs", "device", "time_limit"})
    positional = [options.pop("model"), *options.pop("audio")]
    flags = (
        f"--{_FLAGS.get(name, name).replace('_', '-')}={value}"
        for name, value in options.items()
        if value is not None
    )
    return ["label", *flags, *more, "--", *positional]


def _models(request: LabelRequest) -> list[str]:
    return list(filter(None, [request.model, request.second_model]))


def _is_from_hub(name: str) -> bool:
    return is_on_hub(name) or name.startswith(HUB_SCHEME)


def _urls(request: LabelRequest) -> list[Url]:
    """Naming a URL checks it, before it can reach a log or a job's script."""
    names = [name for name in _models(request) if not _is_from_hub(name)]
    places = (place_named(name) for name in [*names, request.dev] if name and is_url(name))
    return [place for place in places if isinstance(place, Url)]
