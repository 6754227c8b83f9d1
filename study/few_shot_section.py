"""The report's sections on what a few labelled photos buy."""

from dataclasses import dataclass

import numpy as np

from lastlayer.analysis.arrays import Ints, Mask
from lastlayer.analysis.few_shot import RIDGE_PENALTY, fit_ridge
from lastlayer.analysis.heads import LinearHead
from lastlayer.analysis.intervals import Estimate, rate, wilson_interval
from lastlayer.analysis.probe import Probe, ProbeProblem
from lastlayer.cache.matrices import take
from lastlayer.cache.sampling import lots, rank_within

from .document import Panel, Row, Section, Table, briefly, series
from .roles import Role
from .study import Study
from .verdicts import P_VALUES, paired_test, with_verdicts

_MAX_TEST_ROWS = 20_000


@dataclass(frozen=True)
class Shots:
    """The accuracy of each seed's draw of `shots` photos a class."""

    shots: int
    accuracies: list[float]
    short_classes: int


def _learning_curve(study: Study, test: Ints) -> list[Shots]:
    design, asked = study.design, study.settings.few_shot
    train, features = design.rows(Role.TRAIN), take(study.features, test)
    sizes = np.bincount(design.labels[train], minlength=len(design.classes))
    digests = study.cache.rows["digest"].iloc[train]
    seeds = range(study.settings.seed + 2, study.settings.seed + 2 + asked.seeds)
    ranks = [rank_within(design.labels[train], lots(digests, seed)) for seed in seeds]

    def accuracy(rows: Ints) -> float:
        head = fit_ridge(take(study.features, rows), design.labels[rows], len(design.classes))
        return float((head.logits(features).argmax(axis=1) == design.labels[test]).mean())

    return [
        Shots(shots, [accuracy(train[rank < shots]) for rank in ranks], int((sizes < shots).sum()))
        for shots in sorted(asked.shots)
        if shots <= np.median(sizes)
    ]


def few_shot_section(study: Study) -> Section:
    title, design = "With few photos a class", study.design
    test = design.sample(design.rows(Role.TEST), _MAX_TEST_ROWS)
    curve = []
    if study.probe is not None and len(test):
        asked = study.settings.few_shot
        curve = study.remember(
            "few-shot",
            lambda: _learning_curve(study, test),
            asked.shots,
            asked.seeds,
            study.settings.seed,
        )
    if not curve:
        return Section("few_shot", title, "This needs training rows, test rows and few_shot.shots.")
    means: list[Estimate | None] = [
        Estimate(mean, *wilson_interval(round(mean * len(test)), len(test)), len(test))
        for mean in (float(np.mean(one.accuracies)) for one in curve)
    ]
    rows: list[Row] = [
        {
            "shots": one.shots,
            "few_shot_accuracy": mean,
            "worst_seed": min(one.accuracies),
            "best_seed": max(one.accuracies),
            "classes_with_fewer_rows": one.short_classes or None,
        }
        for one, mean in zip(curve, means, strict=True)
    ]
    full = rate(study.guesses["probe"].correct[test])
    sentence = (
        f"A ridge head reaches {briefly(means[0])} on the test rows with {curve[0].shots} and "
        f"{briefly(means[-1])} with {curve[-1].shots} photos a class; the full probe, a different "
        f"method, reaches {briefly(full)}."
    )
    drawn = [
        series("few-shot ridge", list(range(len(curve))), means),
        series("full probe", [len(curve)], [full]),
    ]
    panel = Panel(
        "Learning curve",
        "photos a class",
        "test accuracy",
        drawn,
        ticks=[*(str(one.shots) for one in curve), "all"],
    )
    notes = [
        f"Ridge regression to ±1 targets on standardised features, penalty {RIDGE_PENALTY:g}; "
        f"the mean of {study.settings.few_shot.seeds} draws. "
        "The interval covers the test rows, not the draws."
    ]
    if beyond := sorted(set(study.settings.few_shot.shots) - {one.shots for one in curve}):
        notes.append(
            f"Left out: {', '.join(map(str, beyond))} photos a class, more than most classes have."
        )
    if len(test) < len(design.rows(Role.TEST)):
        notes.append(f"Scored on a stratified sample of {len(test):,} test rows.")
    return Section(
        "few_shot", title, sentence, [panel], [Table("few_shot", "Few-shot accuracy", rows)], notes
    )


@dataclass(frozen=True)
class Mixed:
    """Which held-out shifted rows and home test rows a probe gets right after `shots` are added."""

    shots: int
    added: int
    shifted: Mask
    test: Mask


def _mix_in(study: Study, probe: Probe) -> list[Mixed]:
    design, asked, training = study.design, study.settings.few_shot, study.training
    shifted = design.rows(Role.SHIFTED)
    supply, held_out = (shifted[design.turns[shifted] % 2 == half] for half in (0, 1))
    supply = supply[np.isin(design.labels[supply], training.labels)]
    rank = rank_within(design.labels[supply], design.lots[supply])
    supply, rank = supply[rank < max(asked.shifted_shots)], rank[rank < max(asked.shifted_shots)]
    test = design.sample(design.rows(Role.TEST), _MAX_TEST_ROWS)

    def scored(head: LinearHead, shots: int) -> Mixed:
        right = [
            head.logits(take(study.features, rows)).argmax(axis=1) == design.labels[rows]
            for rows in (held_out, test)
        ]
        return Mixed(shots, int((rank < shots).sum()), *right)

    problem = ProbeProblem(
        np.concatenate([training.features, take(study.features, supply)]),
        np.concatenate([training.labels, design.labels[supply]]),
        len(design.classes),
    )
    problem.start_from(probe)
    results = [scored(probe, 0)]
    for shots in sorted(asked.shifted_shots):
        if (rank < shots).sum() > results[-1].added:
            weights = np.concatenate(
                [np.ones(len(training.labels)), asked.shifted_weight * (rank < shots)]
            )
            results.append(scored(problem.solve(probe.penalty, weights), shots))
    return results


def mixing_section(study: Study) -> Section:
    title, asked, probe = (
        "With a few shifted photos in training",
        study.settings.few_shot,
        study.probe,
    )
    results = []
    if probe is not None and Role.SHIFTED in study.bases and asked.shifted_shots:
        results = study.remember(
            "mixing", lambda: _mix_in(study, probe), asked.shifted_shots, asked.shifted_weight
        )
    if len(results) < 2:
        return Section(
            "mixing",
            title,
            "This needs training rows, 50 shifted photos and few_shot.shifted_shots.",
        )
    plain, *mixed = results
    rows: list[Row] = [
        {
            "shifted_photos_a_class": one.shots,
            "photos_added": one.added,
            "held_out_shifted_accuracy": rate(one.shifted),
            "home_test_accuracy": rate(one.test),
        }
        for one in results
    ]
    tests = [paired_test(one.shifted, plain.shifted) for one in mixed]
    for row, test in zip(rows[1:], with_verdicts(tests, "better", "worse"), strict=True):
        row |= test
    last = mixed[-1]
    sentence = (
        f"Up to {last.shots} shifted photos a class, "
        f"each weighing {asked.shifted_weight:g} home photos, "
        f"take the probe from {briefly(rate(plain.shifted))} to {briefly(rate(last.shifted))} "
        f"on held-out shifted rows ({rows[-1]['verdict']}), "
        f"and from {briefly(rate(plain.test))} to {briefly(rate(last.test))} at home."
    )
    note = (
        "Half of the shifted rows supply the photos and the other half is scored. "
        "Where the shifted source has only some classes, part of a gain is a tilt towards them, "
        "paid for at home."
    )
    table = Table("mixing", "The same probe with and without them", rows, P_VALUES)
    return Section("mixing", title, sentence, tables=[table], notes=[note])
