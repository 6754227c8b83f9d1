"""Whether more photos would help: the probe on parts of its photos, and a few photos a class."""

import numpy as np

from lastlayer.analysis.core.arrays import Ints, Mask, take
from lastlayer.analysis.core.data import FEW_TRAINING_ROWS, Data, without_middle
from lastlayer.analysis.core.splitting import Keys, rank_within
from lastlayer.analysis.core.threads import spread
from lastlayer.analysis.heads.few_shot import RIDGE_PENALTY, fit_ridge
from lastlayer.analysis.heads.fitting import Head, HeadKind
from lastlayer.analysis.heads.probe_tuning import TunedProbe, probe_problem
from lastlayer.analysis.statistics.intervals import Estimate, rate
from lastlayer.cache.sampling import random_keys

from ..fitted import Fitted
from ..results.document import Plot, Section, Series
from ..results.words import briefly, counted, percent
from ..rows.split import Role
from .heads import answers_of, tuned_probe
from .subsets import MAX_TEST_ROWS, plain_split

_TOLERANCE = 3e-3  # of the loss: accuracy settles long before it does
_LEAST_GAIN = 0.001
Curve = dict[int, Estimate]  # accuracy by the number of photos


def section(fitted: Fitted) -> Section | None:
    probe = fitted.heads.get(HeadKind.PROBE)
    if probe is None or not fitted.split.has(Role.TEST).any():
        return None
    out = Section("few_shot", "Would more photos help?")
    if curve := learning_curve(fitted, probe):
        _add_learning_curve(out, fitted, curve)
    _add_few_shot(out, fitted)
    return out if out.sentence else None


def _add_learning_curve(out: Section, fitted: Fitted, curve: Curve) -> None:
    fewest, most, doubled = min(curve), max(curve), accuracy_when_doubled(curve)
    out.say(
        f"A last layer trained on {fewest:,} of your photos is right for {briefly(curve[fewest])}, "
        f"and one trained on {most:,} for {briefly(curve[most])}."
    )
    if (gain := doubled - curve[most].value) < _LEAST_GAIN:
        out.say("These photos show no gain from more of the same.")
    else:
        out.say(f"If that trend holds, twice as many would give about {percent(doubled)}.")
    now = float(fitted.held_out.correct[fitted.split.has(Role.TEST)].mean())
    if fitted.head.kind != HeadKind.PROBE:  # the probe must first catch up with it
        gain = min(gain, doubled - now)
        out.say(f"With the backbone's own layer it has {percent(now)} already.")
    if gain >= _LEAST_GAIN:
        reason = (
            f"By the learning curve, another {len(fitted.split.rows(Role.TRAIN)):,} would take "
            f"accuracy to roughly {percent(min(now + gain, 1))}."
        )
        out.advise("Add more photos.", reason)
    out.plots.append(_plot("Learning curve", curve, "training photos"))
    table = out.add_table("learning_curve", "The learning curve in figures")
    table.rows = [{"training_photos": n, "accuracy": one} for n, one in curve.items()]


def _plot(title: str, curve: Curve, x_label: str) -> Plot:
    line, ticks = Series(range(len(curve)), list(curve.values())), [f"{n:,}" for n in curve]
    return Plot(title, [line], x_label, "right on test photos", ticks=ticks)


def learning_curve(fitted: Fitted, probe: Head) -> Curve:
    """On a quarter, half and all of the photos. Empty where each point would cost too much."""
    split = fitted.split
    train = np.flatnonzero(probe.data.train)
    test = fitted.data.sample(split.rows(Role.TEST), MAX_TEST_ROWS)
    if probe.data.is_large or len(train) < 4 * len(split.classes):
        return {}
    learnt = float(len(train))
    if Role.TEST in split.cross_validated:
        learnt *= 1 - 1 / probe.data.n_folds
        if len(train) > FEW_TRAINING_ROWS:
            test = test[split.positions[test] >= 0.5]  # the other half is trained on
    if (full := split.rate(answers_of(fitted, HeadKind.PROBE).correct, test)) is None:
        return {}
    parts = fitted.study.memo(_on_parts, probe.data, tuned_probe(probe), train, test)
    parts = {photos: accuracy for photos, accuracy in parts.items() if photos < round(learnt)}
    return parts and parts | {round(learnt): full}


def accuracy_when_doubled(curve: Curve) -> float:
    """If the error goes on falling as a power of the number of photos."""
    errors = [max(1 - one.value, 0.5 / one.n) for one in curve.values()]
    power = np.clip(np.polyfit(np.log(list(curve)), np.log(errors), 1)[0], -1, 0)
    return float(1 - (1 - curve[max(curve)].value) * 2**power)


def _on_parts(data: Data, probe: TunedProbe, train: Ints, test: Ints) -> Curve:
    """Parts are whole folds. With few rows each part takes its turn, which evens out luck."""
    features, curve = take(data.features, test), {}
    for parts in (4, 2):
        part_of = (data.positions * parts).astype(int)
        right, turns, sizes = np.zeros(len(test)), np.zeros(len(test)), []
        for part in range(parts if len(train) <= FEW_TRAINING_ROWS else 1):
            rows = train[part_of[train] == part]
            if len(np.unique(data.train_labels[rows])) < 2:
                continue
            problem = probe_problem(data, *data.training_set(rows), probe.middle_share)
            # With many rows, coming down from strong penalties takes fewer steps in all.
            for factor in (100, 10, 1) if len(train) > FEW_TRAINING_ROWS else (1,):
                fit = problem.solve(factor * probe.penalty, tolerance=_TOLERANCE)
            unseen = ~data.in_folds[test] | (part_of[test] != part)
            answers = probe.refitted(fit).logits(features).argmax(axis=1)
            right += unseen & (answers == data.labels[test])
            turns += unseen
            sizes.append(len(rows))
        scored = turns > 0
        if accuracy := rate(right[scored] / turns[scored], data.groups[test[scored]]):
            curve[round(np.mean(sizes))] = accuracy
    return curve


def _add_few_shot(out: Section, fitted: Fitted) -> None:
    study, split, asked = fitted.study, fitted.split, fitted.study.settings.few_shot
    train, test = plain_split(study)
    sizes = np.bincount(split.labels[train], minlength=len(split.classes))
    counts = sorted({count for count in asked.shots if count <= np.median(sizes)})
    if not counts or not len(test):
        return
    about = (
        f"Ridge regression to ±1 targets on standardised features, penalty {RIDGE_PENALTY:g}; the "
        f"mean of {asked.seeds} draws. The range allows for the test photos, not for the draws."
    )
    if beyond := sorted(set(asked.shots) - set(counts)):
        about += f" Left out: {', '.join(map(str, beyond))}, more than most classes have."
    table = out.add_table("few_shot", "Very few photos, in figures", about=about)
    digests, curve = study.cache.rows["digest"].iloc[train], {}
    keys = [random_keys(digests, study.settings.seed + 2 + draw) for draw in range(asked.seeds)]
    for count, right in study.memo(_ridge_right, study.data, train, keys, counts, test).items():
        if accuracy := rate(right.mean(axis=0), split.groups[test]):
            curve[count] = accuracy
        table.add(
            shots=count,
            few_shot_accuracy=accuracy,
            worst_seed=float(right.mean(axis=1).min()),
            best_seed=float(right.mean(axis=1).max()),
            classes_with_fewer_rows=int((sizes < count).sum()) or None,
        )
    fewest, accuracy = counts[0], curve[counts[0]]
    out.say(f"With only {counted(fewest)} a class, a simpler method reaches {briefly(accuracy)}.")
    out.plots.append(_plot("With very few photos", curve, "photos a class"))


def _ridge_right(
    data: Data, train: Ints, keys: list[Keys], counts: list[int], test: Ints
) -> dict[int, Mask]:
    """By photos a class, (draws, test rows): which are right. Each of `keys` makes one draw."""
    last_layer = without_middle(data.features, data.n_middle)
    features = take(last_layer, test)
    ranks = [rank_within(data.labels[train], draw) for draw in keys]

    def right_after(rows: Ints) -> Mask:
        head = fit_ridge(take(last_layer, rows), data.train_labels[rows], data.n_classes)
        return np.asarray(head.apply(features).argmax(axis=1) == data.labels[test])

    return {n: np.stack(spread(right_after, [train[rank < n] for rank in ranks])) for n in counts}
