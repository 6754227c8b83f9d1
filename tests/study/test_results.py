"""One measuring step gives plain data, and only what is asked of it."""

from dataclasses import is_dataclass

import pandas as pd
import pytest

from helpers import make_cache, run
from lastlayer.cache import write_cache
from lastlayer.study import fit_study, judge, measure_study, open_study
from lastlayer.study.comparison import compare
from lastlayer.study.results.words import briefly
from lastlayer.study.sections import gates, withheld

CACHE = make_cache(each=40, shifted=20, outside=25)


def leaves(value):
    if is_dataclass(value):
        assert type(value).__module__.startswith(
            ("lastlayer.study.results", "lastlayer.analysis.statistics")
        )
        value = vars(value)
    if isinstance(value, dict):
        value = list(value.items())
    if isinstance(value, list | tuple):
        return [leaf for part in value for leaf in leaves(part)]
    return [value]


def test_results_hold_no_study_fit_or_array():
    study = open_study(CACHE)
    other = make_cache(each=40, shifted=20, outside=25, noise=2)
    comparison = compare(study, [other], ["a", "b"])[0]
    for found in (measure_study(fit_study(study), details=True), comparison):
        for leaf in leaves(found):
            assert isinstance(leaf, str | int | float | range | pd.DataFrame | None), type(leaf)


def test_the_verdict_is_the_same_however_much_is_measured():
    fitted = fit_study(open_study(CACHE))
    brief, full = measure_study(fitted), measure_study(fitted, details=True)
    assert judge(fitted) == brief.verdict == full.verdict and brief.notes == full.notes
    assert len(brief.sections) < len(full.sections) / 2


def test_an_export_runs_fishers_test_only_for_a_large_drop(monkeypatch):
    """Its import takes half a second."""
    monkeypatch.setattr("lastlayer.study.sections.sources.fisher_exact", None)
    results = measure_study(fit_study(open_study(make_cache(shifted=50))))
    assert results.headline["source_gap"].value < 0.1


def test_the_verdicts_figure_is_on_a_card_that_names_its_photos():
    results = measure_study(fit_study(open_study(make_cache(shifted=50, shifted_noise=1.7))))
    wrong = results.cards["Automatic answers wrong, on photos from elsewhere"]
    assert f"{briefly(wrong)} wrong on photos from elsewhere" in results.verdict.answer
    assert wrong == results.headline["shifted_automatic_error"]
    assert all("photos" in title.casefold() for title in results.leading)


def test_an_export_measures_no_details(tmp_path, monkeypatch):
    pytest.importorskip("onnx")
    monkeypatch.setattr(gates, "Subsets", None)
    monkeypatch.setattr(withheld, "_refit", None)
    write_cache(make_cache(each=30), tmp_path / "c.h5")
    assert run("export", tmp_path / "c.h5", "--out", tmp_path / "m") == 0
    with pytest.raises(TypeError):
        run("report", tmp_path / "c.h5", "--out", tmp_path / "r")
