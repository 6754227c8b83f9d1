"""Commands for the user to paste into this system's shell, in the current working folder."""

import os
import re
import shlex
import sys
from pathlib import Path

from lastlayer.cache.paths import listed_path


def shown_path(path: Path) -> str:
    """Relative if it lies in the working folder, and with `~` for the user's home folder."""
    if (whole := Path(os.path.normpath(path.absolute()))).is_relative_to(Path.cwd()):
        path = whole.relative_to(Path.cwd())
    return listed_path(path.as_posix(), Path.cwd())


def command_line(*words: str | Path) -> str:
    """Quoted for cmd.exe on Windows, and for sh elsewhere. A `Path` does not name the user."""
    on_windows = sys.platform == "win32"
    quote, home = (_quote_for_cmd, '"%USERPROFILE%"') if on_windows else (shlex.quote, "~")

    def quoted(word: str | Path) -> str:
        if isinstance(word, str):
            return quote(word)
        if (text := shown_path(word)).startswith("~/"):
            return f"{home}/{quote(text[2:])}"
        return quote(f"./{text}" if text.startswith("-") else text)

    return " ".join(map(quoted, words))


def _quote_for_cmd(word: str) -> str:
    if re.fullmatch(r"[\w./:=+@-]+", word):
        return word
    # cmd.exe expands %NAME% even between quotes, so each % is escaped outside them.
    return '"' + word.replace('"', '""').replace("%", '"^%"') + '"'
