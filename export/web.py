"""A static site that runs an exported graph in the browser."""

import base64
import contextlib
import hashlib
import io
import json
import math
import os
import shutil
import tarfile
import urllib.request
import zlib
from dataclasses import asdict
from http.client import HTTPException
from pathlib import Path
from typing import Any

from lastlayer.cache.errors import InputError
from lastlayer.serve_min import formats, pixels
from lastlayer.serve_min.model import GRAPH_NAME, TOP, Model
from lastlayer.serve_min.outputs import MANIFEST_NAME, Manifest
from lastlayer.serve_min.server import PAGE_FOLDER

SITE_NAME = "web"
PART_BYTES = 20 * 2**20  # Cloudflare Pages takes no file over 25 MiB, and GitHub none over 100
RUNTIME_VERSION = "1.31.1"
RUNTIME_SHA512 = (
    "5GeH+bWQ+HxM10z7erGlsWqryrwMbSvm/1tkIsKTT48g0fI19VXVVC435t4t7VsPdSQeS7NmuZPXrQ73k82URw=="
)
_PUBLIC_REGISTRY = "https://registry.npmjs.org"
_SCRIPT, _ENGINE = (f"onnxruntime-{RUNTIME_VERSION}.{kind}" for kind in ("js", "wasm"))
# The script is renamed because many hosts do not serve .mjs as JavaScript.
_RUNTIME_FILES = {
    _SCRIPT: "package/dist/ort.wasm.bundle.min.mjs",
    _ENGINE: "package/dist/ort-wasm-simd-threaded.wasm",
}
_NOTICE = f"""\
{_SCRIPT} and {_ENGINE} are ONNX Runtime Web, unchanged from
its npm package. Copyright (c) Microsoft Corporation, under the MIT licence:
https://github.com/microsoft/onnxruntime/blob/main/LICENSE

The other scripts are part of lastlayer, under the MIT licence. The backbone's weights in the
.bin files keep their own terms, and every visitor downloads them.
"""


def has_site(folder: Path) -> bool:
    """Whether an earlier export left a site there, which the next one must keep up to date."""
    about_file = f"{SITE_NAME}/about.json"
    return about_file in Manifest(folder / MANIFEST_NAME).files and (folder / about_file).exists()


def fetch_runtime(folder: Path) -> dict[str, bytes]:
    """ONNX Runtime Web's files by name: from the site in an exported `folder`, or else from npm."""
    if has_site(folder):
        with contextlib.suppress(FileNotFoundError):  # it has another version
            return {name: (folder / SITE_NAME / name).read_bytes() for name in _RUNTIME_FILES}
    registry = os.environ.get("npm_config_registry") or os.environ.get("NPM_CONFIG_REGISTRY")  # noqa: SIM112
    package = f"onnxruntime-web/-/onnxruntime-web-{RUNTIME_VERSION}.tgz"
    address = f"{(registry or _PUBLIC_REGISTRY).rstrip('/')}/{package}"
    try:
        with urllib.request.urlopen(address, timeout=60) as response:
            archive = response.read()
    except (OSError, ValueError, HTTPException) as error:
        raise InputError(
            f"--web needs ONNX Runtime Web, and {address} could not be fetched ({error}). To use a "
            "mirror of the npm registry, set NPM_CONFIG_REGISTRY; nothing was written"
        ) from error
    if hashlib.sha512(archive).digest() != base64.b64decode(RUNTIME_SHA512):
        raise InputError(
            f"{address} is not the published package: its SHA-512 differs; nothing was written"
        )
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        return {
            name: file.read()
            for name, member in _RUNTIME_FILES.items()
            if (file := files.extractfile(member))
        }


def write_site(folder: Path, runtime: dict[str, bytes]) -> None:
    """Add the site to an exported `folder`. It is the server's page, with another answerer.js."""
    site, model = folder / SITE_NAME, Model(folder, threads=1)
    site.mkdir()
    for source in (*PAGE_FOLDER.iterdir(), *Path(__file__).with_name("browser").iterdir()):
        shutil.copyfile(source, site / source.name)
    for name, content in runtime.items():
        (site / name).write_bytes(content)
    graph, parts = (folder / GRAPH_NAME).read_bytes(), []
    for number, start in enumerate(range(0, len(graph), PART_BYTES), 1):
        parts.append(site / f"{model.id}-{number}.bin")
        parts[-1].write_bytes(graph[start : start + PART_BYTES])
    facts = model.about() | {
        "threshold": model.threshold,
        "top": TOP,
        "pixels": pixel_rules(pixels.Preprocessing.from_json(model.metadata["preprocessing"])),
        "script": _SCRIPT,
        "downloads": {"engine": [_download(site / _ENGINE)], "graph": list(map(_download, parts))},
    }
    (site / "about.json").write_text(json.dumps(facts, allow_nan=False))
    (site / "NOTICE.txt").write_text(_NOTICE)


def pixel_rules(spec: pixels.Preprocessing) -> dict[str, Any]:
    """What the site's scripts need to do as `serve_min.pixels` does."""
    return asdict(spec) | {
        "first_rules": spec.rules == pixels.FIRST_RULES,
        "resize_mode": spec.resize_mode,
        "resize_to": spec.resize_to,
        "scaled_above": pixels.SCALED_DECODING_ABOVE,
        "scaled_side": math.ceil(max(spec.resize_to) * pixels.SCALED_DECODING_MARGIN),
        "max_pixels": formats.MAX_PIXELS,
        "max_jpeg_pixels": formats.MAX_JPEG_PIXELS,
    }


def _download(path: Path) -> dict[str, Any]:
    content = path.read_bytes()
    return {"name": path.name, "size": len(content), "crc": zlib.crc32(content)}
