"""The sections on what more photos would buy."""

from lastlayer.analysis.few_shot import RIDGE_PENALTY

from ..fit.heads import HeadKind
from ..fit.probes import is_large
from ..measure.figures import Figures
from ..measure.learning_curve import LearningCurve
from ..rows.design import Role
from .document import Panel, Section, Series, Table, series
from .words import ABOUT_P_VALUES, P_VALUES, briefly, cells, counted, percent, test_cells


def few_shot_section(figures: Figures) -> Section:
    title, curve = "Would more photos help?", figures.probe_curve
    shots, full = figures.learning_curve
    sentences, panels, tables = [], [], []
    if curve is not None:
        sentences.append(_curve_in_words(curve))
        if figures.fitted.head.kind == HeadKind.OWN:
            served = briefly(figures.headline["test_accuracy"])
            sentences.append(f"The backbone's own layer, which is served, has {served} already.")
        drawn = series("", range(len(curve.points)), [point.accuracy for point in curve.points])
        sizes = [f"{point.training_photos:,}" for point in curve.points]
        panels.append(_panel("Learning curve", drawn, "training photos", sizes))
        rows = [*map(cells, curve.points)]
        tables.append(Table("learning_curve", "The learning curve in figures", rows, folded=True))
    if shots and full:
        sentences.append(
            f"With only {counted(shots[0].shots)} a class, a simpler method reaches "
            f"{briefly(shots[0].few_shot_accuracy)}."
        )
        drawn = series("", range(len(shots)), [one.few_shot_accuracy for one in shots])
        ticks = [str(one.shots) for one in shots]
        panels.append(_panel("With very few photos", drawn, "photos a class", ticks))
        tables.append(_few_shot_table(figures, full.n))
    sentence = " ".join(sentences) or "This needs training photos and test photos."
    return Section("few_shot", title, sentence, panels=panels, tables=tables)


def _panel(title: str, drawn: Series, x_label: str, ticks: list[str]) -> Panel:
    return Panel(title, [drawn], x_label=x_label, y_label="right on test photos", ticks=ticks)


def _curve_in_words(curve: LearningCurve) -> str:
    first, last = curve.points[0], curve.points[-1]
    text = (
        f"A last layer trained on {first.training_photos:,} of your photos is right for "
        f"{briefly(first.accuracy)}, and one trained on {last.training_photos:,} for "
        f"{briefly(last.accuracy)}."
    )
    if curve.doubled - last.accuracy.value < 0.001:
        return f"{text} These photos show no gain from more of the same."
    return f"{text} If that trend holds, twice as many would give about {percent(curve.doubled)}."


def _few_shot_table(figures: Figures, scored: int) -> Table:
    asked, shots = figures.fitted.study.settings.few_shot, figures.learning_curve[0]
    about = (
        f"Ridge regression to ±1 targets on standardised features, penalty {RIDGE_PENALTY:g}; the "
        f"mean of {asked.seeds} draws. The range allows for the test photos, not for the draws."
    )
    if beyond := sorted(set(asked.shots) - {one.shots for one in shots}):
        about += f" Left out: {', '.join(map(str, beyond))}, more than most classes have."
    if scored < len(figures.fitted.design.rows(Role.TEST)):
        about += f" Scored on {scored:,} of the test photos."
    headings = {
        "shots": "Photos a class",
        "few_shot_accuracy": "Right",
        "worst_seed": "Worst draw",
        "best_seed": "Best draw",
        "classes_with_fewer_rows": "Classes with fewer photos",
    }
    rows = [*map(cells, shots)]
    caption = "Very few photos, in figures"
    return Table("few_shot", caption, rows, folded=True, about=about, headings=headings)


def mixing_section(figures: Figures) -> Section:
    title, mixed = "Training on photos from elsewhere", figures.mixing
    if len(mixed) < 2:
        return Section("mixing", title, "This needs training photos and 50 from a second source.")
    rows = [
        cells(one, "test") | (test_cells(one.test, "better", "worse") if one.test else {})
        for one in mixed
    ]
    without, most = mixed[0], mixed[-1]
    verdict = "which may be chance" if rows[-1]["verdict"] == "tie" else "which is not chance"
    sentence = (
        f"Training on up to {most.shifted_photos_a_class} of them a class takes a new last layer "
        f"from {briefly(without.held_out_shifted_accuracy)} to "
        f"{briefly(most.held_out_shifted_accuracy)} on the others, {verdict}. On test photos it "
        f"goes from {briefly(without.home_test_accuracy)} to {briefly(most.home_test_accuracy)}."
    )
    note = (
        "Half of the photos from elsewhere supply these, and the other half is scored. Each counts "
        f"as {figures.fitted.study.settings.few_shot.shifted_weight:g} training photos. Where they "
        "show only some classes, part of a gain is a tilt towards those, paid for on the rest."
    )
    if is_large(figures.fitted.design):
        note += " These layers learn from a sample of the training photos."
    table = Table(
        "mixing",
        "With and without them",
        rows,
        plain=P_VALUES,
        folded=True,
        about=ABOUT_P_VALUES,
        headings={
            "shifted_photos_a_class": "Added a class",
            "held_out_shifted_accuracy": "Right on the other half",
            "home_test_accuracy": "Right on test photos",
            "detectable": "Smallest difference that would show",
        },
    )
    return Section("mixing", title, sentence, tables=[table], notes=[note])
