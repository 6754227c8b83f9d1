from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.base import clone
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from helpers import clusters, modules_after
from lastlayer import Classifier
from lastlayer.analysis.core import data as bounds
from lastlayer.analysis.errors import PromiseWarning, RelatedRowsWarning
from lastlayer.cache import from_arrays
from lastlayer.study import Settings, fit_study, open_study

X, Y = clusters(3, 60, noise=1.5)
NEW = clusters(3, 50, noise=2, seed=1)[0]


@pytest.mark.filterwarnings("ignore:Estimator Classifier does not inherit")
@pytest.mark.filterwarnings("ignore::lastlayer.analysis.errors.RelatedRowsWarning")
@parametrize_with_checks([Classifier()])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_it_works_inside_scikit_learn():
    pipeline = make_pipeline(StandardScaler(), Classifier())
    assert cross_val_score(pipeline, X, Y, cv=2).mean() > 0.8
    search = GridSearchCV(Classifier(), {"accept": [0.9, 0.95]}, cv=2, scoring="neg_log_loss")
    assert -0.6 < search.fit(X, Y).best_score_ < 0
    copy = clone(Classifier(0.05, max_missed={"a": 0.1}))
    assert repr(copy) == "Classifier(max_error=0.05, max_missed={'a': 0.1})"


def test_groups_reach_the_refit_of_a_search():
    groups = np.arange(180) % 30
    with sklearn.config_context(enable_metadata_routing=True):
        for estimator in (Classifier(), make_pipeline(StandardScaler(), Classifier())):
            best = GridSearchCV(estimator, {}, cv=GroupKFold(2)).fit(X, Y, groups=groups)
            last = best.best_estimator_[-1] if hasattr(estimator, "steps") else best.best_estimator_
            assert (last.held_out_.groups == groups).all() and best.best_score_ > 0.8
        renamed = clone(Classifier().set_fit_request(groups="site"))
        search = GridSearchCV(renamed, {}, cv=2).fit(X, Y, site=groups)
        assert (search.best_estimator_.held_out_.groups == groups).all()


def test_given_groups_are_final_and_what_is_found_is_said():
    x, y = (part[:400] for part in load_breast_cancer(return_X_y=True))
    with pytest.warns(RelatedRowsWarning, match="kept as given"):
        given = Classifier(max_error=0.05).fit(x, y, np.arange(400)).held_out_
    assert len(set(given.groups)) == 400 and given.automatic.mean() > 0.8
    with pytest.warns(RelatedRowsWarning, match="rows count as 180 groups"):
        Classifier().fit(np.vstack([X, X]), np.append(Y, Y))


def test_rows_that_cannot_be_held_out_earn_no_figure():
    with pytest.warns(PromiseWarning, match="could be held out"):
        held_out = Classifier().fit(X[:1], Y[:1]).held_out_
    assert not held_out.correct.any()


def test_middle_layers_are_not_searched_for_copies(monkeypatch):
    seen, fit_split = [], Classifier.fit_split
    monkeypatch.setattr(Classifier, "fit_split", lambda *a: seen.append(a[1]) or fit_split(*a))
    alike = 50 * np.random.default_rng(0).normal(size=(60, 40)).repeat(3, axis=0)
    table = pd.concat(
        [pd.DataFrame(X).add_prefix("f"), pd.DataFrame(alike).add_prefix("middle")], axis=1
    )
    assert len(set(Classifier().fit(table, Y).held_out_.groups)) == 180 and seen[0].n_middle == 40
    with pytest.warns(RelatedRowsWarning):
        Classifier().fit(table.iloc[:, ::-1], Y)
    assert seen[1].n_middle == 0


def test_labels_keep_their_type_and_order():
    x, y = clusters(12, 10, noise=0.3)
    numbers = Classifier().fit(x.tolist(), y.tolist())
    assert numbers.classes_.tolist() == list(range(12)) and (numbers.predict(x) == y).all()
    table, names = pd.DataFrame(x).add_prefix("f"), pd.Series(y % 2).map({0: "b", 1: "a"})
    named = Classifier().fit(table, names)
    assert named.classes_.tolist() == ["a", "b"] and named.predict(table)[0] == "b"
    with pytest.raises(ValueError, match="differ in name or order"):
        named.predict(table.iloc[:, ::-1])


@pytest.mark.parametrize(
    ("params", "arguments", "cause"),
    [
        ({"max_error": 5}, (Y,), "between 0 and 1"),
        ({"max_missed": {7: 0.1}}, (Y,), "names 7, which is not among the labels"),
        ({"max_missed": 0.1}, (Y,), "a share by label"),
        ({"class_mix": {0: 1, 1: 1}}, (Y,), "no share for the class 2"),
        ({"gate": "kNN"}, (Y,), "unknown gate"),
        ({}, (Y, Y[:5]), "as many groups"),
        ({"min_confidence": 80}, (Y,), "from 0 to 1"),
        ({}, (Y, [7] * 180), "two or more groups"),
        ({}, (Y, Y), "two or more groups"),
        ({}, (Y, [None] * 180), "groups has missing values"),
        ({}, (Y, np.where(Y, np.arange(180), np.nan)), "groups has missing values"),
        ({}, (pd.Series(["a", pd.NA] * 90, dtype="string"),), "missing labels"),
        ({}, (pd.Series([True, pd.NA] * 90, dtype="boolean"),), "missing labels"),
        ({}, (["a", None] * 90,), "missing labels"),
        ({}, (["a", np.nan] * 90,), "missing labels"),
    ],
)
def test_bad_arguments_are_named(params, arguments, cause):
    with pytest.raises(ValueError, match=cause):
        Classifier(**params).fit(X, *arguments)


@pytest.mark.parametrize("groups", [None, np.arange(180) // 3])
def test_a_study_of_the_same_rows_gives_the_same_answers(groups):
    bare = Classifier(max_error=0.1).fit(X, Y, groups)
    cache = from_arrays(X, Y, columns={} if groups is None else {"group": groups})
    study = fit_study(open_study(cache, Settings(confidence={"max_error": 0.1}))).classifier
    for ours, theirs in [(bare.answer(NEW), study.answer(NEW)), (bare.held_out_, study.held_out_)]:
        assert (ours.decision == theirs.decision).all() and len(set(ours.decision)) == 3
        assert ours.confidence == pytest.approx(theirs.confidence, abs=1e-5)


def test_no_row_is_answered_by_a_fit_that_saw_its_group():
    random = np.random.default_rng(0)
    order, patients = random.permutation(200), np.repeat(np.arange(50), 4)
    x = (random.normal(size=(50, 64))[patients] + random.normal(size=(200, 64)))[order]
    y, patients = patients[order] % 2, patients[order]
    assert Classifier().fit(x, y).held_out_.correct.mean() > 0.7
    assert Classifier().fit(x, y, [f"p{n}" for n in patients]).held_out_.correct.mean() < 0.62


def test_streamed_rows_are_held_out_too(monkeypatch):
    monkeypatch.setattr(bounds, "_MAX_PROBE_ROWS", 100)
    x, y = np.random.default_rng(0).normal(size=(600, 200)), np.arange(600) % 2
    held_out = Classifier().fit(x, y).held_out_
    assert held_out.correct.mean() < 0.56 and held_out.accepted.mean() > 0.96


def test_the_top_level_imports_only_what_is_used():
    assert "numpy" not in modules_after("import lastlayer")
    code = "from lastlayer import Classifier\nClassifier().fit([[0], [1], [2], [3]], [0, 0, 1, 1])"
    assert not modules_after(code) & {"pandas", "h5py", "sklearn", "onnxruntime"}


@pytest.mark.parametrize(
    "photos", [["a.jpg", "b.jpg"], [Path("a.jpg"), Path("b.jpg")], [["a.jpg"], ["b.jpg"]], "folder"]
)
def test_photos_in_place_of_features_are_sent_to_the_embedder(photos):
    with pytest.raises(ValueError, match="Embedder"):
        Classifier().fit(photos, [0, 1])


@pytest.mark.parametrize("heights", [(8, 8), (8, 9)])
def test_images_are_sent_to_an_embedder(heights):
    with pytest.raises(ValueError, match="Embedder"):
        Classifier().fit([np.zeros((height, 8, 3), np.uint8) for height in heights], [0, 1])


def test_pandas_na_in_features_gets_the_error_of_nan():
    table = pd.DataFrame(X).astype("Float64")
    table.iloc[3, 2] = pd.NA
    with pytest.raises(ValueError, match=r"NaN.*3"):
        Classifier().fit(table, Y)
