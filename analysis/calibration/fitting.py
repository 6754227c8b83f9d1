"""Which rows set the temperature and the thresholds."""

from enum import StrEnum

import numpy as np

from ..checks.strays import NO_STRAYS, Strays, find_strays
from ..core.arrays import Ints, Rows, rows_by_value
from ..core.cross_fitting import CrossFit, cross_fit, single_fit
from ..core.data import Data, without_middle
from ..core.threads import Run
from ..errors import DataError
from ..heads.fitting import Head
from .temperature import Calibration, Temperature, calibrate

MAX_CALIBRATION_ROWS = 20_000
MIN_GROUPS_TO_CROSS_FIT = 50
# The shifted rows set the temperature only if they are enough to prove the targets too, and if it
# moves the mean confidence of the calibration rows this little. Otherwise home would pay for them.
_MIN_SHIFTED_ROWS = 500
_MAX_SOFTENING, _MAX_SHARPENING = 0.035, 0.025


class Source(StrEnum):
    """Where the temperature comes from: `Data.calibration`, or `Data.shifted`."""

    VALIDATION = "validation"
    SHIFTED = "shifted"


def can_cross_fit(data: Data, rows: Ints) -> bool:
    return bool(np.count_nonzero(np.bincount(data.groups[rows])) >= MIN_GROUPS_TO_CROSS_FIT)


def source_rows(head: Head, source: Source) -> Ints:
    """Rows of a class that the head has not learnt are left out: no threshold can help them."""
    mask = head.data.shifted if source == Source.SHIFTED else head.data.calibration
    mask = mask & head.can_predict_label
    mask[head.strays.suspected] = False
    return np.flatnonzero(mask)


def stray_rows(head: Head) -> Strays:
    """Among the rows that fit the gate or set its threshold."""
    data, plain = head.data, head.for_training_mix()
    held_out = data.calibration | (data.train & (data.labels == data.train_labels))
    rows = data.sample(np.flatnonzero(held_out & head.can_predict_label), MAX_CALIBRATION_ROWS)
    if data.n_classes < 2 or not data.calibration[rows].any():
        return NO_STRAYS
    logits, labels = plain.logits(rows)[:], data.labels[rows]
    p = calibrate(logits, labels).calibrator.probabilities(logits)[np.arange(len(rows)), labels]
    strays = find_strays(without_middle(Rows(data.features, rows), data.n_middle), labels, p)
    return Strays(rows[strays.found], rows[strays.suspected], rows[strays.doubtful])


def possible_sources(head: Head) -> list[Source]:
    if not len(source_rows(head, Source.VALIDATION)):
        return []
    enough = can_cross_fit(head.data, source_rows(head, Source.SHIFTED))
    return [Source.VALIDATION, Source.SHIFTED] if enough else [Source.VALIDATION]


def promised_rows(head: Head, source: Source | None) -> list[Ints]:
    """The sets of rows on each of which a threshold must hold, with the first source's first.

    A source with too few calibration rows for a promise of its own joins the first.
    """
    if source is None:
        return []
    data, rows = head.data, source_rows(head, Source.VALIDATION)
    later = [rows[places] for places in rows_by_value(data.sources[rows])[1:]]
    apart = [part for part in later if can_cross_fit(data, part)]
    first = np.setdiff1d(rows, np.concatenate(apart)) if apart else rows
    return [first, *apart, *([source_rows(head, source)] if source == Source.SHIFTED else [])]


def choose_source(head: Head, asked: Source | None, run: Run) -> Source | None:
    """The shifted rows, if they are many and their temperature suits the calibration rows too.

    None if no row can be held out.
    """
    sources = possible_sources(head)
    if asked == Source.SHIFTED and asked not in sources:
        raise DataError(
            f'serve_from = "shifted" needs validation rows and {MIN_GROUPS_TO_CROSS_FIT} '
            "shifted photos"
        )
    if not sources:
        return None
    if asked or len(sources) == 1 or np.count_nonzero(head.data.shifted) < _MIN_SHIFTED_ROWS:
        return asked or Source.VALIDATION
    fits = [run(fit_calibrations, head, source).final_fit for source in sources]
    before, after = run(_mean_confidences, head, fits)
    suits = -_MAX_SOFTENING <= after - before <= _MAX_SHARPENING
    return Source.SHIFTED if suits else Source.VALIDATION


def _mean_confidences(head: Head, fits: list[Calibration]) -> list[float]:
    rows = head.data.sample(source_rows(head, Source.VALIDATION), MAX_CALIBRATION_ROWS)
    logits = head.logits(rows)[:]
    return [float(fit.calibrator.probabilities(logits).max(axis=1).mean()) for fit in fits]


def fit_calibrations(head: Head, source: Source | None) -> CrossFit[Calibration]:
    """A temperature for each fold of the source's rows. Without a source, the raw logits."""
    data = head.data
    if source is None:
        return single_fit(Calibration(Temperature(1.0), 0, 0, supported=False), len(data))
    rows = data.sample(source_rows(head, source), MAX_CALIBRATION_ROWS)
    logits = (head.for_training_mix() if source == Source.VALIDATION else head).logits(rows)[:]

    def fit(kept: Ints, fold: int) -> Calibration:
        return calibrate(logits[np.isin(rows, kept)], data.labels[kept], data.group_size(kept))

    return cross_fit(fit, rows, data.folds)
