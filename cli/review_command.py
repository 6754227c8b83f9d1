"""The `review` command."""

from argparse import Namespace

from lastlayer.review.answer_queue import AnswerQueue
from lastlayer.review.final_labels import SUFFIX, write_final_labels
from lastlayer.study.rows.names import ClassIndex

from .label_arguments import sheet_rows
from .page_command import serve_page
from .sheet_command import run_sheet


def review(arguments: Namespace) -> None:
    count = sheet_rows(arguments)
    queue = AnswerQueue(arguments.model, arguments.answers)
    if arguments.csv:
        run_sheet(queue, arguments.csv, count, ClassIndex(queue.classes()))
    elif not arguments.export:
        serve_page(queue, arguments)
    file = arguments.export or arguments.answers[0].with_suffix(SUFFIX)
    counts = write_final_labels(queue.models, queue.records(), file)
    print(
        f"The final labels are in {file}: {counts['model']:,} by the model, "
        f"{counts['person']:,} by a person, and {counts['']:,} refused or still to review."
    )
