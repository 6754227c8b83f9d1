"""Accuracy, calibration and acceptance by the values of the columns that `slices` names."""

import numpy as np
import pandas as pd

from lastlayer.analysis.arrays import Mask
from lastlayer.analysis.calibration import calibration_error
from lastlayer.cache.errors import InputError

from ..fitted import Fitted
from ..rows.split import Role
from .document import Row, Section, Table
from .subsets import binned
from .words import percent, photos_of, term

_MAX_VALUES = 200
_ROLES = (Role.TEST, Role.SHIFTED, Role.OUTSIDE, Role.UNSEEN, Role.UNLABELLED)


def section(fitted: Fitted) -> Section | None:
    settings, split, held_out = fitted.study.settings, fitted.split, fitted.held_out
    if not settings.slices:
        return None
    rows: list[Row] = []
    accuracies = []
    for column in settings.slices:
        for value, inside in _slices(fitted.study.cache.rows[column]).items():
            for role in _ROLES:
                if not (mask := inside & split.has(role)).any():
                    continue
                known = mask & (split.labels >= 0)
                answers = held_out.confidence[known], held_out.correct[known]
                if accuracy := split.rate(held_out.correct, known):
                    accuracies.append(
                        (accuracy.value, f"{photos_of(role)} whose {column} is {value}")
                    )
                rows.append(
                    {
                        "column": column,
                        "value": value,
                        "rows": term(role),
                        "accuracy": accuracy,
                        "ece": calibration_error(
                            *answers, settings.confidence.bins, split.groups[known]
                        ),
                        "accepted": split.rate(held_out.accepted, mask) if fitted.source else None,
                    }
                )
    sentence = "No slice has labelled photos."
    if accuracies:
        (low, worst), (high, best) = min(accuracies), max(accuracies)
        sentence = f"Accuracy runs from {percent(low)} on {worst} to {percent(high)} on {best}."
    table = Table("slices", "Slice by slice", rows, unfolded=True)
    return Section("slices", "Slices", sentence, tables=[table])


def _slices(values: pd.Series) -> dict[str, Mask]:
    """One slice for each value, or for each quarter of a column with many numbers."""
    empty = (values.isna() | (values == "")).to_numpy()
    distinct = sorted(values[~empty].unique().tolist())
    if len(distinct) > 12 and values.name != "label":
        numbers = pd.to_numeric(values, errors="coerce").to_numpy(float)
        if np.isfinite(numbers[~empty]).all():
            edges = np.unique(np.nanquantile(numbers, np.linspace(0, 1, 5))).tolist()
            quarters = binned(numbers, edges).items()
            # Large numbers, such as dates, need more digits to be told apart.
            digits = next(
                n for n in range(4, 18) if len({f"{e:.{n}g}" for e in edges}) == len(edges)
            )
            named = {
                f"{low:.{digits}g} to {high:.{digits}g}": mask for (low, high), mask in quarters
            }
            return named | {"(empty)": empty}
    if len(distinct) > _MAX_VALUES:
        raise InputError(
            f"the column {values.name!r} has {len(distinct):,} values, above the limit of "
            f"{_MAX_VALUES} for slices"
        )
    return {str(value): (values == value).to_numpy() for value in distinct} | {"(empty)": empty}
