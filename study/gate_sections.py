"""The report's section that sets all gates side by side."""

import numpy as np
import pandas as pd

from lastlayer.analysis.arrays import Floats, Ints, Mask
from lastlayer.analysis.conformal import conformal_threshold
from lastlayer.analysis.gates import METHODS
from lastlayer.analysis.intervals import Estimate, auroc, rate
from lastlayer.cache.errors import InputError

from .accuracy_sections import shifted_sources
from .document import Panel, Row, Section, Series, Table, in_words, percent
from .gating import BANK_ROWS, COMPARED_ROWS_A_ROLE, SMALL_BOX, Cut, compared_rows, cut_at_level
from .names import short_name, unknown
from .roles import Role
from .study import MIN_UNITS_TO_CROSS_FIT, Study
from .too_few import threshold_warnings

NEEDS_A_GATE = "This needs validation rows and a linear head; without them there is no gate."


def groups(study: Study) -> dict[str, Mask]:
    """The sets of rows whose acceptance is reported, by name; empty ones are left out."""
    design = study.design
    small = (study.cache.rows["box_fraction"] < SMALL_BOX).to_numpy()
    masks = {"test": design.has(Role.TEST), "small": design.has(Role.TEST) & small}
    masks |= shifted_sources(study)
    masks |= {role.word: design.has(role) for role in (Role.OUTSIDE, Role.UNSEEN, Role.UNLABELLED)}
    return {name: mask for name, mask in masks.items() if mask.any()}


def acceptance(cut: Cut, masks: dict[str, Mask]) -> Row:
    return {f"{name}_accepted": rate(cut.accepted[mask]) for name, mask in masks.items()}


def recheck_rows(study: Study) -> tuple[str, Ints] | None:
    """The part of the shifted rows, or else validation, that the study wants as a second basis."""
    if not (conditions := study.settings.gate.recheck):
        return None
    role = study.bases[-1]
    mask = study.design.has(role)
    for name, value in conditions.items():
        values = study.cache.rows[name].astype(str)
        if not (values[mask] == value).any():
            raise unknown(f"{name} of {role.word} rows", value, values[mask].unique())
        mask = mask & (values == value).to_numpy()
    described = f"{role.word} rows with " + " and ".join(f"{k} {v}" for k, v in conditions.items())
    if not study.can_cross_fit(np.flatnonzero(mask)):
        raise InputError(
            f"recheck needs {MIN_UNITS_TO_CROSS_FIT} rows; {described} has {mask.sum()}"
        )
    return described, np.flatnonzero(mask)


def gates_section(study: Study) -> Section:
    title, material, cut = "What it refuses", study.material, study.cut
    if material is None or cut is None:
        return Section("gates", title, NEEDS_A_GATE)
    design, masks, recheck = study.design, groups(study), recheck_rows(study)
    compared = np.zeros(len(design.roles), bool)
    compared[compared_rows(design)] = True
    shown = {name: mask & compared for name, mask in masks.items() if name != "unlabelled"}
    scores = {name: study.gate_scores(name) for name, m in METHODS.items() if not m.lacks(material)}
    rows = [
        _gate_row(study, name, one, study.cut_scores(one), shown) for name, one in scores.items()
    ]
    plain = ("threshold", "auroc")
    tables = [Table("gates", f"Every gate, with {threshold_rule(study)}", rows, plain)]
    notes = [
        "AUROC sets outside rows against shifted rows, or test rows where there are none. "
        f"Small rows are test rows whose box fills under {SMALL_BOX:.0%} of the frame."
    ]
    if recheck:
        described, fitting = recheck
        inside = np.isin(np.arange(len(design.roles)), fitting)
        again = {name: mask & inside if name == "shifted" else mask for name, mask in shown.items()}
        rows = [
            _gate_row(
                study,
                name,
                one,
                cut_at_level(one, fitting, design, study.settings.gate.accept, True),
                again,
            )
            for name, one in scores.items()
        ]
        tables.append(
            Table("gates_rechecked", f"The same from only the {described}", rows, plain, True)
        )
        if study.bases[-1] == Role.SHIFTED:
            notes.append(
                f"The served threshold accepts {in_words(rate(cut.accepted[fitting]))} of the "
                f"{described}."
            )
    if "outside" in masks:
        classes: list[Row] = [
            {"class": name, "accepted": one}
            for name, one in _by_class(study, cut, masks["outside"])
        ]
        tables.append(
            Table("outside_classes", "The served gate by outside class", classes, folded=True)
        )
    notes += _omissions(study, masks, compared)
    inside_name = "shifted" if "shifted" in masks else "test"
    rates = {name: in_words(rate(cut.accepted[mask])) for name, mask in masks.items()}
    said = [
        f"{rates[name]} of {name} rows"
        for name in (inside_name, "outside", "unlabelled")
        if name in rates
    ]
    sentence = (
        f"The served gate, {METHODS[study.gate_method].title}, accepts "
        f"{' and '.join(said) or 'no rows to report on'}."
    )
    panels = [
        _histogram(METHODS[name].title, scores[name], study.cut_scores(scores[name]).value, masks)
        for name in dict.fromkeys([study.gate_method, "mahalanobis"])
        if name in scores and masks
    ]
    return Section("gates", title, sentence, panels, tables, notes, threshold_warnings(study))


def threshold_rule(study: Study) -> str:
    asked, cut, basis = study.settings.gate, study.cut, study.basis
    assert cut is not None and basis is not None
    if cut.level is None:
        return (
            f"the loosest threshold that accepts at most {percent(asked.max_outside or 0)} of "
            "outside rows"
        )
    pooled = cut.n > len(study.design.rows(basis))
    rows = "validation and out-of-fold training" if pooled else basis.word
    return f"a threshold that accepts {percent(cut.level)} of {rows} rows"


def _gate_row(study: Study, method: str, scores: Floats, cut: Cut, masks: dict[str, Mask]) -> Row:
    row: Row = {"gate": METHODS[method].title + " (served)" * (method == study.gate_method)}
    row |= {"threshold": cut.value} | acceptance(
        cut, {k: v for k, v in masks.items() if ":" not in k}
    )
    inside = masks.get("shifted", masks.get("test"))
    if "outside" in masks and inside is not None:
        outside = scores[masks["outside"]]
        row["auroc"] = auroc(scores[inside], outside)
        at_95 = conformal_threshold(scores[inside], 0.95).value
        row["outside_accepted_when_95%_of_inside_are"] = rate(outside <= at_95)
        row["worst_outside_class"], row["its_acceptance"] = _by_class(study, cut, masks["outside"])[
            0
        ]
    return row


def _by_class(study: Study, cut: Cut, mask: Mask) -> list[tuple[str, Estimate | None]]:
    """Acceptance by class, or by source for rows without one; highest first."""
    rows = study.cache.rows.loc[mask, ["label", "source"]]
    names = rows["label"].where(rows["label"] != "", rows["source"]).to_numpy()
    grouped = pd.Series(cut.accepted[mask]).groupby(names)
    ordered = sorted(grouped, key=lambda pair: -pair[1].mean())
    return [(short_name(str(name)), rate(accepted)) for name, accepted in ordered]


def _omissions(study: Study, masks: dict[str, Mask], compared: Mask) -> list[str]:
    assert study.material is not None
    notes = [
        f"{method.title} needs {' and '.join(lacking)}."
        for method in METHODS.values()
        if (lacking := method.lacks(study.material))
    ]
    if "outside" not in masks:
        notes.append(
            "To measure what the gate keeps out, add photos of other things as a further source."
        )
    if len(study.material.labels) > BANK_ROWS:
        notes.append(
            f"kNN and ViM are fitted on a stratified sample of {BANK_ROWS:,} training rows."
        )
    if any((mask & ~compared).any() for name, mask in masks.items() if name != "unlabelled"):
        notes.append(
            f"This table uses a sample of {COMPARED_ROWS_A_ROLE:,} rows of each larger role."
        )
    return notes


def _histogram(title: str, scores: Floats, threshold: float, masks: dict[str, Mask]) -> Panel:
    drawn = {
        name: scores[masks[name]]
        for name in ("test", "outside", "shifted", "unlabelled")
        if name in masks
    }
    values = np.concatenate([np.zeros(0), *drawn.values()]).astype(float)
    edges = np.histogram_bin_edges(values, int(np.clip(np.sqrt(len(values)), 6, 60)))
    middles = ((edges[:-1] + edges[1:]) / 2).tolist()
    areas = [
        Series(name, middles, (np.histogram(one, edges)[0] / len(one)).tolist(), style="area")
        for name, one in drawn.items()
    ]
    return Panel(
        title, "score (larger is further outside)", "share of rows", areas, marker=threshold
    )
