"""The report in a real browser, at a phone's width unless a test says otherwise."""

import re
import zlib
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from helpers import clusters, make_cache, picture
from lastlayer.cache import Source, from_arrays
from lastlayer.study import Settings, open_study, write_report
from lastlayer.study.report import photo_data, thumbnails
from lastlayer.study.settings import Budget

NAMES = ["<b>x</b>", "=1+1", 'say "é", then', "</script>"]
STEMS = ["=cmd", 'a,"b"', "ü; ß", "'q", " <i>"]
SETTINGS = Settings(budgets={"test_accuracy": Budget(min=0.999)}, slices=("box_fraction",))


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    root, paths = tmp_path_factory.mktemp("photos"), [f"{STEMS[n % 5]}{n}.jpg" for n in range(340)]
    for number, path in enumerate(paths):
        picture(seed=number).save(root / path)
    made = make_cache(NAMES, 60, 15, 40, own=NAMES, path=paths, box_fraction=np.linspace(0, 1, 340))
    made = replace(made, rows=made.rows.replace({"source": {"home": "garden"}}))
    made.features[-10:] = clusters(4, 3, seed=7)[0][:10]
    return replace(made, sources=[Source(name, "csv", root) for name in ("garden", "away")])


@pytest.fixture(scope="module")
def written(cache, tmp_path_factory):
    return write_report(open_study(cache, SETTINGS), tmp_path_factory.mktemp("report"))


def opened(page, file):
    """With every section unfolded."""
    page.goto(file.absolute().as_uri())
    page.locator(".section").evaluate_all("all => all.forEach(one => (one.open = true))")
    return page


@pytest.fixture
def report(page, written):
    return opened(page, written.page)


def predictions(written):
    table = pd.read_csv(written.page.parent / "tables" / "predictions.csv")
    for name in ("path", "label", "predicted_as_reported"):
        table[name] = table[name].str.replace(r"^'=", "=", regex=True)
    return table.assign(path=table["source"] + "/" + table["path"])


def file_names(place):
    return place.locator("figcaption small").all_text_contents()


def test_the_first_screen_answers_three_questions_and_folds_the_rest(page, written):
    report = page
    report.set_viewport_size({"width": 1280, "height": 800})
    report.goto(written.page.as_uri())
    assert report.locator("header h2").all_inner_texts() == [
        "Can I ship this? Not yet.",
        "What will it get wrong?",
        "What do I do next?",
    ]
    assert "Budget not met" in report.inner_text("#verdict")
    header = report.locator("header").bounding_box()
    assert header["y"] + header["height"] < 800
    shown = ["Its mistakes", "What it promises", "Budgets", "More detail"]
    assert report.locator("main h2:visible").all_inner_texts() == shown
    report.locator("#findings li", has_text="hardest class").locator("a").click()
    hardest = report.locator("#accuracy .photos img").first
    assert hardest.is_visible() and report.locator("#accuracy").evaluate("one => one.open")
    prose = " ".join(report.locator("header, .sentence, th, h2, h3, summary").all_text_contents())
    assert not re.findall(r"(?i)\b(?:rows?|home|shifted|LAC|AURC|ECE|AUROC)\b", prose)
    assert not report.locator("#offsets, #drift, #corrections").count()
    assert report.locator("main b, main i").count() == 0
    assert [url for url in report.requested if url[:5] != "data:"] == [written.page.as_uri()]


def test_a_cell_of_the_matrix_opens_its_photos(report, written):
    cell = report.locator("#confusion .wrong").first
    label, answer = cell.get_attribute("title").split(" taken for ")
    table = predictions(written)
    table = table[(table["label"] == label) & (table["predicted_as_reported"] == answer)]
    cell.click()
    assert cell.inner_text() == str(len(table))
    assert sorted(file_names(report.locator("dialog"))) == sorted(table["path"])
    image = report.locator("dialog img").first
    assert image.evaluate("image => image.decode().then(() => image.width)") > 200


def test_the_gates_mistakes_are_shown(report, written):
    table = predictions(written)
    outside, accepted = table["role"] == "outside", table["accepted_as_reported"]
    let_in, refused = report.locator("#gates .photos").all()
    assert len(file_names(let_in)) == 6
    assert set(file_names(refused)) <= set(table["path"][~outside & ~accepted])
    report.locator("#gates .more").first.click()
    assert set(file_names(report.locator("dialog"))) == set(table["path"][outside & accepted])


@pytest.mark.parametrize("slider", ["threshold", "max-error"])
def test_a_slider_moves_its_bars_and_marks_only_the_served_stop(report, slider):
    control = report.locator(f"#{slider}")
    view = report.locator(".slider", has=control).locator(".view")
    served, marked, widths = int(control.input_value()), [], []
    control.press("Home")
    for place in range(int(control.get_attribute("max")) + 1):
        marked += [place] if "served" in view.inner_text() else []
        widths.append(view.locator(".fill").first.bounding_box()["width"])
        control.press("ArrowRight")
    assert marked == [served] and widths[0] < widths[-1] > 250


def beyond(page, selector, width):
    rights = page.locator(selector).evaluate_all(
        "all => all.map(e => e.getBoundingClientRect().right)"
    )
    return [right for right in rights if right > width + 0.5]


def test_it_fits_a_phone_and_follows_the_dark_theme(report):
    assert report.evaluate("document.documentElement.scrollWidth") <= 390
    assert report.locator(".plot").count() > 8 and not beyond(report, ".plot *, .matrix", 390)
    colours = (
        "[getComputedStyle(document.body).backgroundColor, getComputedStyle(document.body).color]"
    )
    report.emulate_media(color_scheme="dark")
    ground, text = (int(re.findall(r"\d+", colour)[0]) for colour in report.evaluate(colours))
    assert ground < 40 and text > 200


@pytest.mark.parametrize("width", [703, 725], ids=["A4", "Letter"])  # less the margins
def test_printed_tables_keep_their_headings_and_columns_in_8_points(page, written, width):
    page.goto(written.page.as_uri())
    page.set_viewport_size({"width": width, "height": 1000})
    page.emulate_media(media="print", color_scheme="dark")
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(255, 255, 255)"
    assert page.evaluate("document.documentElement.scrollWidth") <= width  # or it would be shrunk
    sizes = page.locator("main *:visible").evaluate_all(
        "all => all.map(e => parseFloat(getComputedStyle(e).fontSize))"
    )
    assert min(sizes) * 0.75 > 7.9
    headings = set(page.locator("#table-gates th").all_text_contents())
    printed = page.locator("#table-gates ~ .printed:visible")
    assert printed.count() == 2 and set(printed.locator("th").all_inner_texts()) == headings
    assert not printed.locator("button").count()  # Chromium paints none in a repeated heading
    assert not page.locator("#table-gates").is_visible()
    assert page.locator("#mistakes .on-paper").inner_text().startswith("These are the first 6 of ")
    assert page.locator("#mistakes .on-paper").is_visible()


def test_a_matrix_of_long_names_does_not_shrink_the_printed_page(page, tmp_path):
    x, y = clusters(15, 6)
    cache = from_arrays(x, [f"a class with a long name {label}" for label in y])
    page.goto(write_report(open_study(cache), tmp_path).page.as_uri())
    streams = re.findall(rb"stream\n(x.*?)endstream", page.pdf(format="A4"), re.DOTALL)
    first_page = next(one for one in map(zlib.decompress, streams) if one.startswith(b"."))
    scales = [float(scale) for scale in re.findall(rb"([\d.]+) 0 0 \S+ \S+ \S+ cm", first_page)]
    assert scales[0] * scales[1] == pytest.approx(0.75, abs=0.01)  # points to a CSS pixel


def test_many_classes_come_worst_first_and_sort_and_photos_fall_back_on_names(page, tmp_path):
    x, y = clusters(210, 4, width=32, noise=0.3)
    x[y == 209] = x[:16:4] + 0.3 * np.random.default_rng(1).normal(size=(4, 32))
    columns = {"split": ["test"] * 840}
    centres = clusters(210, 1, width=32, noise=0)[0]
    cache = from_arrays(x, y, logits=x @ centres.T - (centres**2).sum(axis=1) / 2, columns=columns)
    opened(page, write_report(open_study(cache), tmp_path).page)
    page.get_by_text("Every class, worst first").click()
    names = page.locator("#table-classes td:first-child")
    assert names.count() == 210 and names.first.inner_text() == "209"
    assert page.locator("#accuracy .entries span").first.inner_text() == "209"
    page.locator("#table-classes th").first.click()
    assert names.all_text_contents() == [str(number) for number in range(210)]
    page.get_by_role("button", name="209 taken for 0").click()
    assert file_names(page.locator("dialog")) == ["row 836"] and not page.locator("img").count()
    page.keyboard.press("Escape")
    assert sorted(file_names(page.locator("#accuracy"))) == [f"row {n}" for n in range(836, 840)]


def test_a_notebook_shows_the_page(page, written):
    assert len(repr(written)) < 300
    page.set_content(written._repr_html_())
    frame = page.frame_locator("iframe")
    frame.locator("#findings a").first.click()
    frame.locator("#confusion .wrong").first.click()
    frame.locator("dialog img").first.wait_for()  # it has no size until it is decoded


def test_a_rerun_decodes_only_a_photo_that_has_changed(cache, tmp_path, monkeypatch):
    decoded, shrink = [], thumbnails.shrink
    monkeypatch.setattr(thumbnails, "shrink", lambda one: decoded.append(one.file) or shrink(one))
    study = open_study(cache)
    write_report(study, tmp_path)
    Image.new("RGB", (64, 48)).save(changed := decoded[0])
    decoded.clear()
    monkeypatch.setattr(photo_data, "MOST_THUMBNAIL_BYTES", 9000)
    images = re.findall(r'base64,([^"]+)', write_report(study, tmp_path).page.read_text("utf-8"))
    assert decoded == [changed] and 9000 < len("".join(images)) <= 12_100
