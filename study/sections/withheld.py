"""What becomes of a class that the model lacks: the whole fit again without each third in turn."""

from dataclasses import replace

import numpy as np

from lastlayer.analysis.classifier import Classifier
from lastlayer.analysis.core.arrays import Ints, Mask, Rows
from lastlayer.analysis.core.data import Data, OwnHead
from lastlayer.analysis.errors import DataError
from lastlayer.analysis.statistics.intervals import rate

from ..fitted import Fitted
from ..results.document import Section
from ..results.words import briefly, in_words
from ..rows.split import Role
from .targets import policies_by_target

_TURNS = 3
_MOST_ROWS = 4000


def section(fitted: Fitted) -> Section | None:
    """Only where no outside photo can show it, and two classes would be left."""
    split, data = fitted.split, fitted.data
    if not fitted.calibrated or split.has(Role.OUTSIDE).any() or data.n_classes < _TURNS:
        return None
    rows = data.sample(split.rows(Role.TRAIN, Role.VALIDATION), _MOST_ROWS)
    accepted, automatic = np.zeros(len(rows), bool), dict[float, Mask]()
    cutoffs = {at: one.cutoffs.final_fit.value for at, one in policies_by_target(fitted).items()}
    order = np.random.default_rng(0).permutation(data.n_classes)
    for turn in range(_TURNS):
        kept = np.setdiff1d(order, order[turn::_TURNS])
        absent = ~np.isin(split.labels[rows], kept)
        if (refitted := _refit(fitted, _only(data, rows[~absent], kept), kept)) is None:
            return None
        answers = refitted.layer_.answer(Rows(data.features, rows[absent]))
        accepted[absent] = answers.accepted
        scores = answers.probabilities, answers.gate_score, answers.predicted
        # The served cut-offs, since the classes that are left may be too few to prove their own.
        for target, cutoff in cutoffs.items():
            policy = replace(refitted.layer_.policy, min_confidence=cutoff)
            sure = automatic.setdefault(target, np.zeros(len(rows), bool))
            sure[absent] = policy.apply(*scores).automatic
    classes = split.labels[rows]  # as the groups: the next stranger will be of another class
    rates = {target: rate(sure, classes) for target, sure in [(None, accepted), *automatic.items()]}
    out = Section("withheld", "Classes that it lacks")
    out.say(
        f"Expect it to accept {in_words(rates[None])} of photos of a similar class that it lacks, "
        f"and to answer {briefly(rates[fitted.study.settings.confidence.max_error])} "
        "automatically. Any such answer is wrong."
    )
    out.printed = [out.sentence]
    out.finding = f"Of a similar class that it lacks, expect it to accept {briefly(rates[None])}."
    caption = "Photos of a withheld class, without and with a target"
    table = out.add_table("withheld_classes", caption)
    table.rows = [{"max_error": at, "answered_automatically": one} for at, one in rates.items()]
    out.small_print.append(
        f"The model was fitted again without a third of the {len(split.classes)} classes, each "
        "third in turn, and shown their photos. Unrelated pictures are far easier to refuse."
    )
    return out


def _refit(fitted: Fitted, rest: Data, kept: Ints) -> Classifier | None:
    """None if the classes that are left have too few photos."""
    if not (rest.train.any() and rest.calibration.any()):
        return None
    names, asked = fitted.classifier.classes_[kept], fitted.classifier.get_params()
    for name, value in asked.items():
        if isinstance(value, dict):  # a share for each class
            asked[name] = {label: share for label, share in value.items() if label in names}
    classifier = Classifier(**asked).set_params(max_error=asked["max_error"] or 0.05)
    kind = None if fitted.study.settings.head == "auto" else fitted.head.kind
    try:
        fit = classifier.fit_split(rest, names, head_kind=kind, run=fitted.study.memo)
    except DataError:
        return None
    return classifier if fit.calibrated else None


def _only(data: Data, rows: Ints, kept: Ints) -> Data:
    """Only the classes `kept`. The own head forgets the others too, or it would recognise them."""
    numbers = np.full(data.n_classes + 1, -1)  # the last is for the label -1
    numbers[kept] = range(len(kept))
    if own := data.own_head:
        left = np.setdiff1d(range(len(own.layer.bias)), np.delete(own.columns, kept))
        columns = np.where(own.known[kept], np.searchsorted(left, own.columns[kept]), -1)
        own = OwnHead(own.layer.rows(left), columns) if own.known[kept].any() else None
    data = data.select(rows)
    labels, train_labels = numbers[data.labels], numbers[data.train_labels]
    return replace(
        data, n_classes=len(kept), labels=labels, train_labels=train_labels, own_head=own
    )
