"""One family of models a file, each with a `load` that turns a `Request` into a `Backbone`."""

import logging
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from fnmatch import fnmatch
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, cast

import numpy as np
from numpy.typing import NDArray

from lastlayer.cache import Cache, Outputs, Recipe
from lastlayer.cache.errors import InputError
from lastlayer.cache.paths import located
from lastlayer.serve_min.pixels import Preprocessing

from ..options import DEFAULT_MODEL, SHORT_NAMES, Say
from ..pixel_rules import earlier_rules
from ..trained_with import PREPROCESSING, TrainedWith, preprocessing_as
from ..views import View

if TYPE_CHECKING:
    import onnx

# The first pattern that fits --model wins.
FAMILIES = {"*.onnx": "onnx_models", "hf:*": "transformers_models", "*": "timm_models"}
OTHER_WAYS = (
    f"--model takes {', '.join(SHORT_NAMES)}, a timm name or hf:OWNER/NAME. Save any other model "
    "as ONNX (torch.onnx.export) for --model FILE.onnx, or its features for `lastlayer import`"
)
MAX_WEIGHT_BYTES = 2 * 10**9  # protobuf stops at 2**31, and the last layer needs room too


class Backbone(Protocol):
    name: str  # without any folder, since it is published
    spec: Preprocessing
    view: View
    trained_with: TrainedWith
    width: int  # of what `features` returns
    middle: Sequence[int] = ()  # how many of its last columns come from each earlier layer
    outputs: Outputs | None
    libraries: tuple[str, ...]  # whose versions the cache records
    weights_digest: str
    tensors_digest: str = ""
    revision: str = ""
    checkpoint: Path | None = None  # where the user's own weights are
    licence: str = ""  # as the model's own files state it
    known_to_export: bool = False  # so that no conversion need be tried before an extraction
    lacks_tokenizer: bool = False  # so it has no head from class names, until that is mended

    def features(self, pixels: NDArray[np.float32]) -> NDArray[np.float32]:
        """(batch, 3, height, width) to the last linear layer's inputs, then the middle."""

    def to_onnx(self) -> "onnx.ModelProto":
        """The same as a graph from `pixels` to `features`; its batch is dynamic, or else one."""

    def accelerators(self) -> list[str]:
        """The devices other than the CPU that it can run on here, the best first."""

    def fault_on(self, device: str) -> str:
        """Why it cannot run on one of its accelerators, if it cannot."""
        return ""

    def loaded(self) -> "Backbone":
        """The family's own object, where this one only describes it."""
        return self

    def on_one_thread(self) -> AbstractContextManager[None]:
        """Within this block, a call of `features` uses only its own thread."""
        return nullcontext()

    def parts(self, features: NDArray[np.float32]) -> list[NDArray[np.float32]]:
        """The columns from the last layer, and any from the middle, whose scale differs."""
        return np.hsplit(features, [-sum(self.middle)]) if self.middle else [features]

    def recipe(self, precision: str) -> Recipe:
        how = self.spec.to_json(), self.view, precision, self.trained_with
        more = self.tensors_digest, self.revision, list(self.middle)
        return Recipe(self.name, self.weights_digest, *how, *more)


@dataclass(frozen=True)
class Request:
    """What to load. `model` is empty if the user named only a checkpoint.

    classes: names for the outputs of the model's own head.
    prompts: for an image-text model, each class's name and the text that describes it.
    earlier: the recipe of the rows that these features will join or be compared with.
    middle: also pool the earlier layers, where the model has stages or blocks.
    say: is told what was chosen for the user.
    """

    model: str
    checkpoint: Path | None = None
    classes: Sequence[str] | None = None
    view: View = field(default_factory=dict)
    trained_with: TrainedWith = field(default_factory=dict)
    earlier: Recipe | None = None
    prompts: Mapping[str, str] = field(default_factory=dict)
    int8: bool = False
    middle: bool = False
    say: Say = lambda message: None

    def settings(self, defaults: TrainedWith, *also_usable: str) -> TrainedWith:
        """The earlier rows' settings, or `defaults` for a new cache, overridden by the user's."""
        if others := sorted(self.trained_with.keys() - {*PREPROCESSING, *also_usable}):
            raise InputError(f"--trained-with {others[0]} does not apply to this kind of model")
        before = self.earlier.trained_with if self.earlier else defaults
        return dict(sorted((before | self.trained_with).items()))

    def viewed(self, spec: Preprocessing) -> Preprocessing:
        """`spec` with the view's size and filter."""
        size = {"size": [self.view["size"]] * 2} if "size" in self.view else {}
        return preprocessing_as(self.view | size, spec)

    def path(self, prefix: str = "") -> Path:
        """The file or folder that the model names, or where --checkpoint says it has moved."""
        path = (self.checkpoint or located(self.model.removeprefix(prefix), Path())).resolve()
        if not path.exists():
            raise InputError(f"{path} does not exist; if it moved, name it with --checkpoint")
        return path

    def name_and_revision(self) -> tuple[str, str | None]:
        """Splits NAME@REVISION. Without a revision, that of the earlier rows applies."""
        name, _, revision = self.model.partition("@")
        recorded = self.earlier.revision if self.earlier and self.earlier.model == name else None
        return name, revision or recorded or None


def load_backbone(model: str, checkpoint: Path | None = None, **more: Any) -> Backbone:
    """Takes the fields of a `Request`. `model` may be a short name."""
    return _load(_request(model, checkpoint, more))


def open_backbone(model: str, checkpoint: Path | None = None, **more: Any) -> Backbone:
    """`load_backbone`, except that a model that was used before is loaded only when it must be."""
    from .remembered import recall_or_load  # it imports this module

    request = _request(model, checkpoint, more)
    return _load(request) if _family(request) == "onnx_models" else recall_or_load(request, _load)


def _request(model: str, checkpoint: Path | None, more: dict[str, Any]) -> Request:
    name, at, revision = (model or ("" if checkpoint else DEFAULT_MODEL)).partition("@")
    return Request(SHORT_NAMES.get(name, name) + at + revision, checkpoint, **more)


def _family(request: Request) -> str:
    model = request.model.casefold()
    return next(family for pattern, family in FAMILIES.items() if fnmatch(model, pattern))


def _load(request: Request) -> Backbone:
    return cast(Backbone, import_module(f".{_family(request)}", __name__).load(request))


def backbone_of(cache: Cache, checkpoint: Path | None = None) -> Backbone:
    """The backbone that made `cache`, checked against the digest of its weights."""
    if not cache.provenance.recipe.from_photos:
        raise InputError("this cache was imported from features, so it has no backbone to run")
    return backbone_for(cache.provenance.recipe, checkpoint or cache.provenance.checkpoint)


def backbone_for(recipe: Recipe, checkpoint: Path | None) -> Backbone:
    asked = {"view": recipe.view, "earlier": recipe, "middle": bool(recipe.middle)}
    backbone = open_backbone(recipe.model, checkpoint, **asked)
    backbone.name = recipe.model  # a moved file may have been renamed; its digest decides
    backbone.spec = earlier_rules(backbone.spec, recipe)
    if differences := recipe.differences(backbone.recipe(recipe.precision)):
        raise InputError(f"these are not the weights that made the cache: {'; '.join(differences)}")
    return backbone


def check_weights_fit(name: str, size: int) -> None:
    if size > MAX_WEIGHT_BYTES:
        raise InputError(
            f"{name} has {size / 1e9:.1f} GB of weights, and one ONNX file holds at most 2 GB"
        )


def trial_input(spec: Preprocessing, count: int = 1) -> NDArray[np.float32]:
    return np.random.default_rng(0).standard_normal((count, 3, spec.height, spec.width), np.float32)


@contextmanager
def loading(what: object) -> Iterator[None]:
    """Whatever a library raises on a model is the model's fault. Its errors share no base class."""
    try:
        yield
    except (InputError, ModuleNotFoundError):
        raise
    except Exception as error:
        cause = " ".join(str(error).split())[:400].rstrip(".")
        raise InputError(f"cannot use {what}: {cause}. {OTHER_WAYS}") from error


@contextmanager
def quietly() -> Iterator[None]:
    """Without the logs and warnings that libraries write for their own developers."""
    before = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
