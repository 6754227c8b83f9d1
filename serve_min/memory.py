"""Memory that threads share, so that their sum has a bound."""

import contextlib
import ctypes
import platform
import threading
import traceback
from collections.abc import Iterator

from .threads import usable_cpus

_M_MMAP_THRESHOLD = -3  # of glibc's malloc.h


class NoRoomError(Exception):
    """Uploads hold the memory that a decoding needs, and waiting would not free it."""


class Allowance:
    """A quantity that threads share without waiting: bytes, or places in a queue.

    What is taken from it is also taken from the allowance that it lies `within`.
    """

    def __init__(self, total: int, within: "Allowance | None" = None) -> None:
        self.total, self._left, self._within = total, total, within
        self._changed = threading.Condition()

    def take(self, amount: int) -> bool:
        with self._changed:
            if amount > self._left or (self._within and not self._within.take(amount)):
                return False
            self._left -= amount
            return True

    def give_back(self, amount: int) -> None:
        with self._changed:
            if self._within:
                self._within.give_back(amount)
            self._left += amount
            self._changed.notify_all()


class MemoryBudget(Allowance):
    """Bytes for which decodings take turns.

    A photo that needs more than all of them is decoded alone, unless the budget is `strict`.
    """

    def __init__(self, total: int, strict: bool = False) -> None:
        super().__init__(total)
        self.strict, self._decodings = strict, 0

    @contextlib.contextmanager
    def reserve(self, amount: int) -> Iterator[None]:
        amount = min(amount, self.total)
        with self._changed:
            self._changed.wait_for(lambda: amount <= self._left or not self._decodings)
            if not self.take(amount):
                raise NoRoomError
            self._decodings += 1
        try:
            yield
        finally:
            with self._changed:
                self._decodings -= 1
                self.give_back(amount)


def release_frames(error: BaseException | None) -> None:
    """An error outlives a reservation, and its frames hold the upload or a half-decoded picture."""
    while error is not None:
        traceback.clear_frames(error.__traceback__)
        error = error.__context__


def return_large_blocks_when_freed() -> None:
    """glibc otherwise keeps freed blocks of up to 32 MiB for each thread, outside any budget."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 2**17)
        libc.malloc_trim(0)  # what loading the model has left


# Enough to keep every core busy with 12-megapixel photos. A server has a budget of its own.
PROCESS_BUDGET = MemoryBudget(max(600, 150 * usable_cpus()) * 10**6)
