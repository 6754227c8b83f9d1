"""The `review` command."""

from argparse import Namespace

from lastlayer.cache.errors import InputError
from lastlayer.review.answer_queue import AnswerQueue
from lastlayer.review.final_labels import SUFFIX, write_final_labels

from .label_arguments import DEFAULT_LABEL_COUNT
from .page_command import serve_page
from .sheet_command import run_sheet


def review(arguments: Namespace) -> None:
    if arguments.count is not None and (arguments.count < 1 or not arguments.csv):
        raise InputError("--count goes with --csv FILE, and must be at least 1")
    queue = AnswerQueue(arguments.model, arguments.answers)
    if arguments.csv:
        run_sheet(queue, arguments.csv, arguments.count or DEFAULT_LABEL_COUNT, queue.classes())
    elif not arguments.export:
        serve_page(queue, arguments)
    file = arguments.export or arguments.answers[0].with_suffix(SUFFIX)
    counts = write_final_labels(queue.models, queue.records(), file)
    print(
        f"The final labels are in {file}: {counts['model']:,} by the model, "
        f"{counts['person']:,} by a person, and {counts['']:,} refused or still to review."
    )
