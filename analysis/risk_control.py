"""A confidence cut-off that holds the error rate to a target."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import betainc

from .arrays import Floats, Ints, Mask
from .intervals import effective_rows

FAILURE_CHANCE = 0.1
NEVER = 2.0  # a cut-off that no confidence reaches
_STEPS = 40
_ERRORS_AT_FIRST_STEP = 2


@dataclass(frozen=True)
class Cutoff:
    """Where `value` is NEVER, `more_rows` estimates how many would do; None if no number would."""

    value: float
    more_rows: int | None = None


def choose_cutoffs(
    confidence: Floats, correct: Mask, groups: Ints, targets: Sequence[float]
) -> list[Cutoff]:
    """For each target, the lowest cut-off whose error rate is under it with 90% confidence.

    Learn then Test (Angelopoulos et al., 2021): binomial tests from strict cut-offs to loose ones,
    stopping at the first that fails. The sequence starts where a few errors would not yet end it.
    """
    if not len(confidence):
        return [Cutoff(NEVER) for _ in targets]
    order = np.argsort(-confidence)
    ordered = confidence[order]
    values = np.unique(ordered[np.linspace(0, len(ordered) - 1, _STEPS + 1).astype(int)[1:]])[::-1]
    values[-1] = 0
    counts = np.searchsorted(-ordered, -values, "right")
    errors = 1 - correct[order].cumsum()[counts - 1] / counts
    sizes, found = _effective_sizes(correct[order], groups[order], counts), []
    for target in targets:
        roomy = _passes(_ERRORS_AT_FIRST_STEP, sizes, target)
        start = int(roomy.argmax()) if roomy.any() else len(values) - 1
        passed = np.logical_and.accumulate(_passes(errors * sizes, sizes, target)[start:]).sum()
        if passed:
            found.append(Cutoff(float(values[start + passed - 1])))
        else:
            found.append(Cutoff(NEVER, _more_rows(errors, sizes, target, len(confidence))))
    return found


def _effective_sizes(correct: Mask, groups: Ints, counts: Ints) -> Floats:
    """For each count, that many first rows over their design effect, 1 + mates correlation.

    The correlation comes from all rows, since the surest hold too few errors to show it.
    """
    groups = np.unique(groups, return_inverse=True)[1]
    by_group, earlier = np.argsort(groups, kind="stable"), np.empty_like(groups)
    sizes = np.bincount(groups)
    earlier[by_group] = np.arange(len(groups)) - np.repeat(sizes.cumsum() - sizes, sizes)
    mates = 2 * earlier.cumsum()[counts - 1] / counts  # a row and each earlier one of its group
    effect = len(correct) / effective_rows(1.0 * correct, groups)
    return counts / (1 + (effect - 1) * mates / (mates[-1] or 1))  # type: ignore[no-any-return]


def _passes(wrong: Floats | int, rows: Floats, target: float) -> Mask:
    """P(Binomial(rows, target) <= wrong) <= FAILURE_CHANCE, for counts that need not be whole."""
    return betainc(np.maximum(rows - wrong, 1e-9), wrong + 1, 1 - target) <= FAILURE_CHANCE  # type: ignore[no-any-return]


def _more_rows(errors: Floats, sizes: Floats, target: float, rows: int) -> int | None:
    """If further rows are like these. A few flawless rows do not show an error rate of zero."""
    errors = (errors * sizes + target) / (sizes + 2)
    for growth in np.geomspace(1.1, 1000, 72):
        grown = sizes * growth
        enough = _passes(_ERRORS_AT_FIRST_STEP, grown, target) | (sizes == sizes[-1])
        if (enough & _passes(errors * grown, grown, target)).any():
            return math.ceil(rows * float(growth - 1))
    return None
