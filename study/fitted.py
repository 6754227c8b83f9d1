"""Work out `Classifier`'s arguments from a study, and fit it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from lastlayer.analysis.calibration.fitting import Source
from lastlayer.analysis.classifier import Classifier, Fit
from lastlayer.analysis.core.arrays import Computed
from lastlayer.analysis.core.cross_fitting import single_fit
from lastlayer.analysis.core.data import Data, OwnHead
from lastlayer.analysis.heads.fitting import Head, HeadKind
from lastlayer.analysis.heads.linear import LinearHead
from lastlayer.analysis.last_layer import LastLayer
from lastlayer.analysis.policy.held_out import Outcomes
from lastlayer.cache.errors import InputError
from lastlayer.cache.matrices import take

from .rows.names import ClassIndex
from .rows.split import Split
from .rows.study import Study
from .settings import unknown


@dataclass(frozen=True)
class Fitted(Fit):
    """A study with its fit. Every figure is a mask over `held_out`."""

    study: Study
    classifier: Classifier

    @property
    def split(self) -> Split:
        return self.study.split

    @property
    def data(self) -> Data:
        return self.head.data

    @property
    def layer(self) -> LastLayer:
        return self.classifier.layer_

    @property
    def held_out(self) -> Outcomes:
        return self.classifier.held_out_

    @property
    def takes_features(self) -> bool:
        """False where the head is imported logits that no linear layer reproduces."""
        return self.data.features is self.study.features


def fit_study(study: Study) -> Fitted:
    """The one fit behind the report, a comparison and the exported graph."""
    settings, data, on_logits = study.settings, study.data, _on_stored_logits(study)
    kind = check_head(study)
    if on_logits and (kind == HeadKind.OWN or not data.train.any()):
        data = on_logits
    classifier = Classifier(
        max_error=settings.confidence.max_error,
        accept=settings.gate.accept,
        max_missed=_by_class_name(study, settings.confidence.max_missed, "max_missed"),
        min_confidence=settings.confidence.min_confidence,
        coverage=settings.confidence.coverage,
        class_mix=(
            settings.class_mix
            if isinstance(settings.class_mix, str)
            else _by_class_name(study, settings.class_mix, "class_mix")
        ),
        gate=settings.gate.method,
        seed=settings.seed,
    )
    fit = classifier.fit_split(
        data,
        np.array(study.split.classes, object),
        head_kind=kind,
        source=None if settings.serve_from == "auto" else Source(settings.serve_from),
        max_outside=settings.gate.max_outside,
        run=study.memo,
    )
    if on_logits and on_logits.own_head:
        own = Head(on_logits, HeadKind.OWN, single_fit(on_logits.own_head.used, len(data)))
        fit = replace(fit, heads={HeadKind.OWN: own, **fit.heads})
    return Fitted(**vars(fit), study=study, classifier=classifier)


def check_head(study: Study) -> HeadKind | None:
    """The head that the settings ask for, if they do. Raises if the study cannot have one."""
    asked, why_not = study.settings.head, study.own_outputs[1]
    if not study.split.classes:
        raise InputError(
            f"{study.notes.home} has no labels. Give class folders or a table with labels as the "
            "first source, name the classes with `extract --model siglip2 --names FILE`, or label "
            "some photos with `lastlayer label`"
        )
    if asked == "own" and why_not:
        raise InputError(f'head = "own" is not possible: {why_not}')
    if not study.data.train.any() and (asked == "probe" or why_not):
        raise InputError(
            f"{study.notes.home} has no training rows to fit a probe on"
            + (f", and {why_not}" if why_not else "")
            + ". To split it anew, set remake = true under [splits] in a STUDY.toml"
        )
    return None if asked == "auto" else HeadKind(asked)


def _on_stored_logits(study: Study) -> Data | None:
    """For imported logits that are not linear in the features: data whose features they are."""
    data, logits, (columns, why_not) = study.data, study.cache.stored_logits, study.own_outputs
    if data.own_head or logits is None or why_not:
        return None
    width = logits.shape[1]
    identity = LinearHead(np.eye(width, dtype=np.float32), np.zeros(width, np.float32))
    features = Computed((len(data), width), lambda rows: take(logits, rows))
    return replace(
        data, features=features, own_head=OwnHead(identity, columns), augmentations=(), n_middle=0
    )


def _by_class_name(study: Study, shares: Mapping[str, float], setting: str) -> dict[str, float]:
    """With each class spelt as the study spells it now."""
    index, named = ClassIndex(study.split.class_labels, study.notes.former_names), {}
    for name, share in shares.items():
        if (number := index.find(name)) is None:
            raise unknown(f"class in {setting}", name, index.names)
        named[index.names[number]] = share
    return named
