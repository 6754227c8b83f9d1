"""Labels that an out-of-sample model finds hard to believe."""

import numpy as np

from .arrays import Floats, Ints

SHARE_OF_CHANCE = 0.5


def rank_suspects(label_probability: Floats, classes: int) -> Ints:
    """Rows whose label gets under half the probability of a blind guess, least believable first.

    label_probability: (rows,), calibrated, from a model that did not see those labels. An honest
    mistake leaves the true class among the runners-up; a wrong label is usually nowhere near them.
    """
    order = np.argsort(label_probability, kind="stable")
    return order[: np.count_nonzero(label_probability < SHARE_OF_CHANCE / classes)]
