"""What labels mean: which spellings are one class, which nearly are, and which are no class."""

import difflib
import functools
import json
import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

from lastlayer.cache import Outputs
from lastlayer.cache.errors import InputError
from lastlayer.cache.headers import without_point_zero

_WORDNET = re.compile(r"(n\d{8})(?:[-_ ](.+))?")
_NUMBER = re.compile(r"[-+]?\d+(\.\d+)?")
_INVISIBLE = re.compile("[\u00ad\u200b\u200e\u200f\u2060\ufeff]")
# Not `NA`, `none` or `unknown`, which are classes in well-known data sets.
_NO_LABEL = re.compile(
    r"[\W_]*((no|without|missing) ?labels?|(un|not|non) ?(label+ed|annotated|sorted|assigned)"
    r"|unlabel|un(classified|categori[sz]ed)|to ?(do|label|be label+ed)|tbd|n/a|nan|null)"
    r"( (data|images|photos))?[\W_]*|<na>|#(ref!|value!|name\?|div/0!)|\\n"
)
_LIST_SIGNS, _JOINING_SIGNS, _WORD_GAPS = r"[;|]", r"[,+&/]|[ _]and[ _]", (" ", "_")
_MIN_SIMILARITY = 0.85
_TOO_OFTEN_FOR_A_SLIP = 5
_MISSPELLING_RARITY = 5  # a class is at least this many times as common as a misspelling of it


def as_displayed(label: str) -> str:
    """One spelling for labels that look alike: composed accents, plain spaces, nothing hidden."""
    return " ".join(_INVISIBLE.sub("", unicodedata.normalize("NFC", label)).split())


@functools.lru_cache(maxsize=2**14)
def key(name: str) -> str:
    """Case, Unicode form, the choice of separator and a final `.0` do not distinguish classes."""
    folded = without_point_zero(unicodedata.normalize("NFKC", as_displayed(name)).casefold())
    return re.sub(r"(?<=\w)[-_:\s]+(?=\w)", " ", folded)


def with_padded_numbers(text: str) -> str:
    """Sorted by this, `class 2` comes before `class 10`."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), text)


def in_natural_order(labels: Iterable[str]) -> list[str]:
    """Numbers by value, then names."""

    def place(label: str) -> tuple[float, str, str]:
        value = float(label) if _NUMBER.fullmatch(label) else math.inf
        return value, with_padded_numbers(key(label)), label

    return sorted(labels, key=place)


def is_placeholder(label: str) -> bool:
    """Whether these words say "no label", whatever the other labels are."""
    return bool(_NO_LABEL.fullmatch(key(label)))


def placeholders(labels: Collection[str]) -> list[str]:
    """Those of the labels that say "no label": `Unlabeled`, `#N/A`, or `-1` among `0 1 2`."""
    words = {label for label in labels if is_placeholder(label)}
    rest = set(labels) - words - {""}
    # A sign or a negative number is a class where other classes are like it.
    signs = {label for label in rest if not re.search(r"\w", label)}
    negative = {label for label in rest if re.match(r"-\d", label)}
    for kind in (signs, negative):
        if re.fullmatch(r"[-?]+|-1|-99+", " ".join(set(map(key, kind)))):
            words |= kind
    # In `-1` against `1`, or `label` against `no_label`, both are classes.
    others = {key(label) for label in labels if label not in words}
    return [] if others in ({"0"}, {"1"}, {"+1"}, {"label"}) else sorted(words)


def combinations(counts: Mapping[str, int]) -> list[str]:
    """Labels that list several others, such as `rust scab` beside `rust` and `scab`.

    counts: the number of photos of each label.
    """
    photos = {key(label.strip("[]()'\"")): count for label, count in counts.items()}
    for separator in (_LIST_SIGNS, _JOINING_SIGNS, *_WORD_GAPS):
        parts = {label: _parts(label, separator) for label in counts}
        several = {label: own for label, own in parts.items() if len(own) > 1}
        vocabulary = set().union(*parts.values())
        if len(counts) > 2 * len(vocabulary) and len(set(map(len, parts.values()))) > 2:
            return sorted(several)  # many combinations of few words, even if none is used alone
        enough = any if separator == _LIST_SIGNS else all
        found = [label for label, own in several.items() if enough(one in photos for one in own)]
        if separator in _WORD_GAPS and len(found) < len(counts) / 10:
            # Among many classes, `ski mask` beside `ski` and `mask` is a class unless it is rare.
            found = [
                label
                for label in found
                if all(2 * counts[label] < photos[part] for part in several[label])
            ]
        if found:
            return sorted(found)
    return []


def _parts(label: str, separator: str) -> set[str]:
    return {key(part.strip(" []()'\"")) for part in re.split(separator, label)} - {""}


def misspellings(counts: Mapping[str, int]) -> dict[str, str]:
    """Each rare label that is a plural of a common one or one keystroke from it, and that one.

    counts: the number of photos of each label.
    """
    # Two words that are one keystroke apart are equal once each has lost at most one letter.
    by_remainder = defaultdict(set)
    for label in counts:
        text = key(label).replace(" ", "")
        remainders = {text[:place] + text[place + 1 :] for place in range(1, len(text))}
        for remainder in {text, re.sub("es$", "", re.sub("ies$", "y", text)), *remainders}:
            by_remainder[remainder].add(label)
    found = {}
    for alike in by_remainder.values():
        common = max(sorted(alike), key=counts.__getitem__)
        for label in alike:
            is_rare = counts[label] * _MISSPELLING_RARITY <= counts[common]
            # Nobody hits the same wrong key that often: `skirt` is no slip for `shirt`.
            is_a_word = len(label) == len(common) and counts[label] >= _TOO_OFTEN_FOR_A_SLIP
            if is_rare and not is_a_word and _could_be_a_typo(key(label), key(common)):
                found[label] = common
    return dict(sorted(found.items()))


def _could_be_a_typo(a: str, b: str) -> bool:
    """Short words differ by a letter all the time: `cat` and `car`, but not `cat` and `cta`."""
    if a == b or _in_one_series(a, b) or min(len(a), len(b)) < 3:
        return False
    return len(a) != len(b) or len(a) > 4 or sorted(a) == sorted(b)


def _in_one_series(a: str, b: str) -> bool:
    """`class 10` and `class 11`, `grade a` and `grade b`, `stage ii` and `stage iii`."""
    numbers = [[int(digits) for digits in re.findall(r"\d+", text)] for text in (a, b)]
    differing = set(a.split()) ^ set(b.split())
    lettered = len(differing) == 2 and all(re.fullmatch(r"\D|[ivx]+", word) for word in differing)
    return lettered or numbers[0] != numbers[1]


def wordnet_id(label: str) -> str | None:
    return found[1] if (found := _WORDNET.fullmatch(label)) else None


def short_name(label: str) -> str:
    """`n02085620-Chihuahua` is called `Chihuahua`."""
    return (found[2] or label) if (found := _WORDNET.fullmatch(label)) else label


class ClassIndex:
    """Finds a class by its label, its WordNet id, or a short name that no other class has.

    former_names: for a name that a class once had, the one that it has now.
    """

    def __init__(
        self, labels: Sequence[str], former_names: Mapping[str, str] | None = None
    ) -> None:
        uses = Counter(key(short_name(label)) for label in labels)
        self.names = [short_name(one) if uses[key(short_name(one))] == 1 else one for one in labels]
        self._numbers = {key(name): number for number, name in enumerate(self.names)}
        self._numbers |= {key(label): number for number, label in enumerate(labels)}
        self._ids = {wordnet_id(label): n for n, label in enumerate(labels) if wordnet_id(label)}
        for former, name in (former_names or {}).items():
            if (number := self.find(name)) is not None:
                self._numbers.setdefault(key(former), number)

    def find(self, label: str) -> int | None:
        if self._ids and wordnet_id(label):
            return self._ids.get(wordnet_id(label))
        return self._numbers.get(key(label), self._numbers.get(key(short_name(label))))

    def find_number(self, label: str) -> int | None:
        """The only class with this numeric value: a spreadsheet saves `01` as `1`."""
        if not _NUMBER.fullmatch(label := label.replace(",", ".")):
            return None
        numeric = {n: name for n, name in enumerate(self.names) if _NUMBER.fullmatch(name)}
        equal = [n for n, name in numeric.items() if float(name) == float(label)]
        return equal[0] if len(equal) == 1 else None

    def nearly(self, label: str) -> str | None:
        """A class that `label` may be a misspelling or a longer or shorter form of."""
        if self._ids and wordnet_id(label):
            return None
        text = key(short_name(label))
        words, similarity = set(text.split()), {}
        for name in self.names:
            other = key(name)
            matcher = difflib.SequenceMatcher(None, text, other)
            if not _in_one_series(text, other) and (
                words <= set(other.split())
                or words >= set(other.split())
                or re.sub(r"\b0+(?=\d)", "", text) == re.sub(r"\b0+(?=\d)", "", other)
                or (matcher.quick_ratio() >= _MIN_SIMILARITY and matcher.ratio() >= _MIN_SIMILARITY)
            ):
                similarity[name] = matcher.ratio()
        return max(similarity, key=similarity.__getitem__, default=None)


def check_minus_one(no_label: Collection[str], classes: Collection[str]) -> None:
    if "-1" in map(key, no_label) and set(map(key, classes)) == {"0", "1"}:
        raise InputError(
            "among the labels -1, 0 and 1, -1 could be a class or mean no label. If it is a "
            f"class, add to a STUDY.toml that names the cache:\n{alias_lines({'-1': '-1'})}\n"
            f"If it means no label, add:\n{alias_lines({'-1': ''})}"
        )


def check_one_label_each(
    counts: Mapping[str, int], confirmed: Collection[str], source: str
) -> None:
    """The `confirmed` labels are known to be classes, however they look."""
    if several := [label for label in combinations(counts) if label not in confirmed]:
        raise InputError(
            f"labels in {source} such as {several[0]!r} look like several labels for one photo, "
            "and lastlayer gives each photo one class. Make one yes-or-no study for each label, or "
            "leave those photos out by adding to a STUDY.toml that names the cache:\n  [roles]\n"
            f"  ignore = {as_toml(several)}\n"
            f"To make each combination a class, add:\n{alias_lines({n: n for n in several})}"
        )


def check_spelling(counts: Mapping[str, int], confirmed: Collection[str], source: str) -> None:
    typos = {rare: meant for rare, meant in misspellings(counts).items() if rare not in confirmed}
    if typos:
        rare, meant = next(iter(typos.items()))
        raise InputError(
            f"{source} has {counts[rare]:,} of {rare!r} and {counts[meant]:,} of {meant!r}, which "
            "may be one class spelt two ways. If so, add to a STUDY.toml that names the cache:\n"
            f"{alias_lines(typos)}\nIf they differ, add:\n{alias_lines({n: n for n in typos})}"
        )


def as_toml(value: str | list[str]) -> str:
    return json.dumps(value, ensure_ascii=False)


def alias_lines(aliases: Mapping[str, str]) -> str:
    lines = (f"  {as_toml(label)} = {as_toml(meant)}" for label, meant in aliases.items())
    return "\n".join(["  [aliases]", *lines])


def match_outputs(labels: Sequence[str], outputs: Outputs | None) -> tuple[list[int], str]:
    """The backbone's output for each class, or -1; and why the first such class has none."""
    if outputs is None:
        return [-1] * len(labels), "the cache has no head of its own"
    by_id = {wordnet: number for number, wordnet in enumerate(outputs.wordnet_ids) if wordnet}
    by_name = defaultdict(set)
    for number, (name, wordnet) in enumerate(zip(outputs.names, outputs.wordnet_ids, strict=True)):
        for synonym in name.split(",") if wordnet else (name, short_name(name)):
            by_name[key(synonym)].add(number)
    columns, why_not = list[int](), ""
    for label in labels:
        unnumbered = re.sub(r"^\d+\W+", "", label)  # a class list loses the 0 of `0 apple`
        spellings = map(key, (label, short_name(label), unnumbered))
        found = next((by_name[one] for one in spellings if one in by_name), set())
        if by_id and (identity := wordnet_id(label)):
            found = {by_id[identity]} if identity in by_id else set()
        if len(found) != 1 or found & set(columns):
            how = "matches none of" if not found else "has no row to itself among"
            why_not = why_not or f"the class {label!r} {how} the head's named outputs"
            found = {-1}
        columns += found
    return columns, why_not
