"""Inputs that tests build for themselves."""

import io
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from lastlayer.cache import from_arrays
from lastlayer.cli.main import main
from lastlayer.serve_min.pixels import Preprocessing

ROOT = Path(__file__).parents[1]
DATA = ROOT.parent / "shared" / "data"
SPEC = Preprocessing(
    32, 32, 0.875, "center", "bicubic", (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
)
COLOURS = {
    "red": (200, 40, 40),
    "green": (40, 200, 40),
    "blue": (40, 40, 200),
    "grey": (128, 128, 128),
}
TINY_MODEL = "test_resnet"


def needs_data(name):
    return pytest.mark.skipif(not (DATA / name).exists(), reason=f"needs ../shared/data/{name}")


def clusters(classes=4, each=50, width=16, noise=1.0, seed=0):
    """Gaussian classes whose centres depend only on `classes` and `width`."""
    centres = np.random.default_rng(99).normal(size=(classes, width))
    labels = np.repeat(np.arange(classes), each)
    return centres[labels] + noise * np.random.default_rng(seed).normal(
        size=(len(labels), width)
    ), labels


def make_cache(
    names=("ant", "bee", "cow", "doe"),
    each=120,
    shifted=0,
    outside=0,
    noise=1.5,
    shifted_noise=None,
    own=None,
    **columns,
):
    """An imported cache. `own` lists the names of a Bayes-optimal head's outputs."""
    x, y = clusters(len(names), each, noise=noise)
    away, away_y = clusters(len(names), shifted, noise=shifted_noise or noise, seed=1)
    far = np.random.default_rng(2).normal(size=(outside, 16)) - 6 * x.mean(axis=0)
    features = np.concatenate([x, away, far]).astype(np.float32)
    labels = [names[n] for n in (*y, *away_y)] + ["zzz"] * outside
    columns = {"source": ["home"] * len(x) + ["away"] * (len(away) + outside), **columns}
    centres = clusters(len(names), 1, noise=0)[0]
    logits = (features @ centres.T - (centres**2).sum(axis=1) / 2) / noise**2
    return from_arrays(
        features, labels, columns=columns, logits=logits if own else None, classes=own
    )


def picture(colour="red", seed=0, size=(64, 48)):
    """Smooth blotches around a colour, different in every orientation."""
    coarse = np.random.default_rng(seed).normal(COLOURS[colour], 35, (4, 5, 3))
    return Image.fromarray(coarse.clip(0, 255).astype(np.uint8)).resize(
        size, Image.Resampling.BICUBIC
    )


def encoded(image, kind="JPEG", **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def write_photos(root, classes=("red", "green"), each=4, seed=0):
    for number, name in enumerate(classes):
        (root / name).mkdir(parents=True, exist_ok=True)
        colour = name if name in COLOURS else list(COLOURS)[number % len(COLOURS)]
        for n in range(each):
            picture(colour, seed + 1000 * number + n).save(root / name / f"{n}.jpg")
    return root


def save_checkpoint(path, model=TINY_MODEL, outputs=3, seed=0):
    import timm
    import torch
    from safetensors.torch import save_file

    torch.manual_seed(seed)
    save_file(timm.create_model(model, num_classes=outputs).state_dict(), path)
    return path


def run(*arguments):
    return main([str(argument) for argument in arguments])


def command(*arguments):
    return [sys.executable, "-m", "lastlayer.cli", *map(str, arguments)]


def modules_after(code):
    """The top-level modules that running `code` in a fresh interpreter loads."""
    listing = "import sys, json; print(json.dumps(sorted({m.split('.')[0] for m in sys.modules})))"
    done = subprocess.run(
        [sys.executable, "-c", f"{code}\n{listing}"], capture_output=True, text=True, check=True
    )
    return set(json.loads(done.stdout.splitlines()[-1]))


def json_lines(text):
    return [json.loads(line) for line in text.splitlines() if line.startswith("{")]
