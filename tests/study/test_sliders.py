"""Every stop of a slider is what a run with its own command gives."""

import argparse
import shlex
from dataclasses import replace

import pytest

from helpers import make_cache
from lastlayer.study import Settings, fit_study, open_study
from lastlayer.study.rows.design import Role
from lastlayer.study.sections import sweep, targets
from lastlayer.study.sections.subsets import gate_subsets
from lastlayer.study.settings import Confidence, Gate, Splits

CACHE = make_cache(each=60, outside=100, noise=1.2)
PLAIN = Splits(validation=0.15, test=0.2)
STUDIES = {
    "cross-validated": Settings(confidence=Confidence(max_error=0.07)),
    "borrowing training photos": Settings(splits=PLAIN),
    "not borrowing": Settings(splits=PLAIN, gate=Gate(accept=0.9)),
    "borrowing for the sets": Settings(splits=PLAIN, confidence=Confidence(coverage=0.99)),
    "learned": Settings(splits=PLAIN, gate=Gate("learned")),
    "by budget": Settings(gate=Gate(max_outside=0.2)),
}


def run_as_shipped(study, stop):
    parser = argparse.ArgumentParser()
    for option in ("--accept", "--max-error"):
        parser.add_argument(option, type=float)
    given = parser.parse_known_args(shlex.split(stop.command))[0]
    gate = study.settings.gate
    if given.accept:
        gate = replace(gate, accept=given.accept, max_outside=None)
    confidence = replace(study.settings.confidence, max_error=given.max_error)
    settings = replace(study.settings, gate=gate, confidence=confidence)
    return fit_study(replace(study, settings=settings))


def bars(stop):
    return [rate for chart in stop.charts.values() for rate in chart.values()]


@pytest.fixture(scope="module", params=STUDIES)
def fitted(request):
    return fit_study(open_study(CACHE, STUDIES[request.param]))


def test_each_accept_stop_equals_a_run(fitted):
    study, slider = fitted.study, sweep.section(fitted).slider
    assert len(slider.stops) > 9
    for place, stop in enumerate(slider.stops):
        ran = run_as_shipped(study, stop)
        assert bars(stop) == [
            ran.design.rate(ran.judged.accepted, m) for m in gate_subsets(study).values()
        ]
        assert (ran.study.settings == study.settings) == (place == slider.served)


def test_each_error_stop_equals_a_run(fitted):
    study, slider = fitted.study, targets.section(fitted).slider
    test, outside = study.design.has(Role.TEST), study.design.has(Role.OUTSIDE)
    for place, stop in enumerate(slider.stops):
        ran = run_as_shipped(study, stop)
        judged, rate = ran.judged, study.design.rate
        assert bars(stop) == [
            rate(judged.automatic, test),
            rate(judged.accepted & ~judged.automatic, test),
            rate(~judged.accepted, test),
            rate(~judged.correct, test & judged.automatic),
            rate(judged.automatic, outside),
        ]
        assert (ran.study.settings == study.settings) == (place == slider.served)


def test_no_level_is_named_that_the_photos_cannot_reach():
    section = sweep.section(fit_study(open_study(make_cache(["a", "b"], each=10))))
    assert "from 80% to 95% takes" in section.sentence
    assert [stop.text for stop in section.slider.stops[-2:]] == [
        "Accept 95%.",
        "Accept 95.2%, not the 98% asked for, for want of photos.",
    ]
