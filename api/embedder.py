"""Photos to features, as a scikit-learn transformer. It does not need scikit-learn."""

import logging
import os
import sys
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Literal, Self, get_args

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from lastlayer.analysis.core.estimator import Parameters
from lastlayer.cache import Provenance
from lastlayer.cache.errors import InputError
from lastlayer.extract.backbones import Backbone, open_backbone
from lastlayer.extract.embedding import embed
from lastlayer.extract.named_array import NamedArray
from lastlayer.extract.options import Options
from lastlayer.extract.pixel_rules import choose_pixel_rules
from lastlayer.extract.trained_with import parse_trained_with
from lastlayer.serve_min.pixels import Fit, Picture

PathLike = str | os.PathLike[str]
Layers = Literal["all", "last"]
_log = logging.getLogger("lastlayer")


class Embedder(Parameters):
    """Runs a backbone over paths, bytes, PIL images or uint8 arrays, as `lastlayer extract` does.

    model, checkpoint, trained_with, layers, device: as the options of `extract`.
    photo_fit: "crop", "pad" or "squash", as `--fit`.
    cache: a folder that keeps each photo's features, so that none is computed twice.

    `fit` computes no features: it chooses the pixel rules that these photos call for, and keeps
    them in `provenance_`. Without `fit`, the model's own apply.
    """

    def __init__(
        self,
        model: PathLike = "",
        *,
        checkpoint: PathLike | None = None,
        trained_with: PathLike | Sequence[str] = (),
        layers: Layers = "all",
        photo_fit: Fit | None = None,
        device: str | None = None,
        cache: PathLike | None = None,
    ) -> None:
        self.model = model
        self.checkpoint = checkpoint
        self.trained_with = trained_with
        self.layers = layers
        self.photo_fit = photo_fit
        self.device = device
        self.cache = cache

    def fit(self, X: Iterable[PathLike | Picture], y: object = None) -> Self:
        self.provenance_, self._columns = self._prepare(_as_photos(X))
        return self

    def transform(self, X: Iterable[PathLike | Picture]) -> NamedArray:
        """(photos, columns) float32: an array whose `columns` say which are middle layers."""
        photos, (made, columns) = _as_photos(X), self._prepared()
        folder = None if self.cache is None else Path(self.cache).expanduser()
        return NamedArray(embed(photos, made, self.device, folder, _warn), columns)

    def fit_transform(self, X: Iterable[PathLike | Picture], y: object = None) -> NamedArray:
        photos = _as_photos(X)
        return self.fit(photos).transform(photos)

    def get_feature_names_out(self, input_features: object = None) -> NDArray[np.object_]:
        """feature0, feature1 and so on, and then middle0, middle1 and so on."""
        return np.array(self._prepared()[1], object)

    def provenance(self) -> Provenance:
        """The weights and pixel rules that `transform` uses, and that an export ships."""
        return self._prepared()[0]

    def __sklearn_tags__(self) -> Any:
        tags = sys.modules["sklearn.utils"]
        return tags.Tags(None, tags.TargetTags(False), tags.TransformerTags([]), requires_fit=False)

    def _prepared(self) -> tuple[Provenance, list[str]]:
        if hasattr(self, "provenance_"):
            return self.provenance_, self._columns
        return self._prepare([])

    def _prepare(self, photos: list[Path | Picture]) -> tuple[Provenance, list[str]]:
        backbone = self._open_backbone()
        sources = {"X": photos} if photos else {}
        backbone.spec = choose_pixel_rules(backbone.spec, sources, self.photo_fit, None, _log.info)
        n_middle = sum(backbone.middle)
        columns = [f"feature{number}" for number in range(backbone.width - n_middle)]
        columns += [f"middle{number}" for number in range(n_middle)]
        return Provenance(backbone.recipe("float32"), checkpoint=backbone.checkpoint), columns

    def _open_backbone(self) -> Backbone:
        if self.layers not in get_args(Layers):
            raise InputError(f'layers must be "all" or "last", not {self.layers!r}')
        if self.photo_fit not in (None, *get_args(Fit)):
            raise InputError(f'photo_fit must be "crop", "pad" or "squash", not {self.photo_fit!r}')
        names = ("model", "checkpoint", "trained_with")
        asked = Options.from_keywords({name: getattr(self, name) for name in names})
        return open_backbone(
            asked.model,
            asked.checkpoint,
            trained_with=parse_trained_with(asked.trained_with),
            middle=self.layers == "all",
            say=_warn,
        )


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=2)


def _as_photos(given: Any) -> list[Path | Picture]:
    """Also takes a table of one column, as a `ColumnTransformer` passes it."""
    if isinstance(given, str | os.PathLike | bytes | Image.Image):
        raise InputError("give a list of photos, even for one; for a folder, list its files")
    if hasattr(given, "columns") or getattr(given, "ndim", 0) == 2:
        table = np.asarray(given)
        if table.shape[1] != 1 or table.dtype.kind not in "OU":
            raise InputError(f"give one photo a row, not {table.dtype} of shape {table.shape}")
        given = table[:, 0]
    if isinstance(given, np.ndarray) and given.ndim == 3 and given.shape[2] in (1, 3, 4):
        raise InputError(f"an array of shape {given.shape} is one photo: put it in a list")
    photos = [Path(one) if isinstance(one, str | os.PathLike) else one for one in given]
    for place, one in enumerate(photos):
        if not isinstance(one, Path | bytes | Image.Image | np.ndarray):
            kind = type(one).__name__
            raise InputError(f"item {place} is a {kind}, not a path, bytes, PIL image or array")
    if not photos:
        raise InputError("no photos were given")
    return photos
