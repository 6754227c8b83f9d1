"""Write a study's report."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from lastlayer.analysis.calibration import CalibrationError
from lastlayer.analysis.intervals import Estimate

from . import accuracy_sections, audit_sections, confidence_sections
from .confidence import top_probabilities
from .document import Row, Section, Table, in_words, value_and_range
from .few_shot_section import few_shot_section, mixing_section
from .gate_sections import gates_section
from .headline import check_budgets, headline_rates, served_in_words
from .memo import Memo
from .offsets_section import offsets_section
from .page import Written, write_page
from .roles import Role
from .settings import HEADLINE_RATES
from .study import Study
from .sweep_section import sweep_section

SECTIONS = (
    accuracy_sections.rows_section,
    accuracy_sections.heads_section,
    accuracy_sections.sources_section,
    confidence_sections.calibration_section,
    confidence_sections.sets_section,
    confidence_sections.selective_section,
    gates_section,
    sweep_section,
    accuracy_sections.slices_section,
    few_shot_section,
    mixing_section,
    audit_sections.duplicates_section,
    audit_sections.labels_section,
    audit_sections.order_section,
    offsets_section,
)


def write_report(study: Study, out: str | Path) -> Written:
    """Write report.html, results.json and tables/*.csv into the folder `out`."""
    out = Path(out)
    study.memo = Memo(out / ".memo")
    rates = headline_rates(study)
    budgets = check_budgets(study, rates)
    sections = [_budgets_section(budgets)] * bool(budgets) + [build(study) for build in SECTIONS]
    frames = {"predictions": predictions(study)}
    if len(study.cache.skipped):
        frames["skipped"] = study.cache.skipped
    cards = [(HEADLINE_RATES[name], *value_and_range(one)) for name, one in rates.items() if one]
    results = write_page(
        out,
        "report.html",
        sections,
        _results(study, rates),
        frames,
        study.cache,
        study.memo,
        title=study.settings.title or f"A classifier for {study.design.home}",
        lead=served_in_words(study),
        cards=cards[:8],
        credit=study.settings.credit,
    )
    return Written(
        out / "report.html", results, _summary(study, rates, budgets, results["warnings"])
    )


def _budgets_section(budgets: list[Row]) -> Section:
    passed = sum(row["result"] == "pass" for row in budgets)
    sentence = f"Stated budgets met: {passed} of {len(budgets)}."
    return Section("budgets", "Budgets", sentence, tables=[Table("budgets", "Budgets", budgets)])


def _results(study: Study, rates: dict[str, Estimate | None]) -> dict[str, Any]:
    headline: dict[str, Any] = {
        name: one and Estimate(one.value, one.low, one.high, one.n) for name, one in rates.items()
    }
    validation = study.scalings.get("validation")
    headline["temperature"] = validation and validation.calibration.temperature
    headline["served_temperature"] = study.temperature
    headline["served_from"] = study.basis and study.basis.word
    cut = study.cut
    return {
        "headline": headline,
        "ece_floors": {
            k: one.floor for k, one in rates.items() if isinstance(one, CalibrationError)
        },
        "served": {
            "head": study.choice.head,
            "gate": cut and study.gate_method,
            "threshold": cut and cut.value,
            "guaranteed_acceptance": cut and cut.level,
        },
        "recipe": asdict(study.cache.provenance.recipe),
        "seed": study.settings.seed,
    }


def predictions(study: Study) -> pd.DataFrame:
    """Every row with the answer that the exported model gives it."""
    cache, design = study.cache, study.design
    confidence = study.remember(
        "top",
        lambda: top_probabilities(study.logits, study.temperature),
        study.choice.head,
        study.temperature,
    )
    names = np.array([*design.classes, ""], object)
    columns = {
        "role": np.array([role.word for role in Role], object)[design.roles],
        "label": np.where(
            design.labels >= 0, names[design.labels], cache.rows["label"].to_numpy(object)
        ),
        "predicted": names[study.served.predicted],
        "confidence": confidence,
    }
    if study.cut is not None:
        accepted = study.gate.scores <= study.cut.value
        columns |= {"gate_score": study.gate.scores, "accepted": accepted}
        columns["accepted_as_reported"] = np.where(
            design.has(Role.TRAIN), accepted, study.cut.accepted
        )
    extra = cache.rows[["box_fraction", *cache.extra_columns]]
    extra = extra.rename(columns={name: f"{name} (given)" for name in columns})
    return pd.concat([cache.rows[["source", "path"]], pd.DataFrame(columns), extra], axis=1)


def roles_in_words(study: Study) -> str:
    counts = accuracy_sections.role_counts(study)
    lines = [
        f"  {row['role']:<11}{row['rows']:>10,} rows {row['classes']:>5,} classes  {row['source']}"
        for row in counts
    ]
    return "\n".join(["Roles:", *lines, *(f"  {note}" for note in study.design.notes)])


def _summary(
    study: Study, rates: dict[str, Estimate | None], budgets: list[Row], warnings: list[str]
) -> str:
    lines = [served_in_words(study)]
    lines += [f"  {HEADLINE_RATES[name]:<38}{in_words(one)}" for name, one in rates.items() if one]
    lines += [f"Budget: {row['figure']} {row['budget']}: {row['result']}" for row in budgets]
    return "\n".join([*lines, *(f"Warning: {warning}" for warning in warnings)])
