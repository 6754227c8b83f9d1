"""Read a request by the HTTP specification, within limits of time, size and memory."""

import email
import io
import math
import re
import socket
import time
from collections.abc import Callable, Iterator
from email.message import Message
from http import HTTPStatus
from typing import Any

from .errors import BusyError, ServingError
from .formats import MAX_BYTES
from .memory import MemoryBudget

MAX_HEAD_BYTES = 2**15
_PIECE = 2**16  # what a stalled connection holds outside the budget
_MAX_LINE = 4096
_POLL_SECONDS = 0.25


class RequestError(ServingError):
    def __init__(self, status: HTTPStatus, message: str) -> None:
        super().__init__(message)
        self.status = status


class DeadlineReader(io.RawIOBase):
    """A socket whose reads fail after a silence, or at a deadline however slowly bytes drip in.

    stop_time: when the server will have stopped, or infinity. Once that is set, a connection that
        is idle between requests is closed, and an upload has until then.
    """

    def __init__(
        self, connection: socket.socket, silence: float, stop_time: Callable[[], float]
    ) -> None:
        self._connection, self._silence, self._stop_time = connection, silence, stop_time

    def expect(self, seconds: float, most_bytes: float = math.inf) -> None:
        self._deadline, self._bytes_left = time.monotonic() + seconds, most_bytes
        self._connection.settimeout(_POLL_SECONDS)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if self._bytes_left <= 0:
            raise RequestError(
                HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE,
                f"the request line and headers are above the limit of {MAX_HEAD_BYTES:,} bytes",
            )
        deadline = min(self._deadline, time.monotonic() + self._silence)
        while time.monotonic() < min(deadline, self._stop_time()):
            try:
                count = self._connection.recv_into(buffer)
            except TimeoutError:
                if self._bytes_left == MAX_HEAD_BYTES and self._stop_time() < math.inf:
                    raise
            else:
                self._bytes_left -= count
                return count
        raise TimeoutError


def declared_length(headers: Message) -> int | None:
    """The body's length, or None if it is chunked (RFC 9112, section 6.3)."""
    lengths = set(headers.get_all("Content-Length", []))
    if codings := headers.get_all("Transfer-Encoding"):
        if lengths:
            raise RequestError(HTTPStatus.BAD_REQUEST, "both Content-Length and Transfer-Encoding")
        if [coding.strip().lower() for coding in codings] != ["chunked"]:
            raise RequestError(HTTPStatus.NOT_IMPLEMENTED, "the only transfer coding is chunked")
        return None
    if not lengths:
        raise RequestError(HTTPStatus.LENGTH_REQUIRED, "send a Content-Length or a chunked body")
    if len(lengths) > 1 or not re.fullmatch(r"[0-9]{1,20}", length := lengths.pop().strip()):
        raise RequestError(HTTPStatus.BAD_REQUEST, "Content-Length is not one whole number")
    return _within_limit(int(length))


def _within_limit(count: int) -> int:
    if count > MAX_BYTES:
        raise RequestError(
            HTTPStatus(413), f"the upload is above the limit of {MAX_BYTES >> 20} MiB"
        )
    return count


class Upload(io.BytesIO):
    """A request's body. It counts against the budget as it arrives, until it is closed."""

    def __init__(self, budget: MemoryBudget) -> None:
        super().__init__()
        self._budget, self._held = budget, 0

    def receive(self, stream: io.BufferedIOBase, length: int | None) -> None:
        pieces = _chunks(stream) if length is None else _pieces(stream, length)
        for piece in pieces:
            if not self._budget.hold_upload(len(piece)):
                self.close()
                while next(pieces, None):  # closing on a client that is sending would reset it
                    pass
                raise BusyError
            self._held += self.write(piece)

    def photo(self, headers: Message) -> tuple[bytes, str | None]:
        """The body, or else the one file of a multipart form and its name. Neither is copied."""
        name = None
        if headers.get_content_type() == "multipart/form-data":
            start, end, name = _file_in_form(self.getvalue(), headers)
            with self.getbuffer() as view:
                view[: end - start] = view[start:end]
            self.truncate(end - start)
        return self.getvalue(), name

    def close(self) -> None:
        super().close()
        self._budget.release_upload(self._held)
        self._held = 0


def _pieces(stream: io.BufferedIOBase, length: int) -> Iterator[bytes]:
    while length:
        if not (piece := stream.read(min(length, _PIECE))):
            raise RequestError(HTTPStatus.BAD_REQUEST, "the body ended early")
        length -= len(piece)
        yield piece


def _chunks(stream: io.BufferedIOBase) -> Iterator[bytes]:
    total = 0
    while found := re.fullmatch(
        rb"([0-9a-fA-F]{1,16})[ \t]*(;.*)?\r\n", stream.readline(_MAX_LINE)
    ):
        if not (size := int(found[1], 16)):
            while stream.readline(_MAX_LINE).strip():  # trailers
                pass
            return
        total = _within_limit(total + size)
        yield from _pieces(stream, size)
        if stream.read(2) != b"\r\n":
            break
    raise RequestError(HTTPStatus.BAD_REQUEST, "the chunked body is malformed")


def _file_in_form(body: bytes, headers: Message) -> tuple[int, int, str | None]:
    """The standard library's parser goes line by line, which takes longer than the model does."""
    if not (boundary := headers.get_boundary()):
        raise RequestError(HTTPStatus.BAD_REQUEST, "the multipart form names no boundary")
    marker = b"\r\n--" + boundary.encode("latin-1", "replace")
    parts: list[tuple[int, int, str | None]] = []
    start = body.find(marker[2:])
    while start >= 0 and len(parts) <= 100 and (end := body.find(marker, start + 2)) >= 0:
        if (blank := body.find(b"\r\n\r\n", start, end + 2)) >= 0:
            head = body[start + 2 : min(blank, start + _MAX_LINE)].partition(b"\r\n")[2]
            name = email.message_from_string(head.decode(errors="replace")).get_filename()
            parts.append((blank + 4, max(end, blank + 4), name))
        start = end
    files = [part for part in parts if part[2] is not None]
    if len(files or parts) != 1:
        raise RequestError(HTTPStatus.BAD_REQUEST, f"send one file in the form, not {len(files)}")
    return (files or parts)[0]
