"""One family of models a file, each with a `load` that returns a `Backbone`."""

from collections.abc import Sequence
from fnmatch import fnmatch
from importlib import import_module
from pathlib import Path
from typing import Protocol, cast

import numpy as np
import onnx
from numpy.typing import NDArray

from lastlayer.cache import Cache, Outputs, Recipe
from lastlayer.cache.errors import InputError
from lastlayer.extract.pixel_rules import with_recorded_rules
from lastlayer.extract.views import View
from lastlayer.serve_min.pixels import Preprocessing

FAMILIES = {"*": "timm_models"}  # the first pattern that fits --model wins


class Backbone(Protocol):
    name: str  # without any folder, since it is published
    checkpoint: Path | None  # where the user's own weights are
    spec: Preprocessing
    view: View
    width: int
    outputs: Outputs | None
    weights_digest: str

    def features(self, pixels: NDArray[np.float32]) -> NDArray[np.float32]:
        """(batch, 3, height, width) to the (batch, `width`) inputs of the last linear layer."""

    def to_onnx(self) -> onnx.ModelProto:
        """The same as a graph from `pixels` to `features`, with a dynamic batch."""

    def recipe(self, precision: str) -> Recipe:
        return Recipe(self.name, self.weights_digest, self.spec.to_json(), self.view, precision)


def load_backbone(
    name: str,
    checkpoint: Path | None = None,
    classes: Sequence[str] | None = None,
    view: View | None = None,
) -> Backbone:
    """Pretrained weights by name, or `checkpoint` in the architecture `name`."""
    family = next(module for pattern, module in FAMILIES.items() if fnmatch(name, pattern))
    load = import_module(f".{family}", __name__).load
    return cast(Backbone, load(name, checkpoint, classes, view or {}))


def backbone_of(cache: Cache, checkpoint: Path | None = None) -> Backbone:
    """The backbone that made `cache`, checked against the digest of its weights."""
    if not cache.provenance.recipe.from_photos:
        raise InputError("this cache was imported from features, so it has no backbone to run")
    return backbone_for(cache.provenance.recipe, checkpoint or cache.provenance.checkpoint)


def backbone_for(recipe: Recipe, checkpoint: Path | None) -> Backbone:
    backbone = load_backbone(recipe.model, checkpoint, None, recipe.view)
    backbone.spec = with_recorded_rules(backbone.spec, recipe.preprocessing or {})
    if differences := recipe.differences(backbone.recipe(recipe.precision)):
        raise InputError(f"these are not the weights that made the cache: {'; '.join(differences)}")
    return backbone
