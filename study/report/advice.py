"""The next steps in words, and the lines that carry them out."""

from lastlayer.analysis.gates import METHODS
from lastlayer.cache import Source

from ..measure import steps
from ..measure.figures import Figures
from ..rows.study import Study
from .document import Advice
from .words import briefly, command, counted, percent, points

_BACKBONES = ("dinov2", "siglip")


def advise(figures: Figures) -> list[Advice]:
    return [_in_words(step, figures.fitted.study) for step in steps.next_steps(figures)]


def _in_words(step: steps.Step, study: Study) -> Advice:
    match step:
        case steps.MorePhotos():
            reason = (
                f"By the learning curve, another {step.photos:,} would take accuracy to roughly "
                f"{percent(step.accuracy)}."
            )
            return Advice("Add more photos.", reason, "few_shot")
        case steps.ShiftedPhotos():
            reason = f"Up to {step.photos_a_class} a class gained {points(step.gain)} on the rest."
            return Advice("Train on some of the photos from elsewhere.", reason, "mixing")
        case steps.CheckLabels():
            reason = "The model is sure of another class. Correct wrong ones in report.html."
            return Advice(f"Check {counted(step.suspects, 'suspect label')}.", reason, "labels")
        case steps.SeparatePair():
            names = study.design.classes
            reason = (
                f"They are mixed up in {step.photos:,} photos, "
                f"{percent(step.share_of_mistakes, 0)} of all mistakes. Add photos that tell them "
                "apart, or make them one class."
            )
            action = f"Look at {names[step.first]} and {names[step.second]}."
            return Advice(action, reason, "mistakes")
        case steps.OutsidePhotos():
            return _outside_photos(step)
        case steps.OtherGate():
            reason = (
                f"{METHODS[step.method].title} accepts {briefly(step.accepted)} of the outside "
                f"photos, not {briefly(step.accepted_now)}. Under [gate] in the study file:"
            )
            setting = f'method = "{step.method}"'
            return Advice("Refuse by another method.", reason, "gates", (setting,))
    return _other_backbone(study)


def _outside_photos(step: steps.OutsidePhotos) -> Advice:
    if step.measured:
        reason = (
            f"It accepts {briefly(step.accepted)} of them. Make the commonest kinds classes of "
            "their own, or lower --accept."
        )
        return Advice("Look at the outside photos that got in.", reason, "gates")
    reason = "Nothing shows yet whether it refuses photos of other things"
    if step.accepted:
        reason = f"Expect it to accept {briefly(step.accepted)} of a similar class that it lacks"
    return Advice(
        "Add outside photos.",
        f"{reason}. To measure that, give extract a folder of other things with --outside.",
        "withheld" if step.accepted else "",
    )


def _other_backbone(study: Study) -> Advice:
    cache = study.cache
    name, *others = (one for one in _BACKBONES if one not in cache.provenance.recipe.model)
    sources = ["PHOTOS"]
    if cache.provenance.recipe.from_photos:
        sources = list(dict.fromkeys(_given_as(s) for s in cache.sources if not s.outside))
        for source in cache.sources:
            sources += ["--outside", _given_as(source)] if source.outside else []
        sources += cache.provenance.read_with
    if study.file_name.casefold().endswith(".toml"):
        sources += ["--study", study.file_name]
    if cache.provenance.sample:
        sources += ["--sample", str(cache.provenance.sample)]
    reason = f"The backbone is the network that reads the photos, and another may do better: {name}"
    reason += "".join(f" or {other}" for other in others)
    commands = (
        command("extract", *sources, "--model", name, "--out", f"{name}.h5"),
        command("compare", study.file_name or "STUDY", f"{name}.h5"),
    )
    return Advice("Try another backbone.", f"{reason}; mobilenet is faster.", "", commands)


def _given_as(source: Source) -> str:
    return f"{source.name}.csv" if source.layout == "csv" else source.name
