from dataclasses import replace

import numpy as np
import pytest

from helpers import make_cache
from lastlayer.analysis import conformal_threshold, fit_temperature
from lastlayer.cache import write_cache
from lastlayer.study import Settings, open_study
from lastlayer.study.headline import headline_rates
from lastlayer.study.roles import Role
from lastlayer.study.settings import Gate

NAMES = ["ant", "bee", "cow", "doe"]


@pytest.mark.parametrize(
    ("own", "head"),
    [
        (NAMES, "own"),
        (None, "probe"),
        (["ant", "bee", "cow", "elk"], "probe"),
        (NAMES[::-1], "probe"),
    ],
)
def test_which_head_is_served(own, head):
    assert open_study(make_cache(own=own)).choice.head == head


@pytest.mark.parametrize(
    ("each", "noise", "basis"),
    [(125, 1.5, Role.SHIFTED), (124, 1.5, Role.VALIDATION), (125, 5, Role.VALIDATION)],
)
def test_shifted_rows_serve_only_when_many_and_close(each, noise, basis):
    assert open_study(make_cache(shifted=each, shifted_noise=noise)).basis == basis


def test_test_and_outside_rows_fit_nothing():
    cache = make_cache(shifted=150, outside=50)
    first = open_study(cache)
    features = cache.features.copy()
    features[first.design.has(Role.TEST, Role.OUTSIDE)] *= -3
    second = open_study(replace(cache, features=features))
    assert (first.head.weight == second.head.weight).all()
    assert (first.temperature, first.cut.value) == (second.temperature, second.cut.value)
    assert first.sets["shifted"]["LAC"].threshold == second.sets["shifted"]["LAC"].threshold


def test_shifted_rows_are_judged_by_the_other_folds():
    study = open_study(make_cache(shifted=150))
    design, scores = study.design, study.gate.scores
    for fold in range(5):
        held = design.has(Role.SHIFTED) & (design.turns % 5 == fold)
        rest = design.has(Role.SHIFTED) & ~held
        assert (
            study.cut.accepted[held]
            == (scores[held] <= conformal_threshold(scores[rest], 0.98).value)
        ).all()
        p = np.exp(study.logits[held] / fit_temperature(study.logits[rest], design.labels[rest]))
        assert study.answers.confidence[held] == pytest.approx(
            p.max(axis=1) / p.sum(axis=1), abs=1e-5
        )


def test_a_small_validation_set_borrows_out_of_fold_training_scores():
    study = open_study(make_cache(each=30))
    assert (study.cut.n, study.cut.level) == (96, 0.98)
    train = study.design.has(Role.TRAIN)
    assert study.gate_scores("mahalanobis++")[train].mean() > 1.05 * study.gate.scores[train].mean()
    assert not np.allclose(study.out_of_sample_logits[:][train], study.logits[train], atol=0.01)
    fewer = open_study(make_cache(NAMES[:2], each=10))
    assert (fewer.cut.n, fewer.cut.level) == (16, 16 / 17)
    assert fewer.cut.value == np.nanmax(
        fewer.gate_scores("mahalanobis++")[~fewer.design.has(Role.TEST)]
    )


def test_a_fine_tuned_model_cannot_borrow_the_rows_that_it_was_trained_on():
    split = ["train", "train", "train", "val", "test"] * 24
    pretrained, tuned = (
        open_study(make_cache(each=30, split=split, own=own)) for own in (None, NAMES)
    )
    assert pretrained.cut.n == 96 and (tuned.cut.n, tuned.cut.level) == (24, 24 / 25)


def test_a_budget_sets_the_threshold_from_outside_rows():
    study = open_study(make_cache(outside=500), Settings(gate=Gate(max_outside=0.1)))
    assert (study.gate.scores[study.design.has(Role.OUTSIDE)] <= study.cut.value).sum() == 49
    assert headline_rates(study)["outside_accepted"].value == pytest.approx(0.1, abs=0.02)


def test_a_test_set_stays_whole_and_gets_the_own_head():
    study = open_study(make_cache(own=NAMES, split=["val"] * 480))
    rates = headline_rates(study)
    assert rates["test_accuracy"].n == 480 and rates["test_ece"] is None and study.cut is None
    with pytest.raises(ValueError, match="remake"):
        headline_rates(open_study(make_cache(split=["test"] * 480)))


def test_views_augment_the_probe_with_training_rows_only(tmp_path):
    cache = make_cache()
    recipe = replace(cache.provenance.recipe, view={"blur": 1})
    view = replace(
        cache, features=cache.features + 1, provenance=replace(cache.provenance, recipe=recipe)
    )
    write_cache(view, tmp_path / "view.h5")
    study = open_study(cache, Settings(augment=(tmp_path / "view.h5",)))
    train = study.design.rows(Role.TRAIN)
    assert study.training.origins.tolist() == [*train, *train]
    assert (study.training.features[len(train) :] == view.features[train]).all()
