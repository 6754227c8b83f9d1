"""Score both heads, and choose the one to serve."""

from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property

import numpy as np

from lastlayer.analysis.arrays import Floats, Ints, Mask, Matrix, each_block, loaded
from lastlayer.analysis.cross_fitting import CrossFit, fixed
from lastlayer.analysis.heads import LinearHead
from lastlayer.analysis.probe import ABSENT_LOGIT
from lastlayer.analysis.significance import PairedTest, Verdict, paired_tests
from lastlayer.cache.errors import InputError
from lastlayer.cache.matrices import Lazy, take

from ..rows.design import Role
from ..rows.study import Examples, Study
from .probes import MixedProbe

_HELD_LOGITS = 10_000_000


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

    @cached_property
    def shared_by_gates(self) -> dict[int, dict[object, object]]:
        """`GateInputs.shared`, by the fold of training rows that is left out."""
        return {}

    @cached_property
    def can_judge(self) -> Mask:
        """For each row, whether it has a class that the fit which judges it can predict."""
        labels = self.examples.design.labels
        if self.kind == HeadKind.OWN or self.linear is None:
            return labels >= 0
        known = np.stack([fit.bias > ABSENT_LOGIT / 2 for fit in self.linear.fits])
        return (labels >= 0) & known[self.linear.judge, labels]

    def logits(self, rows: Ints) -> Matrix:
        """Each row's from the fit that may judge it."""
        return self._computed(rows) if self._held is None else self._held[rows]

    @cached_property
    def _held(self) -> Floats | None:
        """Every row's, where they are few enough to keep."""
        design = self.examples.design
        if len(design.roles) * len(design.classes) > _HELD_LOGITS:
            return None
        return loaded(self._computed(design.everything))

    def _computed(self, rows: Ints) -> Matrix:
        examples, width = self.examples, len(self.examples.design.classes)

        def read(part: slice) -> Floats:
            if self.linear is None:
                return take(examples.logits, rows[part])[:, examples.own_columns]
            block = np.empty((len(rows[part]), width), np.float32)
            for head, places in self.linear.judging(rows[part]):
                block[places] = head.apply(take(examples.features, rows[part][places]))
            return block

        return Lazy((len(rows), width), read)

    def at_home(self) -> "Head":
        """This head under home's own class mix, on whose rows it can be calibrated."""
        if self.kind == HeadKind.OWN or self.linear is None:
            return self
        fits = [fit.at_home if isinstance(fit, MixedProbe) else fit for fit in self.linear.fits]
        return replace(self, linear=CrossFit(fits, self.linear.judge))


def own_head(examples: Examples) -> Head:
    layer, rows = examples.layer, len(examples.design.roles)
    linear = fixed(layer.rows(np.array(examples.own_columns)), rows) if layer else None
    return Head(examples, HeadKind.OWN, linear)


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

    def fill(rows: slice, block: Floats) -> None:
        predicted[rows] = block.argmax(axis=1)
        own = block[np.arange(len(block)), labels[rows]]
        at_least = np.count_nonzero(block >= own[:, None], axis=1) - 1
        rank[rows] = np.where(predicted[rows] == labels[rows], 0, at_least)

    each_block(fill, head.logits(head.examples.design.everything), f"the {kind} logits")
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
    rows = study.design.rows(Role.VALIDATION)
    own, probe = (guesses[kind].correct[rows] for kind in HeadKind)
    (test,) = paired_tests([(probe, own, study.design.units[rows])])
    return HeadKind.PROBE if test.verdict == Verdict.ABOVE else HeadKind.OWN, test
