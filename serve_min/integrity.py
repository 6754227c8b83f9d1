"""A checksum stored inside the ONNX file, here called its seal.

Protobuf messages merge when they are concatenated, so the seal is one more `metadata_props` entry
appended to the file. It holds the SHA-256 of every byte before it, and the file stays valid ONNX.
"""

import hashlib
import mmap
from pathlib import Path

SEAL_KEY = "lastlayer.sha256"
# Field 14 of 84 bytes, which holds field 1, the key of 16 bytes, and field 2, a value of 64.
_BEFORE_DIGEST = b"\x72\x54\x0a\x10" + SEAL_KEY.encode() + b"\x12\x40"
_SEAL_BYTES = len(_BEFORE_DIGEST) + 64


def seal(graph: bytes) -> bytes:
    """A serialised ONNX model with its digest. Save the result as it is."""
    return b"".join([graph, _BEFORE_DIGEST, hashlib.sha256(graph).hexdigest().encode()])


def read_digest(path: Path) -> tuple[str, bool]:
    """The SHA-256 of the graph, and whether the file ends in a seal that agrees with it."""
    with path.open("rb") as file:
        content = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    digest = hashlib.sha256(content[:-_SEAL_BYTES]).hexdigest()
    if content[-_SEAL_BYTES:] == _BEFORE_DIGEST + digest.encode():
        return digest, True
    return hashlib.sha256(content).hexdigest(), False
