"""Who may use the model."""

import re

from starlette.datastructures import Headers

from earsmith.serving.limits import Refusal
from earsmith.serving.service import Service

_OWN_MACHINE = re.compile(r"(localhost|127[.\d]+|\[::1\])(:\d+)?")


def check_access(service: Service, headers: Headers, key: str | None = None) -> None:
    """`key` is one that came in a message, since a browser's WebSocket cannot set a header.

    Without an API key, any page that the user visits could reach a server on loopback. So a
    browser's request must then come from the server's own page.
    """
    scheme, _, bearer = headers.get("authorization", "").partition(" ")
    service.check_key(key or (bearer.strip() if scheme.lower() == "bearer" else ""))
    if service.needs_key or not (origin := headers.get("origin")):
        return
    site = origin.partition("://")[2]
    # Another site's name can be made to lead to this machine.
    if site != headers.get("host") or (service.is_local and not _OWN_MACHINE.fullmatch(site)):
        message = "Pages of other sites may use this server only if it has an API key."
        raise Refusal(403, "foreign_origin", message)
