"""The command that examines a machine."""

import json
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

import earsmith
from earsmith.cli.options import Assignments
from earsmith.cli.streams import until_reader_leaves
from earsmith.console import note
from earsmith.errors import EXIT_BUG, UserError

BENCHMARK_FILE, BENCHMARK_MINUTES = Path("earsmith-benchmark.json"), 9.0


def doctor(
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
    benchmark: Annotated[
        bool,
        Option("--benchmark", help="Check and time training on one GPU, for up to 27 minutes."),
    ] = False,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help=f"Default: {BENCHMARK_FILE}.")
    ] = None,
    corpus: Annotated[
        Path | None, Option(metavar="DATA", help="A corpus or a store. Default: synthetic speech.")
    ] = None,
    only: Annotated[
        list[str] | None,
        Option(metavar="NAMES", help="Some of the models or tasks, such as whisper,pace,peer."),
    ] = None,
    minutes: Annotated[
        float | None,
        Option(metavar="N", help=f"The time limit for each model. Default: {BENCHMARK_MINUTES:g}."),
    ] = None,
    assignments: Assignments = None,
    rehearse: Annotated[
        bool, Option("--rehearse", help="Take the benchmark's steps on the CPU, with small models.")
    ] = False,
) -> None:
    """Check that this machine can train, and name the fixes.

    Run it where training will run: inside the job and its container. Under torchrun, srun or
    mpirun it also times an all-reduce between the ranks.

    --benchmark trains three large models from random weights, and writes one JSON file. The
    options after it are its own. It needs no network.
    """
    if benchmark:
        from earsmith.benchmark.report import as_json as plain
        from earsmith.benchmark.runner import run_benchmark
        from earsmith.benchmark.summary import summary_lines
        from earsmith.settings.loading import parse_assignments

        result = run_benchmark(
            output := output or BENCHMARK_FILE,
            corpus=corpus,
            only=only or (),
            minutes=BENCHMARK_MINUTES if minutes is None else minutes,
            settings=parse_assignments(assignments or ()),
            is_rehearsal=rehearse,
        )
        print(
            json.dumps(plain(result)) if as_json else "\n".join(summary_lines(result)), flush=True
        )
        note(f"The results are in {output}")
        raise typer.Exit(0 if result["ok"] else EXIT_BUG)
    if output or corpus or only or assignments or rehearse or minutes is not None:
        raise UserError("-o, --corpus, --only and the like are for the benchmark. Add --benchmark.")
    _examine(as_json)


def _examine(as_json: bool) -> None:
    report = earsmith.doctor()
    if report["rank"] and report["ranks"] > 1:
        # Only rank 0 prints and fails. If another rank failed first, the launcher might kill
        # rank 0 before it had printed the report.
        return
    with until_reader_leaves():
        if not as_json:
            for finding in report["findings"]:
                print(f"{finding['level']:<8} {finding['check']:<14} {finding['message']}")
                if finding["fix"]:
                    print(f"{'':<8} {'fix:':>14} {finding['fix']}")
        elif not report["rank"]:
            print(json.dumps(report))
        print(end="", flush=True)  # The report must come before any error in a shared log.
    if fatal := [finding for finding in report["findings"] if finding["level"] == "fatal"]:
        raise UserError(f"{fatal[0]['message']} {fatal[0]['fix']}")


COMMANDS = (doctor,)
