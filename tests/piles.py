"""A pile of rows to label, and a scripted person."""

from dataclasses import replace

import numpy as np
import pandas as pd

from helpers import clusters
from lastlayer.cache import from_arrays, write_cache
from lastlayer.cache.label_store import Kind, Record
from lastlayer.study import open_study

NAMES = np.array(["red", "green", "<b>blue</b>", "=grey"])
FEATURES, NUMBERS = clusters(each=60, noise=1.5)
PATHS = [f"{number} é&#.jpg" for number in np.random.default_rng(0).permutation(len(NUMBERS))]
TRUTH = dict(zip(PATHS, NAMES[NUMBERS].tolist(), strict=True))


def write_pile(folder, features=FEATURES, paths=PATHS, labels=None, name="pile", **changes):
    """Writes the cache anew, as `extract` would, and a study file unless there is one."""
    labels = [""] * len(features) if labels is None else labels
    cache = from_arrays(features, labels, columns={"path": paths} if paths else {})
    (folder / f"{name}.h5").unlink(missing_ok=True)
    write_cache(replace(cache, **changes), folder / f"{name}.h5")
    if not (study := folder / f"{name}.toml").exists():
        study.write_text(f'cache = "{name}.h5"\n[confidence]\nmax_error = 0.05\n')
    return study


def answer(pile, count, person=TRUTH.get):
    """Answers a batch as the page would. The person gives None to skip."""
    questions, records = pile.next_batch(count).questions, []
    for one in questions:
        label = person(one.path)
        records.append(
            Record(Kind.LABEL if label else Kind.SKIP, one.digest, label or "", one.chosen)
        )
    pile.store.add(records)
    return questions


def digest_of(pile, path):
    rows = pile.study().cache.rows
    return rows["digest"][rows["path"] == path].item()


def in_force(study_file):
    """By path, the class that each photo has."""
    study = open_study(study_file)
    labels = zip(study.cache.rows["path"], study.split.corrected_labels, strict=True)
    return {path: study.split.classes[number] for path, number in labels if number >= 0}


def read(file):
    return pd.read_csv(file, dtype=str, keep_default_na=False)
