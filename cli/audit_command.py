"""The `audit` command."""

import json
from argparse import Namespace
from typing import Any

from lastlayer.review.answer_files import read_answers
from lastlayer.review.audit import Audit, ModelAnswers, Verdict, answers_by_model, audit_answers
from lastlayer.review.audit_words import notes_in_words, rates_in_words, verdict_in_words
from lastlayer.review.checks import CheckStores
from lastlayer.review.exports import read_exports
from lastlayer.serve_min.answer_table import drift_of_rows
from lastlayer.serve_min.errors import ServingError
from lastlayer.study.results.words import counted
from lastlayer.study.shell import command_line

_DRIFT_COLUMNS = ["path", "decision", "gate_score", "top_label", "top_probability"]


def audit(arguments: Namespace) -> int:
    """The exit code is 1 if the latest model in the answers breaks a promise."""
    exports, files = read_exports(arguments.model), read_answers(arguments.answers)
    models, stored = answers_by_model(files, exports), CheckStores(files).read()
    (answers, found), *earlier = [(one, audit_answers(one, stored)) for one in models]
    set_aside = len(files.rows) - sum(len(one.rows) for one in models)
    drift_fields, drift_words = _drift(answers)
    if arguments.json:
        fields = {"set_aside": set_aside, "drift": drift_fields, "notes": files.notes}
        others = [_as_json(*pair) for pair in earlier]
        print(json.dumps(_as_json(answers, found) | fields | {"earlier": others}))
        return int(found.verdict is Verdict.BROKEN)

    lines = [verdict_in_words(found), *rates_in_words(found), *notes_in_words(answers, found)]
    if found.out_of_turn:
        lines.append(
            f"{counted(found.out_of_turn, 'more check')} will count once the gaps are filled."
        )
    if answers.is_recorded and answers.exported is not exports[-1]:
        lines.append(
            f"These answers are from {answers.exported.id}, which has since been replaced."
        )
    for one, its_audit in earlier:
        lines.append(f"The earlier model {one.exported.id}. {verdict_in_words(its_audit)}")
        lines += [f"  {line}" for line in rates_in_words(its_audit)]
    if set_aside:
        lines.append(f"Set aside {counted(set_aside, 'answer')} of other models.")
    print(*lines, *files.notes, drift_words, sep="\n")
    if found.verdict is Verdict.UNDECIDED and len(found.next):
        if found.next["has_digest"].all() and answers.exported.metadata["preprocessing"]:
            command = command_line("lastlayer", "review", arguments.model, *arguments.answers)
            print(f"To check them on a page, run: {command}")
        print("Check these next, in this order. Write each one's class in a column true_label:")
        for path, place in zip(found.next["path"], files.places(found.next), strict=True):
            print(f"  {path}  ({place})")
    return int(found.verdict is Verdict.BROKEN)


def _drift(answers: ModelAnswers) -> tuple[dict[str, Any] | None, str]:
    """The verdict for JSON, and in words."""
    if not answers.is_recorded:
        return None, "No drift verdict: the answers that this model was measured on are lost."
    if answers.order[["gate_score", "top_probability"]].isna().any(axis=None):
        return None, "No drift verdict: some gate_score or top_probability is not a number."
    cells = answers.order[_DRIFT_COLUMNS].itertuples(index=False, name=None)
    rows = (dict(zip(_DRIFT_COLUMNS, row, strict=True)) for row in cells)
    try:
        drift, _ = drift_of_rows(answers.exported.metadata, rows)
    except ServingError as error:
        return None, f"No drift verdict: {error}"
    return drift.to_json(), drift.in_words()


def _as_json(answers: ModelAnswers, found: Audit) -> dict[str, Any]:
    return vars(found.error) | {
        "model": answers.exported.id,
        "verdict": found.verdict,
        "max_missed": {name: vars(rate) for name, rate in found.missed.items()},
        "automatic": found.automatic,
        "out_of_turn": found.out_of_turn,
        "skipped": found.skipped,
        "unknown_labels": found.unknown_labels,
        "repeats": answers.repeats,
        "learnt": answers.learnt,
        "not_kept": answers.not_kept,
        "next": found.next["path"].tolist(),
    }
