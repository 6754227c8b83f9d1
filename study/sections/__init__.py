"""The report's sections, one file each.

A file's `section(fitted)` measures its figures and puts them into words, tables and plots. It
returns None when the study has no photos that call for it. To add one, list it below. A column that
needs a heading other than its name, or is not a share, also takes a line in columns.py.
"""

from collections import ChainMap
from collections.abc import Callable, Sequence

from lastlayer.analysis.core.threads import spread

from ..fitted import Fitted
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
from .document import Section

Builder = Callable[[Fitted], Section | None]

# The sections that can warn against shipping, the gravest first. An export runs these too.
CHECKS: tuple[Builder, ...] = (
    promises.section,
    budgets.section,
    class_order.section,
    weak_classes.section,
    strays.section,
    sources.section,
    offsets.section,
    drift.section,
    selective.section,
    roles.section,
)
DETAILS: tuple[Builder, ...] = (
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


def _that_apply(builders: Sequence[Builder], fitted: Fitted) -> list[Builder]:
    return [one for one in builders if len(fitted.split.classes) > 1 or one in _FOR_ONE_CLASS]


def build_sections(fitted: Fitted) -> list[Section]:
    """In the page's order: the checks that warn, the details, and the checks that passed."""
    builders = _that_apply((*DETAILS, *CHECKS), fitted)

    def build_each(lane: Sequence[Builder]) -> dict[Builder, Section | None]:
        return {build: build(fitted) for build in lane}

    # Two lanes, so that each fills the cores while the other is in a serial stretch.
    lanes = _SLOWEST, [build for build in builders if build not in _SLOWEST]
    built = dict(ChainMap(*threaded(spread, build_each, lanes)))
    sections = [section for build in builders if (section := built[build])]
    return sorted(sections, key=lambda section: not section.warnings)


def find_warnings(fitted: Fitted) -> list[str]:
    """The report's warnings, the gravest first, without the rest of the report."""
    sections = [build(fitted) for build in _that_apply(CHECKS, fitted)]
    return [text for section in sections if section for text in section.warnings]
