"""Where labelling stands: the report's own verdict and figures."""

from lastlayer.study import measure_headline
from lastlayer.study.results.words import value_and_range
from lastlayer.study.sections.steps import learn_from
from lastlayer.study.shell import command_line

from .choosing import worth_another_look
from .queue import Figure, Status
from .snapshot import Snapshot

_NEARLY_ALL = 0.9
_FIGURES = {
    "Accuracy": "test_accuracy",
    "Automatic": "automatic_share",
    "Accuracy on later photos": "shifted_accuracy",
    "Automatic on later photos": "shifted_automatic_share",
}


def study_status(now: Snapshot, photos_to_come: int) -> Status:
    study, fitted = now.study, now.fitted
    has_label = study.split.corrected_labels >= 0
    has_label[[row for row, one in study.notes.standings.items() if one.label]] = True
    left = photos_to_come + int((study.notes.pile & ~has_label & ~study.hidden).sum())
    figures = [Figure("Labelled", f"{has_label.sum():,}", f"{left:,} left")]
    notes = [*study.notices, *_idle_sources(now)]
    if fitted is None or now.verdict is None:
        notes += [f"No model yet: {now.problem}"] if now.problem else []
        return Status("Not yet: label some photos first.", False, figures, notes, "")

    headline, verdict = measure_headline(fitted), now.verdict
    automatic = headline["automatic_share"]
    for title, name in _FIGURES.items():
        figures += [Figure(title, *value_and_range(rate))] if (rate := headline[name]) else []
    if not verdict.ship:
        return Status(
            f"{verdict.answer} {verdict.reason}", False, figures, [verdict.step, *notes], ""
        )
    looks_due = len(worth_another_look(now, has_new_photos=left > 0))
    if looks_due:
        advice = "Go on a little: some labels are due for a second look."
    elif left and automatic and automatic.value < _NEARLY_ALL and not now.proof_is_cheap:
        advice = "More labels will let it answer more by itself."
    else:
        advice = "You can stop labelling."
    export = command_line("lastlayer", "export", study.path or "STUDY", "--out", "model")
    return Status(f"It can ship. {advice}", not looks_due, figures, notes, export)


def _idle_sources(now: Snapshot) -> list[str]:
    sources = now.study.cache.rows["source"][now.study.notes.pile]
    if not (step := learn_from(now.study, sources.unique())):
        return []
    return [f"Labels on some sources measure the model, but do not train it. {step.text}"]
