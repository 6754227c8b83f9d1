"""The sections on error targets and on classes that the model lacks."""

from lastlayer.analysis.risk_control import FAILURE_CHANCE

from ..measure.figures import Figures
from ..measure.promises import ErrorTarget
from .document import Row, Section, Table
from .problems import what_a_target_needs
from .sliders import target_slider
from .summary import review_rule
from .words import asked_percent, briefly, cells, in_words, percent, photos_of

_SHOWN_TARGET = 0.05


def _target_row(one: ErrorTarget) -> Row:
    if one.cutoff is not None:
        return cells(one) | {"needs": None}
    needs = None if one.more_photos else what_a_target_needs(None)
    return cells(one, automatic_share=None, outside_automatic=None) | {"needs": needs}


def _target_in_words(one: ErrorTarget) -> str:
    target = f"At most {asked_percent(one.max_error)} wrong"
    if one.cutoff is None:
        return f"{target} would take {what_a_target_needs(one.more_photos)}."
    return (
        f"{target} can be promised. {review_rule(one.cutoff)}, and "
        f"{briefly(one.automatic_share)} of {photos_of(one.rows)} are answered automatically, "
        f"{briefly(one.automatic_error)} of them wrongly."
    )


def targets_section(figures: Figures) -> Section:
    title, study = "Answer, or pass to a person", figures.fitted.study
    if not figures.error_targets:
        return Section("targets", title, "This needs held-out photos to set and to test a cut-off.")
    shown = study.settings.confidence.max_error or _SHOWN_TARGET
    one = next(one for one in figures.error_targets if one.max_error == shown)
    table = Table(
        "error_targets",
        "The cut-off for each target",
        [*map(_target_row, figures.error_targets)],
        headings={
            "cutoff": "Least confidence",
            "automatic_share": "Answered automatically",
            "automatic_error": "Wrong among those",
            "outside_automatic": "Outside photos answered",
            "more_photos": "More labelled photos needed",
        },
    )
    note = (
        f"Each cut-off is {percent(1 - FAILURE_CHANCE, 0)} sure to keep its target on new photos "
        "of the known classes that are like these. Photos of anything else count as neither right "
        "nor wrong."
    )
    sliding = figures.fitted.gate and figures.headline["test_accuracy"]
    return Section(
        "targets",
        title,
        f"An error target sends the least sure answers to a person. {_target_in_words(one)}",
        slider=target_slider(study, figures.target_stops) if sliding else None,
        tables=[table],
        notes=[note],
    )


def withheld_section(figures: Figures) -> Section:
    title, withheld = "Classes that it lacks", figures.withheld
    if withheld is None:
        reason = "This needs three classes with enough photos, or else outside photos."
        if figures.headline["outside_accepted"] is not None:
            reason = "The outside photos measure this directly."
        return Section("withheld", title, reason)
    asked = figures.fitted.study.settings.confidence.max_error
    rows: list[Row] = [
        {"max_error": target, "answered_automatically": rate}
        for target, rate in [(None, withheld.accepted), *withheld.automatic.items()]
    ]
    sentence = (
        f"Expect it to accept {in_words(withheld.accepted)} of photos of a similar class that it "
        f"lacks, and to answer {briefly(withheld.automatic[asked] if asked else withheld.accepted)}"
        " automatically, all of those wrongly."
    )
    note = (
        f"The model was fitted again without a third of the {withheld.classes} classes, each "
        "third in turn, and shown their photos. Unrelated pictures are far easier to refuse."
    )
    table = Table("withheld_classes", "Photos of a withheld class, without and with a target", rows)
    return Section("withheld", title, sentence, tables=[table], notes=[note], printed=[sentence])
