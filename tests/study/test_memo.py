"""A rerun equals a first run, whichever one thing has changed."""

import gc
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields, is_dataclass, replace

import numpy as np
import pytest

from helpers import make_cache
from lastlayer.analysis.core.data import Data
from lastlayer.cache import write_cache
from lastlayer.study import Settings, fit_study, measure_study, open_study, records
from lastlayer.study import memo as memo_module
from lastlayer.study.memo import Memo
from lastlayer.study.settings import Budget

NAMES = ["0", "90", "180", "270"]
CACHE = make_cache(
    NAMES, shifted=120, outside=80, own=NAMES, box_fraction=np.linspace(0, 1, 1040),
    site=np.arange(1040) % 2, pair=np.arange(1040) // 2,
)  # fmt: skip
CHANGES = {
    "seed": 1,
    "head": "probe",
    "serve_from": "shifted",
    "class_mix": dict(zip(NAMES, [1, 2, 3, 4], strict=True)),
    "confidence.max_error": 0.07,
    "slices": ("site",),
    "aliases": {"zzz": "0"},
    "budgets": {"test_accuracy": Budget(min=0.5)},
    "roles.home": "away",
    "roles.outside": ("90",),
    "roles.unseen": ("zzz",),
    "roles.learn_from": ("away",),
    "confidence.max_missed": {"90": 0.05},
    "roles.ignore": ("away",),
    "splits.validation": 0.3,
    "splits.test": 0.3,
    "splits.group": "pair",
    "gate.method": "knn",
    "gate.accept": 0.995,
    "gate.max_outside": 0.2,
    "gate.recheck": {"site": "1"},
    "gate.box_bins": (0.2,),
    "confidence.min_confidence": 0.9,
    "confidence.bins": 4,
    "confidence.coverage": 0.8,
    "few_shot.shots": (2,),
    "few_shot.seeds": 1,
    "few_shot.shifted_shots": (2,),
    "few_shot.shifted_weight": 30.0,
    "scale.kind": "ordered",
}
TESTED_APART = {
    "labels",
    "augment",
    "splits.remake",
    "splits.near_copies",
    "scale.period",
    "corrections",
}
NOT_MEASURED = {"format", "cache", "title", "credit"}


def changed(key, value):
    table, _, name = key.rpartition(".")
    if table:
        name, value = table, replace(getattr(Settings(), table), **{name: value})
    return replace(Settings(), **{name: value})


def sections(cache, settings, folder=None):
    fitted = fit_study(open_study(cache, settings, Memo(folder)))
    return [
        measure_study(fitted).headline,
        fitted.final_fit.confidence.tolist(),
        *measure_study(fitted, details=True).sections,
    ]


@pytest.fixture(scope="module")
def first_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("memo")
    return folder, sections(CACHE, Settings(), folder)


@pytest.fixture
def assert_fresh(first_run, tmp_path):
    folder = shutil.copytree(first_run[0], tmp_path / "memo")

    def check(cache, settings):
        assert sections(cache, settings, folder) == sections(cache, settings) != first_run[1]

    return check


def test_every_setting_is_listed():
    keys = set()
    for name, value in vars(Settings()).items():
        keys |= {f"{name}.{f.name}" for f in fields(value)} if is_dataclass(value) else {name}
    assert keys == CHANGES.keys() | TESTED_APART | NOT_MEASURED


@pytest.mark.parametrize("key", CHANGES)
def test_one_changed_setting(assert_fresh, key):
    assert_fresh(CACHE, changed(key, CHANGES[key]))


def test_changed_data(assert_fresh, tmp_path):
    assert_fresh(replace(CACHE, features=CACHE.features[::-1]), Settings())
    bias = CACHE.outputs.bias + np.float32([1, 0, 0, 0])
    assert_fresh(replace(CACHE, outputs=replace(CACHE.outputs, bias=bias)), Settings())
    features = CACHE.features.copy()
    features[1] = features[0] + 0.01
    for near_copies in (True, False):
        assert_fresh(replace(CACHE, features=features), changed("splits.near_copies", near_copies))
    split = replace(CACHE, rows=CACHE.rows.assign(split=["train", "test"] * 520))
    assert_fresh(split, Settings())
    write_cache(replace(CACHE, features=CACHE.features + 1), tmp_path / "view.h5")
    assert_fresh(CACHE, Settings(augment=(tmp_path / "view.h5",)))
    (tmp_path / "fixes.csv").write_text("path,label\nrow 0,90\nrow 1,\n")
    assert_fresh(CACHE, Settings(corrections=tmp_path / "fixes.csv"))
    circle = replace(Settings().scale, kind="circular", period=360)
    assert_fresh(split, replace(changed("splits.remake", True), scale=circle))


def test_a_rerun_does_not_refit_and_survives_a_damaged_memo(first_run, tmp_path, monkeypatch):
    folder = shutil.copytree(first_run[0], tmp_path / "memo")
    next(folder.glob("fit_and_score_gate*")).write_bytes(b"damaged")
    monkeypatch.setattr(Data, "training_set", None)
    assert sections(CACHE, Settings(), folder) == first_run[1]
    assert sections(CACHE, changed("gate.accept", 0.9), folder) != first_run[1]


def test_a_stage_cannot_close_over_what_is_not_in_its_key():
    hidden = 1
    with pytest.raises(TypeError, match="more than its inputs"):
        Memo()(lambda: hidden)


def test_code_in_a_subpackage_is_part_of_the_key(tmp_path, monkeypatch):
    (tmp_path / "gates").mkdir()
    monkeypatch.setattr("lastlayer.analysis.__file__", str(tmp_path / "__init__.py"))
    before = memo_module._code_digest.__wrapped__()
    (tmp_path / "gates" / "new.py").write_text("pass")
    assert memo_module._code_digest.__wrapped__() != before


def test_results_load_side_by_side_while_garbage_is_collected(tmp_path):
    """A collection that hands over to another thread in mid-parse broke NumPy's reader."""
    records.save(file := tmp_path / "one.npz", [np.arange(3)] * 9)

    def load_at_depth(depth):
        return load_at_depth(depth - 1) if depth else records.load(file)

    thresholds = gc.get_threshold()
    gc.set_threshold(10)
    gc.callbacks.append(lambda *_: time.sleep(1e-5))
    try:
        with ThreadPoolExecutor(2) as pool:
            loaded = list(pool.map(load_at_depth, range(40)))
    finally:
        gc.callbacks.pop()
        gc.set_threshold(*thresholds)
    assert np.shape(loaded) == (40, 9, 3)
