"""`report`: a run as one HTML file."""

from pathlib import Path

from earsmith.errors import UserError, require_extra
from earsmith.remote.places import local_path, run_path
from earsmith.runs.folder import Run
from earsmith.runs.metrics_faults import check_metrics
from earsmith.runs.result_cache import check_result_caches


def report(run: str | Path, *, output: str | Path | None = None) -> Path:
    """Write a run's report as one HTML page, and return the page's path.

    That is `report.html` in the run's folder, unless `output` names another. The run may be in
    progress.
    """
    begun = Run.begun(run_path(run))
    require_extra("matplotlib", "report", "The report")
    from earsmith.release.report import write_report

    path = write_report(begun, local_path(output, "A report") if output else None)
    try:
        check_metrics(begun)
        check_result_caches(begun.path)
    except UserError as error:
        raise UserError(f"{error}\n{path} is written without those figures.") from error
    return path
