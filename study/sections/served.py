"""The model that an export would serve: in words, in numbers, and by its answer to each photo."""

from typing import Any

import numpy as np
import pandas as pd

from lastlayer.analysis.calibration.fitting import Source
from lastlayer.analysis.policy.fitting import PolicyFit
from lastlayer.analysis.policy.reviews import ALWAYS
from lastlayer.analysis.policy.risk_control import FAILURE_CHANCE, NEVER

from ..fitted import Fitted
from ..results.words import asked_percent, at_least, joined, listed, percent
from ..rows.photo_names import label_names
from ..rows.split import Role
from .calibration import calibration_variants
from .heads import HEAD_TITLES

RESTS_ON = (
    "That holds for photos like these, of these classes: any other thing that the gate accepts "
    "gets a wrong answer."
)
WHOLE_PHOTO = "It judges the whole photo, and misses small defects."


def in_words(fitted: Fitted) -> str:
    names, policy, asked = fitted.split.classes, fitted.policy, fitted.policy.targets
    text = f"The model uses {HEAD_TITLES[fitted.head.kind]}."
    if len(names) == 1:
        text = f"The model answers {names[0]}, or refuses. {WHOLE_PHOTO}"
    if not fitted.calibrated:
        return f"{text} It refuses nothing and promises nothing: every answer goes to a person."
    level = policy.gate_thresholds.final_fit.common.level
    accepts = f"{at_least(level)} of photos of its classes"
    if asked.max_outside is not None:
        accepts = f"at most {percent(level)} of outside photos"
    elif fitted.source == Source.SHIFTED:
        accepts += ", from elsewhere too"
    text += f" Its gate, which refuses photos unlike any class, is set to accept {accepts}."
    text += f" {review_rule(policy)}"
    limits = [
        f"at most {asked_percent(limit)} of the photos of {names[label]} are answered as another "
        "class"
        for label, limit in asked.max_missed.items()
    ]
    if asked.max_error and policy.served.min_confidence != NEVER:
        wrong = f"at most {asked_percent(asked.max_error)} of the automatic answers are wrong"
        limits.insert(0, wrong)
    if not limits:
        return text
    return f"{text} It is {percent(1 - FAILURE_CHANCE, 0)} sure that {joined(limits)}. {RESTS_ON}"


def review_rule(policy: PolicyFit) -> str:
    """Every reason for which an accepted photo goes to a person."""
    cutoff, limits = policy.served.min_confidence, policy.served.review_probabilities
    if cutoff == NEVER:
        return "Every accepted photo goes to a person."
    classes, reasons = policy.table.classes, []
    if cutoff:
        reasons.append(f"it is under {percent(cutoff)} sure")
    if always := classes[limits == ALWAYS].tolist():
        reasons.append(f"it names any other class than {listed(always, 5)}")
    if guarded := classes[(limits != ALWAYS) & (limits < 1)].tolist():
        reasons.append(f"the photo may really be of {listed(guarded, 5)}")
    if not reasons:
        return "Every accepted photo is answered automatically."
    return f"An answer goes to a person if {', or if '.join(reasons)}."


def temperatures(fitted: Fitted) -> dict[str, Any]:
    at_home = calibration_variants(fitted).get(Source.VALIDATION)
    return {
        "temperature": at_home and at_home.temperature,
        "served_temperature": fitted.layer.calibrator.temperature,
        "served_from": fitted.source,
    }


def thresholds(fitted: Fitted) -> dict[str, Any]:
    asked = fitted.policy.targets
    limit = fitted.policy.gate_thresholds.final_fit.common if fitted.calibrated else None
    return {
        "head": fitted.head.kind,
        "gate": fitted.gate_method if fitted.calibrated else None,
        "threshold": limit.value if limit else None,
        "guaranteed_acceptance": limit.level if limit and not asked.max_outside else None,
        "max_error": asked.max_error,
        "min_confidence": fitted.layer.policy.min_confidence,
        "cross_validated": [role.word for role in fitted.split.cross_validated],
    }


def predictions(fitted: Fitted) -> pd.DataFrame:
    """Every row with the exported model's answer, and the columns that the study names."""
    cache, split = fitted.study.cache, fitted.split
    served, held_out = fitted.final_fit, fitted.held_out
    words = np.array([role.word for role in Role], object)
    roles = np.where(split.dropped, Role.IGNORED, split.roles)
    columns = {
        "role": words[roles],
        "label": label_names(cache.rows, split, corrected=True),
        "predicted": served.label,
        "confidence": served.confidence,
    }
    if fitted.calibrated:
        unscored = np.isnan(held_out.gate_score)
        columns |= {"gate_score": served.gate_score, "accepted": served.accepted}
        columns["decision"] = served.decision
        columns["accepted_as_reported"] = np.where(unscored, served.accepted, held_out.accepted)
        columns["decision_as_reported"] = np.where(unscored, served.decision, held_out.decision)
    columns |= {
        "predicted_as_reported": held_out.label,
        "confidence_as_reported": held_out.confidence,
    }
    if fitted.study.notes.corrected_rows:
        columns["role_as_reported"] = words[split.roles]
        columns["label_as_reported"] = label_names(cache.rows, split)
    named = (*fitted.study.settings.slices, *fitted.study.settings.gate.recheck)
    extra = cache.rows[["box_fraction", *(name for name in cache.extra_columns if name in named)]]
    extra = extra.rename(columns={name: f"{name} (given)" for name in columns})
    return pd.concat(
        [cache.rows["source"], fitted.study.paths, pd.DataFrame(columns), extra], axis=1
    )
