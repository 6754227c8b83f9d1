"""The measuring step: from a fit to `Results`, one section a file.

A file's `section(fitted)` measures its figures and puts them into words, tables and plots. It
returns None when the study has no photos that call for it. To add one, list it below. A column that
needs a heading other than its name, or is not a share, also takes a line in results/columns.py.
"""

from collections.abc import Callable, Sequence
from dataclasses import asdict

from lastlayer.analysis.core.threads import spread

from ..fitted import Fitted
from ..privacy import public_recipe, public_skipped, without_home
from ..results import Results, Verdict
from ..results.document import Section
from ..threads import threaded
from . import (
    budgets,
    calibration,
    class_order,
    classes,
    copies,
    corrections,
    drift,
    gates,
    heads,
    learning_curve,
    mistakes,
    mixing,
    offsets,
    promises,
    roles,
    selective,
    served,
    sets,
    slices,
    sources,
    strays,
    suspects,
    sweep,
    targets,
    weak_classes,
    withheld,
)
from .commands import export_command, label_command
from .headline import card_rates, leading_rates, measure_headline
from .verdict import verdict_of

Builder = Callable[[Fitted], Section | None]

# The sections that can block shipping, the gravest first.
_DECIDING: tuple[Builder, ...] = (class_order.section, promises.section, budgets.section)
# Those that can add a note. An export measures these too.
_NOTING: tuple[Builder, ...] = (
    sources.section,
    offsets.section,
    weak_classes.section,
    strays.section,
    drift.section,
    selective.section,
    roles.section,
)
_DETAILS: tuple[Builder, ...] = (
    mistakes.section,
    targets.section,
    classes.section,
    suspects.section,
    corrections.section,
    gates.section,
    sweep.section,
    withheld.section,
    slices.section,
    learning_curve.section,
    mixing.section,
    calibration.section,
    sets.section,
    copies.section,
    heads.section,
)
# With one class there is no answer to get wrong, and the gate is the whole model.
_FOR_ONE_CLASS = {
    module.section
    for module in (promises, budgets, drift, roles, corrections, gates, sweep, copies)
}
# Built beside the rest. They share scores, and the sweep's serial work must not be left for last.
_SLOWEST: tuple[Builder, ...] = (sweep.section, gates.section)


def judge(fitted: Fitted) -> Verdict:
    """The verdict alone, which takes far less time than the fit."""
    return verdict_of(fitted, _build(fitted, _DECIDING))


def measure_study(fitted: Fitted, details: bool = False) -> Results:
    """The verdict, the notes and the headline. With `details`, all that the report shows."""
    study, headline = fitted.study, threaded(measure_headline, fitted)
    builders = [*(_DETAILS if details else ()), *_DECIDING, *_NOTING]
    if not details and not sources.has_large_gap(fitted):
        builders.remove(sources.section)  # its test is slow to import
    sections = _build(fitted, builders)
    photo_tables = {}
    if details:
        photo_tables["predictions"] = served.predictions(fitted)
        photo_tables["skipped"] = public_skipped(study.cache)
    return Results(
        title=study.settings.title or f"A classifier for {study.notes.home}",
        credit=study.settings.credit,
        sections=sections,
        verdict=verdict_of(fitted, sections),
        headline=headline,
        cards=card_rates(study, headline),
        leading=leading_rates(study, headline),
        promise=served.in_words(fitted),
        caveats=weak_classes.small_class_notes(fitted, fitted.data.n_classes)
        + roles.leak_notes(study),
        notices=[without_home(line) for line in (*study.notices, *heads.middle_notice(study))],
        temperatures=served.temperatures(fitted),
        served=served.thresholds(fitted),
        recipe=asdict(public_recipe(study.cache.provenance.recipe)),
        home=study.notes.home,
        seed=study.settings.seed,
        export_command=export_command(study, study.settings),
        label_command=label_command(study),
        photo_tables=photo_tables,
    )


def _build(fitted: Fitted, builders: Sequence[Builder]) -> list[Section]:
    if len(fitted.split.classes) == 1:
        builders = [build for build in builders if build in _FOR_ONE_CLASS]

    def build_each(lane: Sequence[Builder]) -> dict[Builder, Section | None]:
        return {build: build(fitted) for build in lane}

    # Two lanes, so that each fills the cores while the other is in a serial stretch.
    slow = [build for build in _SLOWEST if build in builders]
    first, second = threaded(spread, build_each, [slow, [b for b in builders if b not in slow]])
    return [section for build in builders if (section := (first | second)[build])]
