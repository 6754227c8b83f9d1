from dataclasses import replace

import numpy as np
import pytest
from statsmodels.stats.contingency_tables import mcnemar
from statsmodels.stats.multitest import multipletests

from helpers import make_cache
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


def test_caches_that_disagree_are_refused(tmp_path):
    for change, cause in [
        ({"label": "ant"}, "disagree on the label"),
        ({"source": "other"}, "shares no row"),
    ]:
        rows = CACHE.rows.assign(**change)
        with pytest.raises(ValueError, match=cause):
            compare_caches(open_study(CACHE), [replace(CACHE, rows=rows)], tmp_path)
