"""Whether the model's outputs are named in the wrong order."""

import numpy as np
import pandas as pd

from lastlayer.analysis.checks.class_order import ClassOrder, find_wrong_order
from lastlayer.analysis.core.arrays import Ints
from lastlayer.analysis.heads.fitting import HeadKind
from lastlayer.analysis.statistics.intervals import proportion

from ..fitted import Fitted
from ..results.document import Gallery, Photo, Section, Step
from ..results.words import briefly
from ..rows.split import Role, Split
from .galleries import MOST_IN_GALLERY
from .heads import answers_of


def section(fitted: Fitted) -> Section | None:
    """Source by source, for the backbone's own head where there is one."""
    kind, split = next(iter(fitted.heads)), fitted.split
    predicted = answers_of(fitted, kind).predicted
    sources, source_names = pd.factorize(fitted.study.cache.rows["source"])
    unseen = ~split.has(Role.TRAIN, Role.LEAKED) | bool(split.cross_validated)
    sources = np.where((split.labels >= 0) & (unseen | (kind == HeadKind.OWN)), sources, -1)
    if not (orders := fitted.study.memo(_wrong_orders, split, predicted, sources)):
        return None
    out, examples = Section("class_order", "Class order"), []
    caption = "The best order, scored on photos that did not choose it"
    table = out.add_table("class_order", caption, unfolded=True)
    for source, order in orders.items():
        as_named = proportion(order.right_as_named, order.n)
        reordered = proportion(order.right_reordered, order.n)
        out.block(
            f"The class order looks wrong on {source_names[source]}: renaming {len(order.outputs)} "
            f"of the model's outputs takes accuracy from {briefly(as_named)} to "
            f"{briefly(reordered)}.",
            Step("Correct the order of the names, in the class list or in the labels."),
        )
        for output, label in zip(order.outputs.tolist(), order.means.tolist(), strict=True):
            named, meant = split.classes[output], split.classes[label]
            shows_it = (sources == source) & (predicted == output) & (split.labels == label)
            examples.append(Photo(int(shows_it.argmax()), f"Labelled {meant}; called {named}"))
            table.add(
                source=source_names[source],
                output_named=named,
                fits_rows_labelled=meant,
                accuracy_as_named=as_named,
                accuracy_reordered=reordered,
            )
    count = len(examples)
    out.say(f"Outputs of the model that fit another class far better than their own: {count}.")
    out.galleries = [Gallery("One photo for each", examples[:MOST_IN_GALLERY], count)]
    return out


def _wrong_orders(split: Split, predicted: Ints, sources: Ints) -> dict[int, ClassOrder]:
    halves, found = np.where(split.positions < 0.5, 1, 0), {}
    for source in np.unique(sources[sources >= 0]).tolist():
        rows = sources == source
        labels = split.labels[rows]
        if order := find_wrong_order(predicted[rows], labels, len(split.classes), halves[rows]):
            found[source] = order
    return found
