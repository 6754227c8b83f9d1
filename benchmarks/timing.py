"""What every benchmark shares: a stopwatch, an agreement check and one line of output."""

import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import numpy as np

Result = TypeVar("Result")
LASTLAYER = [sys.executable, "-m", "lastlayer.cli"]


def timed(work: Callable[[], Result], repeats: int = 1) -> tuple[float, Result]:
    """The least time of `repeats` runs, and the last result."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
    return min(times), result


def process(*command: object) -> str:
    return subprocess.run(
        list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def agree(what: str, difference: float, tolerance: float) -> None:
    print(f"  {what}: {difference:.2g} (at most {tolerance:g})")
    if not difference <= tolerance:
        raise SystemExit("the results disagree, so their times cannot be compared")


def show(work: str, ours: float, peer: str, theirs: float) -> None:
    print(
        f"{work}: {ours:.3g} s against {theirs:.3g} s for {peer}: {theirs / ours:.2f}x", flush=True
    )


def some_photos(folder: Path, count: int) -> list[Path]:
    photos = sorted(folder.rglob("*.jpg"))
    return [photos[n] for n in np.random.default_rng(0).permutation(len(photos))[:count]]
