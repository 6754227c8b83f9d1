"""The texts from which an image-text model makes a head for the user's classes."""

import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path

from lastlayer.cache.errors import InputError
from lastlayer.cache.tables import read_class_list

_DESCRIBED = re.compile(r"(.+?)\s*:(?!\d)\s*(.*)")  # the colon of 1:30 starts no description


def prompts_in(path: Path) -> dict[str, str]:
    """A line is a class's name, or `name: description`."""
    prompts, seen = {}, set()
    for line in read_class_list(path):
        name, description = found.groups() if (found := _DESCRIBED.fullmatch(line)) else (line, "")
        if _words(name) in seen:
            raise InputError(f"{path} names the class {name!r} twice")
        seen.add(_words(name))
        prompts[name] = _prompt(name, description)
    if len(prompts) == 1 and " " in name:
        raise InputError(f"{path} names one class, {name!r}; --names takes one class name a line")
    return prompts


def prompts_for(labels: Iterable[str]) -> dict[str, str]:
    """One for each class, however many ways its label is spelt."""
    spellings = {_words(label): label for label in sorted(set(labels) - {""})}
    return {label: _prompt(label) for label in spellings.values()}


def _prompt(name: str, description: str = "") -> str:
    words = re.sub(r"^n\d{8} ", "", _words(name))  # a WordNet id means nothing to the model
    subject = f"{words}, {_plain(description)}" if description else words
    return f"this is a photo of {subject.rstrip('.')}."


def _words(name: str) -> str:
    return re.sub(r"(?<=\w)[-_ ]+(?=\w)", " ", _plain(name))


def _plain(text: str) -> str:
    """SigLIP was trained on lower case alone."""
    return " ".join(unicodedata.normalize("NFKC", text).lower().split())
