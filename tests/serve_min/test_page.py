"""The server's page, as a visitor meets it in Chromium."""

import base64
import io

import numpy as np
import pytest
from PIL import Image

from awkward_photos import BROKEN, READABLE
from helpers import ROOT, encoded, picture, run
from lastlayer.serve_min.origins import origin_of

GREEN = encoded(picture("green", 77))
HAND_OVER = """([kind, ...contents]) => {
    const data = new DataTransfer();
    for (const content of contents) {
        if (typeof content === "string") data.setData("text/uri-list", content);
        else data.items.add(new File([new Uint8Array(content)], "a.jpg"));
    }
    document.dispatchEvent(kind === "drop" ? new DragEvent(kind, {dataTransfer: data})
                                           : new ClipboardEvent(kind, {clipboardData: data}));
}"""


def address(server):
    return "http://{}:{}/".format(*server.server_address)


@pytest.fixture
def visit(start_server, page):
    page.goto(address(start_server()))
    page.get_by_text("This model knows <b>red</b> and green. Try").wait_for()
    return page


def choose(page, data):
    page.set_input_files("#file", {"name": "a.jpg", "mimeType": "image/jpeg", "buffer": data})


def says(page, words):
    page.get_by_role("status").get_by_text(words).first.wait_for()


def test_by_keyboard_drop_and_paste(visit):
    # Playwright does not wait for interception to begin, and keys overtake it. A script cannot.
    visit.on("filechooser", lambda _: None)
    visit.evaluate("new Promise(requestAnimationFrame)")
    visit.keyboard.press("Tab")
    assert visit.evaluate("document.activeElement.id") == "choose"
    with visit.expect_file_chooser() as chooser:
        visit.keyboard.press("Enter")
    chooser.value.set_files({"name": "a", "mimeType": "image/jpeg", "buffer": encoded(picture())})
    visit.get_by_role("heading", name="<b>red</b>").wait_for()
    assert visit.locator("#bars li").count() == 2 and not visit.is_visible("#review")
    for given, words in [
        (["drop", list(encoded(picture("blue")))], "Try a clear photo of <b>red</b> or green."),
        (["paste", list(GREEN)], "Confidence"),
        (["drop", list(b"text")], "not a photo in a known format"),
        (["drop", "http://127.0.0.1/a.jpg"], "a link or text"),
        (["drop", list(GREEN), list(GREEN)], "the first of 2"),
        (["drop", 65 * 2**20], "Over 64 MB"),
    ]:
        visit.evaluate(HAND_OVER, given)
        says(visit, words)
    assert sum(url.endswith("/predict") for url in visit.requested) <= 5
    assert visit.evaluate("document.documentElement.scrollWidth") <= 390
    assert all(url.startswith((visit.url, "data:")) for url in visit.requested)


def test_a_dropped_folder_is_called_one(visit, tmp_path):
    devtools = visit.context.new_cdp_session(visit)
    data = {"items": [], "files": [str(tmp_path)], "dragOperationsMask": 1}
    for kind in ("dragEnter", "dragOver", "drop"):
        devtools.send("Input.dispatchDragEvent", {"type": kind, "x": 99, "y": 99, "data": data})
    says(visit, "That is a folder")


def test_photos_that_a_browser_cannot_show_are_shown_upright(visit):
    for name in ("turned HEIF", "turned TIFF", "turned WEBP"):
        data, upright = READABLE[name]
        choose(visit, data)
        says(visit, "Confidence")
        assert visit.evaluate("preview.decode().then(() => !preview.hidden)")
        sent = base64.b64decode(visit.get_attribute("#preview", "src").partition(",")[2])
        assert np.abs(np.asarray(Image.open(io.BytesIO(sent)), int) - upright).mean() < 6


def test_failures_on_the_way_are_told_by_their_cause(visit):
    for act, words in [
        (lambda route: route.fulfill(status=413, body="<html>"), "too large for a proxy"),
        (lambda route: route.fulfill(status=502, body="<html>"), "not answering its proxy"),
        (lambda route: route.fulfill(status=200, body="<html>"), "other than the model"),
        (lambda route: route.abort(), "could not be reached"),
    ]:
        visit.route("**/predict", act, times=1)
        choose(visit, GREEN)
        says(visit, words)
    visit.clock.install()
    visit.route("**/predict", lambda route: None)
    with visit.expect_request("**/predict"):
        choose(visit, GREEN)
    visit.clock.fast_forward(31_000)
    says(visit, "did not answer within 30 seconds")


def test_a_review_and_a_long_prediction_set_get_a_word(visit):
    labels = [f"kind_{n}" for n in range(9)]
    answer = {"decision": "review", "accepted": True, "label": "kind_0", "confidence": 0.2}
    answer |= {"top": [], "prediction_set": labels, "gate": {}}
    visit.route("**/predict", lambda route: route.fulfill(json=answer))
    choose(visit, GREEN)
    says(visit, "kind 4, kind 5 or 3 more.")
    says(visit, "a person should review")


def test_a_model_that_reviews_everything_is_not_called_unsure(visit):
    about = visit.request.get(visit.url + "about.json").json()
    answer = {"decision": "review", "accepted": True, "label": "green", "confidence": 0.99}
    answer |= {"top": [], "prediction_set": [], "gate": {}}
    about |= {"model": "another", "reviews_everything": True}
    visit.route("**/about.json", lambda route: route.fulfill(json=about))
    visit.route("**/predict", lambda route: route.fulfill(json=answer))
    choose(visit, GREEN)
    says(visit, "All answers of this model are checked by a person")
    assert "not sure" not in visit.inner_text("main")


def test_an_open_tab_follows_the_servers_new_model_which_has_one_class(visit):
    about = visit.request.get(visit.url + "about.json").json()
    about |= {"model": "another", "classes": ["green"]}
    visit.route("**/about.json", lambda route: route.fulfill(json=about))
    choose(visit, GREEN)
    says(visit, "looks like the photos that the model knows")
    text = visit.inner_text("main")
    assert "whether a photo looks like green" in text and "%" not in text and "red<" not in text


def test_an_upload_and_its_messages_end_with_its_photo(visit):
    devtools = visit.context.new_cdp_session(visit)
    slow = {"offline": False, "latency": 0, "downloadThroughput": -1, "uploadThroughput": 50_000}
    devtools.send("Network.enable")
    devtools.send("Network.emulateNetworkConditions", slow)
    choose(visit, GREEN + bytes(5_000_000))
    visit.get_by_text("Sending the photo").wait_for()
    with visit.expect_event("requestfailed"):
        visit.evaluate(HAND_OVER, ["drop", "some text"])
    assert "a link or text" in visit.inner_text("main") and not visit.is_visible("#sending")


def test_dragging_the_preview_keeps_the_answer(visit):
    choose(visit, GREEN)
    says(visit, "Confidence")
    visit.evaluate("addEventListener('drop', () => { window.dropped = true; })")
    visit.drag_and_drop("#preview", "#zone")
    assert not visit.evaluate("window.dropped") and visit.inner_text("#verdict") == "green"


def test_a_decoders_own_words_stay_off_the_page(visit):
    choose(visit, BROKEN["half a JPEG"][0])
    says(visit, "The server says")
    assert visit.inner_text("#detail") == "The server says: the photo is damaged or incomplete."


@pytest.mark.parametrize("screen", [(320, 568), (568, 320), (844, 390)])
def test_the_answer_comes_into_view(visit, screen):
    visit.set_viewport_size(dict(zip(("width", "height"), screen, strict=True)))
    choose(visit, encoded(picture("green", 77, (600, 1000))))
    says(visit, "Confidence")
    visit.evaluate("preview.decode().then(() => new Promise(requestAnimationFrame))")
    for part in ("#preview", "#verdict", "#detail"):
        box = visit.locator(part).bounding_box()
        assert box["y"] >= 0 and box["y"] + box["height"] <= screen[1], part


def test_a_features_in_model_offers_no_photo_button(start_server, page):
    page.goto(address(start_server(model=ROOT / "tests/stored/model-1.onnx")))
    page.get_by_text("takes features").wait_for()
    assert not page.is_visible("#choose")


def test_only_an_allowed_site_can_call(start_server, static_host, page, tmp_path):
    site = static_host(tmp_path)[0]
    page.goto(site)
    call = """([to, bytes]) => fetch(to + "predict", {
        method: "POST", body: new Uint8Array(bytes), headers: {"Content-Type": "image/jpeg"},
    }).then((response) => response.json(), () => null)"""
    for origins in ([], ["http://127.0.0.1:1"]):
        assert page.evaluate(call, [address(start_server(origins=origins)), list(GREEN)]) is None
    for origins in ([site + "shop/index.html"], ["*"]):
        server = address(start_server(origins=origins))
        assert page.evaluate(call, [server, list(GREEN)])["label"] == "green"
        assert "empty" in page.evaluate(call, [server, []])["error"]


def test_an_origin_is_spelt_as_a_browser_does(colour_model, capsys):
    assert origin_of("HTTPS://Example.org:443/") == "https://example.org"
    assert run("serve", colour_model, "--port", 0, "--allow-origin", "example.org") == 1
    assert "such as https://example.org" in capsys.readouterr().err
