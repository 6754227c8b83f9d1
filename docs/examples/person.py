"""Stands in for a person in the walk-through, with the breeds in Stanford Dogs' folder names.

person.py deal        copy photos from stanford/Images to photos/ and today/, under neutral names
person.py fill CSV    fill in a sheet from `label --csv` or `review --csv`; fails if it is empty
"""

import hashlib
import shutil
import sys
from pathlib import Path

import pandas as pd

KINDS = ["hound", "retriever", "spaniel", "terrier"]
PHOTOS_A_BREED = 9


def photos() -> dict[str, tuple[Path, str]]:
    """By its neutral name, each photo's file and kind of dog."""
    found = {}
    for kind in KINDS:
        for breed in Path("stanford/Images").glob(f"*{kind}"):
            for file in sorted(breed.glob("*.jpg"))[:PHOTOS_A_BREED]:
                number = int(hashlib.sha256(file.name.encode()).hexdigest()[:10], 16)
                found[f"{number:013}.jpg"] = file, kind
    return found


def deal() -> None:
    """Every third photo arrives after the model has shipped."""
    for place, (name, (file, _)) in enumerate(sorted(photos().items())):
        folder = Path("photos" if place % 3 else "today")
        folder.mkdir(exist_ok=True)
        shutil.copy(file, folder / name)


def fill(sheet: str) -> None:
    table, known = pd.read_csv(sheet, dtype=str), photos()
    if table.empty:
        sys.exit(1)
    kinds = [known[Path(path).name][1] for path in table["path"]]
    table.assign(label=kinds).to_csv(sheet, index=False)


if __name__ == "__main__":
    {"deal": deal, "fill": fill}[sys.argv[1]](*sys.argv[2:])
