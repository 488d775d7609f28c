"""`doctor`: what would stop or slow training on this machine, each with its fix."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from earsmith.launch.topology import rank_from_environment
from earsmith.machine.gpu_rules import judge_missing_gpu, judge_torch, judge_working_gpus
from earsmith.machine.network_rules import judge_ranks, judge_reduction, merge_findings
from earsmith.machine.probe import read_driver, read_job, read_resources
from earsmith.machine.pytorch import read_torch
from earsmith.machine.resource_rules import judge_resources

REPORT_VERSION = 1


def doctor() -> dict[str, Any]:
    """Examine this machine and the current folder's disk. A fault is returned, never raised.

    The result has `ok` (no finding is fatal) and `findings`, each with `check`, `level` (ok, note,
    warning or fatal), `message` and `fix`. Under a launcher every rank must call this; `rank` is
    the caller's, and `ranks` is how many the findings cover.
    """
    place = rank_from_environment()
    job = read_job(place.local_rank, place.local_size) if place else read_job()
    build, driver = read_torch(job, try_all=place is None), read_driver()
    findings = [judge_torch(job, build, driver)]
    if build.has_working_gpu:
        findings += judge_working_gpus(job, build)
    else:
        findings.append(judge_missing_gpu(job, build, driver))
    findings += judge_resources(job, build, read_resources(Path.cwd()))

    covered = 1
    if place and place.size > 1 and build.version:
        from earsmith.parallel.probe import meet

        ranks, reduction = meet(place, job, build, findings)
        findings = [*merge_findings(ranks), *judge_ranks(ranks)]
        findings.append(judge_reduction(reduction, place.size))
        covered = len(ranks)
    return {
        "version": REPORT_VERSION,
        "ok": all(finding.level != "fatal" for finding in findings),
        "rank": place.rank if place else 0,
        "ranks": covered,
        "findings": [asdict(finding) for finding in findings],
    }
