"""Accuracy, calibration and acceptance by the values of the columns that `slices` names."""

import numpy as np
import pandas as pd

from lastlayer.analysis.core.arrays import Floats, Mask
from lastlayer.cache.errors import InputError

from ..fitted import Fitted
from ..results.document import Section
from ..results.words import percent
from ..rows.split import Role
from .subsets import Subset, binned

_MAX_VALUES = 200
_ROLES = (Role.TEST, Role.SHIFTED, Role.OUTSIDE, Role.UNSEEN, Role.UNLABELLED)


def section(fitted: Fitted) -> Section | None:
    study, held_out = fitted.study, fitted.held_out
    if not study.settings.slices:
        return None
    out, accuracies = Section("slices", "Slices", "No slice has labelled photos."), []
    table = out.add_table("slices", "Slice by slice", unfolded=True)
    by_role = [Subset.of(study, role) for role in _ROLES]
    for column in study.settings.slices:
        for value, inside in _slices(study.cache.rows[column]).items():
            for subset in filter(None, (one.where(inside) for one in by_role)):
                known = subset.where(fitted.split.labels >= 0)
                if accuracy := known.rate(held_out.correct):
                    accuracies.append((accuracy.value, f"{subset} whose {column} is {value}"))
                table.add(
                    column=column,
                    value=value,
                    rows=subset,
                    accuracy=accuracy,
                    ece=known.calibration_error(held_out),
                    accepted=subset.rate(held_out.accepted) if fitted.calibrated else None,
                )
    if accuracies:
        (low, worst), (high, best) = min(accuracies), max(accuracies)
        out.sentence = f"Accuracy runs from {percent(low)} on {worst} to {percent(high)} on {best}."
    return out


def _slices(values: pd.Series) -> dict[str, Mask]:
    """One slice for each value, or for each quarter of a column with many numbers."""
    empty = (values.isna() | (values == "")).to_numpy()
    distinct = sorted(values[~empty].unique().tolist())
    if len(distinct) > 12 and values.name != "label":
        numbers = pd.to_numeric(values, errors="coerce").to_numpy(float)
        if np.isfinite(numbers[~empty]).all():
            return _quarters(numbers) | {"(empty)": empty}
    if len(distinct) > _MAX_VALUES:
        raise InputError(
            f"the column {values.name!r} has {len(distinct):,} values, above the limit of "
            f"{_MAX_VALUES} for slices"
        )
    return {str(value): (values == value).to_numpy() for value in distinct} | {"(empty)": empty}


def _quarters(numbers: Floats) -> dict[str, Mask]:
    edges = np.unique(np.nanquantile(numbers, np.linspace(0, 1, 5))).tolist()
    # Large numbers, such as dates, need more digits to be told apart.
    digits = next(n for n in range(4, 18) if len({f"{e:.{n}g}" for e in edges}) == len(edges))
    quarters = binned(numbers, edges).items()
    return {f"{low:.{digits}g} to {high:.{digits}g}": mask for (low, high), mask in quarters}
