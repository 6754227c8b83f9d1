"""Questions as a CSV file to fill in, for work without the page.

A hidden file beside the sheet says which photo each row is about. So the labels reach the right
photos even if those move, or their names are reused, before the sheet comes back.
"""

import itertools
import json
from collections.abc import Callable
from pathlib import Path

import pandas as pd

from lastlayer.cache.errors import InputError
from lastlayer.cache.label_store import Chosen, Record
from lastlayer.serve_min.outputs import MANIFEST_NAME, Manifest, writing_file
from lastlayer.serve_min.spreadsheets import defused
from lastlayer.study.rows.corrections import Line, names_a_new_class, read_label_table, read_lines
from lastlayer.study.rows.names import ClassIndex

from .queue import Batch, Queue

_COLUMNS = ["path", "label", "suggested", "chosen"]
_COMMAND = "label"


def write_sheet(queue: Queue, sheet: Path, count: int) -> Batch:
    with writing_file(sheet, _COMMAND) as draft:
        batch = queue.next_batch(count)
        cells = [(one.path, "", " | ".join(one.shortlist), one.chosen) for one in batch.questions]
        pd.DataFrame(cells, columns=_COLUMNS).map(defused).to_csv(draft, index=False)
        asked = {one.path: [one.digest, one.chosen] for one in batch.questions}
        last_id = max((record.id for record in queue.store.read()), default=0)
        _key_file(sheet).write_text(json.dumps({"asked": asked, "after": last_id}))
    return batch


def is_sheet(file: Path) -> bool:
    """Whether `write_sheet` wrote it, whatever was filled in since."""
    manifest = Manifest(file.resolve().with_name(f".{file.name}{MANIFEST_NAME}"), _COMMAND)
    return file.is_file() and bool(manifest.digests(file.name))


def take_sheet(
    queue: Queue,
    sheet: Path,
    classes: list[str],
    find: Callable[[Line], str] | None,
    new_classes: bool,
) -> list[Record]:
    """Store the labels of a filled-in sheet, or none if a row is at fault.

    find: the digest for a row that the sheet was not written with.
    new_classes: whether a name that is no class may become one.
    """
    key = json.loads(_key_file(sheet).read_text()) if _key_file(sheet).exists() else {}
    asked, index, records = key.get("asked", {}), ClassIndex(classes), []
    stored = queue.store.read()
    ever = {_said(record) for record in stored}
    since = {_said(record) for record in stored if record.id > key.get("after", 0)}
    for line in read_lines(sheet):
        if not line.cell:
            continue
        if question := asked.get(line.path, asked.get(line.path.removeprefix("'"))):
            digest, chosen = question
            record = line._replace(chosen=Chosen(chosen)).record(digest, index)
            record = record._replace(saw_answer=False)
        elif find:
            record = line.record(find(line), index)
        else:
            raise InputError(f"{line.place}: {line.path} is not one of the photos asked about")
        if names_a_new_class(record, index) and not new_classes:
            line.check_new_class(record.label, index)
        # A sheet that is taken twice, or an old one put back, must not vote twice.
        if _said(record) not in (since if question else ever):
            records.append(record)
    _check_each_photo_once(records, sheet)
    queue.store.add(records := list(dict.fromkeys(records)))
    return records


def put_away(sheet: Path) -> Path | None:
    """Remove a sheet that was taken. One with the person's own notes is kept, under a new name."""
    table = read_label_table(sheet).drop(columns=[*_COLUMNS, "true_label"], errors="ignore")
    if not (table != "").to_numpy().any():
        sheet.unlink()
        return None
    names = (sheet.with_stem(f"{sheet.stem}-{number}") for number in itertools.count(1))
    return sheet.rename(next(name for name in names if not name.exists()))


def _said(record: Record) -> tuple[object, ...]:
    return record.digest, record.kind, record.label, record.chosen


def _check_each_photo_once(records: list[Record], sheet: Path) -> None:
    first: dict[str, Record] = {}
    for record in records:
        if _said(first.setdefault(record.digest, record)) != _said(record):
            raise InputError(f"{sheet} lists {record.path} twice, with different labels")


def _key_file(sheet: Path) -> Path:
    return sheet.resolve().with_name(f".{sheet.name}.photos.json")
