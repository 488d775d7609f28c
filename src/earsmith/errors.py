"""The errors that are shown without a traceback, and the exit statuses."""

import errno
import os
from importlib.util import find_spec

EXIT_BUG = 1
EXIT_USER = 2
EXIT_PAUSED = 75  # EX_TEMPFAIL. Running the same command again continues the run.


class UserError(Exception):
    """A fault that the user can fix. The message gives the cause, the place and the fix."""


class JobError(RuntimeError):
    """A process of a training job crashed, was killed or hung. The message holds its error."""


# The file system errors that a user can fix, whichever command meets them.
_FIXES = {
    errno.ENOSPC: "Free some space, then run the same command.",
    errno.EDQUOT: "Free some of your quota, then run the same command.",
    errno.EFBIG: "Raise the limit on file size (ulimit -f), then run the same command.",
    errno.EACCES: "Check its permissions, or name another place.",
    errno.EPERM: "Check its permissions, or name another place.",
    errno.EROFS: "Name a place that can be written to.",
    errno.EEXIST: "Check the path.",
    errno.ENOTDIR: "Check the path.",
    errno.EISDIR: "Check the path.",
    errno.ENAMETOOLONG: "Check the path.",
}


def message_for_user(error: BaseException) -> str | None:
    """The message for an error that the user can fix; None for any other, which is a bug."""
    if isinstance(error, UserError):
        return str(error)
    if isinstance(error, OSError) and error.errno in _FIXES:
        place = f"{os.fsdecode(error.filename)}: " if error.filename else ""
        return f"{place}{error.strerror}. {_FIXES[error.errno]}"
    return None


def require_extra(module: str, extra: str, purpose: str) -> None:
    """Refuse with the install command when an optional dependency is absent."""
    if find_spec(module) is None:
        raise UserError(
            f"{purpose} needs the package {module}, which is not installed. "
            f'From a checkout of earsmith, run: pip install ".[{extra}]"'
        )
