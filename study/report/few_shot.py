"""The sections on what a few labelled photos buy."""

from lastlayer.analysis.few_shot import RIDGE_PENALTY

from ..measure.figures import Figures
from ..rows.design import Role
from .document import Panel, Section, Table, series
from .words import P_VALUES, briefly, cells, test_cells


def few_shot_section(figures: Figures) -> Section:
    title, asked = "With few photos a class", figures.fitted.study.settings.few_shot
    curve, full = figures.learning_curve
    if not curve or full is None:
        return Section("few_shot", title, "This needs training rows, test rows and few_shot.shots.")
    shots, means = [one.shots for one in curve], [one.few_shot_accuracy for one in curve]
    sentence = (
        f"A ridge head reaches {briefly(means[0])} on the test rows with {shots[0]} and "
        f"{briefly(means[-1])} with {shots[-1]} photos a class; the full probe, a different "
        f"method, reaches {briefly(full)}."
    )
    drawn = [
        series("few-shot ridge", range(len(curve)), [*means]),
        series("full probe", [len(curve)], [full]),
    ]
    ticks = [*map(str, shots), "all"]
    panel = Panel("Learning curve", "photos a class", "test accuracy", drawn, ticks=ticks)
    notes = [
        f"Ridge regression to ±1 targets on standardised features, penalty {RIDGE_PENALTY:g}; "
        f"the mean of {asked.seeds} draws. The interval covers the test rows, not the draws."
    ]
    if beyond := ", ".join(map(str, sorted(set(asked.shots) - set(shots)))):
        notes.append(f"Left out: {beyond} photos a class, more than most classes have.")
    if full.n < len(figures.fitted.design.rows(Role.TEST)):
        notes.append(f"Scored on a stratified sample of {full.n:,} test rows.")
    table = Table("few_shot", "Few-shot accuracy", [*map(cells, curve)])
    return Section("few_shot", title, sentence, [panel], [table], notes)


def mixing_section(figures: Figures) -> Section:
    title, mixed = "With a few shifted photos in training", figures.mixing
    if len(mixed) < 2:
        needs = "This needs training rows, 50 shifted photos and few_shot.shifted_shots."
        return Section("mixing", title, needs)
    rows = [
        cells(m, "test") | (test_cells(m.test, "better", "worse") if m.test else {}) for m in mixed
    ]
    (_, _, away, home, _), *_, (shots, _, then_away, then_home, _) = mixed
    sentence = (
        f"Up to {shots} shifted photos a class, each weighing "
        f"{figures.fitted.study.settings.few_shot.shifted_weight:g} home photos, take the probe "
        f"from {briefly(away)} to {briefly(then_away)} on held-out shifted rows "
        f"({rows[-1]['verdict']}), and from {briefly(home)} to {briefly(then_home)} at home."
    )
    note = (
        "Half of the shifted rows supply the photos and the other half is scored. "
        "Where the shifted source has only some classes, part of a gain is a tilt towards them, "
        "paid for at home."
    )
    table = Table("mixing", "The same probe with and without them", rows, P_VALUES)
    return Section("mixing", title, sentence, tables=[table], notes=[note])
