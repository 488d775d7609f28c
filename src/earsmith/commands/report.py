"""`report`: a run as one HTML file."""

from pathlib import Path

from earsmith.errors import UserError, require_extra
from earsmith.files import write_text
from earsmith.runs.folder import Run


def report(run: str | Path, *, output: str | Path | None = None) -> Path:
    """Write `RUN/report.html`, or `output`, and return its path. The run may be in progress."""
    found = Run.begun(Path(run))
    path = Path(output) if output else found.report_file
    if output and path.exists() and not (path.is_file() and _is_a_report(path)):
        raise UserError(f"{path} exists, and is no report. Give -o another name.")
    require_extra("matplotlib", "report", "The report")
    from earsmith.release.report import report_page

    path.parent.mkdir(parents=True, exist_ok=True)
    write_text(path, report_page(found))
    return path


def _is_a_report(path: Path) -> bool:
    with path.open("rb") as file:
        return b"earsmith report</title>" in file.read(2_000)
