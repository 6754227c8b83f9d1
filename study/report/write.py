"""Write a study's report, or a comparison."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from lastlayer.analysis.calibration.fitting import Source
from lastlayer.analysis.statistics.calibration_error import CalibrationError
from lastlayer.analysis.statistics.intervals import Estimate
from lastlayer.cache import Cache
from lastlayer.serve_min.outputs import writing_folder

from ..comparison import compare
from ..fitted import Fitted, fit_study
from ..rows.photo_names import label_names
from ..rows.split import Role
from ..rows.study import Study
from ..sections import build_sections
from ..sections.calibration import calibration_variants
from ..sections.commands import export_command
from ..sections.headline import Measured, measure_study
from ..sections.privacy import public_recipe, public_skipped
from ..sections.promises import Shipping, served_in_words, shipping_verdict
from ..sections.roles import roles_in_words
from ..sections.words import in_words, joined
from ..shell import command_line
from ..threads import threaded
from .page import MEMO_FOLDER, Page, Written, write_page


def write_report(study: Study, out: str | Path) -> Written:
    """Write report.html, results.json and tables/*.csv into the folder `out`."""
    with writing_folder(Path(out), "report", ["report.html", "results.json"]) as output:
        study = replace(study, memo=study.memo.stored_in(Path(out, MEMO_FOLDER)))
        measured = threaded(measure_study, fitted := fit_study(study))
        page = _report_page(fitted, measured)
        frames = {"predictions": _predictions(fitted), "skipped": public_skipped(study.cache)}
        written = write_page(output.draft, page, _results(fitted, measured, page), frames)
        study.memo.prune()
    return written


def _report_page(fitted: Fitted, measured: Measured) -> Page:
    study, sections = fitted.study, build_sections(fitted)
    warned = any(section.warnings for section in sections)
    answer, reason, ready = Shipping("Not yet.", "") if warned else shipping_verdict(fitted)
    return Page(
        name="report.html",
        title=study.settings.title or f"A classifier for {study.notes.home}",
        studies=[study],
        question="Can I ship this?",
        answer=answer,
        all_clear=ready,
        reasons=[] if warned else [reason],
        command="" if warned else export_command(study, study.settings),
        cards=measured.cards,
        sections=sections,
        printed=[
            f"Can I ship this? {answer} {reason}".rstrip(),
            served_in_words(fitted),
            *(f"  {title:<48}{in_words(rate)}" for title, rate in measured.leading.items()),
            *(line for section in sections for line in section.printed),
        ],
        label_command=command_line("lastlayer", "label", study.path) if study.path else "",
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
    with writing_folder(Path(out), "compare", ["compare.html", "results.json"]) as output:
        evidence, verdicts = compare(first, others, names)
        sections = [replace(section, unfolded=True) for section in evidence + verdicts]
        lines = [line for section in sections for line in (section.sentence, *section.printed)]
        page = Page(
            name="compare.html",
            title=f"Comparing {joined(list(names))}",
            studies=studies,
            question="Which should I use?" if verdicts else "Does it stand altered photos?",
            reasons=[section.sentence for section in verdicts or evidence[-1:]],
            sections=sections,
            printed=[roles_in_words(first), *lines],
        )
        return write_page(output.draft, page, {"caches": list(names)}, {})


def _results(fitted: Fitted, measured: Measured, page: Page) -> dict[str, Any]:
    rates, source = measured.headline.items(), fitted.source
    at_home = calibration_variants(fitted).get(Source.VALIDATION)
    settings = fitted.study.settings
    limit = fitted.policy.gate_thresholds.final_fit.common if source else None
    return {
        "headline": {
            **{name: one and Estimate(one.value, one.low, one.high, one.n) for name, one in rates},
            "temperature": at_home and at_home.temperature,
            "served_temperature": fitted.layer.calibrator.temperature,
            "served_from": source,
        },
        "ece_floors": {name: one.floor for name, one in rates if isinstance(one, CalibrationError)},
        "served": {
            "head": fitted.head.kind,
            "gate": source and fitted.gate_method,
            "threshold": limit and limit.value,
            "guaranteed_acceptance": None if settings.gate.max_outside else limit and limit.level,
            "max_error": settings.confidence.max_error,
            "min_confidence": fitted.layer.policy.min_confidence,
            "cross_validated": [role.word for role in fitted.split.cross_validated],
        },
        "next_steps": [f"{one.action} {one.reason}" for _, one in page.next_steps],
        "recipe": asdict(public_recipe(fitted.study.cache.provenance.recipe)),
        "seed": settings.seed,
    }


def _predictions(fitted: Fitted) -> pd.DataFrame:
    """Every row with the exported model's answer, and the columns that the study names."""
    cache, split = fitted.study.cache, fitted.split
    served, held_out = fitted.final_fit, fitted.held_out
    words = np.array([role.word for role in Role], object)
    roles = np.where(split.dropped, Role.IGNORED, split.roles)
    columns = {
        "role": words[roles],
        "label": label_names(cache.rows, split, corrected=True),
        "predicted": served.label,
        "confidence": served.confidence,
    }
    if fitted.source:
        unscored = np.isnan(held_out.gate_score)
        columns |= {"gate_score": served.gate_score, "accepted": served.accepted}
        columns["decision"] = served.decision
        columns["accepted_as_reported"] = np.where(unscored, served.accepted, held_out.accepted)
        columns["decision_as_reported"] = np.where(unscored, served.decision, held_out.decision)
    columns |= {
        "predicted_as_reported": held_out.label,
        "confidence_as_reported": held_out.confidence,
    }
    if fitted.study.notes.corrected_rows:
        columns["role_as_reported"] = words[split.roles]
        columns["label_as_reported"] = label_names(cache.rows, split)
    named = (*fitted.study.settings.slices, *fitted.study.settings.gate.recheck)
    extra = cache.rows[["box_fraction", *(name for name in cache.extra_columns if name in named)]]
    extra = extra.rename(columns={name: f"{name} (given)" for name in columns})
    return pd.concat(
        [cache.rows["source"], fitted.study.paths, pd.DataFrame(columns), extra], axis=1
    )
