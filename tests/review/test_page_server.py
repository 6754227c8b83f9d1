"""The page's server and command, without a browser. A shared page listens on loopback here."""

import http.client
import json
import os
import re
import signal
import socket
import subprocess
import sys
from argparse import Namespace
from urllib.parse import urlsplit

import pytest

from fake_queue import FakeQueue, serving
from helpers import ROOT
from lastlayer.cache.label_store import Kind, Record
from lastlayer.cli.page_command import serve_page
from lastlayer.review import desk as desk_module
from lastlayer.review import server as server_module
from lastlayer.review.address import secret_file, shared_secret, usual_port
from lastlayer.review.desk import Desk

SAVE = {"tab": "a", "number": 1, "records": [{"kind": "label", "digest": "p0", "label": "red"}]}
COMMAND = """
import argparse, pathlib
from fake_queue import FakeQueue
from lastlayer.cli.page_command import add_page_arguments, serve_page
from lastlayer.review import server
server.ALL_INTERFACES = "127.0.0.1"
add_page_arguments(parser := argparse.ArgumentParser())
serve_page(FakeQueue(pathlib.Path(), enough=1), parser.parse_args())
"""


@pytest.fixture
def queue(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setattr(server_module, "ALL_INTERFACES", "127.0.0.1")
    return FakeQueue(tmp_path)


@pytest.fixture
def start(queue, tmp_path):
    """Runs the command, and gives its process and the address that it prints."""
    processes = []

    def start(*arguments):
        process = subprocess.Popen(
            [sys.executable, "-c", COMMAND, *arguments],
            cwd=tmp_path,
            env=os.environ | {"PYTHONPATH": str(ROOT / "tests")},
            stdout=subprocess.PIPE,
            text=True,
        )
        processes.append(process)
        return process, urlsplit(process.stdout.readline().split()[2])

    yield start
    for process in processes:
        with process:
            process.kill()


def ask(port, path, content=None, **headers):
    connection = http.client.HTTPConnection("127.0.0.1", port)
    body = None if content is None else json.dumps(content)
    headers = {"Origin": f"http://127.0.0.1:{port}"} | headers
    connection.request("POST" if body else "GET", path, body, headers)
    with connection.getresponse() as response:
        return response.status


def dealt(desk, tab, holding=(), count=24):
    return [question.digest for question in desk.deal(tab, holding, count).batch.questions]


def test_by_default_only_its_own_page_on_this_machine_is_answered(queue, monkeypatch):
    monkeypatch.setattr(server_module, "ALL_INTERFACES", "127.0.0.2")
    with serving(queue) as server:
        port = server.port
        assert server.server_address[0] == "127.0.0.1"
        assert ask(port, "/save", SAVE, Origin="") == 403
        assert ask(port, "/save", SAVE, Origin="http://127.0.0.1:1") == 403
        assert ask(port, "/save", SAVE, Origin="http://other.test", Host="other.test") == 403
        assert ask(port, "/", Host="other.test") == 403
        assert not queue.store.read()
        assert ask(port, "/") == ask(port, "/photo/p0") == ask(port, "/save", SAVE) == 200
        for path in ("/photo/p60", "/photo/photo.jpg", "/../server.py", "/pile.labels.db"):
            assert ask(port, path) == 404


def test_a_shared_page_serves_nothing_without_its_link(queue):
    secret = shared_secret(queue.store)
    with serving(queue, secret=secret) as server:
        for root in ("/", f"/{secret[:-1]}/", f"/{secret}0/"):
            for route in ("", "main.js", "thumbnail/p0"):
                assert ask(server.port, root + route) == 403
            assert ask(server.port, f"{root}save", SAVE) == 403
        assert ask(server.port, f"/{secret}/save", SAVE, Origin="http://other.test") == 403
        assert not queue.store.read()
        colleague = {"Host": "bench-pc:1", "Origin": "http://bench-pc:1"}
        assert ask(server.port, f"/{secret}/thumbnail/p0", **colleague) == 200
        assert ask(server.port, f"/{secret}/save", SAVE, **colleague) == 200
        assert ask(server.port, f"/{secret}/thumbnail/p60") == 404


def test_the_secret_is_long_private_and_kept_until_its_file_is_deleted(queue):
    secret, file = shared_secret(queue.store), secret_file(queue.store)
    assert re.fullmatch("[0-9a-f]{48}", secret) and shared_secret(queue.store) == secret
    assert sys.platform == "win32" or file.stat().st_mode & 0o077 == 0
    file.unlink()
    assert shared_secret(queue.store) != secret


def test_a_bad_request_stores_nothing(queue):
    queue.can_rename_classes = False
    rename = {"kind": "rename", "former_label": "red", "label": "pink"}
    with serving(queue) as server:
        for records in ("p0", ["p0"], [{"kind": "guess"}], [{"kind": "undo", "undoes": "1"}]):
            assert ask(server.port, "/save", SAVE | {"records": records}) == 400
        assert ask(server.port, "/save", SAVE | {"records": [*SAVE["records"], rename]}) >= 400
    assert not queue.store.read()


def test_a_file_name_that_is_not_utf8_does_not_stop_a_label(queue):
    with serving(queue) as server:
        records = [SAVE["records"][0] | {"path": "caf\udce9.jpg"}]
        assert ask(server.port, "/save", SAVE | {"records": records}) == 200
    assert queue.labels() == {"p0": "red"}


def test_a_silent_tab_gives_up_its_photos_and_is_told_so(queue, monkeypatch):
    desk = Desk(queue)
    monkeypatch.setattr(desk_module, "HOLD_SECONDS", -1)
    silent = dealt(desk, "silent")
    monkeypatch.undo()
    assert dealt(desk, "second", count=4) == silent[:4]
    assert desk.deal("silent", silent, 0).lost == silent[:4]
    assert dealt(desk, "third", count=1) == ["p24"]


def test_waiting_tabs_cause_no_refit_until_something_changes(queue):
    desk = Desk(queue)
    everything = dealt(desk, "first", count=60)
    for _ in range(3):
        assert not dealt(desk, "second") and not dealt(desk, "first", everything, 0)
    assert queue.refits == 2
    desk.save("first", 1, [Record(Kind.LABEL, "p0", "red")])
    assert desk.status().figures[0].value == "1"
    desk.leave("first")
    assert dealt(desk, "second") == everything[1:25]


@pytest.mark.skipif(sys.platform == "win32", reason="sends signals")
def test_the_command_comes_back_at_its_address_and_ends_with_the_verdict(queue, start):
    process, address = start("--share")
    assert ask(address.port, f"{address.path}save", SAVE) == 200
    process.kill()
    process.wait()
    assert queue.labels() == {"p0": "red"}

    process, again = start("--share")
    assert again == address and address.path == f"/{shared_secret(queue.store)}/"
    process.send_signal(signal.SIGTERM)
    assert process.stdout.read().endswith(
        "It can ship.\nA <b>note</b>.\nNext: lastlayer export p.toml\n"
    )
    assert process.wait() == 0


def test_a_port_that_is_taken_is_said_so(queue, capsys, monkeypatch):
    def stop_at_once(server):
        raise KeyboardInterrupt

    monkeypatch.setattr(server_module.PageServer, "serve_forever", stop_at_once)
    monkeypatch.setattr(signal, "signal", lambda number, handler: None)
    port = usual_port(queue.store)
    with socket.create_server(("127.0.0.1", port)):
        with pytest.raises(OSError, match=f"cannot listen on port {port}.*another --port"):
            serve_page(queue, Namespace(port=port, share=False))
        serve_page(queue, Namespace(port=None, share=False))
    said = capsys.readouterr().out
    assert f"The usual port, {port}, is in use" in said and f":{port}/" not in said
    assert said.endswith("Not yet.\nA <b>note</b>.\nWhen you are done: lastlayer export p.toml\n")


def test_a_socket_that_ctrl_c_has_closed_leaves_no_traceback(queue, capsys):
    (closed := socket.socket()).close()
    with server_module.PageServer(queue) as server:
        server.process_request_thread(closed, ("127.0.0.1", 0))
    assert not capsys.readouterr().err
