"""Which last layer is served and why: the backbone's own, or a probe."""

from typing import cast

import numpy as np

from lastlayer.analysis.calibration_rows import fit_calibrations
from lastlayer.analysis.combined_head import CombinedHead
from lastlayer.analysis.head_fitting import Head, HeadKind
from lastlayer.analysis.held_out import Outcomes, Predictions, predict
from lastlayer.analysis.probe_tuning import TunedProbe
from lastlayer.analysis.significance import paired_tests

from ..fitted import Fitted
from ..rows.split import Role
from .commands import backbone_commands
from .document import NextStep, Row, Section, Table
from .subsets import labelled_subsets
from .words import marked, percent, term, verdict_word

_FEW_PHOTOS = 30
HEAD_NAMES = {HeadKind.OWN: "backbone's own", HeadKind.PROBE: "probe", HeadKind.COMBINED: "both"}
HEAD_TITLES = {
    HeadKind.OWN: "the backbone's own last layer",
    HeadKind.PROBE: "a new last layer trained on your photos (a probe)",
    HeadKind.COMBINED: "the backbone's own last layer plus one trained on your photos",
}


def section(fitted: Fitted) -> Section:
    split, masks, served = fitted.split, labelled_subsets(fitted.study), fitted.head.kind
    answers = {kind: answers_of(fitted, kind) for kind in fitted.heads}
    accuracies: list[Row] = [
        {
            "head": marked(kind, HEAD_NAMES[kind], kind == served),
            "rows": term(subset),
            "top_1": split.rate(one.correct, mask),
            "top_5": split.rate(one.rank < 5, mask) if len(split.classes) > 5 else None,
        }
        for kind, one in answers.items()
        for subset, mask in masks.items()
    ]
    tests: list[Row] = []
    if HeadKind.OWN in answers and HeadKind.PROBE in answers:
        own, probe = answers[HeadKind.OWN].correct, answers[HeadKind.PROBE].correct
        paired = paired_tests([(own[m], probe[m], split.groups[m]) for m in masks.values()])
        tests = [
            {
                "rows": term(subset),
                "only_own_right": test.rows_won,
                "only_probe_right": test.rows_lost,
                "p_value": test.p_value,
                "holm_p_value": test.holm_p_value,
                "better": verdict_word(test, "own", "probe"),
            }
            for subset, test in zip(masks, paired, strict=True)
        ]
    notes = []
    if head := fitted.heads.get(HeadKind.PROBE):
        how = (
            "follows the number of photos"
            if head.data.is_large
            else "was chosen on held-out photos, if any"
        )
        notes.append(f"The probe's weight penalty, {tuned_probe(head).penalty:.2g}, {how}.")
        if views := sum(len(view.rows) for view in head.data.augmentations):
            notes.append(f"It also learnt from {views:,} altered views of them.")
    headings = {"top_1": "Right", "top_5": "Among its first five"}
    return Section(
        "heads",
        "Which last layer",
        f"It uses {HEAD_TITLES[served]}, because {_why_this_head(fitted)}.",
        tables=[
            Table("heads", "Accuracy of each", accuracies, headings=headings, unfolded=True),
            Table("head_tests", "The backbone's own layer against the probe", tests),
        ],
        notes=notes,
        next_steps=_try_another_backbone(fitted),
    )


def answers_of(fitted: Fitted, kind: HeadKind) -> Predictions | Outcomes:
    """Held out, by any of the heads."""
    if kind == fitted.head.kind:
        return fitted.held_out
    head = fitted.heads[kind]
    return fitted.study.memo(predict, head, fit_calibrations(head, None), head.data.all_rows)


def tuned_probe(head: Head) -> TunedProbe:
    return cast(TunedProbe, head.fits.final_fit)


def _why_this_head(fitted: Fitted) -> str:
    if fitted.study.settings.head != "auto":
        return "the study file asks for it"
    if HeadKind.PROBE not in fitted.heads:
        return "there are no training photos"
    if fitted.head.kind == HeadKind.OWN:
        return "training on your photos did not do clearly better on the validation photos"
    if isinstance(head := fitted.head.fits.final_fit, CombinedHead):
        return f"that did best on held-out photos, with the own layer counting {head.own_share:.0%}"
    if fitted.data.own_head:
        return "the backbone's own layer added nothing on held-out photos"
    return fitted.study.own_outputs[1] or "the imported logits are not linear in the features"


def _try_another_backbone(fitted: Fitted) -> list[NextStep]:
    """Not for a backbone's own head: a network trained on these very classes is hard to beat."""
    recipe, wrong = fitted.study.cache.provenance.recipe, ~fitted.held_out.correct
    wrong = wrong[fitted.split.has(Role.TEST)]
    if fitted.head.kind == HeadKind.OWN or not recipe.from_photos or not wrong.any():
        return []
    outputs = fitted.study.cache.outputs
    other, why = "dinov2", f"With yours, {percent(wrong.mean())} of the answers are wrong."
    if "dinov2" in recipe.model or np.median(fitted.data.class_counts) < _FEW_PHOTOS:
        other = "siglip2"
        why += " With few photos siglip2 helps, as it reads the class names, at thrice the cost."
    if outputs and outputs.zero_shot and other == "siglip2":
        return []
    reason = (
        f"The backbone is the network that reads the photos. {why} Extract the photos again with "
        f"--model {other}, and compare the two."
    )
    return [NextStep("Try another backbone.", reason, backbone_commands(fitted.study, other))]
