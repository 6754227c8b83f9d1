"""The `predict` and `serve` commands, shared by `lastlayer` and an exported folder."""

import json
import sys
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .errors import ServingError
from .finding import files_under, named_like_a_photo

if TYPE_CHECKING:
    from .model import Answer, Model


def add_commands(commands: Any) -> None:
    parser = commands.add_parser("predict", help="answer from an exported model")
    parser.add_argument("model", type=Path, metavar="DIR")
    parser.add_argument(
        "photos", nargs="+", type=Path, metavar="PHOTO", help="photos, folders or .npy"
    )
    parser.add_argument("--json", action="store_true", help="one answer a line")
    parser.set_defaults(run=predict)
    parser = commands.add_parser("serve", help="serve an exported model over HTTP")
    parser.add_argument("model", type=Path, metavar="DIR")
    parser.add_argument("--host", default="127.0.0.1", help="default: %(default)s")
    parser.add_argument(
        "--port", type=int, default=8000, help="default: %(default)s; 0 picks a free one"
    )
    parser.set_defaults(run=serve)


def serve(arguments: Namespace) -> None:
    from .model import Model
    from .server import serve_until_stopped

    serve_until_stopped(Model(arguments.model), arguments.host, arguments.port)


def predict(arguments: Namespace) -> int:
    """Answer every input that can be read; the exit code is 1 if any could not."""
    from .model import Model

    model, failed = Model(arguments.model), False
    for path in _files(arguments.photos, photos=model.spec is not None):
        try:
            for name, answer in _answers(model, path):
                print(
                    json.dumps({**answer, "path": name})
                    if arguments.json
                    else _in_words(name, answer)
                )
        except ServingError as error:
            failed = True
            if arguments.json:
                print(json.dumps({"error": str(error), "path": str(path)}))
            print(f"{path}: {error}", file=sys.stderr)
    return int(failed)


def _files(paths: list[Path], photos: bool) -> Iterator[Path]:
    for path in paths:
        found = [path]
        if path.is_dir():
            found = [
                f
                for f in files_under(path)
                if (named_like_a_photo(f) if photos else f.suffix == ".npy")
            ]
        if not found:
            raise ServingError(f"{path} holds no {'photos' if photos else '.npy files'}")
        yield from found


def _answers(model: "Model", path: Path) -> Iterator[tuple[str, "Answer"]]:
    from .model import read_npy
    from .pixels import read_photo_bytes

    if model.spec is not None:
        yield str(path), model.answer_photo(read_photo_bytes(path))
        return
    try:
        data = path.read_bytes()
    except OSError as error:
        raise ServingError(error.strerror or str(error)) from error
    for row, answer in enumerate(model.answer_features(read_npy(data))):
        yield f"{path}[{row}]", answer


def _in_words(name: str, answer: "Answer") -> str:
    if not answer["accepted"]:
        gate = answer["gate"]
        return f"{name}: refused (gate score {gate['score']:.3g}, above {gate['threshold']:.3g})"
    others = answer["prediction_set"][1:]
    confidence = min(answer["top"][0]["probability"], 0.999)  # never print a rounded 100%
    return f"{name}: {answer['label']} {confidence:.1%}" + (
        f" (or {', '.join(others)})" if others else ""
    )
