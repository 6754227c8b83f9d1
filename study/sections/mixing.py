"""What training on some of the shifted photos would gain on the rest of them."""

from typing import NamedTuple

import numpy as np

from lastlayer.analysis.arrays import Ints, Mask, take
from lastlayer.analysis.calibration_rows import Source, possible_sources
from lastlayer.analysis.data import Data
from lastlayer.analysis.head_fitting import HeadKind
from lastlayer.analysis.intervals import Estimate, rate
from lastlayer.analysis.probe import ProbeProblem
from lastlayer.analysis.probe_tuning import TunedProbe
from lastlayer.analysis.significance import PairedTest, Verdict, paired_tests
from lastlayer.analysis.splitting import rank_within

from ..fitted import Fitted
from ..rows.names import as_toml
from ..settings import FewShot
from .document import NextStep, Row, Section, Table
from .heads import tuned_probe
from .subsets import plain_split
from .words import briefly, paired_cells, points

_SAMPLE_PENALTY = 0.05  # a large study's own is far too weak for a sample of it
_HEADINGS = {
    "shifted_photos_a_class": "Added a class",
    "held_out_shifted_accuracy": "Right on the other half",
    "home_test_accuracy": "Right on test photos",
}


class _Trial(NamedTuple):
    shifted_photos_a_class: int
    photos_added: int
    held_out_shifted_accuracy: Estimate | None
    home_test_accuracy: Estimate | None


def section(fitted: Fitted) -> Section | None:
    study, asked = fitted.study, fitted.study.settings.few_shot
    probe = fitted.heads.get(HeadKind.PROBE)
    enough = Source.SHIFTED in possible_sources(fitted.head)
    if probe is None or not enough or not asked.shifted_shots:
        return None
    trials, tests = study.memo(_mix_in, probe.data, tuned_probe(probe), *plain_split(study), asked)
    if not tests:
        return None
    without, most, test = trials[0], trials[-1], tests[-1]
    rows: list[Row] = [without._asdict()]
    rows += [one._asdict() | paired_cells(its) for one, its in zip(trials[1:], tests, strict=True)]
    note = (
        "Half of the photos from elsewhere supply these, and the other half is scored. Each counts "
        f"as {asked.shifted_weight:g} training photos. Where they show only some classes, part of "
        "a gain is a tilt towards those, paid for on the rest."
    )
    if probe.data.is_large:
        note += " These layers learn from a sample of the training photos."
    next_steps = []
    if test.verdict == Verdict.ABOVE:
        sources = study.cache.rows["source"][fitted.data.shifted].unique()
        reason = (
            f"Up to {most.shifted_photos_a_class} a class gained {points(test.difference)} on the "
            f"rest. In a study file, set learn_from = [{', '.join(map(as_toml, sources))}] under "
            "[roles]."
        )
        next_steps.append(NextStep("Train on some of the photos from elsewhere.", reason))
    return Section(
        "mixing",
        "Training on photos from elsewhere",
        f"Training on up to {most.shifted_photos_a_class} of them a class takes a new last layer "
        f"from {briefly(without.held_out_shifted_accuracy)} to "
        f"{briefly(most.held_out_shifted_accuracy)} on the others, which "
        f"{'may be' if test.verdict == Verdict.TIE else 'is not'} chance. On test photos it goes "
        f"from {briefly(without.home_test_accuracy)} to {briefly(most.home_test_accuracy)}.",
        tables=[Table("mixing", "With and without them", rows, headings=_HEADINGS)],
        notes=[note],
        next_steps=next_steps,
    )


def _mix_in(
    data: Data, probe: TunedProbe, train: Ints, test: Ints, asked: FewShot
) -> tuple[list[_Trial], list[PairedTest]]:
    """The probe with no shifted photos, then more and more, each tested against the first."""
    shifted = np.flatnonzero(data.shifted & ~data.train)
    features, labels = data.training_set(np.intersect1d(data.probe_rows, train))
    first_half = data.positions[shifted] < 0.5
    supply, held_out = shifted[first_half], shifted[~first_half]
    supply = supply[np.isin(data.labels[supply], labels)]
    rank = rank_within(data.labels[supply], data.keys[supply])
    supply, rank = supply[rank < max(asked.shifted_shots)], rank[rank < max(asked.shifted_shots)]
    features = np.concatenate([features, take(data.features, supply)])
    every_label = np.append(labels, data.labels[supply])
    problem = ProbeProblem(features, every_label, data.n_classes, data.rotation)
    # The served probe is the baseline only if it learnt from just these rows.
    heads = {} if data.train.sum() > len(train) or data.is_large else {0: probe}
    penalty = _SAMPLE_PENALTY if data.is_large else probe.penalty
    if not data.is_large:
        problem.start_from(probe.balanced)
    for shots in sorted({0, *asked.shifted_shots}):
        if not heads or (rank < shots).sum() > (rank < max(heads)).sum():
            weights = np.append(np.ones(len(labels)), asked.shifted_weight * (rank < shots))
            heads[shots] = probe.refitted(problem.solve(penalty, weights))

    def right(head: TunedProbe, rows: Ints) -> Mask:
        answers = head.logits(take(data.features, rows)).argmax(axis=1)
        return np.asarray(answers == data.labels[rows])

    groups = data.groups[held_out]
    elsewhere = {shots: right(head, held_out) for shots, head in heads.items()}
    trials = [
        _Trial(
            shots,
            int((rank < shots).sum()),
            rate(elsewhere[shots], groups),
            rate(right(head, test), data.groups[test]),
        )
        for shots, head in heads.items()
    ]
    return trials, paired_tests(
        [(elsewhere[shots], elsewhere[0], groups) for shots in heads if shots]
    )
