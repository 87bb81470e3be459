"""The viewer's HTTP side: on loopback, under a secret path, for its own page only."""

import contextlib
import mimetypes
import secrets
import shutil
import socket
import threading
import webbrowser
from pathlib import Path
from typing import Any

import numpy as np
import uvicorn
from starlette.applications import Starlette
from starlette.background import BackgroundTask
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import Request
from starlette.responses import FileResponse, JSONResponse, PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from cfm_jax.inference.options import Options, is_auto
from cfm_jax.viewer.scene import Scene, Window
from cfm_jax.viewer.session import Expired, Session, Tab
from data_pipelines import files
from data_pipelines.errors import InputError, errors_naming, one_line

MOST_UPLOADED = 2**30  # Bytes, over a whole session.
_HEADERS = {
    "content-security-policy": "default-src 'self'; frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cache-control": "no-store",
}


def _guarded(app: ASGIApp, port: int, secret: str) -> ASGIApp:
    """Other sites fail the Host and Origin checks, and other local users lack the secret."""
    hosts = {f"127.0.0.1:{port}", f"localhost:{port}"}

    async def guard(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        headers = Headers(scope=scope)
        own = f"http://{headers.get('host')}"
        allowed = (
            headers.get("host") in hosts
            and headers.get("origin", own) == own
            and secrets.compare_digest(
                scope["path"][1:].partition("/")[0].encode(), secret.encode()
            )
        )
        refusal = PlainTextResponse("Open the address that cfm view printed.", 403)
        await (app if allowed else refusal)(scope, receive, send_with_headers)

    return guard


class _Api:
    """The page's calls. Those that are not `async` run on threads."""

    def __init__(self, session: Session) -> None:
        self._session, self._uploaded = session, 0
        self._saved: dict[str, Path] = {}

    def _tab(self, request: Request) -> Tab:
        return self._session.tab(request.query_params["tab"])

    def _scene(self, request: Request) -> tuple[Scene, float]:
        query = request.query_params
        weight = Options(weight=float(query["weight"])).weight
        return self._tab(request).showing(int(query["scene"])).scene, weight

    def _shown(self, request: Request) -> tuple[Tab, int, Any]:
        scene, weight = (request.query_params[name] for name in ("scene", "weight"))
        return self._tab(request), int(scene), weight if is_auto(weight) else float(weight)

    async def describe(self, _: Request) -> Response:
        return JSONResponse(self._session.describe())

    async def progress(self, request: Request) -> Response:
        return JSONResponse(self._tab(request).progress)

    async def open(self, request: Request) -> Response:
        arguments = self._tab(request), await request.json()
        return JSONResponse(await run_in_threadpool(self._session.open, *arguments))

    async def close(self, request: Request) -> Response:
        self._session.close(request.query_params["tab"])
        return Response()

    def draw(self, request: Request) -> Response:
        (scene, weight), query = self._scene(request), request.query_params
        window = Window(*(int(query[name]) for name in Window._fields))
        ranges = np.array(query["ranges"].split(","), float).reshape(-1, 2)
        drawn = scene.draw(query["view"], window, weight, ranges, float(query["threshold"]))
        return Response(drawn.tobytes())

    def probe(self, request: Request) -> Response:
        (scene, weight), query = self._scene(request), request.query_params
        return JSONResponse(scene.probe(int(query["x"]), int(query["y"]), weight))

    def trace(self, request: Request) -> Response:
        (tab, number, weight), query = self._shown(request), request.query_params
        return JSONResponse(
            self._session.trace(tab, number, int(query["x"]), int(query["y"]), weight)
        )

    def doubtful(self, request: Request) -> Response:
        scene, weight = self._scene(request)
        return JSONResponse(scene.doubtful(weight))

    def score(self, request: Request) -> Response:
        scene, weight = self._scene(request)
        return JSONResponse(scene.score(weight))

    async def upload(self, request: Request) -> Response:
        name = request.query_params["name"].replace("\\", "/").rpartition("/")[2][-200:]
        files.format_of(Path(name))
        path, size = self._session.new_folder() / Path(name).name, 0
        try:
            with path.open("wb") as file:
                async for chunk in request.stream():
                    size, self._uploaded = size + len(chunk), self._uploaded + len(chunk)
                    if self._uploaded > MOST_UPLOADED:
                        raise InputError(
                            f"{name}: uploads are limited to 1 GiB; give it to cfm view"
                        )
                    file.write(chunk)
            return JSONResponse(await run_in_threadpool(self._session.library.add, path))
        except BaseException:
            self._uploaded -= size
            shutil.rmtree(path.parent)
            raise

    def apply(self, request: Request) -> Response:
        return JSONResponse(self._session.apply(*self._shown(request)))

    def save(self, request: Request) -> Response:
        path = self._session.save(*self._shown(request))
        self._saved[path.parent.name] = path
        return JSONResponse({"key": path.parent.name, "name": path.name})

    async def download(self, request: Request) -> Response:
        path = self._saved.pop(request.query_params["key"])
        return FileResponse(
            path, filename=path.name, background=BackgroundTask(shutil.rmtree, path.parent)
        )


def make_app(session: Session, port: int, secret: str) -> ASGIApp:
    """The page and its calls, under `/secret/`."""

    def refuse(_: Request, error: Exception) -> Response:
        plain = isinstance(error, InputError | OSError | MemoryError)
        message = one_line(error) if plain else "a malformed request"
        return JSONResponse({"error": message}, 410 if isinstance(error, Expired) else 400)

    # Windows takes these from its registry, where other programs often change them.
    for suffix, kind in {
        ".js": "text/javascript",
        ".css": "text/css",
        ".svg": "image/svg+xml",
    }.items():
        mimetypes.add_type(kind, suffix)
    api = _Api(session)
    calls = {
        "GET": ("describe", "progress", "draw", "probe", "trace", "doubtful", "score", "download"),
        "POST": ("open", "close", "upload", "save", "apply"),
    }
    routes = [
        Route(f"/api/{name}", getattr(api, name), methods=[method])
        for method in calls
        for name in calls[method]
    ]
    page = Mount("/", StaticFiles(directory=Path(__file__).parent / "static", html=True))
    handlers = dict.fromkeys((ValueError, KeyError, TypeError, OSError, MemoryError), refuse)
    app = Starlette(
        routes=[Mount(f"/{secret}", routes=[*routes, page])], exception_handlers=handlers
    )
    return _guarded(app, port, secret)


def serve(session: Session, port: int, *, browser: bool) -> None:
    """Prints the address, and serves until Ctrl-C."""
    with errors_naming(f"port {port}", "cannot be used", OSError):
        listener = socket.create_server(("127.0.0.1", port))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    port, secret = listener.getsockname()[1], secrets.token_urlsafe(12)
    address = f"http://127.0.0.1:{port}/{secret}/"
    print(address, flush=True)
    if browser:
        threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()
    app = make_app(session, port, secret)
    config = uvicorn.Config(
        app, log_level="warning", lifespan="off", ws="none", timeout_graceful_shutdown=2
    )
    with listener, contextlib.suppress(KeyboardInterrupt):
        uvicorn.Server(config).run([listener])
