"""From a pile of photos to a model that is proven in use: the commands, looks and keys it takes.

    whole_loop.py DATASET FOLDER

DATASET is the folder `dataset` of https://github.com/marcusklasson/GroceryStoreDataset (Klasson,
Zhang and Kjellström, 2019). The pile is 30 training photos of each of 15 fruits, under neutral
names. Their test photos come in over three days. FOLDER is made for the work.

The page runs in Chromium, for a scripted person who knows the true classes and never slips.
Runs differ a little, since labelling starts while photos are still being extracted.
"""

import contextlib
import hashlib
import itertools
import random
import shutil
import signal
import subprocess
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from playwright.sync_api import Browser, Page, sync_playwright

APPLES = ["Golden-Delicious", "Granny-Smith", "Pink-Lady", "Red-Delicious", "Royal-Gala"]
FRUITS = [*APPLES, "Avocado", "Banana", "Kiwi", "Lemon", "Lime", "Mango", "Nectarine", "Orange"]
FRUITS += ["Peach", "Satsumas"]
PILE_EACH, DAYS = 30, 3
SHORTEST_RUN = 3  # a run takes a click and a key, so two photos gain nothing

_READY = """() => !document.querySelector("[data-picture=loading]")
    && (document.querySelector("figure") || document.querySelector("#notice button:not(:empty)"))"""
_OPEN_PHOTOS = """() => [...document.querySelectorAll("figure")].flatMap((one, place) =>
    one.dataset.answer ? [] : [[place, one.firstChild.src.split("/").pop()]])"""
_BUTTONS = """() => Object.fromEntries([...document.querySelectorAll("#classes button")]
    .map((one) => [one.title, one.firstChild.textContent]))"""


class Person:
    """Uses the number keys where they serve, and types the rest. truth: classes by digest."""

    def __init__(self, page: Page, truth: dict[str, str]) -> None:
        self.page, self.truth, self.effort = page, truth, Counter[str]()

    def work(self) -> None:
        """Screenful by screenful, until the page says that it is enough."""
        while True:
            self.page.wait_for_function(_READY, polling=100)
            photos = self.page.evaluate(_OPEN_PHOTOS)
            is_enough = self.page.locator("body.can-stop").count()
            if is_enough or not photos or self.page.is_visible("#shelf-bar"):
                return
            for name, run in itertools.groupby(photos, lambda photo: self.truth[photo[1]]):
                self.label_run([place for place, _ in run], name)
            self._await_the_verdict()

    def label_run(self, places: list[int], name: str) -> None:
        self.effort["looks"] += len(places)
        if len(places) >= SHORTEST_RUN:
            self.page.locator("figure").nth(places[-1]).click(modifiers=["Shift"])
            self.effort["clicks"] += 1
            places = places[-1:]
        for _ in places:
            self._give(name)

    def _give(self, name: str) -> None:
        key = self.page.evaluate(_BUTTONS).get(name)
        if key:
            self._press("number keys", key)
        elif key is None:
            self._press("keys for new classes", *name, "Enter")
            self.page.wait_for_selector("dialog[open]")
            self._press("keys for new classes", "Enter")
        else:
            for letter in name.lower():
                self._press("typed keys", letter)
                if self.page.evaluate(_BUTTONS)[name] == "Tab":
                    break
            self._press("typed keys", "Tab")

    def _press(self, purpose: str, *keys: str) -> None:
        self.effort[purpose] += len(keys)
        for key in keys:
            self.page.keyboard.press(key)

    def _await_the_verdict(self) -> None:
        """A script is faster than a refit. The first reply may be older than the last label."""
        self.page.wait_for_selector("#saving:text('All saved')")
        for _ in range(2):
            self.page.wait_for_event("response", lambda reply: reply.url.endswith("/deal"))


class Loop:
    def __init__(
        self,
        folder: Path,
        truth: dict[str, str],
        browser: Browser,
        new_person: Callable[[Page, dict[str, str]], Person] = Person,
    ) -> None:
        self.folder, self.truth, self.browser, self.new_person = folder, truth, browser, new_person
        self.effort = Counter[str]()

    @contextlib.contextmanager
    def _running(self, words: Sequence[str]) -> Iterator[subprocess.Popen[str]]:
        print("$ lastlayer", *words, flush=True)
        self.effort["commands"] += 1
        command = [sys.executable, "-m", "lastlayer.cli", *words]
        with subprocess.Popen(command, cwd=self.folder, stdout=subprocess.PIPE, text=True) as child:
            try:
                yield child
                print(child.communicate()[0], flush=True)
            finally:
                child.kill()
        if child.returncode:
            raise SystemExit(f"that command ended with {child.returncode}")

    def run(self, *words: str) -> None:
        with self._running(words):
            pass

    def on_the_page(self, *words: str) -> str:
        """Work on the command's page, stop the command, and give the page's verdict."""
        with self._running(words) as child, self.browser.new_page() as page:
            for line in child.stdout:
                print(line, end="", flush=True)
                if line.startswith("Label at "):
                    break
            else:
                raise SystemExit("that command opened no page")
            page.set_default_timeout(600_000)
            page.goto(line.split()[2])
            (person := self.new_person(page, self.truth)).work()
            verdict = page.inner_text("#verdict")
            figures = [" ".join(one.split()) for one in page.locator(".figure").all_inner_texts()]
            print(*figures, dict(person.effort), sep="\n")
            self.effort += person.effort
            child.send_signal(signal.SIGTERM)
        return verdict


def lay_out(dataset: Path, folder: Path, classes: Sequence[str], each: int) -> dict[str, str]:
    """Fill `photos` and a folder for each day. Gives the true classes by digest."""
    chance, truth = random.Random(0), {}
    for name in classes:
        train, test = (
            sorted(dataset.glob(f"{part}/**/{name}/*.jpg")) for part in ("train", "test")
        )
        folders = dict.fromkeys(chance.sample(train, each), "photos")
        # Neighbouring files are often shots of one shelf, so a day takes a stretch of them.
        folders |= {file: f"day{1 + DAYS * place // len(test)}" for place, file in enumerate(test)}
        for file, target in folders.items():
            digest = hashlib.sha256(file.read_bytes()).hexdigest()
            (folder / target).mkdir(parents=True, exist_ok=True)
            shutil.copy(file, folder / target / f"{digest[:12]}.jpg")
            truth[digest] = name
    return truth


def one_day(loop: Loop, day: int) -> None:
    """Make a version from all the labels so far, use it on the day's photos, and review those."""
    if day == 1:
        loop.on_the_page("label", "photos")
    else:
        loop.on_the_page("label", "photos.toml", "--add", f"day{day - 1}.csv")
    loop.run("export", "photos.toml", "--out", "model")
    loop.run("predict", "model", f"day{day}", "--csv", f"day{day}.csv")
    verdict = loop.on_the_page("review", "model", f"day{day}.csv")
    effort = ", ".join(f"{count:,} {what}" for what, count in loop.effort.items())
    print(f"Day {day}. {verdict} So far: {effort}.\n")


def main(dataset: Path, folder: Path) -> None:
    folder.mkdir()
    truth = lay_out(dataset, folder, FRUITS, PILE_EACH)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        loop = Loop(folder, truth, browser)
        for day in range(1, DAYS + 1):
            one_day(loop, day)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
