import signal
import sqlite3
import subprocess
import sys
import time

import numpy as np
import pytest

from lastlayer.cache.errors import InputError
from lastlayer.cache.label_store import Chosen, Kind, LabelStore, Record

# Loaded by path, since the package would import pandas and h5py in each of many processes.
WRITER = """
import sys, types
from pathlib import Path
sys.modules["store"] = package = types.ModuleType("store")
package.__path__ = [sys.argv[1]]
from store.label_store import Kind, LabelStore, Record
store, name, count = LabelStore(Path(sys.argv[2])), sys.argv[3], int(sys.argv[4])
if len(sys.argv) > 5:
    import resource, signal
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[5]),) * 2)
for n in range(count):
    store.add(Record(Kind.LABEL, f"{name} {n}", "x" * 200) for _ in range(3))
    print(f"{name} {n}", flush=True)
"""
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and limits")


@pytest.fixture
def store(tmp_path):
    return LabelStore(tmp_path / "a.labels.db")


def start_writer(store, *arguments):
    folder = sys.modules["lastlayer.cache"].__path__[0]
    command = [sys.executable, "-c", WRITER, folder, store.file, *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def assert_holds_whole(store, acknowledged):
    digests = [record.digest for record in store.read()]
    assert set(acknowledged) <= set(digests) and len(digests) == 3 * len(set(digests))


def test_a_record_comes_back_as_it_was_given_with_its_time(store):
    record = Record(Kind.LABEL, "ab", "007 'é'", Chosen.AGAIN, True, "a/b.jpg")
    assert store.read() == [] and not store.file.exists()
    assert store.add([record, record]) == [1, 2]
    first = store.read()[0]
    assert first._replace(time="", id=0) == record and first.time.endswith("+00:00")


def test_an_undo_takes_back_one_record_and_can_be_undone(store):
    ours, theirs = store.add([Record(Kind.LABEL, "a", "cat"), Record(Kind.LABEL, "a", "cat")])
    (undo,) = store.add([Record(Kind.UNDO, undoes=theirs)])
    assert [record.id for record in store.read()] == [ours]
    store.add([Record(Kind.UNDO, undoes=undo)])
    assert [record.id for record in store.read()] == [ours, theirs]


@pytest.mark.parametrize("statement", ["DELETE FROM records", "UPDATE records SET label = 'x'"])
def test_it_is_only_added_to(store, statement):
    store.add([Record(Kind.LABEL, "a", "cat")])
    with pytest.raises(sqlite3.IntegrityError, match="only added to"):
        sqlite3.connect(store.file).execute(statement)


@posix_only
def test_a_kill_at_any_moment_loses_nothing_that_was_acknowledged(store):
    acknowledged = []
    for number, delay in enumerate(np.random.default_rng(0).uniform(0, 0.03, 12)):
        with start_writer(store, number, 10**6) as writer:
            acknowledged.append(writer.stdout.readline().strip())
            time.sleep(delay)
            writer.send_signal(signal.SIGKILL)
            acknowledged += writer.stdout.read().split("\n")[:-1]
        assert_holds_whole(store, acknowledged)


@posix_only
def test_a_full_disk_is_said_and_loses_nothing(store):
    output, errors = start_writer(store, "a", 10**4, 40_000).communicate()
    assert "OSError: cannot use the label store" in errors and len(output.splitlines()) > 10
    assert_holds_whole(store, output.splitlines())
    store.add([Record(Kind.LABEL, "later", "x")] * 3)
    assert_holds_whole(store, [*output.splitlines(), "later"])


def test_several_writers_lose_nothing(store):
    writers = [start_writer(store, name, 40) for name in "abc"]
    acknowledged = [line for one in writers for line in one.communicate()[0].splitlines()]
    assert len(acknowledged) == 120
    assert_holds_whole(store, acknowledged)


def overwrite_a_page(file):
    content = bytearray(file.read_bytes())
    content[8192:12288] = b"\xff" * 4096
    file.write_bytes(content)


def execute(statement):
    return lambda file: (
        sqlite3.connect(file, isolation_level=None).execute(statement).connection.close()
    )


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda file: file.write_text("path,label\n" * 50), "not a label store"),
        (lambda file: file.write_bytes(file.read_bytes()[:9000]), "damaged"),
        (overwrite_a_page, "damaged"),
        (execute("PRAGMA user_version = 2"), "upgrade lastlayer"),
        (execute("PRAGMA application_id = 7"), "another program"),
    ],
)
def test_a_store_that_cannot_be_used_is_said_and_left_as_it_is(store, spoil, cause):
    store.add([Record(Kind.LABEL, "a" * 64, "cat")] * 300)
    spoil(store.file)
    before = store.file.read_bytes()
    for use in (store.read, lambda: store.add([Record(Kind.SKIP, "b")])):
        with pytest.raises(InputError, match=cause):
            use()
    assert store.file.read_bytes() == before
