"""The limits of a server that its user can set."""

from dataclasses import dataclass, fields

from earsmith.errors import UserError


@dataclass(frozen=True, kw_only=True)
class Limits:
    max_upload_mb: float = 250.0
    max_seconds: float = 7_200.0
    max_queue: int = 64
    max_streams: int = 64

    def __post_init__(self) -> None:
        for name in (one.name for one in fields(self)):
            if not 0 < (value := getattr(self, name)) <= 1e6:
                flag = name.replace("_", "-")
                raise UserError(f"--{flag} is {value:g}. Give more than 0, and at most 1,000,000.")
