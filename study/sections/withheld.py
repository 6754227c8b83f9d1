"""What becomes of a class that the model lacks: the whole fit again without each third in turn."""

from dataclasses import replace

import numpy as np

from lastlayer.analysis.arrays import Ints, Mask
from lastlayer.analysis.cross_fitting import CrossFit
from lastlayer.analysis.heads import LinearHead
from lastlayer.analysis.intervals import rate
from lastlayer.analysis.last_layer import LastLayer
from lastlayer.cache.errors import InputError
from lastlayer.cache.matrices import take

from ..fit import gating
from ..fit.fitted import Calibrated, Fitted, calibrate_on
from ..fit.heads import Head, HeadKind, guess, own_head
from ..fit.probes import cross_fit_probe, tune_probe
from ..fit.thresholds import needs_training_scores, served_threshold
from ..memo import Memo
from ..rows.design import Role
from ..rows.study import Examples
from .document import Row, Section, Table
from .words import briefly, in_words

_TURNS = ("first", "second", "third")
_MOST_ROWS = 4000


def section(fitted: Fitted) -> Section | None:
    """Only where no outside photo can show it, and two classes would be left."""
    design, examples = fitted.design, fitted.study.examples
    if fitted.gate is None or design.has(Role.OUTSIDE).any() or len(design.classes) < 3:
        return None
    rows = design.sample(design.rows(Role.TRAIN, Role.VALIDATION), _MOST_ROWS)
    accepted, automatic = np.zeros(len(rows), bool), dict[float, Mask]()
    order = np.random.default_rng(0).permutation(len(design.classes))
    for number, turn in enumerate(_TURNS):
        kept = np.setdiff1d(order, order[number :: len(_TURNS)])
        absent = ~np.isin(design.labels[rows], kept)
        rest = _without(examples, rows[~absent], kept)
        if not all(rest.design.has(role).any() for role in (Role.TRAIN, Role.VALIDATION)):
            return None
        try:
            layer, calibrated = _refit(fitted, fitted.gate.method, rest, turn)
        except InputError:  # the classes that are left have too few photos
            return None
        answers = layer.answer(take(examples.features, rows[absent]))
        accepted[absent], confidence = answers.accepted, answers.probabilities.max(axis=1)
        for target, cutoff in calibrated.limits.whole.cutoffs.items():
            sure = automatic.setdefault(target, np.zeros(len(rows), bool))
            sure[absent] = answers.accepted & (confidence >= cutoff.value)
    classes = design.labels[rows]  # as the groups: the next stranger will be of another class
    rates = {target: rate(sure, classes) for target, sure in [(None, accepted), *automatic.items()]}
    table: list[Row] = [
        {"max_error": at, "answered_automatically": one} for at, one in rates.items()
    ]
    sentence = (
        f"Expect it to accept {in_words(rates[None])} of photos of a similar class that it lacks, "
        f"and to answer {briefly(rates[fitted.study.settings.confidence.max_error])} "
        "automatically, all of those wrongly."
    )
    note = (
        f"The model was fitted again without a third of the {len(design.classes)} classes, each "
        "third in turn, and shown their photos. Unrelated pictures are far easier to refuse."
    )
    caption = "Photos of a withheld class, without and with a target"
    return Section(
        "withheld",
        "Classes that it lacks",
        sentence,
        tables=[Table("withheld_classes", caption, table)],
        notes=[note],
        printed=[sentence],
    )


def _refit(fitted: Fitted, method: str, rest: Examples, turn: str) -> tuple[LastLayer, Calibrated]:
    """Its slow part is remembered apart from the thresholds, which reruns change."""
    asked, kind = fitted.study.settings, fitted.head.kind
    training = needs_training_scores(rest.design, asked.gate.accept, asked.confidence.coverage)
    linear, scored = fitted.study.memo(_head_and_gate, rest, turn, kind, method, training)
    head = Head(rest, kind, linear)
    predicted, role = guess(head, kind).predicted, Role.VALIDATION
    threshold = served_threshold(head, scored.out_of_sample, predicted, role, asked.gate)
    calibrated = calibrate_on(head, role, threshold, asked.confidence, Memo())
    return LastLayer(linear.whole, scored.gate, calibrated.policies.whole), calibrated


def _head_and_gate(
    examples: Examples, _: str, kind: HeadKind, method: str, with_training: bool
) -> tuple[CrossFit[LinearHead], gating.ScoredGate]:
    linear = own_head(examples).linear if kind == HeadKind.OWN else None
    linear = linear or cross_fit_probe(examples, tune_probe(examples))
    head = Head(examples, kind, linear)
    gating.choose_method(gating.gate_inputs(head, linear.whole, examples.design.everything), method)
    return linear, gating.score_gate(head, linear, method, with_training)


def _without(examples: Examples, rows: Ints, kept: Ints) -> Examples:
    """Only the classes `kept`. The own head forgets the others too, or it would recognise them."""
    design, layer, columns = examples.design.select(rows), examples.layer, examples.own_columns
    names = [design.classes[label] for label in kept]
    design = replace(
        design, classes=names, class_labels=names, labels=np.searchsorted(kept, design.labels)
    )
    if layer is not None and columns is not None:
        order = np.append(np.take(columns, kept), np.setdiff1d(range(len(layer.bias)), columns))
        layer, columns = layer.rows(order), list(range(len(kept)))
    else:
        layer = columns = None
    mix = None if examples.class_mix is None else examples.class_mix[kept]
    return Examples(design, take(examples.features, rows), layer, None, columns, [], mix)
