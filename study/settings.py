"""STUDY.toml: every setting, its default and its check."""

import tomllib
import types
from dataclasses import dataclass, field, is_dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from lastlayer.analysis.gates import METHODS
from lastlayer.cache.errors import InputError
from lastlayer.cache.tables import read_text

from .names import unknown

FORMAT_VERSION = 1
# What a budget can name, in the order printed: what is served comes first.
HEADLINE_RATES = {
    "shifted_accuracy": "Accuracy on shifted photos",
    "test_accuracy": "Accuracy on the home test",
    "shifted_ece": "ECE on shifted photos, as served",
    "test_ece_served": "ECE on the home test, as served",
    "shifted_accepted": "Shifted photos accepted",
    "test_accepted": "Home test photos accepted",
    "outside_accepted": "Outside photos accepted",
    "small_accepted": "Small subjects accepted",
    "unseen_accepted": "Unseen classes accepted",
    "unlabelled_accepted": "Unlabelled photos accepted",
    "shared_accuracy": "Home accuracy on the shifted classes",
    "source_gap": "Source gap",
    "test_ece": "Home ECE, validation temperature",
    "test_ece_raw": "Home ECE, unscaled",
}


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
    validation: float = 0.15
    test: float = 0.2
    group: str | None = None
    remake: bool = False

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

    def __post_init__(self) -> None:
        _check_fractions(coverage=self.coverage)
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

    def __post_init__(self) -> None:
        if not 0 <= self.seed < 2**32:
            raise InputError(f"seed must be from 0 to {2**32 - 1}, not {self.seed}")
        for name in self.budgets:
            if name not in HEADLINE_RATES:
                raise unknown("budget", name, HEADLINE_RATES)


def read_settings(path: str | Path) -> Settings:
    """Read a STUDY.toml. Paths in it are relative to the file."""
    path = Path(path)
    text = read_text(path)
    try:
        table = tomllib.loads(text)
        if isinstance(version := table.get("format"), int) and version > FORMAT_VERSION:
            raise InputError(f"it has the newer study format {version}: upgrade lastlayer")
        settings: Settings = _convert(table, Settings, "")
    except ValueError as error:
        raise InputError(f"{path}: {error}") from error
    return replace(
        settings,
        cache=settings.cache and path.parent / settings.cache,
        augment=tuple(path.parent / view for view in settings.augment),
    )


_IN_WORDS = {str: "text in quotes", int: "a whole number", float: "a number", bool: "true or false"}


def _convert(value: Any, wanted: Any, key: str) -> Any:
    """A TOML value as the annotated type `wanted`."""
    origin, arguments = get_origin(wanted), get_args(wanted)
    if origin in (Union, types.UnionType):
        return _convert(value, arguments[0], key)
    if origin is Literal:
        if value not in arguments:
            raise unknown(f"value for {key}", str(value), arguments)
        return value
    if origin is tuple:
        if not isinstance(value, list):
            raise InputError(f"{key} must be a list in square brackets, not {value!r}")
        return tuple(_convert(item, arguments[0], key) for item in value)
    if origin is dict or is_dataclass(wanted):
        return _convert_table(value, wanted, key)
    if wanted is Path:
        return Path(_convert(value, str, key).replace("\\", "/"))
    if type(value) is not wanted and (wanted, type(value)) != (float, int):
        raise InputError(f"{key} must be {_IN_WORDS[wanted]}, not {value!r}")
    return wanted(value)


def _convert_table(value: Any, wanted: Any, key: str) -> Any:
    if not isinstance(value, dict):
        raise InputError(f"{key} must be a table of keys and values, not {value!r}")
    prefix = f"{key}." if key else ""
    if get_origin(wanted) is dict:
        return {k: _convert(item, get_args(wanted)[1], prefix + k) for k, item in value.items()}
    hints = get_type_hints(wanted)
    for name in value.keys() - hints.keys():
        raise unknown("key", prefix + name, _every_key())
    return wanted(**{k: _convert(item, hints[k], prefix + k) for k, item in value.items()})


def _every_key() -> list[str]:
    keys = ["budgets.NAME.min", "budgets.NAME.max"]
    for name, hint in get_type_hints(Settings).items():
        keys += [
            name,
            *(f"{name}.{k}" for k in (get_type_hints(hint) if is_dataclass(hint) else ())),
        ]
    return keys
