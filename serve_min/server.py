"""The HTTP server: a thread for each connection, and a bounded queue in front of the model."""

import contextlib
import io
import json
import math
import re
import select
import signal
import socket
import socketserver
import sys
import threading
import time
import traceback
from argparse import Namespace
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from email.message import Message
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any

from .answer_log import AnswerLog
from .errors import BusyError, ServingError
from .memory import MemoryBudget, limit_freed_memory, release_frames
from .model import Answer, Model
from .origins import cross_origin_headers, origin_of
from .runtime import SharedSession
from .threads import usable_cpus
from .uploads import MAX_HEAD_BYTES, DeadlineReader, RequestError, Upload, declared_length

PAGE_FOLDER = Path(__file__).with_name("page")
_JSON, _SCRIPT = "application/json", "text/javascript; charset=utf-8"
_SCHEME_AND_HOST = re.compile(r"^https?://[^/?]*", re.IGNORECASE)
_HOST = re.compile(r"(\[[\w:.%-]+\]|[\w.~%!$&'()*+,;=-]*)(:[0-9]*)?", re.ASCII)


@dataclass(frozen=True)
class Limits:
    queue: int = 64
    connections: int = 512
    memory: int = 660 * 10**6  # for uploads and decoding together
    upload_memory: int = 256 * 2**20
    silence_seconds: float = 15
    request_seconds: float = 120
    linger_seconds: float = 2
    stop_seconds: float = 8


class Server(socketserver.ThreadingTCPServer):
    # On Windows this option would let a second server take a port that is in use.
    allow_reuse_address = sys.platform != "win32"
    request_queue_size = 1024

    def __init__(
        self,
        model: Model,
        host: str,
        port: int,
        limits: Limits | None = None,
        origins: Sequence[str] = (),
        log: AnswerLog | None = None,
    ) -> None:
        self.model, self.limits, self._log = model, limits or Limits(), log
        self.origins = {origin_of(address) for address in origins}
        self.files = {
            "/": ((PAGE_FOLDER / "index.html").read_bytes(), "text/html; charset=utf-8"),
            "/page.js": ((PAGE_FOLDER / "page.js").read_bytes(), _SCRIPT),
            "/answerer.js": ((PAGE_FOLDER / "answerer.js").read_bytes(), _SCRIPT),
            "/about.json": (json.dumps(model.about()).encode(), _JSON),
            "/healthz": (b'{"status": "ok"}', _JSON),
        }
        model.budget = MemoryBudget(self.limits.memory, self.limits.upload_memory, strict=True)
        model.session = SharedSession(model.session)
        self._queue = threading.Semaphore(self.limits.queue)
        self._connections = threading.Semaphore(self.limits.connections)
        # Each worker takes memory for the model's activations, outside the budget.
        self._workers = ThreadPoolExecutor(min(usable_cpus(), 2))
        self.stop_time = math.inf
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__((host, port), Handler)

    def answer(self, data: bytes, name: str | None, preview: bool) -> Answer:
        def work() -> Answer:
            if time.monotonic() > self.stop_time:
                raise BusyError
            if self.model.spec is None:
                return self.model.answer(data)
            return self.model.answer_photo(data, preview)

        if not self._queue.acquire(blocking=False):
            raise BusyError
        try:
            answer = self._workers.submit(work).result()
        finally:
            self._queue.release()
        if self._log:
            self._log.add(data, name, answer)
        return answer

    def process_request(self, request: Any, client_address: Any) -> None:
        self._connections.acquire()  # meanwhile new clients wait in the kernel's backlog
        super().process_request(request, client_address)

    def shutdown_request(self, request: Any) -> None:
        self._connections.release()
        super().shutdown_request(request)

    def stop(self) -> None:
        """Take no more connections. Requests that get no turn by the deadline get 503."""
        if self.stop_time < math.inf:
            return
        self.stop_time = time.monotonic() + self.limits.stop_seconds
        self.shutdown()
        # Closing would reset the clients in the backlog.
        while select.select([self], [], [], 0)[0] and time.monotonic() < self.stop_time:
            self.handle_request()
        self.server_close()  # waits for every connection's thread
        self._workers.shutdown()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    default_request_version = "HTTP/1.0"
    disable_nagle_algorithm = True
    server: Server

    def setup(self) -> None:
        super().setup()
        self.rfile.close()
        self._limits, self._unread = self.server.limits, False
        self._reader = DeadlineReader(
            self.connection, self._limits.silence_seconds, lambda: self.server.stop_time
        )
        self.rfile = io.BufferedReader(self._reader)

    def handle_one_request(self) -> None:
        self._reader.expect(self._limits.silence_seconds, MAX_HEAD_BYTES)
        self._started, self.path, self.command = time.perf_counter(), "-", ""
        self.request_version, self.headers = self.default_request_version, self.MessageClass()
        try:
            try:
                super().handle_one_request()
            except RequestError as error:  # its head is too long
                self.send_error(error.status, str(error))
        except OSError:  # the client has gone
            self.close_connection = True

    def parse_request(self) -> bool:
        """Empty lines before a request are ignored (RFC 9112, section 2.2)."""
        while self.raw_requestline in (b"\r\n", b"\n"):
            self.raw_requestline: bytes = self.rfile.readline()
        return super().parse_request()

    def finish(self) -> None:
        """Drain what a refused client is still sending, or it would get a reset and no answer."""
        if self._unread:
            self._reader.expect(self._limits.linger_seconds)
            with contextlib.suppress(OSError):
                self.connection.shutdown(socket.SHUT_WR)
                while self._reader.read(2**14):
                    pass
        super().finish()

    def handle_expect_100(self) -> bool:
        return True  # _predict says "continue" once it knows that it wants the body

    def _route(self) -> str:
        self._started, path = time.perf_counter(), _path_of(self.path)
        self._unread = (
            "Transfer-Encoding" in self.headers or self.headers.get("Content-Length", "0") != "0"
        )
        _check_host(self.headers, self.request_version)
        if path != "/predict" and path not in self.server.files:
            raise RequestError(HTTPStatus.NOT_FOUND, "no such path: try /, /healthz or /predict")
        if self.command not in _methods(path):
            raise RequestError(HTTPStatus.METHOD_NOT_ALLOWED, f"{path} takes {_methods(path)[0]}")
        return path

    def do_GET(self) -> None:
        try:
            path = self._route()
            if self.command == "OPTIONS":
                self._send_json(HTTPStatus.OK, {})
            elif path in self.server.files:
                self._send(HTTPStatus.OK, *self.server.files[path])
            else:
                answer = self._predict()
                self._send_json(HTTPStatus.OK, answer, _for_the_log(answer))
        except ServingError as error:
            release_frames(error)
            self._send_json(error.status, {"error": str(error)})

    do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = do_OPTIONS = do_GET

    def _predict(self) -> Answer:
        self._unread = True
        length = declared_length(self.headers)
        if (
            self.headers.get("Expect", "").lower() == "100-continue"
            and self.request_version == "HTTP/1.1"
        ):
            self.wfile.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        self._reader.expect(self._limits.request_seconds)
        try:
            with Upload(self.server.model.budget) as upload:
                upload.receive(self.rfile, length)
                self._unread = False
                photo, name = upload.photo(self.headers)
                return self.server.answer(photo, name, "Lastlayer-Preview" in self.headers)
        except TimeoutError as error:
            if time.monotonic() > self.server.stop_time:
                raise RequestError(
                    HTTPStatus.SERVICE_UNAVAILABLE, "the server is stopping"
                ) from error
            raise RequestError(HTTPStatus.REQUEST_TIMEOUT, "the upload stalled") from error
        except (ServingError, ConnectionError):
            raise
        except Exception as error:  # our own bug or a lack of memory; the next request may succeed
            traceback.print_exc()
            raise RequestError(
                HTTPStatus(500), f"the server failed ({type(error).__name__}); its log says why"
            ) from error

    def send_error(self, code: int, message: str | None = None, explain: str | None = None) -> None:
        """The base class's own refusals, of malformed requests, as JSON."""
        self._unread = True
        self._send_json(HTTPStatus(code), {"error": message or HTTPStatus(code).phrase})

    def _send_json(self, status: HTTPStatus, content: object, remark: str = "") -> None:
        self._send(status, json.dumps(content).encode(), _JSON, remark)

    def _send(self, status: HTTPStatus, body: bytes, kind: str, remark: str = "") -> None:
        path = _path_of(self.path)
        headers = {
            "Date": self.date_time_string(),
            "Content-Type": kind,
            "Content-Length": str(len(body)),
            "Cache-Control": "no-store",
            "X-Content-Type-Options": "nosniff",
            **cross_origin_headers(self.headers, self.server.origins),
        }
        if status == HTTPStatus.SERVICE_UNAVAILABLE:
            headers["Retry-After"] = "1"
        if status == HTTPStatus.METHOD_NOT_ALLOWED or self.command == "OPTIONS":
            headers["Allow"] = ", ".join(_methods(path))
        if self._unread or self.server.stop_time < math.inf or self.close_connection:
            headers["Connection"] = "close"
        elif self.request_version == "HTTP/1.0":
            headers["Connection"] = "keep-alive"
        self.connection.settimeout(self._limits.silence_seconds)
        self.send_response_only(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)
        milliseconds = 1000 * (time.perf_counter() - self._started)
        request = ascii(f"{self.command or '-'} {path[:100]}")
        stamp = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        outcome = f"{status.value} {milliseconds:.1f} ms{remark}"
        sys.stderr.write(f"{stamp} {self.client_address[0]} {request} {outcome}\n")

    def log_message(self, format: str, *args: Any) -> None:
        """Silent: `_send` writes the one line that each request gets."""


def _path_of(target: str) -> str:
    """A target may also be a whole URL, as clients send it to a proxy (RFC 9112, section 3.2.2)."""
    return _SCHEME_AND_HOST.sub("", target).partition("?")[0] or "/"


def _methods(path: str) -> tuple[str, ...]:
    return ("POST", "OPTIONS") if path == "/predict" else ("GET", "HEAD", "OPTIONS")


def _check_host(headers: Message, version: str) -> None:
    """RFC 9112, section 3.2."""
    hosts = [str(host).strip() for host in headers.get_all("Host", [])]
    if (
        len(hosts) > 1
        or not all(map(_HOST.fullmatch, hosts))
        or (not hosts and version >= "HTTP/1.1")
    ):
        raise RequestError(HTTPStatus.BAD_REQUEST, "send one valid Host header")


def _for_the_log(answer: Answer) -> str:
    """JSON's quoting keeps any label on one line."""
    confidence = answer["confidence"] and round(answer["confidence"], 4)
    return (
        f" decision={answer['decision']} label={json.dumps(answer['label'])}"
        f" confidence={json.dumps(confidence)} gate_score={answer['gate']['score']:.4g}"
    )


def serve(arguments: Namespace) -> None:
    """The `serve` command, which runs until SIGTERM or Ctrl-C."""
    model, host, port = Model(arguments.model), arguments.host, arguments.port
    if arguments.keep and not arguments.log:
        raise ServingError("--keep needs --log FILE, which says what was answered for each photo")
    log = AnswerLog(arguments.log, arguments.keep, bool(model.spec)) if arguments.log else None
    limit_freed_memory()
    try:
        server = Server(model, host, port, origins=arguments.allow_origin, log=log)
    except (OSError, OverflowError) as error:
        raise ServingError(f"cannot listen on {host} port {port}: {error}") from error
    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda number, frame: stop.set())
    threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
    classes = "1 class" if len(model.classes) == 1 else f"{len(model.classes)} classes"
    shown = f"[{host}]" if ":" in host else host
    print(
        f"Serving {classes} ({model.id}) at http://{shown}:{server.server_address[1]}", flush=True
    )
    while not stop.wait(0.5):  # on Windows, Ctrl-C does not interrupt a wait without a timeout
        pass
    server.stop()
