"""`doctor`: what would stop or slow training on this machine, each with its fix."""

from earsmith.parallel.doctor import DoctorReport, examine_job


def doctor() -> DoctorReport:
    """Check this machine and the current folder's disk for what would stop or slow training.

    A fault is returned, never raised. The result has `ok` (no finding is fatal) and `findings`,
    each with `check`, `level` (ok, note, warning or fatal), `message` and `fix`. Under a launcher
    every rank must call this; `rank` is the caller's, and `ranks` is how many the findings cover.
    """
    return examine_job()
