"""Copies of photos, for `predict --sort` and `serve --keep`. No file is ever replaced."""

import hashlib
import math
import re
import time
import unicodedata
from collections import Counter
from pathlib import Path

from .errors import OutputError
from .finding import files_under, is_litter
from .formats import MAX_BYTES

KEEP_BYTES = 5 * 10**9
_BLOCK_BYTES = 4096  # the least that a file takes on disk
_RECOUNT_SECONDS = 60
_NAME_BYTES = 100
# What some file system refuses, hides or takes for a device.
_UNSAFE = re.compile(
    r'[<>:"/\\|?*\x00-\x1f]|^[. ]|[. ]$|^(?=(con|prn|aux|nul|com\d|lpt\d)(\.|$))', re.IGNORECASE
)


def safe_name(name: str) -> str:
    """One part of a path, on any system."""
    short = name.encode(errors="replace")[:_NAME_BYTES].decode(errors="ignore")
    return _UNSAFE.sub("_", short)


def class_folders(classes: list[str]) -> dict[str, str]:
    """A folder name for each class. All differ, even on a disk that ignores case."""
    folded = {name: unicodedata.normalize("NFC", name).casefold() for name in classes}
    uses, folders = Counter(folded.values()), {}
    for name in classes:
        if name and name == safe_name(name) and uses[folded[name]] == 1 and not is_litter(name):
            folders[name] = name
        else:
            folders[name] = f"{safe_name(name)}-{hashlib.sha256(name.encode()).hexdigest()[:6]}"
    return folders


def save_copy(photo: bytes, file: Path) -> Path:
    """Where the photo now is: in `file` or, if that holds something else, beside it."""
    file.parent.mkdir(parents=True, exist_ok=True)
    digest = hashlib.sha256(photo).hexdigest()
    for copy in (file, file.with_stem(f"{safe_name(file.stem)}-{digest[:10]}")):
        try:
            opened = copy.open("xb")
        except FileExistsError:
            if copy.is_file() and copy.read_bytes() == photo:
                return copy
            continue
        try:
            with opened:
                opened.write(photo)
        except BaseException:  # such as a full disk, or Ctrl-C
            copy.unlink()
            raise
        return copy
    raise OSError(f"{copy} is in the way: move it")


class KeptUploads:
    """A folder that takes uploads until it holds KEEP_BYTES, and again once it has been cleared."""

    def __init__(self, folder: Path) -> None:
        if folder.exists() and not folder.is_dir():
            raise OutputError(f"{folder} is a file; give --keep a folder")
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self._counted_at, self._bytes = folder, -math.inf, KEEP_BYTES

    def add(self, upload: bytes, name: str) -> Path:
        if self._is_full() and time.monotonic() >= self._counted_at + _RECOUNT_SECONDS:
            self._counted_at = time.monotonic()
            self.folder.mkdir(parents=True, exist_ok=True)  # it may have been moved away
            sizes = (file.lstat().st_size for file in files_under(self.folder))
            self._bytes = sum(size + _BLOCK_BYTES for size in sizes)
        file = self.folder / name
        is_new = not file.exists()
        if is_new and self._is_full():
            raise OSError(f"it has reached {KEEP_BYTES / 1e9:g} GB; move some photos away")
        copy = save_copy(upload, file)
        self._bytes += len(upload) + _BLOCK_BYTES if is_new else 0
        return copy

    def _is_full(self) -> bool:
        """Room for the largest upload, or the last to be kept would be a sample of small ones."""
        return self._bytes + MAX_BYTES + _BLOCK_BYTES > KEEP_BYTES
