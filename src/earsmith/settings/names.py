"""The kinds of name that a model can have."""

import re
from pathlib import Path

from earsmith.errors import UserError


def is_class(name: str) -> bool:
    return bool(re.fullmatch(r"[^\W\d][\w.]*:\w+", name))


def is_on_hub(name: str) -> bool:
    """`owner/model`, unless it looks like a mistyped path."""
    return (
        bool(re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name))
        and not Path(name.partition("/")[0]).exists()
    )


def check_named_again(saved: str, named: str | None, place: Path) -> None:
    """Importing a module runs its code, so a file may not choose one."""
    if is_class(saved) and named != saved:
        raise UserError(
            f"{place} uses the class {saved}, and importing that runs its code. "
            f"If you trust it, add: --model {saved}"
        )
