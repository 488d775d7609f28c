"""A server's fixed limits, and how it refuses a request."""

import re

from earsmith.errors import UserError

# A client that sends nothing for this long, or reads nothing, is dropped.
IDLE_SECONDS = 30.0
# One message of a stream, and one field of a form, may be this long.
MESSAGE_BYTES = 1 << 20
MOST_TERMS, MOST_TERM_CHARACTERS, MOST_PROMPT_CHARACTERS = 1_000, 200, 10_000
# The uploads that are held at one time may add up to so many of the largest.
HELD_UPLOADS = 8


class Refusal(Exception):
    """A request that is not served. Each protocol puts it in its own form."""

    def __init__(self, status: int, code: str, message: str, parameter: str | None = None) -> None:
        """`status` is that of HTTP, and `parameter` is the part of the request at fault."""
        super().__init__(message)
        self.status, self.code, self.parameter = status, code, parameter


def invalid(parameter: str | None, cause: str | UserError) -> Refusal:
    """A `UserError` names a flag where a client has a field of the same name."""
    return Refusal(400, "invalid_value", re.sub(r" --(?=\w)", " ", str(cause)), parameter)


def idle() -> Refusal:
    return Refusal(408, "timeout", f"Nothing arrived for {IDLE_SECONDS:g} s. Send it again.")


def shutting_down() -> Refusal:
    return Refusal(503, "shutting_down", "The server is shutting down. Try again later.")
