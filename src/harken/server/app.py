"""The server's routes."""

from collections import Counter
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any

import python_multipart  # noqa: F401 (Starlette would miss it only at the first upload.)
from fastapi import FastAPI, Request, Response
from starlette.exceptions import HTTPException
from starlette.routing import Route

from harken.recognizer.recognizer import Recognizer
from harken.recognizer.search_settings import can_stream
from harken.server.engine import Engine
from harken.server.guard import Guard, error_response
from harken.server.limits import FAILURE, Limits, Refusal
from harken.server.live import Live
from harken.server.options import Options, Searches
from harken.server.shutdown import Shutdown
from harken.server.uploads import Uploads

_PAGE = {
    "/": ("index.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    "/page.js": ("page.js", "text/javascript"),
    "/microphone.js": ("microphone.js", "text/javascript"),
}
_PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; media-src blob:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
}


def create_app(
    recognizer: Recognizer,
    engine: Engine,
    search: Mapping[str, Any],
    limits: Limits,
    api_key: str | None,
    shutdown: Shutdown,
) -> FastAPI:
    active = Counter[str]()
    searches = Searches(recognizer, engine, search)
    searches.settle(Options())  # A bad option or file stops the server now, and not each request.
    if search.get("chunk") is not None:
        recognizer.stream(**searches.merged(Options()))

    # FastAPI's own documentation pages load scripts from a CDN.
    app = FastAPI(openapi_url=None)
    app.add_middleware(Guard, api_key=api_key, limits=limits, active=active)
    app.router.routes.append(
        Route("/v1/audio/transcriptions", Uploads(engine, searches, limits, shutdown), methods=["POST"])
    )
    app.add_api_websocket_route("/v1/audio/live", Live(recognizer, engine, searches, limits, shutdown).serve)
    # A folder's whole path is no client's business.
    name = Path(recognizer.name).resolve().name if Path(recognizer.name).is_dir() else recognizer.name
    model = {"id": name, "object": "model", "created": 0, "owned_by": "harken"}
    model["streaming"] = can_stream(recognizer.model.config, search.get("decode"))

    @app.get("/v1/models")
    async def models() -> dict[str, Any]:
        return {"object": "list", "data": [model]}

    @app.get("/v1/models/{_name:path}")
    async def the_model(_name: str) -> dict[str, Any]:
        return model

    @app.get("/health")
    async def health() -> dict[str, Any]:
        return {
            "status": "ok",
            "requests": active["requests"],
            "streams": active["streams"],
            "batches": engine.batches,
        }

    async def page(request: Request) -> Response:
        file, media_type = _PAGE[request.scope["path"]]
        return Response((files("harken.server") / "page" / file).read_bytes(), 200, _PAGE_HEADERS, media_type)

    for path in _PAGE:
        app.add_api_route(path, page)

    @app.exception_handler(HTTPException)
    async def http_error(_: Request, error: HTTPException) -> Response:
        return error_response(Refusal(error.status_code, "bad_request", error.detail))

    @app.exception_handler(Exception)
    async def server_error(_: Request, __: Exception) -> Response:
        return error_response(FAILURE)

    return app
