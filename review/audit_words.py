"""An audit in sentences, for the terminal and for the page."""

from collections.abc import Iterator

from lastlayer.study.results.words import asked_percent, counted

from .audit import Audit, ModelAnswers, Rate, Verdict


def verdict_in_words(found: Audit) -> str:
    """Names the promises that decide the verdict."""
    if not found.promises:
        return (
            "Undecided: this model was exported without a max_error, so it has no target to keep."
        )
    subjects = [(found.error, "automatic answers are wrong")]
    subjects += [(rate, f"{name} photos are missed") for name, rate in found.missed.items()]
    targets = [
        f"at most {asked_percent(rate.target)} of {subject}"
        for rate, subject in subjects
        if rate.target is not None and rate.verdict is found.verdict
    ]
    return f"{found.verdict.capitalize()}: the target is that {', and '.join(targets)}."


def range_in_words(low: float, high: float) -> str:
    return f"{low:.1%}" if low == high else f"{low:.1%} to {high:.1%}"


def rates_in_words(found: Audit) -> Iterator[str]:
    error = found.error
    yield (
        f"Of {counted(found.automatic, 'automatic answer')}, {counted(error.checked, 'is', 'are')} "
        f"checked in order and {error.wrong:,} of those wrong. "
        f"{_bounds_in_words('The error', error)}"
    )
    for name, rate in found.missed.items():
        yield (
            f"Of {counted(rate.checked, 'photo')} checked in order as {name}, {rate.wrong:,} got "
            f"another class automatically. {_bounds_in_words('The share missed', rate)}"
        )


def _bounds_in_words(subject: str, rate: Rate) -> str:
    return (
        f"{subject} is {range_in_words(rate.low, rate.high)} on these photos, and "
        f"{range_in_words(*rate.future)} on more like them."
    )


def notes_in_words(answers: ModelAnswers, found: Audit) -> Iterator[str]:
    if not answers.is_recorded:
        yield (
            f"The folder has no record of {answers.exported.id}, which gave these answers, so the "
            "targets are those of the model that it holds now."
        )
    if answers.repeats:
        yield f"A photo counts once: left out {counted(answers.repeats, 'repeated answer')}."
    if answers.learnt:
        yield f"Left out {counted(answers.learnt, 'photo')} that the model has learnt from."
    if answers.not_kept:
        yield f"Left out {counted(answers.not_kept, 'upload')} that the server did not keep."
    if found.skipped:
        yield f"The bounds allow for {counted(found.skipped, 'answer')} that nobody could check."
    if found.unknown_labels:
        yield f"Counted as wrong, as they are not classes: {', '.join(found.unknown_labels[:10])}."
    if found.verdict is Verdict.UNDECIDED and found.next.empty:
        yield "No automatic answer is left to check."
