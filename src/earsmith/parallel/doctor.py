"""The report of `doctor`: this machine's findings and, under a launcher, those of every rank.

This module must import without PyTorch, whose absence is one of the findings.
"""

from pathlib import Path
from typing import TypedDict

from earsmith.launch.topology import rank_from_environment
from earsmith.machine.facts import Finding, JobEnvironment, Level, Torch
from earsmith.machine.gpu_rules import judge_missing_gpu, judge_torch, judge_working_gpus
from earsmith.machine.network_rules import judge_ranks, judge_reduction, merge_findings
from earsmith.machine.probe import read_driver, read_job, read_resources, read_torch
from earsmith.machine.resource_rules import judge_resources

REPORT_VERSION = 1


class ReportedFinding(TypedDict):
    check: str
    level: Level
    message: str
    fix: str


class DoctorReport(TypedDict):
    version: int
    ok: bool
    """Whether no finding is fatal."""
    rank: int
    """The rank of the calling process."""
    ranks: int
    """How many ranks the findings cover."""
    findings: list[ReportedFinding]


def examine_job() -> DoctorReport:
    place = rank_from_environment()
    job = read_job(place.local_rank, place.local_size) if place else read_job()
    build = read_torch(job, try_all_gpus=place is None)
    findings, covered_ranks = _judge_machine(job, build), 1
    if place and place.size > 1 and build.version:
        from earsmith.parallel.probe import probe_ranks

        reports, reduction = probe_ranks(place, job, build, findings)
        findings = [*merge_findings(reports), *judge_ranks(reports)]
        findings.append(judge_reduction(reduction, place.size))
        covered_ranks = len(reports)
    return DoctorReport(
        version=REPORT_VERSION,
        ok=all(finding.level != "fatal" for finding in findings),
        rank=place.rank if place else 0,
        ranks=covered_ranks,
        findings=[
            ReportedFinding(check=one.check, level=one.level, message=one.message, fix=one.fix)
            for one in findings
        ],
    )


def _judge_machine(job: JobEnvironment, build: Torch) -> list[Finding]:
    driver = read_driver()
    findings = [judge_torch(job, build, driver)]
    if build.has_working_gpu:
        findings += judge_working_gpus(job, build)
    else:
        findings.append(judge_missing_gpu(job, build, driver))
    return [*findings, *judge_resources(job, build, read_resources(Path.cwd()))]
