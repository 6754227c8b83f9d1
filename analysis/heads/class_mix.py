"""Logits that follow how common each class is."""

from dataclasses import dataclass

import numpy as np

from ..core.arrays import Floats, Ints, softmax

# Weak normal priors on the scale of logits of unit spread, and on the power of the shares. Without
# them a head with no mistakes has no best scale, and classes of equal size have no best power.
_PRIOR_MEAN, _PRIOR_PRECISION = np.array([0.0, 1.0]), np.array([1e-2, 1.0])
_LEAST_SCALE = 0.05  # a head that is worse than guessing must not be turned upside down


@dataclass(frozen=True)
class MixFit:
    """softmax(scale logits + power log shares), and its mean negative log likelihood."""

    scale: float
    power: float
    loss: float

    def probabilities(self, logits: Floats, shares: Floats) -> Floats:
        return softmax(self.scale * logits + self.power * np.log(shares, dtype=logits.dtype))


def fit_mix(
    logits: Floats,
    labels: Ints,
    shares: Floats,
    weights: Floats | None = None,
    start: MixFit | None = None,
) -> MixFit:
    """Maximum likelihood on held-out rows, by Newton's method.

    logits: (rows, classes), of a head that weighs classes equally. shares: (classes,). Bayes' rule
    gives a power of 1 (Saerens, Latinne and Decaestecker, 2002), but a head that has overfitted a
    rare class's few rows already leans away from it, so the power is fitted too.
    """
    spread = float(logits.std(axis=1).mean()) or 1.0
    z = (logits - logits.max(axis=1, keepdims=True)) / spread
    # Centred, or with thousands of classes float32's rounding would swamp the power's gradient.
    log_shares = (np.log(shares) - np.log(shares).mean()).astype(logits.dtype)
    w, own = np.ones(len(labels)) if weights is None else weights, (np.arange(len(labels)), labels)

    def evaluate(at: Floats) -> tuple[float, Floats]:
        p = softmax(float(at[0]) * z + float(at[1]) * log_shares)
        return float(_PRIOR_PRECISION @ (at - _PRIOR_MEAN) ** 2 / 2 - w @ np.log(p[own])), p

    at = np.array([start.scale * spread, start.power] if start else [1.0, 1.0])
    loss, p = evaluate(at)
    for _ in range(50):
        pz = p * z
        means = np.stack([pz.sum(axis=1), p @ log_shares])
        both = w @ (pz @ log_shares)
        second = np.array(
            [[w @ np.einsum("ij,ij->i", pz, z), both], [both, w @ (p @ log_shares**2)]]
        )
        gradient = (means - [z[own], log_shares[labels]]) @ w + _PRIOR_PRECISION * (
            at - _PRIOR_MEAN
        )
        curvature = second - (means * w) @ means.T + np.diag(_PRIOR_PRECISION)
        step = -np.linalg.solve(curvature, gradient)
        if -gradient @ step < 1e-3:
            break
        while (trial := evaluate(at + step))[0] > loss and np.abs(step).max() > 1e-6:
            step /= 2
        at, (loss, p) = at + step, trial
    return MixFit(max(float(at[0]), _LEAST_SCALE) / spread, float(at[1]), loss / float(w.sum()))
