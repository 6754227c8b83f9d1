"""The held-out answers against which drift is measured, in the report and in an export."""

import numpy as np

from lastlayer.analysis.core.arrays import Ints
from lastlayer.analysis.policy.held_out import Outcomes
from lastlayer.serve_min.drift import Readings, Reference

from .rows.split import Role, Split

_REFERENCE_ROWS = 2000


def drift_reference(held_out: Outcomes, rows: Ints) -> Reference:
    """What an export stores: the answers to the first of `rows`, which are in random order."""
    sizes = np.bincount(held_out.groups[rows])
    group_size, rows = float(sizes @ sizes / len(rows)), rows[:_REFERENCE_ROWS]
    reference = Reference(readings(held_out, rows), held_out.groups[rows], group_size)
    return Reference.from_json(reference.to_json())  # rounded as the export's is


def reference_rows(split: Split) -> Ints:
    """Not stratified: a rare class that was rounded up would look like a change of mix."""
    learnt_from = split.has(Role.SHIFTED) & (split.train_labels >= 0)
    rows = np.flatnonzero(split.has(Role.VALIDATION, Role.TEST) | learnt_from)
    return rows[np.argsort(split.keys[rows])]


def readings(answers: Outcomes, rows: Ints) -> Readings:
    return Readings(**{name: getattr(answers, name)[rows] for name in Readings.__annotations__})
