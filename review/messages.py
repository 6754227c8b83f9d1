"""What the page asks of its server, and the replies, as JSON."""

import json
from collections.abc import Callable
from dataclasses import asdict
from http import HTTPStatus
from typing import Any

from lastlayer.cache.label_store import Chosen, Kind, Record
from lastlayer.serve_min.uploads import RequestError
from lastlayer.study.rows.label_cells import read_label
from lastlayer.study.rows.names import ClassIndex

from .address import store_id
from .desk import Desk

SCREENFUL = 24
Message = dict[str, Any]


def answer(desk: Desk, route: str, body: bytes) -> Message:
    if route not in _ROUTES:
        raise RequestError(HTTPStatus.NOT_FOUND, "no such path")
    try:
        message = json.loads(body)
    except ValueError as error:
        raise RequestError(HTTPStatus.BAD_REQUEST, f"send JSON: {error}") from error
    return _ROUTES[route](desk, message)


def _about(desk: Desk, message: Message) -> Message:
    queue = desk.queue
    return {
        "store": store_id(queue.store),
        "file": queue.store.file.name,
        "takes_new_classes": queue.takes_new_classes,
        "can_rename_classes": queue.can_rename_classes,
    }


def _deal(desk: Desk, message: Message) -> Message:
    count = SCREENFUL if _field(message, "wants_more", bool) else 0
    return asdict(desk.deal(_field(message, "tab", str), _texts(message, "holding"), count))


def _leave(desk: Desk, message: Message) -> Message:
    desk.leave(_field(message, "tab", str))
    return {}


def _shelves(desk: Desk, message: Message) -> Message:
    """Every shelf's heading, and the photos of one: that which is named, or else the first."""
    named, shelves = (
        (_field(message, "title", str), _field(message, "is_class", bool)),
        desk.shelves(),
    )
    place = next((n for n, one in enumerate(shelves) if (one.title, one.is_class) == named), 0)
    headings = [
        {"title": shelf.title, "is_class": shelf.is_class, "count": len(shelf.photos)}
        for shelf in shelves
    ]
    photos = [vars(photo) for photo in shelves[place].photos] if shelves else []
    return {"shelves": headings, "place": place, "photos": photos}


def _read(desk: Desk, message: Message) -> Message:
    """What typed text means among the tab's classes, and the class that it may misspell."""
    classes = ClassIndex(_texts(message, "classes"))
    kind, label = read_label(_field(message, "text", str), classes)
    is_new = kind == Kind.LABEL and label not in classes.names
    nearly = classes.nearly(label) if is_new else None
    return {"kind": kind, "label": label, "is_new": is_new, "nearly": nearly}


def _save(desk: Desk, message: Message) -> Message:
    records = [_record(one) for one in _field(message, "records", list)]
    return {"ids": desk.save(_field(message, "tab", str), _field(message, "number", int), records)}


def _record(message: Message) -> Record:
    kind, chosen = _field(message, "kind", str), _field(message, "chosen", str)
    if kind not in list(Kind) or chosen not in list(Chosen):
        raise RequestError(HTTPStatus.BAD_REQUEST, "a record is of no known kind")
    return Record(
        Kind(kind),
        _field(message, "digest", str),
        _field(message, "label", str),
        Chosen(chosen),
        _field(message, "saw_answer", bool),
        _field(message, "path", str).encode(errors="replace").decode(),  # a name may not be UTF-8
        _field(message, "former_label", str),
        undoes=_field(message, "undoes", int),
    )


def _field(message: object, name: str, kind: type) -> Any:
    """A field that is left out is empty, zero or false."""
    if isinstance(message, dict) and isinstance(value := message.get(name, kind()), kind):
        return value
    raise RequestError(HTTPStatus.BAD_REQUEST, f"send an object whose {name} is a {kind.__name__}")


def _texts(message: Message, name: str) -> list[str]:
    return [str(one) for one in _field(message, name, list)]


_ROUTES: dict[str, Callable[[Desk, Message], Message]] = {
    "about": _about,
    "deal": _deal,
    "leave": _leave,
    "shelves": _shelves,
    "read": _read,
    "save": _save,
}
