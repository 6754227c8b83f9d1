"""The served last layer, and one out-of-sample answer for each row."""

import math
from dataclasses import dataclass, replace

import numpy as np

from lastlayer.analysis.arrays import Floats
from lastlayer.analysis.conformal import Threshold
from lastlayer.analysis.cross_fitting import CrossFit, fixed, jointly
from lastlayer.analysis.gates.base import GateInputs
from lastlayer.analysis.heads import LinearHead
from lastlayer.analysis.last_layer import LastLayer, Policy
from lastlayer.analysis.probe import Probe
from lastlayer.analysis.significance import PairedTest
from lastlayer.analysis.temperature import Calibration, Temperature

from ..memo import Memo
from ..rows.design import Design, Role
from ..rows.study import Study
from . import confidence, gating, heads
from .gating import GateThreshold, ScoredGate
from .heads import Guesses, Head, HeadKind
from .outcomes import Outcomes, tabulate

UNCALIBRATED = Policy(Temperature(1.0), -1.0, math.inf)


@dataclass(frozen=True)
class Calibrated:
    """Calibrators and prediction sets from the rows of one role."""

    role: Role
    calibrations: CrossFit[Calibration]
    sets: CrossFit[Threshold]

    def policies(self, gate: GateThreshold | None = None) -> CrossFit[Policy]:
        def policy(fitted: Calibration, sets: Threshold, limit: Threshold | None) -> Policy:
            return Policy(fitted.calibrator, sets.value, limit.value if limit else math.inf)

        limits = gate.thresholds if gate else fixed(None, len(self.sets.judge))
        return jointly(policy, self.calibrations, self.sets, limits)


@dataclass(frozen=True)
class Gated:
    """The served gate. `calibrated` and `linear` are the fit's own, which a gate cannot lack."""

    method: str
    inputs: GateInputs
    scored: ScoredGate
    threshold: GateThreshold
    calibrated: Calibrated
    linear: CrossFit[LinearHead]


@dataclass(frozen=True)
class Fitted:
    """`judged` answers each row by fits that did not see it, so any figure is a mask over it.

    `served` holds the exported model's answers, which flatter the rows that it learnt from.
    Without validation rows nothing is `calibrated`, and a gate also needs a linear head.
    """

    study: Study
    probe: Probe | None
    guesses: dict[HeadKind, Guesses]
    head: Head
    head_test: PairedTest | None
    calibrated: Calibrated | None
    gate: Gated | None
    policies: CrossFit[Policy]
    judged: Outcomes
    served: Outcomes

    @property
    def design(self) -> Design:
        return self.study.design

    @property
    def layer(self) -> LastLayer | None:
        gate = self.gate
        return LastLayer(gate.linear.whole, gate.scored.gate, self.policies.whole) if gate else None


def calibrate_on(head: Head, role: Role, coverage: float, memo: Memo) -> Calibrated:
    calibrations = memo(confidence.fit_calibrators, head, role)
    return Calibrated(
        role, calibrations, memo(confidence.fit_sets, head, calibrations, role, coverage)
    )


def fit_study(study: Study) -> Fitted:
    """The one fit behind the report, a comparison and the exported graph."""
    memo, examples, design, settings = study.memo, study.examples, study.design, study.settings
    whole = {} if examples.own_columns is None else {HeadKind.OWN: heads.own_head(examples)}
    probe = memo(heads.choose_probe, examples) if design.has(Role.TRAIN).any() else None
    if probe is not None:
        whole[HeadKind.PROBE] = Head(examples, HeadKind.PROBE, fixed(probe, len(design.roles)))
    guesses = {kind: memo(heads.guess, head, kind) for kind, head in whole.items()}
    kind, head_test = heads.choose_head(study, guesses)
    head, calibrated, gate = whole[kind], None, None
    if kind == HeadKind.PROBE and probe is not None:
        head = replace(head, linear=memo(heads.cross_fit_probe, examples, probe))
    policies, scores = fixed(UNCALIBRATED, len(design.roles)), np.zeros((2, len(design.roles)))
    role = confidence.choose_calibration_role(design, guesses[kind].correct, settings.serve_from)
    if role is not None:
        calibrated = calibrate_on(head, role, settings.confidence.coverage, memo)
        if gate := _gate(study, head, calibrated, memo):
            scores = np.stack([gate.scored.out_of_sample, gate.scored.served])
        policies = calibrated.policies(gate.threshold if gate else None)
    tables = memo(_answer_all, head, whole[kind], policies, scores)
    return Fitted(study, probe, guesses, head, head_test, calibrated, gate, policies, *tables)


def _gate(study: Study, head: Head, calibrated: Calibrated, memo: Memo) -> Gated | None:
    design, asked, linear = study.design, study.settings.gate, head.linear
    if linear is None:
        return None
    inputs = gating.gate_inputs(head, linear.whole, design.rows(Role.TRAIN))
    method = gating.choose_method(inputs, asked.method)
    borrows = gating.borrows_training(design, asked.accept)
    scored = memo(gating.score_gate, head, linear, method, design.everything, borrows)
    threshold = gating.served_threshold(scored.out_of_sample, design, calibrated.role, asked)
    return Gated(method, inputs, scored, threshold, calibrated, linear)


def _answer_all(
    head: Head, whole: Head, policies: CrossFit[Policy], scores: Floats
) -> tuple[Outcomes, Outcomes]:
    rows = head.examples.design.everything
    served = tabulate(whole, fixed(policies.whole, len(rows)), scores[1], rows)
    return tabulate(head, policies, scores[0], rows), served
