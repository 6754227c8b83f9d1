"""How long a user waits, by the clock, from a large pile of photos to a model and its next version.

    waiting.py CLASS_FOLDERS FOLDER

The photos become a pile under neutral names, and FOLDER is made for the work. The page runs in
Chromium, for the scripted person of whole_loop.py, who here takes two seconds a photo.
"""

import hashlib
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
from playwright.sync_api import Browser, Page, sync_playwright

from timing import LASTLAYER, timed
from whole_loop import Loop, Person

SECONDS_A_PHOTO = 2
SMALL_CACHE = 240


class SlowPerson(Person):
    first_look: float | None = None

    def label_run(self, places: list[int], name: str) -> None:
        self.first_look = self.first_look or time.perf_counter()
        self.page.wait_for_timeout(1000 * SECONDS_A_PHOTO * len(places))
        super().label_run(places, name)


def lay_out(photos: Path, pile: Path) -> dict[str, str]:
    """Gives the true classes by digest."""
    pile.mkdir(parents=True)
    truth = {}
    for file in photos.glob("*/*"):
        digest = hashlib.sha256(file.read_bytes()).hexdigest()
        shutil.copy(file, pile / f"{digest[:12]}{file.suffix}")
        truth[digest] = file.parent.name
    return truth


def show_command(what: str, folder: Path, *words: str) -> None:
    def run() -> None:
        subprocess.run([*LASTLAYER, *words], cwd=folder, check=True, capture_output=True)

    print(f"{what}: {timed(run)[0]:.1f} s", flush=True)


def label_until_it_ships(folder: Path, truth: dict[str, str], browser: Browser) -> None:
    people = []

    def person(page: Page, truth: dict[str, str]) -> SlowPerson:
        people.append(SlowPerson(page, truth))
        return people[-1]

    start = time.perf_counter()
    verdict = Loop(folder, truth, browser, person).on_the_page("label", "photos")
    print(f"From {len(truth):,} photos to a first screenful: {people[0].first_look - start:.1f} s")
    print(f"To {verdict!r}: {(time.perf_counter() - start) / 60:.1f} minutes", flush=True)


def extract_again(folder: Path) -> None:
    files, few = sorted((folder / "photos").iterdir()), folder / "few"
    few.mkdir()
    words = "extract", "few", "--out", "few.h5"
    shutil.copy(files[0], few)
    show_command("A new cache of one photo", folder, *words)
    for file in files[1:SMALL_CACHE]:
        shutil.copy(file, few)
    show_command(f"{SMALL_CACHE - 1} more photos", folder, *words)
    show_command("No new photo", folder, *words)
    shutil.copy(files[SMALL_CACHE], few)
    show_command("One new photo", folder, *words)


def export_again(folder: Path, truth: dict[str, str]) -> None:
    export = "export", "photos.toml", "--out", "model"
    show_command("The first export", folder, *export)
    show_command("With another target", folder, *export, "--max-error", "0.1")
    sheet, ask = folder / "next.csv", ("label", "photos.toml", "--csv", "next.csv")
    show_command("A sheet to label", folder, *ask)
    by_name = {digest[:12]: name for digest, name in truth.items()}
    rows = pd.read_csv(sheet)
    rows.assign(label=[by_name[Path(path).stem] for path in rows["path"]]).to_csv(
        sheet, index=False
    )
    show_command("Taking its labels", folder, *ask)
    show_command("An export with those", folder, *export)


def measure(photos: Path, folder: Path, browser: Browser) -> None:
    truth = lay_out(photos, folder / "photos")
    label_until_it_ships(folder, truth, browser)
    export_again(folder, truth)
    extract_again(folder)


def main(photos: Path, folder: Path) -> None:
    os.environ["LASTLAYER_HOME"] = str(folder.resolve() / "home")  # so that nothing is kept yet
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        measure(photos, folder, browser)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
