"""The sections on error targets and on classes that the model lacks."""

from lastlayer.analysis.risk_control import FAILURE_CHANCE

from ..measure.figures import Figures
from .document import Row, Section, Table
from .summary import target_warnings, what_a_target_needs
from .words import briefly, cells, in_words, named, percent

_SHOWN_TARGET = 0.05


def targets_section(figures: Figures) -> Section:
    title, asked = "Answer or review", figures.fitted.study.settings.confidence.max_error
    if not figures.error_targets:
        return Section("targets", title, "This needs held-out photos to set and to test a cut-off.")
    rows = [
        cells(one, needs=None)
        if one.cutoff is not None
        else cells(one, "automatic_share", "outside_automatic")
        | {"needs": what_a_target_needs(one.more_photos)}
        for one in figures.error_targets
    ]
    one = next(one for one in figures.error_targets if one.max_error == (asked or _SHOWN_TARGET))
    sentence = (
        f"At most {percent(one.max_error)} wrong takes {what_a_target_needs(one.more_photos)}."
    )
    if one.cutoff is not None:
        sentence = (
            f"For at most {percent(one.max_error)} wrong, answers under {percent(one.cutoff)} "
            f"confidence go to a person. {briefly(one.automatic_share)} of {named(one.rows)} "
            f"photos are then answered automatically, {briefly(one.automatic_error)} of them "
            "wrongly."
        )
    notes = [
        f"Each cut-off keeps its target with {percent(1 - FAILURE_CHANCE, 0)} confidence on new "
        "photos of the known classes that are like these. Photos of anything else count as "
        "neither right nor wrong."
    ]
    if asked is None:
        notes.append(
            "To serve one, give --max-error to report and export. Until then nothing is reviewed."
        )
    table = Table("error_targets", "Cut-offs for each target", rows)
    return Section("targets", title, sentence, [], [table], notes, target_warnings(figures.fitted))


def withheld_section(figures: Figures) -> Section:
    title, withheld = "Classes that it lacks", figures.withheld
    if withheld is None:
        measured = figures.headline["outside_accepted"] is not None
        return Section(
            "withheld",
            title,
            "The outside photos measure this directly."
            if measured
            else "This needs a gate and three classes with enough photos, or else outside photos.",
        )
    asked = figures.fitted.study.settings.confidence.max_error
    rows: list[Row] = [{"max_error": None, "answered_automatically": withheld.accepted}]
    rows += [{"max_error": k, "answered_automatically": v} for k, v in withheld.automatic.items()]
    sentence = (
        f"Expect the gate to accept {in_words(withheld.accepted)} of photos of a similar class "
        "that the model lacks, and "
        f"{briefly(withheld.automatic[asked] if asked else withheld.accepted)} to be answered "
        "automatically, all of those wrongly."
    )
    note = (
        f"The model was fitted again without a third of the {withheld.classes} classes, each "
        "third in turn, and shown their photos. Unrelated pictures are far easier to refuse."
    )
    table = Table("withheld_classes", "Photos of a withheld class, without and with a target", rows)
    return Section("withheld", title, sentence, [], [table], [note], printed=[sentence])
