"""Clients' connections, within limits of number, silence and time."""

import contextlib
import io
import math
import socket
import threading
import time
from http import HTTPStatus
from typing import Any

from .uploads import RequestError

MAX_HEAD_BYTES = 2**15
# A client that has only just connected, or is between two packets, is not idle.
_IDLE_AFTER_SECONDS = 0.25


class DeadlineReader(io.RawIOBase):
    """A socket whose reads fail after a silence, or at a deadline however slowly bytes drip in."""

    def __init__(self, connection: socket.socket, silence: float) -> None:
        self._connection, self._silence = connection, silence
        self._deadline, self._bytes_left = 0.0, math.inf
        self.waiting_since = math.inf  # unless it is waiting for the client right now
        self.in_body = False

    def expect_head(self) -> None:
        self._deadline = time.monotonic() + self._silence
        self._bytes_left, self.in_body = MAX_HEAD_BYTES, False

    def expect_body(self, seconds: float) -> None:
        self._deadline = time.monotonic() + seconds
        self._bytes_left, self.in_body = math.inf, True

    def hang_up(self) -> None:
        with contextlib.suppress(OSError):  # the client was quicker
            self._connection.shutdown(socket.SHUT_RDWR)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if self._bytes_left <= 0:
            raise RequestError(
                HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE,
                f"the request line and headers are above the limit of {MAX_HEAD_BYTES:,} bytes",
            )
        if (left := self._deadline - time.monotonic()) <= 0:
            raise TimeoutError
        self._connection.settimeout(min(left, self._silence))
        self.waiting_since = time.monotonic()
        try:
            count = self._connection.recv_into(buffer)
        finally:
            self.waiting_since = math.inf
            self._connection.settimeout(self._silence)
        self._bytes_left -= count
        return count


class Connections:
    """The open connections. When there is no place for another, an idle one gives up its own."""

    def __init__(self, most: int, silence: float) -> None:
        self._most, self._silence = most, silence
        self._changed = threading.Condition()
        self.readers: dict[socket.socket, DeadlineReader] = {}

    def admit(self, connection: socket.socket) -> bool:
        """False if no place came free within a moment."""
        with self._changed:
            if len(self.readers) >= self._most:
                self._hang_up_on_the_idlest()
            if not self._changed.wait_for(lambda: len(self.readers) < self._most, timeout=0.05):
                return False
            self.readers[connection] = DeadlineReader(connection, self._silence)
            return True

    def release(self, connection: socket.socket) -> None:
        with self._changed:
            self.readers.pop(connection, None)
            self._changed.notify()

    def _hang_up_on_the_idlest(self) -> None:
        """A stalled upload goes only when no connection is between requests."""
        before = time.monotonic() - _IDLE_AFTER_SECONDS
        if idle := [reader for reader in self.readers.values() if reader.waiting_since < before]:
            min(idle, key=lambda reader: (reader.in_body, reader.waiting_since)).hang_up()
