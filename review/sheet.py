"""Questions as a CSV file to fill in, for work without the page."""

import itertools
from collections.abc import Callable
from pathlib import Path

import pandas as pd

from lastlayer.cache.errors import InputError
from lastlayer.cache.label_store import Chosen, Record
from lastlayer.serve_min.outputs import MANIFEST_NAME, Manifest, writing_file
from lastlayer.serve_min.spreadsheets import defused
from lastlayer.study.rows.corrections import Line, names_a_new_class, read_label_table, read_lines
from lastlayer.study.rows.names import ClassIndex
from lastlayer.study.rows.testimony import relative_path

from .answer_files import as_written
from .photo_keys import PhotoKey
from .queue import Batch, Queue

_COLUMNS = ["path", "label", "suggested", "chosen"]
_COMMAND = "label"


def write_sheet(queue: Queue, sheet: Path, count: int) -> Batch:
    with writing_file(sheet, _COMMAND) as draft:
        batch = queue.next_batch(count)
        suggested = {one.path: " | ".join(one.shortlist) for one in batch.questions}
        cells = [(one.path, "", suggested[one.path], one.chosen) for one in batch.questions]
        pd.DataFrame(cells, columns=_COLUMNS).map(defused).to_csv(draft, index=False)
        PhotoKey(
            digests={one.path: one.digest for one in batch.questions},
            chosen={one.path: one.chosen for one in batch.questions},
            suggested=suggested,
            store=relative_path(queue.store.file, sheet),
            after=max((record.id for record in queue.store.read()), default=0),
        ).save(sheet)
    return batch


def is_sheet(file: Path) -> bool:
    """Whether `write_sheet` wrote it, whatever was filled in since."""
    manifest = Manifest(file.resolve().with_name(f".{file.name}{MANIFEST_NAME}"), _COMMAND)
    return file.is_file() and bool(manifest.digests(file.name))


def take_sheet(
    queue: Queue,
    sheet: Path,
    classes: ClassIndex,
    find: Callable[[Line], str] | None,
    new_classes: bool,
) -> list[Record]:
    """Store the labels of a filled-in sheet, or none if a row is at fault.

    find: the digest for a row that the sheet was not written with.
    new_classes: whether a name that is no class may become one.
    """
    key, lines = PhotoKey.of(sheet), [line for line in read_lines(sheet) if line.cell]
    if lines and key.store not in ("", relative_path(queue.store.file, sheet)):
        raise InputError(
            f"{sheet} holds labels for {key.store}, and this command writes to {queue.store.file}. "
            "Run the command that wrote it, or give --csv another name"
        )
    records = []
    for line in lines:
        if digest := key.digest(line.path):
            chosen = Chosen(key.chosen[as_written(line.path)])
            record = line.record(digest, classes)._replace(chosen=chosen, saw_answer=False)
        elif find:
            record = line.record(find(line), classes)
        else:
            raise InputError(f"{line.place}: {line.path} is not one of the photos asked about")
        if names_a_new_class(record, classes) and not new_classes:
            line.check_new_class(record.label, classes)
        records.append(record)
    _check_each_photo_once(records, sheet)

    # A sheet that is taken twice, or an earlier one that was saved over it, must not vote twice.
    stored, asked = queue.store.read(), set(key.digests.values())
    ever = set(map(_said, stored))
    is_earlier_sheet = any(one.digest not in asked and _said(one) in ever for one in records)
    taken = ever if is_earlier_sheet else {_said(one) for one in stored if one.id > key.after}
    records = [one for one in dict.fromkeys(records) if _said(one) not in taken]
    queue.store.add(records)
    return records


def put_away(sheet: Path) -> Path | None:
    """Remove a sheet that was taken. One with other text of the person's is kept, renamed."""
    table, written = read_label_table(sheet), PhotoKey.of(sheet).suggested
    if "suggested" in table:
        ours = table["suggested"].map(as_written) == table["path"].map(as_written).map(written)
        table["suggested"] = table["suggested"].mask(ours, "")
    table = table.drop(columns=["path", "label", "true_label", "chosen"], errors="ignore")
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
