"""A server's resident memory over many requests, then under 64 clients at once. Linux only.

python benchmarks/serving_memory.py MODEL PHOTOS [REQUESTS]
"""

import http.client
import re
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from serving_speed import as_12_megapixels, ask, started
from timing import LASTLAYER, some_photos


def main(model: Path, folder: Path, requests: int) -> None:
    photos = some_photos(folder, 200)
    with started(*LASTLAYER, "serve", model, "--port", 0) as (port, pid):

        def megabytes(field: str) -> int:
            return (
                int(re.search(rf"{field}:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1])
                // 1000
            )

        for number in range(1, requests + 1):
            ask(
                http.client.HTTPConnection("127.0.0.1", port),
                photos[number % len(photos)].read_bytes(),
            )
            if number % (requests // 10) == 0:
                print(f"after {number:,} requests: {megabytes('VmRSS')} MB", flush=True)
        large = as_12_megapixels(photos[0])
        with ThreadPoolExecutor(64) as pool:
            answers = pool.map(
                lambda _: ask(http.client.HTTPConnection("127.0.0.1", port), large), range(128)
            )
            outcomes = Counter(answer.get("error", "answered") for answer in answers)
        print(
            f"64 clients, {len(large) / 1e6:.1f} MB photos: peak {megabytes('VmHWM')} MB, "
            f"{dict(outcomes)}"
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]) if sys.argv[3:] else 5000)
