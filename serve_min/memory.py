"""One bound on the memory of all the photos that are being uploaded or decoded."""

import contextlib
import ctypes
import platform
import threading
import traceback
from collections.abc import Iterator

from .errors import BusyError
from .threads import usable_cpus

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8  # of its malloc.h
_LARGE_DECODING = 50 * 10**6


class MemoryBudget:
    """Bytes that threads share. Uploads never wait for them, and decodings take turns.

    A photo that needs more than the total is decoded alone, or refused if the budget is `strict`.
    """

    def __init__(self, total: int, for_uploads: int = 0, strict: bool = False) -> None:
        self.total, self.strict, self._for_uploads = total, strict, for_uploads
        self._uploaded = self._decoding = 0
        self._changed = threading.Condition()

    def hold_upload(self, amount: int) -> bool:
        with self._changed:
            if self._uploaded + amount > min(self._for_uploads, self.total - self._decoding):
                return False
            self._uploaded += amount
            return True

    def release_upload(self, amount: int) -> None:
        with self._changed:
            self._uploaded -= amount
            self._changed.notify_all()

    @contextlib.contextmanager
    def decoding(self, amount: int) -> Iterator[None]:
        amount = min(amount, self.total)
        with self._changed:
            while self._uploaded + self._decoding + amount > self.total:
                if not self._decoding:  # the uploads in the way are waiting too
                    raise BusyError
                self._changed.wait()
            self._decoding += amount
        try:
            if self.strict and amount > _LARGE_DECODING and _GLIBC:
                _GLIBC.malloc_trim(0)  # freed memory that is still resident is outside the budget
            yield
        except Exception as error:
            release_frames(error)
            raise
        finally:
            with self._changed:
                self._decoding -= amount
                self._changed.notify_all()


def release_frames(error: BaseException | None) -> None:
    """A traceback would keep the upload or a half-decoded picture alive, outside the budget."""
    while error is not None:
        traceback.clear_frames(error.__traceback__)
        error = error.__context__


def limit_freed_memory() -> None:
    """glibc would keep tens of megabytes for each thread.

    It may keep enough for a phone's JPEG: fresh pages for each would add 5 ms to a request.
    """
    if _GLIBC:
        _GLIBC.mallopt(_M_ARENA_MAX, 1)
        _GLIBC.mallopt(_M_MMAP_THRESHOLD, 8 * 2**20)
        _GLIBC.mallopt(_M_TRIM_THRESHOLD, 16 * 2**20)
        _GLIBC.malloc_trim(0)  # what loading the model has left


# Enough to keep every core busy with 12-megapixel photos. A server has a budget of its own.
PROCESS_BUDGET = MemoryBudget(max(600, 160 * usable_cpus()) * 10**6)
