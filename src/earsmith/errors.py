"""The errors that are shown without a traceback, and the exit statuses."""

import errno
import os
import re
from importlib.util import find_spec

EXIT_BUG = 1
EXIT_USER = 2
EXIT_PAUSED = 75  # EX_TEMPFAIL. Running the same command again continues the run.


class UserError(Exception):
    """Raised for a fault that you can fix. The message gives the cause, the place and the fix."""


class NewerFormatError(UserError):
    """A later release wrote the file. It is not damaged, and must not be made again."""


class JobError(RuntimeError):
    """Raised when a training process crashes, is killed or hangs. The message holds its error."""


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
    if isinstance(error, UnicodeEncodeError) and error.reason == "surrogates not allowed":
        # Python reads a name that is not UTF-8 with surrogates, which many libraries refuse.
        line = error.object[error.object.rfind("\n", 0, error.start) + 1 :].partition("\n")[0]
        return _not_utf8(line)
    return None


def require_utf8(name: str | os.PathLike[str]) -> None:
    """Arrow, safetensors, ONNX Runtime and TOML take no other path."""
    try:
        os.fspath(name).encode()
    except UnicodeEncodeError:
        raise UserError(_not_utf8(os.fspath(name))) from None


def _not_utf8(name: str) -> str:
    shown = re.sub("[\udc80-\udcff]", lambda byte: f"\\x{ord(byte[0]) & 0xFF:x}", name)
    return (
        f"{shown} is not UTF-8, which the path of a store, run or model, or in a setting, must be. "
        "Rename it, or choose another place."
    )


def require_extra(module: str, extra: str, purpose: str) -> None:
    """Refuse with the install command when an optional dependency is absent."""
    if find_spec(module) is None:
        raise UserError(
            f"{purpose} needs the package {module}, which is not installed. "
            f'From a checkout of earsmith, run: pip install ".[{extra}]"'
        )
