import http.client
import json
import runpy
import subprocess
import threading
from dataclasses import replace
from urllib.parse import urlencode

import numpy as np
import pandas as pd
import pytest

from helpers import COLOURS, ROOT, clusters, command, make_cache, picture, run
from lastlayer.cache import Source, from_arrays, write_cache
from lastlayer.cache.errors import InputError
from lastlayer.review.pile import Pile
from lastlayer.review.server import LabelServer
from lastlayer.study import fit_study, measure_study, open_study
from lastlayer.study.rows.split import Role

NAMES = np.array(["red", "green", "<b>blue</b>", "=grey"])
FEATURES, NUMBERS = clusters(each=60, noise=1.5)
PATHS = [f"{number} é&#.jpg" for number in np.random.default_rng(0).permutation(len(NUMBERS))]
TRUTH = dict(zip(PATHS, NAMES[NUMBERS].tolist(), strict=True))


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pile")
    for seed, (path, number) in enumerate(zip(PATHS, NUMBERS, strict=True)):
        picture(list(COLOURS)[number], seed).save(folder / path)
    picture().save(folder / "private.jpg")
    return folder


@pytest.fixture
def study(tmp_path, photos):
    cache = from_arrays(FEATURES, [""] * len(PATHS), columns={"path": PATHS})
    write_cache(replace(cache, sources=[Source("home", "imported", photos)]), tmp_path / "pile.h5")
    (tmp_path / "pile.toml").write_text('cache = "pile.h5"')
    return tmp_path / "pile.toml"


def read(file):
    return pd.read_csv(file, dtype=str, keep_default_na=False)


def saved(study):
    lines = read(study.with_suffix(".fixes.csv"))
    return dict(zip(lines["path"], lines["label"].str.removeprefix("'"), strict=True))


def fill(pile, count, label=TRUTH.get):
    photos = pile.next_batch(count).photos
    photos = photos.assign(label=photos["path"].map(label))
    photos.to_csv(pile.labels.file, mode="a", header=False, index=False)
    return photos


def random_paths(lines):
    return set(lines["path"][lines["chosen"] == "random"])


def change(path, label, was=None):
    return {"path": path, "label": label, "was": was, "suggested": ""}


def test_a_bare_cache_is_labelled_through_a_sheet(study, capsys):
    study.unlink()
    sheet = study.with_name("next.csv")
    arguments = "label", study.with_suffix(".h5"), "--csv", sheet, "--count", 30
    assert run(*arguments) == 0 and f"Started the study {study}" in capsys.readouterr().out
    first = read(sheet)
    assert list(first) == ["path", "label", "suggested", "chosen"] and set(first["label"]) == {""}
    assert first["chosen"].value_counts().to_dict() == {"picked": 20, "random": 10}
    assert run(*arguments) == 0 and read(sheet).equals(first)

    first["label"] = [*first["path"][:-2].map(TRUTH), "", ""]
    filled = first.assign(note="mine").drop(columns="chosen")
    filled.to_csv(sheet, sep=";", index=False, encoding="utf-8-sig")
    assert run(*arguments) == 0 and "The 28 labels" in capsys.readouterr().out
    second = read(sheet)
    assert not set(second["path"]) & set(first["path"][:-2])
    right = second["suggested"].str.removeprefix("'") == second["path"].map(TRUTH)
    assert right[second["chosen"] == "random"].mean() > 0.5
    assert "'=grey" in set(second["suggested"])
    assert set(read(study.with_suffix(".fixes.csv"))["note"]) == {"mine"}
    opened = open_study(study)
    assert set(opened.split.classes) == set(NAMES) and not opened.split.dropped.any()
    assert (opened.split.train_labels >= 0).sum() == 28


def test_a_sheet_never_replaces_what_it_cannot_keep(study, capsys):
    sheet, fixes = study.with_name("next.csv"), study.with_suffix(".fixes.csv")
    run("label", study, "--csv", sheet)
    path = read(sheet)["path"][0]
    sheet.write_text(f"path,label,suggested,chosen\n{path},red,,picked\n", "utf-8")
    fixes.write_text(f"path,label\n{path},green\n", "utf-8")
    (other := study.with_name("mine.csv")).write_text(f"path,label\n{PATHS[0]},red\n", "utf-8")
    for file, cause in {sheet: "another in", fixes: "corrections file", other: "record"}.items():
        before = file.read_bytes()
        assert run("label", study, "--csv", file) == 1 and cause in capsys.readouterr().err
        assert file.read_bytes() == before
    assert saved(study) == {path: "green"}


def test_the_random_sample_does_not_depend_on_labels_picks_or_batch_sizes(study):
    pile = Pile(study)
    at_once = random_paths(pile.next_batch(90).photos)
    assert random_paths(pd.concat([fill(pile, 15) for _ in range(6)])) == at_once
    pile.labels.file.unlink()
    pile = Pile(study)
    careless = [fill(pile, count, lambda path: path[0]) for count in (1, 1, 1, 42, 45)]
    assert random_paths(pd.concat(careless)) == at_once and len(at_once) == 30


def test_skipped_random_photos_come_back_and_widen_the_interval(study):
    pile = Pile(study)
    fill(pile, 60)
    before = pile.next_batch(24).progress.accuracy
    skipped = fill(pile, 24, lambda path: "")
    after = pile.next_batch(24)
    assert set(after.photos["path"]) & set(skipped["path"]) == random_paths(skipped)
    assert (
        after.progress.accuracy.low < before.low - 0.15 and "8 skipped" in after.progress.notes[0]
    )


def test_photos_labelled_by_hand_join_the_sample_when_its_order_reaches_them(study):
    sample = random_paths(Pile(study).next_batch(30).photos)
    by_hand = [path for path in PATHS if TRUTH[path] == "red"]
    lines = pd.DataFrame({"path": by_hand, "label": "red"})
    lines.to_csv(study.with_suffix(".fixes.csv"), index=False)
    pile = Pile(study)
    fill(pile, 30)
    pile.next_batch(1)
    marked = random_paths(read(pile.labels.file))
    assert sample & set(by_hand) and sample <= marked and len(marked) < 20


def test_progress_is_the_reports_own_figure_and_the_pile_can_be_finished(study):
    pile = Pile(study)
    fill(pile, 120)
    progress = pile.next_batch(1).progress
    assert (
        progress.accuracy == measure_study(fit_study(open_study(study))).headline["test_accuracy"]
    )
    assert progress.accuracy.n == 40 and len(progress.figures) == 4
    assert len(fill(pile, 1000)) == 120
    last = pile.next_batch(24)
    assert last.photos.empty and last.progress.accuracy.n == 240 and saved(study) == TRUTH


def test_a_later_source_trains_or_says_that_it_does_not(tmp_path, capsys):
    cache = make_cache(each=20, shifted=20)
    cache.rows.loc[cache.rows["source"] == "away", "label"] = ""
    write_cache(cache, tmp_path / "c.h5")
    (study := tmp_path / "plain.toml").write_text('cache = "c.h5"')
    assert run("label", study, "--csv", tmp_path / "a.csv") == 0
    assert 'learn_from = ["away"]' in capsys.readouterr().out
    assert set(read(tmp_path / "a.csv")["chosen"]) == {"random"}

    assert run("label", tmp_path / "c.h5", "--csv", tmp_path / "b.csv") == 0
    pile = Pile(tmp_path / "c.toml")
    with pytest.raises(InputError, match="nearest is 'bee'"):
        pile.save([change("row 90", "bees")])
    with pytest.raises(InputError, match="not one of the study's unlabelled"):
        pile.save([change("row 0", "bee")])
    fill(pile, 12, lambda path: "ant")
    opened = open_study(tmp_path / "c.toml")
    assert opened.split.has(Role.PICKED).sum() == 8 and not opened.notes.idle_labels


def test_a_cache_without_a_pile_is_refused_and_nothing_is_started(tmp_path, capsys):
    write_cache(make_cache(each=5), tmp_path / "c.h5")
    assert run("label", tmp_path / "c.h5") == 1 and "every photo" in capsys.readouterr().err
    assert not list(tmp_path.glob("c.[tf]*"))


@pytest.mark.parametrize("text", ["PATH;Label;Chosen\n{};red;random\n", "{},red"])
def test_a_corrections_file_in_another_form_keeps_its_lines(study, text):
    study.with_suffix(".fixes.csv").write_text(text.format(PATHS[0]), "utf-8")
    (line,) = read(Pile(study).labels.file).to_numpy().tolist()
    assert line == [PATHS[0], "red", "", "random" if "random" in text else ""]


def test_an_audits_answers_take_labels_in_their_own_column(study):
    fixes = study.with_suffix(".fixes.csv")
    fixes.write_text(f"path,label,true_label\n{PATHS[0]},green,red\n{PATHS[1]},green,\n", "utf-8")
    assert Pile(study).save([change(PATHS[2], "red")]) == {}
    opened = open_study(study)
    assert opened.split.classes == ["red"] and sorted(opened.notes.corrected_rows) == [0, 2]


def test_an_audits_checks_are_added_and_only_teach(study, photos):
    fill(Pile(study), 24)
    before, answers = saved(study), study.with_name("answers.csv")
    checked, unchecked = [path for path in PATHS if path not in before][:2]
    text = f"path,label,true_label\n{photos / checked},red,pink\n{photos / unchecked},red,\n"
    answers.write_text(text, "utf-8")
    assert run("label", study, "--add", answers, "--csv", study.with_name("next.csv")) == 0
    assert saved(study) == before | {checked: "pink"}
    assert open_study(study).split.roles[PATHS.index(checked)] == Role.PICKED


def test_more_labels_pay_until_the_target_is_proved(tmp_path):
    x, y = clusters(each=150, noise=0.3)
    write_cache(from_arrays(x, [""] * len(y)), tmp_path / "easy.h5")
    (tmp_path / "easy.toml").write_text('cache = "easy.h5"')
    pile, verdicts = Pile(tmp_path / "easy.toml"), []
    for count in (30, 69, 400):
        fill(pile, count, lambda path: NAMES[y[int(path.split()[1])]])
        verdicts.append(pile.next_batch(1).progress.figures[-1].value)
    assert verdicts == ["Go on", "Still pay", "Pay little"]


def test_a_setting_that_names_a_class_still_to_come_does_not_stop_labelling(study):
    study.write_text('cache = "pile.h5"\n[confidence]\nmax_missed = { crack = 0.01 }')
    fill(pile := Pile(study), 24)
    batch = pile.next_batch(24)
    assert len(batch.photos) == 24 and "crack" in batch.progress.notes[0]


def test_a_misspelt_class_is_pointed_out_and_does_not_stop_labelling(study):
    pile = Pile(study)
    pile.save([*(change(path, "green") for path in PATHS[:5]), change(PATHS[5], "gren")])
    batch = Pile(study).next_batch(24)
    assert len(batch.photos) == 24 and "'gren' may be 'green'" in batch.progress.notes[-1]


def test_the_benchmark_runs_and_picks_beat_chance():
    pytest.importorskip("onnx")
    benchmark = runpy.run_path(ROOT / "benchmarks" / "labelling.py")
    x, y = clusters(classes=12, each=20, noise=0.5)
    trials = [next(benchmark["trial"](x.astype("f4"), y.astype(str), n, [2])) for n in range(3)]
    # Random labels miss some classes, and picks find them all.
    assert min(one["label"] for one in trials) > 0.95 > np.mean([one["random"] for one in trials])
    benchmark["speed"](200, width=16, screenfuls=2)


@pytest.fixture
def server(study):
    with LabelServer(Pile(study, ["red", "green"])) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


def ask(port, path, content=None, **headers):
    connection = http.client.HTTPConnection("127.0.0.1", port)
    body = None if content is None else json.dumps(content)
    connection.request("POST" if body else "GET", path, body, headers)
    with connection.getresponse() as response:
        return response.status


def test_only_its_own_page_gives_labels_and_only_the_pile_is_served(server, study):
    port, labels = server.server_port, [change(PATHS[0], "red")]
    assert server.server_address[0] == "127.0.0.1"
    assert ask(port, "/labels", labels) == 403
    assert ask(port, "/labels", labels, Origin="http://127.0.0.1:1") == 403
    assert ask(port, "/labels", labels, Origin="http://other.test", Host="other.test") == 403
    assert ask(port, "/", Host="other.test") == 403
    assert ask(port, "/labels", {"a": 1}, Origin=server.address[:-1]) == 400
    assert ask(port, "/photo?path=private.jpg") == 400 and ask(port, "/../pile.toml") == 404
    assert saved(study) == {}
    photo = "/photo?" + urlencode({"path": PATHS[0]})
    assert ask(port, photo) == 200
    server.pile.labels.file.write_text(f"path,label\n{PATHS[0]},\n", "utf-8")
    assert PATHS[0] not in set(server.pile.next_batch(1000).photos["path"])
    assert ask(port, photo) == 400


def test_a_label_that_was_acknowledged_survives_a_kill(study):
    with subprocess.Popen(command("label", study), stdout=subprocess.PIPE, text=True) as process:
        try:
            origin = process.stdout.readline().split()[2][:-1]
            port = int(origin.rpartition(":")[2])
            assert ask(port, "/labels", [change(PATHS[0], "red")], Origin=origin) == 200
        finally:
            process.kill()
    assert saved(study) == {PATHS[0]: "red"}


def shown(page):
    page.wait_for_selector("#next:not(:has-text('Refitting'))")
    return [figure.get_attribute("title") for figure in page.locator("figure").all()]


def ticks(page, count):
    page.locator("figure.saved").nth(count - 1).wait_for()
    page.locator("figure.saved").nth(count).wait_for(state="detached")


def test_two_screenfuls_by_keyboard_alone(server, study, page):
    page.set_viewport_size({"width": 1400, "height": 900})
    page.goto(server.address)
    first, keys = shown(page), page.keyboard
    for path in first[:-2]:
        keys.type({"red": "r", "green": "G"}.get(TRUTH[path], TRUTH[path]) + "\n")
    keys.type("-?")
    page.wait_for_selector("figure.skipped")
    expected = {path: TRUTH[path] for path in first} | {first[-2]: "(none of these)", first[-1]: ""}
    assert saved(study) == expected and not page.locator("b").count()

    keys.press("Control+Enter")
    second = shown(page)
    assert len(second) == 24 and not set(second) & set(first[:-1])
    keys.press(" ")
    page.wait_for_function("() => document.querySelector('dialog[open] img').naturalWidth > 0")
    for key in ("Escape", "Shift+ArrowRight", "r", "e", "Backspace", "Enter"):
        keys.press(key)
    ticks(page, 2)
    assert [saved(study)[path] for path in second[:2]] == ["re", "re"]
    keys.press("Control+z")
    page.wait_for_selector("figure.saved", state="detached")
    assert not saved(study).keys() & second[:2]

    keys.press("Control+Enter")
    shown(page)
    assert np.mean([saved(study)[path] == TRUTH[path] for path in second]) > 0.7
    assert "n = " in page.inner_text("#figures")
    keys.press("Control+z")
    page.wait_for_selector(f'figure[title="{second[0]}"]')
    assert not saved(study).keys() & set(second) - {first[-1]}


def test_by_touch_on_a_phone(server, study, browser):
    with browser.new_context(viewport={"width": 360, "height": 700}, has_touch=True) as phone:
        page = phone.new_page()
        page.goto(server.address)
        paths = shown(page)
        for place in (1, 2, 23, 2):
            page.locator("figure").nth(place).tap()
        page.get_by_role("button", name="green").tap()
        ticks(page, 2)
        page.locator("figure").nth(4).tap()
        page.fill("#name", "a long name " * 8)
        page.tap("#apply")
        ticks(page, 3)
        assert saved(study).keys() == {paths[1], paths[23], paths[4]}
        assert page.evaluate("() => document.documentElement.scrollWidth") == 360


def test_a_second_tab_an_edit_and_a_failed_save_lose_nothing(server, study, page):
    page.goto(server.address)
    paths, fixes = shown(page), study.with_suffix(".fixes.csv")
    server.save([change(paths[0], "green")])
    with fixes.open("a", encoding="utf-8") as file:
        file.write(f"{paths[5]},red")
    page.keyboard.type("r\n")
    page.wait_for_selector("#problem:has-text('elsewhere')")
    assert saved(study) == {paths[0]: "green", paths[5]: "red"}
    assert page.inner_text("figure.saved").strip() == "✓ green"

    good = fixes.read_bytes()
    fixes.write_bytes(good + b"gone.jpg,red\n")
    page.keyboard.type("r\n")
    page.wait_for_selector("#problem:has-text('Not saved'):has-text('gone.jpg')")
    ticks(page, 1)
    fixes.write_bytes(good)
    page.reload()
    assert not {paths[0], paths[5]} & set(shown(page))


def test_going_on_does_not_confirm_a_photo_whose_correction_failed(server, study, page):
    fill(server.pile, 24)
    page.goto(server.address)
    paths = shown(page)
    page.route("**/labels", lambda route: route.abort(), times=1)
    page.keyboard.type("new")
    page.keyboard.press("Control+Enter")
    page.wait_for_selector("#problem:has-text('Not saved')")
    assert shown(page) == paths and len(saved(study)) == 24
