"""Pure rules about the ranks of a launched job, and the network between them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from earsmith.console import size
from earsmith.machine.facts import Finding, RankReport, Reduction

# The largest model that each backend is likely to train, and how long a step may wait for its sum.
PARAMETERS = {"nccl": 120_000_000, "gloo": 10_000_000}
SLOW_SECONDS = 0.5
_FIXES = {
    "gloo": "Check that every node reaches MASTER_ADDR on MASTER_PORT, and name the fastest "
    "interface that they share in GLOO_SOCKET_IFNAME.",
    "nccl": "Run again with NCCL_DEBUG=INFO to see the route that NCCL takes, and name the fastest "
    "interface that the nodes share in NCCL_SOCKET_IFNAME.",
}


def merge_findings(ranks: Sequence[RankReport]) -> Iterator[Finding]:
    """What is well on the first rank, and each fault once, with its place if it is local."""
    holders: dict[Finding, list[RankReport]] = {}
    for rank in ranks:
        for finding in rank.findings:
            if finding.level != "ok" or rank is ranks[0]:
                holders.setdefault(finding, []).append(rank)
    for finding, found in holders.items():
        if finding.level == "ok" or len(found) == len(ranks):
            yield finding
        else:
            yield replace(finding, message=f"On {_name(found)}: {finding.message}")


def judge_ranks(ranks: Sequence[RankReport]) -> Iterator[Finding]:
    if len(versions := sorted({rank.torch_version for rank in ranks})) > 1:
        message = f"The ranks run different builds of PyTorch: {', '.join(versions)}."
        yield Finding("ranks", "warning", message, "Use one environment or image on every node.")
    without = [rank for rank in ranks if rank.gpu is None]
    if 0 < len(without) < len(ranks):
        message = f"Some ranks have a working GPU, but not {_name(without)}."
        yield Finding("ranks", "fatal", message, "Give every rank one, or use --device cpu.")
    users: dict[str, list[RankReport]] = {}
    for rank in ranks:
        if rank.gpu is not None:
            users.setdefault(rank.gpu, []).append(rank)
    for sharing in users.values():
        if len(sharing) > 1:
            message = f"One GPU is shared by {_name(sharing)}, which NCCL refuses."
            yield Finding("ranks", "fatal", message, "Start one process for each GPU.")


def judge_reduction(reduction: Reduction, ranks: int) -> Finding:
    fix = _FIXES[reduction.backend]
    what = f"An all-reduce over {ranks} ranks ({reduction.backend})"
    if reduction.error:
        return Finding("all-reduce", "fatal", f"{what} failed: {reduction.error.rstrip('.')}.", fix)
    parameters = PARAMETERS[reduction.backend]
    step_seconds = reduction.seconds * 4 * parameters / reduction.byte_count
    message = (
        f"{what} sums {size(reduction.byte_count / reduction.seconds)} a second: "
        f"{step_seconds * 1000:,.0f} ms a step for {parameters // 1_000_000}M parameters."
    )
    if step_seconds > SLOW_SECONDS:
        return Finding("all-reduce", "warning", message, f"{fix} Or use fewer nodes.")
    return Finding("all-reduce", "ok", message)


def _name(ranks: Sequence[RankReport]) -> str:
    names = ", ".join(f"rank {rank.rank} ({rank.host})" for rank in ranks[:4])
    return f"{names} and {len(ranks) - 4} more" if len(ranks) > 4 else names
