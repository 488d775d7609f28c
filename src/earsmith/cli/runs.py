"""The commands that train."""

import json
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

import earsmith
from earsmith.cli import options
from earsmith.cli.jobs import show_submitted
from earsmith.cli.streams import until_reader_leaves
from earsmith.errors import EXIT_PAUSED
from earsmith.launch.stops import stop_requests

if TYPE_CHECKING:
    from earsmith.launch.request import TrainResult
from earsmith.launch.topology import is_first_process


def demo(
    folder: Annotated[Path, Argument(metavar="[DIR]")] = Path("earsmith-demo"),
    budget: Annotated[str, Option(metavar="TIME", help="How long to train.")] = "100s",
) -> None:
    """Try it on synthetic speech, in about three minutes."""
    result = earsmith.demo(folder, budget=budget)
    if result["state"] == "paused":
        raise Exit(EXIT_PAUSED)
    test = result["test"]
    print(
        f"\nTest: WER {test['wer']:.1%}, CER {test['cer']:.1%} on {test['clips']} synthetic clips"
    )
    print(f"With the language model: WER {result['test_with_lm']['wer']:.1%}")
    for one in result["transcripts"]:
        print(f"{one['path']}\n  said:  {one['said']}\n  heard: {one['text']}")
    print(f"\nThe export is in {result['export']}. Open {result['report']} in a browser.")
    print(
        "\nSynthetic speech is far easier than real speech. For your own corpus, run:\n"
        "  earsmith train YOUR_CORPUS -o runs/first --language CODE --model auto --budget 30m"
    )


def train(
    data: Annotated[list[str], Argument(help="Stores or raw corpora: paths, URLs or links.")],
    output: Annotated[Path, Option("--output", "-o", metavar="RUN", help="The run's folder.")],
    model: Annotated[
        str | None,
        Option(metavar="NAME", help="auto chooses a pretrained model. Default: from scratch."),
    ] = None,
    language: options.Language = None,
    config: options.Config = None,
    assignments: options.Assignments = None,
    epochs: Annotated[int | None, Option(metavar="N", help="Passes over the corpus.")] = None,
    max_steps: Annotated[int | None, Option(metavar="N", help="Steps in all.")] = None,
    budget: Annotated[
        str | None, Option(metavar="TIME", help="How long the whole training takes, such as 10m.")
    ] = None,
    time_limit: options.TimeLimit = None,
    seed: Annotated[int | None, Option(metavar="N", help="Change it for a repeat run.")] = None,
    procs: Annotated[
        int | None, Option(metavar="N", help="Processes. Default: one per GPU; on CPUs, 1 to 4.")
    ] = None,
    device: options.Device = None,
    limit: options.Limit = None,
    exclude: options.Exclude = None,
    storage: options.Storage = None,
    all_validated: options.AllValidated = False,
    include: options.Include = None,
    init: Annotated[
        Path | None, Option(metavar="MODEL", help="Start from this run's or model's weights.")
    ] = None,
    teacher: Annotated[
        str | None, Option(metavar="MODEL", help="Distil this model into the small one.")
    ] = None,
    tune: Annotated[
        str | None, Option(metavar="full|lora|head", help="What of a pretrained model is trained.")
    ] = None,
    lr: Annotated[float | None, Option(metavar="X", help="The peak learning rate.")] = None,
    lm: Annotated[
        Path | None, Option(metavar="FILE", help="An ARPA language model, to tune at the end.")
    ] = None,
    noise: Annotated[
        str | None, Option(metavar="DIR", help="Mix these recordings into the training clips.")
    ] = None,
    rooms: Annotated[
        str | None, Option(metavar="DIR", help="Reverberate them with these impulse responses.")
    ] = None,
    trial: Annotated[
        bool, Option("--trial", help="Time a few steps, print a forecast, and keep nothing.")
    ] = False,
    on: options.On = None,
    nodes: options.Nodes = None,
    gpus_per_node: options.GpusPerNode = None,
    cpus_per_node: options.CpusPerNode = None,
    memory: options.Memory = None,
    image: options.Image = None,
    volume: options.Volume = None,
    stage: Annotated[
        str | None, Option(metavar="DIR", help="Copy the store to this folder on each node.")
    ] = None,
    dry_run: options.DryRun = False,
    as_json: options.Json = False,
) -> None:
    """Train a model. The same command continues a run that was stopped."""
    with nullcontext() if on else stop_requests(then_ignore=True):
        from earsmith.settings.loading import parse_assignments

        result = earsmith.train(
            data,
            output,
            model=model,
            language=language,
            config=config,
            settings=parse_assignments(assignments or ()),
            epochs=epochs,
            max_steps=max_steps,
            budget=budget,
            time_limit=time_limit,
            seed=seed,
            procs=procs,
            device=device,
            limit=limit,
            exclude=exclude,
            storage=storage,  # type: ignore[arg-type]
            all_validated=all_validated or None,
            include=include or None,
            init=init,
            teacher=teacher,
            tune=tune,
            lr=lr,
            lm=lm,
            noise=noise,
            rooms=rooms,
            trial=trial,
            on=on,
            nodes=nodes,
            gpus_per_node=gpus_per_node,
            cpus_per_node=cpus_per_node,
            memory=memory,
            image=image,
            volume=volume,
            stage=stage,
            dry_run=dry_run,
        )
    if is_first_process():
        with until_reader_leaves():
            _show(result, as_json)
    if result["state"] == "paused":
        raise Exit(EXIT_PAUSED)


def _show(result: "TrainResult", as_json: bool) -> None:
    if as_json:
        print(json.dumps(result))
    elif result["state"] == "trial":
        print(result["summary"])
    elif result["state"] == "dry-run":
        print(result["script"], end="")
    elif result["state"] == "submitted":
        show_submitted(result["job"], result["run"])
    elif result["state"] == "finished":
        print(f"The run is finished. Its model is in {result['model']}")


COMMANDS = (demo, train)
