import json
from dataclasses import asdict, replace

import numpy as np
import pytest
from statsmodels.stats.contingency_tables import mcnemar
from statsmodels.stats.multitest import multipletests

from helpers import SPEC, clusters, make_cache, run
from lastlayer.cache import Recipe, from_arrays, write_cache
from lastlayer.study import compare_caches, fit_study, open_study
from lastlayer.study.comparison.costs import cost_of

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
    memorised = 5 * np.eye(4)[np.where(split == "train", labels, (labels + 1) % 4)]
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
    renamed = replace(variant(0, model="b"), rows=CACHE.rows.replace({"source": {"away": "Away"}}))
    written = compare_caches(open_study(CACHE), [renamed], tmp_path)
    assert "Warning: cache 2 has no photo of the source 'away'" in written.summary
    assert "Warning: cache 1 has no photo of the source 'Away'" in written.summary


def test_too_few_shared_training_rows_are_named_as_the_cause(tmp_path):
    study, other = open_study(CACHE), variant(0, model="b")
    written = compare_caches(study, [other.select(np.arange(120, 1120))], tmp_path)
    assert "for want of shared training photos: ant." in written.summary
    with pytest.raises(ValueError, match="the caches share no training photos"):
        compare_caches(study, [other.select(np.arange(480, 1120))], tmp_path)


def test_the_page_keeps_model_names_as_text_and_fits_a_phone(tmp_path, page):
    name = "<b>$x$</b>" + "_long" * 20
    others = [variant(1, model=name), variant(2, model=name, view={"jpeg": 5})]
    page.goto(compare_caches(open_study(CACHE), others, tmp_path).page.as_uri())
    assert name in page.inner_text("#table-views") and page.locator("b").count() == 0
    assert page.locator("#models .plot circle").count() == 2
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    page.emulate_media(media="print")
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    page.set_viewport_size({"width": 703, "height": 1000})  # A4 less its margins
    assert page.evaluate("document.documentElement.scrollWidth") <= 703


def test_caches_that_disagree_are_refused(tmp_path):
    for change, cause in [
        ({"label": "ant"}, "disagree on the label"),
        ({"source": "other"}, "shares no photo"),
    ]:
        rows = CACHE.rows.assign(**change)
        with pytest.raises(ValueError, match=cause):
            compare_caches(open_study(CACHE), [replace(variant(0, model="b"), rows=rows)], tmp_path)


def test_a_few_photos_from_elsewhere_do_not_outvote_the_test_photos(tmp_path):
    good = make_cache(shifted=1, noise=1.0)
    features = good.features + 2 * np.random.default_rng(0).normal(size=good.features.shape)
    features[-4:] = 3 * clusters(4, 1, noise=0)[0]
    good.features[-1] = good.features[-2] + 0.3
    weak = from_arrays(features, good.rows["label"], columns={"source": good.rows["source"]})
    results = compare_caches(open_study(weak), [good], tmp_path, ["weak.h5", "good.h5"]).results
    first, second = results["tables"]["models"]
    assert first["shifted_accuracy"]["value"] < second["shifted_accuracy"]["value"]
    assert [(row["file"], row["rank"]) for row in (first, second)] == [
        ("good.h5", 1),
        ("weak.h5", 2),
    ]
    assert first["accuracy"]["n"] == 484 and results["sections"]["choice"].startswith("Use good.h5")


def of_photos(cache, model):
    recipe = Recipe(model, preprocessing=asdict(SPEC) | {"height": 224, "width": 224})
    return replace(cache, provenance=replace(cache.provenance, recipe=recipe))


def test_gates_break_a_tie_and_the_choice_comes_last_with_its_cost(tmp_path):
    features = CACHE.features.copy()
    features[-40:] = np.random.default_rng(0).permutation(clusters(4, 10, noise=1.0, seed=5)[0])
    blind = of_photos(replace(CACHE, features=features), "resnet18.a1_in1k")
    keen, names = of_photos(CACHE, "convnext_tiny.in12k"), ["blind.h5", "keen.h5"]
    written = compare_caches(open_study(blind), [keen], tmp_path, names)
    tables = written.results["tables"]
    assert [row["verdict"] for row in tables["differences"]] == ["tie"]
    refusing = tables["gate_differences"][0]
    accepted = [fit_study(open_study(cache)).held_out.accepted[-40:] for cache in (blind, keen)]
    won = (accepted[0] & ~accepted[1]).sum()
    assert (refusing["rows_won"], refusing["verdict"]) == (won, "better")
    choice = written.summary.splitlines()[-1]
    assert choice.startswith("Use keen.h5") and "accepts fewer outside photos" in choice
    assert "111 MB" in choice and "2.5 times the computing" in choice


def test_costs_are_what_torch_counts():
    timm, torch = pytest.importorskip("timm"), pytest.importorskip("torch")
    from torch.utils.flop_counter import FlopCounterMode

    model = timm.create_model("resnet18", num_classes=0).eval()
    with FlopCounterMode(display=False) as counter:
        model(torch.zeros(1, 3, 160, 160))
    cost = cost_of(Recipe("timm/resnet18.a1_in1k", preprocessing={"height": 160, "width": 160}))
    size = sum(weights.nbytes for weights in model.parameters())
    assert cost == pytest.approx((size / 1e6, counter.get_total_flops() / 2e9), rel=0.01)


def test_last_weeks_study_against_this_weeks(tmp_path):
    x, y = clusters(4, 40, noise=1.5)
    labels = np.array(["ant", "bee", "cow", "doe"])[y]
    paths = np.array([f"{label}/{n}.jpg" for n, label in enumerate(labels)])
    old = from_arrays(x[:120], labels[:120], columns={"path": paths[:120]})
    labels[1], paths[1], paths[2] = "bee", "bee/1.jpg", "ant/x.jpg"
    new = from_arrays(x[1:], labels[1:], columns={"path": paths[1:]})
    for week, cache in {"last": old, "this": new}.items():
        (tmp_path / week).mkdir()
        write_cache(cache, tmp_path / week / "photos.h5")
        (tmp_path / week / "study.toml").write_text('cache = "photos.h5"')
    studies = [tmp_path / week / "study.toml" for week in ("last", "this")]
    assert run("compare", *studies, "--out", tmp_path / "out") == 0
    results = json.loads((tmp_path / "out" / "results.json").read_text())
    assert results["sections"]["data_changes"] == (
        "Against last/study.toml, this/study.toml has 40 photos added, 1 photo removed, 2 photos "
        "moved and 1 photo relabelled. New classes: doe."
    )

    def answers(cache):
        fitted = fit_study(open_study(cache))
        names = np.array(fitted.split.classes)[fitted.held_out.predicted]
        return np.where(fitted.held_out.accepted, names, "(refused)")

    every = zip(paths[1:120], answers(old)[1:], answers(new)[:119], strict=True)
    changed = {(f"home/{path}", a, b) for path, a, b in every if a != b}
    listed = results["tables"]["changed_answers"]
    assert changed and {(row["photo"], row["before"], row["after"]) for row in listed} == changed


def test_another_backbone_follows_a_photo_that_has_moved(tmp_path):
    moved = replace(CACHE, rows=CACHE.rows.assign(path="new/" + CACHE.rows["path"]))
    caches = of_photos(CACHE, "a"), of_photos(moved.select(np.arange(1120)[::-1]), "b")
    results = compare_caches(open_study(caches[0]), caches[1:], tmp_path).results
    assert "1,120 photos moved" in results["sections"]["data_changes"]
    assert "changed_answers" not in results["tables"]
