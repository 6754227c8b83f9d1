"""When two spellings mean one class, and when they only nearly do."""

import difflib
import functools
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence

from lastlayer.cache import Outputs
from lastlayer.cache.headers import without_point_zero

_WORDNET = re.compile(r"(n\d{8})(?:[-_ ](.+))?")
_NEAR = 0.85


@functools.lru_cache(maxsize=2**14)
def key(name: str) -> str:
    """Case, Unicode form, the choice of separator and a final `.0` do not distinguish classes."""
    folded = unicodedata.normalize("NFKC", name).casefold().strip()
    folded = without_point_zero(folded)
    return re.sub(r"(?<=\w)[-_:\s]+(?=\w)", " ", folded)


def wordnet_id(label: str) -> str | None:
    return found[1] if (found := _WORDNET.fullmatch(label)) else None


def short_name(label: str) -> str:
    """`n02085620-Chihuahua` is called `Chihuahua`."""
    return (found[2] or label) if (found := _WORDNET.fullmatch(label)) else label


def display_names(labels: Sequence[str]) -> list[str]:
    uses = Counter(key(short_name(label)) for label in labels)
    return [short_name(label) if uses[key(short_name(label))] == 1 else label for label in labels]


class ClassIndex:
    """Finds a class by its label, its WordNet id, or a short name that no other class has."""

    def __init__(self, labels: Sequence[str]) -> None:
        self.names = display_names(labels)
        self._numbers = {key(name): number for number, name in enumerate(self.names)}
        self._numbers |= {key(label): number for number, label in enumerate(labels)}
        self._ids = {wordnet_id(label): n for n, label in enumerate(labels) if wordnet_id(label)}

    def find(self, label: str) -> int | None:
        if self._ids and wordnet_id(label):
            return self._ids.get(wordnet_id(label))
        return self._numbers.get(key(label), self._numbers.get(key(short_name(label))))

    def nearly(self, label: str) -> str | None:
        """A class that `label` may be a misspelling or a longer or shorter form of."""
        if self._ids and wordnet_id(label):
            return None
        text = key(short_name(label))
        words, numbers = set(text.split()), re.findall(r"\d+", text)
        likeness = {}
        for name in self.names:
            other = key(name)
            if [int(n) for n in re.findall(r"\d+", other)] != [int(n) for n in numbers]:
                continue  # class_10 is no misspelling of class_11
            matcher = difflib.SequenceMatcher(None, text, other)
            if (
                words <= set(other.split())
                or words >= set(other.split())
                or re.sub(r"\b0+(?=\d)", "", text) == re.sub(r"\b0+(?=\d)", "", other)
                or (
                    matcher.quick_ratio() >= _NEAR
                    and matcher.ratio() >= _NEAR
                    and not _lettered(text, other)
                )
            ):
                likeness[name] = matcher.ratio()
        return max(likeness, key=lambda name: likeness[name], default=None)


def _lettered(a: str, b: str) -> bool:
    """`grade a` and `grade b` are a series."""
    differing = set(a.split()) ^ set(b.split())
    return len(differing) == 2 and all(len(word) == 1 for word in differing)


def match_outputs(labels: Sequence[str], outputs: Outputs | None) -> tuple[list[int] | None, str]:
    """The backbone's output for each class, or None and the reason why not."""
    if outputs is None:
        return None, "the cache has no head of its own"
    by_id = {wordnet: number for number, wordnet in enumerate(outputs.wordnet_ids) if wordnet}
    by_name = defaultdict(set)
    for number, (name, wordnet) in enumerate(zip(outputs.names, outputs.wordnet_ids, strict=True)):
        for synonym in name.split(",") if wordnet else (name, short_name(name)):
            by_name[key(synonym)].add(number)
    columns: list[int] = []
    for label in labels:
        found = by_name.get(key(label)) or by_name.get(key(short_name(label))) or set()
        if by_id and (identity := wordnet_id(label)):
            found = {by_id[identity]} if identity in by_id else set()
        if len(found) != 1 or found & set(columns):
            how = "matches none of" if not found else "has no row to itself among"
            return None, f"the class {label!r} {how} the head's named outputs"
        columns += found
    return columns, ""
