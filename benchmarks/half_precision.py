"""Whether float16 with the fast resize, as on a GPU, gives the answers that float32 gives.

    python benchmarks/half_precision.py WORK PHOTOS [MODEL...]

PHOTOS is a folder of class folders; caches are kept in WORK. Without a GPU, float16 runs on the
CPU, with its products summed in float32 as a GPU sums them.
"""

import contextlib
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from lastlayer import Classifier
from lastlayer.extract import extract
from lastlayer.extract.named_array import NamedArray
from lastlayer.extract.options import SHORT_NAMES

_PRODUCTS = ("convolution", "conv2d", "linear", "mm", "matmul", "scaled_dot_product")


class SummedInFloat32(TorchDispatchMode):
    """Also far quicker than the float16 kernels of a CPU without such instructions."""

    def __torch_dispatch__(
        self, operation: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        is_half = any(getattr(value, "dtype", None) == torch.float16 for value in args)
        if not (is_half and any(name in operation.__name__ for name in _PRODUCTS)):
            return operation(*args, **kwargs or {})
        args, kwargs = tree_map_only(torch.Tensor, torch.Tensor.float, (args, kwargs or {}))
        return tree_map_only(torch.Tensor, torch.Tensor.half, operation(*args, **kwargs))


def features(work: Path, photos: Path, model: str, precision: str) -> tuple[Any, Any]:
    emulated = precision == "float16" and not torch.cuda.is_available()
    with SummedInFloat32() if emulated else contextlib.nullcontext():
        out = work / f"{photos.name}-{model}-{precision}.h5"
        cache = extract(photos, out, model=model, precision=precision)
    columns = ["feature"] * cache.features.shape[1] + ["middle"] * cache.n_middle
    return NamedArray(cache.head_inputs[:], columns), cache.rows["label"].to_numpy()


def main(work: Path, photos: Path, models: list[str]) -> None:
    for model in models:
        full, labels = features(work, photos, model, "float32")
        half, _ = features(work, photos, model, "float16")
        error = np.linalg.norm(half - full, axis=1) / np.linalg.norm(full, axis=1)
        same_label = same_decision = 0
        for fold in (0, 1):  # fitted on a GPU's cache, and then asked about other photos
            fresh = np.arange(len(labels)) % 2 == fold
            classifier = Classifier(max_error=0.1).fit(half[~fresh], labels[~fresh])
            same_label += (classifier.predict(half[fresh]) == classifier.predict(full[fresh])).sum()
            decisions = [classifier.answer(one[fresh]).decision for one in (half, full)]
            same_decision += np.equal(*decisions).sum()
        print(
            f"{model} on {photos.name}: features differ by {np.median(error):.2%} (at most "
            f"{error.max():.2%}); of {len(labels)} photos, {same_label} get the same label and "
            f"{same_decision} the same decision"
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:] or list(SHORT_NAMES))
