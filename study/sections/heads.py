"""Which last layer is served and why: the backbone's own, or a probe."""

from typing import cast

import numpy as np

from lastlayer.analysis.calibration.fitting import fit_calibrations
from lastlayer.analysis.heads.combined import CombinedHead
from lastlayer.analysis.heads.fitting import Head, HeadKind
from lastlayer.analysis.heads.probe_tuning import TunedProbe
from lastlayer.analysis.policy.held_out import Outcomes, Predictions, predict
from lastlayer.analysis.statistics.significance import paired_tests
from lastlayer.cache import EXAMPLE_STUDY

from ..fitted import Fitted
from ..results.document import Section
from ..results.words import marked, paired_cells, percent
from ..rows.split import Role
from ..rows.study import Study
from .commands import backbone_commands
from .subsets import Subsets

_FEW_PHOTOS = 30
_MANY_PHOTOS, _MEASURED_MODEL = 10_000, "convnext_tiny.in12k_ft_in1k"
HEAD_NAMES = {HeadKind.OWN: "backbone's own", HeadKind.PROBE: "probe", HeadKind.COMBINED: "both"}
HEAD_TITLES = {
    HeadKind.OWN: "the backbone's own last layer",
    HeadKind.PROBE: "a new last layer trained on your photos (a probe)",
    HeadKind.COMBINED: "the backbone's own last layer plus one trained on your photos",
}


def section(fitted: Fitted) -> Section:
    subsets, served = Subsets(fitted.study).labelled, fitted.head.kind
    out = Section("heads", "Which last layer")
    out.say(f"It uses {HEAD_TITLES[served]}, because {_why_this_head(fitted)}.")
    answers = {kind: answers_of(fitted, kind) for kind in fitted.heads}
    table = out.add_table("heads", "Accuracy of each", unfolded=True)
    for kind, one in answers.items():
        head = marked(kind, HEAD_NAMES[kind], kind == served)
        for subset in subsets:
            top_5 = subset.rate(one.rank < 5) if len(fitted.split.classes) > 5 else None
            table.add(head=head, rows=subset, top_1=subset.rate(one.correct), top_5=top_5)
    if HeadKind.OWN in answers and HeadKind.PROBE in answers:
        own, probe = answers[HeadKind.OWN].correct, answers[HeadKind.PROBE].correct
        tests = paired_tests([(own[one.rows], probe[one.rows], one.groups) for one in subsets])
        table = out.add_table("head_tests", "The backbone's own layer against the probe")
        for subset, test in zip(subsets, tests, strict=True):
            table.add(
                rows=subset,
                only_own_right=test.rows_won,
                only_probe_right=test.rows_lost,
                p_value=test.p_value,
                holm_p_value=test.holm_p_value,
                better=paired_cells(test, "own", "probe")["verdict"],
            )
    if trained := fitted.heads.get(HeadKind.PROBE):
        how = "was chosen on held-out photos" if fitted.calibrated else "is the default"
        if trained.data.is_large:
            how = "follows the number of photos"
        out.small_print.append(
            f"The probe's weight penalty, {tuned_probe(trained).penalty:.2g}, {how}."
        )
        if trained.data.n_middle:
            share = tuned_probe(trained).middle_share
            out.small_print.append(f"The version that reads the middle layers counts {share:.0%}.")
        if views := sum(len(view.rows) for view in trained.data.augmentations):
            out.small_print.append(f"It also learnt from {views:,} altered views of them.")
    _advise_another_backbone(out, fitted)
    _advise_smaller_input(out, fitted)
    return out


def has_few_photos(study: Study) -> bool:
    return bool(np.median(study.data.class_counts) < _FEW_PHOTOS)


def middle_notice(study: Study) -> list[str]:
    """The bundled example is not the user's to extract again."""
    notice = study.cache.middle_notice
    return [notice] if notice and study.path != EXAMPLE_STUDY else []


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


def _advise_another_backbone(out: Section, fitted: Fitted) -> None:
    """Not for a backbone's own head: a network trained on these very classes is hard to beat."""
    recipe, wrong = fitted.study.cache.provenance.recipe, ~fitted.held_out.correct
    wrong = wrong[fitted.split.has(Role.TEST)]
    if fitted.head.kind == HeadKind.OWN or not recipe.from_photos or not wrong.any():
        return
    outputs = fitted.study.cache.outputs
    other, why = "dinov2", f"With yours, {percent(wrong.mean())} of the answers are wrong."
    if "dinov2" in recipe.model or has_few_photos(fitted.study):
        other = "siglip2"
        why += " With few photos siglip2 helps, as it reads the class names, at thrice the cost."
    if outputs and outputs.zero_shot and other == "siglip2":
        return
    reason = (
        f"The backbone is the network that reads the photos. {why} Extract the photos again with "
        f"--model {other}, and compare the two."
    )
    commands = backbone_commands(fitted.study, f"{other}.h5", "--model", other)
    out.advise("Try another backbone.", reason, *commands)


def _advise_smaller_input(out: Section, fitted: Fitted) -> None:
    """Only where benchmarks/faster_backbones.py has measured it: a probe on the default."""
    cache = fitted.study.cache
    recipe = cache.provenance.recipe
    is_slow = cache.provenance.device == "cpu" and len(cache.rows) >= _MANY_PHOTOS
    is_default = recipe.model == _MEASURED_MODEL and not (recipe.trained_with or recipe.view)
    if is_slow and is_default and fitted.head.kind != HeadKind.OWN:
        reason = (
            "With --trained-with size=144 it extracts and answers about twice as fast. On our test "
            "sets that cost about a point of accuracy."
        )
        commands = backbone_commands(fitted.study, "size144.h5", "--trained-with", "size=144")
        out.advise("If speed matters, read the photos smaller.", reason, *commands)
