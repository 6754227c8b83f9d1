"""An exported site's answers in a real browser, against `predict`'s for the same graph.

    lastlayer export --out model --int8 --web --photos PHOTOS
    python benchmarks/browser_agreement.py model PHOTOS [--browser firefox-esr]

Of every ten photos, two are stored sideways, one is enlarged to 12 megapixels and one is both.
The site is served with one script added, which feeds it the photos and posts the answers back.
In Chromium, Playwright also records every request of the page and of its worker.
"""

import argparse
import contextlib
import io
import json
import queue
import shutil
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterator
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image
from playwright.sync_api import sync_playwright

from lastlayer.serve_min.model import Model
from timing import some_photos

KINDS = ["as found"] * 6 + ["sideways"] * 2 + ["12 MP", "12 MP sideways"]
DRIVER = """
started.then(async (answerer) => {
  await answerer.answer(await (await fetch("photos/0")).blob()); // waits for the model
  const answers = [];
  for (let n = 0; n < %d; n++) {
    const file = await (await fetch(`photos/${n}`)).blob(), start = performance.now();
    answers.push({ ...await answerer.answer(file), seconds: (performance.now() - start) / 1000 });
  }
  return answers;
}).catch(String).then((result) => fetch(".", { method: "POST", body: JSON.stringify(result) }));
"""


def restaged(path: Path, kind: str) -> bytes:
    if kind == "as found":
        return path.read_bytes()
    image, exif, file = Image.open(path).convert("RGB"), Image.Exif(), io.BytesIO()
    if "12 MP" in kind:  # with grain, or scaled decoding would have nothing to get wrong
        scale = (12e6 / image.width / image.height) ** 0.5
        image = image.resize((round(image.width * scale), round(image.height * scale)))
        grain = np.random.default_rng(0).integers(-8, 9, (image.height, image.width, 1), np.int16)
        image = Image.fromarray((np.asarray(image) + grain).clip(0, 255).astype(np.uint8))
    if "sideways" in kind:
        image, exif[0x0112] = image.transpose(Image.Transpose.ROTATE_90), 6
    image.save(file, "JPEG", quality=90, exif=exif)
    return file.getvalue()


@contextlib.contextmanager
def hosting(site: Path) -> Iterator[tuple[str, queue.Queue[Any]]]:
    posted: queue.Queue[Any] = queue.Queue()

    class Handler(SimpleHTTPRequestHandler):
        def do_POST(self) -> None:
            posted.put(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

        def log_message(self, format: str, *args: Any) -> None:
            """Silent."""

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=site)) as host:
        threading.Thread(target=host.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{host.server_port}/", posted
        host.shutdown()


def in_chromium(program: str, address: str, wait: Callable[[], Any]) -> Any:
    with sync_playwright() as playwright:
        page, asked = playwright.chromium.launch(executable_path=program).new_page(), []
        page.context.on("request", lambda request: asked.append(request.url))
        with page.expect_response(lambda reply: reply.request.method == "POST", timeout=0):
            page.goto(address)
    away = [url for url in asked if not url.removeprefix("blob:").startswith(address)]
    print(f"{len(asked)} requests, of which {len(away)} left the site", *away)
    return wait()


def in_firefox(program: str, address: str, wait: Callable[[], Any]) -> Any:
    with tempfile.TemporaryDirectory() as profile:
        # A new profile would call its maker's servers.
        Path(profile, "user.js").write_text('user_pref("network.dns.disabled", true);\n')
        call = [program, "--headless", "--no-remote", "--profile", profile, address]
        with subprocess.Popen(
            call, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        ) as firefox:
            try:
                return wait()
            finally:
                firefox.terminate()


def compare(folder: Path, photos: list[Path], browser: str) -> pd.DataFrame:
    kinds = [KINDS[n % len(KINDS)] for n in range(len(photos))]
    with tempfile.TemporaryDirectory() as scratch:
        site = Path(shutil.copytree(folder / "web", Path(scratch, "web")))
        (site / "photos").mkdir()
        staged = [site / "photos" / str(n) for n in range(len(photos))]
        for file, photo, kind in zip(staged, photos, kinds, strict=True):
            file.write_bytes(restaged(photo, kind))
        with (site / "page.js").open("a") as script:
            script.write(DRIVER % len(photos))
        with hosting(site) as (address, posted):
            visit = in_firefox if "firefox" in browser else in_chromium
            answers = visit(
                shutil.which(browser) or browser, address, partial(posted.get, True, 3600)
            )
        if isinstance(answers, str):
            raise SystemExit(f"The site failed: {answers}")
        expected = Model(folder).answer(staged)
    return pd.DataFrame(
        {
            "kind": kind,
            "same_top_class": ours["top"][0]["label"] == theirs["top"][0]["label"],
            "same_decision": ours["decision"] == theirs["decision"],
            "probability_error": abs(
                ours["top"][0]["probability"] - theirs["top"][0]["probability"]
            ),
            "seconds": ours["seconds"],
            **{name: theirs["decision"] == name for name in ("review", "refuse")},
        }
        for kind, ours, theirs in zip(kinds, answers, expected, strict=True)
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("model", type=Path)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--browser", default="chromium")
    parser.add_argument("--count", type=int, default=240)
    arguments = parser.parse_args()
    chosen = some_photos(arguments.photos, arguments.count)
    table = compare(arguments.model, chosen, arguments.browser)
    ways = dict.fromkeys(table, "sum") | {"probability_error": "max", "seconds": "median"}
    both = pd.concat([table, table.assign(kind="all")])
    print(both.groupby("kind", sort=False).agg(ways | {"kind": "size"}).to_string())
