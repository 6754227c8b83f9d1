from dataclasses import replace

import numpy as np
import pytest
from statsmodels.stats.contingency_tables import mcnemar
from statsmodels.stats.multitest import multipletests

from helpers import make_cache
from lastlayer.cache import from_arrays
from lastlayer.study import compare_caches, open_study

CACHE = make_cache(shifted=150, outside=40)


def variant(noise, **recipe):
    features = CACHE.features + noise * np.random.default_rng(7).normal(size=CACHE.features.shape)
    made = replace(CACHE.provenance, recipe=replace(CACHE.provenance.recipe, **recipe))
    return replace(CACHE, features=features, provenance=made)


def test_rows_are_joined_by_name_and_a_tie_is_called_a_tie(tmp_path):
    shuffled = variant(0.01, model="twin").select(np.random.default_rng(0).permutation(1120))
    tables = compare_caches(
        open_study(CACHE), [variant(3, model="weak"), shuffled], tmp_path
    ).results["tables"]
    assert {row["model"]: row["rank"] for row in tables["models"]} == {
        "imported": 1,
        "twin": 1,
        "weak": 3,
    }
    pairs = tables["differences"]
    assert [row["verdict"] for row in pairs] == ["tie", "significant", "significant"]
    raw = [mcnemar([[0, row["rows_won"]], [row["rows_lost"], 0]]).pvalue for row in pairs]
    assert [row["holm_p_value"] for row in pairs] == pytest.approx(
        multipletests(raw, method="holm")[1]
    )


def test_views_meet_the_first_caches_model(tmp_path):
    views = [variant(s, view={"blur": s}).select(np.arange(0, 1120, 2)) for s in (4.0, 0.0)]
    tables = compare_caches(open_study(CACHE), views, tmp_path).results["tables"]
    plain, same, blurred = tables["views"]
    assert (
        plain | {"view": "blur 0"} == same
        and blurred["accuracy"]["value"] < plain["accuracy"]["low"]
    )
    assert [row["verdict"] for row in tables["view_tests"] if row["measure"] == "accuracy"] == [
        "tie",
        "lower",
    ]


def test_each_backbone_meets_its_own_views_and_a_reversed_ranking_is_called_out(tmp_path):
    half, blur = np.arange(0, 1120, 2), {"blur": 2.0}
    others = [
        variant(2, model="sturdy", view=blur).select(half),
        variant(8, view=blur).select(half),
        variant(2, model="sturdy"),
    ]
    results = compare_caches(open_study(CACHE), others, tmp_path).results
    tables = results["tables"]
    assert [(row["model"], row["shifted_accuracy"]["n"]) for row in tables["models"]] == [
        ("imported", 600),
        ("sturdy", 600),
    ]
    *_, plain, blurred = tables["views"]
    assert plain | {"view": "blur 2"} == blurred and plain["model"] == "sturdy"
    assert [(row["view"], row["verdict"]) for row in tables["view_rankings"]] == [
        ("plain", "better"),
        ("blur 2", "worse"),
    ]
    assert results["warnings"] == [
        "The view decides the ranking: imported beats sturdy (plain), and loses to it (blur 2)."
    ]
    others[1] = variant(2, view=blur).select(half)
    assert compare_caches(open_study(CACHE), others, tmp_path).results["warnings"] == []


def test_a_backbone_that_comes_only_under_a_view_is_ranked_under_that_name(tmp_path):
    other = variant(0, model="large", view={"size": 384})
    rows = compare_caches(open_study(CACHE), [other], tmp_path).results["tables"]["models"]
    assert [row["model"] for row in rows] == ["imported", "large (size 384)"]


def test_a_fine_tuned_model_is_never_scored_on_its_training_rows(tmp_path):
    split = np.array(["train", "train", "val"] * 160)
    pretrained = make_cache(split=split)
    labels, names = np.repeat(range(4), 120), ["ant", "bee", "cow", "doe"]
    memorised = np.eye(4)[np.where(split == "train", labels, (labels + 1) % 4)]
    tuned = from_arrays(
        pretrained.features,
        pretrained.rows["label"],
        logits=memorised,
        classes=names,
        columns={"split": split},
        model="tuned",
    )
    rows = compare_caches(open_study(pretrained), [tuned], tmp_path).results["tables"]["models"]
    assert [row["test_accuracy"]["value"] for row in rows if row["head"] == "own"] == [0]


def test_a_source_that_one_cache_lacks_is_not_dropped_silently(tmp_path):
    renamed = replace(CACHE, rows=CACHE.rows.replace({"source": {"away": "Away"}}))
    written = compare_caches(open_study(CACHE), [renamed], tmp_path)
    assert "Warning: cache 2 has no row of the source 'away'" in written.summary
    assert "Warning: cache 1 has no row of the source 'Away'" in written.summary


def test_too_few_shared_training_rows_are_named_as_the_cause(tmp_path):
    study = open_study(CACHE)
    written = compare_caches(study, [CACHE.select(np.arange(120, 1120))], tmp_path)
    assert "for want of shared training rows: ant." in written.summary
    with pytest.raises(ValueError, match="the caches share no training rows"):
        compare_caches(study, [CACHE.select(np.arange(480, 1120))], tmp_path)


def test_the_page_keeps_model_names_as_text_and_fits_a_phone(tmp_path, page):
    name = "<b>$x$</b>" + "_long" * 20
    others = [variant(1, model=name), variant(2, model=name, view={"jpeg": 5})]
    page.goto(compare_caches(open_study(CACHE), others, tmp_path).page.as_uri())
    assert name in page.inner_text("#table-views") and page.locator("b").count() == 0
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 2
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


def test_caches_that_disagree_are_refused(tmp_path):
    for change, cause in [
        ({"label": "ant"}, "disagree on the label"),
        ({"source": "other"}, "shares no row"),
    ]:
        rows = CACHE.rows.assign(**change)
        with pytest.raises(ValueError, match=cause):
            compare_caches(open_study(CACHE), [replace(CACHE, rows=rows)], tmp_path)
