"""STUDY.toml: every setting, with its default. A field's annotation is also its check."""

import difflib
import math
import os
import re
import tomllib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields, is_dataclass, replace
from itertools import pairwise
from numbers import Integral, Real
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, Union, get_args, get_origin

from lastlayer.analysis.gates import METHODS
from lastlayer.cache.errors import InputError
from lastlayer.cache.tables import read_text

FORMAT_VERSION = 1
HEADLINE_RATES = (
    *("shifted_accuracy", "test_accuracy", "balanced_accuracy", "automatic_share"),
    *("automatic_error", "shifted_ece", "test_ece_served", "shifted_accepted", "test_accepted"),
    *("outside_accepted", "set_coverage", "small_accepted", "unseen_accepted"),
    *("unlabelled_accepted", "shared_accuracy", "source_gap", "test_ece", "test_ece_raw"),
    *("shifted_automatic_share", "shifted_automatic_error"),
)
# For each plain type, what may be given for it and what to call it.
_TYPES: dict[type, tuple[Any, str]] = {
    str: (str, "text in quotes"),
    Path: (str | os.PathLike, "text in quotes"),
    int: (Integral, "a whole number"),
    float: (Real, "a number"),
    bool: (bool, "true or false"),
    tuple: (list | tuple, "a list in square brackets"),
}
_BACKSLASH_IN_PATH = re.compile(r"""\s*(cache|corrections|labels|augment)\s*=[^#']*"[^"]*\\""")


class _Rule(NamedTuple):
    """`Annotated` takes one of these, or else a tuple of the names that are allowed."""

    words: str
    holds: Callable[[Any], bool]


_ABOVE_ZERO = _Rule("above 0", lambda number: 0 < number < math.inf)
_RISING = _Rule("rising, inside 0 to 1", lambda at: all(a < b for a, b in pairwise((0, *at, 1))))
_Count = Annotated[int, _ABOVE_ZERO]
_Positive = Annotated[float, _ABOVE_ZERO]
_Fraction = Annotated[float, _Rule("a fraction between 0 and 1", lambda number: 0 < number < 1)]
_Rate = Annotated[float, _Rule("a fraction from 0 to 1", lambda number: 0 <= number <= 1)]


def unknown(what: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a name that is not among the `known` ones. It gives the nearest."""
    choices = {choice.casefold(): choice for choice in known}
    last = name.casefold().rpartition(".")[2]
    nearest = [choice for choice in choices if choice.rpartition(".")[2] == last]
    nearest += difflib.get_close_matches(name.casefold(), choices, n=1, cutoff=0)
    hint = f"the nearest is {choices[nearest[0]]!r}" if nearest else "there are none"
    return InputError(f"unknown {what} {name!r}; {hint}")


@dataclass(frozen=True)
class _Table:
    """Converts and checks its fields by their annotations, from a study file and from Python."""

    def __post_init__(self) -> None:
        for one in fields(self):
            value = _converted(getattr(self, one.name), one.type, _PREFIXES[type(self)] + one.name)
            object.__setattr__(self, one.name, value)


def _converted(value: Any, annotation: Any, key: str) -> Any:
    kind, parts = get_origin(annotation) or annotation, get_args(annotation)
    if kind is Annotated:
        return _checked(_converted(value, parts[0], key), parts[1], key)
    if kind is Literal:
        return _checked(value, parts, key)
    if kind in (Union, UnionType) and NoneType in parts:
        return None if value is None else _converted(value, parts[0], key)
    if kind in (Union, UnionType):  # a word, or else a table
        return _converted(value, parts[1] if isinstance(value, Mapping) else parts[0], key)
    if isinstance(value, Mapping) and kind is dict:
        return {
            _converted(str(name), parts[0], key): _converted(item, parts[1], f"{key}.{name}")
            for name, item in value.items()
        }
    if isinstance(value, Mapping) and kind in _PREFIXES:
        if strange := [name for name in value if name not in {one.name for one in fields(kind)}]:
            keys = [_PREFIXES[table] + one.name for table in _PREFIXES for one in fields(table)]
            raise unknown("key", f"{key}.{strange[0]}".lstrip("."), keys)
        return kind(**value)
    accepted, words = _TYPES.get(kind, (kind, "a table of keys and values"))
    if not isinstance(value, accepted) or (isinstance(value, bool) and kind is not bool):
        raise InputError(f"{key} must be {words}, not {value!r}")
    if kind is tuple:
        return tuple(_converted(item, parts[0], key) for item in value)
    return value if kind in _PREFIXES else kind(value)


def _checked(value: Any, allowed: _Rule | tuple[str, ...], key: str) -> Any:
    if isinstance(allowed, _Rule):
        if not allowed.holds(value):
            raise InputError(f"{key} must be {allowed.words}, not {value}")
    elif value not in allowed:
        raise unknown(f"value for {key}", str(value), allowed)
    return value


@dataclass(frozen=True)
class Roles(_Table):
    home: str | None = None
    outside: tuple[str, ...] = ()
    unseen: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    learn_from: tuple[str, ...] = ()


@dataclass(frozen=True)
class Splits(_Table):
    validation: _Fraction | None = None
    test: _Fraction | None = None
    group: str | None = None
    remake: bool = False
    near_copies: bool = True


@dataclass(frozen=True)
class Gate(_Table):
    method: Annotated[str, ("auto", *METHODS)] = "auto"
    accept: _Fraction = 0.98
    max_outside: _Fraction | None = None
    recheck: dict[str, str] = field(default_factory=dict)
    box_bins: Annotated[tuple[float, ...], _RISING] = (0.1, 0.2, 0.35, 0.5, 0.7)


@dataclass(frozen=True)
class Confidence(_Table):
    bins: Annotated[int, _Rule("from 1 to 1000", lambda bins: 1 <= bins <= 1000)] = 15
    coverage: _Fraction = 0.95
    max_error: _Fraction | None = None
    min_confidence: _Rate | None = None
    max_missed: dict[str, _Fraction] = field(default_factory=dict)


@dataclass(frozen=True)
class FewShot(_Table):
    shots: tuple[_Count, ...] = (1, 5, 10, 25)
    seeds: _Count = 3
    shifted_shots: tuple[_Count, ...] = (5, 25)
    shifted_weight: _Positive = 3.0


@dataclass(frozen=True)
class Scale(_Table):
    kind: Literal["auto", "none", "ordered", "circular"] = "auto"
    period: _Positive | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.period is not None and self.kind != "circular":
            raise InputError('scale.period goes with kind = "circular"')


@dataclass(frozen=True)
class Budget(_Table):
    min: _Rate | None = None
    max: _Rate | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.min is None and self.max is None:
            raise InputError("a budget needs a min or a max")


@dataclass(frozen=True)
class Settings(_Table):
    """docs/study.md describes each field under the same name."""

    format: int = FORMAT_VERSION
    cache: Path | None = None
    title: str = ""
    credit: str = ""
    seed: Annotated[int, _Rule(f"from 0 to {2**32 - 1}", lambda seed: 0 <= seed < 2**32)] = 0
    head: Literal["auto", "own", "probe"] = "auto"
    serve_from: Literal["auto", "validation", "shifted"] = "auto"
    class_mix: Annotated[str, ("auto", "equal")] | dict[str, _Positive] = "auto"
    slices: tuple[str, ...] = ()
    augment: tuple[Path, ...] = ()
    aliases: dict[str, str] = field(default_factory=dict)
    budgets: dict[Annotated[str, HEADLINE_RATES], Budget] = field(default_factory=dict)
    roles: Roles = field(default_factory=Roles)
    splits: Splits = field(default_factory=Splits)
    gate: Gate = field(default_factory=Gate)
    confidence: Confidence = field(default_factory=Confidence)
    few_shot: FewShot = field(default_factory=FewShot)
    scale: Scale = field(default_factory=Scale)
    corrections: Path | None = None
    labels: Path | None = None


# What stands before a table's keys in a message.
_PREFIXES: dict[Any, str] = {
    Settings: "",
    **{one.type: f"{one.name}." for one in fields(Settings) if is_dataclass(one.type)},
    Budget: "budgets.NAME.",
}


def read_settings(path: str | Path) -> Settings:
    """Read a STUDY.toml. Paths in it are relative to the file."""
    path = Path(path)
    text = read_text(path)
    try:
        table = _parsed(text)
        if isinstance(version := table.get("format"), int) and version > FORMAT_VERSION:
            raise InputError(f"it has the newer study format {version}: upgrade lastlayer")
        settings: Settings = _converted(table, Settings, "")
    except (tomllib.TOMLDecodeError, InputError) as error:
        raise InputError(f"{path}: {error}") from error

    def located(file: Path) -> Path:
        return path.parent / str(file).replace("\\", "/")

    return replace(
        settings,
        cache=settings.cache and located(settings.cache),
        augment=tuple(map(located, settings.augment)),
        corrections=settings.corrections and located(settings.corrections),
        labels=settings.labels and located(settings.labels),
    )


def _parsed(text: str) -> dict[str, Any]:
    """In double quotes a Windows path is either no TOML or, worse, another path."""
    for number, line in enumerate(text.splitlines(), 1):
        if _BACKSLASH_IN_PATH.match(line.replace("\\\\", "/")):
            raise InputError(
                f"line {number} has backslashes between double quotes, where they are escapes. "
                "Write the path with / or between single quotes"
            )
    return tomllib.loads(text)
