"""What training on some of the shifted photos would gain on the rest of them."""

from typing import NamedTuple

import numpy as np

from lastlayer.analysis.calibration.fitting import Source, possible_sources
from lastlayer.analysis.core.arrays import Ints, Mask, take
from lastlayer.analysis.core.data import Data
from lastlayer.analysis.core.splitting import rank_within
from lastlayer.analysis.heads.fitting import HeadKind
from lastlayer.analysis.heads.probe_tuning import TunedProbe, probe_problem
from lastlayer.analysis.statistics.intervals import rate
from lastlayer.analysis.statistics.significance import Verdict, paired_tests

from ..fitted import Fitted
from ..results.document import Section
from ..results.words import briefly, paired_cells, points
from ..settings import FewShot
from .heads import tuned_probe
from .steps import learn_from
from .subsets import plain_split

_SAMPLE_PENALTY = 0.05  # a large study's own is far too weak for a sample of it


class _Trial(NamedTuple):
    """Which of the held-out shifted rows, and of the test rows, a probe gets right."""

    photos_added: int
    elsewhere: Mask
    at_home: Mask


def section(fitted: Fitted) -> Section | None:
    study, asked = fitted.study, fitted.study.settings.few_shot
    probe = fitted.heads.get(HeadKind.PROBE)
    enough = Source.SHIFTED in possible_sources(fitted.head)
    if probe is None or not enough or not asked.shifted_shots:
        return None
    data, (train, test) = probe.data, plain_split(study)
    shifted = np.flatnonzero(data.shifted & ~data.train)
    supply, scored = shifted[data.positions[shifted] < 0.5], shifted[data.positions[shifted] >= 0.5]
    trials = study.memo(_mix_in, data, tuned_probe(probe), train, test, supply, scored, asked)
    if len(trials) < 2:
        return None
    out = Section("mixing", "Training on photos from elsewhere")
    table = out.add_table("mixing", "With and without them")
    groups = data.groups[scored]
    elsewhere = {shots: rate(one.elsewhere, groups) for shots, one in trials.items()}
    at_home = {shots: rate(one.at_home, data.groups[test]) for shots, one in trials.items()}
    tests = paired_tests([(trials[n].elsewhere, trials[0].elsewhere, groups) for n in trials if n])
    for shots, paired in zip(trials, [None, *tests], strict=True):
        table.add(
            shifted_photos_a_class=shots,
            photos_added=trials[shots].photos_added,
            held_out_shifted_accuracy=elsewhere[shots],
            home_test_accuracy=at_home[shots],
            **(paired_cells(paired) if paired else {}),
        )
    most, verdict = max(trials), tests[-1].verdict
    out.say(
        f"Training on up to {most} of them a class takes a new last layer from "
        f"{briefly(elsewhere[0])} to {briefly(elsewhere[most])} on the others, which "
        f"{'may be' if verdict == Verdict.TIE else 'is not'} chance. On test photos it goes from "
        f"{briefly(at_home[0])} to {briefly(at_home[most])}."
    )
    out.small_print.append(
        "Half of the photos from elsewhere supply these, and the other half is scored. Each counts "
        f"as {asked.shifted_weight:g} training photos. Where they show only some classes, part of "
        "a gain is a tilt towards those, paid for on the rest."
    )
    if data.is_large:
        out.small_print.append("These layers learn from a sample of the training photos.")
    step = learn_from(study, study.cache.rows["source"][data.shifted].unique())
    if step and verdict == Verdict.ABOVE:
        reason = (
            f"Up to {most} a class gained {points(tests[-1].difference)} on the rest. {step.text}"
        )
        out.advise("Train on some of the photos from elsewhere.", reason)
    return out


def _mix_in(
    data: Data,
    probe: TunedProbe,
    train: Ints,
    test: Ints,
    supply: Ints,
    scored: Ints,
    asked: FewShot,
) -> dict[int, _Trial]:
    """By photos a class from `supply`: the probe with none of them, then more and more."""
    features, labels = data.training_set(np.intersect1d(data.probe_rows, train))
    supply = supply[np.isin(data.labels[supply], labels)]
    rank = rank_within(data.labels[supply], data.keys[supply])
    supply, rank = supply[rank < max(asked.shifted_shots)], rank[rank < max(asked.shifted_shots)]
    features = np.concatenate([features[:], take(data.features, supply)])
    every_label = np.append(labels, data.labels[supply])
    problem = probe_problem(data, features, every_label, probe.middle_share)
    # The served probe is the baseline only if it learnt from just these rows.
    heads = {} if data.train.sum() > len(train) or data.is_large else {0: probe}
    penalty = _SAMPLE_PENALTY if data.is_large else probe.penalty
    if not data.is_large:
        problem.start_from(probe.balanced)
    for shots in sorted({0, *asked.shifted_shots}):
        if not heads or (rank < shots).sum() > (rank < max(heads)).sum():
            weights = np.append(
                np.ones(len(labels)), np.where(rank < shots, asked.shifted_weight, 0)
            )
            heads[shots] = probe.refitted(problem.solve(penalty, weights))

    def right(head: TunedProbe, rows: Ints) -> Mask:
        answers = head.logits(take(data.features, rows)).argmax(axis=1)
        return np.asarray(answers == data.labels[rows])

    return {
        shots: _Trial(int((rank < shots).sum()), right(head, scored), right(head, test))
        for shots, head in heads.items()
    }
