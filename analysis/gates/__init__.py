"""Step 3, the gate. A new gate is one file and one entry of `METHODS`, by its study-file name."""

from . import (
    blend,
    energy,
    hybrid,
    knn,
    learned,
    log_odds,
    mahalanobis,
    max_softmax,
    relative_mahalanobis,
    vim,
)
from .base import GateInputs

METHODS = {
    "mahalanobis": mahalanobis.METHOD,
    "mahalanobis++": mahalanobis.NORMALIZED,
    "relative_mahalanobis": relative_mahalanobis.METHOD,
    "knn": knn.METHOD,
    "vim": vim.METHOD,
    "max_softmax": max_softmax.METHOD,
    "energy": energy.METHOD,
    "log_odds": log_odds.METHOD,
    "blend": blend.METHOD,
    "hybrid": hybrid.METHOD,
    "learned": learned.METHOD,
}
BASELINE = "mahalanobis"
_BY_PREFERENCE = ("hybrid", "mahalanobis++", "log_odds", "max_softmax")


def default_method(inputs: GateInputs) -> str:
    return next(name for name in _BY_PREFERENCE if not METHODS[name].lacks(inputs))
