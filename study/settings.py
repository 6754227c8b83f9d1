"""STUDY.toml: every setting, its default and its check."""

import difflib
import json
import math
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass, field, fields, is_dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal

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
_WANTED = {
    "string_type": "text in quotes",
    "path_type": "text in quotes",
    "int_type": "a whole number",
    "float_type": "a number",
    "bool_type": "true or false",
    "tuple_type": "a list in square brackets",
}


def unknown(what: str, name: str, known: Iterable[str]) -> InputError:
    choices = {choice.casefold(): choice for choice in known}
    last = name.casefold().rpartition(".")[2]
    nearest = [choice for choice in choices if choice.rpartition(".")[2] == last]
    nearest += difflib.get_close_matches(name.casefold(), choices, n=1, cutoff=0)
    hint = f"the nearest is {choices[nearest[0]]!r}" if nearest else "there are none"
    return InputError(f"unknown {what} {name!r}; {hint}")


def _check_fractions(**values: float | None) -> None:
    for name, value in values.items():
        if value is not None and not 0 < value < 1:
            raise InputError(f"{name} must be a fraction between 0 and 1, not {value}")


@dataclass(frozen=True)
class Roles:
    home: str | None = None
    outside: tuple[str, ...] = ()
    unseen: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()


@dataclass(frozen=True)
class Splits:
    validation: float | None = None
    test: float | None = None
    group: str | None = None
    remake: bool = False
    near_copies: bool = True

    def __post_init__(self) -> None:
        _check_fractions(validation=self.validation, test=self.test)


@dataclass(frozen=True)
class Gate:
    method: str = "auto"
    accept: float = 0.98
    max_outside: float | None = None
    recheck: dict[str, str] = field(default_factory=dict)
    box_bins: tuple[float, ...] = (0.1, 0.2, 0.35, 0.5, 0.7)

    def __post_init__(self) -> None:
        _check_fractions(accept=self.accept, max_outside=self.max_outside)
        if self.method != "auto" and self.method not in METHODS:
            raise unknown("gate method", self.method, ["auto", *METHODS])
        if not all(low < high for low, high in pairwise((0, *self.box_bins, 1))):
            raise InputError(f"box_bins must rise between 0 and 1, not {list(self.box_bins)}")


@dataclass(frozen=True)
class Confidence:
    bins: int = 15
    coverage: float = 0.95
    max_error: float | None = None

    def __post_init__(self) -> None:
        _check_fractions(coverage=self.coverage, max_error=self.max_error)
        if not 1 <= self.bins <= 1000:
            raise InputError(f"bins must be from 1 to 1000, not {self.bins}")


@dataclass(frozen=True)
class FewShot:
    shots: tuple[int, ...] = (1, 5, 10, 25)
    seeds: int = 3
    shifted_shots: tuple[int, ...] = (5, 25)
    shifted_weight: float = 3.0

    def __post_init__(self) -> None:
        if not all(
            v > 0 for v in (*self.shots, *self.shifted_shots, self.seeds, self.shifted_weight)
        ):
            raise InputError("shots, shifted_shots, seeds and shifted_weight must be above 0")


@dataclass(frozen=True)
class Scale:
    kind: Literal["auto", "none", "ordered", "circular"] = "auto"
    period: float | None = None

    def __post_init__(self) -> None:
        if self.period is not None and (self.kind != "circular" or not self.period > 0):
            raise InputError('a period must be above 0 and go with kind = "circular"')


@dataclass(frozen=True)
class Budget:
    min: float | None = None
    max: float | None = None

    def __post_init__(self) -> None:
        limits = [limit for limit in (self.min, self.max) if limit is not None]
        if not limits or not all(0 <= limit <= 1 for limit in limits):
            raise InputError("a budget needs a min or a max, as a fraction from 0 to 1")


@dataclass(frozen=True)
class Settings:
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
    roles: Roles = Roles()
    splits: Splits = Splits()
    gate: Gate = field(default_factory=Gate)
    confidence: Confidence = Confidence()
    few_shot: FewShot = FewShot()
    scale: Scale = Scale()
    corrections: Path | None = None

    def __post_init__(self) -> None:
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


def read_settings(path: str | Path) -> Settings:
    """Read a STUDY.toml. Paths in it are relative to the file."""
    from pydantic import TypeAdapter, ValidationError  # slow to import

    path = Path(path)
    try:
        table = tomllib.loads(read_text(path))
        if isinstance(version := table.get("format"), int) and version > FORMAT_VERSION:
            raise InputError(f"{path} has the newer study format {version}: upgrade lastlayer")
        # Strict JSON mode takes lists for tuples and text for paths, but never "0.9" for a number.
        as_json = json.dumps(table, default=str)
        settings = TypeAdapter(Settings).validate_json(as_json, strict=True, extra="forbid")
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path}: {error}") from error
    except ValidationError as error:
        raise InputError(
            f"{path}: {_fault(max(error.errors(), key=lambda one: len(one['loc'])))}"
        ) from error

    def located(file: Path) -> Path:
        return path.parent / str(file).replace("\\", "/")

    return replace(
        settings,
        cache=settings.cache and located(settings.cache),
        augment=tuple(map(located, settings.augment)),
        corrections=settings.corrections and located(settings.corrections),
    )


def _fault(error: Any) -> object:
    # Between a union's key and its items pydantic names the member that it tried.
    parts = [str(part) for part in error["loc"] if part not in ("str", "dict[str,float]")]
    key, kind, given = ".".join(parts), error["type"], error["input"]
    if kind == "value_error":
        return error["ctx"]["error"]
    if kind == "literal_error":
        return unknown(f"value for {key}", str(given), error["ctx"]["expected"].split("'")[1::2])
    if kind == "unexpected_keyword_argument":
        tables = {name: one for name, one in vars(Settings()).items() if is_dataclass(one)}
        tables["budgets.NAME"] = Budget
        inner = [f"{name}.{part.name}" for name, one in tables.items() for part in fields(one)]
        return unknown("key", key, [*vars(Settings()), *inner])
    return f"{key} must be {_WANTED.get(kind, 'a table of keys and values')}, not {given!r}"
