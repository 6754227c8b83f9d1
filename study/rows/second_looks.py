"""Which labels are worth asking for again."""

import numpy as np

from lastlayer.analysis.core.arrays import Floats, Ints

from .split import Role
from .study import Study

_SURE = 0.5  # a held-out answer above this confidence puts a label in doubt


def due_for_another_look(study: Study, predicted: Ints, confidence: Floats) -> Ints:
    """Photos whose two looks differ, then those whose label a held-out answer surely contradicts.

    predicted, confidence: row for row, from fits that did not see the row.
    """
    labels = study.split.labels
    doubt = np.where((labels >= 0) & (predicted != labels), confidence, 0.0)
    for row, one in study.notes.standings.items():
        if one.is_settled or one.is_given_up:
            doubt[row] = 0
        elif one.is_disputed:
            doubt[row] = np.inf
    rows = np.flatnonzero((doubt > _SURE) & ~study.hidden & ~study.split.has(Role.IGNORED))
    return rows[np.argsort(-doubt[rows], kind="stable")]
