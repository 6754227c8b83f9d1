"""An exported graph, and the answers that it gives."""

import contextlib
import io
import json
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Literal, NotRequired, TypedDict, TypeVar, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image

from . import pixels
from .errors import ServingError
from .formats import MAX_BYTES, read_photo_bytes
from .integrity import SEAL_KEY, read_digest
from .memory import PROCESS_BUDGET
from .runtime import open_session

FORMAT_VERSION = 2
METADATA_KEY = "lastlayer"
GRAPH_NAME = "model.onnx"
TOP = 5
BLOCK_ROWS = 256  # of features in one run of the graph, whose memory grows with them

Decision = Literal["answer", "review", "refuse"]
Input = str | os.PathLike[str] | pixels.Picture
AnyInput = TypeVar("AnyInput", bound=Input)


class Alternative(TypedDict):
    label: str
    probability: float


class GateReading(TypedDict):
    score: float
    threshold: float | None


class Answer(TypedDict):
    decision: Decision
    accepted: bool
    label: str | None
    confidence: float | None
    top: list[Alternative]
    prediction_set: list[str]
    gate: GateReading
    model: str
    preview: NotRequired[str]


def graph_file(given: Path) -> Path:
    """given: an exported folder, or the graph itself."""
    return given if given.is_file() else given / GRAPH_NAME


def model_id(graph_digest: str) -> str:
    return f"m-{graph_digest[:10]}"  # the prefix keeps a spreadsheet from reading it as a number


class Model:
    """id: a short name for this very graph. spec: None if it takes features and not photos."""

    def __init__(self, folder: str | Path, threads: int | None = None) -> None:
        if not (path := graph_file(Path(folder))).exists():
            raise ServingError(f"{folder} holds no {GRAPH_NAME}; make one with `lastlayer export`")
        with ThreadPoolExecutor(1) as thread:
            hashing = thread.submit(read_digest, path)
            try:
                self.session = open_session(path, threads)
            except Exception as error:  # ONNX Runtime's errors share no narrower base
                raise ServingError(f"{path} cannot be loaded: {error}") from error
        digest, sealed = hashing.result()
        self.id = model_id(digest)
        self.metadata = _checked_metadata(path, self.session, sealed)
        self.classes: list[str] = self.metadata["classes"]
        fields = self.metadata["preprocessing"]
        self.spec = None if fields is None else pixels.Preprocessing.from_json(fields)
        self.threshold: float | None = self.metadata["threshold"]
        self.reviews_everything: bool = self.metadata.get("min_confidence", 0) > 1
        self.budget = PROCESS_BUDGET
        self._input = self.session.get_inputs()[0]
        self._outputs = [output.name for output in self.session.get_outputs()]

    def about(self) -> dict[str, Any]:
        """What the upload page needs to know: the contents of about.json."""
        return {
            "model": self.id,
            "classes": self.classes,
            "takes_photos": self.spec is not None,
            "reviews_everything": self.reviews_everything,
            "max_bytes": MAX_BYTES,
        }

    def run(self, batch: NDArray[np.float32]) -> dict[str, NDArray[Any]]:
        """Every output of the graph for a batch of pixels or features."""
        values = self.session.run(self._outputs, {self._input.name: batch})
        return dict(zip(self._outputs, values, strict=True))

    @overload
    def answer(self, given: list[AnyInput] | tuple[AnyInput, ...]) -> list[Answer]: ...
    @overload
    def answer(self, given: Input) -> Answer: ...
    def answer(self, given: Any) -> Answer | list[Answer]:
        """The answer to a photo's path, bytes, PIL image or RGB array, or to a list of them.

        A features-in model takes one row: an array, or the path or bytes of a .npy file.
        """
        if not isinstance(given, list | tuple):
            return self._answer_one(given)
        answers = []
        for place, one in enumerate(given):
            try:
                answers.append(self._answer_one(one))
            except ServingError as error:
                name = one if isinstance(one, str | os.PathLike) else f"item {place}"
                raise type(error)(f"{name}: {error}") from error
        return answers

    def _answer_one(self, given: object) -> Answer:
        if isinstance(given, str | os.PathLike):
            given = read_photo_bytes(Path(given))
        if isinstance(given, bytearray | memoryview):
            given = bytes(given)
        if not isinstance(given, bytes | Image.Image | np.ndarray):
            raise ServingError(
                "give a path, bytes, a PIL image, an array or a list of them, "
                f"not {type(given).__name__}"
            )
        if self.spec is not None or isinstance(given, Image.Image):
            return self.answer_photo(given)
        with reading_npy():
            if isinstance(given, bytes):
                given = np.lib.format.read_array(io.BytesIO(given), allow_pickle=False)
        if len(rows := self.feature_rows(given)) != 1:
            raise ServingError(f"give one row of features at a time, not {len(rows)}")
        return self.answer_features(rows)[0]

    def answer_photo(self, photo: pixels.Picture, preview: bool = False) -> Answer:
        """preview: add a small upright picture from the same decoding."""
        if (spec := self.spec) is None:
            raise ServingError("this model takes features as .npy, not photos")
        with pixels.decoding(photo, max(spec.resize_to), spec, self.budget) as decoded:
            crop, picture = pixels.crop(decoded.image, spec), preview and decoded.preview()
        del decoded  # its memory is no longer reserved
        answer = self._answers(pixels.normalise(crop[None], spec))[0]
        return {**answer, "preview": picture} if picture else answer

    def feature_rows(self, features: ArrayLike) -> NDArray[Any]:
        """(width,) or (rows, width) as (rows, width), or an error if this model cannot take it."""
        rows, width = np.atleast_2d(features), self._input.shape[1]
        if self.spec is not None:
            raise ServingError("this model takes photos, not features")
        if rows.dtype.kind not in "fiu" or rows.shape[1:] != (width,) or not len(rows):
            raise ServingError(
                f"the model takes rows of {width} numbers, not {rows.dtype} of shape "
                f"{np.shape(features)}"
            )
        given, fitted = list(getattr(features, "columns", ())), self.metadata.get("columns")
        if fitted and any(isinstance(name, str) for name in given) and given != fitted:
            ours, theirs = next(two for two in zip(fitted, given, strict=True) if two[0] != two[1])
            raise ServingError(
                "the columns differ in name or order from those that the model was fitted on: "
                f"{theirs!r} stands where {ours!r} belongs"
            )
        return rows

    def answer_features(self, features: ArrayLike) -> list[Answer]:
        """features: (width,) or (rows, width)."""
        with np.errstate(over="ignore"):
            rows = np.asarray(self.feature_rows(features), np.float32)
        if len(bad := np.flatnonzero(~np.isfinite(rows).all(axis=1))):
            where = f" in rows {bad[:10].tolist()}" if len(rows) > 1 else ""
            raise ServingError(f"the features hold NaN or infinity{where}")
        blocks = np.split(rows, range(BLOCK_ROWS, len(rows), BLOCK_ROWS))
        return [answer for block in blocks for answer in self._answers(block)]

    def _answers(self, batch: NDArray[np.float32]) -> list[Answer]:
        outputs, answers = self.run(batch), []
        if not all(np.isfinite(outputs[name]).all() for name in ("gate_score", "probabilities")):
            raise ServingError("the input's values are too large for the model")
        for p, members, score, accepted, automatic in zip(
            *(outputs[name] for name in ("probabilities", "in_set", "gate_score", "accepted")),
            outputs.get("automatic", outputs["accepted"]),  # format 1 reviews nothing
            strict=True,
        ):
            order = np.argsort(-p, kind="stable")
            top = [Alternative(label=self.classes[n], probability=float(p[n])) for n in order[:TOP]]
            answers.append(
                Answer(
                    decision="answer" if automatic else "review" if accepted else "refuse",
                    accepted=bool(accepted),
                    label=top[0]["label"] if accepted else None,
                    confidence=top[0]["probability"] if accepted else None,
                    top=top,
                    prediction_set=[self.classes[n] for n in order[members[order] & accepted]],
                    gate=GateReading(score=float(score), threshold=self.threshold),
                    model=self.id,
                )
            )
        return answers


def _checked_metadata(path: Path, session: Any, sealed: bool) -> dict[str, Any]:
    damaged = ServingError(
        f"{path} is damaged, or was changed after its export: copy or export it again"
    )
    try:
        stored = session.get_modelmeta().custom_metadata_map
        metadata: dict[str, Any] = json.loads(stored.get(METADATA_KEY, "{}"))
    except (UnicodeDecodeError, json.JSONDecodeError) as error:
        raise damaged from error
    if (version := metadata.get("format", 0)) > FORMAT_VERSION:
        raise ServingError(f"{path} has the newer model format {version}: upgrade lastlayer")
    if SEAL_KEY in stored and not sealed:  # early exports have no seal
        raise damaged
    if not version:
        raise ServingError(f"{path} was not exported by lastlayer")
    return metadata


@contextlib.contextmanager
def reading_npy() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ServingError(error.strerror or str(error)) from error
    except Exception as error:  # a damaged header raises many types
        raise ServingError(
            f"this model takes features, and this is no .npy of numbers: {error}"
        ) from error
