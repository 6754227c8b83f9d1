"""Kills, full disks, rivals, shards and clusters all end in the cache that one process makes."""

import json
import multiprocessing
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest

pytest.importorskip("timm")

from helpers import TINY_MODEL, run, write_photos
from interrupted import extract_committing_often, extract_until_killed, extract_with_file_limit
from lastlayer.cache import read_cache
from lastlayer.extract import extract
from lastlayer.extract.journal import Journal, open_journal
from lastlayer.serve_min.outputs import sole_writer


@pytest.fixture(scope="module")
def job(tmp_path_factory, tiny):
    """Arguments for 240 photos, and the cache of an unbroken run."""
    folder = tmp_path_factory.mktemp("job")
    photos = write_photos(folder / "p", each=120)
    (photos / "red" / "broken.jpg").write_text("x")
    arguments = [str(part) for part in ("extract", photos, *tiny)]
    assert run(*arguments, "--out", folder / "whole.h5") == 0
    return arguments, read_cache(folder / "whole.h5")


def assert_same(path, whole):
    cache = read_cache(path)
    assert cache.rows.equals(whole.rows) and cache.skipped.equals(whole.skipped)
    assert (cache.features[:] == whole.features[:]).all() and (
        cache.logits[:] == whole.logits[:]
    ).all()
    assert whole.n_middle and (cache.middle[:] == whole.middle[:]).all()


@pytest.fixture(scope="module")
def processes():
    if "forkserver" not in multiprocessing.get_all_start_methods():
        pytest.skip("needs fork")
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(
        [
            "lastlayer.extract.run",
            "lastlayer.extract.backbones.timm_models",
            "lastlayer.cli.extraction",
        ]
    )
    return context


def test_twenty_kills_each_resume(job, processes, tmp_path, capsys):
    arguments, whole = job

    def start(out):
        process = processes.Process(
            target=extract_committing_often, args=([*arguments, "--out", str(out)],)
        )
        process.start()
        return process

    first, began = start(tmp_path / "timed.h5"), time.monotonic()
    first.join()
    duration, partly_done = time.monotonic() - began, 0
    for number, moment in enumerate(np.random.default_rng(0).uniform(0, duration, 20)):
        process = start(out := tmp_path / f"{number}.h5")
        process.join(moment)
        process.kill()
        process.join()
        capsys.readouterr()
        assert run(*arguments, "--out", out) == 0
        partly_done += 0 < int(capsys.readouterr().out.split("Computed ")[1].split()[0]) < 240
        assert_same(out, whole)
    assert partly_done and not list(tmp_path.glob("*.partial*")) and not list(tmp_path.glob(".*"))


@pytest.mark.skipif(sys.platform != "linux", reason="the feed forks only on Linux")
def test_a_killed_feed_leaves_no_process_to_hold_the_lock(job, processes, tmp_path):
    arguments = [*job[0], "--out", str(tmp_path / "c.h5"), "--precision", "bfloat16"]
    process = processes.Process(target=extract_until_killed, args=(arguments,))
    process.start()
    process.join()
    assert process.exitcode == -signal.SIGKILL
    time.sleep(1)  # torch's own workers notice only after five seconds, if at all
    with sole_writer(tmp_path / "c.h5"):
        pass
    assert run(*arguments) == 0 and len(read_cache(tmp_path / "c.h5").rows) == 240


@pytest.mark.parametrize("limit", [60_000, 100_000])
def test_a_full_disk_keeps_earlier_work(job, processes, tmp_path, limit):
    arguments, whole = job
    out, errors = tmp_path / "c.h5", processes.Queue()
    run(*arguments, "--out", out, "--sample", 200 if limit > 60_000 else 20)
    before = out.read_bytes()
    process = processes.Process(
        target=extract_with_file_limit, args=([*arguments, "--out", str(out)], limit, errors)
    )
    process.start()
    assert "the same command resumes" in errors.get(timeout=60)
    process.join()
    assert process.exitcode == 1 and out.read_bytes() == before
    assert run(*arguments, "--out", out) == 0
    assert_same(out, whole)


def test_a_second_extractor_and_an_early_report_are_told(job, tmp_path, capsys):
    with sole_writer(tmp_path / "c.h5"), open_journal(tmp_path / "c.h5"):
        assert run(*job[0], "--out", tmp_path / "c.h5") == 1
        assert run("report", tmp_path / "c.h5") == 1
    message = capsys.readouterr().err
    assert "another command" in message and "not finished" in message


@pytest.mark.parametrize("first", [0, 1])
def test_shards_merge_to_the_whole_or_are_refused(job, tmp_path, capsys, first):
    arguments, whole = job
    shards = [tmp_path / f"{n}.h5" for n in range(3)]
    for number, shard in enumerate(shards, first):
        run(*arguments, "--out", shard, "--shard", f"{number}/3")
    run(*arguments, "--out", tmp_path / "blurred.h5", "--shard", "3/3", "--view", "blur=1")
    run(*arguments, "--out", tmp_path / "sampled.h5", "--shard", "3/3", "--sample", 9)
    for given, cause in [
        (shards[:2], "missing shards"),
        ([*shards, shards[0]], "repeated"),
        ([*shards, tmp_path / "blurred.h5"], "view"),
        ([*shards, tmp_path / "sampled.h5"], "different photos"),
    ]:
        assert (
            run("merge", *given, "--out", tmp_path / "all.h5") == 1
            and cause in capsys.readouterr().err
        )
    assert run("merge", *shards[::-1], "--out", tmp_path / "all.h5") == 0
    assert_same(tmp_path / "all.h5", whole)


@pytest.mark.filterwarnings("error:Sending large graph")
def test_a_cluster_without_workers_says_so_and_then_follows_the_pixel_rules(tmp_path, checkpoint):
    distributed = pytest.importorskip("distributed")
    photos = [write_photos(tmp_path / "p", each=1)]
    with (photos[0] / "red" / "0.jpg").open("ab") as large:
        large.write(bytes(11_000_000))
    options = {"model": TINY_MODEL, "checkpoint": checkpoint, "view": "size=32", "fit": "pad"}
    local = {"host": "127.0.0.1", "dashboard_address": None, "protocol": "tcp"}
    with distributed.LocalCluster(n_workers=0, processes=False, **local) as cluster:
        said, late = [], threading.Timer(30, cluster.scale, [1])  # so that silence fails, not hangs

        def start_a_worker_when_told(remark):
            said.append(remark)
            if "no workers" in remark:
                cluster.scale(1)

        late.start()
        remote = options | {"scheduler": cluster.scheduler_address}
        done = extract(photos, tmp_path / "c.h5", say=start_a_worker_when_told, **remote)
        late.cancel()
    assert sum("no workers" in remark for remark in said) == 1
    assert done.provenance.engines == ["onnx"]
    assert (
        done.head_inputs[:] == extract(photos, tmp_path / "d.h5", **options).head_inputs[:]
    ).all()


def test_a_cluster_survives_a_killed_worker(job, tmp_path, monkeypatch):
    distributed = pytest.importorskip("distributed")
    arguments, whole = job
    with distributed.LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address=None) as cluster:
        address = cluster.scheduler_address
        worker = [
            sys.executable,
            "-m",
            "distributed.cli.dask_worker",
            address,
            "--host",
            "127.0.0.1",
        ]
        workers = [
            subprocess.Popen([*worker, "--nthreads", "1", "--no-nanny", "--no-dashboard"])
            for _ in range(2)
        ]
        add = Journal.add

        def add_then_kill(journal, block):
            workers[0].kill()  # at the first result, with the worker's other tasks outstanding
            add(journal, block)

        monkeypatch.setattr(Journal, "add", add_then_kill)
        try:
            cluster.wait_for_workers(2, timeout=60)
            assert run(*arguments, "--out", tmp_path / "c.h5", "--scheduler", address) == 0
            assert workers[0].wait(10) < 0
        finally:
            for process in workers:
                process.kill()
                process.wait()
    assert_same(tmp_path / "c.h5", whole)


def test_a_scheduler_without_our_package_is_named(job, tmp_path, capsys):
    pytest.importorskip("distributed")
    file = tmp_path / "scheduler.json"
    code = (
        "import sys; sys.modules['lastlayer'] = None\n"
        "from distributed.cli.dask_scheduler import main; main()"
    )
    local = ["--host", "127.0.0.1", "--port", "0", "--no-dashboard", "--scheduler-file", file]
    local += ["--dashboard-address", "127.0.0.1:0"]
    with subprocess.Popen([sys.executable, "-c", code, *local]) as scheduler:
        try:
            while not (file.exists() and file.read_text().endswith("}")):
                assert scheduler.poll() is None
                time.sleep(0.1)
            address = json.loads(file.read_text())["address"]
            assert run(*job[0], "--out", tmp_path / "c.h5", "--scheduler", address) == 1
        finally:
            scheduler.kill()
    assert "scheduler and workers all need this lastlayer" in capsys.readouterr().err
