"""One queue, shared by all open tabs: who has which photos, and what they save."""

import threading
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from lastlayer.cache.errors import InputError
from lastlayer.cache.label_store import Kind, Record

from .queue import Batch, Queue, Shelf, Status

HOLD_SECONDS = 45  # a tab that is silent for this long gives up its photos
FRESH_SECONDS = 10  # more than the store can change: a cache grows, and a study file is edited


@dataclass(frozen=True)
class Deal:
    """lost: photos that the tab still shows, but that went to another while it was silent."""

    batch: Batch
    lost: list[str]
    others_are_working: bool


class Desk:
    def __init__(self, queue: Queue) -> None:
        self.queue = queue
        # Separate locks, so that a save does not wait for a refit.
        self._queue_lock, self._save_lock = threading.Lock(), threading.Lock()
        self._holds: dict[str, tuple[set[str], float]] = {}  # by tab: digests, and until when
        self._last_holder: dict[str, str] = {}  # by digest
        self._last_save: dict[str, tuple[int, list[int]]] = {}  # by tab: its number, and the ids
        self._saves = 0
        self._store_state: object = None
        self._fresh_until = 0.0
        self._batch: Batch | None = None
        self._shelves: list[Shelf] | None = None
        self._none_left_beside: set[str] | None = None

    def deal(self, tab: str, holding: Collection[str], count: int) -> Deal:
        """Keep the photos that a tab is `holding` from all others, and give it `count` more."""
        with self._queue_lock:
            lost = [one for one in holding if self._last_holder.get(one, tab) != tab]
            held = set(holding).difference(lost)
            held_by_others = {
                digest
                for other, (digests, until) in self._holds.items()
                if other != tab and until > time.monotonic()
                for digest in digests
            }
            batch = self._next_batch(count, held | held_by_others)
            held.update(question.digest for question in batch.questions)
            self._holds[tab] = held, time.monotonic() + HOLD_SECONDS
            self._last_holder.update(dict.fromkeys(held, tab))
        return Deal(batch, lost, bool(held_by_others))

    def leave(self, tab: str) -> None:
        with self._queue_lock:
            self._holds.pop(tab, None)

    def status(self) -> Status:
        with self._queue_lock:
            return self._next_batch(0, set()).status

    def shelves(self) -> list[Shelf]:
        with self._queue_lock:
            self._forget_if_out_of_date()
            if self._shelves is None:
                self._shelves = self.queue.shelves()
            return self._shelves

    def save(self, tab: str, number: int, records: Sequence[Record]) -> list[int]:
        """The records' ids. A tab numbers its saves, so that one that it retries is stored once."""
        if not self.queue.can_rename_classes and any(one.kind == Kind.RENAME for one in records):
            raise InputError("these classes cannot be renamed here")
        with self._save_lock:
            last_number, ids = self._last_save.get(tab, (None, []))
            if number != last_number:
                ids = self.queue.store.add(records)
                self._last_save[tab] = number, ids
                self._saves += 1
            return ids

    def stop_saving(self) -> None:
        """Wait for a save that has begun, and let no other begin."""
        self._save_lock.acquire()

    def _next_batch(self, count: int, taken: set[str]) -> Batch:
        """Tabs ask every few seconds, so the queue refits only if its answer could be new."""
        self._forget_if_out_of_date()
        if self._batch is not None and (count == 0 or taken == self._none_left_beside):
            return replace(self._batch, questions=[])
        self._batch = self.queue.next_batch(count, taken)
        if count and not self._batch.questions:
            self._none_left_beside = taken
        return self._batch

    def _forget_if_out_of_date(self) -> None:
        # The file's time shows other processes' saves, but may be too coarse for our own.
        file = self.queue.store.file
        state = self._saves, file.stat().st_mtime_ns if file.exists() else None
        if state != self._store_state or time.monotonic() > self._fresh_until:
            self._store_state, self._fresh_until = state, time.monotonic() + FRESH_SECONDS
            self._batch = self._shelves = self._none_left_beside = None
