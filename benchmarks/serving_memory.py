"""A server's resident memory over many requests, under 64 clients and at its limits. Linux only.

python benchmarks/serving_memory.py MODEL PHOTOS [REQUESTS]
"""

import contextlib
import http.client
import io
import re
import socket
import sys
import time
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
    "JPEG, progressive CMYK": ("CMYK", (8000, 8000), {"progressive": True}),
    "PNG, transparent": ("RGBA", (8000, 8000), {"compress_level": 1}),
    "PNG, 16-bit": ("I;16", (8000, 8000), {"compress_level": 1}),
    "PNG, a strip": ("RGB", (3, 3_000_000), {"compress_level": 1}),
    "GIF": ("P", (8000, 8000), {"transparency": 0}),
    "TIFF, one strip": ("RGBA", (6800, 6800), {"compression": "tiff_lzw", "strip_size": 2**30}),
    "BMP": ("L", (8000, 6800), {}),
    "PPM": ("RGB", (4700, 4700), {}),
    "HEIF": ("RGB", (8064, 7600), _FAST_HEIF),
    "HEIF, transparent 4:4:4": ("RGBA", (6700, 6700), {"chroma": 444, **_FAST_HEIF}),
    "AVIF": ("RGB", (8064, 6600), {"speed": 10}),
    "WEBP": ("RGBA", (5900, 5900), {"lossless": True, "method": 0}),
    "WEBP, 64 megapixels": ("RGB", (8000, 8000), {"lossless": True, "method": 0}),
}


def heavy_photo(name: str) -> bytes:
    mode, size, options = HEAVY[name]
    turned, encoded = Image.Exif(), io.BytesIO()
    turned[0x0112] = 6
    Image.new(mode, size, 90).save(encoded, name.split(",")[0], exif=turned.tobytes(), **options)
    return encoded.getvalue()


def status_of(port: int, body: bytes) -> int:
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("POST", "/predict", body)
        return connection.getresponse().status


def at_once(port: int, bodies: list[bytes], clients: int) -> dict[int, int]:
    with ThreadPoolExecutor(clients) as pool:
        return dict(Counter(pool.map(lambda body: status_of(port, body), bodies)))


def main(model: Path, folder: Path, requests: int) -> None:
    photos = some_photos(folder, 200)
    large = as_12_megapixels(photos[0])
    heavy = {name: heavy_photo(name) for name in HEAVY}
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
            if number % (requests // 10) == 0:
                report(f"after {number:,} requests")
        report(f"64 clients, {len(large) / 1e6:.1f} MB photos {at_once(port, [large] * 128, 64)}")
        for name, photo in heavy.items():
            report(f"two of {name} {at_once(port, [photo] * 2, 2)}")
        with contextlib.ExitStack() as stack:
            for _ in range(512):
                idle = stack.enter_context(socket.create_connection(("127.0.0.1", port)))
                idle.sendall(b"POST /predict HTTP/1.1\r\nCookie: " + b"x" * 30_000)
            start, health = time.perf_counter(), http.client.HTTPConnection("127.0.0.1", port)
            health.request("GET", "/healthz")
            health.getresponse().read()
            report(f"/healthz behind 512 idle connections, {time.perf_counter() - start:.2f} s")
            largest = large.ljust(MAX_BYTES, b"\0")
            mix = [body for one in heavy.values() for body in (one, large, largest, one, large)]
            for clients in (64, 8, 3):
                report(f"all mixed, {clients} clients {at_once(port, mix, clients)}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]) if sys.argv[3:] else 5000)
