"""A confidence cut-off that holds the error rate to a target."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import bdtrik, betainc, pdtr

from ..core.arrays import Floats, Ints, Mask
from ..statistics.intervals import effective_rows

FAILURE_CHANCE = 0.1
NEVER = 2.0  # a cut-off that no confidence reaches
_STEPS = 200
# Mistakes that no confidence foretells, such as wrong labels, as a share of the target. Without
# them the search would start among the few surest answers, where one wrong label ends it.
_SURPRISES = 0.2


@dataclass(frozen=True)
class Cutoff:
    """Where `value` is NEVER, `more_rows` estimates how many would do; None if no number would."""

    value: float
    more_rows: int | None = None


def default_min_confidence(target: float) -> float:
    """No automatic answer is over four times as likely wrong as `target`, within 0.5 to 0.8.

    Where home is easy, even its coin flips fit under the target. Elsewhere there are more of them.
    """
    return round(min(max(1 - 4 * target, 0.5), 0.8), 6)


def choose_cutoff(
    confidence: Floats,
    correct: Mask,
    groups: Ints,
    target: float,
    weights: Floats | None = None,
    floor: float = 0.0,
    growth: float = 1.0,
) -> Cutoff:
    """The lowest cut-off from `floor` up whose error rate is under `target` with 90% confidence.

    Learn then Test (Angelopoulos et al., 2021): binomial tests from strict cut-offs to loose ones,
    up to the first failure. A test wastes none of its 10% just where one more mistake becomes
    allowed (45, 77, 105... answers at a target of 5%), so only those checkpoints can end the
    search. The first is chosen without the labels: the likeliest to pass if every confidence is
    true. Cut-offs between checkpoints assume that less confident answers are no more accurate.

    weights: each row's share in use, where that differs from its share here.
    growth: what would be chosen from this many times the rows, if the others were like these.
    """
    order = np.argsort(-confidence)[: np.count_nonzero(confidence >= floor)]
    if not len(order):  # so few rows may be the reason that no answer is confident
        return Cutoff(NEVER, max(rows_to_prove(target) - len(confidence), 0) or None)
    ordered, w = confidence[order], np.ones(len(order)) if weights is None else weights[order]
    values = np.unique(ordered[np.linspace(0, len(ordered) - 1, _STEPS).astype(int)])[::-1]
    counts = np.searchsorted(-ordered, -values, "right")

    def mean(of: Floats | Mask) -> Floats:
        return np.asarray((w * of).cumsum()[counts - 1] / w.cumsum()[counts - 1])

    doubt = 1 - ordered.astype(float) + 1e-9
    errors, expected = mean(~correct[order]), mean(doubt)
    # With weights, what counts is how much a likely mistake weighs against the average row.
    weight_of_mistake = mean(w * doubt) / expected / (w.cumsum()[counts - 1] / counts)
    sizes = _effective_sizes(correct[order], groups[order], counts) / weight_of_mistake.clip(1)
    mistakes = errors * sizes + np.round(errors * sizes * (growth - 1))
    sizes *= growth
    passes = _p_value(mistakes, sizes, target) <= FAILURE_CHANCE
    allowed = allowed_failures(sizes, target)
    chance_to_pass = pdtr(allowed.clip(0), sizes * (expected + _SURPRISES * target))
    if (step := _last_step_passed(passes, allowed, chance_to_pass)) is None:
        return Cutoff(NEVER, _more_rows(errors, sizes, target, len(confidence)))
    return Cutoff(floor if step == len(values) - 1 else float(values[step]))


def _last_step_passed(passes: Mask, allowed: Floats, chance_to_pass: Floats) -> int | None:
    """The arrays go step by step. `allowed` is the number of mistakes with which a step passes."""
    checkpoints = np.flatnonzero(np.diff(np.maximum.accumulate(allowed), prepend=-1) > 0)
    if not len(checkpoints):
        return None
    checkpoints = checkpoints[chance_to_pass[checkpoints].argmax() :]
    if not passes[checkpoints[0]]:
        return None
    end = min(checkpoints[~passes[checkpoints]], default=len(passes))
    return int(np.flatnonzero(passes[:end])[-1])


def rows_to_prove(target: float) -> int:
    """The fewest independent rows that can show a failure rate under `target`, if none fails."""
    return math.ceil(math.log(FAILURE_CHANCE) / math.log1p(-target))


def provable_target(rows: float) -> float:
    """The lowest failure rate that `rows` independent rows can show, if none fails."""
    return 1 - math.pow(FAILURE_CHANCE, 1 / math.floor(rows)) if rows >= 1 else 1.0


def allowed_failures(rows: Floats, target: float) -> Floats:
    """The most failures among `rows` that still show a rate under `target`; -1 if even 0 do not."""
    most = np.floor(np.nan_to_num(bdtrik(FAILURE_CHANCE, rows, target)))
    return np.where(_p_value(np.zeros_like(rows), rows, target) <= FAILURE_CHANCE, most, -1)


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


def _p_value(wrong: Floats, rows: Floats, target: float) -> Floats:
    """P(Binomial(rows, target) <= wrong), for counts that need not be whole."""
    return betainc(np.maximum(rows - wrong, 1e-9), wrong + 1, 1 - target)  # type: ignore[no-any-return]


def _more_rows(errors: Floats, sizes: Floats, target: float, rows: int) -> int | None:
    """If further rows are like these. A few flawless rows do not show an error rate of zero."""
    errors = (errors * sizes + target) / (sizes + 2)
    for growth in np.geomspace(1.1, 1000, 72):
        grown = sizes * growth
        if (_p_value(errors * grown, grown, target) <= FAILURE_CHANCE).any():
            return math.ceil(rows * float(growth - 1))
    return None
