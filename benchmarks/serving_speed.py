"""End-to-end latency against the published recipe, and the server's own share of it."""

import contextlib
import http.client
import io
import json
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from unittest import mock

import numpy as np
from PIL import Image

from lastlayer.serve_min import model as serving_model
from lastlayer.serve_min.server import Server
from timing import LASTLAYER, agree, some_photos, timed

_TURN = 10
_PAUSE = 0.5  # lets one server's spinning threads go idle before the next is asked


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


def ask(connection: http.client.HTTPConnection, photo: bytes) -> dict:
    connection.request("POST", "/predict", photo)
    return json.loads(connection.getresponse().read())


def serving(folder: Path, float_model: Path, int8_model: Path) -> None:
    photos = some_photos(folder, 80)
    loads = {
        "small": [photo.read_bytes() for photo in photos],
        "12-megapixel": [as_12_megapixels(p) for p in photos[:10]] * 4,
    }
    commands = {
        "published recipe": [sys.executable, Path(__file__).with_name("published_recipe.py")],
        "float": [*LASTLAYER, "serve", float_model, "--port", 0],
        "int8": [*LASTLAYER, "serve", int8_model, "--port", 0],
    }
    with contextlib.ExitStack() as stack:
        ports = {
            name: stack.enter_context(started(*command))[0] for name, command in commands.items()
        }
        for size, load in loads.items():
            _compare(size, load, ports)
    for size, load in loads.items():
        print(
            f"Overhead on {size} photos, int8: {_overhead(int8_model, load[:20]):.1%} of a request"
        )


def _compare(size: str, load: list[bytes], ports: dict[str, int]) -> None:
    """The servers take turns of ten photos, so that they meet the same machine."""
    connections = {
        name: http.client.HTTPConnection("127.0.0.1", port) for name, port in ports.items()
    }
    runs = {name: [] for name in ports}
    for start in range(0, len(load), _TURN):
        for name, connection in connections.items():
            time.sleep(_PAUSE)
            connection.close()  # it may have idled past a keep-alive limit
            ask(connection, load[start])
            for photo in load[start : start + _TURN]:
                runs[name].append(timed(lambda c=connection, p=photo: ask(c, p)))
    peer = runs["published recipe"]
    peer_p95 = 1000 * np.percentile([seconds for seconds, _ in peer], 95)
    print(f"{len(load)} {size} photos, median {np.median(list(map(len, load))) / 1e6:.2f} MB")
    for name, run in runs.items():
        p50, p95 = 1000 * np.percentile([seconds for seconds, _ in run], [50, 95])
        print(f" {name}: p50 {p50:.0f} ms, p95 {p95:.0f} ms: {peer_p95 / p95:.2f}x at p95")
        if run is not runs["published recipe"]:
            pairs = [
                (a["top"][0], b["top"][0])
                for (_, a), (_, b) in zip(run, peer, strict=True)
                if a["accepted"]
            ]
            agree(
                "share of answers that differ",
                np.mean([a["label"] != b["label"] for a, b in pairs]),
                0.11,
            )


def _overhead(folder: Path, load: list[bytes]) -> float:
    """The share of a client's wait that is not decoding, resizing or the graph."""
    model, inside = serving_model.Model(folder), []

    def counted(function: Callable) -> Callable:
        def wrapper(*arguments: object) -> object:
            seconds, result = timed(lambda: function(*arguments))
            inside.append(seconds)
            return result

        return wrapper

    model.run = counted(model.run)
    server = Server(model, "127.0.0.1", 0)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    connection = http.client.HTTPConnection(*server.server_address)
    with (
        mock.patch.object(serving_model, "preprocess", counted(serving_model.preprocess)),
        contextlib.redirect_stderr(io.StringIO()),
    ):
        total = sum(timed(lambda p=photo: ask(connection, p))[0] for photo in load)
        server.stop()
    return 1 - sum(inside) / total
