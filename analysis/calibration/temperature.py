"""Temperature scaling (Guo, Pleiss, Sun and Weinberger, 2017)."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from ..core.arrays import (
    Floats,
    Ints,
    Matrix,
    as_labels,
    as_matrix,
    blocks,
    by_blocks,
    evenly_spaced,
    exp_in_place,
    softmax,
)
from ..core.nodes import AddNode
from ..last_layer import Calibrator

MIN_OF_EACH_OUTCOME = 5
MIN_RIGHT_WITH_FEW_WRONG = 30
_TEMPERATURES = 1e-4, 1e4
_PILOT_ROWS = 512


def fit_temperature(logits: Matrix | ArrayLike, labels: ArrayLike) -> float:
    """The T > 0 that minimises the NLL of softmax(logits / T).

    logits: (rows, classes). labels: (rows,) class numbers. The NLL is convex in 1/T, so Newton's
    method inside a bracket finds the minimum. Where there is none, because every row is right or
    the logits point away from the labels, the result is 1.
    """
    matrix = as_matrix(logits, "logits")
    labels = as_labels(labels, *matrix.shape)
    shortfall = average = 0.0
    for rows, block in blocks(matrix, "logits"):
        top = block.max(axis=1)
        shortfall += float((top - block[np.arange(len(block)), labels[rows]]).sum(dtype=np.float64))
        average += float((top - block.mean(axis=1)).sum(dtype=np.float64))
    if shortfall <= 0 or shortfall >= average:
        return 1.0
    start = 4 * len(labels) / average
    if isinstance(matrix, np.ndarray) and len(labels) > 2 * _PILOT_ROWS:
        start = 1 / fit_temperature(*(evenly_spaced(one, _PILOT_ROWS) for one in (matrix, labels)))
    return 1 / _newton(matrix, shortfall, start)


def _newton(matrix: Matrix, shortfall: float, beta: float) -> float:
    """Solve E_beta[top - z] = shortfall, in logarithms, where the curve is nearly straight."""
    low, high = 0.0, math.inf
    for _ in range(200):
        expected, variance = _moments(matrix, beta)
        low, high = (beta, high) if expected > shortfall else (low, beta)
        step = math.log(expected / shortfall) * expected / variance if variance > 0 else math.nan
        if abs(step) < 2e-3 * beta:  # convergence is quadratic, so this last step leaves ~1e-6
            return beta + step
        if max(low, beta / 10) < beta + step < min(high, beta * 10):
            beta += step
        else:
            beta = beta * 10 if high == math.inf else math.sqrt(max(low, high / 100) * high)
    return beta


def _moments(matrix: Matrix, beta: float) -> tuple[float, float]:
    """Summed over rows: the mean and variance of (top logit - z) under softmax(beta z)."""
    expected = variance = 0.0
    for start in range(0, matrix.shape[0], _PILOT_ROWS):  # small blocks stay in the CPU's cache
        block = matrix[start : min(start + _PILOT_ROWS, matrix.shape[0])]
        dtype = np.float64 if block.dtype == np.float64 else np.float32
        scaled = np.subtract(block, block.max(axis=1, keepdims=True), dtype=dtype)
        scaled *= beta
        weights = exp_in_place(scaled.copy())
        total = weights.sum(axis=1)
        weights *= scaled
        first = weights.sum(axis=1) / total
        second = np.einsum("ij,ij->i", weights, scaled) / total
        expected -= float(first.sum(dtype=np.float64))
        variance += float((second - first**2).sum(dtype=np.float64))
    return expected / beta, variance / beta**2


@dataclass(frozen=True)
class Temperature:
    temperature: float

    def probabilities(self, logits: Floats) -> Floats:
        return softmax(logits, self.temperature)

    def nodes(self, add: AddNode, logits: str) -> str:
        return add("Softmax", add("Div", logits, self.temperature), axis=1)


@dataclass(frozen=True)
class Calibration:
    """`supported` is false where the rows are too few, or too often wrong, to calibrate on."""

    calibrator: Calibrator
    right: int
    wrong: int
    supported: bool


def can_calibrate(right: int, wrong: int) -> bool:
    return wrong >= 1 and right >= (
        MIN_OF_EACH_OUTCOME if wrong >= MIN_OF_EACH_OUTCOME else MIN_RIGHT_WITH_FEW_WRONG
    )


def calibrate(logits: Matrix, labels: Ints, group_size: float = 1) -> Calibration:
    """`fit_temperature` where the rows can support it, and otherwise what their count supports.

    That is a mean confidence of (right + 1) / (rows + 2), Laplace's estimate of the accuracy, in
    which a group counts once. With few wrong answers it also caps the fitted temperature's.
    """
    predicted = by_blocks(lambda block: block.argmax(axis=1), logits)
    right = int(np.count_nonzero(predicted == labels))
    wrong = len(labels) - right
    temperature = fit_temperature(logits, labels) if can_calibrate(right, wrong) else 1.0
    is_fitted = temperature != 1.0  # exactly 1 means that the NLL had no minimum
    if not is_fitted or min(right, wrong) < MIN_OF_EACH_OUTCOME * group_size:
        accuracy = (right + group_size) / (len(labels) + 2 * group_size)
        by_count = _temperature_for(logits, accuracy)
        temperature = max(temperature, by_count) if is_fitted else by_count
    flawless = not wrong and right >= MIN_RIGHT_WITH_FEW_WRONG
    return Calibration(Temperature(temperature), right, wrong, is_fitted or flawless)


def _temperature_for(logits: Matrix, mean_confidence: float) -> float:
    """The lowest temperature at which the mean confidence is no higher, by bisection."""

    def too_confident(temperature: float) -> bool:
        confidence: Floats = by_blocks(lambda z: softmax(z, temperature).max(axis=1), logits)
        return bool(confidence.mean() > mean_confidence)

    low, high = _TEMPERATURES
    while high > low * 1.001:
        middle = math.sqrt(low * high)
        low, high = (middle, high) if too_confident(middle) else (low, middle)
    return high
