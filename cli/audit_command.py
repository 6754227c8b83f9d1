"""The `audit` command."""

import json
from argparse import Namespace
from collections.abc import Iterator

from lastlayer.review.audit import Audit, Verdict, audit_answers, distinct_answers, read_answers
from lastlayer.serve_min.answer_table import drift_of_rows
from lastlayer.serve_min.errors import ServingError
from lastlayer.serve_min.model import Model


def audit(arguments: Namespace) -> int:
    """The exit code is 1 if the target is broken."""
    model, rows = Model(arguments.model), read_answers(arguments.answers)
    answers = distinct_answers(rows, model.id, model.classes)
    found = audit_answers(answers, model.classes, model.metadata.get("max_error"))
    set_aside = int((rows["model"] != model.id).sum())
    records = (dict(zip(answers.columns, row, strict=True)) for row in answers.to_numpy())
    try:
        drift = drift_of_rows(model, records)[0]
        drift_fields, drift_words = drift.to_json(), drift.in_words()
    except ServingError as error:
        drift_fields, drift_words = None, f"No drift verdict: {error}"
    if arguments.json:
        fields = vars(found) | {"next": found.next["path"].tolist()}
        print(json.dumps(fields | {"set_aside": set_aside, "drift": drift_fields}))
    else:
        print(*_in_words(found, set_aside), drift_words, sep="\n")
        if found.verdict is Verdict.UNDECIDED and len(found.next):
            print("Check these next, in this order. Write each one's class in a column true_label:")
            for path, place in found.next[["path", "place"]].to_numpy():
                print(f"  {path}  ({place})")
    return int(found.verdict is Verdict.BROKEN)


def _in_words(found: Audit, set_aside: int) -> Iterator[str]:
    if found.target is None:
        yield "Undecided: this model was exported without a max_error, so it has no target to keep."
    else:
        yield (
            f"{found.verdict.capitalize()}: the target is that at most {100 * found.target:g}% of "
            "automatic answers are wrong."
        )
    yield (
        f"Of {found.automatic:,} automatic answers, {found.checked:,} are checked in order and "
        f"{found.wrong:,} of those wrong. The error is from {found.low:.1%} to {found.high:.1%}."
    )
    if found.unknown_labels:
        yield f"Counted as wrong, as they are not classes: {', '.join(found.unknown_labels[:10])}."
    if found.out_of_turn:
        yield f"{found.out_of_turn:,} more checks will count once those before them are checked."
    if set_aside:
        yield f"Set aside {set_aside:,} answers of other models."
    if found.next.empty:
        yield "No automatic answer is left to check."
