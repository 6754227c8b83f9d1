"""Fit the probe, score both heads, and choose the one to serve."""

from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property

import numpy as np

from lastlayer.analysis.arrays import Floats, Ints, Mask, Matrix, blocks
from lastlayer.analysis.cross_fitting import CrossFit, cross_fit, fixed
from lastlayer.analysis.heads import LinearHead
from lastlayer.analysis.probe import Probe, fit_probe, probe_path, select_probe
from lastlayer.analysis.significance import PairedTest, Verdict, paired_tests
from lastlayer.cache.errors import InputError
from lastlayer.cache.matrices import Lazy, take

from ..rows.design import Role
from ..rows.study import Examples, Study, probe_rows


class HeadKind(StrEnum):
    OWN = "own"
    PROBE = "probe"


@dataclass(frozen=True)
class Head:
    """A head on its study's rows. `linear` is None for imported logits that are not linear."""

    examples: Examples
    kind: HeadKind
    linear: CrossFit[LinearHead] | None

    @cached_property
    def learnt(self) -> Mask:
        """For each class, whether this head can predict it at all."""
        design = self.examples.design
        trained = design.labels[design.rows(Role.TRAIN)]
        return np.isin(range(len(design.classes)), trained) | (self.kind == HeadKind.OWN)

    def logits(self, rows: Ints) -> Matrix:
        """Each row's from the fit that may judge it."""
        examples, width = self.examples, len(self.examples.design.classes)

        def read(part: slice) -> Floats:
            if self.linear is None:
                return take(examples.logits, rows[part])[:, examples.own_columns]  # type: ignore[arg-type]
            block = np.empty((len(rows[part]), width), np.float32)
            for head, places in self.linear.judging(rows[part]):
                block[places] = head.apply(take(examples.features, rows[part][places]))
            return block

        return Lazy((len(rows), width), read)


def own_head(examples: Examples) -> Head:
    layer, rows = examples.layer, len(examples.design.roles)
    linear = fixed(layer.rows(np.array(examples.own_columns)), rows) if layer else None
    return Head(examples, HeadKind.OWN, linear)


def training_set(examples: Examples, rows: Ints) -> tuple[Floats, Ints]:
    """The features and labels of `rows`, then of their views."""
    parts, origins = [take(examples.features, rows)], [rows]
    for view in examples.views:
        parts.append(view.features[kept := np.isin(view.rows, rows)])
        origins.append(view.rows[kept])
    return np.concatenate(parts), examples.design.labels[np.concatenate(origins)]


def choose_probe(examples: Examples) -> Probe:
    design, rows = examples.design, probe_rows(examples.design)
    held_out = design.sample(design.rows(Role.VALIDATION), len(rows))
    path = probe_path(*training_set(examples, rows), classes=len(design.classes))
    return select_probe(path, take(examples.features, held_out), design.labels[held_out])


def cross_fit_probe(examples: Examples, probe: Probe) -> CrossFit[LinearHead]:
    design, used = examples.design, probe_rows(examples.design)

    def fit(rows: Ints, fold: int) -> LinearHead:
        if fold < 0:
            return probe
        given = training_set(examples, np.intersect1d(rows, used))
        return fit_probe(*given, probe.penalty, classes=len(design.classes))

    return cross_fit(fit, design.rows(Role.TRAIN), design.folds)


@dataclass(frozen=True)
class Guesses:
    """Per row: the top class, and how many classes come before the row's own (-1 without one)."""

    predicted: Ints
    rank: Ints

    @property
    def correct(self) -> Mask:
        return self.rank == 0  # type: ignore[no-any-return]


def guess(head: Head, kind: HeadKind) -> Guesses:
    labels = head.examples.design.labels
    predicted, rank = np.empty((2, len(labels)), np.int32)
    for rows, block in blocks(head.logits(head.examples.design.everything), f"the {kind} logits"):
        predicted[rows] = block.argmax(axis=1)
        own = block[np.arange(len(block)), labels[rows]]
        at_least = np.count_nonzero(block >= own[:, None], axis=1) - 1
        rank[rows] = np.where(predicted[rows] == labels[rows], 0, at_least)
    return Guesses(predicted, np.where(labels >= 0, rank, -1))


def choose_head(
    study: Study, guesses: dict[HeadKind, Guesses]
) -> tuple[HeadKind, PairedTest | None]:
    """The backbone's own rows, unless they cannot serve or the probe wins the test returned."""
    asked, why_not_own = study.settings.head, study.why_not_own_head
    if asked == "own" and HeadKind.OWN not in guesses:
        raise InputError(f'head = "own" is not possible: {why_not_own}')
    if HeadKind.PROBE not in guesses and (asked == "probe" or not guesses):
        raise InputError(
            f"{study.decisions.home} has no training rows to fit a probe on"
            + (f", and {why_not_own}" if why_not_own else "")
            + ". To split it anew, set remake = true under [splits] in a STUDY.toml"
        )
    if asked != "auto":
        return HeadKind(asked), None
    if HeadKind.PROBE not in guesses or why_not_own:
        return [*guesses][-1], None
    own, probe = (guesses[kind].correct[study.design.has(Role.VALIDATION)] for kind in HeadKind)
    (test,) = paired_tests([(probe, own)])
    return HeadKind.PROBE if test.verdict == Verdict.ABOVE else HeadKind.OWN, test
