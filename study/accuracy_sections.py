"""The report's sections on rows, heads and sources."""

from itertools import pairwise

import numpy as np
import pandas as pd

from lastlayer.analysis.arrays import Mask
from lastlayer.analysis.calibration import calibration_error
from lastlayer.analysis.intervals import difference, proportion, rate
from lastlayer.analysis.significance import ALPHA, discordant_counts, fisher_exact, mcnemar_exact
from lastlayer.cache.errors import InputError

from .document import Panel, Row, Section, Series, Table, briefly, in_words, series
from .heads import probe_rows
from .roles import Role
from .study import Study

HEAD_TITLES = {"own": "the backbone's own rows", "probe": "the probe"}
_MAX_SLICE_VALUES = 200


def role_counts(study: Study) -> list[Row]:
    rows = study.cache.rows
    table = pd.DataFrame(
        {"role": study.design.roles, "source": rows["source"], "label": rows["label"]}
    )
    return [
        {
            "source": str(source),
            "role": Role(part["role"].iloc[0]).word,
            "rows": len(part),
            "classes": part["label"][part["label"] != ""].nunique(),
        }
        for (_, source), part in table.groupby(["role", "source"])
    ]


def rows_section(study: Study) -> Section:
    cache, recipe = study.cache, study.cache.provenance.recipe
    sentence = (
        f"The cache holds {len(cache.rows):,} rows of {cache.features.shape[1]:,} features from "
        f"{recipe.model}; {study.design.home} is home, with {len(study.design.classes):,} classes."
    )
    notes = list(study.design.notes)
    if len(cache.skipped):
        absent = int((cache.skipped["reason"] == "absent").sum())
        notes.append(
            f"Listed but not in the cache: {absent:,} absent and {len(cache.skipped) - absent:,} "
            "unreadable photos, named in tables/skipped.csv."
        )
    table = Table("roles", "Roles", role_counts(study))
    return Section("rows", "Rows and roles", sentence, tables=[table], notes=notes)


def shifted_sources(study: Study) -> dict[str, Mask]:
    """The shifted rows pooled and, where there are several sources, singly."""
    shifted, source = study.design.has(Role.SHIFTED), study.cache.rows["source"]
    names = source[shifted].unique()
    singly = {f"shifted: {name}": shifted & (source == name).to_numpy() for name in names}
    return ({"shifted": shifted} if len(names) else {}) | (singly if len(names) > 1 else {})


def reported_rows(study: Study) -> dict[str, Mask]:
    test = study.design.has(Role.TEST)
    return ({"test": test} if test.any() else {}) | shifted_sources(study)


def shared_with(study: Study, shifted: Mask) -> Mask:
    """The home test rows of the classes that `shifted` has."""
    design = study.design
    return design.has(Role.TEST) & np.isin(design.labels, design.labels[shifted])


def heads_section(study: Study) -> Section:
    design, choice = study.design, study.choice
    rows: list[Row] = [
        {
            "head": name + " (served)" * (name == choice.head),
            "rows": where,
            "top_1": rate(guesses.correct[mask]),
            "top_5": rate(guesses.rank[mask] < 5) if len(design.classes) > 5 else None,
        }
        for name, guesses in study.guesses.items()
        for where, mask in reported_rows(study).items()
    ]
    tables = [Table("heads", "Accuracy by head", rows)]
    if len(study.guesses) == 2:
        tables.append(
            Table("head_tests", "Own rows against the probe", _paired(study), ("p_value",))
        )
    classes = _per_class(study)
    tables.append(Table("classes", "Accuracy by class", classes, folded=True))
    notes, warnings = [], []
    if study.probe is not None:
        notes.append(f"The probe's penalty, {study.probe.penalty:g}, was chosen on validation.")
        if (used := len(probe_rows(design))) < (there := len(design.rows(Role.TRAIN))):
            notes.append(
                f"It learnt from a stratified sample of {used:,} of {there:,} training rows."
            )
        if study.views:
            notes.append(
                f"It also learnt from {len(study.training.labels) - used:,} views of them."
            )
    if unlearnt := [design.classes[number] for number in np.flatnonzero(~study.learnt)]:
        warnings.append(f"Never predicted, for want of training rows: {', '.join(unlearnt)}.")
    sentence = (
        "Accuracy on the home test rows is "
        f"{in_words(rate(study.served.correct[design.has(Role.TEST)]))} "
        f"with {HEAD_TITLES[choice.head]}, served because {choice.reason}."
    )
    return Section("accuracy", "Accuracy", sentence, _class_panels(study), tables, notes, warnings)


def _paired(study: Study) -> list[Row]:
    own, probe = study.guesses["own"].correct, study.guesses["probe"].correct
    rows: list[Row] = []
    for where, mask in reported_rows(study).items():
        only_own, only_probe = discordant_counts(own[mask], probe[mask])
        p_value = mcnemar_exact(only_own, only_probe)
        better = "tie" if p_value >= ALPHA else "own" if only_own > only_probe else "probe"
        rows.append(
            {
                "rows": where,
                "only_own_right": only_own,
                "only_probe_right": only_probe,
                "p_value": p_value,
                "better": better,
            }
        )
    return rows


def _class_counts(study: Study, role: Role) -> list[tuple[int, int]]:
    design, rows = study.design, study.design.rows(role)
    right = np.bincount(design.labels[rows], study.served.correct[rows], len(design.classes))
    counts = np.bincount(design.labels[rows], minlength=len(design.classes))
    return list(zip(right.astype(int).tolist(), counts.tolist(), strict=True))


def _per_class(study: Study) -> list[Row]:
    counts = (_class_counts(study, role) for role in (Role.TRAIN, Role.TEST, Role.SHIFTED))
    return [
        {
            "class": name,
            "train_rows": train[1],
            "test_rows": test[1],
            "test_accuracy": proportion(*test),
            "shifted_accuracy": proportion(*shifted),
        }
        for name, train, test, shifted in zip(study.design.classes, *counts, strict=True)
    ]


def _class_panels(study: Study) -> list[Panel]:
    test = [one for counts in _class_counts(study, Role.TEST) if (one := proportion(*counts))]
    if not test:
        return []
    test.sort(key=lambda one: one.value)
    drawn = series("test", list(range(1, len(test) + 1)), list(test), "points")
    return [Panel("Test accuracy of each class", "classes, worst first", "accuracy", [drawn])]


def sources_section(study: Study) -> Section:
    title, correct = "Photos from elsewhere", study.served.correct
    if not (sources := shifted_sources(study)):
        return Section(
            "sources", title, "This needs a second source with photos of the home classes."
        )
    rows: list[Row] = [
        {"rows": "home test, all classes", "accuracy": rate(correct[study.design.has(Role.TEST)])}
    ]
    for name, mask in sources.items():
        home, away = correct[shared_with(study, mask)], correct[mask]
        p_value = fisher_exact(int(home.sum()), len(home), int(away.sum()), len(away))
        rows += [
            {"rows": f"home test, classes shared with {name}", "accuracy": rate(home)},
            {
                "rows": name,
                "accuracy": rate(away),
                "gap": difference(rate(home), rate(away)),
                "p_value": p_value,
            },
        ]
    at_home, shifted = (
        rate(correct[shared_with(study, sources["shifted"])]),
        rate(correct[sources["shifted"]]),
    )
    sentence = (
        f"On the same classes, accuracy is {briefly(at_home)} at home and {briefly(shifted)} on "
        f"shifted photos: a gap of {in_words(difference(at_home, shifted))}."
    )
    pairs = [
        (a[0] / a[1], b[0] / b[1])
        for a, b in zip(
            _class_counts(study, Role.TEST), _class_counts(study, Role.SHIFTED), strict=True
        )
        if a[1] and b[1]
    ]
    everything = rate(correct[study.design.has(Role.TEST)])
    panels = [
        Panel(
            "Accuracy",
            "",
            "accuracy",
            [series("", [0, 1, 2], [everything, at_home, shifted], "points")],
            ticks=["home, all classes", "home, shared", "shifted"],
        ),
        Panel(
            "Each shared class",
            "home test accuracy",
            "shifted accuracy",
            [Series("", [a for a, _ in pairs], [b for _, b in pairs], style="points")],
            "xy",
            True,
        ),
    ]
    table = Table("sources", "Home against shifted (Fisher's exact test)", rows, ("p_value",))
    return Section("sources", title, sentence, panels, [table])


def slices_section(study: Study) -> Section:
    if not study.settings.slices:
        example = next(iter(study.cache.extra_columns), "width")
        return Section(
            "slices", "Slices", f'This needs a STUDY.toml line such as slices = ["{example}"].'
        )
    rows: list[Row] = []
    spread = []
    for name in study.settings.slices:
        for value, inside in _slices(study.cache.rows[name]).items():
            for role in (Role.TEST, Role.SHIFTED, Role.OUTSIDE, Role.UNSEEN, Role.UNLABELLED):
                if not (mask := inside & study.design.has(role)).any():
                    continue
                row: Row = {"column": name, "value": value, "rows": role.word}
                if role in (Role.TEST, Role.SHIFTED):
                    correct, bins = study.served.correct[mask], study.settings.confidence.bins
                    row["accuracy"] = rate(correct)
                    row["ece"] = calibration_error(study.answers.confidence[mask], correct, bins)
                    spread.append((correct.mean(), f"{role.word} rows whose {name} is {value}"))
                rows.append(
                    row | {"accepted": rate(study.cut.accepted[mask]) if study.cut else None}
                )
    sentence = "No slice has labelled rows."
    if spread:
        (low, worst), (high, best) = min(spread), max(spread)
        sentence = f"Accuracy runs from {low:.1%} on {worst} to {high:.1%} on {best}."
    table = Table("slices", "As served, slice by slice", rows, folded=len(rows) > 30)
    return Section("slices", "Slices", sentence, tables=[table])


def _slices(values: pd.Series) -> dict[str, Mask]:
    """One slice for each value, or for each quarter of a column with many numbers."""
    empty = (values.isna() | (values == "")).to_numpy()
    numbers = pd.to_numeric(values, errors="coerce").to_numpy(float)
    distinct = sorted(values[~empty].unique())
    slices: dict[str, Mask]
    if len(distinct) > 12 and values.name != "label" and np.isfinite(numbers[~empty]).all():
        edges = np.unique(np.nanquantile(numbers, np.linspace(0, 1, 5)))
        which = np.searchsorted(edges[1:-1], numbers, "right")
        slices = {
            f"{a:.4g} to {b:.4g}": (which == n) & ~empty for n, (a, b) in enumerate(pairwise(edges))
        }
    elif len(distinct) > _MAX_SLICE_VALUES:
        raise InputError(
            f"the column {values.name!r} has {len(distinct):,} values, above the limit of "
            f"{_MAX_SLICE_VALUES} for slices"
        )
    else:
        slices = {str(value): (values == value).to_numpy() for value in distinct}
    return slices | {"(empty)": empty}
