"""Extraction against timm's and transformers' usual loops, on whatever device is present.

    python benchmarks/extraction_speed.py PHOTOS [extraction|feed|memory|siglip2]...

Each is timed in turns with its peer, by the clock and by the CPU time of all its processes.
"""

import io
import itertools
import multiprocessing
import os
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import timm
import torch
from PIL import Image
from timm.data.readers.reader import Reader
from torch.utils.flop_counter import FlopCounterMode

from lastlayer.cache.errors import InputError
from lastlayer.extract import extract
from lastlayer.extract.backbones import load_backbone
from lastlayer.extract.backbones.torch_networks import TorchBackbone
from lastlayer.extract.engines import choose_device, make_engine
from lastlayer.extract.options import DEFAULT_MODEL, SHORT_NAMES, Options
from lastlayer.serve_min.pixels import Preprocessing
from lastlayer.serve_min.threads import usable_cpus
from timing import agree, show, some_photos, timed

SPEC = Preprocessing(224, 224, 0.95, "center", "bicubic", (0.5,) * 3, (0.5,) * 3)


class _Listed(Reader):
    def __init__(self, photos: list[Path]) -> None:
        self._photos = photos

    def __getitem__(self, index: int) -> tuple[object, int]:
        return self._photos[index].open("rb"), 0

    def __len__(self) -> int:
        return len(self._photos)


class _SomePixels(torch.nn.Module):
    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        return pixels[:, :, ::14, ::14].flatten(1)


class _FreeBackbone(TorchBackbone):
    """Its 768 features are a sample of the pixels."""

    name, weights_digest, libraries = "free", "", ("torch",)
    spec, width, outputs, network = SPEC, 768, None, _SomePixels()

    def __init__(self, *args: object, **kwargs: object) -> None:
        self.view, self.trained_with = {}, {}


def _extract_for_free(source: Path, precision: str) -> None:
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch("lastlayer.extract.run.open_backbone", _FreeBackbone),
        mock.patch("lastlayer.extract.engines.converted", side_effect=InputError),
    ):
        extract(source, Path(folder, "c.h5"), precision=precision, check=False, say=lambda _: None)


def _timm_loader(photos: list[Path], config: dict[str, Any], device: str, batch: int) -> Any:
    return timm.data.create_loader(
        timm.data.ImageDataset("", _Listed(photos)),
        batch_size=batch,
        num_workers=usable_cpus(),
        persistent_workers=False,
        pin_memory=device != "cpu",
        device=torch.device(device),
        **config,
    )


def _race(what: str, count: int, works: dict[str, Callable[[], Any]]) -> dict[str, Any]:
    """The first of `works` is the peer. Returns each one's result."""
    times: dict[str, list[Any]] = {name: [] for name in works}
    results = {}
    for name in 2 * list(works):
        start = time.perf_counter(), sum(os.times()[:4])
        results[name] = works[name]()
        times[name].append(np.subtract((time.perf_counter(), sum(os.times()[:4])), start))
    (peer, (theirs, their_cpu)), *others = ((n, np.min(t, axis=0)) for n, t in times.items())
    for name, (ours, our_cpu) in others:
        show(f"{what}, {count:,} photos, {name}", ours, peer, theirs)
        print(f"  {count / ours:,.1f} photos a second; {their_cpu / our_cpu:.2f}x by CPU time")
    return results


def _against(peer_name: str, peer: Callable[[], Any], model: str, photos: list[Path]) -> None:
    """Loading and converting the model are left out: they do not grow with the photos."""
    works = {peer_name: peer}
    for precision in ("float32", "float16" if torch.cuda.is_available() else "int8"):
        backbone = load_backbone(model, int8=precision == "int8", middle=True)
        device = choose_device(None, precision, backbone, print)
        engine = make_engine(backbone, device, precision, Options.batch_size)
        works[precision] = lambda e=engine: np.vstack([block.features for block in e.run(photos)])
    torch.set_num_threads(usable_cpus())
    results = _race(f"{model} on {device}", len(photos), works)
    expected = torch.as_tensor(results.pop(peer_name)).float()
    for precision, features in results.items():
        cosines = torch.cosine_similarity(torch.from_numpy(backbone.parts(features)[0]), expected)
        tolerance = 5e-2 if precision == "int8" else 1e-4
        agree(f"{precision}: 1 - median cosine", 1 - float(cosines.median()), tolerance)


def extraction(folder: Path, count: int | None = None) -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    photos = some_photos(folder, count or (96 if device == "cpu" else 40_000))
    model = timm.create_model(DEFAULT_MODEL, pretrained=True, num_classes=0).eval().to(device)
    config = timm.data.resolve_model_data_config(model)

    def peer() -> torch.Tensor:
        loader = _timm_loader(photos, config, device, 32 if device == "cpu" else 128)
        with torch.inference_mode(), torch.autocast(device, enabled=device == "cuda"):
            return torch.cat([model(batch) for batch, _ in loader]).cpu()

    _against("timm", peer, "convnext", photos)


def siglip2(folder: Path, count: int = 24) -> None:
    import transformers

    name, photos = SHORT_NAMES["siglip2"].removeprefix("hf:"), some_photos(folder, count)
    model = transformers.AutoModel.from_pretrained(name).eval()
    processor = transformers.AutoImageProcessor.from_pretrained(name)

    @torch.inference_mode()
    def embed(batch: list[Path]) -> torch.Tensor:
        images = [Image.open(photo).convert("RGB") for photo in batch]
        return model.get_image_features(**processor(images, return_tensors="pt")).pooler_output

    def peer() -> torch.Tensor:
        return torch.cat([embed(photos[start : start + 8]) for start in range(0, len(photos), 8)])

    _against("transformers", peer, "siglip2", photos)
    with FlopCounterMode(display=False) as counter, torch.no_grad():
        model.get_image_features(pixel_values=torch.zeros(1, 3, 224, 224))
    square = torch.randn(2048, 2048)
    peak = 2 * len(square) ** 3 / timed(lambda: square @ square, repeats=10)[0]
    print(
        f"  float32 products peak at {peak / 1e9:.0f} GFLOPS on the CPU, which allows at most "
        f"{peak / counter.get_total_flops():.1f} photos a second"
    )


def feed(folder: Path, count: int = 3000) -> None:
    """The whole of `extract`, listing and cache included, against timm's loader alone."""
    with tempfile.TemporaryDirectory() as links:
        photos = [Path(links, f"{number}.jpg") for number in range(count)]
        for link, photo in zip(photos, itertools.cycle(some_photos(folder.resolve(), count))):
            link.symlink_to(photo)
        config = {"input_size": (3, 224, 224), "crop_pct": 0.95, "interpolation": "bicubic"}
        works = {
            "timm's loader": lambda: sum(1 for _ in _timm_loader(photos, config, "cpu", 128)),
            "the GPU's feed": lambda: _extract_for_free(Path(links), "float16"),
            "float32's exact pixels": lambda: _extract_for_free(Path(links), "float32"),
        }
        _race("A free backbone", count, works)


def _print_peak_memory(source: Path, count: int) -> None:
    _extract_for_free(source, "float16")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(f"A free backbone, {count:,} photos: at most {peak / 1e3:,.0f} MB", flush=True)


def memory(folder: Path, count: int = 100_000) -> None:
    """A thumbnail with a number after its end makes any count of different files."""
    small = io.BytesIO()
    Image.open(some_photos(folder, 1)[0]).convert("RGB").resize((32, 32)).save(small, "JPEG")
    with tempfile.TemporaryDirectory() as photos:
        for start, end in itertools.pairwise((0, count // 5, count)):
            for number in range(start, end):
                Path(photos, f"{number}.jpg").write_bytes(small.getvalue() + b"%d" % number)
            process = multiprocessing.Process(target=_print_peak_memory, args=(Path(photos), end))
            process.start()
            process.join()


if __name__ == "__main__":
    for part in sys.argv[2:] or ["feed"]:
        {one.__name__: one for one in (extraction, feed, memory, siglip2)}[part](Path(sys.argv[1]))
