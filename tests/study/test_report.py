import csv
import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from helpers import clusters, make_cache, run
from lastlayer.cache import from_arrays, write_cache
from lastlayer.study import Settings, fit_study, open_study, write_report
from lastlayer.study.report import csv_files
from lastlayer.study.sections import drift, gates, offsets
from lastlayer.study.settings import Budget, Scale, Splits

NAMES = ["<b>x</b>", "=1+1", "$a$", "</script>"]
SETTINGS = Settings(
    splits=Splits(test=0.2),
    slices=("=site", "box_fraction"),
    budgets={"outside_accepted": Budget(max=0.5), "test_accuracy": Budget(min=0.999)},
)


def full_cache():
    boxes = np.random.default_rng(0).random(1140)
    source = ["home"] * 480 + ["away", "<i>far</i>"] * 330
    return make_cache(
        NAMES,
        shifted=150,
        outside=60,
        own=NAMES,
        box_fraction=boxes,
        source=source,
        **{"=site": ["@a", "b", "b"] * 380},
    )


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    return write_report(open_study(full_cache(), SETTINGS), tmp_path_factory.mktemp("report"))


def table(written, name):
    with (written.page.parent / "tables" / f"{name}.csv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_headline_is_what_the_predictions_add_up_to(written):
    headline, rows = written.results["headline"], table(written, "predictions")
    assert len(rows) == 1140
    for name, role, hit in [
        ("test_accuracy", "test", lambda row: row["label"] == row["predicted"]),
        ("shifted_accuracy", "shifted", lambda row: row["label"] == row["predicted"]),
        ("shifted_accepted", "shifted", lambda row: row["accepted_as_reported"] == "True"),
        ("outside_accepted", "outside", lambda row: row["accepted"] == "True"),
    ]:
        hits, figure = [hit(row) for row in rows if row["role"] == role], headline[name]
        assert list(figure) == ["value", "low", "high", "n"]
        assert (figure["value"], figure["n"]) == (pytest.approx(np.mean(hits)), len(hits))
    assert [row["result"] for row in table(written, "budgets")] == ["pass", "fail"]
    assert {row["rows"] for row in table(written, "heads")} == {
        "test",
        "shifted",
        "shifted: away",
        "shifted: <i>far</i>",
    }


def test_no_cell_of_any_table_is_a_formula(written):
    for path in (written.page.parent / "tables").glob("*.csv"):
        cells = [
            cell
            for row in csv.reader(path.read_text(encoding="utf-8").splitlines())
            for cell in row
        ]
        assert not [cell for cell in cells if cell.startswith(("=", "@"))], path
    assert "'=1+1" in {row["class"] for row in table(written, "classes")}


def test_a_csv_file_is_what_pandas_writes(tmp_path, monkeypatch):
    monkeypatch.setattr(csv_files, "_ROWS_AT_A_TIME", 4)
    frame = pd.DataFrame(
        {
            'a, "b"': ["x,y", 'say "é"', "two\nlines", "", None, "nan"],
            "float32": np.float32([0.1, 1e-9, np.nan, -0.25, 1e20, 0.1]),
            "float64": [1 / 3, np.nan, -1e-5, 2.0, np.inf, 0.0],
            "flag": [True, False] * 3,
            "mixed": pd.Series([1, -1e-5, None, "-3", "x", 0.5], dtype=object),
        }
    )
    csv_files.write_csv(frame, tmp_path / "t.csv")
    expected = frame.to_csv(index=False, lineterminator="\n")
    assert (tmp_path / "t.csv").read_bytes().decode() == expected


def test_same_input_same_results(written, tmp_path):
    write_report(open_study(full_cache(), SETTINGS), tmp_path)
    first = written.page.with_name("results.json")
    assert (tmp_path / "results.json").read_bytes() == first.read_bytes()
    write_report(open_study(full_cache()), tmp_path)
    assert not (tmp_path / "tables" / "budgets.csv").exists()


def test_tiny_case_is_honest(tmp_path):
    results = write_report(open_study(make_cache(["a", "b"], each=10, noise=0.2)), tmp_path).results
    headline = results["headline"]
    assert headline["test_accuracy"]["value"] == 1 and headline["test_accuracy"]["low"] < 0.85
    assert (
        headline["shifted_accuracy"]
        is headline["outside_accepted"]
        is headline["small_accepted"]
        is None
    )
    assert "cannot support calibration" in results["notes"][
        0
    ] and "accept 95.2%, not the 98% asked for" in str(results["notes"])
    assert not results["sections"].keys() & {"sources", "budgets", "drift", "offsets", "slices"}
    with (tmp_path / "tables" / "predictions.csv").open() as file:
        assert max(float(row["confidence"]) for row in csv.DictReader(file)) < 0.98


def test_a_head_that_points_away_from_the_labels_cannot_be_calibrated(tmp_path):
    study = open_study(
        make_cache(["a", "b"], each=400, noise=4, own=["b", "a"]), Settings(head="own")
    )
    notes = write_report(study, tmp_path).results["notes"]
    assert fit_study(study).calibrations.final_fit.right >= 5
    assert "cannot support calibration: the model scores their labels no higher" in str(notes)


@pytest.mark.parametrize("each", [2, 3])
def test_the_fewest_rows_that_can_work(tmp_path, each):
    write_cache(make_cache(["a", "b"], each=each, shifted=1, outside=1), tmp_path / "c.h5")
    assert run("report", tmp_path / "c.h5", "--out", tmp_path) == 0
    assert (
        json.loads((tmp_path / "results.json").read_text())["headline"]["outside_accepted"]["n"]
        == 1
    )


def test_classes_missing_from_a_split_have_n_0(tmp_path):
    split = ["train", "val", "test"] * 80 + ["train"] * 120 + ["val", "test"] * 60
    results = write_report(open_study(make_cache(split=split)), tmp_path).results
    *_, cow, doe = results["tables"]["classes"]
    assert (cow["test_rows"], cow["test_accuracy"], doe["train_rows"]) == (0, None, 0)
    assert "Never predicted, for want of training photos: doe." in results["notes"]


def test_confidence_that_ranks_nothing_and_a_wrong_class_order_are_called_out(tmp_path):
    cache = make_cache(own=["bee", "ant", "cow", "doe"], shifted=200, shifted_noise=40)
    results = write_report(open_study(cache), tmp_path).results
    assert any("from elsewhere confidence does not rank" in text for text in results["notes"])
    assert [
        (row["output_named"], row["fits_rows_labelled"]) for row in results["tables"]["class_order"]
    ] == [("ant", "bee"), ("bee", "ant")]


def test_duplicates_suspects_and_angles(tmp_path):
    cache = make_cache(["0", "90", "180", "270"], shifted=50, noise=0.4)
    features, labels = cache.features.copy(), cache.rows["label"].tolist()
    features[480], labels[5] = features[0], "180"
    labels[-50:] = ["0"] * 50
    cache = from_arrays(features, labels, columns={"source": cache.rows["source"]})
    tables = write_report(
        open_study(cache, Settings(scale=Scale("circular", 360))), tmp_path
    ).results["tables"]
    assert [(row["photo"], row["other_photo"]) for row in tables["duplicates"]] == [
        ("home/row 0", "away/row 480")
    ]
    assert "home/row 5" in [row["photo"] for row in tables["suspects"]]
    assert [(row["rows"], row["offset"]) for row in tables["spikes"]] == [("shifted", -90)]


@pytest.mark.parametrize("linear", [True, False])
def test_a_test_set_alone_gets_a_complete_report(tmp_path, linear):
    cache = make_cache(NAMES, own=NAMES, split=["test"] * 480)
    if not linear:
        cache = replace(cache, outputs=replace(cache.outputs, weight=None, bias=None))
    results = write_report(open_study(cache), tmp_path).results
    assert results["headline"]["test_accuracy"]["value"] > 0.8 and results["served"]["gate"] is None


@pytest.mark.parametrize(
    ("names", "values"),
    [
        (["grade-1", "grade-2", "grade-3"], [1, 2, 3]),
        (["-10", "t_-5", "tilt -2.5", "\N{MINUS SIGN}1", "stade-é-4"], [-10, -5, -2.5, -1, 4]),
    ],
)
def test_a_hyphen_after_a_word_is_no_minus_sign(names, values):
    assert offsets.class_axis(names, Scale("ordered")).values.tolist() == values


def test_the_worst_outside_class_is_not_measured_on_the_photos_that_picked_it():
    """Forty kinds that are all alike: the one that looks worst is no worse than the rest."""
    x, y = clusters(4, 100, noise=1.0)
    excess = []
    for seed in range(8):
        random = np.random.default_rng(seed)
        strangers = clusters(4, 120, noise=1.0, seed=seed + 1)[0]
        strangers[random.random(480) < 0.6] *= -1
        labels = [*map(str, y), *(f"kind{n % 40}x" for n in range(480))]
        source = ["home"] * 400 + ["other"] * 480
        cache = from_arrays(np.concatenate([x, strangers]), labels, columns={"source": source})
        rows = gates.section(fit_study(open_study(cache))).tables[1].rows
        (served,) = (row for row in rows if "served" in row["gate"].key)
        excess.append(served["its_acceptance"].value - served["outside_accepted"].value)
    assert abs(np.mean(excess)) < 0.2  # on the half that picked it, about 0.5


def test_drift_counts_a_group_of_photos_as_one():
    """Each batch is six fresh groups of twenty, just like home's sixty: none has drifted."""
    random = np.random.default_rng(0)
    centres, labels = clusters(3, 40, noise=1.0)
    order = random.permutation(120)
    centres, labels = np.repeat(centres[order], 20, axis=0), np.repeat(labels[order], 20)
    group = np.arange(2400) // 20
    at_home = group < 60
    cache = from_arrays(
        centres + 0.15 * random.normal(size=centres.shape),
        np.where(at_home, labels.astype(str), ""),
        columns={"group": group, "source": np.where(at_home, "home", (group // 6).astype(str))},
    )
    verdicts = drift.section(fit_study(open_study(cache))).tables[0].rows
    assert len(verdicts) == 10 and sum(row["drifted"] for row in verdicts) <= 1
