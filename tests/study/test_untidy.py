"""What the report says of untidy photos, and of studies with next to nothing in them."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from helpers import clusters
from lastlayer.cache import Outputs, from_arrays
from lastlayer.study import (
    Settings,
    compare_caches,
    fit_study,
    judge,
    measure_study,
    open_study,
    write_report,
)
from lastlayer.study.drift_reference import reference_rows
from lastlayer.study.sections import promises, strays, suspects
from lastlayer.study.sections.roles import roles_in_words
from lastlayer.study.settings import Confidence, Roles

NAMES = np.array(["ant", "bee", "cow", "doe"])
X, Y = clusters(4, 100, width=32, noise=1.6)
CENTRES = clusters(4, 1, width=32, noise=0)[0].astype(np.float32)
TARGET = Confidence(max_error=0.05)


def fit(cache, **settings):
    return fit_study(open_study(cache, Settings(**settings)))


def notes(fitted):
    return measure_study(fitted).every_note


def corrections(folder, *lines):
    (folder / "fixes.csv").write_text("\n".join(["path,label,chosen", *lines]))
    return folder / "fixes.csv"


def with_site(features, labels):
    columns = {"source": ["home"] * len(Y) + ["site"] * len(labels)}
    return from_arrays(np.concatenate([X, features]), [*NAMES[Y], *labels], columns=columns)


def test_corrections_teach_but_do_not_vouch(tmp_path):
    cache = from_arrays(*clusters(4, 60, noise=1.6))
    before = fit(cache)
    dropped, *wrong = np.flatnonzero(~before.held_out.correct)
    lines = [f"row {row},{before.held_out.label[row]}," for row in wrong]
    settings = Settings(corrections=corrections(tmp_path, f"row {dropped},,", *lines))
    results = write_report(open_study(cache, settings), tmp_path / "r").results
    (both,) = results["tables"]["corrections"]
    assert both["original_labels"] == results["headline"]["test_accuracy"]
    assert both["original_labels"]["n"] == 240 == both["corrected_labels"]["n"] + 1
    assert both["corrected_labels"]["value"] > both["original_labels"]["high"]
    table = pd.read_csv(tmp_path / "r" / "tables" / "predictions.csv")
    right = table["label_as_reported"] == table["predicted_as_reported"]
    assert right.mean() == pytest.approx(both["original_labels"]["value"])
    assert table["role"][dropped] == "ignored" and table["label"][wrong[0]] != wrong[0] // 60


def test_labels_that_train_nothing_are_a_note_until_their_source_is_learnt_from(tmp_path):
    cache = with_site(clusters(4, 20, 32, 1.6, seed=1)[0], [""] * 80)
    file = corrections(tmp_path, *(f"row {400 + n},{NAMES[n // 20]},random" for n in range(60)))
    assert 'learn_from = ["site"]' in notes(fit(cache, corrections=file))[-1]
    learnt = fit(cache, corrections=file, roles=Roles(learn_from=("site",)))
    assert "train nothing" not in str(notes(learnt))


def test_strays_are_shown_and_break_no_promise():
    x, y = clusters(8, 60, width=64, noise=0.6)
    x[::16] = np.random.default_rng(1).normal(size=(30, 64))
    fitted = fit(from_arrays(x, y))
    shown = {photo.row for photo in strays.section(fitted).galleries[0].photos}
    assert len(shown & set(range(0, 480, 16))) > 20 and (~fitted.held_out.accepted).mean() > 0.05
    assert not any(row["broken"] for row in promises.section(fitted).tables[0].rows)
    assert "none of the classes" in str(notes(fitted)) and judge(fitted).ship
    assert not shown & {p.row for g in suspects.section(fitted).galleries for p in g.photos}


def test_a_change_of_source_is_not_called_wrong_labels():
    away, labels = clusters(4, 50, 32, 1.0, seed=1)
    fitted = fit(with_site(away + 1.2 * (CENTRES[1] - CENTRES[0]), NAMES[labels]))
    section = suspects.section(fitted)
    assert (
        ~fitted.held_out.correct[400:]
    ).sum() > 40 and "site are not checked" in section.small_print[-1]
    assert all(photo.row < 400 for one in section.galleries for photo in one.photos)


def test_a_class_that_is_often_missed_is_named_and_max_missed_mends_it():
    x, y = clusters(4, 300, width=32, noise=1.0)
    x[:45] = clusters(4, 45, 32, 1.0, seed=1)[0][45:90] * 0.8 + 0.2 * x[:45]
    cache = from_arrays(x, NAMES[y])
    assert 'max_missed = { "ant" = 0.05 }' in str(notes(fit(cache, confidence=TARGET)))
    guarded = fit(cache, confidence=replace(TARGET, max_missed={"ant": 0.05}))
    section = promises.section(guarded)
    (row,) = (row for row in section.tables[0].rows if "of ant" in row["share_of"])
    assert (
        row["measured"].value
        == (guarded.held_out.automatic & ~guarded.held_out.correct)[:300].mean()
    )
    assert row["measured"].value < 0.05 and "5% of the photos of ant" in section.sentence
    assert "max_missed = " not in str(notes(guarded))
    hopeless = fit(cache, confidence=Confidence(max_missed={"ant": 0.001}))
    assert "more photos of that class" in judge(hopeless).step


def test_the_promise_is_checked_in_the_stated_class_mix():
    mix = dict(zip(NAMES.tolist(), [7, 1, 1, 1], strict=True))
    fitted = fit(from_arrays(X, NAMES[Y]), class_mix=mix)
    (row,) = (
        row for row in promises.section(fitted).tables[0].rows if "refused" in row["share_of"]
    )
    by_class = (~fitted.held_out.accepted).reshape(4, 100).mean(axis=1)
    assert row["measured"].value == pytest.approx(by_class @ [0.7, 0.1, 0.1, 0.1])
    assert row["measured"].value != pytest.approx(by_class.mean())


def test_runs_are_told_and_a_class_of_one_group_is_named():
    frames = np.repeat(X[::10], 10, axis=0) + 0.9 * np.random.default_rng(2).normal(size=X.shape)
    assert "lie in runs of like photos" in roles_in_words(open_study(from_arrays(frames, Y)))
    group = np.where(Y == 2, "video", np.arange(400).astype(str))
    fitted = fit(from_arrays(X, NAMES[Y], columns={"group": group}))
    assert "count as wrong: cow." in str(notes(fitted))


def test_drift_is_measured_against_the_sources_that_were_learnt_from_too():
    columns = {"source": np.where(np.arange(400) % 2, "site", "home")}
    study = open_study(
        from_arrays(X, Y, columns=columns), Settings(roles=Roles(learn_from=("site",)))
    )
    assert len(reference_rows(study.split)) == 400


def zero_shot(labels):
    head = Outputs(NAMES.tolist(), [""] * 4, CENTRES, -(CENTRES**2).sum(axis=1) / 2, zero_shot=True)
    return replace(from_arrays(X, labels), outputs=head)


ONE_CLASS = np.where(Y == 0, "good", "bad")
SMALLEST = {
    "one class": (
        from_arrays(X, ONE_CLASS, columns={"source": np.where(Y == 0, "home", "other")}),
        "misses small defects",
    ),
    "one class, nothing outside": (from_arrays(X[:100], ONE_CLASS[:100]), "No outside photos show"),
    "no labels": (zero_shot([""] * 400), "takes 45 or more"),
    "one photo a class": (from_arrays(X[::100], NAMES), "promises nothing"),
    "only picked labels": (zero_shot([""] * 400), "promises nothing"),
}


@pytest.mark.parametrize("name", SMALLEST)
def test_the_smallest_studies_get_a_report_an_export_and_a_comparison(tmp_path, name):
    export = pytest.importorskip("lastlayer.export")
    cache, said = SMALLEST[name]
    picked = [f"row {n},{NAMES[Y[n]]},picked" for n in range(0, 400, 20)]
    file = corrections(tmp_path, *picked) if name == "only picked labels" else None
    study = open_study(cache, Settings(corrections=file))
    written = write_report(study, tmp_path / "r")
    assert said in written.summary and written.results["headline"]["test_accuracy"] is None
    assert not written.results["sections"].keys() & {"mistakes", "calibration", "sets", "accuracy"}
    assert export.export_model(study, tmp_path / "m").graph.exists()
    assert compare_caches(study, [study], tmp_path / "c").page.exists()


def test_learning_from_a_source_is_offered_measured_and_leads_the_comparison(tmp_path):
    away, labels = clusters(4, 80, 32, 1.6, seed=1)
    cache = with_site(away + 0.6 * (CENTRES[1] - CENTRES[0]) + 2, NAMES[labels])
    before = write_report(open_study(cache, Settings(confidence=TARGET)), tmp_path / "1").results
    assert 'learn_from = ["site"]' in " ".join(before["next_steps"])
    assert before["warnings"][0].startswith("A promise fails on photos from elsewhere")
    learnt = open_study(cache, Settings(confidence=TARGET, roles=Roles(learn_from=("site",))))
    after = write_report(learnt, tmp_path / "2").results
    assert {(row["rows"], row["broken"]) for row in after["tables"]["promises"]} == {
        ("test", False),
        ("shifted", False),
    }
    without_site = open_study(cache.select(np.arange(400)))
    compared = compare_caches(without_site, [learnt], tmp_path / "c", ["old", "new"]).results
    said = "Use new. On the 320 photos of site, new is significantly better"
    assert compared["sections"]["revisions"].startswith(said)
