"""The texts from which an image-text model makes a head for the user's classes."""

import re
from collections.abc import Iterable
from pathlib import Path

from lastlayer.cache.errors import InputError
from lastlayer.cache.tables import read_class_list

_DESCRIBED = re.compile(r"(.+?)\s*:(?!\d)\s*(.*)")  # the colon of 1:30 starts no description


def prompts_in(path: Path) -> dict[str, str]:
    """A line is a class's name, or `name: description`."""
    prompts: dict[str, str] = {}
    for line in read_class_list(path):
        name, description = found.groups() if (found := _DESCRIBED.fullmatch(line)) else (line, "")
        if _words(name) in map(_words, prompts):
            raise InputError(f"{path} names the class {name!r} twice")
        prompts[name] = _prompt(name, description)
    if not prompts:
        raise InputError(f"{path} is empty; --names takes one class name a line")
    return prompts


def prompts_for(labels: Iterable[str]) -> dict[str, str]:
    """One for each class, however many ways its label is spelt."""
    spellings = {_words(label): label for label in sorted(set(labels) - {""})}
    return {label: _prompt(label) for label in spellings.values()}


def _prompt(name: str, description: str = "") -> str:
    words = re.sub(r"^n\d{8} ", "", _words(name))  # a WordNet id means nothing to the model
    return (
        f"this is a photo of {', '.join(filter(None, [words, description.lower()])).rstrip('.')}."
    )


def _words(name: str) -> str:
    return re.sub(r"(?<=\w)[-_\s]+(?=\w)", " ", name).lower()  # SigLIP has read only lower case
