from dataclasses import replace

import numpy as np
import pytest

from helpers import clusters
from lastlayer import Classifier
from lastlayer.analysis.core.data import OwnHead
from lastlayer.analysis.core.default_split import split_rows
from lastlayer.analysis.heads.combined import fit_combined_head
from lastlayer.analysis.heads.fitting import HeadKind
from lastlayer.analysis.heads.linear import LinearHead
from lastlayer.analysis.heads.probe_tuning import tune_probe

CLASSES, WIDTH, NOISE = 6, 64, 3.0
CENTRES = clusters(CLASSES, 1, WIDTH, noise=0)[0]
FRESH = clusters(CLASSES, 300, WIDTH, NOISE, seed=99)


def own_head(error=0.0, columns=range(CLASSES)):
    weight = CENTRES + error * np.random.default_rng(7).normal(size=CENTRES.shape)
    layer = weight / NOISE**2, -(weight**2).sum(axis=1) / 2 / NOISE**2
    return OwnHead(LinearHead(*(part.astype("f4") for part in layer)), np.array(columns))


def data_of(each, own, seed=0):
    x, y = clusters(CLASSES, each, WIDTH, NOISE, seed)
    return replace(split_rows(x.astype("f4"), y, None, 0), own_head=own)


def fitted(data, kind=None):
    classifier = Classifier()
    return classifier, classifier.fit_split(data, np.arange(CLASSES), head_kind=kind)


def accuracy(each, own, kind=None):
    return np.mean([fitted(data_of(each, own, n), kind)[0].score(*FRESH) for n in range(4)])


@pytest.mark.parametrize("each", [4, 8])
def test_the_sum_beats_both_of_its_ends(each):
    own = own_head(error=1.4)
    ends = [accuracy(each, own, kind) for kind in (HeadKind.OWN, HeadKind.PROBE)]
    assert accuracy(each, own) > max(ends) + 0.02


def test_names_that_mean_nothing_cost_nothing():
    assert accuracy(8, own_head(columns=[1, 2, 3, 4, 5, 0])) > accuracy(8, None) - 0.01


def test_a_class_that_the_backbone_lacks_has_no_prior():
    classifier = fitted(data_of(8, own_head(columns=[0, 1, 2, 3, 4, -1])))[0]
    assert classifier.score(*FRESH) > fitted(data_of(8, None))[0].score(*FRESH) + 0.03
    assert classifier.score(FRESH[0][-300:], FRESH[1][-300:]) > 0.5


def test_an_own_head_that_cannot_be_bettered_is_served_unchanged():
    classifier, fit = fitted(data_of(60, own := own_head()))
    assert fit.head.kind == HeadKind.OWN
    assert (classifier.layer_.head.bias == own.layer.bias).all()


def test_one_photo_a_class_works_and_promises_nothing():
    classifier = fitted(data_of(1, own_head(error=1.0)))[0]
    assert set(classifier.answer(FRESH[0]).decision) == {"review"}
    assert classifier.score(*FRESH) > fitted(data_of(1, None))[0].score(*FRESH) + 0.1


def test_a_class_without_photos_is_left_to_the_own_head():
    data = data_of(8, own_head()).select(np.arange(40))
    assert fitted(data)[0].score(FRESH[0][-300:], FRESH[1][-300:]) > 0.6


def test_a_fold_does_not_choose_its_own_share():
    data = data_of(20, own_head(error=1.4))
    held = data.folds == 0  # the own head is badly wrong on this fold alone, and nothing learns it
    features = np.where(
        held[:, None], 3 * data.own_head.layer.weight[data.labels - 1] * NOISE**2, data.features
    )
    data = replace(data, features=features, train_labels=np.where(held, -1, data.labels))
    probes = tune_probe(data)
    without, *_, final = fit_combined_head(data, data.own_head, probes).fits
    assert without.own_share > final.own_share + 0.1


def test_one_class_is_answered_or_refused():
    x, y = clusters(2, 400, 32, noise=0.5)
    answers = Classifier().fit(x[:200], ["good"] * 200).answer(x[200:])
    assert set(answers.label) == {"good"} and set(answers.decision) == {"answer", "refuse"}
    assert answers.accepted[:200].mean() > 0.95 and not answers.accepted[y[200:] == 1].any()
