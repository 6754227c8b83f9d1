"""What `label` gains in accuracy over a random draw, from no labels and through the exported graph.

    labelling.py FOLDER [TRIALS]    FOLDER holds index.csv (set, role, label) and convnext.npy
    labelling.py --speed            the time to choose a screenful, and to open a large store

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
from lastlayer.cache.label_store import Chosen, Kind, LabelStore, Record
from lastlayer.export import export_model
from lastlayer.review.pile import Pile
from lastlayer.review.queue import Batch
from lastlayer.serve_min.model import Model
from lastlayer.study import Study, open_study

LABELS_A_CLASS = (1, 2, 3, 5, 10)


def start_pile(features: np.ndarray, folder: Path) -> Pile:
    write_cache(from_arrays(features, [""] * len(features)), folder / "pile.h5")
    (folder / "pile.toml").write_text('cache = "pile.h5"\n[confidence]\nmax_error = 0.05')
    return Pile(folder / "pile.toml")


def fill_in(pile: Pile, batch: Batch, truth: np.ndarray) -> None:
    pile.store.add(
        Record(Kind.LABEL, one.digest, str(truth[int(one.path.split()[1])]), one.chosen)
        for one in batch.questions
    )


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
        pile = start_pile(x, Path(folder))
        for each in range(1, max(stops) + 1):
            fill_in(pile, pile.next_batch(classes), y)
            if each in stops:
                at_random = open_study(from_arrays(x[: each * classes], y[: each * classes]))
                yield {
                    "looks a class": each,
                    "label": delivered(pile.study(), features[fresh], labels[fresh]),
                    "random": delivered(at_random, features[fresh], labels[fresh]),
                }


def accuracy(folder: Path, trials: int) -> None:
    features, index = np.load(folder / "convnext.npy"), pd.read_csv(folder / "index.csv", dtype=str)
    home = index[(index["role"] == "home") & (index["set"] != "grocery")]
    # Numbered, or in a small random draw a rare "house" passes for a misspelt "horse".
    home = home.assign(label=pd.factorize(home["label"])[0])
    table = pd.DataFrame(
        figures
        for _, rows in home.groupby("set", sort=False)
        for seed in range(trials)
        for figures in trial(features[rows.index].astype("f4"), rows["label"].to_numpy(str), seed)
    )
    print((100 * table.groupby("looks a class").mean().T).round(1).to_string())


def speed(photos: int, width: int = 768, classes: int = 10, screenfuls: int = 10) -> None:
    rng = np.random.default_rng(0)
    truth, features = rng.integers(classes, size=photos), rng.standard_normal((photos, width), "f4")
    features[:, :classes] += 4 * np.eye(classes, dtype="f4")[truth]
    with tempfile.TemporaryDirectory() as folder:
        pile, times = start_pile(features, Path(folder)), []
        del features
        for _ in range(screenfuls):
            start = time.perf_counter(), time.process_time()
            batch = pile.next_batch(24)
            times.append((time.perf_counter() - start[0], time.process_time() - start[1]))
            fill_in(pile, batch, truth)
    (wall, cpu), peak = np.max(times, axis=0), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(f"{photos:,} photos: at most {wall:.2f} s ({cpu:.2f} s of CPU), peak {peak / 1e6:.2f} GB")


def store_speed(count: int) -> None:
    """Beside pandas on the same labels as a CSV file, which checks nothing."""
    records = [
        Record(Kind.LABEL, f"{n:064x}", f"class {n % 50}", Chosen.RANDOM, path=f"photos/{n}.jpg")
        for n in range(count)
    ]
    with tempfile.TemporaryDirectory() as folder:
        store, table = LabelStore(Path(folder, "a.labels.db")), Path(folder, "a.csv")
        store.add(records)
        pd.DataFrame(store.read()).to_csv(table, index=False)
        start = time.perf_counter()
        store.read()
        middle = time.perf_counter()
        list(pd.read_csv(table, dtype=str).itertuples())
        ours, theirs = middle - start, time.perf_counter() - middle
    print(f"{count:,} records open in {ours:.2f} s; pandas reads them as rows in {theirs:.2f} s")


if __name__ == "__main__":
    if sys.argv[1] == "--speed":
        store_speed(100_000)
        speed(10_000)
        speed(200_000)
    else:
        accuracy(Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 5)
