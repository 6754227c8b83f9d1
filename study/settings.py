"""STUDY.toml: every setting, its default and its check."""

import difflib
import math
import os
import re
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, is_dataclass, replace
from itertools import pairwise
from numbers import Integral, Real
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

from lastlayer.analysis.gates import METHODS
from lastlayer.cache.errors import InputError
from lastlayer.cache.tables import read_text

FORMAT_VERSION = 1
HEADLINE_RATES = (
    *("shifted_accuracy", "test_accuracy", "balanced_accuracy", "automatic_share"),
    *("automatic_error", "shifted_ece", "test_ece_served", "shifted_accepted", "test_accepted"),
    *("outside_accepted", "set_coverage", "small_accepted", "unseen_accepted"),
    *("unlabelled_accepted", "shared_accuracy", "source_gap", "test_ece", "test_ece_raw"),
)
_WANTED: dict[Any, str] = {
    str: "text in quotes",
    Path: "text in quotes",
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    tuple: "a list in square brackets",
}
_BACKSLASH_IN_PATH = re.compile(r"""\s*(cache|corrections|augment)\s*=[^#']*"[^"]*\\""")
_ACCEPTED: dict[Any, Any] = {
    Path: (str, os.PathLike),
    int: Integral,
    float: Real,
    tuple: (list, tuple),
}


def unknown(what: str, name: str, known: Iterable[str]) -> InputError:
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
        name = _TABLE_NAMES[type(self)]
        for one in fields(self):
            key = f"{name}.{one.name}".lstrip(".")
            object.__setattr__(self, one.name, _converted(getattr(self, one.name), one.type, key))
        self._check()

    def _check(self) -> None:
        """Raise for values of the right type that make no sense."""


def _converted(value: Any, wanted: Any, key: str) -> Any:
    kind, parts = get_origin(wanted) or wanted, get_args(wanted)
    if kind in (Union, UnionType):
        if value is None and NoneType in parts:
            return None
        return _converted(value, parts[isinstance(value, Mapping) and NoneType not in parts], key)
    if kind is Literal:
        if value not in parts:
            raise unknown(f"value for {key}", str(value), parts)
        return value
    if isinstance(value, Mapping) and kind is dict:
        return {str(k): _converted(v, parts[1], f"{key}.{k}") for k, v in value.items()}
    if isinstance(value, Mapping) and kind in _TABLE_NAMES:
        if strange := [name for name in value if name not in {one.name for one in fields(kind)}]:
            keys = [f"{n}.{one.name}" for table, n in _TABLE_NAMES.items() for one in fields(table)]
            raise unknown("key", f"{key}.{strange[0]}".lstrip("."), [k.lstrip(".") for k in keys])
        return kind(**value)
    if not isinstance(value, _ACCEPTED.get(kind, kind)) or isinstance(value, bool) != (
        kind is bool
    ):
        what = _WANTED.get(kind, "a table of keys and values")
        raise InputError(f"{key} must be {what}, not {value!r}")
    if kind is tuple:
        return tuple(_converted(item, parts[0], key) for item in value)
    return value if kind in _TABLE_NAMES else kind(value)


def _check_fractions(**values: float | None) -> None:
    for name, value in values.items():
        if value is not None and not 0 < value < 1:
            raise InputError(f"{name} must be a fraction between 0 and 1, not {value}")


@dataclass(frozen=True)
class Roles(_Table):
    home: str | None = None
    outside: tuple[str, ...] = ()
    unseen: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    learn_from: tuple[str, ...] = ()


@dataclass(frozen=True)
class Splits(_Table):
    validation: float | None = None
    test: float | None = None
    group: str | None = None
    remake: bool = False
    near_copies: bool = True

    def _check(self) -> None:
        _check_fractions(validation=self.validation, test=self.test)


@dataclass(frozen=True)
class Gate(_Table):
    method: str = "auto"
    accept: float = 0.98
    max_outside: float | None = None
    recheck: dict[str, str] = field(default_factory=dict)
    box_bins: tuple[float, ...] = (0.1, 0.2, 0.35, 0.5, 0.7)

    def _check(self) -> None:
        _check_fractions(accept=self.accept, max_outside=self.max_outside)
        if self.method != "auto" and self.method not in METHODS:
            raise unknown("gate method", self.method, ["auto", *METHODS])
        if not all(low < high for low, high in pairwise((0, *self.box_bins, 1))):
            raise InputError(f"box_bins must rise between 0 and 1, not {list(self.box_bins)}")


@dataclass(frozen=True)
class Confidence(_Table):
    bins: int = 15
    coverage: float = 0.95
    max_error: float | None = None
    max_missed: dict[str, float] = field(default_factory=dict)

    def _check(self) -> None:
        _check_fractions(coverage=self.coverage, max_error=self.max_error)
        _check_fractions(**{f"max_missed.{name}": one for name, one in self.max_missed.items()})
        if not 1 <= self.bins <= 1000:
            raise InputError(f"bins must be from 1 to 1000, not {self.bins}")


@dataclass(frozen=True)
class FewShot(_Table):
    shots: tuple[int, ...] = (1, 5, 10, 25)
    seeds: int = 3
    shifted_shots: tuple[int, ...] = (5, 25)
    shifted_weight: float = 3.0

    def _check(self) -> None:
        if not all(
            v > 0 for v in (*self.shots, *self.shifted_shots, self.seeds, self.shifted_weight)
        ):
            raise InputError("shots, shifted_shots, seeds and shifted_weight must be above 0")


@dataclass(frozen=True)
class Scale(_Table):
    kind: Literal["auto", "none", "ordered", "circular"] = "auto"
    period: float | None = None

    def _check(self) -> None:
        if self.period is not None and (self.kind != "circular" or not self.period > 0):
            raise InputError('a period must be above 0 and go with kind = "circular"')


@dataclass(frozen=True)
class Budget(_Table):
    min: float | None = None
    max: float | None = None

    def _check(self) -> None:
        limits = [limit for limit in (self.min, self.max) if limit is not None]
        if not limits or not all(0 <= limit <= 1 for limit in limits):
            raise InputError("a budget needs a min or a max, as a fraction from 0 to 1")


@dataclass(frozen=True)
class Settings(_Table):
    """docs/study.md describes each field under the same name."""

    format: int = FORMAT_VERSION
    cache: Path | None = None
    title: str = ""
    credit: str = ""
    seed: int = 0
    head: Literal["auto", "own", "probe"] = "auto"
    serve_from: Literal["auto", "validation", "shifted"] = "auto"
    class_mix: str | dict[str, float] = "auto"
    slices: tuple[str, ...] = ()
    augment: tuple[Path, ...] = ()
    aliases: dict[str, str] = field(default_factory=dict)
    budgets: dict[str, Budget] = field(default_factory=dict)
    roles: Roles = field(default_factory=Roles)
    splits: Splits = field(default_factory=Splits)
    gate: Gate = field(default_factory=Gate)
    confidence: Confidence = field(default_factory=Confidence)
    few_shot: FewShot = field(default_factory=FewShot)
    scale: Scale = field(default_factory=Scale)
    corrections: Path | None = None

    def _check(self) -> None:
        if not 0 <= self.seed < 2**32:
            raise InputError(f"seed must be from 0 to {2**32 - 1}, not {self.seed}")
        if isinstance(self.class_mix, str) and self.class_mix not in ("auto", "equal"):
            raise unknown("class_mix", self.class_mix, ["auto", "equal"])
        if isinstance(self.class_mix, dict) and not all(
            0 < v < math.inf for v in self.class_mix.values()
        ):
            raise InputError("every share in class_mix must be above 0")
        for name in self.budgets:
            if name not in HEADLINE_RATES:
                raise unknown("budget", name, HEADLINE_RATES)


_TABLE_NAMES: dict[Any, str] = {
    Settings: "",
    **{one.type: one.name for one in fields(Settings) if is_dataclass(one.type)},
    Budget: "budgets.NAME",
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
