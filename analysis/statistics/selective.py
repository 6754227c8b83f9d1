"""Accuracy when only the most confident answers are given."""

from dataclasses import dataclass

import numpy as np

from ..core.arrays import Floats, Mask


@dataclass(frozen=True)
class RiskCoverage:
    """accuracy[k] is that of the k + 1 most confident rows; aurc is the mean error over all k."""

    accuracy: Floats
    aurc: float
    best_aurc: float


def risk_coverage(confidence: Floats, correct: Mask) -> RiskCoverage:
    """Geifman, Uziel and El-Yaniv (2019). Tied rows share their errors, so order cannot matter."""
    _, tie, counts = np.unique(-confidence, return_inverse=True, return_counts=True)
    taken = np.arange(1, len(correct) + 1)
    accuracy = np.repeat(np.bincount(tie, correct) / counts, counts).cumsum() / taken
    best = np.minimum(taken, np.count_nonzero(correct)) / taken
    return RiskCoverage(accuracy, float(1 - accuracy.mean()), float(1 - best.mean()))
