"""The bundled example against its targets, and against independent features if present."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from helpers import DATA, needs_data
from lastlayer.analysis import expected_calibration_error, fit_mahalanobis, fit_temperature
from lastlayer.analysis.core.arrays import softmax, unit_rows
from lastlayer.cache import EXAMPLE_CACHE, read_cache
from lastlayer.serve_min.pixels import SCALED_DECODING_ABOVE
from lastlayer.study import Settings, fit_study, measure_study, open_study, write_report
from lastlayer.study.rows.roles import assign_roles
from lastlayer.study.rows.split import Role
from lastlayer.study.sections.calibration import calibration_variants
from lastlayer.study.settings import Roles, Splits


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return write_report(open_study(), tmp_path_factory.mktemp("dogs")).results


def served(rows):
    return next(row for row in rows if "(served)" in str(row) and row.get("rows") != "test")


def test_defaults_meet_every_target_at_once(results):
    headline, tables = results["headline"], results["tables"]
    assert EXAMPLE_CACHE.stat().st_size < 45e6
    assert (
        6500 < headline["test_accuracy"]["n"] < 6651
        and 4150 < headline["shifted_accuracy"]["n"] < 4178
    )
    assert 0.975 <= headline["shifted_accepted"]["value"] <= 0.985
    assert headline["outside_accepted"]["value"] <= 0.013
    assert served(tables["gates_rechecked"])["outside_accepted"]["value"] <= 0.02
    assert headline["small_accepted"]["value"] >= 0.95
    assert headline["shifted_ece"]["value"] <= 0.013
    sets = served(tables["sets"])
    assert 0.94 <= sets["coverage"]["value"] <= 0.96 and sets["mean_size"]["value"] < 1.6
    assert results["warnings"] == []


def test_few_shot_curve_and_duplicates(results):
    curve = [row["few_shot_accuracy"]["value"] for row in results["tables"]["few_shot"]]
    assert curve == pytest.approx([0.778, 0.885, 0.901, 0.908], abs=0.02)
    assert (
        20
        <= sum(row["other_photo"].startswith("oxford") for row in results["tables"]["duplicates"])
        <= 30
    )


def test_five_photos_a_class_still_keep_other_things_out():
    cache = read_cache(EXAMPLE_CACHE)
    oxford = cache.rows[cache.rows["source"] == "oxford"].sample(frac=1, random_state=0)
    few = oxford.groupby("label").head(5).sort_index()
    dogs = tuple(label for label in few["label"].unique() if label.islower())
    settings = Settings(roles=Roles(home="oxford", outside=dogs), splits=Splits(remake=True))
    study = open_study(cache.select(few.index.to_numpy()), settings)
    assert measure_study(fit_study(study)).headline["outside_accepted"].value < 0.2


def test_calibration_over_twenty_splits():
    study, temperatures, errors = open_study(), [], []
    logits, labels, test = (
        study.data.own_head.used.logits(study.features),
        study.split.labels,
        study.split.has(Role.TEST),
    )
    for seed in range(20):
        validation = assign_roles(
            study.cache, replace(study.settings, seed=seed), study.data.features, study.memo
        )[0].has(Role.VALIDATION)
        temperatures.append(fit_temperature(logits[validation], labels[validation]))
        errors.append(
            expected_calibration_error(softmax(logits[test], temperatures[-1]), labels[test])
        )
    assert 0.72 <= np.median(temperatures) <= 0.79 and np.median(errors) <= 0.012


@pytest.fixture(scope="module")
def reference():
    """The example's cache, and the reference's index and features in the same order."""
    cache, index = read_cache(EXAMPLE_CACHE), pd.read_csv(DATA / "reference" / "index.csv")
    order = pd.Index(index["path"]).get_indexer(cache.rows["source"] + "/" + cache.rows["path"])
    assert sorted(order) == list(range(len(index)))
    return (
        cache,
        index.iloc[order].reset_index(drop=True),
        np.load(DATA / "reference" / "features.npy")[order],
    )


@needs_data("reference")
def test_features_and_boxes_equal_the_references(reference):
    cache, index, features = reference
    cosines = (
        unit_rows(cache.features[:].astype(np.float32)) * unit_rows(features.astype(np.float32))
    ).sum(axis=1)
    scaled = cache.rows["width"] * cache.rows["height"] > SCALED_DECODING_ABOVE
    assert cosines[~scaled].min() >= 0.9999 and cosines.min() > 0.995 and scaled.sum() < 20
    assert (cache.rows["box_fraction"] - index["box_fraction"]).abs().max() < 1e-6


@needs_data("reference")
def test_the_reference_splits_give_the_reference_figures(reference):
    cache, index, _ = reference
    study = open_study(
        replace(cache, rows=cache.rows.assign(split=index["split"])),
        Settings(head="own", splits=Splits(near_copies=False)),
    )
    fitted, split, features = fit_study(study), study.split, study.data.features
    # The reference counts the copies of training photos that a report leaves out.
    test, oxford = (
        (index["split"] == "test").to_numpy(),
        (cache.rows["source"] == "oxford").to_numpy(),
    )
    test, shifted = test & ~oxford, oxford & (split.labels >= 0)
    shared = test & np.isin(split.labels, split.labels[shifted])
    right = [fitted.final_fit.correct[rows].sum() for rows in (test, shared, shifted)]
    assert right == pytest.approx([6192, 1350, 3723], abs=1.01)
    variants, logits = calibration_variants(fitted), fitted.head.logits(np.flatnonzero(test))[:]
    temperature = variants["validation"].temperature
    assert temperature == pytest.approx(0.751, abs=5e-3)
    errors = [
        expected_calibration_error(softmax(logits, t), split.labels[test]) for t in (1, temperature)
    ]
    assert errors == pytest.approx([0.058, 0.0068], abs=5e-4)
    train = split.rows(Role.TRAIN)
    scores = fit_mahalanobis(features[train], split.labels[train]).score(features)
    dogs, cats = scores[shifted], scores[split.has(Role.OUTSIDE)]
    for basis, level, share in [
        (scores[(index["split"] == "val") & ~oxford], 95, 0.003),
        (dogs, 95, 0.0076),
        (dogs, 98, 0.0232),
    ]:
        assert (cats <= np.percentile(basis, level)).sum() == pytest.approx(
            round(share * len(cats)), abs=1
        )
    small = scores[test & (index["box_fraction"] < 0.1)]
    assert (small <= np.percentile(dogs, 98)).sum() == pytest.approx(159, abs=1)
    assert np.median(small) == pytest.approx(39.7, abs=0.1)
