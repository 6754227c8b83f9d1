"""Which last layer is served and why: the backbone's own, or a probe."""

from lastlayer.analysis.significance import Verdict, paired_tests

from ..fit.fitted import Fitted
from ..fit.heads import HeadKind
from ..fit.probes import is_large
from ..rows.design import Role
from .commands import backbone_commands
from .document import NextStep, Row, Section, Table
from .subsets import labelled_subsets
from .words import marked, percent, term, verdict_word

HEAD_NAMES = {HeadKind.OWN: "backbone's own", HeadKind.PROBE: "probe"}
HEAD_TITLES = {
    HeadKind.OWN: "the backbone's own last layer",
    HeadKind.PROBE: "a new last layer trained on your photos (a probe)",
}


def section(fitted: Fitted) -> Section:
    design, masks, served = fitted.design, labelled_subsets(fitted.study), fitted.head.kind
    accuracies: list[Row] = [
        {
            "head": marked(kind, HEAD_NAMES[kind], kind == served),
            "rows": term(subset),
            "top_1": design.rate(answers.correct, mask),
            "top_5": design.rate(answers.rank < 5, mask) if len(design.classes) > 5 else None,
        }
        for kind, answers in fitted.guesses.items()
        for subset, mask in masks.items()
    ]
    tests: list[Row] = []
    if len(fitted.guesses) > 1:
        own, probe = (fitted.guesses[kind].correct for kind in HeadKind)
        paired = paired_tests([(own[m], probe[m], design.units[m]) for m in masks.values()])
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
    if fitted.probe:
        how = (
            "follows the number of photos" if is_large(design) else "was chosen on held-out photos"
        )
        notes.append(f"The probe's weight penalty, {fitted.probe.penalty:.2g}, {how}.")
        if views := sum(len(view.rows) for view in fitted.study.examples.views):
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


def _why_this_head(fitted: Fitted) -> str:
    if fitted.study.settings.head != "auto":
        return "the study file asks for it"
    if (test := fitted.head_test) is None:
        return fitted.study.why_not_own_head if fitted.probe else "there are no training photos"
    finding = {
        Verdict.ABOVE: "it beats the backbone's own",
        Verdict.TIE: "a new one trained on your photos (a probe) is not clearly better",
        Verdict.BELOW: "it beats a new one trained on your photos (a probe)",
    }[test.verdict]
    return (
        f"{finding}: of the validation photos, only the probe gets {test.rows_won:,} right, and "
        f"only the backbone's own layer {test.rows_lost:,} (p = {test.p_value:.2g})"
    )


def _try_another_backbone(fitted: Fitted) -> list[NextStep]:
    """Not for a backbone's own head: a network trained on these very classes is hard to beat."""
    recipe, wrong = fitted.study.cache.provenance.recipe, ~fitted.judged.correct
    wrong = wrong[fitted.design.has(Role.TEST)]
    if fitted.head.kind == HeadKind.OWN or not recipe.from_photos or not wrong.any():
        return []
    other = "siglip" if "dinov2" in recipe.model else "dinov2"
    reason = (
        "The backbone is the network that reads the photos. With this one "
        f"{percent(wrong.mean())} of the answers are wrong; these commands measure {other}."
    )
    return [NextStep("Try another backbone.", reason, backbone_commands(fitted.study, other))]
