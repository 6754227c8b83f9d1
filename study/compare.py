"""Set caches side by side on the rows that they share."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from lastlayer.analysis.arrays import Ints
from lastlayer.analysis.intervals import Estimate
from lastlayer.cache import Cache
from lastlayer.cache.errors import InputError

from .document import Section, briefly, in_words
from .joining import Joined, backbone_names, by_backbone, in_all, join
from .memo import Memo
from .model_sections import model_sections
from .page import Written, write_page
from .report import roles_in_words
from .roles import Design, Role, assign_roles, may_be_tuned
from .settings import Settings
from .study import Study
from .view_sections import Viewed, view_sections


def compare_caches(
    first: Study, others: Sequence[Cache], out: str | Path, names: Sequence[str] = ()
) -> Written:
    """Write compare.html, results.json and tables/*.csv. `first` gives every cache its roles."""
    caches = [first.cache, *others]
    names = names or [f"cache {number}" for number in range(1, len(caches) + 1)]
    if not may_be_tuned(first.cache) and any(map(may_be_tuned, others)):
        first = Study(first.cache, first.settings, assign_roles(first.cache, first.settings, True))
    joined = [join(first.cache, cache, name) for cache, name in zip(caches, names, strict=True)]
    sections = _sections(first, by_backbone(joined))
    results = write_page(
        Path(out),
        "compare.html",
        sections,
        {"caches": list(names)},
        {},
        first.cache,
        Memo(),
        title="Comparison",
        lead=f"{', '.join(names)}, on the rows that they share.",
        cards=[],
        credit=first.settings.credit,
    )
    summary = [line for section in sections for line in (section.sentence, *_lines(section))]
    summary += [f"Warning: {warning}" for warning in results["warnings"]]
    return Written(Path(out, "compare.html"), results, "\n".join([roles_in_words(first), *summary]))


def _sections(first: Study, families: list[list[Joined]]) -> list[Section]:
    bases = [family[0] for family in families]
    names, sections = backbone_names(bases), []
    viewed = [Viewed(names[0], first, families[0])]
    if len(bases) > 1:
        common = np.flatnonzero(in_all(bases))
        design = _shared_design(first, common)
        studies = [_refitted(base.on(common), first.settings, design) for base in bases]
        sections = model_sections(
            dict(zip(names, studies, strict=True)), *_left_out(bases, first.settings, design)
        )
        if any(len(family) > 1 for family in families[1:]):
            viewed = [
                Viewed(name, study, [one.on(common) for one in family])
                for name, study, family in zip(names, studies, families, strict=True)
            ]
    viewed = [one for one in viewed if len(one.views) > 1]
    return sections + (view_sections(viewed) if viewed else [])


def _shared_design(first: Study, common: Ints) -> Design:
    design = first.design.select(common)
    if not design.has(Role.TEST, Role.SHIFTED).any():
        raise InputError("the caches share no test or shifted rows to be compared on")
    if design.has(Role.TRAIN).any() and not design.has(Role.VALIDATION).any():
        raise InputError("the caches share training rows but no validation rows")
    return design


def _refitted(base: Joined, settings: Settings, design: Design) -> Study:
    """The study of `base` on the shared rows, without settings that fit only the first cache."""
    gate = replace(settings.gate, method="auto", recheck={})
    settings = replace(settings, head="auto", augment=(), slices=(), gate=gate)
    study = Study(base.cache.select(base.places), settings, design)
    if not study.guesses:
        raise InputError(
            f"{base.name} has no head of its own for these classes, and the caches share no "
            "training rows to fit a probe on"
        )
    return study


def _left_out(
    bases: list[Joined], settings: Settings, design: Design
) -> tuple[list[str], list[str]]:
    """A note if any rows are left out, and warnings of whole sources and classes."""
    shared = len(design.roles)
    notes = [f"Everything is fitted and scored on the {shared:,} rows that all caches share."]
    held = [set(base.cache.rows["source"].unique()) for base in bases]
    wanted = set().union(*held) - set(settings.roles.ignore)
    warnings = [
        f"{base.name} has no row of the source {source!r}, so it is left out for every backbone. "
        "Rows are joined by source and path."
        for base, sources in zip(bases, held, strict=True)
        for source in sorted(wanted - sources)
    ]
    trained = design.labels[design.rows(Role.TRAIN)]
    unlearnt = np.setdiff1d(design.labels[design.rows(Role.TEST, Role.SHIFTED)], trained)
    if len(trained) and len(unlearnt):
        names = ", ".join(design.classes[number] for number in unlearnt)
        warnings.append(f"No probe predicts these, for want of shared training rows: {names}.")
    return notes * any(len(base.cache.rows) > shared for base in bases), warnings


def _lines(section: Section) -> list[str]:
    """The rows of a section that are worth printing."""
    rows = section.tables[0].rows
    if section.key == "views":
        return [
            f"  {row['model']}, {row['view']}: "
            + ", ".join(
                f"{name.replace('_', ' ')} {briefly(cell)}"
                for name, cell in row.items()
                if isinstance(cell, Estimate)
            )
            for row in rows
        ]
    if section.key != "models":
        return []
    return [
        f"  {row['rank']:>2}  {row['model']}, {row['head']}: {in_words(cell)}"
        for row in rows
        if isinstance(cell := row["shifted_accuracy"] or row["test_accuracy"], Estimate)
    ] + [f"  {note}" for note in section.notes]
