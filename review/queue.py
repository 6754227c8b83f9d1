"""What the page and the sheet need from a study's photos, or from a model's answers."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from lastlayer.cache.label_store import Chosen, LabelStore

MOST_CLASSES_TO_SHOW = 10  # with more, each photo comes with a short list


@dataclass(frozen=True)
class Question:
    """A photo to label blind. Nothing that the person sees may tell the model's answer.

    shortlist: with many classes, a few likely ones in alphabetical order.
    """

    digest: str
    path: str
    chosen: Chosen
    shortlist: tuple[str, ...] = ()


@dataclass(frozen=True)
class Photo:
    digest: str
    path: str


@dataclass(frozen=True)
class Shelf:
    """Photos to look through and mend, the likeliest mistakes first.

    is_class: `title` is the class that they have. Otherwise it is a heading such as "Refused".
    """

    title: str
    photos: list[Photo]
    is_class: bool = True


@dataclass(frozen=True)
class Figure:
    title: str
    value: str
    detail: str


@dataclass(frozen=True)
class Status:
    """verdict: one sentence. can_stop: the person has done enough, and `next_command` follows."""

    verdict: str
    can_stop: bool
    figures: list[Figure]
    notes: list[str]
    next_command: str


@dataclass(frozen=True)
class Batch:
    """Alike photos lie side by side in `questions`. There are none when nothing is left to ask.

    more_to_come: photos are still being extracted.
    """

    questions: list[Question]
    classes: list[str]
    status: Status
    more_to_come: bool = False


class Queue(Protocol):
    """Each call reads `store` anew, since others may write to it. Only `photo_file` is quick, and
    safe to call from several threads at once."""

    store: LabelStore
    takes_new_classes: bool
    can_rename_classes: bool

    def next_batch(self, count: int, taken: Collection[str] = ()) -> Batch:
        """Up to `count` questions. taken: digests that someone else has on screen."""

    def shelves(self) -> list[Shelf]:
        """The photos that have a label, or that the model refused."""

    def photo_file(self, digest: str) -> Path | None:
        """None for a photo that is not among these, is dropped, or cannot be found."""
