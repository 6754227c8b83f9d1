import csv
import gc
import hashlib
import http.client
import json
import os
import runpy
import signal
import socket
import subprocess
import sys
import threading
import time
import tracemalloc
from argparse import Namespace
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from unittest.mock import ANY

import numpy as np
import pytest
from PIL import Image

from awkward_photos import BROKEN, READABLE, tiff_of
from helpers import SPEC, command, encoded, json_lines, modules_after, picture, run
from lastlayer.serve_min import pixels
from lastlayer.serve_min.answer_log import AnswerLog
from lastlayer.serve_min.formats import MAX_BYTES
from lastlayer.serve_min.model import Model
from lastlayer.serve_min.runtime import SharedSession, open_session
from lastlayer.serve_min.server import Limits, Server

GREEN = encoded(picture("green", 77))
POST = b"POST /predict HTTP/1.1\r\nHost: x\r\n"
LENGTH = b"Content-Length: %d\r\n\r\n" % len(GREEN)


def connect(server):
    return socket.create_connection(server.server_address, timeout=20)


def reply(connection):
    response = http.client.HTTPResponse(connection)
    response.begin()
    return response, json.loads(response.read())


def exchange(server, request):
    with connect(server) as connection:
        connection.sendall(request)
        return reply(connection)


def post(server, body, extra=b""):
    return exchange(server, POST + extra + b"Content-Length: %d\r\n\r\n" % len(body) + body)


def until(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@contextmanager
def serving(*arguments):
    call = command("serve", *arguments, "--port", 0)
    with subprocess.Popen(call, stdout=subprocess.PIPE, text=True) as process:
        try:
            host, port = process.stdout.readline().split("//")[1].split(":")
            yield process, Namespace(server_address=(host, int(port)))
        finally:
            process.terminate()


def hold_answers(server, release):
    run_graph = server.model.run
    server.model.run = lambda batch: release.wait(20) and run_graph(batch)


def test_answer_refusal_and_one_log_line_each(start_server, capsys):
    server = start_server()
    answer = post(server, GREEN)[1]
    assert list(answer) == [
        "decision",
        "accepted",
        "label",
        "confidence",
        "top",
        "prediction_set",
        "gate",
        "model",
    ]
    assert answer["label"] == "green" and answer["prediction_set"] == ["green"]
    assert answer["top"][0] == {"label": "green", "probability": answer["confidence"]}
    refusal = post(server, encoded(picture("blue")))[1]
    assert (refusal["accepted"], refusal["label"], refusal["confidence"]) == (False, None, None)
    assert refusal["gate"]["score"] > refusal["gate"]["threshold"]
    server.stop()
    answered, refused = sorted(capsys.readouterr().err.splitlines(), key=lambda s: "refuse" in s)
    assert f'decision=answer label="green" confidence={round(answer["confidence"], 4)} ' in answered
    score = refusal["gate"]["score"]
    assert refused.endswith(f"decision=refuse label=null confidence=null gate_score={score:.4g}")


def test_awkward_photos(start_server):
    server = start_server()
    for name, (data, _) in READABLE.items():
        assert post(server, data)[0].status == 200, name
    for data, cause in BROKEN.values():
        response, body = post(server, data)
        assert response.status == 400 and cause in body["error"]


def test_multipart_and_chunked_give_the_raw_bodys_answer(start_server):
    server = start_server()
    form = (
        b'--b\r\nContent-Disposition: form-data; name="filename"\r\n\r\na.jpg\r\n'
        b'--b\r\nContent-Disposition: form-data; name="a; filename=b"\r\n\r\nhi\r\n'
        b'--b\r\nContent-Disposition: form-data; name="f"; filename="a.jpg"\r\n\r\n'
        + GREEN
        + b"\r\n--b--\r\n"
    )
    chunks = b"".join(b"%x;x=y\r\n%s\r\n" % (len(part), part) for part in (GREEN[:99], GREEN[99:]))
    expected = post(server, GREEN)[1]
    assert post(server, form, b'Content-Type: multipart/form-data; boundary="b"\r\n')[1] == expected
    assert (
        exchange(
            server, POST + b"Transfer-Encoding: chunked\r\n\r\n" + chunks + b"0\r\nA: b\r\n\r\n"
        )[1]
        == expected
    )


@pytest.mark.parametrize(
    ("request_bytes", "status"),
    [
        (POST + b"\r\n", 411),
        (POST + b"Content-Length: -1\r\n\r\n", 400),
        (POST + b"Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n", 400),
        (POST + b"Transfer-Encoding: chunked\r\n\r\nzz\r\n", 400),
        (POST + b"Transfer-Encoding: chunked\r\n\r\nffffffff\r\n", 413),
        (POST + b"Expect: 100-continue\r\nContent-Length: %d\r\n\r\n" % (MAX_BYTES + 1), 413),
        (
            POST + b"Content-Type: multipart/form-data; boundary=b\r\nContent-Length: 2\r\n\r\nhi",
            400,
        ),
        (b"GET /predict HTTP/1.1\r\nHost: x\r\n\r\n", 405),
        (b"GET /nothing HTTP/1.1\r\nHost: x\r\n\r\n", 404),
        pytest.param(POST + (b"A: " + b"b" * 9000 + b"\r\n") * 9 + b"\r\n", 431, id="long head"),
        pytest.param(b"GET /" + b"a" * 50_000, 431, id="long line"),
        (b"GET / HTTP/1.1\r\n\r\n", 400),
        (b"GET / HTTP/1.1\r\nHost: x\r\nHost: y\r\n\r\n", 400),
        (b"GET / HTTP/1.1\r\nHost: x y\r\n\r\n", 400),
        pytest.param(b"\r\n" * 50_000, 431, id="only empty lines"),
        (b"nonsense\r\n\r\n", 400),
    ],
)
def test_bad_requests_get_a_json_error(start_server, request_bytes, status):
    response, body = exchange(start_server(), request_bytes)
    assert response.status == status and list(body) == ["error"]


@pytest.mark.parametrize(
    "head",
    [
        b"GET http://x:80/healthz?a HTTP/1.1\r\nHost: x:80\r\n",
        b"\r\n\r\nGET /healthz HTTP/1.1\r\nHost: [::1]:80\r\n",
        b"GET /healthz HTTP/1.0\r\n",
    ],
)
def test_requests_that_the_specification_allows(start_server, head):
    assert exchange(start_server(), head + b"\r\n")[1] == {"status": "ok"}


def test_continue_and_keep_alive_without_nagle(start_server):
    server, accepted = start_server(), []
    server.verify_request = lambda connection, address: not accepted.append(connection)
    with connect(server) as connection:
        for _ in range(3):
            connection.sendall(POST + b"Expect: 100-continue\r\n" + LENGTH)
            assert connection.recv(99) == b"HTTP/1.1 100 Continue\r\n\r\n"
            assert accepted[0].getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)
            connection.sendall(GREEN)
            assert reply(connection)[1]["label"] == "green"


def test_a_stalled_upload_times_out_and_holds_up_nobody(start_server):
    server = start_server(Limits(queue=1, silence_seconds=1))
    with connect(server) as stalled:
        stalled.sendall(POST + b"Content-Length: %d\r\n\r\nabc" % MAX_BYTES)
        assert post(server, GREEN)[0].status == 200
        assert reply(stalled)[0].status == 408


def test_past_the_queue_64_clients_get_503_and_no_reset(start_server):
    server, release = start_server(Limits(queue=8)), threading.Event()
    hold_answers(server, release)
    with ThreadPoolExecutor(64) as pool:
        futures = [pool.submit(post, server, GREEN + bytes(300_000)) for _ in range(64)]
        until(lambda: sum(future.done() for future in futures) == 56)
        assert exchange(server, b"GET /healthz HTTP/1.1\r\nHost: x\r\n\r\n")[0].status == 200
        release.set()
    seen = sorted((f.result()[0].status, f.result()[0].getheader("Retry-After")) for f in futures)
    assert seen == [(200, None)] * 8 + [(503, "1")] * 56


def test_upload_memory_is_bounded_and_given_back(start_server):
    server = start_server(Limits(upload_memory=1_000_000))
    assert post(server, GREEN + bytes(2_000_000))[0].status == 503
    assert [post(server, GREEN + bytes(900_000))[0].status for _ in range(3)] == [200] * 3


def test_a_photo_that_needs_too_much_memory_is_refused_undecoded(start_server, monkeypatch):
    webp = bytearray(encoded(Image.new("RGB", (8, 8)), "WEBP", lossless=True))
    webp[21:25] = (7999 << 14 | 7999).to_bytes(4, "little")
    monkeypatch.delattr(pixels, "_upright_rgb")
    response, body = post(start_server(), bytes(webp))
    assert response.status == 413 and "above the limit of 660 MB" in body["error"]


def test_uploads_and_decoding_share_one_budget(start_server):
    server = start_server(Limits(memory=1_010_000))
    assert server.model.budget.hold_upload(1_000_000)
    assert post(server, GREEN)[0].status == 503
    server.model.budget.release_upload(1_000_000)
    assert post(server, GREEN)[0].status == 200


@pytest.mark.parametrize(
    ("photo", "taken", "status"),
    [
        (BROKEN["text"][0], 0, 400),
        (tiff_of(np.ones((8, 8, 7), np.uint16)), 0, 400),
        (encoded(picture(), "PNG")[:20], 0, 400),
        (encoded(Image.new("1", (5000, 5000)), "PNG"), 0, 413),
        (GREEN, 90_000_000, 503),
    ],
    ids=["text", "unsupported", "damaged", "too large", "busy"],
)
def test_a_refused_upload_is_freed_without_the_collector(start_server, photo, taken, status):
    server, upload = start_server(Limits(memory=99_000_000)), photo + bytes(4_000_000)
    server.model.budget.hold_upload(taken)
    post(server, photo)  # loads the decoders
    gc.disable()
    tracemalloc.start()
    try:
        assert post(server, upload)[0].status == status
        until(lambda: tracemalloc.get_traced_memory()[0] < 1e6)
    finally:
        tracemalloc.stop()
        gc.enable()


def test_connections_past_the_limit_wait_until_an_idle_one_times_out(start_server):
    server = start_server(Limits(connections=2, silence_seconds=0.5))
    with connect(server) as idle, connect(server):
        assert post(server, GREEN)[0].status == 200
        idle.settimeout(0.3)
        assert idle.recv(1) == b""


def test_on_a_stop_the_requests_begun_are_answered_and_the_rest_get_503(start_server):
    server, release = start_server(Limits(queue=80, stop_seconds=1)), threading.Event()
    hold_answers(server, release)
    with ExitStack() as stack:
        idle, stalled, *clients = (stack.enter_context(connect(server)) for _ in range(82))
        stalled.sendall(POST + LENGTH)
        for client in clients:
            client.sendall(POST + LENGTH + GREEN)
        threading.Timer(2, release.set).start()
        server.stop()
        statuses = Counter(reply(client)[0].status for client in clients)
        assert set(statuses) == {200, 503} and statuses[200] <= 2
        assert reply(stalled)[0].status == 503 and idle.recv(1) == b""


def test_a_port_in_use_is_refused_and_on_windows_never_shared(start_server, colour_model):
    with pytest.raises(OSError, match=r"in use|one usage"):
        Server(Model(colour_model), *start_server().server_address)
    code = (
        "import importlib, sys, lastlayer.serve_min.server as s; sys.platform = 'win32'\n"
        "print(importlib.reload(s).Server.allow_reuse_address)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_the_log_has_predicts_rows_and_no_photo(colour_model, tmp_path):
    (photo := tmp_path / "a.jpg").write_bytes(GREEN)
    assert run("predict", colour_model, photo, "--csv", tmp_path / "predicted.csv") == 0
    form = b'--b\r\nContent-Disposition: form-data; name="f"; filename="%s"\r\n\r\n%s\r\n--b--'
    as_form = b"Content-Type: multipart/form-data; boundary=b\r\n"
    log = tmp_path / "log.csv"
    for body, extra in [(GREEN, b""), (form % ("é,.jpg".encode(), GREEN), as_form)]:
        with serving(colour_model, "--log", log) as (_, server):
            assert post(server, body, extra)[0].status == 200
            assert post(server, b"text")[0].status == 400
        if not extra:  # checked in a spreadsheet, before the next start
            header, row = log.read_text().splitlines()
            log.write_text(f"{header},true_label\n{row},green", "utf-8-sig")
    (predicted,) = csv.DictReader((tmp_path / "predicted.csv").read_text().splitlines())
    assert predicted["digest"] == hashlib.sha256(GREEN).hexdigest()
    path = f"sha256:{predicted['digest'][:16]}"
    first, second = csv.DictReader(log.read_text("utf-8-sig").splitlines())
    assert first == predicted | {"path": path, "true_label": "green", "time": first["time"]}
    assert second == predicted | {"path": f"{path}/é,.jpg", "true_label": "", "time": ANY}
    assert predicted["time"] < first["time"] < second["time"]
    assert sorted(file.name for file in tmp_path.glob("[!.]*")) == [
        "a.jpg",
        "log.csv",
        "predicted.csv",
    ]
    assert predicted["model"] == Model(colour_model).id


def test_a_log_is_never_appended_to_another_file_and_may_be_moved(colour_model, tmp_path, capsys):
    for content in (b"path,label\n", GREEN, b"\n"):
        (tmp_path / "mine").write_bytes(content)
        assert run("serve", colour_model, "--port", 0, "--log", tmp_path / "mine") == 1
        assert "not a log" in capsys.readouterr().err
        assert (tmp_path / "mine").read_bytes() == content
    log, model = AnswerLog(table := tmp_path / "log.csv"), Model(colour_model)
    table.unlink()
    log.add(GREEN, None, model.answer(GREEN))
    assert [row["label"] for row in csv.DictReader(table.read_text().splitlines())] == ["green"]
    table.unlink()
    table.mkdir()
    log.add(GREEN, None, model.answer(GREEN))
    assert "cannot write" in capsys.readouterr().err


def test_our_own_bug_is_not_the_users_fault(
    start_server, colour_model, tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr(pixels, "normalise", lambda *_: int("bug"))
    assert post(start_server(), GREEN)[0].status == 500
    assert "Traceback" in capsys.readouterr().err
    (tmp_path / "a.jpg").write_bytes(GREEN)
    with pytest.raises(ValueError, match="bug"):
        run("predict", colour_model, tmp_path)
    monkeypatch.setattr(sys, "argv", ["serve_min", "predict", str(colour_model), str(tmp_path)])
    with pytest.raises(ValueError, match="bug"):
        runpy.run_module("lastlayer.serve_min")


def test_sigterm_lets_the_request_under_way_finish(colour_model):
    with serving(colour_model) as (process, server), connect(server) as connection:
        assert server.server_address[0] == "127.0.0.1"
        connection.sendall(POST + b"Expect: 100-continue\r\n" + LENGTH)
        connection.recv(99)
        process.send_signal(signal.SIGTERM)
        time.sleep(1)
        connection.sendall(GREEN)
        assert reply(connection)[1]["label"] == "green"
        assert process.wait(20) == 0


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_threads_follow_a_one_cpu_limit(colour_model):
    code = (
        "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])\n"
        "from lastlayer.serve_min.runtime import open_session\n"
        f"session = open_session({str(colour_model / 'model.onnx')!r})\n"
        "print(session.get_session_options().intra_op_num_threads)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "1\n"


@pytest.mark.parametrize("threads", [1, 2])
def test_overlapping_runs_give_what_a_lone_run_gives(colour_model, threads):
    session = SharedSession(open_session(colour_model / "model.onnx", threads))
    inputs = {"pixels": pixels.preprocess(GREEN, SPEC)}
    alone = session.run(["logits"], inputs)
    with session._first_run:
        assert np.array_equal(session.run(["logits"], inputs), alone)
        with pytest.raises(Exception, match="invalid dimensions"):
            session.run(["logits"], {"pixels": inputs["pixels"][:, :2].copy()})


def test_predict_takes_folders_and_goes_on_past_a_bad_photo(colour_model, tmp_path, capsys):
    for name, data in {
        "a.jpg": b"",
        "b.JPG": GREEN,
        "._b.jpg": b"litter",
        "notes.txt": b"x",
    }.items():
        (tmp_path / name).write_bytes(data)
    assert run("predict", colour_model, tmp_path, "--json") == 1
    bad, good = json_lines(capsys.readouterr().out)
    assert "empty" in bad["error"] and good["label"] == "green"
    call = ["predict", str(colour_model), str(tmp_path / "b.JPG")]
    loaded = modules_after(
        "import lastlayer.serve_min.server\nfrom lastlayer.cli.main import main\nassert not "
        f"main({call!r})"
    )
    assert not loaded & {"torch", "timm", "scipy", "pandas", "h5py", "onnx"}
