"""What `review` asks about a model's answers: the doubtful photos, mixed with the audit's checks.

Photos come in the order of checking, whatever their decision, so those are a fair sample of all the
answers. Doubtful photos fill up a batch from the far end of that order.
"""

import functools
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from lastlayer.analysis.checks.label_selection import side_by_side
from lastlayer.cache.errors import InputError
from lastlayer.cache.label_history import NO_CLASS, labels_in_force
from lastlayer.cache.label_store import Chosen, Kind, LabelStore, Record
from lastlayer.serve_min.model import Model, graph_file
from lastlayer.study.results.words import counted
from lastlayer.study.rows.names import ClassIndex, in_natural_order
from lastlayer.study.shell import command_line

from .answer_files import as_written, read_answers
from .audit import NEXT_COUNT, Audit, Verdict, answers_by_model, audit_answers, true_labels
from .audit_words import notes_in_words, range_in_words, verdict_in_words
from .checks import CheckStores, in_order, is_passed_over, with_photos
from .exports import read_exports
from .looks import appearance
from .queue import MOST_CLASSES_TO_SHOW, Batch, Figure, Photo, Question, Shelf, Status


class AnswerQueue:
    """The checks are of the latest model in the files, and the doubtful photos of any."""

    takes_new_classes, can_rename_classes = True, False

    def __init__(self, folder: Path, files: Sequence[Path]) -> None:
        exports, self._answers = read_exports(folder), read_answers(files)
        self._folder, self.models = folder, answers_by_model(self._answers, exports)
        self.store: LabelStore = CheckStores(self._answers)
        self._latest = self.models[0]
        self._index = ClassIndex(self._latest.exported.classes)
        self._takes_photos = self._latest.exported.metadata["preprocessing"] is not None

        rows = with_photos(pd.concat([one.rows for one in reversed(self.models)]))
        if not rows["has_digest"].any():
            raise InputError(
                f"{files[0]} has no column digest, so its photos cannot be told for sure. Run "
                "`predict` on them again, or check them in a column true_label and run `audit`"
            )
        self._photos = in_order(rows).set_index("digest")
        self._last_under_its_path = set(rows.drop_duplicates("path", keep="last")["digest"])
        self._order = in_order(with_photos(self._latest.rows))["digest"].tolist()
        self._vouching = set(self._latest.order["digest"])
        self._doubtful = self._photos.index[self._photos["decision"] == "review"][::-1].tolist()
        self._not_found = set[str]()
        self._dropped = set[str]()
        self.records()

    def records(self) -> list[Record]:
        """The checks in the files' cells, and then the stores' later word."""
        in_cells = [check for one in reversed(self.models) for check in one.checks]
        records = [*in_cells, *self.store.read()]
        self._dropped = {d for d, one in labels_in_force(records).items() if one.kind == Kind.DROP}
        return records

    def classes(self) -> list[str]:
        """The model's, and those that a person has added."""
        added = set(true_labels(self.records(), self._index).values()) - {NO_CLASS}
        return in_natural_order({*self._index.names, *added})

    def next_batch(self, count: int, taken: Collection[str] = ()) -> Batch:
        records, found = self.records(), audit_answers(self._latest, self.store.read())
        asked = {one.digest for one in records if one.chosen or one.kind == Kind.DROP}
        done = {one.digest for one in records if not is_passed_over(one)}
        unasked = [one for one in self._order if one in self._vouching and one not in asked]
        doubtful = [one for one in self._doubtful if one not in done]

        wants_checks = self._wants_checks(found, unasked)
        drawn = self._first_found((one for one in unasked if one not in taken), count)
        picked = self._first_found((one for one in doubtful if one not in taken), count)
        # Half of a batch is doubtful while such photos last, and all of it after the verdict.
        most_checks = max(count - count // 2, count - len(picked)) if wants_checks else 0
        checks = np.cumsum(self._photos["decision"][drawn].to_numpy() != "review")
        drawn = drawn[: int((checks <= most_checks).sum())]
        picked = [one for one in picked if one not in drawn][: count - len(drawn)]
        if drawn:
            self._pass_over(self._order[: self._order.index(drawn[-1])], records)

        chosen = dict.fromkeys(drawn, Chosen.RANDOM) | dict.fromkeys(picked, Chosen.PICKED)
        can_stop = not (wants_checks or self._first_found(doubtful, 1))
        left = sum(one not in self._not_found for one in doubtful)
        return Batch(self._questions(chosen), self.classes(), self._status(found, left, can_stop))

    def shelves(self) -> list[Shelf]:
        """The latest labels come first. An order by disagreement would tell the model's answers,
        and get only those labels mended that count against it."""
        records = [one for one in self.records() if not is_passed_over(one)]
        labels, shelves = true_labels(records, self._index), defaultdict[str, list[str]](list)
        seen = dict.fromkeys(record.digest for record in reversed(records))
        for digest in seen:
            if digest in self._photos.index and digest not in self._dropped:
                shelves[labels.get(digest, "")].append(digest)
        refused = self._photos[self._photos["decision"] == "refuse"].sort_values("gate_score")
        no_class, skipped = shelves.pop(NO_CLASS, []), shelves.pop("", [])
        others = {
            "Refused": [one for one in refused.index if one not in seen],
            NO_CLASS: no_class,
            "Skipped": skipped,
        }
        return [
            *(Shelf(name, self._listed(shelves[name])) for name in in_natural_order(shelves)),
            *(Shelf(title, self._listed(own), False) for title, own in others.items() if own),
        ]

    def photo_file(self, digest: str) -> Path | None:
        return None if digest in self._dropped else self._answers.find_photo(digest)

    def _listed(self, digests: list[str]) -> list[Photo]:
        return list(map(Photo, digests, map(as_written, self._photos["path"][digests])))

    def _wants_checks(self, found: Audit, unasked: list[str]) -> bool:
        """Until there is a verdict. With no promise to judge, a few checks estimate the error."""
        if found.verdict is not Verdict.UNDECIDED:
            return False
        if not found.promises and found.error.checked >= NEXT_COUNT:
            return False
        decisions = self._photos["decision"]
        return bool(self._first_found((one for one in unasked if decisions[one] != "refuse"), 1))

    def _first_found(self, digests: Iterable[str], count: int) -> list[str]:
        return list(islice(filter(self._can_be_shown, digests), count))

    def _can_be_shown(self, digest: str) -> bool:
        """For a row of features, the person has only its path to go by."""
        if self.photo_file(digest) if self._takes_photos else digest in self._last_under_its_path:
            self._not_found.discard(digest)
            return True
        self._not_found.add(digest)
        return False

    def _pass_over(self, reached: list[str], records: list[Record]) -> None:
        """Record the photos that are not asked about, or they would end the sample as gaps."""
        recorded = {record.digest for record in records}
        self.store.add(
            Record(Kind.SKIP, digest, path=self._photos["path"][digest])
            for digest in reached
            if digest not in recorded
            and (digest in self._not_found or digest not in self._vouching)
        )

    def _questions(self, chosen: dict[str, Chosen]) -> list[Question]:
        if not self._takes_photos:
            photos = self._listed(sorted(chosen))
            return [Question(one.digest, one.path, chosen[one.digest]) for one in photos]
        files = {digest: file for digest in sorted(chosen) if (file := self.photo_file(digest))}
        questions = [
            Question(digest, str(file), chosen[digest], self._shortlist(file))
            for digest, file in files.items()
        ]
        looks = np.array([appearance(file) for file in files.values()])
        return [questions[number] for number in side_by_side(looks)]

    def _shortlist(self, file: Path) -> tuple[str, ...]:
        """The files' prediction sets will not do: most have one class, which is the answer."""
        if self._model is None:
            return ()
        return tuple(in_natural_order(one["label"] for one in self._model.answer(file)["top"]))

    @functools.cached_property
    def _model(self) -> Model | None:
        """The folder's graph, if it takes short lists."""
        is_needed = len(self._index.names) > MOST_CLASSES_TO_SHOW
        return Model(self._folder) if is_needed and graph_file(self._folder).exists() else None

    def _status(self, found: Audit, doubtful: int, can_stop: bool) -> Status:
        error, verdict = found.error, verdict_in_words(found)
        figures = [
            Figure("Doubtful photos", f"{doubtful:,}", "left to label"),
            Figure(
                "Error of automatic answers",
                range_in_words(error.low, error.high),
                f"{error.wrong:,} wrong in {error.checked:,} checked, of {found.automatic:,}",
            ),
            *(
                Figure(
                    f"Missed: {name}",
                    range_in_words(rate.low, rate.high),
                    f"{rate.wrong:,} of {rate.checked:,} checked",
                )
                for name, rate in found.missed.items()
            ),
        ]
        notes = [*self._answers.notes, *notes_in_words(self._latest, found)]
        if self._not_found:
            example = self._listed([min(self._not_found)])[0].path
            notes.append(
                f"Cannot find {counted(len(self._not_found))}, such as {example}: moved, changed "
                "or never kept. Run this where `predict` ran; a server needs --keep."
            )
        if others := len(self._answers.rows) - sum(len(one.rows) for one in self.models):
            notes.append(f"Set aside {counted(others, 'answer')} of other models.")
        if found.verdict is Verdict.BROKEN:
            notes.append("Do not rely on this model's labels. Your checks teach the next version.")
        return Status(verdict, can_stop, figures, notes, self._next_command())

    def _next_command(self) -> str:
        """It names the study if only one lies beside the model."""
        beside = self._folder.resolve().parent.glob("*.toml")
        studies = [file for file in beside if file.with_suffix(".h5").exists()]
        adding: list[str | Path] = [
            word for file in self._answers.files for word in ("--add", file)
        ]
        study = studies[0] if len(studies) == 1 else "STUDY.toml"
        return command_line("lastlayer", "label", study, *adding)
