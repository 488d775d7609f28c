"""The HTTP routes."""

import time
from importlib.resources import files
from typing import Any

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route, WebSocketRoute
from starlette.websockets import WebSocket

from earsmith.serving.access import check_access
from earsmith.serving.limits import Refusal
from earsmith.serving.responses import refusal_response
from earsmith.serving.service import Service
from earsmith.serving.uploads import Uploads
from earsmith.serving.websocket import StreamConnection

_PAGE_FILES = {
    "/": ("index.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    "/page.js": ("page.js", "text/javascript"),
    "/microphone.js": ("microphone.js", "text/javascript"),
}
_PAGE_HEADERS = {"Content-Security-Policy": "default-src 'self'; img-src data:"}


def build_app(service: Service) -> Starlette:
    recogniser = service.recogniser
    model = {
        "id": service.name,
        "object": "model",
        "created": int(time.time()),
        "owned_by": "earsmith",
        "languages": recogniser.languages,
        "streams": recogniser.streams,
    }

    async def models(request: Request) -> Response:
        check_access(service, request.headers)
        if "name" not in request.path_params:
            return JSONResponse({"object": "list", "data": [model]})
        if request.path_params["name"] != service.name:
            raise Refusal(
                404, "model_not_found", f"The only model here is {service.name}.", "model"
            )
        return JSONResponse(model)

    async def health(request: Request) -> Response:
        service.check_running()
        return JSONResponse({"status": "ok"})

    async def metrics(request: Request) -> Response:
        return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    async def stream(socket: WebSocket) -> None:
        await StreamConnection(service, socket).run()

    routes = [
        Route("/v1/audio/transcriptions", Uploads(service).respond, methods=["POST"]),
        Route("/v1/models", models),
        Route("/v1/models/{name:path}", models),
        WebSocketRoute("/v1/stream", stream),
        Route("/health", health),
        Route("/metrics", metrics),
        *(_page_route(path, *file) for path, file in _PAGE_FILES.items()),
    ]
    return Starlette(routes=routes, exception_handlers={Refusal: _refuse, HTTPException: _refuse})


def _page_route(path: str, name: str, kind: str) -> Route:
    content = files("earsmith.serving").joinpath("page", name).read_bytes()

    async def page(request: Request) -> Response:
        return Response(content, headers=_PAGE_HEADERS, media_type=kind)

    return Route(path, page)


async def _refuse(request: Request, error: Any) -> Response:
    if isinstance(error, HTTPException):
        message = f"{error.detail}. To transcribe, POST a form to /v1/audio/transcriptions."
        error = Refusal(error.status_code, "unknown_route", message)
    return refusal_response(error)
