"""Calibrators, and the rows that set them."""

import numpy as np

from lastlayer.analysis.arrays import Ints
from lastlayer.analysis.cross_fitting import CrossFit, cross_fit
from lastlayer.analysis.temperature import Calibration, calibrate
from lastlayer.cache.errors import InputError

from ..memo import Memo
from ..rows.design import Design, Role
from .heads import Head

MIN_SHIFTED_TO_SERVE = 500
MAX_SHIFTED_DROP = 0.15
MAX_SOFTENING_AT_HOME, MAX_SHARPENING_AT_HOME = 0.035, 0.025  # of mean confidence
MIN_UNITS_TO_CROSS_FIT = 50
CALIBRATION_ROWS = 20_000


def can_cross_fit(design: Design, rows: Ints) -> bool:
    return bool(np.count_nonzero(np.bincount(design.units[rows])) >= MIN_UNITS_TO_CROSS_FIT)


def calibration_roles(design: Design) -> list[Role]:
    """The roles whose rows can set a calibrator and thresholds."""
    if not design.has(Role.VALIDATION).any():
        return []
    enough = can_cross_fit(design, design.rows(Role.SHIFTED))
    return [Role.VALIDATION, Role.SHIFTED] if enough else [Role.VALIDATION]


def choose_calibration_role(head: Head, asked: str, memo: Memo) -> Role | None:
    """Shifted rows serve if they are many, and their calibrator would suit home as well."""
    design, roles = head.examples.design, calibration_roles(head.examples.design)
    if asked == "shifted" and Role.SHIFTED not in roles:
        raise InputError(
            f'serve_from = "shifted" needs validation rows and {MIN_UNITS_TO_CROSS_FIT} '
            "shifted photos"
        )
    if asked == "validation" or Role.SHIFTED not in roles:
        return roles[0] if roles else None
    if asked == "shifted":
        return Role.SHIFTED
    if (
        len(design.rows(Role.SHIFTED)) < MIN_SHIFTED_TO_SERVE
        or not _usable(head, Role.SHIFTED).size
    ):
        return Role.VALIDATION
    home, shifted = fits = [memo(fit_calibrators, head, role).whole for role in roles]
    drop = home.right / (home.right + home.wrong) - shifted.right / (shifted.right + shifted.wrong)
    before, after = memo(_confidence_at_home, head, fits)
    suits_home = -MAX_SOFTENING_AT_HOME <= after - before <= MAX_SHARPENING_AT_HOME
    return Role.SHIFTED if abs(drop) <= MAX_SHIFTED_DROP and suits_home else Role.VALIDATION


def _confidence_at_home(head: Head, fits: list[Calibration]) -> list[float]:
    logits = head.logits(_usable(head, Role.VALIDATION))[:]
    return [float(fit.calibrator.probabilities(logits).max(axis=1).mean()) for fit in fits]


def _usable(head: Head, role: Role) -> Ints:
    """Rows of a class that the head has not learnt are left out: no calibrator can help them."""
    design = head.examples.design
    return design.sample(np.flatnonzero(design.has(role) & head.can_judge), CALIBRATION_ROWS)


def fit_calibrators(head: Head, role: Role) -> CrossFit[Calibration]:
    design, usable = head.examples.design, _usable(head, role)
    if not len(usable):
        raise InputError(f"no {role.word} row is of a class that has training rows")
    logits = (head.at_home() if role == Role.VALIDATION else head).logits(usable)[:]

    def fit(rows: Ints, _: int) -> Calibration:
        size = float(design.unit_sizes[rows].mean())
        return calibrate(logits[np.isin(usable, rows)], design.labels[rows], size)

    return cross_fit(fit, usable, design.folds)
