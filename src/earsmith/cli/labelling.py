"""The command that makes a corpus of recordings without text."""

import json
from contextlib import nullcontext
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

import earsmith
from earsmith.cli import options
from earsmith.cli.jobs import show_submitted
from earsmith.cli.streams import until_reader_leaves
from earsmith.console import duration, note
from earsmith.errors import EXIT_PAUSED, UserError
from earsmith.launch.stops import stop_requests
from earsmith.launch.topology import node_of_job

if TYPE_CHECKING:
    from earsmith.labelling.request import Amount, LabelResult

_THRESHOLD_SOURCES = {
    "dev": "set on dev",
    "default": "the default; --dev sets it for this model",
    "given": "as given",
}


def label(
    model: options.Model,
    audio: Annotated[list[str], Argument(metavar="AUDIO...", help="Recordings, or folders.")],
    output: Annotated[
        str, Option("--output", "-o", metavar="DIR", help="The folder for train.jsonl.")
    ],
    language: Annotated[
        str | None,
        Option(metavar="CODE", help="Of the speech. Default: the model's own, or detected."),
    ] = None,
    dev: Annotated[
        str | None,
        Option(metavar="DATA", help="True texts to set the threshold on. Default: the run's dev."),
    ] = None,
    min_confidence: Annotated[
        float | None, Option(metavar="0..1", help="Default: set on dev, or else 0.7.")
    ] = None,
    second_model: Annotated[
        str | None, Option(metavar="MODEL", help="Keep only the clips on which it agrees.")
    ] = None,
    device: options.Device = None,
    network: options.Network = None,
    procs: Annotated[
        int | None, Option(metavar="N", help="Workers on a machine. Default: one per GPU or core.")
    ] = None,
    time_limit: options.TimeLimit = None,
    on: options.On = None,
    nodes: options.Nodes = None,
    gpus_per_node: options.GpusPerNode = None,
    cpus_per_node: options.CpusPerNode = None,
    memory: options.Memory = None,
    image: options.Image = None,
    volume: options.Volume = None,
    dry_run: options.DryRun = False,
    as_json: options.Json = False,
) -> None:
    """Make a corpus of recordings without text, labelled by a model."""
    with nullcontext() if on else stop_requests(then_ignore=True):
        result = earsmith.label(
            model,
            audio,
            output,
            language=language,
            dev=dev,
            min_confidence=min_confidence,
            second_model=second_model,
            device=device,
            network=network,
            procs=procs,
            time_limit=time_limit,
            on=on,
            nodes=nodes,
            gpus_per_node=gpus_per_node,
            cpus_per_node=cpus_per_node,
            memory=memory,
            image=image,
            volume=volume,
            dry_run=dry_run,
        )
    if not (node := node_of_job()) or node.index == 0:
        with until_reader_leaves():
            _show(result, as_json)
    if result["state"] == "paused":
        raise Exit(EXIT_PAUSED)
    # A submitted job has recorded that it finished, and must not look failed to its scheduler.
    if (unreadable := len(result.get("unreadable", ()))) and not node:
        total = unreadable + result["recordings"]
        raise UserError(f"{unreadable:,} of the {total:,} recordings are not labelled. See above.")


def _show(result: "LabelResult", as_json: bool) -> None:
    if as_json:
        print(json.dumps(result))
    elif result["state"] == "finished":
        _show_corpus(result)
    elif result["state"] == "dry-run":
        print(result["script"], end="")
    elif result["state"] == "submitted":
        show_submitted(result["job"], result["output"])
    if result["state"] == "paused":
        note(f"Paused by {result['reason']}. The same command continues.")


def _show_corpus(result: "LabelResult") -> None:
    threshold, unreadable = result["threshold"], len(result["unreadable"])
    print(
        f"Read {result['recordings']:,} recording(s), {duration(result['audio_seconds'])}"
        + f"; {unreadable:,} more cannot be read" * bool(unreadable)
    )
    print(
        f"Least confidence: {threshold['confidence']:.3g} "
        f"({_THRESHOLD_SOURCES[threshold['source']]})"
    )
    if dev := result["dev"]:
        kept = "" if dev["kept_cer"] is None else f", with CER {dev['kept_cer']:.1%}"
        print(
            f"Dev: CER {dev['cer']:.1%} on {dev['clips']:,} clips; "
            f"{dev['kept_share']:.0%} would be kept{kept}"
        )
    if result["dropped"]:
        print(f"Dropped, as listed in {result['dropped_table']}:")
    for reason, amount in result["dropped"].items():
        print(f"  {reason}: {_amount(amount)}")
    print(f"Wrote {result['manifest']}: {_amount(result['kept'])}, labelled by {result['model']}")


def _amount(amount: "Amount") -> str:
    return f"{amount['clips']:,} clip(s), {duration(amount['seconds'])}"


COMMANDS = (label,)
