"""`label`: a corpus from recordings that have no text."""

from collections.abc import Iterable
from pathlib import Path

from earsmith.labelling.request import LabelRequest, LabelResult
from earsmith.labelling.submitting import label_on_cluster
from earsmith.labelling.workers import run_labelling
from earsmith.remote.places import local_name
from earsmith.settings.cluster import cluster_asked_for
from earsmith.settings.loading import validated
from earsmith.settings.run import ExecutionSettings


def label(
    model: str | Path,
    audio: str | Path | Iterable[str | Path],
    output: str | Path,
    *,
    language: str | None = None,
    dev: str | Path | None = None,
    min_confidence: float | None = None,
    second_model: str | Path | None = None,
    device: str | None = None,
    network: str | None = None,
    procs: int | None = None,
    time_limit: str | float | None = None,
    on: str | Path | None = None,
    nodes: int | None = None,
    gpus_per_node: int | None = None,
    cpus_per_node: int | None = None,
    memory: str | None = None,
    image: str | Path | None = None,
    volume: str | None = None,
    dry_run: bool = False,
) -> LabelResult:
    """Make a corpus from recordings without text, of the clips that a model is confident about.

    The corpus is `train.jsonl` in the folder `output`. The result's `state` is `finished`, or
    `paused` after a signal. The same call continues, and no call transcribes what an earlier one
    has. With `on`, a scheduler or a profile, the `state` is `submitted`, with the `job`; or
    `dry-run`, with the `script`.

    `audio` names files or folders. A clip needs `min_confidence`, which by default is chosen on
    `dev`, or on the dev split of the model's own run, and else is 0.7. With a `second_model`, the
    two must also agree. There is a worker for each GPU or core, unless `procs` says how many.
    """
    names = [audio] if isinstance(audio, str | Path) else audio
    request = LabelRequest(
        model=str(model),
        audio=tuple(local_name(name, "A recording") for name in names),
        output=local_name(output, "The folder for the corpus"),
        language=language,
        second_model=str(second_model) if second_model else None,
        dev=str(dev) if dev else None,
        min_confidence=min_confidence,
        network=network,
    )
    given = {"device": device or "auto", "procs": procs, "time_limit": time_limit}
    execution = validated(ExecutionSettings, given, "execution")
    resources = {
        "nodes": nodes,
        "gpus_per_node": gpus_per_node,
        "cpus_per_node": cpus_per_node,
        "memory": memory,
        "image": image and str(image),
        "volume": volume,
    }
    if cluster := cluster_asked_for(on, resources, dry_run=dry_run):
        return label_on_cluster(request, execution, cluster, dry_run=dry_run)
    return run_labelling(request, execution)
