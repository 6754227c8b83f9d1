"""The sections on how the photos were used and which last layer was chosen."""

from lastlayer.analysis.significance import Verdict

from ..fit.fitted import Fitted
from ..fit.heads import HeadKind
from ..fit.probes import is_large
from ..measure.accuracy import role_counts
from ..measure.figures import Figures
from .document import Row, Section, Table
from .publishing import public_recipe
from .summary import HEAD_TITLES, ROLE_MEANINGS, role_notes
from .words import ABOUT_P_VALUES, P_VALUES, cells, counted, marked, term, verdict_word

HEAD_NAMES = {HeadKind.OWN: "backbone's own", HeadKind.PROBE: "probe"}


def rows_section(figures: Figures) -> Section:
    study = figures.fitted.study
    cache, notes = study.cache, role_notes(study)
    sentence = (
        f"The backbone ({public_recipe(cache.provenance.recipe).model}) turned each of "
        f"{counted(len(cache.rows))} into {cache.features.shape[1]:,} numbers. The "
        f"{len(study.design.classes):,} classes are those of {study.decisions.home}."
    )
    if len(cache.skipped):
        absent = int((cache.skipped["reason"] == "absent").sum())
        notes.append(
            f"Listed but not in the cache: {absent:,} absent and {len(cache.skipped) - absent:,} "
            "unreadable photos, named in tables/skipped.csv."
        )
    rows = [
        cells(one, role=one.role.word) | {"meaning": ROLE_MEANINGS[one.role]}
        for one in role_counts(study)
    ]
    table = Table("roles", "What each photo is for", rows)
    return Section("rows", "How the photos were used", sentence, tables=[table], notes=notes)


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


def heads_section(figures: Figures) -> Section:
    fitted, served = figures.fitted, figures.fitted.head.kind
    heads = [
        cells(one, head=marked(one.head, HEAD_NAMES[one.head], one.head == served))
        for one in figures.heads
    ]
    tests: list[Row] = [
        {
            "rows": term(where),
            "only_own_right": test.rows_won,
            "only_probe_right": test.rows_lost,
            "p_value": test.p_value,
            "holm_p_value": test.holm_p_value,
            "better": verdict_word(test, "own", "probe"),
        }
        for where, test in figures.head_tests.items()
    ]
    headings = {"top_1": "Right", "top_5": "Among its first five"}
    caption = "The backbone's own layer against the probe"
    return Section(
        "heads",
        "Which last layer",
        f"It uses {HEAD_TITLES[served]}, because {_why_this_head(fitted)}.",
        tables=[
            Table("heads", "Accuracy of each", heads, headings=headings),
            Table("head_tests", caption, tests, plain=P_VALUES, folded=True, about=ABOUT_P_VALUES),
        ],
        notes=_probe_notes(fitted),
    )


def _probe_notes(fitted: Fitted) -> list[str]:
    if fitted.probe is None:
        return []
    how = (
        "follows the number of photos"
        if is_large(fitted.design)
        else "was chosen on held-out photos"
    )
    notes = [f"The probe's weight penalty, {fitted.probe.penalty:.2g}, {how}."]
    if views := sum(len(view.rows) for view in fitted.study.examples.views):
        notes.append(f"It also learnt from {views:,} altered views of them.")
    return notes
