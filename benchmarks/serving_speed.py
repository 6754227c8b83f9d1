"""`serve` against the published recipe, and it and `predict` against a plain ONNX Runtime loop.

python benchmarks/serving_speed.py PHOTOS MODEL [INT8_MODEL] [--count 80] [--rounds 3]

The peers run the backbone of MODEL itself, so a faster graph helps both sides.
"""

import argparse
import contextlib
import http.client
import io
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

import published_recipe
from timing import LASTLAYER, agree, process, show, some_photos, timed

_PEER = [sys.executable, published_recipe.__file__]
_TURN, _CLIENTS = 5, 8
_PAUSE = 0.1  # lets one server's spinning threads go idle before the next is asked
_MAY_DIFFER = 0.11  # the recipe scales JPEGs further, and int8 rounds the weights


def as_12_megapixels(photo: Path) -> bytes:
    """Enlarged, with sensor-like grain so that the file is as heavy as a phone's."""
    image = Image.open(photo).convert("RGB")
    scale = (12e6 / (image.width * image.height)) ** 0.5
    large = np.array(
        image.resize(
            (round(image.width * scale), round(image.height * scale)), Image.Resampling.BICUBIC
        )
    )
    grain = np.random.default_rng(0).integers(0, 16, (*large.shape[:2], 1), np.uint8)
    encoded = io.BytesIO()
    Image.fromarray(large.clip(8, 248) - 8 + grain).save(encoded, "JPEG", quality=90)
    return encoded.getvalue()


@contextlib.contextmanager
def started(*command: object) -> Iterator[tuple[int, int]]:
    """A server's port and process id."""
    with subprocess.Popen(
        list(map(str, command)), stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as server:
        try:
            yield int(server.stdout.readline().rpartition(b":")[2]), server.pid
        finally:
            server.terminate()


def ask(port: int, photo: bytes) -> str:
    """The top class."""
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("POST", "/predict", photo)
        return json.loads(connection.getresponse().read())["top"][0]["label"]


def serving(
    folder: Path, model: Path, int8_model: Path | None = None, count: int = 80, rounds: int = 3
) -> None:
    photos = some_photos(folder, count)
    small = [photo.read_bytes() for photo in photos]
    large = [as_12_megapixels(photo) for photo in photos[: max(count // 2, 1)]]
    with contextlib.ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        graph = published_recipe.cut_graph(model, scratch / "peer.onnx")
        commands = {
            "published recipe": [*_PEER, graph],
            "float": [*LASTLAYER, "serve", model, "--port", 0],
        }
        if int8_model:
            commands["int8"] = [*LASTLAYER, "serve", int8_model, "--port", 0]
        ports = {name: stack.enter_context(started(*call))[0] for name, call in commands.items()}
        for size, load in (("small", small), ("12-megapixel", large)):
            print(f"{len(load)} {size} photos, median {np.median([*map(len, load)]) / 1e6:.2f} MB")
            _latency(load * rounds, ports)
            (scratch / size).mkdir()
            for number, photo in enumerate(load):
                (scratch / size / f"{number:05}.jpg").write_bytes(photo)
            _throughput(load, scratch / size, model, graph, ports["float"], rounds)


def _agree(ours: list[str], theirs: list[str]) -> None:
    agree("share of answers that differ", np.mean(np.array(ours) != theirs), _MAY_DIFFER)


def _latency(load: list[bytes], ports: dict[str, int]) -> None:
    """One client. The servers take turns, so that they meet the same machine."""
    runs: dict[str, list[tuple[float, str]]] = {name: [] for name in ports}
    for start in range(0, len(load), _TURN):
        for name, port in ports.items():
            time.sleep(_PAUSE)
            ask(port, load[start])
            runs[name] += [timed(partial(ask, port, photo)) for photo in load[start:][:_TURN]]
    peer_seconds, peer_labels = zip(*runs["published recipe"], strict=True)
    for name, run in runs.items():
        seconds, labels = zip(*run, strict=True)
        p50, p95 = np.percentile(seconds, [50, 95])
        ratio = np.percentile(peer_seconds, 95) / p95
        print(f" {name}: p50 {1000 * p50:.0f} ms, p95 {1000 * p95:.0f} ms: {ratio:.2f}x at p95")
        if name != "published recipe":
            _agree(labels, peer_labels)


def _throughput(
    load: list[bytes], folder: Path, model: Path, graph: Path, port: int, rounds: int
) -> None:
    """`predict` and the loop are whole processes; against the server, the loop's start is free."""
    seconds = []
    for _ in range(rounds):
        whole_loop, printed = timed(lambda: process(*_PEER, graph, folder))
        loop = json.loads(printed)
        predict, printed = timed(lambda: process(*LASTLAYER, "predict", model, folder, "--json"))
        with ThreadPoolExecutor(_CLIENTS) as clients:
            served, labels = timed(lambda: list(clients.map(partial(ask, port), load)))
        seconds.append((predict, whole_loop, served, loop["seconds"]))
    predict, whole_loop, served, bare_loop = np.median(seconds, axis=0)
    show(" predict", predict, "a plain loop", whole_loop)
    _agree([json.loads(line)["top"][0]["label"] for line in printed.splitlines()], loop["labels"])
    show(f" {_CLIENTS} clients", served, "a plain loop", bare_loop)
    _agree(labels, loop["labels"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="PHOTOS")
    parser.add_argument("model", type=Path, metavar="MODEL")
    parser.add_argument("int8_model", type=Path, nargs="?", metavar="INT8_MODEL")
    parser.add_argument("--count", type=int, default=80)
    parser.add_argument("--rounds", type=int, default=3)
    serving(**vars(parser.parse_args()))
