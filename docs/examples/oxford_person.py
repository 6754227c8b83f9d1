"""Stands in for a person in the walk-through, with the breeds in Oxford's file names.

oxford_person.py deal          copy photos from oxford/images to pile/ and new/, under new names
oxford_person.py label CSV     fill in a batch from `lastlayer label --csv`
oxford_person.py check CSV     fill in the answers that `lastlayer audit --json` names on stdin
"""

import hashlib
import json
import shutil
import sys
from pathlib import Path

import pandas as pd

BREEDS = ["Abyssinian", "Bengal", "Bombay", "Persian", "Siamese"]
PHOTOS = {
    f"{int(hashlib.sha256(photo.name.encode()).hexdigest()[:10], 16):013}.jpg": photo
    for photo in sorted(Path("oxford/images").glob("*.jpg"))
}


def breed(path: str) -> str:
    return PHOTOS[Path(path).name].stem.rpartition("_")[0]


def deal() -> None:
    """The new photos have a breed that the pile lacks."""
    for kind in [*BREEDS, "Egyptian_Mau"]:
        names = sorted(name for name in PHOTOS if breed(name) == kind)[:105]
        cut = len(names) * 2 // 3
        for folder, part in {
            "pile": names[:cut] if kind in BREEDS else [],
            "new": names[cut:],
        }.items():
            Path(folder).mkdir(exist_ok=True)
            for name in part:
                shutil.copy(PHOTOS[name], Path(folder, name))


def label(file: str) -> None:
    table = pd.read_csv(file, dtype=str)
    table.assign(label=table["path"].map(breed)).to_csv(file, index=False)


def check(file: str) -> None:
    asked, table = json.load(sys.stdin)["next"], pd.read_csv(file, dtype=str)
    truth = table["path"].map(breed).where(table["path"].isin(asked), table.get("true_label"))
    table.assign(true_label=truth).to_csv(file, index=False)


if __name__ == "__main__":
    {"deal": deal, "label": label, "check": check}[sys.argv[1]](*sys.argv[2:])
