"""Slurm. A job that pauses requeues itself, or submits a successor where that is forbidden."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from earsmith.errors import UserError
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

_OUTAGE_FIX = "If the controller is down, try again later: `sinfo` shows whether it answers."
_REQUEUE_SCRIPT = """
goes_on || exit 0
trap '' TERM
now=$(scontrol -o show job "$SLURM_JOB_ID")
[[ $now == *" Restarts=${SLURM_RESTART_COUNT:-0} "* ]] || exit 0  # Slurm has requeued it already.
[[ $now =~ JobState=RUNNING|Reason=TimeLimit|PreemptTime=[0-9] ]] || exit 0  # It was cancelled.
scontrol requeue "$SLURM_JOB_ID" ||
  (cd "$job" && sbatch --parsable --dependency="afterany:$SLURM_JOB_ID" job.sh >>ids)"""


def render(submission: Submission) -> str:
    submission = _fit_to_partition(submission)
    cluster, limit, chain = submission.cluster, submission.time_limit, Run(submission.run).chain
    options = {
        "job-name": job_name(submission.run),
        "partition": cluster.partition or cluster.queue,
        "account": cluster.account,
        "nodes": cluster.nodes,
        "ntasks-per-node": 1,
        "cpus-per-task": cluster.cores,
        "gres": cluster.gpus_per_node and f"gpu:{cluster.gpus_per_node}",
        "mem": f"{cluster.megabytes}M",
        "time": limit and wall_time(limit),
        # The run pauses by its own deadline. The signal covers a limit that is cut while it runs.
        "signal": f"B:USR1@{min(max(round((limit or 3600) / 100), 5), 120)}",
        "output": chain.log.name,
        "open-mode": "append",
    }
    directives = [f"--{name}={value}" for name, value in options.items() if value]
    directives += [line.removeprefix("#SBATCH").strip() for line in cluster.directives]
    end_time = '$(SLURM_TIME_FORMAT=%s squeue -h -j "$SLURM_JOB_ID" -o %e)'
    lines = [
        shebang(submission),
        *(f"#SBATCH {directive}" for directive in directives),
        "",
        *preamble(submission),
        "",
        *chain_guard(chain),
        "export EARSMITH_JOB=$SLURM_JOB_ID.${SLURM_RESTART_COUNT:-0} EARSMITH_STARTED=$(date +%s)",
        f"export EARSMITH_ENDS={end_time}",
        f"srun --cpus-per-task={cluster.cores} --export=ALL --kill-on-bad-exit=0 --wait=60 "
        f'"${{node[@]}}" &',
        "until wait; do :; done",
    ]
    return "\n".join([*lines, *([_REQUEUE_SCRIPT] if submission.chained else [])]) + "\n"


def submit(submission: Submission, chain: JobChain) -> str:
    write_script(submission, chain, render(submission))
    fix = (
        "Compare the request with `sinfo -o '%P %l %c %m %G'`. Set partition and account in a "
        f"profile, and the rest with --cpus-per-node, --memory and --time-limit. {_OUTAGE_FIX}"
    )
    output = run_client(["sbatch", "--parsable", chain.script.name], fix, cwd=chain.path)
    return output.splitlines()[-1].partition(";")[0]


def jobs(chain: JobChain) -> list[JobState]:
    if not (ids := chain.ids()[-8:]):
        return []
    command = ["squeue", "-h", "-j", ",".join(ids), "-o", "%i|%T|%r"]
    rows = (
        line.split("|", 2)
        for line in run_client(command, _OUTAGE_FIX, harmless=["invalid job id"]).splitlines()
    )
    return [
        JobState(job, "pending" if state == "PENDING" else "running", reason * (reason != "None"))
        for job, state, reason in rows
    ]


def remove(chain: JobChain, ids: Sequence[str]) -> None:
    run_client(["scancel", *ids], _OUTAGE_FIX, harmless=["invalid job id", "already"])


def remote_log(chain: JobChain, last: int | None) -> None:
    return None


def _fit_to_partition(submission: Submission) -> Submission:
    """Cap the default cores and memory at what the partition's largest nodes have."""
    cluster = submission.cluster
    if cluster.cpus_per_node and cluster.memory:
        return submission
    with suppress(UserError):
        partition = cluster.partition or cluster.queue
        node_types = run_client(
            ["sinfo", "-h", "-e", "-o", "%P %c %m", *(["-p", partition] if partition else [])], ""
        )
        rows = re.findall(
            rf"^\S+{'' if partition else '[*]'} (\d+)\S* (\d+)", node_types, re.MULTILINE
        )
        if rows:
            cores, megabytes = (max(int(row[column]) for row in rows) for column in (0, 1))
            cluster = cluster.model_copy(
                update={"cpus_per_node": cluster.cpus_per_node or min(cluster.cores, cores)}
            )
            memory = cluster.memory or f"{max(min(cluster.megabytes, int(0.9 * megabytes)), 1)}M"
            cluster = cluster.model_copy(update={"memory": memory})
    return replace(submission, cluster=cluster)
