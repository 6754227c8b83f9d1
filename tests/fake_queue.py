"""A queue that fits nothing, and a server for it, for the tests of the page."""

import contextlib
import threading

from helpers import picture
from lastlayer.cache.label_store import Chosen, Kind, LabelStore
from lastlayer.review.queue import Batch, Figure, Photo, Question, Shelf, Status
from lastlayer.review.server import PageServer


class FakeQueue:
    """Asks about the photos `p0`, `p1`, ... in order, until each has a record.

    given: labels that photos came with. These are asked about only if they are among `again`.
    """

    takes_new_classes = can_rename_classes = True
    more_to_come = False

    def __init__(self, folder, count=60, classes=("green", "red"), given=(), again=(), enough=30):
        self.store, self.classes = LabelStore(folder / "pile.labels.db"), list(classes)
        self.given, self.again, self.enough = dict(given), again, enough
        self.shortlists, self.refits = {}, 0
        picture().save(file := folder / "photo.jpg")
        self.files = {f"p{number}": file for number in range(count)}

    def labels(self):
        """By digest, the class, or else the kind of the last record."""
        labels = dict(self.given)
        for record in self.store.read():
            if record.kind == Kind.RENAME:
                renamed = [one for one in labels if labels[one] == record.former_label]
                labels |= dict.fromkeys(renamed, record.label)
            else:
                labels[record.digest] = record.label or record.kind
        return labels

    def next_batch(self, count, taken=()):
        self.refits += 1
        answered = {record.digest for record in self.store.read()} - {""}
        closed = answered | set(taken) | self.given.keys() - set(self.again)
        questions = [
            Question(one, self.path(one), self.chosen(one), self.shortlists.get(one, ()))
            for one in self.files
            if one not in closed
        ]
        can_stop = len(answered) >= self.enough
        figure = Figure("Labels", str(len(answered)), f"of {len(self.files)} photos")
        verdict = "It can ship." if can_stop else "Not yet."
        status = Status(verdict, can_stop, [figure], ["A <b>note</b>."], "lastlayer export p.toml")
        classes = sorted({*self.classes, *(shelf.title for shelf in self.shelves())})
        return Batch(questions[:count], classes, status, self.more_to_come)

    def shelves(self):
        photos = {}
        for digest, label in self.labels().items():
            if not isinstance(label, Kind):
                photos.setdefault(label, []).append(Photo(digest, self.path(digest)))
        return [Shelf(label, photos[label]) for label in sorted(photos)]

    def photo_file(self, digest):
        return self.files.get(digest)

    def path(self, digest):
        return f"{self.given.get(digest, 'pile')}/{digest} é&#.jpg"

    def chosen(self, digest):
        if digest in self.again:
            return Chosen.AGAIN
        return Chosen.PICKED if int(digest[1:]) % 2 else Chosen.RANDOM


@contextlib.contextmanager
def serving(queue, port=0, secret=""):
    with PageServer(queue, port, secret) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
