"""A study's unlabelled photos, and which of them to label next.

The pile has one shuffled order, fixed by the photos' digests. The `random` photos are the start of
that order, so they are a uniform sample whatever the model thinks. Picks come only from its later
half, and so leave no holes in the sample.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from lastlayer.analysis.checks.label_selection import uncertainty_herding
from lastlayer.analysis.core.arrays import Floats, Ints, Mask, take
from lastlayer.analysis.errors import DataError
from lastlayer.cache.errors import InputError
from lastlayer.cache.sampling import random_keys
from lastlayer.serve_min.spreadsheets import defused
from lastlayer.study.fitted import Fitted, fit_study
from lastlayer.study.memo import Memo
from lastlayer.study.rows.corrections import NO_CLASS, PICKED, RANDOM, read_corrections
from lastlayer.study.rows.names import ClassIndex, as_displayed, in_natural_order, key
from lastlayer.study.rows.photo_names import unique_paths
from lastlayer.study.rows.roles import assign_roles
from lastlayer.study.rows.split import Role
from lastlayer.study.rows.study import Study, default_corrections, open_study, read_study
from lastlayer.study.settings import unknown

from .label_file import LabelFile, labels_of
from .progress import DEFAULT_TARGET, Progress, label_notes, measure_progress

RANDOM_SHARE = 1 / 3
_ORDER_SEED = 2**32  # no study's seed, so that the order is unrelated to any split or sample
_POOL_ROWS = 2500  # picks are made in a fresh sample of this size, whatever the size of the pile


@dataclass(frozen=True)
class Batch:
    """photos: lines for a corrections file, with `label` empty, sorted by suggestion."""

    photos: pd.DataFrame
    classes: list[str]
    progress: Progress


class Pile:
    """names: classes to offer before any photo has them."""

    def __init__(self, study_file: Path, names: Sequence[str] = ()) -> None:
        cache, settings = read_study(study_file)
        self.study = study = open_study(cache, replace(settings, corrections=None))
        self.in_pile = unlabelled(study)
        self.paths = np.array([defused(path) for path in unique_paths(cache.rows)], object)
        self.labels = LabelFile(settings.corrections or default_corrections(study_file), cache)
        sources, keys = cache.rows["source"], random_keys(cache.rows["digest"], _ORDER_SEED)
        may_train = sources.isin([study.notes.home, *settings.roles.learn_from]).to_numpy()
        self._idle_sources = sources[self.in_pile & ~may_train].unique().tolist()
        self._pickable = self.in_pile & may_train & (keys >= 2**63)  # the order's later half
        self._order = np.flatnonzero(self.in_pile)[np.argsort(keys[self.in_pile], kind="stable")]
        self._takes_new_classes = not (study.split.labels[sources == study.notes.home] >= 0).any()
        self._dropped = study.split.dropped
        self._names = [self._checked(name) for name in names]
        self.labels.prepare()

    def next_batch(self, count: int) -> Batch:
        """Refit on the corrections file as it now is, and choose up to `count` photos."""
        study, lines = self._corrected(), self.labels.read()
        self._dropped = study.split.dropped
        waiting, skipped = self.in_pile.copy(), np.zeros_like(self.in_pile)
        waiting[study.notes.corrected_rows] = False
        skipped[lines.index[lines["chosen"] != ""]] = True
        skipped &= waiting
        if reached := self._reached_by_the_order(lines, waiting):
            self.labels.mark_random(reached)
            study = self._corrected()

        queue, done = self._order[waiting[self._order]], int((self.in_pile & ~waiting).sum())
        n_random = round(RANDOM_SHARE * (done + count)) - round(RANDOM_SHARE * done)
        pool = _sample(queue[n_random:], _POOL_ROWS, seed=done)
        seen = np.unique(np.r_[np.flatnonzero(~waiting | skipped), queue[:count], pool])
        fitted, problem = _fit(study, seen)
        suggested, uncertainty = np.full(len(waiting), "", object), np.ones(len(waiting))
        if fitted:
            suggested[seen] = fitted.held_out.label
            uncertainty[seen] = 1 - fitted.held_out.confidence

        # Picks ignore the random photos. Otherwise each would lie in a gap, and test too hard.
        covered = np.where(self.in_pile, self._pickable & (~waiting | skipped), study.data.train)
        picks = self._pick(pool, uncertainty, covered, count - n_random)
        rows = np.r_[picks, queue[~np.isin(queue, picks)][: count - len(picks)]]
        rows = rows[np.lexsort((uncertainty[rows], suggested[rows]))]

        gaps = int((skipped & ~self._pickable).sum())  # in the random sample
        notes = [f"No suggestions yet: {problem}"] if problem else []
        notes += label_notes(self._idle_sources, gaps, study.notes.misspelt)
        progress = measure_progress(fitted, self.in_pile[seen], done, len(queue), gaps, notes)
        classes = {key(name): name for name in (*self._names, *study.split.classes)}
        photos = self._lines(rows.tolist(), [""] * len(rows), suggested[rows].tolist())
        return Batch(photos, in_natural_order(classes.values()), progress)

    def row_of(self, path: str) -> int:
        if not self.in_pile[row := self.labels.photos.find(path.strip())] or self._dropped[row]:
            raise InputError(f"{path} is not one of the study's unlabelled photos")
        return row

    def save(self, changes: Sequence[Mapping[str, str | None]]) -> dict[str, str]:
        """Each change has a `path`, its `suggested` class, the label that it `was`, and a `label`.

        The label is "" to skip the photo, and None to undo. Returns, by path, the labels that were
        given elsewhere in the meantime, which stay.
        """
        rows = [self.row_of(one["path"] or "") for one in changes]
        labels = [one["label"] and self._checked(one["label"]) for one in changes]
        was = [str(defused(as_displayed(one["was"] or ""))) for one in changes]
        lines = self._lines(rows, labels, [one["suggested"] for one in changes])
        kept = self.labels.update(lines, dict(zip(rows, was, strict=True)))
        return {self.paths[row]: label for row, label in kept.items()}

    def add_batch(self, sheet: Path) -> int:
        """Copy a batch that someone has filled in, with any notes. Returns the number of labels."""
        lines = self.labels.read(sheet)
        lines["chosen"] = self._chosen(lines.index.tolist())  # another tool may have dropped it
        return self._add(lines, sheet)

    def add_corrections(self, file: Path) -> int:
        """Copy another corrections file, such as an audit's checked answers."""
        found = read_corrections(file, self.study.cache)
        lines = self._lines(list(found), [one.label for one in found.values()], [""] * len(found))
        return self._add(lines.assign(chosen=[one.chosen for one in found.values()]), file)

    def _add(self, lines: pd.DataFrame, origin: Path) -> int:
        if not (labels := labels_of(lines)):
            return 0
        for label in labels.values():
            self._checked(label.removeprefix("'"))
        if disputed := self.labels.update(lines, {}).keys() & labels.keys():
            raise InputError(
                f"{self.paths[min(disputed)]} has one label in {origin} and another in "
                f"{self.labels.file}: delete the wrong line"
            )
        return len(labels)

    def _pick(self, pool: Ints, uncertainty: Floats, covered: Mask, count: int) -> Ints:
        if not (eligible := (self._pickable & ~covered)[pool]).any():
            return pool[:0]
        known = _sample(np.flatnonzero(covered), _POOL_ROWS, seed=0)
        x, x_known = take(self.study.features, pool), take(self.study.features, known)
        return pool[uncertainty_herding(x, uncertainty[pool], x_known, eligible, count)]

    def _checked(self, label: str) -> str:
        classes, label = self.study.split.class_labels, as_displayed(label)
        if self._takes_new_classes or key(label) == NO_CLASS:
            return label
        if (index := ClassIndex(classes)).find(label) is None:
            raise unknown("class", label, index.names)
        return label

    def _lines(
        self, rows: list[int], labels: Sequence[str | None], suggested: Sequence[str | None]
    ) -> pd.DataFrame:
        cells = {
            "path": self.paths[rows],
            "label": [defused(label) for label in labels],
            "suggested": [defused(name) for name in suggested],
            "chosen": self._chosen(rows),
        }
        return pd.DataFrame(cells, rows)

    def _chosen(self, rows: list[int]) -> list[str]:
        return [PICKED if self._pickable[row] else RANDOM for row in rows]

    def _corrected(self) -> Study:
        study, memo = self.study, Memo()
        settings = replace(study.settings, corrections=self.labels.file)
        split, notes = assign_roles(study.cache, settings, study.features, memo)
        return replace(study, settings=settings, split=split, notes=notes, memo=memo)

    def _reached_by_the_order(self, lines: pd.DataFrame, waiting: Mask) -> list[int]:
        """Photos labelled for another reason, which the random sample would otherwise lack."""
        start = self._order[~np.logical_or.accumulate(waiting[self._order])]
        random = lines.index[lines["chosen"].str.casefold() == RANDOM]
        return sorted(labels_of(lines).keys() & set(start.tolist()) - set(random))


def unlabelled(study: Study) -> Mask:
    if not (found := study.split.has(Role.UNLABELLED)).any():
        raise InputError(
            "every photo in this cache has a label. Give `extract` a folder of unlabelled photos "
            "too; wrong labels are corrected on the report's page"
        )
    return found


def _sample(rows: Ints, most: int, seed: int) -> Ints:
    return np.sort(np.random.default_rng(seed).permutation(rows)[:most])


def _fit(study: Study, rows: Ints) -> tuple[Fitted | None, str]:
    """The study's own fit, answering only `rows`; or else why there is none yet."""
    confidence = study.settings.confidence
    confidence = replace(confidence, max_error=confidence.max_error or DEFAULT_TARGET)
    part = replace(
        study,
        settings=replace(study.settings, confidence=confidence),
        cache=study.cache.select(rows),
        features=take(study.features, rows),
        split=study.split.select(rows),
    )
    try:
        return fit_study(part), ""
    except (InputError, DataError) as error:  # such as a setting that names a class still to come
        return None, str(error) if (study.split.train_labels >= 0).any() else ""
