"""The parts of a job script that Slurm and PBS share. Every value from the user is quoted."""

import math
import re
import shlex
import shutil
import sys
from pathlib import Path

from earsmith.files import write_text
from earsmith.launch.scheduler import PACKAGE, Submission
from earsmith.runs.chain import MAX_TRIES, JobChain
from earsmith.runs.folder import Run

_CODE = "code"


def job_name(run: Path) -> str:
    """Valid for every scheduler, and as a Kubernetes name."""
    return f"es-{re.sub('[^a-z0-9]+', '-', run.name.lower())}"[:15].rstrip("-")


def clock(seconds: float) -> str:
    """Rounded up to a minute, as Slurm would."""
    return "{}:{:02}:00".format(*divmod(math.ceil(seconds / 60), 60))


def preamble(submission: Submission) -> list[str]:
    """Sets $job, $node (the command for one node) and the environment."""
    cluster, chain = submission.cluster, Run(submission.run).chain
    own = {
        "EARSMITH_NODES": cluster.nodes,
        "EARSMITH_CORES": cluster.cores,
        "EARSMITH_GPUS": cluster.gpus_per_node,
    }
    given = {
        name: str(value) for name, value in (submission.environment | cluster.environment).items()
    }
    python = [cluster.python or sys.executable]
    if cluster.image:
        # The submitter's own earsmith runs, so the image needs only the dependencies.
        paths = filter(
            None, [str(chain.path / _CODE), str(cluster.environment.get("PYTHONPATH", ""))]
        )
        inside = (
            f"{name}={value}" for name, value in (given | {"PYTHONPATH": ":".join(paths)}).items()
        )
        python = [
            "exec",
            *_container_options(submission),
            cluster.image,
            "env",
            *inside,
            cluster.python or "python3",
        ]
    runtime = '"$(command -v apptainer || command -v singularity || echo apptainer)" ' * bool(
        cluster.image
    )
    return [
        f"job={shlex.quote(str(chain.path))}",
        f'exec >>"$job/{chain.log.name}" 2>&1',
        *(f"module load {shlex.quote(module)}" for module in cluster.modules),
        "export " + " ".join(f"{name}={value}" for name, value in own.items()),
        *(
            f"export {name}={shlex.quote(value)}"
            for name, value in given.items()
            if not cluster.image
        ),
        f"cd {shlex.quote(str(Path.cwd()))}",
        f"node=({runtime}{shlex.join(python)} -P -m earsmith",
        f"  {shlex.join(submission.arguments)})",
    ]


def shebang(submission: Submission) -> str:
    """Only a login shell knows the `module` command."""
    return "#!/bin/bash -l" if submission.cluster.modules else "#!/bin/bash"


def guard(chain: JobChain) -> list[str]:
    """Ends a chain that is over or stuck, and turns a signal into a request to pause."""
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
        shutil.rmtree(chain.path / _CODE, ignore_errors=True)
        ignore = shutil.ignore_patterns("__pycache__")
        shutil.copytree(PACKAGE, chain.path / _CODE / "earsmith", ignore=ignore)


def _container_options(submission: Submission) -> list[str]:
    cluster = submission.cluster
    folders = sorted({*submission.folders, *(folder.resolve() for folder in submission.folders)})
    options = ["--nv"] * bool(cluster.gpus_per_node)
    for folder in folders:
        if folder == Path("/") or any(
            other in folder.parents and other != Path("/") for other in folders
        ):
            continue
        if re.search('[,:"]', str(folder)):  # --bind would take these for separators.
            cell = str(folder).replace('"', '""')
            options += ["--mount", f'type=bind,"src={cell}","dst={cell}"']
        else:
            options += ["--bind", str(folder)]
    return [*options, *(word for bind in cluster.binds for word in ("--bind", bind))]
