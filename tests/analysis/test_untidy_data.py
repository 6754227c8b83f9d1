"""The mechanisms that keep the promises on untidy data, each on data made to need it."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import binom, norm

from helpers import clusters
from lastlayer import Classifier
from lastlayer.analysis import auroc
from lastlayer.analysis.calibration.fitting import stray_rows
from lastlayer.analysis.checks.related import find_related
from lastlayer.analysis.checks.strays import find_strays
from lastlayer.analysis.core.default_split import split_rows
from lastlayer.analysis.core.threads import directly
from lastlayer.analysis.heads.fitting import fit_heads
from lastlayer.analysis.policy.risk_control import (
    NEVER,
    allowed_failures,
    choose_cutoff,
    rows_to_prove,
)
from lastlayer.cache import from_arrays
from lastlayer.study import fit_study, open_study

RANDOM = np.random.default_rng


def videos(tracks, frames, seed=0):
    """Frames are too unlike to be near copies, but a probe can still recognise their track."""
    x, y = clusters(3, tracks, 128, noise=6, seed=seed)
    jitter = 5 * RANDOM(seed + 9).normal(size=(len(x) * frames, 128))
    return np.repeat(x, frames, axis=0) + jitter, np.repeat(y, frames)


def test_runs_in_file_order_are_held_out_together():
    (x, y), order = videos(12, 8), RANDOM(0).permutation(288)
    in_order, shuffled = Classifier().fit(x, y), Classifier().fit(x[order], y[order])
    delivered = in_order.score(*videos(300, 1, seed=1))
    assert shuffled.held_out_.correct.mean() > delivered + 0.2
    assert in_order.held_out_.correct.mean() == pytest.approx(delivered, abs=0.12)
    assert 20 < len(set(in_order.held_out_.groups)) < 42
    assert len(set(Classifier().fit(x, y, np.arange(288) // 2).held_out_.groups)) == 144


def scenes(count, frames, seed=0):
    """Each scene shows both classes, in no order."""
    rng = RANDOM(seed)
    y = rng.integers(2, size=count * frames)
    x = np.repeat(2 * rng.normal(size=(count, 128)), frames, axis=0) + rng.normal(
        size=(len(y), 128)
    )
    x[:, :8] += 1.2 * y[:, None]
    return x, y


@pytest.mark.parametrize("through", ["arrays", "class folders"])
def test_a_scene_with_several_classes_is_held_out_whole(through):
    x, y = scenes(40, 10)
    if through == "arrays":
        classifier = Classifier().fit(x, y)
    else:
        paths = [f"{label}/frame{number}.jpg" for number, label in enumerate(y)]
        classifier = fit_study(open_study(from_arrays(x, y, columns={"path": paths}))).classifier
    groups = classifier.held_out_.groups.reshape(40, 10)
    assert (groups == groups[:, :1]).all(axis=1).mean() > 0.9 and len(np.unique(groups)) > 25
    new, truth = scenes(2000, 1, seed=1)
    delivered = np.mean(classifier.predict(new).astype(int) == truth)
    assert classifier.held_out_.correct.mean() == pytest.approx(delivered, abs=0.06)


@pytest.mark.parametrize("width", [2, 16, 256])
def test_independent_rows_form_no_runs(width):
    for seed in range(20):
        x, y = clusters(5, 30, width, seed=seed)
        assert (find_related(x, y, 0 * y).runs == np.arange(150)).all()


def test_copies_are_found_in_any_order_and_under_another_label():
    x, y = clusters(4, 40, 64)
    x[[5, 100, 130]] = x[[30, 7, 70]] + 0.02 * RANDOM(1).normal(size=(3, 64))
    copies = find_related(x, y, 0 * y).copies
    assert {row: copies[row] for row in np.flatnonzero(copies != range(160))} == {
        30: 5,
        100: 7,
        130: 70,
    }


def test_a_burst_is_one_group_and_a_tight_kind_is_not():
    x, y = clusters(5, 40, 64, noise=0.2)
    kinds = Classifier().fit(x, y.clip(max=3))
    assert len(set(kinds.held_out_.groups)) == 200
    assert not kinds.answer(RANDOM(3).normal(size=(50, 64))).accepted.any()
    x, y = clusters(4, 40, 64)
    x[:40] = x[0] + 0.03 * RANDOM(1).normal(size=(40, 64))
    held_out = Classifier().fit(x, y).held_out_
    assert len(set(held_out.groups[:40])) == 1 and not held_out.correct[:40].any()


def test_strays_are_found_and_do_not_open_the_gate():
    x, y = clusters(6, 80, 32, noise=0.8)
    junk, labels = 1.3 * RANDOM(5).normal(size=(315, 32)), RANDOM(6).integers(6, size=15)
    data = split_rows(np.vstack([x, junk[:15]]).astype("f4"), np.append(y, labels), None, 0)
    strays = (classifier := Classifier()).fit_split(data, np.arange(6)).head.strays.found
    assert (strays >= 480).sum() >= 7 and (strays < 480).sum() <= 2
    assert classifier.answer(junk[15:]).accepted.mean() < 0.1
    assert classifier.answer(clusters(6, 300, 32, 0.8, seed=1)[0]).accepted.mean() > 0.96


def test_far_rows_with_good_labels_are_no_strays():
    x, y = clusters(6, 80, 32, noise=0.8)
    x[::30] += 2 * RANDOM(5).normal(size=32)
    data = split_rows(x.astype("f4"), y, None, 0)
    assert not len(Classifier().fit_split(data, np.arange(6)).head.strays.found)


def test_the_hard_rows_of_a_small_study_are_no_strays():
    named = 0
    for seed in range(12):
        x, y = clusters(8, 10, 256, noise=2.2, seed=seed)
        head = fit_heads(split_rows(x.astype("f4"), y, None, 0), None, directly)[0]
        named += len(stray_rows(head).found) > 0
    assert named <= 1


def test_a_row_with_a_believable_label_is_set_aside_but_never_named():
    x, y = clusters(2, 200, 32, noise=0.5)
    x[:24] = RANDOM(5).normal(size=(24, 32))
    strays = find_strays(x, y, np.where(np.arange(400) < 12, 0.2, 0.9))
    assert len(strays.found) > 6 and strays.found.max() < 12
    assert len(strays.suspected) == 2 * len(strays.found) and strays.suspected.max() < 24


def test_dropping_the_mistakes_raises_no_figure():
    x, y = clusters(3, 50, 128, noise=6)
    data, before, after = split_rows(x.astype("f4"), y, None, 0), Classifier(), Classifier()
    before.fit_split(data, np.arange(3))
    taught = np.where(before.held_out_.correct, y, -1)
    after.fit_split(replace(data, train_labels=taught), np.arange(3))
    assert not (after.held_out_.correct & ~before.held_out_.correct).any()
    assert (after.predict(x) != before.predict(x)).any()


def overlapping(counts, seed=0):
    """Classes 0 and 1 overlap, and the others stand apart."""
    y = np.repeat(np.arange(len(counts)), counts)
    centres = 6 * np.eye(8)[: len(counts)]
    centres[1] = centres[0] + 2.5 * np.eye(8)[7]
    return centres[y] + RANDOM(seed).normal(size=(len(y), 8)), y


def test_the_error_target_holds_in_the_stated_class_mix():
    x, y = overlapping([150, 150, 600, 600])
    classifier = Classifier(0.05, class_mix={0: 9, 1: 9, 2: 1, 3: 1}).fit(x, y)
    fresh, labels = overlapping([4500, 4500, 500, 500], seed=1)
    answers = classifier.answer(fresh)
    assert answers.automatic.mean() > 0.4
    assert (answers.label != labels)[answers.automatic].mean() < 0.05


def missed(classifier, label):
    fresh, labels = overlapping([3000] * 3, seed=999)
    answers = classifier.answer(fresh)
    return (answers.automatic & (answers.label != label))[labels == label].mean()


def test_max_missed_is_kept_nine_times_in_ten():
    draws = [overlapping([300, 150, 50], seed) for seed in range(20)]
    rates = [missed(Classifier(max_missed={1: 0.05}).fit(*draw), 1) for draw in draws]
    assert np.mean(np.array(rates) > 0.05) <= 0.2 and np.median(rates) > 0.015
    assert missed(Classifier().fit(*draws[0]), 1) > 0.12


def test_max_missed_that_cannot_be_proven_says_what_it_takes():
    x, y = overlapping([300, 100, 50])
    classifier = Classifier(max_missed={1: 0.01})
    fit = classifier.fit_split(split_rows(x.astype("f4"), y, np.arange(450), 0), np.arange(3))
    assert binom.cdf(0, 229, 0.01) > 0.1 > binom.cdf(0, 230, 0.01) and rows_to_prove(0.01) == 230
    assert 130 <= fit.policy.reviews.final_fit.rows_short[1] < 140
    answers = classifier.answer(x)
    assert set(answers.label[answers.automatic]) == {1}


def test_allowed_failures_follow_the_binomial():
    for rows in (10, 45, 200, 1000):
        assert (
            allowed_failures(np.array(1.0 * rows), 0.05)
            == (binom.cdf(range(rows), rows, 0.05) <= 0.1).sum() - 1
        )


def test_a_rare_class_is_guarded_at_a_bounded_cost():
    x, y = overlapping([150, 8, 600])
    guarded = Classifier(0.05).fit(x, y)
    assert missed(guarded, 1) < 0.25 * missed(Classifier().fit(x, y), 1)
    assert guarded.held_out_.automatic[y != 1].mean() > 0.84


def test_learn_then_test_stops_at_its_first_failure():
    confidence, correct = np.linspace(1, 0.9, 4000), np.ones(4000, bool)
    correct[2500:2640] = False  # too many at first, and few enough among all the rows
    cutoff = choose_cutoff(confidence**0.5, correct, np.arange(4000), 0.045)
    assert binom.cdf(140, 4000, 0.045) < 0.1 and cutoff.value > confidence[2700] ** 0.5


def test_two_early_mistakes_do_not_lose_a_target():
    confidence, correct = np.linspace(1, 0.98, 3000), np.ones(3000, bool)
    correct[[3, 40, 90, 200, 900, 2500]] = False
    assert choose_cutoff(confidence, correct, np.arange(3000), 0.02).value < NEVER


@pytest.mark.parametrize("shift", [1, 2, 3])
def test_aurocs_interval_covers_with_eight_rows(shift):
    draws = [
        (RANDOM(n).normal(size=300), RANDOM(n + 999).normal(shift, size=8)) for n in range(500)
    ]
    truth, estimates = norm.cdf(shift / 2**0.5), [auroc(*draw) for draw in draws]
    assert np.mean([one.low <= truth <= one.high for one in estimates]) >= 0.94
