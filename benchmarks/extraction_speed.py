"""Photos a second against timm's usual DataLoader loop, on whatever device is present."""

from functools import partial
from pathlib import Path

import numpy as np
import timm
import torch
from timm.data.readers.reader import Reader

from lastlayer.extract.backbones import load_backbone
from lastlayer.extract.engines import choose_device, make_engine
from lastlayer.extract.options import DEFAULT_MODEL, Options
from lastlayer.serve_min.threads import usable_cpus
from timing import agree, show, some_photos, timed


class _Listed(Reader):
    def __init__(self, photos: list[Path]) -> None:
        self._photos = photos

    def __getitem__(self, index: int) -> tuple[object, int]:
        return self._photos[index].open("rb"), 0

    def __len__(self) -> int:
        return len(self._photos)


def extraction(folder: Path) -> None:
    """Loading and converting the model are timed apart: they do not grow with the photos."""
    device = choose_device(None, "float32")
    photos = some_photos(folder, 96 if device == "cpu" else 4096)
    model = timm.create_model(DEFAULT_MODEL, pretrained=True, num_classes=0).eval().to(device)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    dataset = timm.data.ImageDataset("", _Listed(photos), transform=transform)

    def peer() -> np.ndarray:
        loader = torch.utils.data.DataLoader(dataset, batch_size=32, num_workers=usable_cpus())
        with torch.inference_mode():
            return torch.cat([model(batch.to(device)).cpu() for batch, _ in loader]).numpy()

    with torch.inference_mode():
        model(torch.zeros(2, 3, 224, 224, device=device))
    reduced = "int8" if device == "cpu" else "float16"
    kinds = {"float32": ("float32", True), reduced: (reduced, True)}
    if device == "cpu":
        kinds["float32 in torch"] = ("float32", False)
    tolerances = {name: 2e-2 if name == reduced else 1e-4 for name in kinds}
    engines = {
        name: timed(
            partial(
                make_engine,
                load_backbone(DEFAULT_MODEL),
                device,
                precision,
                Options.batch_size,
                convert,
            )
        )
        for name, (precision, convert) in kinds.items()
    }
    works = {"timm": peer} | {
        name: lambda e=engine: list(e.run(photos)) for name, (_, engine) in engines.items()
    }
    rounds = [{name: timed(work) for name, work in works.items()} for _ in range(2)]  # in turns
    best = {name: min((one[name] for one in rounds), key=lambda run: run[0]) for name in works}
    theirs, expected = best["timm"]
    for precision, tolerance in tolerances.items():
        start, (ours, outcomes) = engines[precision][0], best[precision]
        features = np.stack([outcome.features for outcome in outcomes])
        cosines = (
            (features * expected).sum(axis=1)
            / np.linalg.norm(features, axis=1)
            / np.linalg.norm(expected, axis=1)
        )
        show(f"Extraction of {len(photos)} photos, {precision} on {device}", ours, "timm", theirs)
        print(
            f"  {len(photos) / ours:.1f} photos a second against {len(photos) / theirs:.1f}, "
            f"after {start:.1f} s of conversion"
        )
        agree("1 - median cosine", 1 - np.median(cosines), tolerance)
