"""The served last layer, and one out-of-sample answer for each row."""

import math
from dataclasses import dataclass, replace

import numpy as np

from lastlayer.analysis.arrays import Ints, Mask
from lastlayer.analysis.cross_fitting import CrossFit, fixed, jointly
from lastlayer.analysis.gates.base import GateInputs
from lastlayer.analysis.heads import LinearHead
from lastlayer.analysis.last_layer import LastLayer, Policy
from lastlayer.analysis.risk_control import NEVER
from lastlayer.analysis.significance import PairedTest
from lastlayer.analysis.temperature import Calibration, Temperature

from ..memo import Memo
from ..rows.design import Design, Role
from ..rows.study import Study
from ..settings import Confidence, Settings
from . import confidence, gating, heads, probes, thresholds
from .gating import ScoredGate
from .heads import Guesses, Head, HeadKind
from .outcomes import Outcomes, believe_all, tabulate
from .policies import ERROR_TARGETS, Limits, SettingRows, fit_limits, score_setting_rows
from .probes import MixedProbe
from .thresholds import GateLimit, GateThreshold


@dataclass(frozen=True)
class Calibrated:
    """All that the rows of one role set, beside home's."""

    role: Role
    calibrations: CrossFit[Calibration]
    setting: SettingRows
    accepted: Mask
    limits: CrossFit[Limits]
    policies: CrossFit[Policy]


@dataclass(frozen=True)
class Gated:
    """The served gate. The last three fields are the fit's own, which a gate cannot lack."""

    method: str
    inputs: GateInputs
    scored: ScoredGate
    with_training: bool
    threshold: GateThreshold
    calibrated: Calibrated
    linear: CrossFit[LinearHead]

    @property
    def layer(self) -> LastLayer:
        return LastLayer(self.linear.whole, self.scored.gate, self.calibrated.policies.whole)


@dataclass(frozen=True)
class Fitted:
    """`judged` answers each row by fits that did not see it, so any figure is a mask over it.

    `served` holds the exported model's answers, which flatter the rows that it learnt from.
    Without validation rows nothing is `calibrated`, and a gate also needs a linear head.
    """

    study: Study
    probe: MixedProbe | None
    guesses: dict[HeadKind, Guesses]
    head: Head
    head_test: PairedTest | None
    calibrated: Calibrated | None
    gate: Gated | None
    calibrations: CrossFit[Calibration]
    policies: CrossFit[Policy]
    judged: Outcomes
    served: Outcomes

    @property
    def design(self) -> Design:
        return self.study.design

    @property
    def layer(self) -> LastLayer | None:
        return self.gate.layer if self.gate else None


def fit_study(study: Study) -> Fitted:
    """The one fit behind the report, a comparison and the exported graph."""
    memo, examples, design = study.memo, study.examples, study.design
    both = {} if examples.own_columns is None else {HeadKind.OWN: heads.own_head(examples)}
    tuned = memo(probes.tune_probe, examples) if design.has(Role.TRAIN).any() else None
    if tuned is not None:
        tuned = memo(probes.cross_fit_probe, examples, tuned) if design.cross_validated else tuned
        both[HeadKind.PROBE] = Head(examples, HeadKind.PROBE, tuned)
    guesses = {kind: memo(heads.guess, head, kind) for kind, head in both.items()}
    kind, head_test = heads.choose_head(study, guesses)
    head = both[kind]
    if kind == HeadKind.PROBE and tuned is not None and not design.cross_validated:
        head = replace(head, linear=memo(probes.cross_fit_probe, examples, tuned))
    calibrated, gate = fit_after_head(head, guesses[kind].predicted, study.settings, memo)
    scores = np.zeros((2, len(design.roles)), np.float32)
    if gate is not None:
        scores = np.stack([gate.scored.out_of_sample, gate.scored.served])
    calibrations = calibrated.calibrations if calibrated else unscaled(design)
    policies = calibrated.policies if calibrated else fixed(_plain(design), len(design.roles))
    judged, served = memo(believe_all, head, calibrations)
    return Fitted(
        study=study,
        probe=tuned.whole if tuned else None,
        guesses=guesses,
        head=head,
        head_test=head_test,
        calibrated=calibrated,
        gate=gate,
        calibrations=calibrations,
        policies=policies,
        judged=tabulate(judged, design.labels, policies, scores[0]),
        served=tabulate(served, design.labels, fixed(policies.whole, len(design.roles)), scores[1]),
    )


def fit_after_head(
    head: Head, predicted: Ints, settings: Settings, memo: Memo
) -> tuple[Calibrated | None, Gated | None]:
    design, linear, asked = head.examples.design, head.linear, settings.gate
    if (role := confidence.choose_calibration_role(head, settings.serve_from, memo)) is None:
        return None, None
    if linear is None:
        return calibrate_on(head, role, None, settings.confidence, memo), None
    inputs = gating.gate_inputs(head, linear.whole, design.everything)
    method = gating.choose_method(inputs, asked.method)
    with_training = thresholds.needs_training_scores(
        design, asked.accept, settings.confidence.coverage
    )
    scored = memo(gating.score_gate, head, linear, method, with_training)
    threshold = thresholds.served_threshold(head, scored.out_of_sample, predicted, role, asked)
    calibrated = calibrate_on(head, role, threshold, settings.confidence, memo)
    return calibrated, Gated(method, inputs, scored, with_training, threshold, calibrated, linear)


def unscaled(design: Design) -> CrossFit[Calibration]:
    return fixed(Calibration(Temperature(1.0), 0, 0, supported=False), len(design.roles))


def _plain(design: Design) -> Policy:
    nothing = np.zeros(len(design.classes), np.float32)
    return Policy(Temperature(1.0), nothing - 1, math.inf, nothing)


def calibrate_on(
    head: Head, role: Role, threshold: GateThreshold | None, asked: Confidence, memo: Memo
) -> Calibrated:
    design, plain = head.examples.design, _plain(head.examples.design)
    accepted = threshold.accepted if threshold else np.ones(len(design.roles), bool)
    calibrations = memo(confidence.fit_calibrators, head, role)
    targets = sorted({*ERROR_TARGETS, asked.max_error or ERROR_TARGETS[0]})
    setting = memo(score_setting_rows, head, calibrations, role, asked.coverage)
    limits = memo(fit_limits, design, setting, role, accepted, asked.coverage, targets)

    def policy(fitted: Calibration, limit: Limits, refusal: GateLimit | None) -> Policy:
        gated = (
            (refusal.threshold.value, refusal.allowances)
            if refusal
            else (plain.threshold, plain.allowances)
        )
        cutoff = 0.0
        if target := asked.max_error:  # where the shipped model promises nothing, no fold may
            cutoff = (
                NEVER
                if limits.whole.cutoffs[target].value == NEVER
                else limit.cutoffs[target].value
            )
        return Policy(fitted.calibrator, limit.set_thresholds(len(design.classes)), *gated, cutoff)

    refusals = threshold.limits if threshold else fixed(None, len(design.roles))
    policies = jointly(policy, calibrations, limits, refusals)
    return Calibrated(role, calibrations, setting, accepted, limits, policies)
