"""OpenPBS, PBS Pro and Torque.

They kill a job within seconds of its wall time, so the run pauses by its own deadline, and each
job submits its successor before it starts to work.
"""

import re
import subprocess
from collections.abc import Sequence
from contextlib import suppress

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
from earsmith.runs.folder import Run

DEFAULT_WALL_SECONDS = 24 * 3600
_OUTAGE_FIX = "If the server is down, try again later: `qstat -B` shows whether it answers."
_JOB_GONE_PHRASES = ("unknown job", "has finished", "invalid job", "invalid state")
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


def render(submission: Submission) -> str:
    cluster, chain = submission.cluster, Run(submission.run).chain
    nodes, gpus, limit = (
        cluster.nodes,
        cluster.gpus_per_node,
        submission.time_limit or DEFAULT_WALL_SECONDS,
    )
    is_torque = cluster.scheduler == "torque" or (cluster.scheduler == "pbs" and _is_torque())
    if is_torque:
        # Torque's mem is for the whole job, and its pmem for each core.
        request = f"nodes={nodes}:ppn={cluster.cores}" + f":gpus={gpus}" * bool(gpus)
        resources = [request, f"pmem={-(-cluster.megabytes // cluster.cores)}mb"]
    else:
        request = f"select={nodes}:ncpus={cluster.cores}:mpiprocs=1:mem={cluster.megabytes}mb"
        resources = [request + f":ngpus={gpus}" * bool(gpus), *["place=scatter"] * (nodes > 1)]
    options = {
        "-N": job_name(submission.run),
        "-q": cluster.queue or cluster.partition,
        "-A": cluster.account,
        "-j": "oe",
    }
    directives = [f"{flag} {value}" for flag, value in options.items() if value]
    directives += [f"-l {resource}" for resource in (*resources, f"walltime={wall_time(limit)}")]
    directives += [line.removeprefix("#PBS").strip() for line in cluster.directives]
    successor = 'next=$(cd "$job" && qsub -W "depend=afterany:$PBS_JOBID" job.sh | tee -a ids)'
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
        f"export EARSMITH_JOB=$PBS_JOBID EARSMITH_ENDS=$(($(date +%s) - SECONDS + {round(limit)}))",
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
        f"is refused, use --on openpbs or --on torque. {_OUTAGE_FIX}"
    )
    return run_client(["qsub", chain.script.name], fix, cwd=chain.path).splitlines()[-1]


def jobs(chain: JobChain) -> list[JobState]:
    states = []
    for job in chain.ids()[-3:]:
        text = run_client(["qstat", "-f", job], _OUTAGE_FIX, harmless=_JOB_GONE_PHRASES).replace(
            "\n\t ", " "
        )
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


def _is_torque() -> bool:
    with suppress(OSError, subprocess.TimeoutExpired):
        process = subprocess.run(["qstat", "--version"], capture_output=True, text=True, timeout=20)
        return bool(
            re.search(
                r"^version: \d", process.stdout + process.stderr, re.IGNORECASE | re.MULTILINE
            )
        )
    return False
