"""A training run's checkpoint: its tensors under dotted names, and what it says of its training."""

import argparse
import pickle
import re
import warnings
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from lastlayer.cache.errors import InputError
from lastlayer.extract.trained_with import TrainedWith, checked

_TIMM_ARGUMENTS = {
    **{name: name for name in ("mean", "std", "crop_pct")},
    **{"gp": "pool", "img_size": "size", "interpolation": "filter"},
}
_IS_AVERAGE = re.compile(r"(?<![a-z])ema(?![a-z])", re.IGNORECASE)


@dataclass(frozen=True)
class Checkpoint:
    tensors: dict[str, torch.Tensor]
    trained_with: TrainedWith

    def copies_of(self, keys: Collection[str]) -> list[str]:
        """The prefixes under which most of a model's `keys` are found, any moving average first."""
        first = next(iter(keys))
        prefixes = [key.removesuffix(first) for key in self.tensors if _ends_with(key, first)]
        held = {prefix: sum(prefix + key in self.tensors for key in keys) for prefix in prefixes}
        fullest = [prefix for prefix in held if held[prefix] == max(held.values())]
        return sorted(fullest, key=lambda prefix: not _IS_AVERAGE.search(prefix))

    def under(self, prefix: str) -> dict[str, torch.Tensor]:
        return {k.removeprefix(prefix): v for k, v in self.tensors.items() if k.startswith(prefix)}


def _ends_with(key: str, name: str) -> bool:
    return f".{key}".endswith(f".{name}")


def read_checkpoint(path: Path) -> Checkpoint:
    if not path.is_file():
        raise InputError(f"the checkpoint {path} does not exist; name it with --checkpoint")
    with path.open("rb") as file:
        is_safetensors = file.read(9)[8:] == b"{"  # its header, after eight bytes of length
    try:
        saved = safetensors.torch.load_file(path) if is_safetensors else _load_weights_only(path)
    except Exception as error:  # a damaged pickle raises any type
        named = re.search(r"GLOBAL (\S+)", str(error))
        cause = "is damaged, or is not a state dict"
        if named and isinstance(error, pickle.UnpicklingError):
            cause = f"holds a {named[1]}, and loading that could run code"
        raise InputError(
            f"{path} {cause}. Save the weights alone, with "
            "safetensors.torch.save_file(model.state_dict(), 'model.safetensors')"
        ) from error
    return Checkpoint(dict(_tensors(saved)), _trained_with(saved))


def _load_weights_only(path: Path) -> object:
    with (
        path.open("rb") as file,
        warnings.catch_warnings(action="ignore"),
        torch.serialization.safe_globals([argparse.Namespace]),  # plain data, which timm saves
    ):
        return torch.load(file, map_location="cpu", weights_only=True)


def _tensors(saved: object, prefix: str = "") -> Iterator[tuple[str, torch.Tensor]]:
    for key, value in saved.items() if isinstance(saved, Mapping) else ():
        if isinstance(value, torch.Tensor):
            yield f"{prefix}{key}", value
        else:
            yield from _tensors(value, f"{prefix}{key}.")


def _trained_with(saved: Any) -> TrainedWith:
    """From the arguments that timm's train.py saves beside the weights."""
    arguments = saved.get("args") if isinstance(saved, Mapping) and "arch" in saved else None
    given = vars(arguments) if isinstance(arguments, argparse.Namespace) else {}
    found = {ours: given[theirs] for theirs, ours in _TIMM_ARGUMENTS.items() if given.get(theirs)}
    return checked(found | ({"size": given["input_size"][1:]} if given.get("input_size") else {}))
