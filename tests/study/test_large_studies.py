"""What keeps a large study quick must not change its answers."""

from dataclasses import replace

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from helpers import clusters, make_cache
from lastlayer.analysis.core.splitting import stratified_sample
from lastlayer.analysis.heads.fitting import Head
from lastlayer.cache import from_arrays, read_cache, sampling, write_cache
from lastlayer.study import (
    Settings,
    compare_caches,
    fit_study,
    measure_study,
    open_study,
    write_report,
)
from lastlayer.study.memo import Memo
from lastlayer.study.rows.split import Role
from lastlayer.study.sections import sets
from lastlayer.study.settings import Confidence, Gate, Splits

NAMES = ["ant", "bee", "cow", "doe"]
SPLIT = Settings(splits=Splits(validation=0.3, test=0.3))


def test_the_table_of_outcomes_is_the_layers_own_answer():
    x, y = clusters(6, 300, noise=1.3)
    x[y == 2] += np.random.default_rng(0).normal(size=(300, 16)) * 2
    settings = Settings(confidence=Confidence(max_error=0.02), gate=Gate("mahalanobis", 0.95))
    fitted = fit_study(open_study(from_arrays(x, y), settings))
    thresholds, table = fitted.layer.policy, fitted.final_fit
    assert len(set(thresholds.min_set_probabilities)) > 1 and thresholds.allowances.any()
    answers = fitted.layer.answer(x.astype(np.float32))
    covered = answers.in_set[np.arange(len(y)), y] & answers.accepted
    assert table.gate_score == pytest.approx(answers.gate_score, abs=1e-4)
    assert table.confidence == pytest.approx(answers.probabilities.max(axis=1), abs=1e-5)
    for name in ("accepted", "automatic"):
        assert (getattr(table, name) != getattr(answers, name)).sum() <= 1  # one may lie on a limit
    assert (table.covered != covered).sum() <= 1
    assert table.automatic.mean() < table.accepted.mean() < 1


def test_another_threshold_takes_the_logits_of_only_a_bounded_sample(tmp_path, monkeypatch):
    cache, asked, logits = make_cache(NAMES, shifted=130, outside=80, own=NAMES), [], Head.logits
    monkeypatch.setattr(sets, "MAX_CALIBRATION_ROWS", 50)
    measure_study(fit_study(open_study(cache, SPLIT, Memo(tmp_path))), details=True)
    monkeypatch.setattr(Head, "logits", lambda head, rows: asked.extend(rows) or logits(head, rows))
    other = replace(SPLIT, gate=Gate(accept=0.9), confidence=Confidence(max_error=0.07))
    fitted = fit_study(open_study(cache, other, Memo(tmp_path)))
    (table,) = next(
        one for one in measure_study(fitted, details=True).sections if one.key == "sets"
    ).tables
    assert (
        len(
            set(asked)
            - set(fitted.policy.calibration_rows.rows)
            - set(fitted.split.rows(Role.SHIFTED))
        )
        == 50
    )
    assert {row["coverage"].n for row in table.rows} == {50}
    assert (
        measure_study(fitted).headline["set_coverage"].n == len(fitted.split.rows(Role.TEST)) > 50
    )


def test_features_on_disk_give_what_those_in_memory_do(tmp_path, monkeypatch):
    cache = make_cache(NAMES, shifted=130, outside=80, own=NAMES)

    def noisy(**recipe):
        noise = np.random.default_rng(0).normal(size=cache.features.shape).astype(np.float32)
        made = replace(cache.provenance, recipe=replace(cache.provenance.recipe, **recipe))
        return replace(cache, features=cache.features + noise, provenance=made)

    def results(first, *others, out):
        compared = compare_caches(open_study(first), others, out / "compared")
        return write_report(open_study(first), out).results["tables"], compared.results["tables"]

    sample, most = np.arange(1, 1080, 3), np.arange(5, 1080)
    caches = [cache, noisy(view={"blur": 1}).select(sample), noisy(model="other").select(most)]
    for number, one in enumerate(caches):
        write_cache(one, tmp_path / f"{number}.h5")
    expected = results(*caches, out=tmp_path / "memory")
    monkeypatch.setattr("lastlayer.study.rows.study._IN_MEMORY_VALUES", 0)
    stored = [read_cache(tmp_path / f"{number}.h5") for number in range(3)]
    assert results(*stored, out=tmp_path / "disk") == expected and expected[1]["views"]


def test_results_do_not_depend_on_the_threads_and_blas_gets_its_own_back(tmp_path):
    cache, results = make_cache(NAMES, each=700, shifted=130, outside=80), []
    for count in (1, 3):
        with threadpool_limits(count, "blas"):
            before = threadpool_info()
            results.append(write_report(open_study(cache), tmp_path / str(count)).results)
            assert threadpool_info() == before
    assert results[0] == results[1]


def test_adaptive_sets_cover_as_asked():
    cache = make_cache(NAMES, each=3000, noise=3, own=NAMES)
    settings = replace(SPLIT, confidence=Confidence(coverage=0.8))
    shortest, adaptive = sets.section(fit_study(open_study(cache, settings))).tables[0].rows
    assert adaptive["method"].key == "APS" and adaptive["coverage"].value == pytest.approx(
        0.8, abs=0.025
    )
    assert 1 < adaptive["mean_size"].value < 2 and adaptive["mean_size"] != shortest["mean_size"]


@pytest.mark.parametrize("most", [1, 7, 40, 199, 200, 500])
def test_a_sample_takes_the_classes_in_turn(most):
    random = np.random.default_rng(most)
    labels, keys = random.geometric(0.4, 200), random.permutation(200).astype(np.uint64)

    def turn(row):
        mates = keys[labels == labels[row]]
        return (mates < keys[row]).mean(), keys[row]

    expected = sorted(sorted(range(200), key=turn)[:most])
    for sample in (stratified_sample, sampling.stratified_sample):
        assert sample(labels, keys, most).tolist() == expected
