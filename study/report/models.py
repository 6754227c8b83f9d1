"""A comparison's sections on backbones and heads, and which to use."""

from lastlayer.analysis.gates import METHODS
from lastlayer.analysis.significance import Verdict

from ..measure.comparison import Comparison
from ..measure.models import Models, beats
from ..rows.design import Role
from .document import Panel, Row, Section, Table, Term, series
from .making import HEAD_NAMES
from .paired import paired_table
from .words import (
    ABOUT_P_VALUES,
    P_VALUES,
    briefly,
    counted,
    in_words,
    joined,
    listed,
    photos_of,
    term,
    test_cells,
    ties,
)

_FIGURES = (
    *("test_accuracy", "shared_accuracy", "shifted_accuracy", "source_gap"),
    *("test_ece", "shifted_ece", "shifted_accepted", "outside_accepted"),
)
_HEADINGS = {
    "accuracy": "Right",
    "shared_accuracy": "Right on test photos, same class mix",
    "test_ece": "Confidence gap",
    "shifted_ece": "Confidence gap elsewhere",
}


def model_sections(compared: Comparison, models: Models, backbones: list[str]) -> list[Section]:
    """`backbones` holds the models' names."""
    names = [
        Term(
            f"{backbones[one.backbone]} ({one.fitted.head.kind})",
            f"{compared.backbones[one.backbone].name} ({one.fitted.head.kind})",
        )
        for one in models.entries
    ]
    sections = [
        _ranking(compared, models, backbones, names),
        _differences(models, names),
        _gates(models, names),
    ]
    return [*sections, _gaps(models, names)] if models.gaps else sections


def _ranking(
    compared: Comparison, models: Models, backbones: list[str], names: list[Term]
) -> Section:
    rows, printed, entries = [], [], models.entries
    for place, one in enumerate(entries):
        kind, gate = one.fitted.head.kind, one.fitted.gate
        row: Row = {
            "rank": models.rank(place),
            "file": compared.backbones[one.backbone].name,
            "model": backbones[one.backbone],
            "head": Term(kind, HEAD_NAMES[kind]),
            "accuracy": one.accuracy,
        }
        row |= {name: one.rates[name] for name in _FIGURES}
        rows.append(row | {"gate": METHODS[gate.method].title if gate else None})
        printed.append(
            f"  {row['rank']:>2}  {row['file']}, {row['model']}, {kind}: {in_words(one.accuracy)}"
        )
    tied = [names[place].shown for place in models.leaders[1:]]
    rest = f"but the photos cannot tell it from {joined(tied)}" if tied else "and beats every other"
    photos = counted(int(models.design.has(Role.TEST, Role.SHIFTED).sum()))
    sentence = (
        f"On {photos} that none of them learnt from, {names[0].shown} is right most often, "
        f"{briefly(entries[0].accuracy)}, {rest}."
    )
    about = (
        "Each backbone is tried with a new last layer trained on your photos (probe), and with its "
        "own where that knows the classes (own). A rank is one more than the number of "
        "significantly better entries."
    )
    notes, shared = [], len(models.design.roles)
    if any(len(base.cache.rows) > shared for base in compared.backbones):
        notes.append(f"All are fitted and scored on the {shared:,} photos that every cache has.")
    return Section(
        "models",
        "How often each is right",
        sentence,
        panels=[_accuracy_panel(models, names)],
        tables=[Table("models", "Side by side", rows, about=about, headings=_HEADINGS)],
        notes=notes,
        warnings=_left_out(compared, models),
        printed=printed + [f"  {note}" for note in notes],
    )


def _accuracy_panel(models: Models, names: list[Term]) -> Panel:
    drawn = []
    for role in (Role.TEST, Role.SHIFTED):
        if any(rates := [entry.rates[f"{role.word}_accuracy"] for entry in models.entries]):
            drawn.append(series(photos_of(role), range(len(names)), rates, "points"))
    return Panel("Accuracy, with the 95% range", drawn, entries=[name.shown for name in names])


def _left_out(compared: Comparison, models: Models) -> list[str]:
    shared = set(models.entries[0].fitted.study.cache.rows["source"].unique())
    held = [set(base.cache.rows["source"].unique()) for base in compared.backbones]
    wanted = set().union(*held) - set(compared.first.settings.roles.ignore) - shared
    warnings = [
        f"{base.name} has no photo of the source {source!r}, so it is left out for every backbone."
        for base, sources in zip(compared.backbones, held, strict=True)
        for source in sorted(wanted - sources)
    ]
    if names := [models.design.classes[number] for number in models.unlearnt_classes]:
        warnings.append(
            f"No probe predicts these, for want of shared training photos: {listed(names)}."
        )
    return warnings


def _differences(models: Models, names: list[Term]) -> Section:
    rows = [
        test_cells(test, model=names[a], other=names[b]) for (a, b), test in models.pairs.items()
    ]
    apart = [
        test_cells(test, "better", "worse", model=names[a], other=names[b], rows=term(role))
        for role, tests in models.by_role.items()
        for (a, b), test in tests.items()
    ]
    warnings = [
        f"{names[a].shown} is right more often than {names[b].shown} in all, but significantly "
        f"less often on {photos_of(role)}."
        for role, tests in models.by_role.items()
        for (a, b), test in tests.items()
        if test.verdict == Verdict.BELOW and a == models.choice
    ]
    real = len(rows) - ties(models.pairs.values())
    return Section(
        "differences",
        "Which differences are real",
        f"Differences in accuracy that are too large to be chance: {real} of {len(rows)}.",
        tables=[
            paired_table("differences", "Every two, on all photos", rows),
            paired_table("differences_apart", "Test photos and others apart", apart, folded=True),
        ],
        warnings=warnings,
    )


def _gates(models: Models, names: list[Term]) -> Section:
    title = "What each refuses"
    if not models.accepting:
        return Section("gate_differences", title, "This needs validation photos.")
    measures = {"outside refused": models.refusing, "known classes accepted": models.accepting}
    rows = [
        test_cells(test, "better", "worse", model=names[a], other=names[b], measure=measure)
        for measure, tests in measures.items()
        for (a, b), test in tests.items()
    ]
    sentence = "Without outside photos, nothing shows which is better at refusing other things."
    panels = []
    if models.refusing:
        rates = [entry.rates["outside_accepted"] for entry in models.entries]
        known = sorted((rate for rate in rates if rate), key=lambda rate: rate.value)
        real = len(models.refusing) - ties(models.refusing.values())
        sentence = (
            f"They accept from {briefly(known[0])} to {briefly(known[-1])} of the outside photos, "
            "which show none of the classes. Differences that are too large to be chance: "
            f"{real} of {len(models.refusing)}."
        )
        drawn = series("", range(len(names)), rates, "points")
        entries = [name.shown for name in names]
        panels.append(Panel("Outside photos accepted; fewer is better", [drawn], entries=entries))
    table = paired_table("gate_differences", "Every two", rows, folded=True)
    return Section("gate_differences", title, sentence, panels=panels, tables=[table])


def _gaps(models: Models, names: list[Term]) -> Section:
    rows = [
        test_cells(test, model=name, source_gap=entry.rates["source_gap"])
        for name, entry, test in zip(names, models.entries, models.gaps, strict=True)
    ]
    sentence = (
        f"For {len(rows) - ties(models.gaps)} of {len(rows)}, accuracy on photos from a second "
        "source differs significantly from that on the test photos."
    )
    caption = "Each one's drop (Fisher's exact test)"
    table = Table("gaps", caption, rows, plain=P_VALUES, folded=True, about=ABOUT_P_VALUES)
    return Section("gaps", "Photos from elsewhere", sentence, tables=[table])


def choice_section(compared: Comparison, models: Models, backbones: list[str]) -> Section:
    files = [base.name for base in compared.backbones]
    chosen = models.entries[models.choice]
    head = ""
    if len(chosen.fitted.guesses) > 1:
        head = f', with head = "{chosen.fitted.head.kind}"'
    sentences = [f"Use {files[chosen.backbone]} ({backbones[chosen.backbone]}){head}."]
    if cost := chosen.cost:
        sentences.append(f"Its backbone takes about {cost.megabytes:,} MB.")
    best = {entry.backbone: place for place, entry in reversed([*enumerate(models.entries)])}
    best[chosen.backbone] = models.choice
    rows: list[Row] = []
    for place in sorted(best.values()):
        entry = models.entries[place]
        if place != models.choice:
            sentences.append(_against(models, place, files[entry.backbone]))
        row: Row = {"file": files[entry.backbone], "accuracy": entry.accuracy}
        row["outside_accepted"] = entry.rates["outside_accepted"]
        row["features"] = entry.fitted.study.cache.features.shape[1]
        rows.append(row | (entry.cost._asdict() if entry.cost else {}))
    if unknown := [files[n] for n, place in sorted(best.items()) if not models.entries[place].cost]:
        sentences.append(
            f"Speed and size are not on record for {joined(unknown)}: extract prints photos a "
            "second, and export the size."
        )
    table = Table(
        "costs",
        "Each backbone at its best",
        rows,
        plain=("billion_multiply_adds",),
        about="A photo's time roughly follows its multiply-adds. Sizes are in float32.",
        headings={"accuracy": "Right", "megabytes": "MB"},
    )
    return Section("choice", "Which to use", " ".join(sentences), tables=[table])


def _against(models: Models, place: int, file: str) -> str:
    chosen, other = models.entries[models.choice], models.entries[place]
    figures = f"({briefly(chosen.accuracy)} against {briefly(other.accuracy)})"
    text = f"These photos cannot tell its accuracy from that of {file} {figures}"
    if beats(models.pairs, models.choice, place):
        text = f"It is right more often than {file} {figures}"
    accepted = [briefly(entry.rates["outside_accepted"]) for entry in (chosen, other)]
    for a, b, word in ((models.choice, place, "fewer"), (place, models.choice, "more")):
        if beats(models.refusing, a, b):
            text += f"; it accepts {word} outside photos ({' against '.join(accepted)})"
    if chosen.cost and other.cost:
        work = chosen.cost.billion_multiply_adds / other.cost.billion_multiply_adds
        size = chosen.cost.megabytes / other.cost.megabytes
        text += f". It takes {_times(work)} the computing for a photo, at {_times(size)} the size"
    return f"{text}."


def _times(ratio: float) -> str:
    return f"{ratio:.1f} times" if ratio >= 1 else f"{ratio:.0%} of"
