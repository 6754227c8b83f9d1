"""A checksum stored inside the ONNX file, here called its seal.

Protobuf messages merge when they are concatenated, so the seal is one more `metadata_props` entry
appended to the file. It holds the SHA-256 of every byte before it, and the file stays valid ONNX.
"""

import hashlib
from pathlib import Path

SEAL_KEY = "lastlayer.sha256"


def _field(number: int, content: bytes) -> bytes:
    """A length-delimited protobuf field, of a number below 16 and fewer than 128 bytes."""
    return bytes([number << 3 | 2, len(content)]) + content


def _seal_for(digest: str) -> bytes:
    return _field(14, _field(1, SEAL_KEY.encode()) + _field(2, digest.encode()))


def seal(graph: bytes) -> bytes:
    """A serialised ONNX model with its digest. Save the result as it is."""
    return graph + _seal_for(hashlib.sha256(graph).hexdigest())


def read_digest(path: Path) -> tuple[str, bool]:
    """The SHA-256 of the graph, and whether the file ends in a seal that agrees with it."""
    digest = hashlib.sha256()
    left = path.stat().st_size - len(_seal_for(digest.hexdigest()))
    with path.open("rb") as file:
        while left > 0 and (block := file.read(min(left, 2**20))):
            digest.update(block)
            left -= len(block)
        ending = file.read()
    if not (sealed := ending == _seal_for(digest.hexdigest())):
        digest.update(ending)
    return digest.hexdigest(), sealed


def short_id(digest: str) -> str:
    """The prefix keeps a spreadsheet from reading it as a number."""
    return f"m-{digest[:10]}"
