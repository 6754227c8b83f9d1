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
from lastlayer.serve_min.outputs import writing_folder

from ..comparison import compare
from ..fit.fitted import Fitted, fit_study
from ..fit.outcomes import Outcomes
from ..rows.design import Role
from ..rows.photo_names import label_names
from ..rows.study import Study
from ..sections import build_sections
from ..sections.calibration import calibration_variants
from ..sections.commands import how_to_correct
from ..sections.headline import Measured, measure_study
from ..sections.privacy import public_recipe, public_skipped
from ..sections.promises import served_in_words
from ..sections.roles import roles_in_words
from ..sections.words import in_words, joined
from .page import MEMO_FOLDER, Page, Written, write_page


def write_report(study: Study, out: str | Path) -> Written:
    """Write report.html, results.json and tables/*.csv into the folder `out`."""
    _check_corrections_are_safe(study, Path(out))
    with writing_folder(Path(out), "report", ["report.html", "results.json"]) as output:
        study = replace(study, memo=study.memo.stored_in(Path(out, MEMO_FOLDER)))
        measured = measure_study(fitted := fit_study(study))
        page = _report_page(measured)
        frames = {"predictions": _predictions(fitted), "skipped": public_skipped(study.cache)}
        return write_page(output.draft, page, _results(measured, page), frames)


def _check_corrections_are_safe(study: Study, out: Path) -> None:
    """tables/predictions.csv has a path and a label, so it would pass for a corrections file."""
    file = study.settings.corrections
    if file is not None and Path(file).resolve().parent == (out / "tables").resolve():
        raise InputError(
            f"the corrections file {file} lies among the tables that this command replaces. "
            "Move it out of that folder; nothing was written"
        )


def _report_page(measured: Measured) -> Page:
    study, sections, lead = (
        measured.fitted.study,
        build_sections(measured.fitted),
        measured.sentences,
    )
    budgets_met = ", and every budget is met" if study.settings.budgets else ""
    return Page(
        name="report.html",
        title=study.settings.title or f"A classifier for {study.decisions.home}",
        studies=[study],
        lead=lead,
        sections=sections,
        printed=[
            served_in_words(measured.fitted),
            *lead,
            *(f"  {title:<48}{in_words(rate)}" for title, rate in measured.leading.items()),
            *(line for section in sections for line in section.printed),
        ],
        cards=measured.leading,
        all_clear=f"Nothing serious was found{budgets_met}.",
        how_to_correct=how_to_correct(study),
    )


def compare_caches(
    first: Study, others: Sequence[Cache | Study], out: str | Path, names: Sequence[str] = ()
) -> Written:
    """Write compare.html, results.json and tables/*.csv.

    `first` gives other backbones and views their roles. A later state of its own backbone's
    photos is fitted by itself.
    """
    names = names or [f"cache {number}" for number in range(1, len(others) + 2)]
    studies = [one for one in (first, *others) if isinstance(one, Study)]
    for study in studies:
        _check_corrections_are_safe(study, Path(out))
    with writing_folder(Path(out), "compare", ["compare.html", "results.json"]) as output:
        evidence, verdicts = compare(first, others, names)
        sections = evidence + verdicts
        lines = [line for section in sections for line in (section.sentence, *section.printed)]
        page = Page(
            name="compare.html",
            title=f"Comparing {joined(list(names))}",
            studies=studies,
            lead=[section.sentence for section in verdicts],
            sections=sections,
            printed=[roles_in_words(first), *lines],
        )
        return write_page(output.draft, page, {"caches": list(names)}, {})


def _results(measured: Measured, page: Page) -> dict[str, Any]:
    fitted, rates, gate = measured.fitted, measured.headline.items(), measured.fitted.gate
    at_home = calibration_variants(fitted).get(Role.VALIDATION)
    settings, limit = fitted.study.settings, gate and gate.threshold.whole
    return {
        "headline": {
            **{name: one and Estimate(one.value, one.low, one.high, one.n) for name, one in rates},
            "temperature": at_home and at_home.temperature,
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
        "next_steps": [f"{one.action} {one.reason}" for one in page.next_steps],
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
