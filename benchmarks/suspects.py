"""Precision and recall of suspect labels against cleanlab's, on the same probabilities.

python benchmarks/suspects.py
"""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from lastlayer.analysis import fit_probe, fit_temperature
from lastlayer.analysis.checks.suspects import fit_label_noise
from lastlayer.analysis.core.arrays import softmax
from lastlayer.cache import EXAMPLE_STUDY
from lastlayer.study import open_study
from lastlayer.study.rows.split import Role


def lastlayer(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return fit_label_noise(logits, labels, labels).chance_wrong(logits, labels) > 0.5


def cleanlab(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    from cleanlab.filter import find_label_issues

    return find_label_issues(labels, softmax(logits, fit_temperature(logits, labels)), n_jobs=1)


def main(path: Path = EXAMPLE_STUDY, finders: Sequence[Callable] = (lastlayer, cleanlab)) -> None:
    study, random = open_study(path), np.random.default_rng(1)
    for name, role in (
        ("Stanford breeds", Role.TRAIN),
        ("Oxford dogs", Role.SHIFTED),
        ("Oxford cats", Role.OUTSIDE),
    ):
        rows = study.split.rows(role)
        x, (names, truth) = (
            study.data.features[:][rows],
            np.unique(study.cache.rows["label"][rows], return_inverse=True),
        )
        flipped = random.random(len(rows)) < 0.05
        labels = (truth + flipped * random.integers(1, len(names), len(rows))) % len(names)
        logits, folds = np.empty((len(rows), len(names))), random.permutation(len(rows)) % 3
        for held in (folds == fold for fold in range(3)):
            logits[held] = fit_probe(x[~held], labels[~held], 0.2).logits(x[held])
        for finder in finders:
            found = finder(logits, labels)
            hits = flipped[found].sum()
            print(
                f"{name} ({len(names)} classes, {flipped.sum()} flipped), {finder.__name__}: "
                f"precision {hits / found.sum():.1%}, recall {hits / flipped.sum():.1%}"
            )


if __name__ == "__main__":
    main()
