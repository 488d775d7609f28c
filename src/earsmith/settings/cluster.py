"""Where a run is submitted, and with which resources. A site's profile is a TOML file of these."""

import math
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from pydantic import AfterValidator, Field, NonNegativeInt, PositiveInt, StringConstraints

from earsmith.errors import UserError
from earsmith.settings.loading import read_toml, validated
from earsmith.settings.run import Seconds
from earsmith.settings.section import Section

Kind = Literal["slurm", "pbs", "openpbs", "torque", "kubeflow", "kubeflow-local"]
# One core decodes about 1,000 s of mp3 per second, and one GPU can train on 3,000 s per second.
CORES_A_GPU, MEGABYTES_A_GPU = 6, 24 * 1024
CPU_NODE_CORES, MEGABYTES_A_CORE, LEAST_MEGABYTES = 4, 2 * 1024, 4 * 1024


def megabytes_of(memory: str) -> int:
    found = re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([mgt])i?b?", memory.strip().lower())
    if not found or not float(found[1]):
        raise ValueError("give an amount with its unit, such as 64G")
    return math.ceil(float(found[1]) * {"m": 1, "g": 1 << 10, "t": 1 << 20}[found[2]])


def _memory(text: str) -> str:
    megabytes_of(text)
    return text


def _word(text: str) -> str:
    if not re.fullmatch(r"[\w.,:@/+=-]+", text):
        raise ValueError("a scheduler takes only letters, digits and .,:@/+=- here")
    return text


def _line(text: str) -> str:
    if re.search(r"[\r\n\0]", text):
        raise ValueError("it must be one line")
    return text


def _taint(text: str) -> str:
    effects = "NoSchedule|PreferNoSchedule|NoExecute"
    if not re.fullmatch(rf"[\w./-]+(=[\w.-]+)?(:({effects}))?", text, re.ASCII):
        raise ValueError("write a taint as kubectl does, such as nvidia.com/gpu=present:NoSchedule")
    return text


Word = Annotated[str, AfterValidator(_word)]
Line = Annotated[str, AfterValidator(_line)]
Variable = Annotated[str, StringConstraints(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]


class Cluster(Section):
    scheduler: Kind
    """The cluster's scheduler, which every profile must name: `slurm`, `pbs`, `openpbs`, `torque`,
    `kubeflow` or `kubeflow-local`. `pbs` detects whether it is OpenPBS or Torque."""
    nodes: Annotated[int, Field(ge=1, le=4096)] = 1
    """How many machines or pods the job runs on. Raise it if you need more GPUs than one has."""
    gpus_per_node: NonNegativeInt = 0
    """How many GPUs to ask for on each node, with one rank per GPU. Set it to train on GPUs, since
    0 trains on CPUs."""
    cpus_per_node: PositiveInt | None = None
    """How many cores to ask for on each node, by default 6 per GPU, or 4 without GPUs. Raise it if
    GPUs wait for audio."""
    memory: Annotated[str, AfterValidator(_memory)] | None = None
    """How much memory to ask for on each node, such as `64G`. The default is 24G per GPU, or 2G per
    core without GPUs. Raise it if a job is killed for lack of memory."""
    time_limit: Seconds | None = None
    """The wall time of each job, unless `--time-limit` is given. The default is Slurm's own, or 24h
    on PBS. Set it to what the site allows."""
    partition: Word | None = None
    """The Slurm partition to submit to, if not the default one."""
    queue: Word | None = None
    """The PBS queue to submit to, if not the default one; on Kubeflow, Kueue's LocalQueue."""
    account: Word | None = None
    """The account to charge, where the site requires one."""
    modules: list[Line] = Field(default_factory=list)
    """Environment modules that the job script loads, such as the site's Python or CUDA."""
    environment: dict[Variable, str | int] = Field(default_factory=dict)
    """Environment variables to set in the job, such as `HF_HOME`. Values are literal text, and are
    not expanded. They are written out as they are, so keep secrets out of them."""
    directives: list[Line] = Field(default_factory=list)
    """More `#SBATCH` or `#PBS` lines, for what the site needs, such as `"--constraint=a100"`. Each
    replaces earsmith's own line for the same thing."""
    image: str | None = None
    """The Apptainer image or sandbox to run in, or on Kubeflow the container image. Set it if the
    nodes do not have earsmith installed."""
    binds: list[Line] = Field(default_factory=list)
    """More folders for Apptainer to bind, each `PATH` or `PATH:PATH_INSIDE`. Add any that the job
    needs and cannot see."""
    python: str | None = None
    """The Python that the nodes run: by default `python3` in an image, or else the one that
    submits. Set it if earsmith is installed in another."""
    volume: Word = "earsmith"
    """On Kubeflow, the PersistentVolumeClaim that holds corpora and runs. Change it if yours has
    another name."""
    mount: Annotated[str, StringConstraints(pattern="^/")] = "/mnt/earsmith"
    """On Kubeflow, the path at which the pods mount that volume. It seldom needs changing."""
    namespace: Word | None = None
    """On Kubeflow, the namespace to submit to, if not that of the context."""
    context: str | None = None
    """On Kubeflow, the kubeconfig context to use, if not the current one."""
    runtime: Word = "torch-distributed"
    """On Kubeflow, the training runtime to use. Change it if the cluster's has another name."""
    tolerations: list[Annotated[str, AfterValidator(_taint)]] = Field(default_factory=list)
    """On Kubeflow, the node taints that the pods tolerate, each `KEY[=VALUE][:EFFECT]`. Set it if
    the nodes that you need are tainted."""

    @property
    def cores(self) -> int:
        return self.cpus_per_node or CORES_A_GPU * self.gpus_per_node or CPU_NODE_CORES

    @property
    def megabytes(self) -> int:
        if self.memory:
            return megabytes_of(self.memory)
        return MEGABYTES_A_GPU * self.gpus_per_node or max(
            MEGABYTES_A_CORE * self.cores, LEAST_MEGABYTES
        )


def cluster_asked_for(
    on: str | Path | None, flags: Mapping[str, Any], *, dry_run: bool
) -> Cluster | None:
    """None without `on`. A flag that would have no effect is refused."""
    if not on:
        if dry_run or any(value is not None for value in flags.values()):
            raise UserError("--nodes, --image, --dry-run and the like are for a cluster. Add --on.")
        return None
    cluster = cluster_named(str(on), flags)
    if flags["volume"] and not cluster.scheduler.startswith("kubeflow"):
        raise UserError("--volume would have no effect: only Kubeflow mounts one. Leave it out.")
    return cluster


def cluster_named(on: str, flags: Mapping[str, Any]) -> Cluster:
    """`on` is a scheduler, a profile's file, or a profile's name in ~/.config/earsmith."""
    given = {key: value for key, value in flags.items() if value is not None}
    if on in get_args(Kind):
        return validated(Cluster, {"scheduler": on, **given})
    home = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    named = home / "earsmith" / f"{on}.toml"
    for path in (Path(on), Path(f"{on}.toml"), named):
        if path.is_file():
            profile = read_toml(path)
            if "scheduler" not in profile:
                raise UserError(
                    f'{path} names no scheduler. Add a line such as: scheduler = "slurm"'
                )
            try:
                return validated(Cluster, profile | given)
            except UserError as error:
                raise UserError(f"{path}: {error}") from None
    raise UserError(
        f"--on {on} is no scheduler and no profile. Give slurm, pbs or kubeflow, or a TOML file, "
        f"or write the profile to {named}."
    )
