"""Every stop of a slider is what a run with its own command gives."""

import argparse
import shlex
from dataclasses import replace

import numpy as np
import pytest

from helpers import clusters, make_cache
from lastlayer.cache import from_arrays, write_cache
from lastlayer.cli.arguments import add_study_arguments
from lastlayer.cli.study_commands import open_as_asked
from lastlayer.study import Settings, fit_study, open_study
from lastlayer.study.rows.split import Role
from lastlayer.study.sections import sweep, targets
from lastlayer.study.sections.commands import export_command
from lastlayer.study.sections.subsets import Subsets

CACHE = make_cache(each=60, outside=100, noise=1.2)
PLAIN = "[splits]\nvalidation = 0.15\ntest = 0.2\n"
STUDIES = {
    "cross-validated": "[confidence]\nmax_error = 0.07",
    "borrowing training photos": PLAIN,
    "learned": PLAIN + '[gate]\nmethod = "learned"\naccept = 0.9',
    "by budget": "[gate]\nmax_outside = 0.2",
}


def run_as_shipped(study, slider, stop):
    parser = argparse.ArgumentParser()
    add_study_arguments(parser)
    start, options = export_command(study, study.settings)
    command = " ".join([start, *(options | {slider.key: stop.option}).values()])
    shipped = open_as_asked(parser.parse_known_args(shlex.split(command)[2:])[0])
    return fit_study(replace(shipped, memo=study.memo))


def bars(stop):
    return [rate for chart in stop.charts.values() for rate in chart.values()]


@pytest.fixture(scope="module", params=STUDIES)
def fitted(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sliders")
    write_cache(CACHE, folder / "c.h5")
    (folder / "s.toml").write_text(f'cache = "c.h5"\n{STUDIES[request.param]}')
    return fit_study(open_study(folder / "s.toml"))


def test_each_accept_stop_equals_a_run(fitted):
    study, slider = fitted.study, sweep.section(fitted).slider
    assert len(slider.stops) > 9
    for place, stop in enumerate(slider.stops):
        ran = run_as_shipped(study, slider, stop)
        assert bars(stop) == [one.rate(ran.held_out.accepted) for one in Subsets(study).gated]
        assert (ran.study.settings == study.settings) == (place == slider.served)


def test_each_error_stop_equals_a_run(fitted):
    study, slider = fitted.study, targets.section(fitted).slider
    test, outside = study.split.has(Role.TEST), study.split.has(Role.OUTSIDE)
    for place, stop in enumerate(slider.stops):
        ran = run_as_shipped(study, slider, stop)
        judged, rate = ran.held_out, study.split.rate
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
        "Accept at least 95%.",
        "Accept 95.2%, not the 98% asked for, for want of photos.",
    ]


def test_the_accept_slider_never_runs_backwards():
    x, y = clusters(4, 150, noise=1.0)
    x[y == 2] += 0.5 * np.random.default_rng(1).normal(size=(150, 16))
    fitted = fit_study(open_study(from_arrays(x, y), Settings(gate={"method": "mahalanobis"})))
    every = [fitted.policy.another(accept=level).accepted.mean() for level in sweep._SLIDER_LEVELS]
    shown = [bars(stop)[0].value for stop in sweep.section(fitted).slider.stops]
    assert every != sorted(every) and shown == sorted(shown) and len(shown) > 5
