"""The report's verdict and commands, followed as a reader would: in a browser, then in a shell."""

import json
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from helpers import clusters, make_cache, run, write_photos
from lastlayer.cache import from_arrays, write_cache
from lastlayer.serve_min.model import Model
from lastlayer.study import Settings, open_study, write_report
from lastlayer.study.settings import Gate

pytest.importorskip("onnx")


@pytest.fixture(autouse=True)
def working_folder(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")


def show(page, folder="report"):
    page.goto(Path(folder, "report.html").absolute().as_uri())
    page.locator(".section").evaluate_all("all => all.forEach(one => (one.open = true))")


def as_the_shell_reads(command):
    printed = subprocess.check_output(["sh", "-c", f"printf '%s\\n' {command}"], text=True)
    program, *words = printed.splitlines()
    assert program == "lastlayer"
    return words


def paste(code):
    assert run(*as_the_shell_reads(code.text_content())) == 0


def results(folder="report"):
    return json.loads(Path(folder, "results.json").read_text())


def test_the_page_edits_nothing_and_its_photos_point_to_the_label_command(page):
    Path("my data").mkdir()
    write_cache(make_cache(each=40), "my data/it's.h5")
    assert run("report", "my data/it's.h5") == 0
    show(page)
    page.locator("#confusion .wrong").first.click()
    for place in ("#mistakes", "dialog"):
        assert page.locator(f"{place} figure").count()
        assert not page.locator(f"{place} figure :is(select, button, input)").count()
        command = page.inner_text(f"{place} .relabel code")
        assert as_the_shell_reads(command) == ["label", "my data/it's.h5"]


def test_each_command_ships_what_stands_beside_it(page, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(home := tmp_path / "a home"))
    (folder := home / "my study").mkdir(parents=True)
    write_cache(make_cache(each=200, noise=1.3), folder / "c.h5")
    (folder / "s.toml").write_text('cache = "c.h5"\n[confidence]\nmax_error = 0.05')
    assert run("report", folder / "s.toml", "--accept", 0.95) == 0
    served = results()["served"]
    show(page)
    assert "a home" not in page.content() and "Yes" in page.inner_text("#verdict h2")

    def shipped(code):
        paste(code)
        metadata = Model("model").metadata
        return metadata["max_error"], metadata["threshold"]

    assert shipped(page.locator("#verdict code")) == (0.05, pytest.approx(served["threshold"]))
    page.locator("#max-error").press("End")
    assert "No target" in page.inner_text("#targets .stop")
    assert shipped(page.locator("#targets .ship code")) == (
        None,
        pytest.approx(served["threshold"]),
    )
    assert not page.locator("#targets .both-moved").is_visible()
    page.locator("#threshold").press("Home")
    target, threshold = shipped(page.locator("#sweep .ship code"))
    assert target is None and threshold < served["threshold"]
    assert page.inner_text("#targets .ship code") == page.inner_text("#sweep .ship code")
    assert page.locator(".both-moved:visible").count() == 2


def test_no_command_is_shown_for_settings_that_no_file_holds():
    write_cache(make_cache(each=30), "c.h5")
    written = write_report(open_study("c.h5", Settings(gate=Gate("knn"))), "report")
    assert "lastlayer export" not in written.page.read_text("utf-8")


def test_real_photos_another_backbone_and_a_moved_folder(page, tiny):
    write_photos(Path("my photos/fruit"), ("red", "green"), each=12)
    write_photos(Path("other things"), ("blue",), each=3)
    Path("my photos/fruit/red/0.jpg").rename("my photos/fruit/green/red.jpg")
    rest = "--outside", "other things", *tiny, "--out", "c.h5"
    assert run("extract", "my photos/fruit", *rest) == 0 and run("report", "c.h5") == 0
    show(page)
    extract, compare = page.locator("#next-steps li", has_text="backbone").locator("code").all()
    words = as_the_shell_reads(extract.text_content())
    at = words.index("--model")
    assert run(*words[:at], *tiny, "--view", "blur=1", *words[at + 2 :]) == 0  # nothing to download
    paste(compare)
    assert results("comparison")["tables"]["views"][1]["outside_accepted"]["n"] == 3

    shutil.move("my photos", "archive")
    assert run("report", "c.h5") == 0
    show(page)
    assert "not found in my photos/fruit. If they have moved, run" in page.inner_text("#mistakes")
    assert run("extract", "archive/fruit", *rest) == 0 and run("report", "c.h5") == 0
    show(page)
    assert page.locator("#mistakes img").count() and not page.locator(".no-picture").count()


def with_source(features, labels, source):
    x, y = clusters(4, 200, noise=1.2)
    names = [*map(str, y), *map(str, labels)]
    columns = {"source": ["home"] * len(y) + [source] * len(labels)}
    return from_arrays(np.concatenate([x, features]), names, columns=columns)


HARDER, LABELS = clusters(4, 100, noise=1.2, seed=1)
FAULTS = {
    "of the outside photos": (with_source(HARDER, ["thing"] * 400, "things"), ()),
    "of its answers are wrong": (make_cache(each=200, noise=3.2), ()),
    "of the automatic answers are wrong, against at most 5%": (
        with_source(HARDER, np.where(np.arange(400) % 3, LABELS, LABELS[::-1]), "site"),
        ("--max-error", 0.05),
    ),
    "of them are refused, against at most 2%": (
        with_source(-HARDER, np.arange(400) % 4, "site"),
        (),
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_poor_model_or_a_broken_promise_is_the_first_thing_said(page, capsys, fault):
    cache, options = FAULTS[fault]
    write_cache(cache, "c.h5")
    assert run("report", "c.h5", *options, "--strict") == 1
    printed = [capsys.readouterr().out]
    assert run("export", "c.h5", *options, "--out", "model") == 0
    printed.append(capsys.readouterr().out)
    for text in printed:  # after the list of roles, which comes before anything is fitted
        assert fault in next(line for line in text.splitlines()[1:] if line[0] != " ")
    assert fault in Path("model/MODEL_CARD.md").read_text("utf-8").splitlines()[2]
    show(page)
    assert "Not yet" in page.inner_text("#verdict h2") and fault in page.inner_text("#verdict li")


def test_one_relabelled_outside_photo_makes_no_headline(page):
    write_cache(with_source(np.concatenate([HARDER[:2], -HARDER[:40]]), ["x"] * 42, "more"), "c.h5")
    Path("c.fixes.csv").write_text("path,label,chosen\nrow 800,0,picked\n")
    assert run("report", "c.h5") == 0
    show(page)
    assert "those train nothing" in results()["notes"][-1]
    assert "elsewhere" not in page.inner_text("header")


def test_the_slider_says_what_holds_acceptance_above_its_level(page):
    x, y = clusters(4, 150, noise=1.0)
    x[y == 2] += np.random.default_rng(1).normal(size=(150, 16))
    write_report(open_study(from_arrays(x, y), Settings(gate=Gate("mahalanobis"))), "report")
    show(page)
    page.locator("#threshold").press("Home")
    assert float(page.inner_text("#sweep .bar strong").rstrip("%")) > 85
    text = page.inner_text("#sweep .stop")
    assert text.startswith("Accept at least 80%.") and "Photos of 2 would be refused" in text


def test_copies_are_told_from_look_alikes(page):
    cache = make_cache(each=40)
    cache.features[1], cache.features[51] = cache.features[0], cache.features[50] + 0.01
    digests = cache.rows["digest"].mask(cache.rows.index == 1, cache.rows["digest"][0])
    write_report(open_study(replace(cache, rows=cache.rows.assign(digest=digests))), "report")
    show(page)
    assert page.inner_text("#duplicates h2") == "Copies and look-alikes"
    captions = page.locator("#duplicates figcaption").all_inner_texts()
    kinds = {text.splitlines()[1]: text.split(", ")[1].split(":")[0] for text in captions}
    assert (kinds["row 1"], kinds["row 51"]) == ("identical", "look-alike")
