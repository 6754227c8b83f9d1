"""`Classifier` against scikit-learn doing the same job: a fit, one answer, and the import.

    fit_speed.py [ROWSxFEATURES[xMIDDLE]...]     such as 20000x2048, too slow to be a default

On the same folds and penalties, the peer chooses and refits a logistic regression, fits a
temperature to its held-out logits, and fits a Ledoit-Wolf gate for each fold and for all rows. It
does not look for near copies or wrong labels, and fits no prediction sets or error cut-offs. With
middle layers it searches once, on all columns, where we search with and without them.
"""

import sys
import timeit
from collections.abc import Iterable

import numpy as np
import pandas as pd
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
from sklearn.model_selection import PredefinedSplit
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from large_probe import generated
from lastlayer import Classifier
from lastlayer.analysis.core.default_split import split_rows
from lastlayer.analysis.heads.probe import PENALTIES
from lastlayer.serve_min.threads import usable_cpus
from sklearn_study import hybrid_parts, temperature
from timing import agree, process, show, timed

SHAPES = (
    *((200, 384), (200, 2048), (2000, 384), (2000, 2048), (20_000, 384), (20_000, 1024)),
    *((300, 768, 1344), (2000, 768, 1344)),  # the default backbone's features and middle layers
)
CLASSES = 10
ROUNDS, SECONDS_FOR_REPEATS = 3, 5


def scikit_learn(
    x: np.ndarray, y: np.ndarray, folds: np.ndarray, solver_threads: int, n_middle: int
) -> tuple[np.ndarray, np.ndarray]:
    """Held-out probabilities and gate scores."""
    penalties = np.array([p for p in PENALTIES if p >= min(0.5 / len(y), 2e-3)])
    scaler = StandardScaler().fit(x)
    search = LogisticRegressionCV(
        Cs=1 / (penalties * len(y)),
        cv=PredefinedSplit(folds),
        l1_ratios=(0,),
        scoring="neg_log_loss",
        class_weight="balanced",
        max_iter=2000,
        use_legacy_attributes=False,
    )
    with threadpool_limits(solver_threads):
        search.fit(scaler.transform(x), y)

    def unscaled(weight: np.ndarray, bias: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        weight = weight / scaler.scale_
        return weight.astype(x.dtype), (bias - weight @ scaler.mean_).astype(x.dtype)

    by_fold = search.coefs_paths_[:, 0, np.abs(search.Cs_ - search.C_).argmin()]
    logits, parts = np.empty((len(y), y.max() + 1)), np.empty((len(y), 3))
    for fold, coefficients in zip(np.unique(folds), by_fold, strict=True):
        held, (weight, bias) = folds == fold, unscaled(coefficients[:, :-1], coefficients[:, -1])
        logits[held] = x[held] @ weight.T + bias
        parts[held] = hybrid_parts(x[~held], y[~held], x[held], weight, bias, n_middle)
    served = unscaled(search.coef_, search.intercept_)
    hybrid_parts(x, y, x[:1], *served, n_middle)  # the gate to serve
    probabilities = softmax(logits / temperature(logits, y)[0], axis=1)
    return probabilities, StandardScaler().fit_transform(parts).mean(axis=1)


def _faster_solver_threads(x: np.ndarray, y: np.ndarray) -> int:
    """scikit-learn's solver is often slower on several threads than on one."""
    z = StandardScaler().fit_transform(x)

    def seconds(threads: int) -> float:
        with threadpool_limits(threads):
            return timed(lambda: LogisticRegression(C=1 / len(y)).fit(z, y), 2)[0]

    return min({1, usable_cpus()}, key=seconds)


def compare(rows: int, width: int, n_middle: int = 0) -> None:
    """Quick shapes get the best of several alternating rounds."""
    x, y = generated(rows, CLASSES, width + n_middle)
    names = [f"feature{n}" for n in range(width)] + [f"middle{n}" for n in range(n_middle)]
    table = pd.DataFrame(x, columns=names, copy=False)
    folds, threads, rounds = split_rows(x, y, None, 0).folds, _faster_solver_threads(x, y), []
    while len(rounds) < ROUNDS and np.sum(rounds) < SECONDS_FOR_REPEATS:
        ours, classifier = timed(lambda: Classifier(max_error=0.05).fit(table, y))
        theirs, (probabilities, scores) = timed(
            lambda: scikit_learn(x, y, folds, threads, n_middle)
        )
        rounds.append([ours, theirs])
    ours, theirs = np.min(rounds, axis=0)
    middle = f" and {n_middle:,} from middle layers" if n_middle else ""
    show(f"Fit {rows:,} rows of {width:,} features{middle}", ours, "scikit-learn", theirs)
    held_out, right = classifier.held_out_, probabilities.argmax(axis=1) == y
    agree(
        f"our held-out accuracy falls short of their {right.mean():.1%} by",
        right.mean() - held_out.correct.mean(),
        0.5 / np.sqrt(len(y)),  # the most that an accuracy's standard error can be
    )
    agree(
        "1 - correlation of gate scores", 1 - np.corrcoef(scores, held_out.gate_score)[0, 1], 0.05
    )
    seconds = timeit.repeat(lambda: classifier.answer(x[:1]), number=1, repeat=200)
    print(f"  answer for one row, median: {1000 * np.median(seconds):.2f} ms", flush=True)


def imports() -> None:
    for statement in ("import lastlayer", "from lastlayer import Classifier"):
        code = f"import timeit; print(timeit.timeit({statement!r}, number=1))"
        seconds = min(float(process(sys.executable, "-c", code)) for _ in range(ROUNDS))
        print(f"{statement}: {seconds:.2g} s", flush=True)


def main(shapes: Iterable[tuple[int, ...]] = SHAPES) -> None:
    imports()
    for shape in shapes:
        compare(*shape)


if __name__ == "__main__":
    main([tuple(map(int, shape.split("x"))) for shape in sys.argv[1:]] or SHAPES)
