"""Fit the probe, score both heads, and choose the one to serve."""

from dataclasses import dataclass

import numpy as np

from lastlayer.analysis.arrays import Floats, Ints, Mask, blocks
from lastlayer.analysis.heads import LinearHead
from lastlayer.analysis.probe import Probe, fit_probe, probe_path, select_probe
from lastlayer.analysis.significance import ALPHA, discordant_counts, mcnemar_exact
from lastlayer.cache import Cache
from lastlayer.cache.errors import InputError
from lastlayer.cache.matrices import Matrix, take

from .roles import Design, Role

TRAINING_FOLDS = 3
_PROBE_ROWS_TIMES_CLASSES = 20_000_000
_MAX_PROBE_ROWS = 100_000


@dataclass(frozen=True)
class Training:
    """What the probe learns from. `origins` gives the cache row that each is, or is a view of."""

    features: Floats
    labels: Ints
    origins: Ints


def probe_rows(design: Design) -> Ints:
    most = max(_PROBE_ROWS_TIMES_CLASSES // len(design.classes), 5 * len(design.classes))
    return design.sample(design.rows(Role.TRAIN), min(most, _MAX_PROBE_ROWS))


def gather_training(features: Matrix, cache: Cache, design: Design, views: list[Cache]) -> Training:
    """The probe's rows and their views. Views of any other row are left out, so none can leak."""
    rows = probe_rows(design)
    parts, origins = [take(features, rows)], [rows]
    if views:
        row_of = dict(zip(cache.rows["digest"].iloc[rows], rows.tolist(), strict=True))
    for view in views:
        theirs = view.rows["digest"].map(row_of).dropna()
        if theirs.empty:
            raise InputError(f"the view {view.provenance.recipe.view} holds no training photo")
        parts.append(take(view.features, theirs.index.to_numpy()))
        origins.append(theirs.to_numpy(int))
    joined = np.concatenate(origins)
    return Training(np.concatenate(parts), design.labels[joined], joined)


def choose_probe(training: Training, features: Matrix, design: Design) -> Probe:
    held_out = design.sample(design.rows(Role.VALIDATION), len(probe_rows(design)))
    path = probe_path(training.features, training.labels, classes=len(design.classes))
    return select_probe(path, take(features, held_out), design.labels[held_out])


def fold_probes(training: Training, design: Design, penalty: float) -> list[LinearHead]:
    """For each fold of the training rows, the probe that did not see it."""
    folds = design.turns[training.origins] % TRAINING_FOLDS
    return [
        fit_probe(
            training.features[kept], training.labels[kept], penalty, classes=len(design.classes)
        )
        for kept in (folds != fold for fold in range(TRAINING_FOLDS))
    ]


@dataclass(frozen=True)
class Guesses:
    """Per row: the top class, and how many classes come before the row's own (-1 without one)."""

    predicted: Ints
    rank: Ints

    @property
    def correct(self) -> Mask:
        return self.rank == 0  # type: ignore[no-any-return]


def guess(logits: Matrix, labels: Ints) -> Guesses:
    predicted, rank = np.empty(len(labels), np.int32), np.empty(len(labels), np.int32)
    for rows, block in blocks(logits, "logits"):
        predicted[rows] = block.argmax(axis=1)
        own = block[np.arange(len(block)), labels[rows]]
        at_least = np.count_nonzero(block >= own[:, None], axis=1) - 1
        rank[rows] = np.where(predicted[rows] == labels[rows], 0, at_least)
    return Guesses(predicted, np.where(labels >= 0, rank, -1))


@dataclass(frozen=True)
class Choice:
    head: str
    reason: str


def choose_head(
    guesses: dict[str, Guesses], design: Design, asked: str, why_not_own: str
) -> Choice:
    """The backbone's own rows, unless they cannot serve or the probe wins on validation."""
    if asked == "own" and "own" not in guesses:
        raise InputError(f'head = "own" is not possible: {why_not_own}')
    if "probe" not in guesses and (asked == "probe" or "own" not in guesses):
        raise InputError(
            f"{design.home} has no training rows to fit a probe on"
            + (f", and {why_not_own}" if why_not_own else "")
            + ". To split it anew, set remake = true under [splits] in a STUDY.toml"
        )
    if asked != "auto":
        return Choice(asked, "the study file asks for it")
    if "probe" not in guesses:
        return Choice("own", "there are no training rows for a probe")
    if why_not_own:
        return Choice("probe", why_not_own)
    own, probe = (guesses[name].correct[design.rows(Role.VALIDATION)] for name in ("own", "probe"))
    only_own, only_probe = discordant_counts(own, probe)
    p_value = mcnemar_exact(only_own, only_probe)
    counts = f"{only_probe} rows won, {only_own} lost, p = {p_value:.2g}"
    if only_probe > only_own and p_value < ALPHA:
        return Choice("probe", f"it is significantly better on validation ({counts})")
    return Choice("own", f"the probe is not significantly better on validation ({counts})")
