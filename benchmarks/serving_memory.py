"""A server's resident memory over many requests, under 64 clients and at its limits. Linux only.

python benchmarks/serving_memory.py MODEL PHOTOS [REQUESTS]
"""

import contextlib
import http.client
import io
import math
import re
import socket
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from PIL import Image

from lastlayer.serve_min.formats import MAX_BYTES
from serving_speed import as_12_megapixels, started
from timing import LASTLAYER, some_photos

_FAST_HEIF = {"enc_params": {"preset": "ultrafast"}}
# Each is near the most that the server takes of its kind, except the last, which is past it.
HEAVY = {
    "JPEG": ("RGB", (16000, 16000), {}),
    "JPEG, progressive CMYK": ("CMYK", (7200, 7200), {"progressive": True}),
    "PNG, transparent": ("RGBA", (7200, 7200), {"compress_level": 1}),
    "PNG, grey and transparent": ("LA", (7200, 7200), {"compress_level": 1}),
    "PNG, 16-bit": ("I;16", (7200, 7200), {"compress_level": 1}),
    "PNG, a strip": ("RGB", (3, 3_250_000), {"compress_level": 1}),
    "GIF": ("P", (7200, 7200), {"transparency": 0}),
    "TIFF, one strip": ("F", (7200, 7200), {"compression": "tiff_lzw", "strip_size": 2**30}),
    "BMP": ("L", (6900, 6900), {}),
    "PPM": ("RGB", (4700, 4700), {}),
    "HEIF": ("RGB", (8064, 6400), _FAST_HEIF),
    "HEIF, transparent 4:4:4": ("RGBA", (5450, 5450), {"chroma": 444, **_FAST_HEIF}),
    "AVIF, 4:4:4": ("RGB", (8064, 6400), {"speed": 10, "subsampling": "4:4:4"}),
    "WEBP": ("RGBA", (5450, 5450), {"lossless": True, "method": 0}),
    "WEBP, 64 megapixels": ("RGB", (8000, 8000), {"lossless": True, "method": 0}),
}


def heavy_photo(name: str, scale: float) -> bytes:
    mode, size, options = HEAVY[name]
    turned, encoded = Image.Exif(), io.BytesIO()
    turned[0x0112] = 6
    image = Image.new(mode, [math.ceil(side * scale) for side in size], 90)
    image.save(encoded, name.split(",")[0], exif=turned.tobytes(), **options)
    return encoded.getvalue()


def status_of(port: int, body: bytes) -> int:
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("POST", "/predict", body)
        return connection.getresponse().status


def at_once(port: int, bodies: list[bytes], clients: int) -> dict[int, int]:
    with ThreadPoolExecutor(clients) as pool:
        return dict(Counter(pool.map(lambda body: status_of(port, body), bodies)))


def main(model: Path, folder: Path, requests: int, scale: float = 1) -> None:
    """scale: of the heavy photos' sides, the largest upload and the number of connections."""
    photos = some_photos(folder, 200)
    large = as_12_megapixels(photos[0])
    heavy = {name: heavy_photo(name, scale) for name in HEAVY}
    with started(*LASTLAYER, "serve", model, "--port", 0) as (port, pid):

        def report(what: str) -> None:
            status = Path(f"/proc/{pid}/status").read_text()
            now, peak = (
                int(re.search(rf"{field}:\s+(\d+)", status)[1]) * 1024 / 1e6
                for field in ("VmRSS", "VmHWM")
            )
            print(f"{what}: {now:.0f} MB, peak so far {peak:.0f} MB", flush=True)

        for number in range(1, requests + 1):
            status_of(port, photos[number % len(photos)].read_bytes())
            if number % math.ceil(requests / 5) == 0:
                report(f"after {number:,} requests")
        statuses = at_once(port, [large] * math.ceil(128 * scale), 64)
        report(f"64 clients, {len(large) / 1e6:.1f} MB photos {statuses}")
        for name, photo in heavy.items():
            report(f"two of {name} {at_once(port, [photo] * 2, 2)}")
        with contextlib.ExitStack() as stack:
            for _ in range(math.ceil(440 * scale)):  # with 64 clients, near the limit of 512
                stalled = stack.enter_context(socket.create_connection(("127.0.0.1", port)))
                stalled.sendall(b"POST /predict HTTP/1.1\r\nCookie: " + b"x" * 30_000)
            largest = large.ljust(int(MAX_BYTES * scale), b"\0")
            mix = [body for one in heavy.values() for body in (one, large, largest, one)]
            for clients in (64, 3):
                report(f"all mixed, {clients} clients {at_once(port, mix, clients)}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]) if sys.argv[3:] else 100)
