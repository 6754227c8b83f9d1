"""The report's sections on what may be wrong with the data: leaks, labels and class order."""

from collections import Counter
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from lastlayer.analysis.arrays import Floats, Ints
from lastlayer.analysis.class_order import find_wrong_order
from lastlayer.analysis.duplicates import Duplicates, find_duplicates
from lastlayer.analysis.intervals import proportion
from lastlayer.analysis.suspects import rank_suspects
from lastlayer.cache.matrices import take

from .confidence import probabilities
from .document import Finding, Row, Section, Table, briefly
from .headline import headline_rates
from .names import short_name
from .roles import Role
from .settings import HEADLINE_RATES
from .study import Study

MAX_NEAR_DUPLICATE_ROWS = 50_000
_ILLUSTRATED = 12


def _describe(study: Study, row: int) -> Row:
    source, path, label = (study.cache.rows[name].iat[row] for name in ("source", "path", "label"))
    role = Role(study.design.roles[row]).word
    return {"photo": f"{source}/{path}", "role": role, "label": short_name(str(label))}


def _sides(study: Study) -> Ints:
    """Rows on one side are of the same source and, at home, the same split."""
    source = pd.factorize(study.cache.rows["source"])[0]
    return source * len(Role) + np.minimum(study.design.roles, Role.SHIFTED)


def duplicate_pairs(study: Study) -> Duplicates:
    """Identical files among all rows, and near copies among a bounded sample."""
    design, sides = study.design, _sides(study)
    used = np.flatnonzero(~design.has(Role.IGNORED))
    rows = design.sample(used, MAX_NEAR_DUPLICATE_ROWS)
    near = study.remember(
        "duplicates",
        lambda: find_duplicates(take(study.features, rows), sides[rows]),
        sides[rows].tolist(),
    )
    table = pd.DataFrame({"content": design.lots[used], "side": sides[used], "row": used})
    table = table[table.duplicated("content", keep=False)]
    pairs = table.drop_duplicates(["content", "side"]).merge(table, on="content")
    pairs = pairs[pairs["side_x"] != pairs["side_y"]]
    found = dict.fromkeys(map(tuple, np.sort(pairs[["row_x", "row_y"]].to_numpy()).tolist()), 1.0)
    for a, b, cosine in zip(rows[near.first], rows[near.second], near.cosine.tolist(), strict=True):
        found.setdefault((min(a, b), max(a, b)), cosine)
    first, second = np.array(list(found), np.intp).reshape(-1, 2).T
    return Duplicates(
        first, second, np.array(list(found.values())), near.complete and len(rows) == len(used)
    )


def duplicates_section(study: Study) -> Section:
    title, pairs = "The same photo twice", duplicate_pairs(study)
    notes = (
        []
        if pairs.complete
        else [
            f"Identical files were sought among all rows, but near copies among at most "
            f"{MAX_NEAR_DUPLICATE_ROWS:,} rows and their closest pairs, so there may be more."
        ]
    )
    if not len(pairs.first):
        return Section(
            "duplicates", title, "No photo was found in two splits or sources.", notes=notes
        )
    design, rows, findings = study.design, [], []
    for a, b, cosine in zip(
        pairs.first.tolist(), pairs.second.tolist(), pairs.cosine.tolist(), strict=True
    ):
        one, other = _describe(study, a), _describe(study, b)
        rows.append(
            one | {f"other_{name}": cell for name, cell in other.items()} | {"cosine": cosine}
        )
        caption = f"{one['role']} {one['label']} and {other['role']} {other['label']}"
        findings.append(Finding(caption, [a, b]))
    kept = np.ones(len(design.roles), bool)
    kept[pairs.first] = kept[pairs.second] = False
    before, after = headline_rates(study), headline_rates(study, kept)
    without: list[Row] = [
        {
            "figure": HEADLINE_RATES[name],
            "all_rows": before[name],
            "without_duplicates": after[name],
        }
        for name in HEADLINE_RATES
        if before[name]
    ]
    source = study.cache.rows["source"].to_numpy()
    across = np.count_nonzero(source[pairs.first] != source[pairs.second])
    relabelled = np.count_nonzero(design.labels[pairs.first] != design.labels[pairs.second])
    sentence = (
        f"{len(rows):,} pairs look like one photo in two splits or sources "
        f"({across:,} across sources, {relabelled:,} under two labels); without them test accuracy "
        f"goes from {briefly(before['test_accuracy'])} to {briefly(after['test_accuracy'])}."
    )
    tables = [
        Table(
            "without_duplicates",
            "The headline with those rows left out, nothing refitted",
            without,
            folded=True,
        ),
        Table("duplicates", "The pairs, closest first", rows, ("cosine",), folded=True),
    ]
    spaced = findings[:: -(-len(findings) // _ILLUSTRATED)]
    return Section("duplicates", title, sentence, tables=tables, notes=notes, findings=spaced)


@dataclass(frozen=True)
class Beliefs:
    """For each labelled row, out of sample: its label's probability and the likeliest class."""

    rows: Ints
    of_label: Floats
    predicted: Ints


def _beliefs(study: Study) -> Beliefs:
    labels = study.design.labels
    rows = np.flatnonzero((labels >= 0) & study.learnt[labels])
    parts = [
        (p[np.arange(len(part)), labels[part]], p.argmax(axis=1))
        for part, p in probabilities(study.out_of_sample_logits, rows, study.temperature)
    ]
    return Beliefs(rows, *(np.concatenate(side) for side in zip(*parts, strict=True)))


def labels_section(study: Study) -> Section:
    design = study.design
    beliefs = study.remember(
        "beliefs", lambda: _beliefs(study), study.choice.head, study.temperature
    )
    ranked = rank_suspects(beliefs.of_label, len(design.classes))
    listed = study.cache.rows.iloc[beliefs.rows[ranked]]
    suspects: list[Row] = [
        {
            "photo": f"{source}/{path}",
            "role": Role(design.roles[row]).word,
            "label": design.classes[design.labels[row]],
            "looks_like": design.classes[predicted],
            "probability_of_label": probability,
        }
        for row, source, path, predicted, probability in zip(
            beliefs.rows[ranked],
            listed["source"],
            listed["path"],
            beliefs.predicted[ranked],
            beliefs.of_label[ranked].tolist(),
            strict=True,
        )
    ]
    findings = [
        Finding(f"labelled {one['label']}, looks like {one['looks_like']}", [int(row)])
        for one, row in zip(suspects[:_ILLUSTRATED], beliefs.rows[ranked], strict=False)
    ]
    reported = design.rows(Role.TEST, Role.SHIFTED)
    wrong = reported[~study.served.correct[reported]]
    sizes = np.bincount(design.labels[reported], minlength=len(design.classes))
    mistakes = Counter(
        zip(design.labels[wrong].tolist(), study.served.predicted[wrong].tolist(), strict=True)
    )
    confused: list[Row] = []
    for (label, predicted), count in sorted(mistakes.items(), key=lambda item: (-item[1], item[0]))[
        :10
    ]:
        names = design.classes[label], design.classes[predicted]
        confused.append(
            {
                "label": names[0],
                "taken_for": names[1],
                "rows": count,
                "share_of_class": proportion(count, sizes[label]),
            }
        )
        if len(confused) <= 3:
            alike = wrong[
                (design.labels[wrong] == label) & (study.served.predicted[wrong] == predicted)
            ]
            findings.append(Finding("{} taken for {}".format(*names), alike[:2].tolist()))
    sentence = f"{len(suspects):,} of {len(beliefs.rows):,} labels are suspect"
    if confused:
        sentence += (
            f", and the commonest mistake is {confused[0]['label']} taken for "
            f"{confused[0]['taken_for']}"
        )
    tables = [
        Table("confused", "Most confused pairs on test and shifted rows", confused),
        Table(
            "suspects",
            "Suspect labels, least believable first",
            suspects,
            ("probability_of_label",),
            True,
        ),
    ]
    notes = [
        "A label is suspect when a head that did not learn from that row gives it under half the "
        "probability of a blind guess. A hard photo can be suspect too: look before relabelling."
    ]
    if design.training_seen:
        notes.append(
            "Training rows are the exception: this model has probably learnt their labels, wrong "
            "ones too. A cache from a pretrained backbone checks them out of sample."
        )
    return Section(
        "labels", "Suspect labels", f"{sentence}.", tables=tables, notes=notes, findings=findings
    )


def order_section(study: Study) -> Section:
    design, source = study.design, study.cache.rows["source"]
    head = "own" if "own" in study.guesses else "probe"
    usable = (design.labels >= 0) & (~design.has(Role.TRAIN) | (head == "own"))
    predicted, rows, warnings, findings = study.guesses[head].predicted, [], [], []
    for number, name in enumerate(source[usable].unique()):
        index = np.flatnonzero(usable & (source == name).to_numpy())
        given = predicted[index], design.labels[index], len(design.classes), design.turns[index] % 2
        order = study.remember(f"order-{number}", partial(find_wrong_order, *given), index.tolist())
        if order is None:
            continue
        before, after = (
            proportion(order.right_as_named, order.n),
            proportion(order.right_reordered, order.n),
        )
        warnings.append(
            f"The class order looks wrong on {name}: renaming {len(order.outputs)} outputs "
            f"of the {head} head takes accuracy from {briefly(before)} to {briefly(after)}. "
            "Check the class list against the labels."
        )
        for output, meant in zip(order.outputs, order.means, strict=True):
            names = design.classes[output], design.classes[meant]
            row: Row = {"source": name, "output_named": names[0], "fits_rows_labelled": names[1]}
            rows.append(row | {"accuracy_as_named": before, "accuracy_reordered": after})
            alike = index[(predicted[index] == output) & (design.labels[index] == meant)]
            findings.append(Finding("called {}, labelled {}".format(*names), alike[:1].tolist()))
    sentence = (
        f"{len(rows)} outputs fit another class's rows far better than their own."
        if rows
        else f"No reordering of the {head} head's outputs scores significantly better."
    )
    table = Table(
        "class_order", "The best permutation, scored on rows that did not choose it", rows
    )
    return Section(
        "class_order",
        "Class order",
        sentence,
        tables=[table],
        warnings=warnings,
        findings=findings[:_ILLUSTRATED],
    )
