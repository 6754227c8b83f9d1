"""The labelling page's server, for this machine alone."""

import json
import re
import threading
from dataclasses import asdict
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from lastlayer.cache.errors import InputError
from lastlayer.serve_min.errors import ServingError
from lastlayer.serve_min.uploads import RequestError, declared_length
from lastlayer.study.report import thumbnails
from lastlayer.study.rows.corrections import NO_CLASS

from .pile import Pile

SCREENFUL = 24
_LARGE_SIDE = 1600
_PAGE = Path(__file__).with_name("page")
_FILES = {
    "/": (_PAGE / "index.html", "text/html; charset=utf-8"),
    "/label.js": (_PAGE / "label.js", "text/javascript; charset=utf-8"),
    "/label.css": (_PAGE / "label.css", "text/css"),
    "/report.css": (Path(thumbnails.__file__).parent / "templates" / "page.css", "text/css"),
}
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class LabelServer(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, pile: Pile, port: int = 0) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.pile, self.address = pile, f"http://127.0.0.1:{self.server_port}/"
        self._lock = threading.Lock()

    def screenful(self) -> dict[str, Any]:
        with self._lock:
            batch = self.pile.next_batch(SCREENFUL)
        # The page is not told which photos are random, so that all get the same care.
        photos = batch.photos[["path", "suggested"]].to_dict("records")
        about = {"classes": batch.classes, "noClass": NO_CLASS, "file": self.pile.labels.file.name}
        return {"photos": photos, **about, **asdict(batch.progress)}

    def save(self, changes: Any) -> dict[str, str]:
        with self._lock:
            return self.pile.save(changes)

    def photo(self, path: str, side: int) -> bytes:
        cache = self.pile.study.cache
        row = cache.rows.iloc[self.pile.row_of(path)]
        original = thumbnails.find_original(cache, row["source"], row["path"])
        if not (content := original and thumbnails.shrink(original, side)):
            raise RequestError(HTTPStatus.NOT_FOUND, f"cannot read {path}")
        return content


class _Handler(BaseHTTPRequestHandler):
    server: LabelServer
    timeout = 30

    def do_GET(self) -> None:
        status, kind = HTTPStatus.OK, "application/json"
        try:
            self._check_origin()
            body, kind = self._post() if self.command == "POST" else self._get()
        except (RequestError, InputError, ServingError, OSError) as error:
            status = getattr(error, "status", HTTPStatus.BAD_REQUEST)
            body = json.dumps({"error": str(error)}).encode()
        self.send_response(status)
        for name, value in (_HEADERS | {"Content-Type": kind, "Content-Length": len(body)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET

    def _check_origin(self) -> None:
        """Another site's page gives its own Origin or, if its name leads here, its own Host."""
        host = self.headers.get("Host", "")
        local = re.fullmatch(r"(127\.0\.0\.1|localhost)(:\d+)?", host)
        if not local or (self.command == "POST" and self.headers["Origin"] != f"http://{host}"):
            raise RequestError(HTTPStatus.FORBIDDEN, f"use the page at {self.server.address}")

    def _get(self) -> tuple[bytes, str]:
        url = urlsplit(self.path)
        if url.path in _FILES:
            file, kind = _FILES[url.path]
            return file.read_bytes(), kind
        if side := {"/thumbnail": thumbnails.SIDE, "/photo": _LARGE_SIDE}.get(url.path):
            return self.server.photo(dict(parse_qsl(url.query)).get("path", ""), side), "image/jpeg"
        raise RequestError(HTTPStatus.NOT_FOUND, "no such path")

    def _post(self) -> tuple[bytes, str]:
        body = self.rfile.read(declared_length(self.headers) or 0)
        if self.path == "/next":
            return json.dumps(self.server.screenful()).encode(), "application/json"
        if self.path == "/labels":
            return json.dumps(self.server.save(_changes(body))).encode(), "application/json"
        raise RequestError(HTTPStatus.NOT_FOUND, "no such path")

    def log_message(self, format: str, *args: Any) -> None:
        """Silent: the page shows what fails."""


def _changes(body: bytes) -> list[dict[str, str | None]]:
    fields = "path", "label", "was", "suggested"
    try:
        return [{f: one[f] and str(one[f]) for f in fields} for one in json.loads(body)]
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"send a JSON list of objects with {', '.join(fields)}") from error
