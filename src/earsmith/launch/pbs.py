"""OpenPBS, PBS Pro and Torque.

They kill a job within seconds of its wall time, so the run pauses by its own deadline, and each
job submits its successor before it starts to work.
"""

import re
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from earsmith.errors import UserError
from earsmith.launch.directives import Directive, count_of, read_directives, with_counts
from earsmith.launch.scheduler import JobState, Submission, run_client
from earsmith.launch.scripts import (
    chain_guard,
    job_name,
    preamble,
    shebang,
    wall_time,
    write_script,
)
from earsmith.runs.chain import JobChain

if TYPE_CHECKING:
    from earsmith.settings.cluster import Cluster

DEFAULT_WALL_SECONDS = 24 * 3600
_OUTAGE_FIX = "If the server is down, try again later: `qstat -B` shows whether it answers."
_JOB_GONE_PHRASES = ("unknown job", "has finished", "invalid job", "invalid state")
# OpenPBS takes these only inside `select`. Of a site's own resources, only its server knows.
_CHUNK_RESOURCES = (
    *("ncpus", "ngpus", "mem", "vmem", "mpiprocs", "ompthreads", "arch", "host", "vnode", "aoe"),
    *("accelerator", "accelerator_memory", "accelerator_model", "naccelerators"),
)
_SUCCESSOR_SCRIPT = """\
# PBS reruns a job that was pre-empted or lost a node, and such a job has its successor already.
read -r previous next 2>/dev/null <"$job/{file}"
if [[ $previous != "$PBS_JOBID" || ! $next ]]; then
  next=$(cd "$job" && qsub -W "depend=afterany:$PBS_JOBID" job.sh | tee -a ids)
  echo "$PBS_JOBID $next" >"$job/{file}"
fi"""
_START_NODES_SCRIPT = """
hosts=($(awk '!seen[$0]++' "$PBS_NODEFILE"))
for ((n = 1; n < EARSMITH_NODES; n++)); do
  there=({shell} "$job/job.sh" "$n" "$EARSMITH_JOB" "$EARSMITH_ENDS")
  if command -v pbsdsh >/dev/null; then pbsdsh {pbsdsh} "${{there[@]}}"
  elif [[ $SLURM_JOB_ID ]]; then srun --nodes=1 --ntasks=1 --relative=$n "${{there[@]}}"
  else ssh -o BatchMode=yes "${{hosts[n]}}" "$(printf '%q ' "${{there[@]}}")"; fi &
done
EARSMITH_NODE=0 "${{node[@]}}" &
until wait; do :; done"""

_Chunk = tuple[int | None, dict[str, str]]
"""How many nodes, if the user said, and the resources of each."""


def render(submission: Submission) -> str:
    cluster, chain = submission.cluster, submission.run.chain
    is_torque = cluster.scheduler == "torque" or (cluster.scheduler == "pbs" and _is_torque())
    given = read_directives(cluster, "#PBS")
    cluster, resources = (_torque_resources if is_torque else _openpbs_resources)(
        cluster, _resources_in(given)
    )
    submission = replace(submission, cluster=cluster)
    limit = submission.time_limit or DEFAULT_WALL_SECONDS
    if "walltime" in resources:
        limit = _seconds_of(resources["walltime"])
    resources.setdefault("walltime", wall_time(limit))
    options = {
        "-N": job_name(submission.run.path),
        "-q": cluster.queue or cluster.partition,
        "-A": cluster.account,
        "-j": "oe",
    }
    taken = {directive.name for directive in given}
    directives = [
        *(f"{flag} {value}" for flag, value in options.items() if value and flag not in taken),
        *(f"-l {name}={value}".removesuffix("=") for name, value in resources.items()),
        *(directive.text for directive in given if directive.name != "-l"),
    ]
    successor = _SUCCESSOR_SCRIPT.format(file=chain.successor_file.name)
    lines = [
        shebang(submission),
        *(f"#PBS {directive}" for directive in directives),
        "",
        *preamble(submission),
        "# On the other nodes this script gets its facts as arguments: pbsdsh passes no "
        "environment.",
        '(($#)) && EARSMITH_NODE=$1 EARSMITH_JOB=$2 EARSMITH_ENDS=$3 exec "${node[@]}"',
        "",
        *chain_guard(chain),
        # A rerun keeps its id, and must not read the files that its nodes left the first time.
        "export EARSMITH_JOB=$PBS_JOBID.$(date +%s)",
        f"export EARSMITH_ENDS=$(($(date +%s) - SECONDS + {round(limit)}))",
        *[successor] * submission.chained,
        _START_NODES_SCRIPT.format(
            shell=shebang(submission)[2:], pbsdsh='-h "${hosts[n]}"' if is_torque else '-n "$n" --'
        ),
        *['goes_on || qdel "$next"'] * submission.chained,
    ]
    return "\n".join(lines) + "\n"


def submit(submission: Submission, chain: JobChain) -> str:
    write_script(submission, chain, render(submission))
    fix = (
        "Compare the request with `qstat -Qf`. Set queue and account in a profile, and the rest "
        "with --cpus-per-node, --memory and --time-limit. If it is the form of the request that "
        "is refused, use --on openpbs or --on torque. If a resource cannot be used with select, "
        f'write its directive as "-l select=NAME=VALUE". {_OUTAGE_FIX}'
    )
    return run_client(["qsub", chain.script.name], fix, cwd=chain.path).splitlines()[-1]


def jobs(chain: JobChain) -> list[JobState]:
    states = []
    for job in chain.ids()[-3:]:
        text = run_client(["qstat", "-f", job], _OUTAGE_FIX, harmless=_JOB_GONE_PHRASES)
        # PBS indents an attribute with spaces, and wraps its value anywhere, onto a line that
        # starts with a tab. Slurm's qstat indents every attribute with a tab, and never wraps.
        if "\n    " in text:
            text = text.replace("\n\t", "")
        attributes = dict(re.findall(r"^\s*(job_state|comment) = (.*)", text, re.MULTILINE))
        state = attributes.get("job_state", "C").strip()
        if state in "QHWT":  # Queued, held, waiting or in transit.
            default_reason = "it follows the job before it" if state == "H" else ""
            states.append(JobState(job, "pending", attributes.get("comment", default_reason)))
        elif state not in "CFX":  # Torque's and PBS's letters for a job that has ended.
            states.append(JobState(job, "running"))
    return states


def remove(chain: JobChain, ids: Sequence[str]) -> None:
    for job in reversed(ids):  # Deleting a job before its successor would start the successor.
        run_client(["qdel", job], _OUTAGE_FIX, harmless=_JOB_GONE_PHRASES)


def remote_log(chain: JobChain, last: int | None) -> None:
    return None


def _resources_in(directives: Sequence[Directive]) -> dict[str, str]:
    """What the `-l NAME=VALUE,...` directives ask for."""
    resources: dict[str, str] = {}
    for value in (directive.value for directive in directives if directive.name == "-l"):
        # A comma inside quotes, or after preempt_targets, is part of a value.
        for item in re.findall(r"""preempt_targets=.*|(?:"[^"]*"|'[^']*'|[^,])+""", value):
            name, _, amount = item.strip().partition("=")
            resources[name] = amount
    return resources


def _openpbs_resources(
    cluster: "Cluster", given: Mapping[str, str]
) -> tuple["Cluster", dict[str, str]]:
    """One `select` that holds both the job's needs and the user's resources for each node."""
    loose = {name: value for name, value in given.items() if name in _CHUNK_RESOURCES}
    chunks = [(count, loose | chunk) for count, chunk in _read_chunks(given.get("select", ""))]
    cluster = _with_chunk_counts(cluster, chunks, cores="ncpus", gpus="ngpus")
    needs = {"ncpus": cluster.cores, "mpiprocs": 1, "mem": f"{cluster.megabytes}mb"}
    needs |= {"ngpus": cluster.gpus_per_node} if cluster.gpus_per_node else {}
    for _, chunk in chunks:  # pbsdsh counts MPI processes, and has to reach each node by its index.
        chunk.pop("mpiprocs", None)
    resources = {"select": _write_chunks(cluster, chunks, needs)}
    resources |= {name: given[name] for name in given if name not in (*loose, "select")}
    placement = given.get("place", "").split(":")
    if cluster.nodes > 1 and {"free", "pack", "scatter", "vscatter"}.isdisjoint(placement):
        resources["place"] = ":".join(filter(None, ["scatter", *placement]))
    return cluster, resources


def _torque_resources(
    cluster: "Cluster", given: Mapping[str, str]
) -> tuple["Cluster", dict[str, str]]:
    chunks = _read_chunks(given.get("nodes", ""))
    cluster = _with_chunk_counts(cluster, chunks, cores="ppn", gpus="gpus")
    needs = {"ppn": cluster.cores} | (
        {"gpus": cluster.gpus_per_node} if cluster.gpus_per_node else {}
    )
    resources = {"nodes": _write_chunks(cluster, chunks, needs)}
    # mem is the whole job's. pmem, a core's share, would also be the limit of a rank on many cores.
    if "pmem" not in given:
        resources["mem"] = f"{cluster.nodes * cluster.megabytes}mb"
    return cluster, resources | {name: given[name] for name in given if name != "nodes"}


def _read_chunks(request: str) -> list[_Chunk]:
    """Parse `[COUNT:]NAME=VALUE:...`, of which several may be joined by plus signs."""
    chunks: list[_Chunk] = []
    for text in request.split("+"):
        parts = list(filter(None, text.split(":")))
        count = count_of(parts.pop(0)) if parts and parts[0].isdecimal() else None
        resources = {name: value for name, _, value in (part.partition("=") for part in parts)}
        chunks.append((count or (1 if "+" in request else None), resources))
    return chunks


def _write_chunks(cluster: "Cluster", chunks: Sequence[_Chunk], needs: Mapping[str, object]) -> str:
    """The user's resources keep their order: on Torque, a GPU mode has to follow `gpus`."""
    texts = []
    for count, chunk in chunks:
        merged = {name: value for name, value in needs.items() if name not in chunk} | chunk
        parts = (f"{name}={value}".removesuffix("=") for name, value in merged.items())
        texts.append(":".join([str(count or cluster.nodes), *parts]))
    return "+".join(texts)


def _with_chunk_counts(
    cluster: "Cluster", chunks: Sequence[_Chunk], *, cores: str, gpus: str
) -> "Cluster":
    """`cores` and `gpus` are what this PBS calls them. Every node starts the same ranks."""

    def least(name: str) -> int | None:
        return min(filter(None, (count_of(chunk.get(name)) for _, chunk in chunks)), default=None)

    nodes = sum(count or 0 for count, _ in chunks)
    return with_counts(cluster, nodes=nodes or None, cores=least(cores), gpus=least(gpus))


def _seconds_of(walltime: str) -> float:
    if not re.fullmatch(r"(\d{1,9}:){0,3}\d{1,9}(\.\d+)?", walltime):
        raise UserError(
            f"The profile's directive walltime={walltime} is not HH:MM:SS. Use time_limit instead."
        )
    parts = reversed(walltime.split(":"))
    return sum(float(part) * unit for part, unit in zip(parts, (1, 60, 3600, 86400), strict=False))


def _is_torque() -> bool:
    with suppress(OSError, subprocess.TimeoutExpired):
        process = subprocess.run(["qstat", "--version"], capture_output=True, text=True, timeout=20)
        return bool(
            re.search(
                r"^version: \d", process.stdout + process.stderr, re.IGNORECASE | re.MULTILINE
            )
        )
    return False
