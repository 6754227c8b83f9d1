"""What an audit needs to know about each model that was exported to a folder.

It lies beside the graph and not in it, so that it outlives the graph, and so that no site, image or
server gives away the digests of the photos that the model learnt from.
"""

import base64
import contextlib
import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lastlayer.cache.errors import InputError
from lastlayer.serve_min.errors import ServingError
from lastlayer.serve_min.integrity import read_digest
from lastlayer.serve_min.model import Model, graph_file, model_id

FOLDER_NAME = "exports"
FORMAT_VERSION = 1
_PHOTO_NUMBER = np.dtype(">u8")


def photo_numbers(digests: Iterable[str]) -> NDArray[np.uint64]:
    """The first eight bytes of each digest, which tell apart any photos that one model meets."""
    starts = bytes.fromhex("".join(digest[:16] for digest in digests))
    return np.frombuffer(starts, _PHOTO_NUMBER).astype(np.uint64)


@dataclass(frozen=True)
class Exported:
    """metadata: the graph's. learnt: `photo_numbers` of what it learnt from, if that is known."""

    id: str
    metadata: dict[str, Any]
    learnt: NDArray[np.uint64]

    @classmethod
    def of(cls, model: Model, learnt: Iterable[str] = ()) -> "Exported":
        return cls(model.id, model.metadata, np.unique(photo_numbers(learnt)))

    @property
    def classes(self) -> list[str]:
        return list(self.metadata["classes"])

    @property
    def max_error(self) -> float | None:
        return self.metadata.get("max_error")

    @property
    def max_missed(self) -> dict[str, float]:
        return self.metadata.get("max_missed") or {}

    def save(self, folder: Path) -> None:
        learnt = base64.b64encode(self.learnt.astype(_PHOTO_NUMBER).tobytes()).decode()
        fields = {"format": FORMAT_VERSION, "metadata": self.metadata, "learnt": learnt}
        (folder / FOLDER_NAME).mkdir(exist_ok=True)
        (folder / FOLDER_NAME / f"{self.id}.json").write_text(json.dumps(fields))

    @classmethod
    def load(cls, file: Path) -> "Exported":
        try:
            fields = json.loads(file.read_bytes())
            if (version := fields["format"]) <= FORMAT_VERSION:
                learnt = np.frombuffer(base64.b64decode(fields["learnt"]), _PHOTO_NUMBER)
                return cls(file.stem, dict(fields["metadata"]), learnt.astype(np.uint64))
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{file} is damaged: restore it, or delete it") from error
        raise InputError(f"{file} has the newer format {version}: upgrade lastlayer")


def read_exports(given: Path) -> list[Exported]:
    """The models that were exported to a folder, with that of its graph last."""
    graph = graph_file(given)
    recorded = _recorded(graph.parent)
    if recorded and not graph.exists():
        return recorded
    present = model_id(read_digest(graph)[0]) if recorded and graph.stat().st_size else None
    if all(one.id != present for one in recorded):  # such as one from before they were recorded
        return [*recorded, Exported.of(Model(given, threads=1))]
    return sorted(recorded, key=lambda one: one.id == present)


def record_export(out: Path, draft: Path, model: Model, learnt: Iterable[str] = ()) -> None:
    """Write into `draft` the record of its `model`, and those of the models that `out` has had.

    learnt: the digests of the photos that trained the model or set its thresholds.
    """
    earlier = _recorded(out)
    with contextlib.suppress(ServingError):  # `out` has no sound graph
        earlier = read_exports(out)
    for exported in (*earlier, Exported.of(model, learnt)):
        exported.save(draft)


def _recorded(folder: Path) -> list[Exported]:
    return [Exported.load(file) for file in sorted(folder.glob(f"{FOLDER_NAME}/m-*.json"))]
