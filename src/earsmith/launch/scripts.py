"""The parts of a job script that Slurm and PBS share. Every value from the user is quoted."""

import math
import re
import shlex
import shutil
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from earsmith.files import write_text
from earsmith.launch.scheduler import PACKAGE_FOLDER, Submission
from earsmith.runs.chain import MAX_TRIES, JobChain

if TYPE_CHECKING:
    from earsmith.settings.cluster import Cluster

_CODE_FOLDER = "code"


def job_name(run: Path) -> str:
    """A name for the run's jobs that every scheduler and Kubernetes accept."""
    return f"es-{re.sub('[^a-z0-9]+', '-', run.name.lower())}"[:15].rstrip("-")


def wall_time(seconds: float) -> str:
    """H:MM:SS, rounded up to a whole minute as Slurm would."""
    return "{}:{:02}:00".format(*divmod(math.ceil(seconds / 60), 60))


def preamble(submission: Submission) -> list[str]:
    """Lines that set the environment, $job (the chain's folder) and $node (one node's command)."""
    cluster, chain = submission.cluster, submission.run.chain
    resources = {
        "EARSMITH_NODES": cluster.nodes,
        "EARSMITH_CORES": cluster.cores,
        "EARSMITH_GPUS": cluster.gpus_per_node,
    }
    variables = {
        name: str(value) for name, value in (submission.environment | cluster.environment).items()
    }
    python = [cluster.python or sys.executable]
    if cluster.image:
        # The job runs a copy of the submitter's earsmith, so the image needs only its dependencies.
        inherited = _inherited_paths(submission)
        in_profile = str(cluster.environment.get("PYTHONPATH", ""))
        paths = filter(None, [str(chain.path / _CODE_FOLDER), in_profile, *map(str, inherited)])
        assignments = (
            f"{name}={value}"
            for name, value in (variables | {"PYTHONPATH": ":".join(paths)}).items()
        )
        python = [
            "exec",
            *_container_options(cluster, [*submission.folders, *inherited]),
            cluster.image,
            "env",
            *assignments,
            cluster.python or "python3",
        ]
    apptainer = '"$(command -v apptainer || command -v singularity || echo apptainer)" ' * bool(
        cluster.image
    )
    return [
        f"job={shlex.quote(str(chain.path))}",
        f'exec >>"$job/{chain.log.name}" 2>&1',
        *(f"module load {shlex.quote(module)}" for module in cluster.modules),
        "export " + " ".join(f"{name}={value}" for name, value in resources.items()),
        *(
            f"export {name}={shlex.quote(value)}"
            for name, value in variables.items()
            if not cluster.image
        ),
        f"cd {shlex.quote(str(Path.cwd()))}",
        f"node=({apptainer}{shlex.join(python)} -P -m earsmith",
        f"  {shlex.join(submission.arguments)})",
    ]


def shebang(submission: Submission) -> str:
    """Only a login shell knows the `module` command."""
    return "#!/bin/bash -l" if submission.cluster.modules else "#!/bin/bash"


def chain_guard(chain: JobChain) -> list[str]:
    """Lines that exit if the chain is over or stuck, and turn a signal into a pause request."""
    tries, ended, pause = (
        f'"$job/{f.name}"' for f in (chain.tries_file, chain.ended_file, chain.pause_file)
    )
    return [
        f"# Each checkpoint clears the tries, so {MAX_TRIES} jobs in a row without one "
        f"end the chain.",
        f"goes_on() "
        f"{{ [[ ! -e {ended} ]] && (($(cat {tries} 2>/dev/null | wc -l) < {MAX_TRIES})); }}",
        "goes_on || exit 0",
        f"date >>{tries}",
        f"rm -f {pause}",
        f"trap ': >{pause}' USR1 TERM",
    ]


def write_script(submission: Submission, chain: JobChain, script: str) -> None:
    chain.begin({"scheduler": submission.cluster.scheduler})
    write_text(chain.script, script)
    if submission.cluster.image:
        shutil.rmtree(chain.path / _CODE_FOLDER, ignore_errors=True)
        ignore = shutil.ignore_patterns("__pycache__")
        shutil.copytree(PACKAGE_FOLDER, chain.path / _CODE_FOLDER / "earsmith", ignore=ignore)


def _inherited_paths(submission: Submission) -> list[Path]:
    """The part of the submitter's PYTHONPATH that goes into an image, unless the profile sets one.

    Installed packages stay out: they were built for another Python, and would hide the image's.
    """
    if "PYTHONPATH" in submission.cluster.environment:
        return []
    entries = filter(None, submission.environment.get("PYTHONPATH", "").split(":"))
    paths = (Path(entry).resolve() for entry in entries)
    return [p for p in paths if p.exists() and p.name not in ("site-packages", "dist-packages")]


def _container_options(cluster: "Cluster", paths: list[Path]) -> list[str]:
    folders = sorted({*paths, *(path.resolve() for path in paths)})
    options = ["--nv"] * bool(cluster.gpus_per_node)
    for folder in folders:
        if folder == Path("/") or any(
            other in folder.parents and other != Path("/") for other in folders
        ):
            continue
        if re.search('[,:"]', str(folder)):  # --bind would take these for separators.
            escaped = str(folder).replace('"', '""')
            options += ["--mount", f'type=bind,"src={escaped}","dst={escaped}"']
        else:
            options += ["--bind", str(folder)]
    return [*options, *(word for bind in cluster.binds for word in ("--bind", bind))]
