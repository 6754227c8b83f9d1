from dataclasses import replace

import numpy as np

from helpers import clusters
from lastlayer.analysis.core.cross_fitting import combine, cross_fit
from lastlayer.analysis.core.default_split import split_rows
from lastlayer.analysis.heads.probe_tuning import tune_probe

FOLDS = np.array([0, 2, 0, 2, 2, 0])


def seen(rows):
    return cross_fit(lambda kept, _: set(kept.tolist()), np.array(rows), FOLDS)


def by_row(fitted):
    return [fitted.fits[judge] for judge in fitted.fold_of]


def test_no_row_is_judged_by_its_own_fold_and_the_others_get_the_whole_fit():
    fitted = seen([0, 1, 2, 3])
    assert by_row(fitted) == [{1, 3}, {0, 2}, {1, 3}, {0, 2}, {0, 1, 2, 3}, {0, 1, 2, 3}]
    assert fitted.without(1) == fitted.without(7) == fitted.final_fit == {0, 1, 2, 3}


def test_joint_fits_give_each_row_its_own_judge_of_every_part():
    first, second = seen([0, 1, 2]), seen([1, 3, 4, 5])
    joint = combine(lambda *parts: parts, first, second)
    assert by_row(joint) == list(zip(by_row(first), by_row(second), strict=True))
    assert joint.final_fit == (first.final_fit, second.final_fit)


def test_the_fold_that_holds_a_sure_mistake_is_not_sharpened():
    """Its mistake would then outrank right answers, and leave no cut-off that can be proven."""
    sharpness = []
    for seed in range(8):
        x, y = clusters(4, 24, noise=1.0, seed=seed)
        y[0] = 1
        data = split_rows(x.astype("f4"), y, np.arange(len(y)), 0)
        probes = tune_probe(data)
        norms = np.array([np.linalg.norm(probe.weight) for probe in probes.fits[:-1]])
        sharpness.append(norms[probes.fold_of[0]] / np.median(norms))
    assert np.mean(sharpness) < 1.25


def test_a_fold_with_no_other_rows_to_tune_on_still_gets_a_probe():
    x, y = clusters(4, 10, noise=0.5)
    data = split_rows(x.astype("f4"), y, np.arange(len(y)), 0)
    probes = tune_probe(replace(data, calibration=data.folds == data.folds[0]))
    assert all(np.isfinite(probe.weight).all() for probe in probes.fits)
