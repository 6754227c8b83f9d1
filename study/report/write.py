"""Write a study's report, or a comparison."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from lastlayer.analysis.calibration import CalibrationError
from lastlayer.analysis.intervals import Estimate
from lastlayer.cache import Cache
from lastlayer.cache.errors import InputError

from ..fit.fitted import Fitted, fit_study
from ..fit.outcomes import Outcomes
from ..measure.figures import Figures, measure_study
from ..rows.design import Role
from ..rows.photo_names import label_names
from ..rows.study import Study
from . import accuracy, audit, confidence, drift, few_shot, gates, making, mistakes, sweep, targets
from .advice import advise
from .folder import writing
from .headline import in_plain_words, leading_rates
from .page import MEMO_FOLDER, Card, Page, Written, write_page
from .problems import find_problems
from .publishing import public_recipe, public_skipped
from .summary import served_in_words
from .words import in_words

SECTIONS = (
    accuracy.budgets_section,
    mistakes.mistakes_section,
    accuracy.classes_section,
    mistakes.labels_section,
    mistakes.corrections_section,
    audit.order_section,
    audit.offsets_section,
    targets.targets_section,
    gates.gates_section,
    sweep.sweep_section,
    targets.withheld_section,
    drift.drift_section,
    accuracy.sources_section,
    accuracy.slices_section,
    few_shot.few_shot_section,
    few_shot.mixing_section,
    confidence.calibration_section,
    confidence.selective_section,
    confidence.sets_section,
    audit.duplicates_section,
    making.rows_section,
    making.heads_section,
)


def write_report(study: Study, out: str | Path) -> Written:
    """Write report.html, results.json and tables/*.csv into the folder `out`."""
    _check_corrections_are_safe(study, Path(out))
    with writing(Path(out), "report", ["report.html", "results.json"]) as output:
        study = replace(study, memo=study.memo.stored_in(Path(out, MEMO_FOLDER)))
        figures = measure_study(fit_study(study))
        frames = {
            "predictions": _predictions(figures.fitted),
            "skipped": public_skipped(study.cache),
        }
        return write_page(output.draft, _report_page(figures), study, _results(figures), frames)


def _check_corrections_are_safe(study: Study, out: Path) -> None:
    """tables/predictions.csv has a path and a label, so it would pass for a corrections file."""
    file = study.settings.corrections
    if file is not None and Path(file).resolve().parent == (out / "tables").resolve():
        raise InputError(
            f"the corrections file {file} lies among the tables that this command replaces. "
            "Move it out of that folder; nothing was written"
        )


def _report_page(figures: Figures) -> Page:
    study, rates = figures.fitted.study, leading_rates(figures.headline)
    sections, lead = [build(figures) for build in SECTIONS], in_plain_words(figures)
    budgets_met = ", and every budget is met" if figures.budgets else ""
    return Page(
        name="report.html",
        title=study.settings.title or f"A classifier for {study.decisions.home}",
        lead=lead,
        sections=sections,
        printed=[
            served_in_words(figures.fitted),
            *lead,
            *(f"  {title:<48}{in_words(rate)}" for title, rate in rates.items()),
            *(line for section in sections for line in section.printed),
        ],
        cards=[Card(title, rate) for title, rate in rates.items()],
        problems=find_problems(figures),
        all_clear=f"Nothing serious was found{budgets_met}.",
        advice=advise(figures),
        how_to_correct=mistakes.how_to_correct(study),
    )


def compare_caches(
    first: Study, others: Sequence[Cache | Study], out: str | Path, names: Sequence[str] = ()
) -> Written:
    """Write compare.html, results.json and tables/*.csv.

    `first` gives other backbones and views their roles. A later state of its own backbone's
    photos is fitted by itself.
    """
    from ..measure.comparison import compare  # a rerun of the report is quicker without these
    from .comparison import comparison_page

    names = names or [f"cache {number}" for number in range(1, len(others) + 2)]
    for study in (first, *others):
        if isinstance(study, Study):
            _check_corrections_are_safe(study, Path(out))
    with writing(Path(out), "compare", ["compare.html", "results.json"]) as output:
        page = comparison_page(compare(first, others, names), names)
        return write_page(output.draft, page, first, {"caches": list(names)}, {})


def _results(figures: Figures) -> dict[str, Any]:
    fitted, rates, gate = figures.fitted, figures.headline.items(), figures.fitted.gate
    settings, limit = fitted.study.settings, gate and gate.threshold.whole
    return {
        "headline": {
            **{name: one and Estimate(one.value, one.low, one.high, one.n) for name, one in rates},
            "temperature": figures.validation_temperature,
            "served_temperature": fitted.policies.whole.calibrator.temperature,
            "served_from": fitted.calibrated and fitted.calibrated.role.word,
        },
        "ece_floors": {name: one.floor for name, one in rates if isinstance(one, CalibrationError)},
        "served": {
            "head": fitted.head.kind,
            "gate": gate and gate.method,
            "threshold": limit and limit.value,
            "guaranteed_acceptance": None if settings.gate.max_outside else limit and limit.level,
            "max_error": settings.confidence.max_error,
            "min_confidence": fitted.policies.whole.min_confidence,
            "cross_validated": [role.word for role in fitted.design.cross_validated],
        },
        "next_steps": [f"{one.action} {one.reason}" for one in advise(figures)],
        "recipe": asdict(public_recipe(fitted.study.cache.provenance.recipe)),
        "seed": settings.seed,
    }


def _decisions(table: Outcomes) -> NDArray[Any]:
    return np.array(["refuse", "review", "answer"], object)[1 * table.accepted + table.automatic]


def _predictions(fitted: Fitted) -> pd.DataFrame:
    """Every row with the exported model's answer, and the columns that the study names."""
    cache, design, served, judged = fitted.study.cache, fitted.design, fitted.served, fitted.judged
    names = np.array(design.classes, object)
    columns = {
        "role": np.array([role.word for role in Role], object)[design.roles],
        "label": label_names(cache.rows, design),
        "predicted": names[served.predicted],
        "confidence": served.confidence,
    }
    if fitted.gate is not None:
        unjudged = np.isnan(judged.gate_score)
        columns |= {"gate_score": served.gate_score, "accepted": served.accepted}
        columns["decision"] = _decisions(served)
        columns["accepted_as_reported"] = np.where(unjudged, served.accepted, judged.accepted)
        columns["decision_as_reported"] = np.where(unjudged, _decisions(served), _decisions(judged))
    columns |= {
        "predicted_as_reported": names[judged.predicted],
        "confidence_as_reported": judged.confidence,
    }
    named = (*fitted.study.settings.slices, *fitted.study.settings.gate.recheck)
    extra = cache.rows[["box_fraction", *(name for name in cache.extra_columns if name in named)]]
    extra = extra.rename(columns={name: f"{name} (given)" for name in columns})
    return pd.concat(
        [cache.rows["source"], fitted.study.paths, pd.DataFrame(columns), extra], axis=1
    )
