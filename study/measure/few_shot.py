"""What a few labelled photos buy."""

from typing import NamedTuple

import numpy as np

from lastlayer.analysis.arrays import Ints, Mask
from lastlayer.analysis.few_shot import fit_ridge
from lastlayer.analysis.heads import LinearHead
from lastlayer.analysis.intervals import Estimate, rate
from lastlayer.analysis.probe import ProbeProblem
from lastlayer.analysis.significance import PairedTest, paired_tests
from lastlayer.analysis.threads import spread
from lastlayer.cache.matrices import take
from lastlayer.cache.sampling import random_keys, rank_within

from ..fit.confidence import calibration_roles
from ..fit.fitted import Fitted
from ..fit.heads import HeadKind
from ..fit.probes import MixedProbe, is_large, training_set
from ..rows.design import Design, Role
from ..rows.study import Examples, probe_rows
from ..settings import FewShot

_MAX_TEST_ROWS = 20_000
_SAMPLE_PENALTY = 0.05  # a large study's own is far too weak for a sample of it


class Shots(NamedTuple):
    shots: int
    few_shot_accuracy: Estimate | None
    worst_seed: float
    best_seed: float
    classes_with_fewer_rows: int | None


def few_shot_curve(fitted: Fitted) -> tuple[list[Shots], Estimate | None]:
    """Few-shot accuracy, and the full probe's on the same test rows."""
    study, design, asked = fitted.study, fitted.design, fitted.study.settings.few_shot
    train, test = _split(design)
    if fitted.probe is None or not len(test):
        return [], None
    seeds = range(study.settings.seed + 2, study.settings.seed + 2 + asked.seeds)
    digests = study.cache.rows["digest"].iloc[train]
    ranks = [rank_within(design.labels[train], random_keys(digests, seed)) for seed in seeds]
    curve = fitted.study.memo(_few_shot, study.examples, np.stack(ranks), asked.shots)
    return curve, design.rate(fitted.guesses[HeadKind.PROBE].correct, test)


def _split(design: Design) -> tuple[Ints, Ints]:
    train, test = design.plain_split()
    return train, design.sample(test, _MAX_TEST_ROWS)


def _right(head: LinearHead, examples: Examples, rows: Ints) -> Mask:
    return head.logits(take(examples.features, rows)).argmax(axis=1) == examples.design.labels[rows]  # type: ignore[no-any-return]


def _few_shot(examples: Examples, ranks: Ints, shots: tuple[int, ...]) -> list[Shots]:
    design, (train, test), curve = examples.design, _split(examples.design), []
    sizes = np.bincount(design.labels[train], minlength=len(design.classes))
    features = take(examples.features, test)

    def right_after(rows: Ints) -> Mask:
        head = fit_ridge(take(examples.features, rows), design.labels[rows], len(sizes))
        return np.asarray(head.apply(features).argmax(axis=1) == design.labels[test])

    for count in sorted(count for count in shots if count <= np.median(sizes)):
        right = np.stack(spread(right_after, [train[rank < count] for rank in ranks]))
        each, accuracy = right.mean(axis=1).tolist(), rate(right.mean(axis=0), design.units[test])
        curve.append(
            Shots(count, accuracy, min(each), max(each), int((sizes < count).sum()) or None)
        )
    return curve


class Mixed(NamedTuple):
    shifted_photos_a_class: int
    photos_added: int
    held_out_shifted_accuracy: Estimate | None
    home_test_accuracy: Estimate | None
    test: PairedTest | None


def mixing(fitted: Fitted) -> list[Mixed]:
    """The probe without shifted photos, then with more and more of them."""
    asked, probe = fitted.study.settings.few_shot, fitted.probe
    if (
        probe is None
        or Role.SHIFTED not in calibration_roles(fitted.design)
        or not asked.shifted_shots
    ):
        return []
    return fitted.study.memo(_mix_in, fitted.study.examples, probe, asked)


def _mix_in(examples: Examples, probe: MixedProbe, asked: FewShot) -> list[Mixed]:
    design, shifted = examples.design, examples.design.rows(Role.SHIFTED)
    train, test = _split(design)
    features, labels = training_set(examples, np.intersect1d(probe_rows(design), train))
    supply, held_out = (
        shifted[(design.fold_places[shifted] < 0.5) == half] for half in (True, False)
    )
    supply = supply[np.isin(design.labels[supply], labels)]
    rank = rank_within(design.labels[supply], design.random_keys[supply])
    supply, rank = supply[rank < max(asked.shifted_shots)], rank[rank < max(asked.shifted_shots)]
    features = np.concatenate([features, take(examples.features, supply)])
    every_label = np.append(labels, design.labels[supply])
    problem = ProbeProblem(features, every_label, len(design.classes), examples.rotation)
    # The served probe is the baseline only if it learnt from just these rows.
    heads = {} if Role.TEST in design.cross_validated or is_large(design) else {0: probe}
    penalty = _SAMPLE_PENALTY if is_large(design) else probe.penalty
    if not is_large(design):
        problem.start_from(probe.balanced)
    for shots in sorted({0, *asked.shifted_shots}):
        if not heads or (rank < shots).sum() > (rank < max(heads)).sum():
            weights = np.append(np.ones(len(labels)), asked.shifted_weight * (rank < shots))
            heads[shots] = probe.refitted(problem.solve(penalty, weights))
    units = design.units
    plain, *mixed = right = [_right(head, examples, held_out) for head in heads.values()]
    tests = [None, *paired_tests([(one, plain, units[held_out]) for one in mixed])]
    return [
        Mixed(
            shots,
            int((rank < shots).sum()),
            rate(away, units[held_out]),
            rate(_right(head, examples, test), units[test]),
            one,
        )
        for (shots, head), away, one in zip(heads.items(), right, tests, strict=True)
    ]
