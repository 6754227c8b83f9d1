"""Answers to the files that a command was given."""

import sys
import time
from collections.abc import Iterator
from pathlib import Path

from .errors import ServingError
from .finding import files_under, named_like_a_photo
from .model import Answer, Model, read_file, read_npy

_PROGRESS_SECONDS = 5


def find_inputs(model: Model, paths: list[Path]) -> list[Path]:
    photos, files = model.spec is not None, []
    for path in paths:
        found = [path]
        if path.is_dir():
            found = [
                file
                for file in files_under(path)
                if (named_like_a_photo(file) if photos else file.suffix == ".npy")
            ]
        if not found:
            raise ServingError(f"{path} holds no {'photos' if photos else '.npy files'}")
        files += found
    return files


def answer_files(
    model: Model, files: list[Path], progress: bool
) -> Iterator[tuple[str, Answer | ServingError]]:
    """Each input's name and answer. One that cannot be read is also told on standard error."""
    told = time.monotonic()
    for done, path in enumerate(files, 1):
        try:
            if model.spec is not None:
                yield str(path), model.answer(path)
            else:
                answers = model.answer_features(read_npy(read_file(path)))
                yield from ((f"{path}[{row}]", answer) for row, answer in enumerate(answers))
        except ServingError as error:
            print(f"{path}: {error}", file=sys.stderr)
            yield str(path), error
        if progress and time.monotonic() - told >= _PROGRESS_SECONDS:
            told = time.monotonic()
            print(f"{done:,} of {len(files):,} files", file=sys.stderr)
