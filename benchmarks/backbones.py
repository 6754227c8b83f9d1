"""The short-named backbones on the same photos: accuracy by lastlayer's defaults, and cost.

    python benchmarks/backbones.py WORK SET...

Each SET is a folder of class folders. Its features are kept as WORK/SET-NAME.h5, and a cache that
is already there is used as it is. Cost is CPU time on one thread, with the models taking turns.
"""

import math
import sys
import time
from pathlib import Path

import pandas as pd

from lastlayer.extract import extract
from lastlayer.extract.backbones import load_backbone
from lastlayer.extract.engines import make_engine
from lastlayer.extract.options import SHORT_NAMES
from lastlayer.study import fit_study, open_study
from lastlayer.study.rows.split import Role

TIMED_PHOTOS = 24


def accuracy(work: Path, photos: Path, name: str) -> dict[str, float]:
    """The report's test accuracy, which is cross-validated where a set has no splits."""
    cache = work / f"{photos.name}-{name}.h5"
    if not cache.exists():
        extract(photos, cache, model=name)
    fitted = fit_study(open_study(cache))
    rate = fitted.split.rate(fitted.held_out.correct, fitted.split.has(Role.TEST))
    return {"value": rate.value, "low": rate.low, "high": rate.high, "n": rate.n}


def cost(photos: list[Path]) -> pd.DataFrame:
    backbones = {name: load_backbone(name) for name in SHORT_NAMES}
    engines = {
        name: make_engine(one, "cpu", "float32", 1, threads=1) for name, one in backbones.items()
    }
    seconds = pd.DataFrame(0.0, range(len(photos)), list(engines))
    for row, photo in enumerate(photos):
        for name, engine in engines.items():
            start = time.process_time()
            list(engine.run([photo]))
            seconds.loc[row, name] = time.process_time() - start
    weights = {
        name: sum(math.prod(tensor.shape) for tensor in one.network.parameters())
        for name, one in backbones.items()
    }
    return pd.DataFrame(
        {
            "engine": {name: engine.name for name, engine in engines.items()},
            "CPU ms a photo": 1000 * seconds.median(),
            "relative": seconds.median() / seconds.median().iloc[0],
            "features": {name: one.width for name, one in backbones.items()},
            "million weights": pd.Series(weights) / 1e6,
        }
    )


def main(work: Path, *sets: Path) -> None:
    rates = {(one.name, name): accuracy(work, one, name) for one in sets for name in SHORT_NAMES}
    print(pd.DataFrame(rates).T.round(3).to_string())
    means = pd.Series({key: rate["value"] for key, rate in rates.items()}).unstack().mean()
    print(means.round(3).to_string())
    print(cost(sorted(sets[0].glob("*/*"))[:TIMED_PHOTOS]).round(2).to_string())


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
