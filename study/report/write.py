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

from ..fit.fitted import Fitted, fit_study
from ..fit.outcomes import Outcomes
from ..measure.comparison import compare
from ..measure.figures import Figures, measure_study
from ..rows.design import Role
from ..rows.study import Study
from . import accuracy, audit, confidence, few_shot, gates, targets
from .comparison import comparison_sections
from .folder import writing
from .page import Page, Written, write_page
from .publishing import public_paths, public_recipe, public_skipped
from .summary import TITLES, roles_in_words, served_in_words
from .words import in_words, value_and_range

MEMO_FOLDER = ".memo"
SECTIONS = (
    *(accuracy.rows_section, accuracy.heads_section, accuracy.sources_section),
    *(confidence.calibration_section, confidence.sets_section, confidence.selective_section),
    *(targets.targets_section, gates.gates_section, targets.withheld_section),
    *(gates.sweep_section, accuracy.slices_section),
    *(few_shot.few_shot_section, few_shot.mixing_section, audit.duplicates_section),
    *(audit.labels_section, audit.order_section, audit.offsets_section),
)


def write_report(study: Study, out: str | Path) -> Written:
    """Write report.html, results.json and tables/*.csv into the folder `out`."""
    with writing(Path(out), "report", ["report.html", "results.json"]) as output:
        study = replace(study, memo=study.memo.stored_in(Path(out, MEMO_FOLDER)))
        return _write_figures(measure_study(fit_study(study)), output.draft)


def _write_figures(figures: Figures, draft: Path) -> Written:
    fitted, study = figures.fitted, figures.fitted.study
    builders = (accuracy.budgets_section, *SECTIONS) if figures.budgets else SECTIONS
    sections = [build(figures) for build in builders]
    rates = {TITLES[name]: one for name, one in figures.headline.items() if one}
    title = study.settings.title or f"A classifier for {study.decisions.home}"
    cards = [(name, *value_and_range(one)) for name, one in rates.items()][:8]
    page = Page("report.html", title, served_in_words(fitted), cards, sections)
    lines = [page.lead, *(f"  {name:<40}{in_words(one)}" for name, one in rates.items())]
    lines += [line for section in sections for line in section.printed]
    frames = {"predictions": _predictions(fitted), "skipped": public_skipped(study.cache)}
    return write_page(draft, page, study, lines, _results(figures), frames)


def compare_caches(
    first: Study, others: Sequence[Cache], out: str | Path, names: Sequence[str] = ()
) -> Written:
    """Write compare.html, results.json and tables/*.csv. `first` gives every cache its roles."""
    names = names or [f"cache {number}" for number in range(1, len(others) + 2)]
    with writing(Path(out), "compare", ["compare.html", "results.json"]) as output:
        sections = comparison_sections(compared := compare(first, others, names))
        lead = f"{', '.join(names)}, on the rows that they share."
        lines = [roles_in_words(compared.first)]
        lines += [line for section in sections for line in (section.sentence, *section.printed)]
        page = Page("compare.html", "Comparison", lead, [], sections)
        return write_page(output.draft, page, first, lines, {"caches": list(names)}, {})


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
        "recipe": asdict(public_recipe(fitted.study.cache.provenance.recipe)),
        "seed": settings.seed,
    }


def _decisions(table: Outcomes) -> NDArray[Any]:
    return np.array(["refuse", "review", "answer"], object)[1 * table.accepted + table.automatic]


def _predictions(fitted: Fitted) -> pd.DataFrame:
    """Every row with the exported model's answer, and the columns that the study names."""
    cache, design, served, judged = fitted.study.cache, fitted.design, fitted.served, fitted.judged
    names, given = np.array(design.classes, object), cache.rows["label"].to_numpy(object)
    columns = {
        "role": np.array([role.word for role in Role], object)[design.roles],
        "label": np.where(design.labels >= 0, names[design.labels], given),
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
        [cache.rows["source"], public_paths(cache.rows), pd.DataFrame(columns), extra], axis=1
    )
