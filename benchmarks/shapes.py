"""Studies of other shapes than the example's: small and wide, and cross-validated."""

import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from lastlayer.analysis.probe import PENALTIES
from lastlayer.cache import from_arrays, write_cache
from lastlayer.serve_min.threads import usable_cpus
from lastlayer.study import fit_study, open_study
from sklearn_study import hybrid_parts, temperature
from timing import LASTLAYER, agree, process, show, timed


def _report(*cache: Path) -> float:
    def fresh() -> None:
        with tempfile.TemporaryDirectory() as out:
            process(*LASTLAYER, "report", *cache, "--out", out)

    return timed(fresh, 3)[0]


def small_and_wide() -> None:
    random, labels, dogs = np.random.default_rng(0), np.arange(123) % 6, _report()
    with tempfile.TemporaryDirectory() as folder, ExitStack() as others:
        for width in (4096, 2048):
            x = 0.2 * random.normal(size=(6, width))[labels] + random.normal(size=(123, width))
            write_cache(from_arrays(np.maximum(x, 0), labels), cache := Path(folder, f"{width}.h5"))
            show(f"123 rows of {width:,} features", _report(cache), "the dog study", dogs)
        for _ in range(usable_cpus()):
            job = others.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
            others.callback(job.kill)
        ours = _report(cache)
        with patch.dict(os.environ, OPENBLAS_NUM_THREADS="1"):
            show("The same on busy cores", ours, "one BLAS thread", _report(cache))


def cross_validated(suite: Path) -> None:
    """The probe's path and the default gate in the same folds, on the first set of the suite."""
    index = pd.read_csv(suite / "index.csv", dtype=str)
    rows = index[(index["set"] == index["set"][0]) & (index["role"] == "home")]
    x = np.load(suite / "convnext.npy")[rows.index].astype(np.float32)
    ours, fitted = timed(lambda: fit_study(open_study(from_arrays(x, rows["label"]))), 2)
    y, folds = fitted.split.labels, fitted.data.folds

    def peer(threads: int) -> tuple[np.ndarray, np.ndarray]:
        penalties, heads = [p for p in PENALTIES if p >= 0.5 / len(y)], {}
        logits, parts = np.empty((len(penalties), len(y), y.max() + 1)), np.empty((len(y), 3))
        with threadpool_limits(threads):
            for fold in (*range(folds.max() + 1), -1):
                train = folds != fold
                model = LogisticRegression(class_weight="balanced", warm_start=True, max_iter=2000)
                scaler = StandardScaler().fit(x[train])
                z = scaler.transform(x)
                for place, penalty in enumerate(penalties):
                    model.set_params(C=1 / (penalty * train.sum())).fit(z[train], y[train])
                    weight = model.coef_ / scaler.scale_
                    heads[fold, place] = weight, model.intercept_ - weight @ scaler.mean_
                    logits[place, ~train] = model.decision_function(z)[~train]
            best = int(np.argmin([temperature(one, y)[1] for one in logits]))
            for fold in (*range(folds.max() + 1), -1):
                train, judged = folds != fold, (folds == fold) | (fold < 0)
                scored = hybrid_parts(x[train], y[train], x[judged], *heads[fold, best])
                parts[~train] = scored[~train[judged]]
        return logits[best].argmax(axis=1) == y, StandardScaler().fit_transform(parts).mean(axis=1)

    runs = [timed(lambda n=n: peer(n)) for n in {1, usable_cpus()}]
    theirs, (right, scores) = min(runs, key=lambda run: run[0])
    show(f"Cross-validated probe and gate on {len(y):,} rows", ours, "scikit-learn", theirs)
    agree("difference in accuracy", abs(right.mean() - fitted.held_out.correct.mean()), 0.01)
    agree(
        "1 - correlation of gate scores",
        1 - np.corrcoef(scores, fitted.held_out.gate_score)[0, 1],
        0.02,
    )
