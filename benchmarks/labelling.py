"""What `label` gains over random picks, from no labels and through the exported graph.

    labelling.py FOLDER [TRIALS]    FOLDER holds index.csv (set, role, label) and convnext.npy
    labelling.py --speed            the time and memory to refit and choose a screenful

70% of a set is the pile, and the graph is asked about the rest. The true labels stand in for a
person, who labels as many photos as there are classes between refits.
"""

import resource
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from lastlayer.cache import from_arrays, write_cache
from lastlayer.export import export_model
from lastlayer.review.pile import Batch, Pile
from lastlayer.review.server import SCREENFUL
from lastlayer.serve_min.model import Model
from lastlayer.study import Study, open_study

LABELS_A_CLASS = (1, 2, 3, 5, 6, 10, 20)


def start_pile(features: np.ndarray, folder: Path) -> Path:
    write_cache(from_arrays(features, [""] * len(features)), folder / "pile.h5")
    (folder / "pile.toml").write_text('cache = "pile.h5"')
    return folder / "pile.toml"


def fill_in(pile: Pile, batch: Batch, truth: np.ndarray) -> None:
    filled = batch.photos.assign(label=truth[batch.photos.index])
    filled.to_csv(pile.labels.file, mode="a", header=False, index=False)


def delivered(study: Study, features: np.ndarray, labels: np.ndarray) -> float:
    with tempfile.TemporaryDirectory() as folder:
        export_model(study, folder)
        model = Model(folder)
    return np.mean(np.array(model.classes)[model.run(features)["logits"].argmax(axis=1)] == labels)


def trial(
    features: np.ndarray, labels: np.ndarray, seed: int, stops: Sequence[int] = LABELS_A_CLASS
) -> Iterator[dict[str, float]]:
    rng = np.random.default_rng(seed)
    given, fresh = np.split(rng.permutation(len(labels)), [int(0.7 * len(labels))])
    # A pile's order follows its digests, so a change in the last bits gives each trial its own.
    x, y, classes = features[given] * np.float32(1 + seed * 1e-6), labels[given], len(set(labels))
    with tempfile.TemporaryDirectory() as folder:
        pile = Pile(study_file := start_pile(x, Path(folder)))
        batch = pile.next_batch(classes)
        for each in range(1, max(stops) + 1):
            fill_in(pile, batch, y)
            batch = pile.next_batch(classes)
            if each not in stops:
                continue
            ours = delivered(open_study(study_file), features[fresh], labels[fresh])
            at_random = open_study(from_arrays(x[: each * classes], y[: each * classes]))
            shown = batch.progress.accuracy
            yield {
                "labels a class": each,
                "label": ours,
                "random": delivered(at_random, features[fresh], labels[fresh]),
                "shown - delivered": shown.value - ours if shown else np.nan,
                "in interval": float(shown.low <= ours <= shown.high) if shown else np.nan,
            }


def accuracy(folder: Path, trials: int) -> None:
    features, index = np.load(folder / "convnext.npy"), pd.read_csv(folder / "index.csv", dtype=str)
    home = index[(index["role"] == "home") & (index["set"] != "grocery")]
    # Numbered, or in a small random draw a rare "house" passes for a misspelt "horse".
    home = home.assign(label=pd.factorize(home["label"])[0])
    table = pd.DataFrame(
        {"set": name, **figures}
        for name, rows in home.groupby("set", sort=False)
        for seed in range(trials)
        for figures in trial(features[rows.index].astype("f4"), rows["label"].to_numpy(str), seed)
    )
    by_count = table.groupby("labels a class").mean(numeric_only=True).T
    gains = table.assign(gain=table["label"] - table["random"])
    by_set = gains.pivot_table("gain", "set", "labels a class")
    print((100 * pd.concat([by_count, by_set.add_prefix("gain on ", axis=0)])).round(1).to_string())
    print(f"{table['in interval'].mean():.1%} of {table['in interval'].count()} intervals cover")


def speed(photos: int, width: int = 768, classes: int = 10, screenfuls: int = 10) -> None:
    rng = np.random.default_rng(0)
    truth, features = rng.integers(classes, size=photos), rng.standard_normal((photos, width), "f4")
    features[:, :classes] += 4 * np.eye(classes, dtype="f4")[truth]
    with tempfile.TemporaryDirectory() as folder:
        study_file, times = start_pile(features, Path(folder)), []
        del features
        pile = Pile(study_file)
        for _ in range(screenfuls):
            start = time.perf_counter(), time.process_time()
            batch = pile.next_batch(SCREENFUL)
            times.append((time.perf_counter() - start[0], time.process_time() - start[1]))
            fill_in(pile, batch, truth)
    (wall, cpu), peak = np.max(times, axis=0), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(f"{photos:,} photos: at most {wall:.2f} s ({cpu:.2f} s of CPU), peak {peak / 1e6:.2f} GB")


if __name__ == "__main__":
    if sys.argv[1] == "--speed":
        speed(10_000)
        speed(200_000)
    else:
        accuracy(Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 5)
