"""Work through a queue with a CSV file in place of the page."""

from collections.abc import Callable
from pathlib import Path

from lastlayer.cache.label_store import Kind
from lastlayer.review.queue import Queue
from lastlayer.review.sheet import is_sheet, put_away, take_sheet, write_sheet
from lastlayer.study.results.words import counted
from lastlayer.study.rows.corrections import Line
from lastlayer.study.rows.names import ClassIndex


def run_sheet(
    queue: Queue,
    sheet: Path,
    count: int,
    classes: ClassIndex,
    find: Callable[[Line], str] | None = None,
    new_classes: bool = False,
) -> None:
    """Take the labels of the sheet of that name, and write the next one over it."""
    if is_sheet(sheet):
        records = take_sheet(queue, sheet, classes, find, new_classes)
        if labels := sum(record.kind != Kind.SKIP for record in records):
            print(f"Took {counted(labels, 'label')} from {sheet} into {queue.store.file}.")
        if kept := put_away(sheet):
            print(f"It has text outside the column `label`, so it is kept as {kept}.")
    batch = write_sheet(queue, sheet, count)
    status = batch.status
    print(status.verdict, *status.notes, sep="\n")
    for figure in status.figures:
        print(f"  {figure.title}: {figure.value} ({figure.detail})")
    if batch.questions:
        print(
            f"Wrote {counted(len(batch.questions))} to {sheet}. Fill in the column `label`, with "
            "? to skip a photo or `none of these`, and run this again."
        )
    else:
        print("Nothing is left to ask.")
    if status.can_stop and status.next_command:
        print(f"Next: {status.next_command}")
