"""Pure rules about the ranks of a launched job, and the network between them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from earsmith.console import size
from earsmith.machine.facts import Finding, RankReport, Reduction

# The largest model that each backend is likely to train.
MAX_PARAMETERS = {"nccl": 120_000_000, "gloo": 10_000_000}
# A network that takes longer than this to sum such a model's gradients gets a warning.
SLOW_REDUCTION_SECONDS = 0.5
_FIXES = {
    "gloo": "Check that every node reaches MASTER_ADDR on MASTER_PORT, and name the fastest "
    "interface that they share in GLOO_SOCKET_IFNAME.",
    "nccl": "Run again with NCCL_DEBUG=INFO to see the route that NCCL takes, and name the fastest "
    "interface that the nodes share in NCCL_SOCKET_IFNAME.",
}


def merge_findings(reports: Sequence[RankReport]) -> Iterator[Finding]:
    """Rank 0's ok findings, and each other finding once, naming its ranks unless all have it."""
    reporters: dict[Finding, list[RankReport]] = {}
    for report in reports:
        for finding in report.findings:
            if finding.level != "ok" or report is reports[0]:
                reporters.setdefault(finding, []).append(report)
    for finding, affected in reporters.items():
        if finding.level == "ok" or len(affected) == len(reports):
            yield finding
        else:
            yield replace(finding, message=f"On {_name_ranks(affected)}: {finding.message}")


def judge_ranks(reports: Sequence[RankReport]) -> Iterator[Finding]:
    if len(versions := sorted({report.torch_version for report in reports})) > 1:
        message = f"The ranks run different builds of PyTorch: {', '.join(versions)}."
        yield Finding("ranks", "warning", message, "Use one environment or image on every node.")
    without_gpu = [report for report in reports if report.gpu_uuid is None]
    if 0 < len(without_gpu) < len(reports):
        message = f"Some ranks have a working GPU, but not {_name_ranks(without_gpu)}."
        yield Finding("ranks", "fatal", message, "Give every rank one, or use --device cpu.")
    ranks_by_gpu: dict[str, list[RankReport]] = {}
    for report in reports:
        if report.gpu_uuid is not None:
            ranks_by_gpu.setdefault(report.gpu_uuid, []).append(report)
    for sharing in ranks_by_gpu.values():
        if len(sharing) > 1:
            message = f"One GPU is shared by {_name_ranks(sharing)}, which NCCL refuses."
            yield Finding("ranks", "fatal", message, "Start one process for each GPU.")


def judge_reduction(reduction: Reduction, world_size: int) -> Finding:
    fix = _FIXES[reduction.backend]
    subject = f"An all-reduce over {world_size} ranks ({reduction.backend})"
    if reduction.error:
        return Finding(
            "all-reduce", "fatal", f"{subject} failed: {reduction.error.rstrip('.')}.", fix
        )
    parameters = MAX_PARAMETERS[reduction.backend]
    step_seconds = reduction.seconds * 4 * parameters / reduction.byte_count
    message = (
        f"{subject} sums {size(reduction.byte_count / reduction.seconds)} a second: "
        f"{step_seconds * 1000:,.0f} ms a step for {parameters // 1_000_000}M parameters."
    )
    if step_seconds > SLOW_REDUCTION_SECONDS:
        return Finding("all-reduce", "warning", message, f"{fix} Or use fewer nodes.")
    return Finding("all-reduce", "ok", message)


def _name_ranks(reports: Sequence[RankReport]) -> str:
    names = ", ".join(f"rank {report.rank} ({report.host})" for report in reports[:4])
    return f"{names} and {len(reports) - 4} more" if len(reports) > 4 else names
