"""Slurm. A job that pauses requeues itself, or submits a successor where that is forbidden."""

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from earsmith.errors import UserError
from earsmith.launch.directives import count_of, read_directives, with_counts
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

_OUTAGE_FIX = "If the controller is down, try again later: `sinfo` shows whether it answers."
_LONG_NAMES = {
    "-A": "account",
    "-C": "constraint",
    "-c": "cpus-per-task",
    "-G": "gpus",
    "-J": "job-name",
    "-M": "clusters",
    "--cluster": "clusters",
    "-N": "nodes",
    "-n": "ntasks",
    "-o": "output",
    "-p": "partition",
    "-q": "qos",
    "-t": "time",
}
# The options of a group ask for the same thing, and sbatch refuses most pairs of them.
_ALTERNATIVES = (
    {"mem", "mem-per-cpu", "mem-per-gpu"},
    {"cpus-per-task", "cpus-per-gpu"},
    {"gres", "gpus", "gpus-per-node", "gpus-per-socket", "gpus-per-task"},
)
_VARIABLE_NAMES = {"mem": "MEM_PER_NODE", "time": "TIMELIMIT", "array": "ARRAY_INX"}
_REQUEUE_SCRIPT = """
goes_on || exit 0
trap '' TERM
now=$(scontrol -o show job "$SLURM_JOB_ID")
[[ $now == *" Restarts=${SLURM_RESTART_COUNT:-0} "* ]] || exit 0  # Slurm has requeued it already.
[[ $now =~ JobState=RUNNING|Reason=TimeLimit|PreemptTime=[0-9] ]] || exit 0  # It was cancelled.
scontrol requeue "$SLURM_JOB_ID" && exit
cd "$job" && here=$(sed -n '$s/.*;/--clusters=/p' ids)  # A dependency holds within one cluster.
sbatch --parsable $here --dependency="afterany:$SLURM_JOB_ID" job.sh >>ids"""


def render(submission: Submission) -> str:
    return _script(submission)[0]


def submit(submission: Submission, chain: JobChain) -> str:
    script, overriding_variables = _script(submission)
    write_script(submission, chain, script)
    fix = (
        "Compare the request with `sinfo -o '%P %l %c %m %G'`. Set partition and account in a "
        f"profile, and the rest with --cpus-per-node, --memory and --time-limit. {_OUTAGE_FIX}"
    )
    command = ["sbatch", "--parsable", chain.script.name]
    return run_client(command, fix, cwd=chain.path, unset=overriding_variables).splitlines()[-1]


def jobs(chain: JobChain) -> list[JobState]:
    states = []
    for cluster, numbers in _by_cluster(chain.ids()[-8:]).items():
        command = ["squeue", "-h", "-j", ",".join(numbers), "-o", "%i|%T|%r"]
        output = _run_on(cluster, command, harmless=["invalid job id"])
        # With --clusters, squeue may print the cluster's name above the rows.
        for number, state, reason in re.findall(r"^(\S+?)\|(\w+)\|(.*)", output, re.MULTILINE):
            job = f"{number};{cluster}" if cluster else number
            phase = "pending" if state == "PENDING" else "running"
            states.append(JobState(job, phase, "" if reason == "None" else reason))
    return states


def remove(chain: JobChain, ids: Sequence[str]) -> None:
    for cluster, numbers in _by_cluster(ids).items():
        _run_on(cluster, ["scancel", *numbers], harmless=["invalid job id", "already"])


def remote_log(chain: JobChain, last: int | None) -> None:
    return None


def _by_cluster(ids: Sequence[str]) -> dict[str, list[str]]:
    """Job numbers by the name of their cluster, which is empty for the local one."""
    numbers: dict[str, list[str]] = {}
    for job in ids:
        number, _, cluster = job.partition(";")
        numbers.setdefault(cluster, []).append(number)
    return numbers


def _run_on(cluster: str, command: list[str], harmless: Sequence[str]) -> str:
    if cluster:
        command = [command[0], f"--clusters={cluster}", *command[1:]]
    return run_client(command, _OUTAGE_FIX, harmless=harmless, unset=["SLURM_CLUSTERS"])


def _script(submission: Submission) -> tuple[str, list[str]]:
    """The job script, and the variables that would override its #SBATCH lines."""
    directives = read_directives(submission.cluster, "#SBATCH")
    given = {_LONG_NAMES.get(one.name, one.name.lstrip("-")): one.value for one in directives}
    cluster = _fit_to_partition(_with_directed_counts(submission.cluster, given), given)
    submission = replace(submission, cluster=cluster)
    options = _own_options(submission, given)
    overriding = _overriding_variables([*options, *given])
    end_time = '$(SLURM_TIME_FORMAT=%s squeue -h -j "$SLURM_JOB_ID" -o %e)'
    lines = [
        shebang(submission),
        *(f"#SBATCH {directive.text}" for directive in directives),
        *(f"#SBATCH --{name}={value}" for name, value in options.items()),
        "",
        *preamble(submission),
        # A login shell or a module may have set these again, and the successor would obey them.
        f"unset {' '.join(sorted({*overriding, 'SLURM_CLUSTERS'}))}",
        "",
        *chain_guard(submission.run.chain),
        "export EARSMITH_JOB=$SLURM_JOB_ID.${SLURM_RESTART_COUNT:-0} EARSMITH_STARTED=$(date +%s)",
        f"export EARSMITH_ENDS={end_time}",
        f"srun --cpus-per-task={cluster.cores} --export=ALL --kill-on-bad-exit=0 --wait=60 "
        f'"${{node[@]}}" &',
        "until wait; do :; done",
        *([_REQUEUE_SCRIPT] if submission.chained else []),
    ]
    return "\n".join(lines) + "\n", overriding


def _own_options(submission: Submission, given: Mapping[str, str]) -> dict[str, object]:
    """The options that the profile's directives leave to earsmith."""
    cluster, limit = submission.cluster, submission.time_limit
    # --gres also names other resources, such as scratch disks, and only the last --gres counts.
    gres = [given["gres"]] if "gres" in given else []
    taken = set(given) if _gpus_in_gres(given) is not None else set(given) - {"gres"}
    options = {
        "job-name": job_name(submission.run.path),
        "partition": cluster.partition or cluster.queue,
        "account": cluster.account,
        "nodes": cluster.nodes,
        "ntasks-per-node": 1,
        "cpus-per-task": cluster.cores,
        "gres": cluster.gpus_per_node and ",".join([*gres, f"gpu:{cluster.gpus_per_node}"]),
        "mem": f"{cluster.megabytes}M",
        "time": limit and wall_time(limit),
        # The run pauses by its own deadline. The signal covers a limit that is cut while it runs.
        "signal": f"B:USR1@{min(max(round((limit or 3600) / 100), 5), 120)}",
        "output": submission.run.chain.log.name,
        "open-mode": "append",
    }
    return {
        name: value for name, value in options.items() if value and not _alternatives(name) & taken
    }


def _alternatives(option: str) -> set[str]:
    return next((group for group in _ALTERNATIVES if option in group), {option})


def _overriding_variables(options: Sequence[str]) -> list[str]:
    """sbatch obeys SBATCH_* before the script. A variable for any other option still applies."""
    # --wait would block the submission, and --array would start the run several times over.
    names = {name for option in (*options, "wait", "array") for name in _alternatives(option)}
    suffixes = (_VARIABLE_NAMES.get(name, name.upper().replace("-", "_")) for name in names)
    variables = [f"SBATCH_{suffix}" for suffix in suffixes if re.fullmatch("[A-Z0-9_]+", suffix)]
    return [*variables, "SLURM_CLUSTERS"] if "clusters" in names else variables


def _with_directed_counts(cluster: "Cluster", given: Mapping[str, str]) -> "Cluster":
    nodes = count_of(given.get("nodes"))
    if "nodes" in given and not nodes:
        raise UserError(
            f"The profile's directive --nodes={given['nodes']} is not one number. The ranks are "
            "counted before the job starts, so give an exact one."
        )
    for name, allowed in (("ntasks-per-node", 1), ("ntasks", nodes or cluster.nodes)):
        if count_of(given.get(name)) not in (None, allowed):
            raise UserError(
                f"Remove --{name}={given[name]} from the profile's directives. earsmith runs one "
                "task on each node, and that task starts a rank for each GPU."
            )
    in_all = count_of(given.get("gpus"))
    gpus = (
        _gpus_in_gres(given)
        or count_of(given.get("gpus-per-node") or given.get("gpus-per-task"))
        or (in_all and in_all // (nodes or cluster.nodes))
    )
    cores_per_gpu = count_of(given.get("cpus-per-gpu")) or 0
    cores = count_of(given.get("cpus-per-task")) or cores_per_gpu * (gpus or cluster.gpus_per_node)
    return with_counts(cluster, nodes=nodes, cores=cores or None, gpus=gpus or None)


def _gpus_in_gres(given: Mapping[str, str]) -> int | None:
    """Each entry of --gres is NAME[:TYPE][:COUNT]."""
    entries = [one for one in given.get("gres", "").split(",") if one.split(":")[0] == "gpu"]
    counts = [count_of(entry) for entry in entries]
    return sum(1 if count is None else count for count in counts) if counts else None


def _fit_to_partition(cluster: "Cluster", given: Mapping[str, str]) -> "Cluster":
    """Cap the default cores and memory at what the partition's largest nodes have."""
    if cluster.cpus_per_node and cluster.memory:
        return cluster
    partition = given.get("partition") or cluster.partition or cluster.queue
    scope = {
        "partition": partition or os.environ.get("SBATCH_PARTITION"),
        "clusters": given.get("clusters") or os.environ.get("SBATCH_CLUSTERS"),
    }
    flags = [f"--{name}={value}" for name, value in scope.items() if value]
    with suppress(UserError):
        node_types = run_client(["sinfo", "-h", "-e", "-o", "%P %c %m", *flags], "")
        default_mark = "" if scope["partition"] else "[*]"
        if rows := re.findall(rf"^\S+{default_mark} (\d+)\S* (\d+)", node_types, re.MULTILINE):
            cores, megabytes = (max(int(row[column]) for row in rows) for column in (0, 1))
            cluster = cluster.model_copy(
                update={"cpus_per_node": cluster.cpus_per_node or min(cluster.cores, cores)}
            )
            memory = cluster.memory or f"{max(min(cluster.megabytes, int(0.9 * megabytes)), 1)}M"
            cluster = cluster.model_copy(update={"memory": memory})
    return cluster
