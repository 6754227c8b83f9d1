"""Labels that an out-of-sample model finds hard to believe."""

from dataclasses import dataclass, replace

import numpy as np

from ..core.arrays import Floats, Ints
from ..heads.class_mix import MixFit, fit_mix

_ROUNDS = 25
# A few wrong labels among thousands hardly move the likelihood, and would be put down to chance.
_LEAST_RATE = 0.005


@dataclass(frozen=True)
class LabelNoise:
    """A label is true with probability 1 - rate, and otherwise drawn from `shares`."""

    clean: MixFit
    trained_shares: Floats
    shares: Floats
    rate: float

    def chance_wrong(self, logits: Floats, labels: Ints) -> Floats:
        true, drawn = self.explanations(logits, labels)
        return drawn * (1 - true / (1 - self.rate)) / (true + drawn)

    def explanations(self, logits: Floats, labels: Ints) -> tuple[Floats, Floats]:
        """For each row, the probability of its label as the true class, and as a random draw."""
        p = self.clean.probabilities(logits, self.trained_shares)[np.arange(len(labels)), labels]
        return (1 - self.rate) * p, self.rate * self.shares[labels]


def fit_label_noise(logits: Floats, labels: Ints, trained: Ints) -> LabelNoise:
    """Expectation-maximisation on logits, of shape (rows, classes), that did not see these labels.

    `trained` holds the labels that the head learnt from.

    A temperature alone would explain wrong labels as doubt about every photo, so that more of them
    would make fewer suspect. A rare class's label is not suspect for being rare.
    """
    counts = (np.bincount(one, minlength=logits.shape[1]) + 0.5 for one in (trained, labels))
    shares = [count / count.sum() for count in counts]
    noise = LabelNoise(fit_mix(logits, labels, shares[0]), shares[0], shares[1], 0.1)
    for _ in range(_ROUNDS):
        true, drawn = noise.explanations(logits, labels)
        believed = true / (true + drawn)
        clean = fit_mix(logits, labels, shares[0], believed, noise.clean)
        rate = float(np.clip(1 - believed.mean(), _LEAST_RATE, 0.9))
        noise, before = replace(noise, clean=clean, rate=rate), noise
        if abs(rate / before.rate - 1) < 0.01 and abs(clean.scale / before.clean.scale - 1) < 0.01:
            break
    return noise
