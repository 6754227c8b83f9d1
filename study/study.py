"""A study: a cache, its rows' roles, and all that is fitted on them, each when first needed."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TypeVar

import numpy as np

from lastlayer.analysis.arrays import Floats, Ints, Mask
from lastlayer.analysis.conformal import rows_needed
from lastlayer.analysis.gates import METHODS, Material, default_method
from lastlayer.analysis.heads import LinearHead
from lastlayer.analysis.probe import Probe
from lastlayer.cache import EXAMPLE_STUDY, Cache, read_cache
from lastlayer.cache.errors import InputError
from lastlayer.cache.matrices import Lazy, Matrix, held_if_small, mapped, take

from . import confidence, gating, heads
from .confidence import Answers, Pass, Scaling, Sets
from .gating import Cut, Scored
from .heads import TRAINING_FOLDS, Choice, Guesses, Training
from .memo import Memo, digest_of
from .names import match_outputs
from .roles import Design, Role, assign_roles, column
from .settings import Settings, read_settings

Result = TypeVar("Result")
MIN_SHIFTED_TO_SERVE = 500
MAX_SHIFTED_DROP = 0.15
MIN_UNITS_TO_CROSS_FIT = 50
# A gate that has lost a third of very few rows scores far higher than the whole one, and its
# threshold lets everything in. As a multiple of the probe's folds, these can borrow its heads.
GATE_FOLDS = 4 * TRAINING_FOLDS


def open_study(
    source: str | Path | Cache | None = None, settings: Settings | None = None
) -> "Study":
    """The study of a cache, a STUDY.toml or, by default, the bundled example."""
    if isinstance(source, Cache):
        return Study(source, settings or Settings())
    path = Path(source or EXAMPLE_STUDY)
    if path.suffix.casefold() != ".toml":
        return Study(read_cache(path), settings or Settings(title=path.name))
    written = read_settings(path)
    if written.cache is None:
        raise InputError(f'{path} does not name its cache: begin it with cache = "photos.h5"')
    return Study(read_cache(written.cache), settings or written)


class Study:
    def __init__(self, cache: Cache, settings: Settings, design: Design | None = None) -> None:
        self.cache, self.settings = cache, settings
        self.design = design or assign_roles(cache, settings)
        self.memo = Memo()
        for name in (*settings.slices, *settings.gate.recheck):
            column(cache, name)
        self._own_columns, self._unmatched = match_outputs(self.design.class_labels, cache.outputs)

    def serving(self, head: str) -> "Study":
        """This study with `head` served, sharing what is already fitted."""
        if head == self.choice.head:
            return self
        other = Study(self.cache, replace(self.settings, head=head), self.design)  # type: ignore[arg-type]
        other.features, other.probe, other.guesses = self.features, self.probe, self.guesses
        return other

    def remember(self, name: str, compute: Callable[[], Result], *settings: object) -> Result:
        """`compute` may read only the data, the roles and the `settings` named here."""
        return self.memo.remember(name, lambda: (self._data_digest, settings), compute)

    @cached_property
    def _data_digest(self) -> object:
        cache, design = self.cache, self.design
        matrices: list[Matrix] = [design.roles, design.labels, design.turns, design.lots]
        matrices += [cache.features, *(view.features for view in self.views)]
        if self._layer is not None:
            matrices += [self._layer.weight, self._layer.bias]
        elif cache.stored_logits is not None:
            matrices.append(cache.stored_logits)
        viewed = [view.rows["digest"].tolist() for view in self.views]
        rest = self._own_columns, len(design.classes), design.training_seen, viewed
        return digest_of(*matrices), rest

    @cached_property
    def features(self) -> Matrix:
        return held_if_small(self.cache.features)

    @cached_property
    def views(self) -> list[Cache]:
        views = [read_cache(path) for path in self.settings.augment]
        for path, view in zip(self.settings.augment, views, strict=True):
            ours, theirs = self.cache.provenance.recipe, view.provenance.recipe
            if differences := ours.differences(theirs.under_view_of(ours)):
                raise InputError(f"{path} is not a view of this cache: {'; '.join(differences)}")
        return views

    # Heads

    @cached_property
    def _layer(self) -> LinearHead | None:
        outputs = self.cache.outputs
        if outputs is None or outputs.weight is None or outputs.bias is None:
            return None
        return LinearHead(outputs.weight, outputs.bias)

    @cached_property
    def own_head(self) -> LinearHead | None:
        if self._layer is None or self._own_columns is None:
            return None
        return self._layer.rows(np.array(self._own_columns))

    @cached_property
    def training(self) -> Training:
        return heads.gather_training(self.features, self.cache, self.design, self.views)

    @cached_property
    def probe(self) -> Probe | None:
        if not self.design.has(Role.TRAIN).any():
            return None
        return self.remember(
            "probe", lambda: heads.choose_probe(self.training, self.features, self.design)
        )

    def logits_of(self, head: str) -> Matrix:
        width = len(self.design.classes)
        if (linear := self.own_head if head == "own" else self.probe) is not None:
            return mapped(self.features, linear.apply, width)
        stored = self.cache.stored_logits
        assert stored is not None
        return mapped(stored, lambda block: block[:, self._own_columns], width)

    @cached_property
    def guesses(self) -> dict[str, Guesses]:
        names = ["own"] * (self._own_columns is not None) + ["probe"] * (self.probe is not None)
        return self.remember(
            "guesses",
            lambda: {n: heads.guess(self.logits_of(n), self.design.labels) for n in names},
        )

    @cached_property
    def choice(self) -> Choice:
        why_not_own = self._unmatched
        if not why_not_own and self.own_head is None:
            why_not_own = "the imported logits could not be recovered as a linear layer to serve"
        return heads.choose_head(self.guesses, self.design, self.settings.head, why_not_own)

    @property
    def head(self) -> LinearHead | None:
        """The served head; None for imported logits that are not linear in the features."""
        return self.own_head if self.choice.head == "own" else self.probe

    @property
    def served(self) -> Guesses:
        return self.guesses[self.choice.head]

    @cached_property
    def logits(self) -> Matrix:
        return held_if_small(self.logits_of(self.choice.head))

    @cached_property
    def _fold_heads(self) -> list[LinearHead]:
        probe, head = self.probe, self.head
        if probe is None or head is not probe:
            return [head] * TRAINING_FOLDS if head else []
        return self.remember(
            "folds", lambda: heads.fold_probes(self.training, self.design, probe.penalty)
        )

    @cached_property
    def out_of_sample_logits(self) -> Matrix:
        """`logits`, except that a probe's training rows come from the folds that left them out."""
        if self.choice.head == "own":
            return self.logits
        folds = np.where(self.design.has(Role.TRAIN), self.design.turns % TRAINING_FOLDS, -1)

        def gather(rows: Ints) -> Floats:
            block, features = take(self.logits, rows), take(self.features, rows)
            for fold, head in enumerate(self._fold_heads):
                block[folds[rows] == fold] = head.apply(features[folds[rows] == fold])
            return block

        everything = np.arange(len(folds))
        return Lazy(self.logits.shape, lambda rows: gather(everything[rows]), gather)

    # Confidence

    @cached_property
    def bases(self) -> list[Role]:
        """The roles whose rows can set a temperature and a threshold."""
        if not self.design.has(Role.VALIDATION).any():
            return []
        enough = self.can_cross_fit(self.design.rows(Role.SHIFTED))
        return [Role.VALIDATION, Role.SHIFTED] if enough else [Role.VALIDATION]

    def can_cross_fit(self, rows: Ints) -> bool:
        return len(np.unique(self.design.turns[rows])) >= MIN_UNITS_TO_CROSS_FIT

    @cached_property
    def basis(self) -> Role | None:
        """The role whose rows set the served temperature and threshold."""
        asked = self.settings.serve_from
        if asked == "shifted" and Role.SHIFTED not in self.bases:
            raise InputError(
                f'serve_from = "shifted" needs validation rows and {MIN_UNITS_TO_CROSS_FIT} '
                "shifted photos"
            )
        if asked == "validation" or Role.SHIFTED not in self.bases:
            return self.bases[0] if self.bases else None
        home, shifted = (self.served.correct[self.design.rows(role)] for role in self.bases)
        close = abs(home.mean() - shifted.mean()) <= MAX_SHIFTED_DROP
        trusted = len(shifted) >= MIN_SHIFTED_TO_SERVE and close
        return Role.SHIFTED if trusted or asked == "shifted" else Role.VALIDATION

    @cached_property
    def learnt(self) -> Mask:
        """For each class, whether the served head can predict it at all."""
        trained = self.design.labels[self.design.rows(Role.TRAIN)]
        return np.isin(np.arange(len(self.design.classes)), trained) | (self.choice.head == "own")

    @cached_property
    def raw(self) -> Answers:
        judged = self.design.rows(Role.TEST, Role.SHIFTED)
        unscaled = [Pass(1.0, judged[:0], judged)]
        return self.remember(
            "raw",
            lambda: confidence.answer(self.logits, self.design.labels, unscaled),
            self.choice.head,
        )

    @cached_property
    def scalings(self) -> dict[str, Scaling]:
        def fit() -> dict[str, Scaling]:
            return {
                basis.word: confidence.fit_scaling(self.logits, self.design, basis, self.learnt)
                for basis in self.bases
            }

        return self.remember("scalings", fit, self.choice.head)

    @property
    def answers(self) -> Answers:
        """Test and shifted rows' confidence as served, cross-fitted where shifted rows set it."""
        return self.raw if self.basis is None else self.scalings[self.basis.word].answers

    @property
    def temperature(self) -> float:
        return 1.0 if self.basis is None else self.scalings[self.basis.word].calibration.temperature

    @property
    def judging_temperatures(self) -> Floats:
        """The served temperature for each row, or its fold's where the row helped to set it."""
        temperatures = np.full(len(self.design.roles), self.temperature, np.float32)
        for one in [] if self.basis is None else self.scalings[self.basis.word].passes:
            temperatures[one.judged] = one.temperature
        return temperatures

    def fitting_rows(self, basis: Role, level: float) -> Ints:
        """The rows of `basis`; unseen training rows join a validation set too small for `level`."""
        rows = self.design.rows(basis)
        too_few = basis == Role.VALIDATION and len(rows) < rows_needed(level)
        if too_few and not self.design.training_seen:
            return self.design.rows(Role.TRAIN, Role.VALIDATION)
        return rows

    @cached_property
    def sets(self) -> dict[str, dict[str, Sets]]:
        coverage = self.settings.confidence.coverage

        def fit(basis: Role) -> dict[str, Sets]:
            first, *folds = self.scalings[basis.word].passes
            fitting = self.fitting_rows(basis, coverage)
            logits = self.out_of_sample_logits if len(fitting) > len(first.fitting) else self.logits
            passes = [replace(first, fitting=fitting), *folds]
            return confidence.fit_sets(logits, self.design, passes, coverage)

        return self.remember(
            "sets",
            lambda: {basis.word: fit(basis) for basis in self.bases},
            self.choice.head,
            coverage,
        )

    # Gates

    def _material(self, train: Ints, head: LinearHead) -> Material:
        unused = None
        if self.choice.head == "own" and self._layer is not None:
            others = np.setdiff1d(np.arange(len(self._layer.bias)), self._own_columns or [])
            unused = self._layer.rows(others) if len(others) else None
        return gating.material(self.features, self.design, train, head, unused)

    @cached_property
    def material(self) -> Material | None:
        """None where no gate can be had: without validation rows or a linear head."""
        if self.basis is None or self.head is None:
            return None
        return self._material(self.design.rows(Role.TRAIN), self.head)

    @cached_property
    def gate_method(self) -> str:
        assert self.material is not None
        asked = self.settings.gate.method
        if asked != "auto" and (lacking := METHODS[asked].lacks(self.material)):
            raise InputError(f"the {asked} gate needs {' and '.join(lacking)}")
        return default_method(self.material) if asked == "auto" else asked

    @cached_property
    def gate(self) -> Scored:
        """The served gate, with every row's score."""
        method, material, rows = self.gate_method, self.material, np.arange(len(self.design.roles))
        assert material is not None
        return self.remember(
            "gate",
            lambda: gating.score_rows(method, material, self.features, rows),
            self.choice.head,
            method,
        )

    def gate_scores(self, method: str) -> Floats:
        """Scores to set and report thresholds on. Training rows are out of fold, or else NaN."""
        material, design = self.material, self.design
        assert material is not None
        pooled = len(self.fitting_rows(Role.VALIDATION, self.settings.gate.accept)) > len(
            design.rows(Role.VALIDATION)
        )
        served = method == self.gate_method
        in_full = served or method == "mahalanobis"

        def score() -> Floats:
            rows = (
                np.flatnonzero(~design.has(Role.TRAIN)) if in_full else gating.compared_rows(design)
            )
            scored = (
                self.gate if served else gating.score_rows(method, material, self.features, rows)
            )
            scores = np.where(design.has(Role.TRAIN), np.nan, scored.scores).astype(np.float32)
            train = design.rows(Role.TRAIN)
            for fold in range(GATE_FOLDS if pooled and len(train) else 0):
                held = design.turns[train] % GATE_FOLDS == fold
                without = self._material(train[~held], self._fold_heads[fold % TRAINING_FOLDS])
                if held.any() and not METHODS[method].lacks(without):
                    out = gating.score_rows(method, without, self.features, train[held])
                    scores[train[held]] = out.scores[train[held]]
            return scores

        return self.remember(f"scores-{method}", score, self.choice.head, pooled, in_full)

    def cut_scores(self, scores: Floats) -> Cut:
        """The served rule for a threshold, applied to any gate's scores."""
        assert self.basis is not None
        asked = self.settings.gate
        if asked.max_outside is not None:
            return gating.cut_at_budget(scores, self.design, asked.max_outside)
        fitting = self.fitting_rows(self.basis, asked.accept)
        return gating.cut_at_level(
            scores, fitting, self.design, asked.accept, self.basis == Role.SHIFTED
        )

    @cached_property
    def cut(self) -> Cut | None:
        """The served threshold."""
        return (
            None if self.material is None else self.cut_scores(self.gate_scores(self.gate_method))
        )
