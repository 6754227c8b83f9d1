"""A study at one moment of labelling, with its fit."""

from functools import cached_property

import numpy as np

from lastlayer.analysis.core.arrays import Floats, Ints, take
from lastlayer.analysis.errors import DataError
from lastlayer.cache.errors import InputError
from lastlayer.cache.sampling import drawing_order
from lastlayer.study import Study, Verdict, fit_study, judge
from lastlayer.study.fitted import Fitted
from lastlayer.study.rows.split import Role

_UNLABELLED_ROWS_IN_THE_FIT = 500
# While a target allows fewer mistakes than this among the photos that measure, the cut-off keeps a
# wide safety margin, and each further one narrows it.
_MISTAKES_TO_PROVE_A_TARGET = 20


class Snapshot:
    """The arrays go row for row with the cache.

    fitted: the study's own fit, on its labelled rows and a few others. None while there can be
        none, and then `problem` may say why.
    predicted, confidence, accepted, automatic: the held-out answers of the labelled rows.
    """

    def __init__(self, study: Study) -> None:
        self.study, self.digests = study, study.cache.rows["digest"]
        self.order = drawing_order(self.digests)
        in_fit = ~study.split.has(Role.UNLABELLED)
        in_fit[self.order[~in_fit[self.order]][:_UNLABELLED_ROWS_IN_THE_FIT]] = True
        self.fitted: Fitted | None = None
        self.problem = ""
        self.predicted, self.confidence = np.full(len(in_fit), -1), np.zeros(len(in_fit))
        self.accepted, self.automatic = np.zeros((2, len(in_fit)), bool)
        try:
            self.fitted = fit_study(study if in_fit.all() else study.select(np.flatnonzero(in_fit)))
        except (InputError, DataError) as error:  # such as a setting that names a class to come
            self.problem = str(error) if (study.split.train_labels >= 0).any() else ""
        else:
            answers = self.fitted.held_out
            self.predicted[in_fit], self.confidence[in_fit] = answers.predicted, answers.confidence
            self.accepted[in_fit], self.automatic[in_fit] = answers.accepted, answers.automatic

    def probabilities(self, rows: Ints) -> Floats:
        """(rows, classes), by the model as it would ship. No columns without a fit."""
        if self.fitted is None or not len(rows):
            return np.zeros((len(rows), 0))
        logits = self.study.cache.logits
        inputs = self.study.features if self.fitted.takes_features or logits is None else logits
        layer = self.fitted.layer
        return layer.calibrator.probabilities(layer.head.logits(take(inputs, rows)))

    @cached_property
    def verdict(self) -> Verdict | None:
        return judge(self.fitted) if self.fitted else None

    @cached_property
    def proof_is_cheap(self) -> bool:
        """Whether more photos that measure would hardly loosen the cut-off."""
        target = self.study.settings.confidence.max_error or 0.1
        measuring = self.study.split.has(Role.VALIDATION, Role.SHIFTED).sum()
        return bool(measuring * target >= _MISTAKES_TO_PROVE_A_TARGET)
