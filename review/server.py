"""The page's HTTP server: for this machine alone, or for whoever has a secret link."""

import hmac
import json
import re
import socket
import socketserver
import sys
import traceback
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any

from lastlayer.analysis.errors import DataError
from lastlayer.cache.errors import InputError
from lastlayer.serve_min.errors import ServingError
from lastlayer.serve_min.uploads import RequestError, declared_length
from lastlayer.study.report import thumbnails

from . import messages
from .address import store_id
from .desk import Desk
from .queue import Queue

ALL_INTERFACES = "0.0.0.0"
_SIDES = {"thumbnail": 384, "photo": 1600}
_PAGE = Path(__file__).with_name("page")
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class PageServer(socketserver.ThreadingTCPServer):
    """With a `secret`, it listens beyond this machine, and serves only paths that start with it."""

    # On Windows this option would let a second server take a port that is in use.
    allow_reuse_address = sys.platform != "win32"
    daemon_threads = True
    request_queue_size = 64

    def __init__(self, queue: Queue, port: int = 0, secret: str = "") -> None:
        super().__init__((ALL_INTERFACES if secret else "127.0.0.1", port), _Handler)
        self.desk, self.secret, self.port = Desk(queue), secret, self.server_address[1]
        self.store_id = store_id(queue.store)
        self.root = f"/{secret}/" if secret else "/"
        self.address = f"http://127.0.0.1:{self.port}{self.root}"
        self.shared_address = f"http://{socket.gethostname()}:{self.port}{self.root}"
        self.files = {file.name: file for file in _PAGE.iterdir() if file.suffix in _TYPES}

    def handle_error(self, request: Any, client_address: Any) -> None:
        """Silent if only the socket is gone: the tab was closed, or Ctrl-C came as it opened."""
        if not isinstance(sys.exception(), OSError):
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    server: PageServer
    timeout = 30

    def do_GET(self) -> None:
        status = HTTPStatus.OK
        try:
            route = self._permitted_route()
            body, kind = self._post(route) if self.command == "POST" else self._get(route)
        except (ServingError, InputError, DataError, OSError) as error:
            status = getattr(error, "status", HTTPStatus.INTERNAL_SERVER_ERROR)
            body, kind = _as_json({"error": str(error)})
        except Exception:  # our own bug. Without a reply, the page would say that we have stopped.
            traceback.print_exc()
            status = HTTPStatus.INTERNAL_SERVER_ERROR
            body, kind = _as_json({"error": "lastlayer failed, and its terminal says why"})
        self.send_response(status)
        for name, value in (_HEADERS | {"Content-Type": kind, "Content-Length": len(body)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET

    def _permitted_route(self) -> str:
        """Another site's page gives its own Origin or, if its name leads here, its own Host."""
        host, root = self.headers.get("Host", ""), self.server.root
        if self.server.secret:
            is_let_in = hmac.compare_digest(self.path[: len(root)].encode(), root.encode())
        else:
            is_let_in = bool(re.fullmatch(r"(127\.0\.0\.1|localhost)(:\d+)?", host))
        if not is_let_in or (self.command == "POST" and self.headers["Origin"] != f"http://{host}"):
            raise RequestError(HTTPStatus.FORBIDDEN, "open the whole link that lastlayer printed")
        return self.path.removeprefix(root).partition("?")[0]

    def _get(self, route: str) -> tuple[bytes, str]:
        if file := self.server.files.get(route or "index.html"):
            return file.read_bytes(), f"{_TYPES[file.suffix]}; charset=utf-8"
        size, _, digest = route.partition("/")
        if size in _SIDES and (file := self.server.desk.queue.photo_file(digest)):
            original = thumbnails.Original(file, preprocessing=None, key=digest)
            if picture := thumbnails.shrink(original, _SIDES[size]):
                return picture, "image/jpeg"
        raise RequestError(HTTPStatus.NOT_FOUND, "no such page, or no photo that can be read")

    def _post(self, route: str) -> tuple[bytes, str]:
        body = self.rfile.read(declared_length(self.headers) or 0)
        # A tab may outlive its server, and must not save to the store of the next one.
        if self.headers.get("Lastlayer-Store", self.server.store_id) != self.server.store_id:
            raise RequestError(
                HTTPStatus.CONFLICT,
                "this address now serves other photos. Start the earlier command again, or reload",
            )
        return _as_json(messages.answer(self.server.desk, route, body))

    def log_message(self, format: str, *args: Any) -> None:
        """Silent: the page shows what fails."""


def _as_json(content: object) -> tuple[bytes, str]:
    return json.dumps(content).encode(), "application/json"
