"""One family of models a file, each with a `load` that turns a `Request` into a `Backbone`."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from fnmatch import fnmatch
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, cast

import numpy as np
from numpy.typing import NDArray

from lastlayer.cache import Cache, Outputs, Recipe
from lastlayer.cache.errors import InputError
from lastlayer.cache.paths import located
from lastlayer.extract.options import SHORT_NAMES
from lastlayer.extract.pixel_rules import with_recorded_rules
from lastlayer.extract.trained_with import TrainedWith
from lastlayer.extract.views import View
from lastlayer.serve_min.pixels import Preprocessing

if TYPE_CHECKING:
    import onnx

# The first pattern that fits --model wins.
FAMILIES = {"*.onnx": "onnx_models", "hf:*": "transformers_models", "*": "timm_models"}
OTHER_WAYS = (
    f"--model takes {', '.join(SHORT_NAMES)}, a timm name, hf:OWNER/NAME or FILE.onnx. For any "
    "other model, save its features yourself and use `lastlayer import`"
)


class Backbone(Protocol):
    name: str  # without any folder, since it is published
    checkpoint: Path | None  # where the user's own weights are
    spec: Preprocessing
    view: View
    trained_with: TrainedWith
    width: int
    outputs: Outputs | None
    weights_digest: str
    libraries: tuple[str, ...]  # whose versions the cache records
    remarks: Sequence[str] = ()  # what was chosen for the user in loading it

    def features(self, pixels: NDArray[np.float32]) -> NDArray[np.float32]:
        """(batch, 3, height, width) to the (batch, `width`) inputs of the last linear layer."""

    def to_onnx(self) -> "onnx.ModelProto":
        """The same as a graph from `pixels` to `features`; its batch is dynamic, or else one."""

    def on_threads(self, count: int) -> AbstractContextManager[None]:
        """Within this block, a call of `features` uses at most `count` threads."""
        return nullcontext()

    def recipe(self, precision: str) -> Recipe:
        spec = self.spec.to_json()
        return Recipe(self.name, self.weights_digest, spec, self.view, precision, self.trained_with)


@dataclass(frozen=True)
class Request:
    """`earlier` made the rows that these features will join or be held against."""

    model: str
    checkpoint: Path | None
    classes: Sequence[str] | None
    view: View
    trained_with: TrainedWith
    earlier: Recipe | None

    def settings(self, found: TrainedWith) -> TrainedWith:
        """What the user gives, over what the earlier rows were made with or else is `found`."""
        before = self.earlier.trained_with if self.earlier else found
        return dict(sorted((before | self.trained_with).items()))

    def place(self, prefix: str = "") -> Path:
        """The file or folder that the model names, or where --checkpoint says it has moved."""
        return (self.checkpoint or located(self.model.removeprefix(prefix), Path())).resolve()


def family(model: str) -> str:
    name = SHORT_NAMES.get(model, model).casefold()
    return next(module for pattern, module in FAMILIES.items() if fnmatch(name, pattern))


def load_backbone(
    name: str,
    checkpoint: Path | None = None,
    classes: Sequence[str] | None = None,
    view: View | None = None,
    trained_with: TrainedWith | None = None,
    earlier: Recipe | None = None,
) -> Backbone:
    """Pretrained weights by name, a model's own file, or `checkpoint` in the architecture."""
    model = SHORT_NAMES.get(name, name)
    request = Request(model, checkpoint, classes, view or {}, trained_with or {}, earlier)
    return cast(Backbone, import_module(f".{family(model)}", __name__).load(request))


def backbone_of(cache: Cache, checkpoint: Path | None = None) -> Backbone:
    """The backbone that made `cache`, checked against the digest of its weights."""
    if not cache.provenance.recipe.from_photos:
        raise InputError("this cache was imported from features, so it has no backbone to run")
    return backbone_for(cache.provenance.recipe, checkpoint or cache.provenance.checkpoint)


def backbone_for(recipe: Recipe, checkpoint: Path | None) -> Backbone:
    backbone = load_backbone(recipe.model, checkpoint, view=recipe.view, earlier=recipe)
    backbone.name = recipe.model  # a moved file may have been renamed; its digest decides
    backbone.spec = with_recorded_rules(backbone.spec, recipe.preprocessing or {})
    if differences := recipe.differences(backbone.recipe(recipe.precision)):
        raise InputError(f"these are not the weights that made the cache: {'; '.join(differences)}")
    return backbone
