"""A pytest plugin: list the tests that pass in $PASSED_TESTS, and leave them out later."""

import os
from pathlib import Path

PASSED = Path(os.environ["PASSED_TESTS"])
passed_before = set(PASSED.read_text().splitlines())


def pytest_collection_modifyitems(items):
    items[:] = [item for item in items if item.nodeid not in passed_before]


def pytest_terminal_summary(terminalreporter):
    with PASSED.open("a") as file:
        file.writelines(f"{one.nodeid}\n" for one in terminalreporter.stats.get("passed", []))
