"""A label store's page has the same address on every run, so that an open tab goes on."""

import hashlib
import os
import secrets
from pathlib import Path

from lastlayer.cache.label_store import LabelStore

_PORTS = range(20_000, 30_000)  # below those that the system hands out, above those browsers block


def store_id(store: LabelStore) -> str:
    return hashlib.sha256(os.fsencode(store.file.resolve())).hexdigest()[:16]


def usual_port(store: LabelStore) -> int:
    return _PORTS[int(store_id(store), 16) % len(_PORTS)]


def secret_file(store: LabelStore) -> Path:
    """In the user's own folder, since others may be able to read the store's."""
    state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state")
    return state / "lastlayer" / f"{store_id(store)}.link"


def shared_secret(store: LabelStore) -> str:
    """The random part of a shared link, which is made on first use."""
    file = secret_file(store)
    file.parent.mkdir(parents=True, exist_ok=True)
    file.touch(mode=0o600)
    if not (secret := file.read_text().strip()):
        file.write_text(secret := secrets.token_hex(24))
    return secret
