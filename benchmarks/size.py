"""Time and peak memory of `lastlayer report` on a generated cache. Linux only.

python benchmarks/size.py ROWS CLASSES [FOLDER]
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from lastlayer.cache import Cache, Outputs, Provenance, Recipe, Source, write_cache
from lastlayer.cache.matrices import Lazy
from timing import LASTLAYER

WIDTH = 768
NOISE = 6.0


def generated(count: int, classes: int, width: int) -> Cache:
    """Gaussian classes and their ideal head: 90% home rows, 5% shifted and 5% outside."""
    random = np.random.default_rng(0)
    centres = random.standard_normal((classes + 1, width), np.float32)
    share = np.arange(count) / count
    labels = np.where(share < 0.95, random.integers(classes, size=count), classes)

    def features(rows: slice) -> np.ndarray:
        return centres[labels[rows]] + NOISE * random.standard_normal(
            (len(labels[rows]), width), np.float32
        )

    names = [f"class {number}" for number in range(classes)]
    rows = pd.DataFrame(
        {
            "path": [f"photos/{number}.jpg" for number in range(count)],
            "source": np.where(share < 0.9, "home", "away"),
            "split": "",
            "label": np.array([*names, "other"], object)[labels],
            "box_fraction": random.random(count),
            "width": 0,
            "height": 0,
            "digest": [f"{number:064x}" for number in range(count)],
        }
    )
    weight = centres[:classes] / NOISE**2
    head = Outputs(names, [""] * classes, weight, -(weight * centres[:classes]).sum(axis=1) / 2)
    sources = [Source("home", "generated"), Source("away", "generated")]
    return Cache(
        rows,
        Lazy((count, width), features),
        sources,
        Provenance(Recipe("generated")),
        head,
        compact=True,
    )


def main(count: int, classes: int, where: str | None, width: int = WIDTH) -> None:
    with tempfile.TemporaryDirectory(dir=where) as folder:
        write_cache(generated(count, classes, width), cache := Path(folder, "generated.h5"))
        for name, extra in (("first run", []), ("rerun", ["--accept", "0.95"])):
            start = time.perf_counter()
            child = subprocess.Popen(
                [*LASTLAYER, "report", cache, "--out", folder, *extra], stdout=subprocess.DEVNULL
            )
            _, status, usage = os.wait4(child.pid, 0)
            if status:
                raise SystemExit("the report failed")
            print(
                f"{count:,} rows, {classes:,} classes, {name}: {time.perf_counter() - start:.1f} "
                f"s, peak {usage.ru_maxrss / 1e6:.2f} GB",
                flush=True,
            )
        for row in json.loads(Path(folder, "results.json").read_text())["tables"]["heads"]:
            if row["rows"] == "test":
                print(f"  test accuracy, {row['head']}: {row['top_1']['value']:.2%}")


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3] if sys.argv[3:] else None)
