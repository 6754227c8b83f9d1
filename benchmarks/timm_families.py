"""The smallest member of every timm family, with random weights, from photos to a served answer.

    python benchmarks/timm_families.py [FAMILY...]

Each goes through `extract`, `export` and `predict`. All families take about an hour on one core.
"""

import contextlib
import io
import math
import multiprocessing
import os
import re
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from PIL import Image
from safetensors.torch import save_file

from lastlayer.cli.main import main as lastlayer

SMALL_SIDE = 96


def side_of(name: str) -> int:
    config = timm.get_pretrained_cfg(name)
    if config is None or config.fixed_input_size:
        return config.input_size[-1] if config else 224
    return config.min_input_size[-1] if config.min_input_size else SMALL_SIDE


class Uninitialised(torch.overrides.TorchFunctionMode):
    """Skips in-place operations, which take seconds a model even on tensors without values."""

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if re.fullmatch(r"[a-z].*_", function.__name__):
            return args[0] if args else kwargs["tensor"]
        return function(*args, **kwargs or {})


def parameters(name: str) -> float:
    try:
        with torch.device("meta"), Uninitialised():
            return sum(tensor.numel() for tensor in timm.create_model(name).parameters())
    except (RuntimeError, NotImplementedError):  # a few need real values to be built
        return math.inf


def smallest(family: str) -> str:
    names = timm.list_models(module=family)
    names = [name for name in names if name.startswith("test_")] or names  # timm's miniatures
    least = min(map(side_of, names))
    return min((name for name in names if side_of(name) == least), key=parameters)


def write_photos(folder: Path) -> None:
    random = np.random.default_rng(0)
    for name, colour in {"red": (200, 40, 40), "green": (40, 200, 40)}.items():
        (folder / name).mkdir(parents=True)
        for number in range(5):
            blotches = random.normal(colour, 50, (6, 6, 3)).clip(0, 255).astype(np.uint8)
            Image.fromarray(blotches).resize((128, 128)).save(folder / name / f"{number}.jpg")


def save_random_weights(name: str, path: Path) -> None:
    """As initialised, many networks give all photos the same features, which would test nothing.

    So parameters that start near zero are raised, and batch statistics are taken from noise.
    """
    torch.manual_seed(0)
    model = timm.create_model(name)
    for layer in model.modules():
        if hasattr(layer, "running_mean"):
            layer.momentum = 1.0
    with torch.no_grad():
        for tensor in model.parameters():
            if tensor.abs().max() < 1e-3:
                tensor.normal_(std=0.1)
        model.train()(torch.randn(4, 3, side_of(name), side_of(name)))
    save_file({key: value.clone().contiguous() for key, value in model.state_dict().items()}, path)


def outcome(family: str) -> tuple[str, str]:
    """The member that was tried, and why it failed, if it did."""
    name = smallest(family)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        os.environ["LASTLAYER_HOME"] = folder  # these graphs are of no further use
        write_photos(Path("photos"))
        save_random_weights(name, Path("weights.safetensors"))
        for command in (
            f"extract photos --out cache.h5 --no-check --model {name} "
            f"--checkpoint weights.safetensors --trained-with size={side_of(name)}",
            "export cache.h5 --out model",
            "predict model photos/red/0.jpg",
        ):
            said = io.StringIO()
            with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(said):
                if lastlayer(command.split()):
                    return name, f"{command.split()[0]}: {said.getvalue().splitlines()[-1]}"
    return name, ""


def main(families: list[str]) -> None:
    passed = 0
    for family in families:
        # A process each, so that neither memory nor the converter's state builds up.
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
            try:
                name, failure = process.submit(outcome, family).result()
            except Exception as error:
                name, failure = "", f"crashed: {error!r}"
        passed += not failure
        print(f"{family:<28}{name:<40}{failure or 'ok'}", flush=True)
    print(f"{passed} of {len(families)} families extract, export and predict")


if __name__ == "__main__":
    main(sys.argv[1:] or timm.list_modules())
