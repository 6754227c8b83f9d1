"""A training run's checkpoint: its tensors under dotted names, and what it says of its training."""

import argparse
import json
import pickle
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import timm
import torch

from lastlayer.cache.errors import InputError

from ..options import Say
from ..trained_with import TrainedWith, checked
from . import quietly

_TIMM_ARGUMENTS = {
    **{name: name for name in ("mean", "std", "crop_pct")},
    **{"gp": "pool", "img_size": "size", "interpolation": "filter"},
}
# These chose the weights that training started from, and would make timm open other files.
_INITIAL_WEIGHTS = ("pretrained", "checkpoint_path", "cache_dir")
_IS_AVERAGE = re.compile(r"(?<![a-z])ema(?![a-z])", re.IGNORECASE)


@dataclass(frozen=True)
class Checkpoint:
    """`model` is the timm name that it records, if any."""

    path: Path
    tensors: dict[str, torch.Tensor]
    model: str
    trained_with: TrainedWith

    def weights_for(
        self, keys: Collection[str], asked: str | None, say: Say
    ) -> dict[str, torch.Tensor]:
        """The copy to run of a model with these `keys`. `asked` is the start of its prefix."""
        copies, name = self._prefixes_of(keys), self.path.name
        wanted = [one for one in copies if asked is None or one.startswith(f"{asked.rstrip('.')}.")]
        listed = ", ".join(one.rstrip(".") for one in copies)
        if copies and not wanted:
            raise InputError(f"{self.path} has no weights under {asked!r}, only under {listed}")
        prefix = wanted[0] if wanted else ""
        if len(copies) > 1:
            say(
                f"{name} holds weights under {listed}: using {prefix.rstrip('.')}. "
                "--trained-with weights=NAME chooses"
            )
        matrices = [k for k, v in self.tensors.items() if v.ndim == 2 and k.endswith(".weight")]
        if copies and (apart := [key for key in matrices if not key.startswith(tuple(copies))]):
            say(
                f"{name} also holds {', '.join(apart[:3])}, outside the model and not used. "
                "To run a head of your own, save the whole model as ONNX"
            )
        return {k.removeprefix(prefix): v for k, v in self.tensors.items() if k.startswith(prefix)}

    def _prefixes_of(self, keys: Collection[str]) -> list[str]:
        """The prefixes under which most of a model's `keys` are found, any moving average first."""
        first = next(iter(keys))
        prefixes = [k.removesuffix(first) for k in self.tensors if f".{k}".endswith(f".{first}")]
        held = {prefix: sum(prefix + key in self.tensors for key in keys) for prefix in prefixes}
        fullest = [prefix for prefix in held if held[prefix] == max(held.values())]
        return sorted(fullest, key=lambda prefix: not _IS_AVERAGE.search(prefix))


def read_checkpoint(path: Path) -> Checkpoint:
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
    given = saved.get("args") if isinstance(saved, Mapping) and "arch" in saved else None
    arguments = vars(given) if isinstance(given, argparse.Namespace) else {}
    model = re.sub(r"^(hf[-_]hub:)?timm/", "", str(arguments.get("model")))
    model = model if timm.is_model(model) else ""
    return Checkpoint(path, dict(_tensors(saved)), model, _trained_with(arguments))


def _load_weights_only(path: Path) -> object:
    plain_data: list[Any] = [argparse.Namespace]  # which timm saves
    with path.open("rb") as file, quietly(), torch.serialization.safe_globals(plain_data):
        return torch.load(file, map_location="cpu", weights_only=True)


def _tensors(saved: object, prefix: str = "") -> Iterator[tuple[str, torch.Tensor]]:
    for key, value in saved.items() if isinstance(saved, Mapping) else ():
        if isinstance(value, torch.Tensor):
            yield f"{prefix}{key}", value
        else:
            yield from _tensors(value, f"{prefix}{key}.")


def _trained_with(given: dict[str, Any]) -> TrainedWith:
    """From the arguments that timm's train.py saves beside the weights."""
    found = {ours: given[theirs] for theirs, ours in _TIMM_ARGUMENTS.items() if given.get(theirs)}
    found = checked(found | ({"size": given["input_size"][1:]} if given.get("input_size") else {}))
    keywords = {"bn_eps": given.get("bn_eps"), **(given.get("model_kwargs") or {})}
    keywords = {
        name: value
        for name, value in keywords.items()
        if value is not None and not name.startswith(_INITIAL_WEIGHTS)
    }
    if keywords:  # as they will come back from the cache, where a tuple is a list
        found["model_kwargs"] = json.loads(json.dumps(keywords, default=str))
    return found
