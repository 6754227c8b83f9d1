"""What the records about a photo add up to."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from .label_store import Chosen, Kind, Record

NO_CLASS = "(none of these)"
_MOST_LOOKS, _MOST_SKIPS = 4, 2


def labels_in_force(records: Iterable[Record]) -> dict[str, Record]:
    """By digest, the last label, "none of these" or drop. For photos that get no second look."""
    kinds = Kind.LABEL, Kind.NO_CLASS, Kind.DROP
    return {record.digest: record for record in records if record.kind in kinds}


@dataclass(slots=True)
class Standing:
    """One photo. Its labels are names of classes, or NO_CLASS.

    label: the one in force, which the model learns. Empty if nobody has said anything.
    looks: the first label, and those of the second looks at it.
    is_blind: the first label was given without seeing the model's answer.
    chosen: how the photo came to its first label. Labels that came with the photos are RANDOM.
    is_as_given: the first label is the one that came with the photo.
    """

    label: str = ""
    looks: list[str] = field(default_factory=list)
    is_blind: bool = False
    chosen: Chosen = Chosen.UNPROMPTED
    is_as_given: bool = False
    is_dropped: bool = False
    skips: int = 0

    @classmethod
    def given(cls, label: str) -> "Standing":
        """A photo that came with this label, or with none."""
        return cls(label, [label], True, Chosen.RANDOM, True) if label else cls()

    @property
    def majority(self) -> str:
        """The label that two looks gave, if there is one."""
        return next((label for label in self.looks if self.looks.count(label) > 1), "")

    @property
    def blind_label(self) -> str:
        """What the model's answer may be scored against. No correction or drop changes it."""
        return (self.majority or self.looks[0]) if self.is_blind else ""

    @property
    def is_settled(self) -> bool:
        return bool(self.majority) or len(self.looks) >= _MOST_LOOKS

    @property
    def is_disputed(self) -> bool:
        return len(self.looks) > 1 and not self.is_settled

    @property
    def is_given_up(self) -> bool:
        """Whether it was skipped too often to be asked about again."""
        return self.skips >= _MOST_SKIPS

    def hear(self, record: Record) -> None:
        """Take in the next record about this photo."""
        label = NO_CLASS if record.kind == Kind.NO_CLASS else record.label
        if record.kind == Kind.SKIP:
            self.skips += 1
        elif record.kind == Kind.DROP:
            self.is_dropped = True
        elif record.saw_answer or record.chosen == Chosen.UNPROMPTED:
            self.label, self.is_dropped = label, False
            if not self.is_blind:
                self.looks, self.chosen = [label], record.chosen
        elif record.chosen == Chosen.AGAIN and self.looks:
            if not self.is_settled:
                self.looks.append(label)
                self.label = self.majority or self.label
        else:
            self.label, self.looks, self.is_blind = label, [label], True
            self.is_as_given = False
            if self.chosen != Chosen.RANDOM:  # a photo that was drawn stays in the sample
                self.chosen = record.chosen
