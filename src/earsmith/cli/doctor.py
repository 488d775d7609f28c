"""The command that examines a machine."""

import json
from typing import Annotated

import typer

import earsmith
from earsmith.errors import UserError


def doctor(
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Check that this machine can train, and name the fixes.

    Run it where training will run: inside the job and its container. Under torchrun, srun or
    mpirun it also times an all-reduce between the ranks.
    """
    report = earsmith.doctor()
    if report["rank"] and report["ranks"] > 1:
        # Only rank 0 prints and fails. If another rank failed first, the launcher might kill
        # rank 0 before it had printed the report.
        return
    if not as_json:
        for finding in report["findings"]:
            print(f"{finding['level']:<8} {finding['check']:<14} {finding['message']}")
            if finding["fix"]:
                print(f"{'':<8} {'fix:':>14} {finding['fix']}")
    elif not report["rank"]:
        print(json.dumps(report))
    if fatal := [finding for finding in report["findings"] if finding["level"] == "fatal"]:
        print(end="", flush=True)  # The report must come before the error in a shared log.
        raise UserError(f"{fatal[0]['message']} {fatal[0]['fix']}")


COMMANDS = (doctor,)
