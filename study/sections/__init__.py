"""The report's sections, one file each.

A file's `section(fitted)` measures its figures and puts them into words, tables and plots. It
returns None when the study has no photos that call for it. To add one, list it below.
"""

from ..fitted import Fitted
from ..threads import second_lane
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
    suspects,
    sweep,
    targets,
    withheld,
)
from .document import Section

# The sections that can warn against shipping, the gravest first. An export runs these too.
CHECKS = (
    promises.section,
    budgets.section,
    class_order.section,
    sources.section,
    offsets.section,
    drift.section,
    selective.section,
    roles.section,
)
DETAILS = (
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
_SLOWEST = (gates.section, sweep.section)


def build_sections(fitted: Fitted) -> list[Section]:
    """In the page's order: the checks that warn, the details, and the checks that passed."""
    with second_lane() as lane:
        started = {build: lane.submit(build, fitted) for build in _SLOWEST}
        built = {build: build(fitted) for build in (*DETAILS, *CHECKS) if build not in started}
        built |= {build: future.result() for build, future in started.items()}
    sections = [section for build in (*DETAILS, *CHECKS) if (section := built[build])]
    return sorted(sections, key=lambda section: not section.warnings)


def find_warnings(fitted: Fitted) -> list[str]:
    """The report's warnings, the gravest first, without the rest of the report."""
    return [text for build in CHECKS if (section := build(fitted)) for text in section.warnings]
