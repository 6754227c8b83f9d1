from dataclasses import FrozenInstanceError, replace

import numpy as np
import pytest

from helpers import clusters, make_cache, modules_after
from lastlayer.analysis import fit_probe
from lastlayer.cache import from_arrays, write_cache
from lastlayer.study import Settings, fit_study, measure_study, open_study
from lastlayer.study.rows.split import Role
from lastlayer.study.sections import targets, withheld
from lastlayer.study.settings import Confidence, Gate, Splits

PLAIN = Splits(validation=0.15, test=0.2)
NAMES = ["ant", "bee", "cow", "doe"]


def fit(cache, **settings):
    return fit_study(open_study(cache, Settings(**settings)))


@pytest.mark.parametrize(
    ("own", "head"),
    [(NAMES, "own"), (None, "probe"), ([*NAMES[:3], "elk"], "combined"), (NAMES[::-1], "probe")],
)
def test_which_head_is_served(own, head):
    assert fit(make_cache(own=own)).head.kind == head


@pytest.mark.parametrize(
    ("each", "noise", "role"),
    [
        (125, 1.5, Role.SHIFTED),
        (124, 1.5, Role.VALIDATION),
        (125, 5, Role.VALIDATION),
        (125, 1.1, Role.VALIDATION),
    ],
)
def test_shifted_rows_serve_only_when_many_and_close(each, noise, role):
    assert fit(make_cache(shifted=each, shifted_noise=noise)).source == role.word


def test_test_and_outside_rows_fit_nothing():
    cache = make_cache(shifted=150, outside=50)
    first = fit(cache, splits=PLAIN)
    features = cache.features.copy()
    features[first.split.has(Role.TEST, Role.OUTSIDE)] *= -3
    second = fit(replace(cache, features=features), splits=PLAIN)
    assert (first.layer.head.weight == second.layer.head.weight).all()
    assert repr(first.layer.policy) == repr(second.layer.policy)


def test_a_small_validation_set_borrows_out_of_fold_training_scores():
    fitted = fit(make_cache(each=30), splits=PLAIN)
    train = fitted.split.has(Role.TRAIN)
    assert (
        fitted.policy.gate_thresholds.final_fit.common.n,
        fitted.policy.gate_thresholds.final_fit.common.level,
    ) == (96, 0.98)
    assert fitted.gate_scores[train].mean() > 0.1 + fitted.final_fit.gate_score[train].mean()
    judged, served = (
        t.label_probability[train].mean() for t in (fitted.held_out, fitted.final_fit)
    )
    assert judged < served - 0.02
    fewer = fit(make_cache(NAMES[:2], each=10), splits=PLAIN)
    largest = fewer.gate_scores[~fewer.split.has(Role.TEST)].max()
    assert vars(fewer.policy.gate_thresholds.final_fit.common) == {
        "value": largest,
        "level": 16 / 17,
        "n": 16,
    }


def test_a_fine_tuned_model_cannot_borrow_the_rows_that_it_was_trained_on():
    split = ["train", "train", "train", "val", "test"] * 24
    fits = [fit(make_cache(each=30, split=split, own=own)) for own in (None, NAMES)]
    pretrained, tuned = (one.policy.gate_thresholds.final_fit.common for one in fits)
    n = len(np.setdiff1d(fits[1].split.rows(Role.VALIDATION), fits[1].head.strays.suspected))
    assert pretrained.n == 96 and (tuned.n, tuned.level) == (n, n / (n + 1)) and 22 < n <= 24


def test_a_budget_sets_the_threshold_from_outside_rows():
    fitted = fit(make_cache(outside=500), gate=Gate(max_outside=0.1))
    outside = fitted.split.has(Role.OUTSIDE)
    assert fitted.final_fit.accepted[outside].sum() == 49
    assert fitted.held_out.accepted[outside].mean() == pytest.approx(0.1, abs=0.02)


def test_a_test_set_stays_whole_and_gets_the_own_head():
    fitted = fit(make_cache(own=NAMES, split=["val"] * 480))
    rates = measure_study(fitted).headline
    assert rates["test_accuracy"].n == 480 and rates["test_ece"] is None and fitted.source is None
    with pytest.raises(ValueError, match="remake"):
        fit(make_cache(split=["test"] * 480))


def test_views_augment_the_probe_with_training_rows_only(tmp_path):
    cache = make_cache()
    made = replace(cache.provenance, recipe=replace(cache.provenance.recipe, view={"blur": 1}))
    write_cache(replace(cache, features=cache.features + 1, provenance=made), tmp_path / "view.h5")
    study = open_study(cache, Settings(splits=PLAIN, augment=(tmp_path / "view.h5",)))
    some = study.split.rows(Role.TRAIN)[::2]
    features, labels = study.data.training_set(some)
    assert (features[:] == np.concatenate([cache.features[some], cache.features[some] + 1])).all()
    assert (labels == np.tile(study.split.labels[some], 2)).all()


def test_a_study_and_its_fit_are_frozen():
    fitted = fit(make_cache())
    for frozen, name in ((fitted, "study"), (fitted.study, "settings")):
        with pytest.raises(FrozenInstanceError):
            setattr(frozen, name, None)


def test_figures_need_no_photos():
    code = """
import numpy as np
from lastlayer.cache import from_arrays
from lastlayer.study import fit_study, measure_study, open_study
cache = from_arrays(np.random.default_rng(0).normal(size=(60, 4)), [0, 1] * 30)
assert measure_study(fit_study(open_study(cache))).headline["test_accuracy"].n
"""
    assert "PIL" not in modules_after(code)


def test_cross_validation_judges_each_row_without_its_label_and_ships_every_row():
    cache = make_cache(each=30)
    first = fit(cache)
    assert first.split.has(Role.TEST).all() and first.split.has(Role.TRAIN).all()
    every = fit_probe(cache.features, first.split.labels, first.head.fits.final_fit.penalty)
    assert first.layer.head.weight == pytest.approx(every.weight, abs=0.02)
    held, study = first.data.folds == 3, first.study
    labels = np.where(held, (first.split.labels + 1) % 4, first.split.labels)
    second = fit_study(
        replace(study, split=replace(study.split, labels=labels, train_labels=labels))
    )
    assert (second.held_out.predicted == first.held_out.predicted)[held].all()
    assert not np.allclose(second.layer.head.weight, first.layer.head.weight, atol=0.02)


def test_a_good_model_is_calibrated_by_its_few_errors():
    fitted = fit(make_cache(each=75, noise=0.75))
    calibration = fitted.calibrations.final_fit
    assert 0 < calibration.wrong < 5 and calibration.supported
    assert fitted.held_out.confidence.mean() == pytest.approx(
        fitted.held_out.correct.mean(), abs=0.015
    )


def rare_class(spread=1.0, rare=100, seed=0):
    random, labels = np.random.default_rng(seed), np.repeat([0, 1], [19 * rare, rare])
    noise = random.normal(size=(len(labels), 16)) * np.where(labels, spread, 1)[:, None]
    return noise + 2.5 * np.eye(16)[0] * labels[:, None] + 1, np.array(["good", "defect"])[labels]


@pytest.mark.parametrize(
    ("class_mix", "odds"), [("auto", 1 / 19), ("equal", 1), ({"Defect": 3, "good": 1}, 3)]
)
def test_probabilities_follow_the_class_mix(class_mix, odds):
    layer = fit(from_arrays(*rare_class()), class_mix=class_mix).layer
    defect, good = layer.answer(1 + 1.25 * np.eye(16, dtype=np.float32)[:1]).probabilities[0]
    assert np.log(defect / good) == pytest.approx(np.log(odds), abs=0.5)


def test_a_class_mix_must_name_every_class():
    for class_mix, cause in [
        ({"good": 1}, "no share for the class 'defect'"),
        ({"god": 1}, "nearest"),
    ]:
        with pytest.raises(ValueError, match=cause):
            fit(from_arrays(*rare_class()), class_mix=class_mix)


def test_a_class_with_too_few_photos_is_named():
    named = [measure_study(fit(from_arrays(*rare_class(2, n)))).every_note for n in (20, 60)]
    assert "class by class for defect." in named[0][-1] and named[1] == []


def test_a_target_splits_accepted_photos_into_answer_and_review():
    cache = make_cache(each=600)
    plain, strict, hopeless = (
        fit(cache, confidence=Confidence(max_error=target)) for target in (None, 0.03, 0.0001)
    )
    assert (plain.final_fit.automatic == plain.final_fit.accepted).all()
    assert 0.1 < strict.held_out.automatic.mean() < 0.9
    assert strict.held_out.correct[strict.held_out.automatic].mean() > 0.97
    assert (
        not hopeless.final_fit.automatic.any()
        and "cannot be promised" in measure_study(hopeless).verdict.reason
    )
    (tried,) = (row for row in targets.section(plain).tables[0].rows if row["max_error"] == 0.05)
    shipped = fit(cache, confidence=Confidence(max_error=0.05))
    assert tried["cutoff"] == shipped.layer.policy.min_confidence
    assert tried["automatic_share"] == measure_study(shipped).headline["automatic_share"]


def test_withholding_classes_foretells_a_new_class():
    x, y = clusters(18, 60, noise=0.8)
    fitted = fit(from_arrays(x[y < 9], y[y < 9]))
    foretold, real = (
        withheld.section(fitted).tables[0].rows[0]["answered_automatically"],
        fitted.layer.answer(x[y >= 9]).accepted,
    )
    assert 0.05 < foretold.low < real.mean() < foretold.high < 0.9


def test_a_learned_gate_is_judged_on_outside_classes_that_it_did_not_see():
    x, y = clusters(6, 100, noise=1.2)
    cache = from_arrays(x, y, columns={"source": np.where(y < 4, "home", "other")})
    default, learned = (fit(cache, gate=Gate(method)) for method in ("auto", "learned"))
    served, reported, before = (
        t.accepted[y >= 4].mean() for t in (learned.final_fit, learned.held_out, default.final_fit)
    )
    assert served < before - 0.1 and served < reported - 0.1


def test_the_temperature_is_fitted_under_the_mix_that_its_rows_have():
    plain, equal = (fit(from_arrays(*rare_class()), class_mix=mix) for mix in ("auto", "equal"))
    assert equal.layer.calibrator.temperature == pytest.approx(
        plain.layer.calibrator.temperature, rel=0.01
    )


def test_a_source_that_is_learnt_from_gets_better_and_keeps_its_own_promise():
    (x, y), (away, away_y) = clusters(4, 300, noise=1.0), clusters(4, 200, noise=0.7, seed=1)
    away = 0.5 * away + np.roll(away, 3, axis=1)
    given, fresh = np.arange(800) % 2 == 0, np.arange(800) % 2 == 1
    source = ["home"] * 1200 + ["away"] * 400
    cache = from_arrays(
        np.vstack([x, away[given]]), [*y, *away_y[given]], columns={"source": source}
    )
    asked = {"confidence": {"max_error": 0.05}}
    before, after = fit(cache, **asked), fit(cache, roles={"learn_from": ["away"]}, **asked)
    old, new = (one.layer.answer(away[fresh]) for one in (before, after))
    right = new.predicted == away_y[fresh]
    assert right.mean() > (old.predicted == away_y[fresh]).mean() + 0.2
    assert measure_study(after).headline["shifted_accuracy"].value == pytest.approx(
        right.mean(), abs=0.05
    )
    assert new.accepted.mean() > 0.96 and 1 - right[new.automatic].mean() < 0.05
    assert [len(rows) for rows in after.policy.calibration_rows.row_sets] == pytest.approx(
        [1200, 400], abs=20
    )


def test_many_tiny_classes_keep_their_photos(monkeypatch):
    monkeypatch.setattr(
        "lastlayer.study.rows.home_splits._MAX_CROSS_VALIDATED_ROWS_TIMES_CLASSES", 1
    )
    cache = from_arrays(*clusters(40, 3, 64))
    assert open_study(cache).data.class_counts.tolist() == [3] * 40
    assert open_study(cache, Settings(splits=PLAIN)).data.class_counts.tolist() == [2] * 40
