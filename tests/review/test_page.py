"""The page in Chromium, on a queue that fits nothing."""

import threading

import pytest

from fake_queue import FakeQueue, serving
from lastlayer.cache.label_store import Chosen, Kind, Record
from lastlayer.review import desk
from lastlayer.review import server as server_module
from lastlayer.review.queue import Photo, Shelf

LAPTOP = {"viewport": {"width": 1366, "height": 720}}
PHONE = {"viewport": {"width": 360, "height": 700}, "has_touch": True, "is_mobile": True}


@pytest.fixture
def open_tab(browser):
    """Opens a server's page once its photos have loaded. A script error fails the test."""
    contexts, errors = [], []

    def open_tab(server, device=LAPTOP):
        contexts.append(browser.new_context(**device))
        tab = contexts[-1].new_page()
        tab.set_default_timeout(60_000)
        tab.on("pageerror", lambda error: errors.append(error))
        tab.goto(server.address)
        tab.wait_for_selector("#verdict:not(:empty)")
        return tab

    yield open_tab
    for context in contexts:
        context.close()
    assert not errors


@pytest.fixture
def queue(tmp_path):
    return FakeQueue(tmp_path)


@pytest.fixture
def server(queue):
    with serving(queue) as server:
        yield server


def digests(*numbers):
    return [f"p{number}" for number in numbers]


def shown(tab, first=None):
    """The digests on the screen, once they have loaded and `first` is at their head."""
    start = f":first-child:has([src$='/{first}'])" if first else ""
    tab.wait_for_selector(f"#photos:not(:has([data-picture=loading])) figure{start}")
    sources = tab.eval_on_selector_all("figure img", "images => images.map((one) => one.src)")
    return [source.rpartition("/")[2] for source in sources]


def saved(tab, queue):
    tab.wait_for_selector("#saving:text('All saved')")
    return queue.labels()


def press(tab, *keys):
    for key in keys:
        tab.keyboard.press(key)


def tile(tab, place):
    return tab.locator("figure").nth(place)


def buttons(tab):
    """The number key of each class that has one."""
    script = "all => all.map((one) => [one.firstChild.textContent, one.lastChild.textContent])"
    return {key: name for key, name in tab.eval_on_selector_all("#classes button", script) if key}


def browse(tab, title):
    tab.click("#to-shelves")
    tab.wait_for_selector("#notice", state="hidden")
    tab.select_option("#shelf", label=title)


def swipe(tab, start, end):
    session = tab.context.new_cdp_session(tab)
    for kind, share in (("touchStart", 0), ("touchMove", 0.5), ("touchMove", 1)):
        point = {"x": start[0] + share * (end[0] - start[0]), "y": start[1]}
        session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [point]})
    session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})


def centre(locator):
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def test_a_pile_is_labelled_blind_at_under_a_key_a_photo(server, queue, open_tab):
    tab = open_tab(server)
    assert shown(tab) == digests(*range(24))
    assert not any(word in tab.inner_html("#photos") for word in ("red", "green", "random", "pile"))
    press(tab, "1", "-", "?", "Delete", "Shift+ArrowRight", "Shift+Digit2")
    tile(tab, 8).click()
    press(tab, "1")
    tab.mouse.move(*centre(tile(tab, 6)))
    tab.mouse.down()
    tab.mouse.move(*centre(tile(tab, 11)))
    tab.mouse.up()
    press(tab, "2")
    tile(tab, 23).click(modifiers=["Shift"])
    press(tab, "1")
    for first in (24, 48):
        assert shown(tab, f"p{first}") == digests(*range(first, min(first + 24, 60)))
        press(tab, "Control+a", "2")
    tab.wait_for_selector("#notice:has-text('Nothing is left'):has-text('lastlayer export')")

    records = queue.store.read()
    assert sorted(record.digest for record in records) == sorted(queue.files)
    expected = ["green", "no_class", "skip", "drop", *["red"] * 4, "green", *["red"] * 3]
    assert [queue.labels()[one] for one in queue.files] == expected + ["green"] * 12 + ["red"] * 36
    for record in records:
        assert record.chosen == queue.chosen(record.digest) and not record.saw_answer
        assert record.path == queue.path(record.digest)


def test_the_next_screenful_is_there_before_it_is_needed(server, open_tab):
    tab = open_tab(server)
    shown(tab)
    tab.wait_for_function(
        """() => performance.getEntriesByType("resource")
            .filter((one) => one.name.includes("thumbnail")).length == 48"""
    )
    for route in ("**/deal", "**/thumbnail/*"):
        tab.route(route, lambda request: None)  # from now on these get no reply
    press(tab, "Control+a", "1")
    assert shown(tab, "p24") == digests(*range(24, 48))
    assert tab.locator("[data-picture=shown]").count() == 24


def test_photos_that_are_extracted_later_come_by_themselves(server, queue, open_tab, monkeypatch):
    monkeypatch.setattr(desk, "FRESH_SECONDS", 0.5)
    files, queue.files, queue.more_to_come = queue.files, {}, True
    tab = open_tab(server)
    assert "to be extracted" in tab.inner_text("#notice")
    queue.files = files
    assert shown(tab) == digests(*range(24))


def test_the_verdict_the_count_and_the_next_command_are_current(server, queue, open_tab):
    queue.enough = 3
    tab = open_tab(server)
    shown(tab)
    assert tab.inner_text("#verdict") == "Not yet." and "A <b>note</b>" in tab.inner_text("aside")
    press(tab, "1", "1")
    tab.wait_for_selector(".figure strong:text-is('2')")
    queue.store.add([Record(Kind.LABEL, "p59", "red")])  # as another process would
    tab.wait_for_selector("#verdict:text('It can ship.')")
    assert tab.text_content("#next") == "Nextlastlayer export p.toml"


def test_what_is_typed_exactly_wins_and_a_new_class_is_confirmed(server, queue, open_tab):
    queue.classes = ["dress shirt", "shoe"]
    tab = open_tab(server)
    shown(tab)

    def type_and_answer(text, key):
        tab.keyboard.type(text + "\n")
        question = tab.inner_text("dialog[open]")
        press(tab, key)
        tab.wait_for_function("() => !document.getElementById('name').value")
        return question

    assert "new class “x”" in type_and_answer("x", "Escape")
    assert "Use “dress shirt”" in type_and_answer("dress", "Enter")
    tab.keyboard.type("Dress\nsh")
    press(tab, "Tab", "3")
    tab.keyboard.type("none of these\n")
    tab.wait_for_selector("[data-answer=no_class]")
    type_and_answer("<b>a</b>", "Enter")
    labels = ["dress", "dress", "shoe", "dress", "no_class", "<b>a</b>"]
    assert list(saved(tab, queue).values()) == labels and not tab.locator("b").count()

    # The queue sorts its classes, and the keys must not follow.
    keys = {"1": "dress shirt", "2": "shoe", "3": "dress", "4": "<b>a</b>"}
    assert buttons(tab) == keys
    tab.reload()
    shown(tab)
    assert buttons(tab) == keys

    queue.takes_new_classes = queue.can_rename_classes = False
    tab.reload()
    shown(tab)
    assert "not one of the classes" in type_and_answer("shoes", "Enter")
    assert saved(tab, queue)["p6"] == "shoe"


def test_many_classes_take_a_short_list_and_digits_their_own_keys(server, queue, open_tab):
    queue.classes = [str(number) for number in range(12)]
    queue.shortlists = {"p1": ("11", "4", "renamed since")}
    tab = open_tab(server)
    shown(tab)
    press(tab, "0")
    assert buttons(tab) == {"1": "11", "2": "4"}
    tab.keyboard.type("1\n10\n3")
    assert list(saved(tab, queue).values()) == ["0", "11", "10", "3"]


def test_a_changed_answer_is_one_look_and_undo_goes_back_a_screenful(server, queue, open_tab):
    tab = open_tab(server)
    shown(tab)
    press(tab, "1", "ArrowLeft", "2")
    assert saved(tab, queue) == {"p0": "red"} and len(queue.store.read()) == 1
    press(tab, "Control+a", "1")
    shown(tab, "p24")
    press(tab, "Control+z", "Control+z")
    assert shown(tab) == digests(*range(24)) and saved(tab, queue) == {"p0": "green"}
    press(tab, "Control+a", "2")
    assert shown(tab, "p24") == digests(*range(24, 48))


def test_any_label_can_be_mended_on_the_shelves_after_a_reload(server, queue, open_tab):
    queue.store.add(Record(Kind.LABEL, one, "red", Chosen.RANDOM) for one in digests(*range(55)))
    tab = open_tab(server)
    browse(tab, "red (55)")
    shown(tab, "p0")
    press(tab, "2", "1", "Delete", "PageDown")
    assert shown(tab, "p48") == digests(*range(48, 55))
    tab.fill("#find", "P7 É")
    assert shown(tab, "p7") == ["p7"]
    tile(tab, 0).click()
    press(tab, "1")
    saved(tab, queue)
    changes = queue.store.read()[55:]
    assert [(one.digest, one.kind, one.label) for one in changes] == [
        ("p1", Kind.LABEL, "green"),
        ("p2", Kind.DROP, ""),
        ("p7", Kind.LABEL, "green"),
    ]
    assert all(one.saw_answer and one.chosen == Chosen.UNPROMPTED for one in changes)
    tab.click("#to-questions")
    assert shown(tab, "p55") == digests(*range(55, 60))


def test_with_nothing_to_ask_it_opens_on_the_shelves_however_long(tmp_path, open_tab):
    queue = FakeQueue(tmp_path, 20_000, given={f"p{n}": "Refused" for n in range(20_000)})
    shelves = queue.shelves()  # the class has the same name as the heading that follows
    queue.shelves = lambda: [*shelves, Shelf("Refused", [Photo("p5", "a.jpg")], is_class=False)]
    with serving(queue) as server:
        tab = open_tab(server)
        assert shown(tab) == digests(*range(48)) and "of 20,000" in tab.inner_text("#pager")
        tab.select_option("#shelf", label="Refused (1)")
        assert shown(tab, "p5") == ["p5"] and tab.is_disabled("#rename")


def test_a_second_look_does_not_show_the_label_that_it_is_about(tmp_path, open_tab):
    queue = FakeQueue(tmp_path, 3, given=dict.fromkeys(digests(0, 1), "red"), again=["p0"])
    with serving(queue) as server:
        tab = open_tab(server)
        assert shown(tab) == digests(0, 2) and "red" not in tab.inner_html("#photos")
        press(tab, " ")
        assert tab.inner_text("#large-caption") == "1 of 2"
        press(tab, " ")
        browse(tab, "red (2)")
        assert shown(tab, "p1") == ["p1"]
        tab.click("#to-questions")
        press(tab, "1")
        saved(tab, queue)
    (record,) = queue.store.read()
    assert (record.digest, record.chosen, record.saw_answer) == ("p0", Chosen.AGAIN, False)


def test_classes_are_renamed_and_merged_and_that_can_be_undone(tmp_path, open_tab):
    given = {"p0": "gren", "p1": "red", "p2": "reds"}
    queue = FakeQueue(tmp_path, 3, classes=[], given=given)

    def rename(name):
        tab.click("#rename")
        tab.keyboard.type(name + "\n")

    with serving(queue) as server:
        tab = open_tab(server)
        shown(tab, "p0")
        rename("yellow")
        tab.wait_for_selector("option:text('yellow')", state="attached")
        assert buttons(tab) == {"1": "yellow", "2": "red", "3": "reds"}
        browse(tab, "reds (1)")
        shown(tab, "p2")
        rename("Red")
        tab.click("dialog button:text-is('Merge')")
        assert shown(tab, "p1") == digests(1, 2)
        assert saved(tab, queue) == {"p0": "yellow", "p1": "red", "p2": "red"}
        press(tab, "Control+z", "Control+z")
        assert saved(tab, queue) == given and shown(tab, "p0") == ["p0"]
        assert buttons(tab) == {"1": "gren", "2": "red", "3": "reds"}


def test_by_touch_undo_leaves_nothing_selected_and_a_run_is_one_drag(server, queue, open_tab):
    tab = open_tab(server, PHONE)
    shown(tab)
    edge = tab.locator("#palette").bounding_box()["y"]
    boxes = [figure.bounding_box() for figure in tab.locator("figure").all()]
    assert sum(box["y"] + box["height"] <= edge for box in boxes) >= 9
    assert tab.evaluate("document.documentElement.scrollWidth") == 360
    tile(tab, 1).tap()
    tab.tap("#classes [title=red]")
    tab.tap("#undo")
    tile(tab, 2).tap()
    tab.tap("#classes [title=green]")
    assert saved(tab, queue) == {"p2": "green"}
    swipe(tab, centre(tile(tab, 3)), centre(tile(tab, 5)))
    tab.wait_for_selector("#name[placeholder*='3 photos']")
    tab.click("#classes [title=red]")
    assert saved(tab, queue) == {"p2": "green"} | dict.fromkeys(digests(3, 4, 5), "red")


def test_the_large_view_takes_keys_and_thumbs(server, queue, open_tab):
    laptop = open_tab(server)
    shown(laptop)
    press(laptop, " ", "2", "ArrowRight", "1")
    laptop.wait_for_selector("#large img[src='photo/p3']")
    assert saved(laptop, queue) == {"p0": "red", "p2": "green"}

    phone = open_tab(server, PHONE)
    photos = shown(phone)
    phone.tap("#enlarge")
    phone.tap("#classes [title=red]")
    phone.tap("#step-on")
    swipe(phone, (300, 250), (100, 250))
    phone.wait_for_selector(f"#large img[src='photo/{photos[3]}']")
    phone.click("#classes [title=green]")
    assert list(saved(phone, queue).items())[2:] == [(photos[0], "red"), (photos[3], "green")]


def test_a_failed_save_stops_the_page_and_is_retried(server, queue, open_tab):
    tab = open_tab(server)
    shown(tab)
    add, has_room = queue.store.add, threading.Event()

    def add_if_there_is_room(records):
        if not has_room.is_set():
            raise OSError("the disk is full")
        return add(records)

    queue.store.add = add_if_there_is_room
    press(tab, "2")
    tab.wait_for_selector("#problem:has-text('Not saved'):has-text('the disk is full')")
    press(tab, "1", "Control+z")
    assert tile(tab, 0).inner_text() == "red…" and not tile(tab, 1).inner_text()
    has_room.set()
    assert saved(tab, queue) == {"p0": "red"} and tile(tab, 0).inner_text() == "✓ red"
    assert tab.is_hidden("#problem")

    # Now the label is stored, and the reply is lost.
    tab.route("**/save", lambda route: (route.fetch(), route.abort()), times=1)
    press(tab, "1")
    saved(tab, queue)
    assert [record.digest for record in queue.store.read()] == digests(0, 1)


def test_photos_that_cannot_be_read_take_no_label(server, queue, open_tab, tmp_path):
    queue.files |= dict.fromkeys(digests(*range(24), 25), tmp_path / "moved.jpg")
    tab = open_tab(server)
    tab.wait_for_selector("#notice:has-text('cannot be read')")
    press(tab, "1", "Control+a", "1")
    tab.click("#notice button")
    shown(tab, "p24")
    assert tile(tab, 1).inner_text() == f"Cannot be read: {queue.path('p25')}"
    press(tab, "Control+a", "1")
    assert shown(tab, "p48") == digests(*range(48, 60))
    assert list(saved(tab, queue)) == digests(24, *range(26, 48))


def test_a_tab_outlives_a_restart_but_never_saves_to_another_store(queue, open_tab, tmp_path):
    with serving(queue) as server:
        tab = open_tab(server)
        shown(tab)
        press(tab, "1")
        saved(tab, queue)
    press(tab, "2")
    tab.wait_for_selector("#problem:has-text('Not saved'):has-text('start it again')")
    (tmp_path / "other").mkdir()
    with serving(other := FakeQueue(tmp_path / "other"), server.port):
        tab.wait_for_selector("#problem:has-text('Not saved'):has-text('other photos')")
    assert not other.store.read()
    with serving(queue, server.port):
        assert saved(tab, queue) == {"p0": "green", "p1": "red"}
        press(tab, "Control+z", "Control+z", "Control+a", "2")
        assert shown(tab, "p24") == digests(*range(24, 48))
        assert saved(tab, queue) == dict.fromkeys(digests(*range(24)), "red")


def test_two_people_get_different_photos_and_undo_only_their_own(queue, open_tab, monkeypatch):
    monkeypatch.setattr(server_module, "ALL_INTERFACES", "127.0.0.1")
    with serving(queue, secret="s3cret") as server:
        first = open_tab(server)
        shown(first)
        press(first, "Shift+ArrowDown", "1")
        before = saved(first, queue)
        second = open_tab(server)
        assert shown(second) == digests(*range(48, 60))
        press(second, "Control+a", "2")
        second.wait_for_selector("#notice:has-text('open in another tab')")
        press(second, "Control+z", "Control+z")
        assert saved(second, queue) == before and len(before) == 7

        # What the first leaves unanswered goes to the second, and a reload skips nothing.
        first.goto("about:blank")
        second.reload()
        assert shown(second) == digests(*range(7, 31))


def test_an_idle_tab_gives_up_its_photos_and_gets_others_when_it_is_used(server, open_tab):
    idle = open_tab(server)
    shown(idle)
    with idle.expect_response(lambda reply: '"holding":[]' in (reply.request.post_data or "")):
        idle.evaluate("() => { const now = Date.now; Date.now = () => now() + 600_000; }")
    with (second := open_tab(server)).expect_response("**/deal"):
        assert shown(second) == digests(*range(24))
    idle.mouse.move(5, 5)
    assert shown(idle, "p48") == digests(*range(48, 60))
