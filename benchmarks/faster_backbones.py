"""Accuracy against photos a second, for smaller inputs, a smaller backbone and int8.

    faster_backbones.py CACHES FOLDER...

The trials are those of middle_layers.py. CACHES is made for the work.
"""

import sys
from pathlib import Path

import pandas as pd

from lastlayer.extract import extract
from middle_layers import trials
from timing import timed

CHOICES = {
    "convnext": {},
    "convnext, int8": {"precision": "int8"},
    "convnext at 160": {"trained_with": "size=160"},
    "convnext at 144": {"trained_with": "size=144"},
    "convnext at 128": {"trained_with": "size=128"},
    "mobilenet": {"model": "mobilenet"},
}


def measure(folder: Path, cache_file: Path, options: dict[str, str]) -> pd.DataFrame:
    def run(**more: object):
        return extract(folder, cache_file, say=lambda message: None, **options, **more)

    run(sample=24)  # so that converting the backbone is not timed
    seconds, cache = timed(lambda: run(overwrite=True))
    table = pd.DataFrame(trials(folder, cache, through_graph=0))
    return table.assign(**{"photos a second": len(cache.rows) / seconds})


def main(caches: Path, *folders: Path) -> None:
    caches.mkdir()
    table = pd.concat(
        measure(folder.resolve(), caches / f"{folder.name}, {name}.h5", options).assign(choice=name)
        for name, options in CHOICES.items()
        for folder in folders
    )
    choices = ["layers", "choice"]
    means = table.groupby(choices, sort=False)[["photos a second", "accuracy", "automatic"]].mean()
    by_set = table.pivot_table("accuracy", choices, "set", sort=False)
    print(means.join(by_set).round(1).to_string())


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
