from dataclasses import FrozenInstanceError, replace

import numpy as np
import pytest

from helpers import make_cache, modules_after
from lastlayer.cache import write_cache
from lastlayer.study import Settings, fit_study, measure_study, open_study
from lastlayer.study.fit.heads import training_set
from lastlayer.study.rows.design import Role
from lastlayer.study.settings import Gate

NAMES = ["ant", "bee", "cow", "doe"]


def fit(cache, **settings):
    return fit_study(open_study(cache, Settings(**settings)))


@pytest.mark.parametrize(
    ("own", "head"),
    [(NAMES, "own"), (None, "probe"), ([*NAMES[:3], "elk"], "probe"), (NAMES[::-1], "probe")],
)
def test_which_head_is_served(own, head):
    assert fit(make_cache(own=own)).head.kind == head


@pytest.mark.parametrize(
    ("each", "noise", "role"),
    [(125, 1.5, Role.SHIFTED), (124, 1.5, Role.VALIDATION), (125, 5, Role.VALIDATION)],
)
def test_shifted_rows_serve_only_when_many_and_close(each, noise, role):
    assert fit(make_cache(shifted=each, shifted_noise=noise)).calibrated.role == role


def test_test_and_outside_rows_fit_nothing():
    cache = make_cache(shifted=150, outside=50)
    first = fit(cache)
    features = cache.features.copy()
    features[first.design.has(Role.TEST, Role.OUTSIDE)] *= -3
    second = fit(replace(cache, features=features))
    assert (first.layer.head.weight == second.layer.head.weight).all()
    assert first.layer.policy == second.layer.policy


def test_a_small_validation_set_borrows_out_of_fold_training_scores():
    fitted = fit(make_cache(each=30))
    scored, train = fitted.gate.scored, fitted.design.has(Role.TRAIN)
    assert (fitted.gate.threshold.whole.n, fitted.gate.threshold.whole.level) == (96, 0.98)
    assert scored.out_of_sample[train].mean() > 1.05 * scored.served[train].mean()
    judged, served = (t.label_probability[train].mean() for t in (fitted.judged, fitted.served))
    assert judged < served - 0.02
    fewer = fit(make_cache(NAMES[:2], each=10))
    largest = fewer.gate.scored.out_of_sample[~fewer.design.has(Role.TEST)].max()
    assert vars(fewer.gate.threshold.whole) == {"value": largest, "level": 16 / 17, "n": 16}


def test_a_fine_tuned_model_cannot_borrow_the_rows_that_it_was_trained_on():
    split = ["train", "train", "train", "val", "test"] * 24
    pretrained, tuned = (
        fit(make_cache(each=30, split=split, own=own)).gate.threshold.whole for own in (None, NAMES)
    )
    assert pretrained.n == 96 and (tuned.n, tuned.level) == (24, 24 / 25)


def test_a_budget_sets_the_threshold_from_outside_rows():
    fitted = fit(make_cache(outside=500), gate=Gate(max_outside=0.1))
    outside = fitted.design.has(Role.OUTSIDE)
    assert fitted.served.accepted[outside].sum() == 49
    assert fitted.judged.accepted[outside].mean() == pytest.approx(0.1, abs=0.02)


def test_a_test_set_stays_whole_and_gets_the_own_head():
    fitted = fit(make_cache(own=NAMES, split=["val"] * 480))
    rates = measure_study(fitted).headline
    assert rates["test_accuracy"].n == 480 and rates["test_ece"] is None and fitted.layer is None
    with pytest.raises(ValueError, match="remake"):
        fit(make_cache(split=["test"] * 480))


def test_views_augment_the_probe_with_training_rows_only(tmp_path):
    cache = make_cache()
    made = replace(cache.provenance, recipe=replace(cache.provenance.recipe, view={"blur": 1}))
    write_cache(replace(cache, features=cache.features + 1, provenance=made), tmp_path / "view.h5")
    study = open_study(cache, Settings(augment=(tmp_path / "view.h5",)))
    some = study.design.rows(Role.TRAIN)[::2]
    features, labels = training_set(study.examples, some)
    assert (features == np.concatenate([cache.features[some], cache.features[some] + 1])).all()
    assert (labels == np.tile(study.design.labels[some], 2)).all()


def test_a_study_and_its_fit_are_frozen():
    fitted = fit(make_cache())
    for frozen, name in ((fitted, "judged"), (fitted.study, "settings")):
        with pytest.raises(FrozenInstanceError):
            setattr(frozen, name, None)


def test_figures_need_no_drawing():
    code = """
import numpy as np
from lastlayer.cache import from_arrays
from lastlayer.study import fit_study, measure_study, open_study
cache = from_arrays(np.random.default_rng(0).normal(size=(60, 4)), [0, 1] * 30)
assert measure_study(fit_study(open_study(cache))).headline["test_accuracy"].n
"""
    assert "matplotlib" not in modules_after(code)
