"""Precision and recall of suspect labels against cleanlab's, on the same probabilities.

python benchmarks/suspects.py
"""

import numpy as np
from cleanlab.filter import find_label_issues

from lastlayer.analysis import fit_probe, fit_temperature
from lastlayer.analysis.arrays import softmax
from lastlayer.analysis.suspects import fit_label_noise
from lastlayer.study import open_study
from lastlayer.study.rows.split import Role


def main() -> None:
    study, random = open_study(), np.random.default_rng(1)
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
        p = softmax(logits, fit_temperature(logits, labels))
        for who, found in {
            "lastlayer": np.flatnonzero(
                fit_label_noise(logits, labels, labels).chance_wrong(logits, labels) > 0.5
            ),
            "cleanlab": np.flatnonzero(find_label_issues(labels, p, n_jobs=1)),
        }.items():
            hits = flipped[found].sum()
            print(
                f"{name} ({len(names)} classes, {flipped.sum()} flipped), {who}: precision "
                f"{hits / len(found):.1%}, recall {hits / flipped.sum():.1%}"
            )


if __name__ == "__main__":
    main()
