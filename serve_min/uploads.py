"""Read a request's body by the HTTP specification, within limits of size and memory."""

import io
import re
from collections.abc import Iterator
from email.message import Message
from http import HTTPStatus
from typing import BinaryIO

from .formats import MAX_BYTES
from .memory import Allowance

_PIECE = 2**14  # what a stalled connection holds without being charged for it
_MAX_LINE = 4096


class RequestError(Exception):
    def __init__(self, status: HTTPStatus, message: str) -> None:
        super().__init__(message)
        self.status = status


def busy() -> RequestError:
    return RequestError(HTTPStatus.SERVICE_UNAVAILABLE, "the server is busy; try again shortly")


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


def read_body(stream: BinaryIO, length: int | None, memory: Allowance) -> io.BytesIO | None:
    """The body, whose size the caller must give back to `memory`; None if there was no room.

    Memory is charged as bytes arrive, so a stalled client holds only what it has sent. Without
    room the rest is read and dropped, because closing early would reset the client.
    """
    body, room = io.BytesIO(), True

    def drop() -> None:
        charged = body.tell()
        body.truncate(body.seek(0))
        memory.give_back(charged)

    try:
        for piece in _chunks(stream) if length is None else _pieces(stream, length):
            if room and (room := memory.take(len(piece))):
                body.write(piece)
            elif body.tell():
                drop()
    except BaseException:
        drop()
        raise
    return body if room else None


def _pieces(stream: BinaryIO, length: int) -> Iterator[bytes]:
    while length:
        if not (piece := stream.read(min(length, _PIECE))):
            raise RequestError(HTTPStatus.BAD_REQUEST, "the body ended early")
        length -= len(piece)
        yield piece


def _chunks(stream: BinaryIO) -> Iterator[bytes]:
    malformed = RequestError(HTTPStatus.BAD_REQUEST, "the chunked body is malformed")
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
    raise malformed


def photo_in(body: io.BytesIO, headers: Message) -> bytes:
    """The body itself, or the one file of a multipart form; neither is copied."""
    if headers.get_content_type() == "multipart/form-data":
        start, end = _file_in_form(body.getvalue(), headers)
        with body.getbuffer() as view:
            view[: end - start] = view[start:end]
        body.truncate(end - start)
    return body.getvalue()


def _file_in_form(body: bytes, headers: Message) -> tuple[int, int]:
    """The standard library's parser goes line by line, which takes longer than the model does."""
    if not (boundary := headers.get_boundary()):
        raise RequestError(HTTPStatus.BAD_REQUEST, "the multipart form names no boundary")
    marker = b"\r\n--" + boundary.encode("latin-1", "replace")
    fields: list[tuple[int, int]] = []
    files: list[tuple[int, int]] = []
    start = body.find(marker[2:])
    while start >= 0 and (end := body.find(marker, start + 2)) >= 0:
        if (content := body.find(b"\r\n\r\n", start, end + 2)) >= 0:
            head = body[start : min(content, start + _MAX_LINE)]
            (files if _names_a_file(head) else fields).append((content + 4, end))
        if len(fields) + len(files) > 100:
            break
        start = end
    if len(parts := files or fields) != 1:
        raise RequestError(HTTPStatus.BAD_REQUEST, f"send one file in the form, not {len(files)}")
    return parts[0][0], max(parts[0])


def _names_a_file(head: bytes) -> bool:
    """Whether a part has a `filename` parameter, and not just that word in a name or a value."""
    return bool(re.search(rb"(?i);\s*filename\*?\s*=", re.sub(rb'"[^"]*"', b"", head)))
