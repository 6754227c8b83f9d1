"""An exported graph, and the answers that it gives."""

import io
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, NotRequired, TypedDict, overload

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from .errors import ServingError
from .integrity import SEAL_KEY, is_intact
from .memory import PROCESS_BUDGET
from .pixels import (
    Preprocessing,
    crop,
    decoding,
    normalise,
    preprocess,
    preprocess_image,
    read_photo_bytes,
)
from .runtime import open_session
from .visitors import preview

FORMAT_VERSION = 2
METADATA_KEY = "lastlayer"
GRAPH_NAME = "model.onnx"
TOP = 5

Decision = Literal["answer", "review", "refuse"]
Input = str | os.PathLike[str] | bytes | Image.Image


class Alternative(TypedDict):
    label: str
    probability: float


class GateReading(TypedDict):
    score: float
    threshold: float


class Answer(TypedDict):
    decision: Decision
    accepted: bool
    label: str | None
    confidence: float | None
    top: list[Alternative]
    prediction_set: list[str]
    gate: GateReading
    preview: NotRequired[str]


class Model:
    """`spec` is None for a graph that takes features and not photos."""

    def __init__(self, folder: str | Path, threads: int | None = None) -> None:
        path = Path(folder) if Path(folder).is_file() else Path(folder, GRAPH_NAME)
        if not path.exists():
            raise ServingError(f"{folder} holds no {GRAPH_NAME}; make one with `lastlayer export`")
        try:
            self._session = open_session(path, threads)
        except Exception as error:  # ONNX Runtime's errors share no narrower base
            raise ServingError(f"{path} cannot be loaded: {error}") from error
        self.metadata = _checked_metadata(path, self._session)
        self.classes: list[str] = self.metadata["classes"]
        fields = self.metadata["preprocessing"]
        self.spec = None if fields is None else Preprocessing.from_json(fields)
        self.budget = PROCESS_BUDGET
        self._input = self._session.get_inputs()[0]
        self._outputs = [output.name for output in self._session.get_outputs()]

    def run(self, batch: NDArray[np.float32]) -> dict[str, NDArray[Any]]:
        """Every output of the graph for a batch of pixels or features."""
        values = self._session.run(None, {self._input.name: batch})
        return dict(zip(self._outputs, values, strict=True))

    def answer_photo(self, photo: bytes | Image.Image) -> Answer:
        if self.spec is None:
            raise ServingError("this model takes features as .npy, not photos")
        if isinstance(photo, Image.Image):
            return self._answers(preprocess_image(photo, self.spec))[0]
        return self._answers(preprocess(photo, self.spec, self.budget))[0]

    def answer_with_preview(self, data: bytes) -> Answer:
        """The answer, with a small upright picture from the same decoding."""
        if self.spec is None:
            return self.answer(data)
        with decoding(data, max(self.spec.resize_to), self.spec, self.budget) as photo:
            batch = normalise(crop(photo.image, self.spec)[None], self.spec)
            picture = preview(photo.image)
        del photo  # its memory is no longer reserved
        return {**self._answers(batch)[0], "preview": picture}

    def answer_features(self, features: NDArray[Any]) -> list[Answer]:
        """features: (width,) or (rows, width)."""
        rows, width = np.atleast_2d(features), self._input.shape[1]
        if self.spec is not None:
            raise ServingError("this model takes photos, not features")
        if rows.dtype.kind not in "fiu" or rows.shape[1:] != (width,) or not len(rows):
            raise ServingError(
                f"the model takes rows of {width} numbers, not {rows.dtype} of shape "
                f"{features.shape}"
            )
        with np.errstate(over="ignore"):
            rows = rows.astype(np.float32)
        if len(bad := np.flatnonzero(~np.isfinite(rows).all(axis=1))):
            raise ServingError(f"the features hold NaN or infinity in rows {bad[:10].tolist()}")
        return self._answers(rows)

    @overload
    def answer(self, given: Input) -> Answer: ...  # type: ignore[overload-overlap]
    @overload
    def answer(self, given: Sequence[Input]) -> list[Answer]: ...
    def answer(self, given: Input | Sequence[Input]) -> Answer | list[Answer]:
        """The answer to a photo's path, bytes or PIL image, or the answers to a list of them.

        A features-in model takes the path or bytes of one row saved as .npy.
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
            given = (read_file if self.spec is None else read_photo_bytes)(Path(given))
        if isinstance(given, Image.Image):
            return self.answer_photo(given)
        if not isinstance(given, bytes | bytearray | memoryview):
            raise ServingError(
                f"give a path, bytes, a PIL image or a list of them, not {type(given).__name__}"
            )
        if self.spec is not None:
            return self.answer_photo(bytes(given))
        features = read_npy(bytes(given))
        if features.ndim > 1 and len(features) != 1:
            raise ServingError(f"send one row of features a request, not {len(features)}")
        return self.answer_features(features)[0]

    def _answers(self, batch: NDArray[np.float32]) -> list[Answer]:
        outputs, answers = self.run(batch), []
        for p, members, score, accepted, automatic in zip(
            *(outputs[name] for name in ("probabilities", "in_set", "gate_score", "accepted")),
            outputs.get("automatic", outputs["accepted"]),  # format 1 reviews nothing
            strict=True,
        ):
            if not (np.isfinite(score) and np.isfinite(p).all()):
                raise ServingError("the input's values are too large for the model")
            order = np.argsort(-p, kind="stable")
            top = [Alternative(label=self.classes[n], probability=float(p[n])) for n in order[:TOP]]
            answers.append(
                Answer(
                    decision="answer" if automatic else "review" if accepted else "refuse",
                    accepted=bool(accepted),
                    label=top[0]["label"] if accepted else None,
                    confidence=top[0]["probability"] if accepted else None,
                    top=top,
                    prediction_set=[self.classes[n] for n in order[members[order]]]
                    if accepted
                    else [],
                    gate=GateReading(score=float(score), threshold=self.metadata["threshold"]),
                )
            )
        return answers


def _checked_metadata(path: Path, session: Any) -> dict[str, Any]:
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
    # Early exports have no seal. Damage that takes a seal away takes the metadata before it too,
    # or else has not reached the graph.
    if SEAL_KEY in stored and not is_intact(path):
        raise damaged
    if not version:
        raise ServingError(f"{path} was not exported by lastlayer")
    return metadata


def read_file(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise ServingError(error.strerror or str(error)) from error


def read_npy(data: bytes) -> NDArray[Any]:
    try:
        return np.lib.format.read_array(io.BytesIO(data), allow_pickle=False)
    except Exception as error:  # a damaged header raises many types
        raise ServingError(
            f"this model takes features, and this is no .npy of numbers: {error}"
        ) from error
